// `tencast reduce`: the smallest model that still shows a failure.
#pragma once

#include "debug/reduce/Case.h"
#include "debug/reduce/Oracle.h"

namespace tencast::debug {

struct ReduceOptions {
  std::string output;
  bool isDump = false;
  /// For each test. If it is 0, the first has ten minutes, and the others a few times what it took.
  double seconds = 0;
  std::function<void(llvm::StringRef)> progress;
};

/// `small.inputs.npz` for `small.onnx`.
std::string getInputsPath(llvm::StringRef model);

/// The best case so far is always in `options.output`, with its inputs beside it. Returns a
/// summary.
Expected<std::string> reduce(Case::Ptr start, Oracle &oracle, const ReduceOptions &options);

} // namespace tencast::debug
