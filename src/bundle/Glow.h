// `--api glow-static` and `--api glow-dynamic`: what programs written for Glow's bundles expect.
#pragma once

#include "bundle/Header.h"

namespace llvm {
class Module;
} // namespace llvm

namespace tencast::bundle {

/// Fails if the bundle needs something that Glow's calls cannot carry.
Error checkFitsGlow(const SymbolTable &symbols);

/// Adds a function for each entry point, and `NAME_config` for the dynamic API.
Error addGlowSymbols(llvm::Module &module, const SymbolTable &symbols, Api api);

/// NAME.h
std::string formatGlowHeader(const SymbolTable &symbols, Api api);
/// NAME.weights.txt, which initialises an array of bytes.
void formatGlowWeights(llvm::StringRef bytes, char *text);
int64_t getGlowWeightsSize(int64_t bytes);

} // namespace tencast::bundle
