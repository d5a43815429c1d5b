// All the files that a command reads, so that it writes over none of them.
#pragma once

#include "api/Api.h"
#include "support/Error.h"

namespace tencast::api {

/// The files that `paths` names as inputs, and those that they name in turn: a model's external
/// data, a dump's weights, and a bundle's parts.
std::vector<std::string> listInputs(const Paths &paths);

/// Adds the files that printed IR or a textual pipeline names, and those that they name in turn.
void addNamedFiles(llvm::StringRef text, std::vector<std::string> &files);

/// Fails if one of the command's outputs, or of `more`, is an input or another output.
llvm::Error checkOutputs(const CommandOptions &options, llvm::ArrayRef<std::string> inputs,
                         std::vector<std::string> more = {});

/// A rule for Make and Ninja: `target` is made from `inputs`, and by this compiler.
std::string formatDepfile(llvm::StringRef target, std::vector<std::string> inputs);

} // namespace tencast::api
