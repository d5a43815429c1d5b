// The tests that say whether a candidate still shows the failure.
#pragma once

#include "debug/Comparator.h"

namespace tencast::debug {

/// A model on disk, with its inputs.
struct Candidate {
  std::string path;
  bool isDump = false;
  std::vector<NamedTensor> inputs;
};

class Oracle {
public:
  virtual ~Oracle() = default;

  /// Tests the first candidate, and holds on to its failure. Returns a description of that, or
  /// fails if there is none.
  virtual Expected<std::string> start(const Candidate &candidate, double seconds) = 0;
  /// Learns more about the failure, now that this is cheap.
  virtual Error refine(const Candidate &candidate, double seconds) { return Error::success(); }
  /// A test that takes longer than `seconds` says no.
  virtual Expected<bool> isInteresting(const Candidate &candidate, double seconds) = 0;
};

/// `script` is a program, or else a command for the shell. It gets the candidate's path.
std::unique_ptr<Oracle> createScriptOracle(llvm::StringRef script);

/// How the built-in tests compile.
struct OracleOptions {
  std::map<std::string, Interval> dims; ///< Those that a candidate lacks are ignored.
  driver::CompileOptions options;
  Tolerance tolerance;
};

/// The same signal at the same place, the same assertion, or the same internal error.
std::unique_ptr<Oracle> createCrashOracle(OracleOptions test);
/// The same kind of kernel, with one of the same nodes, diverges. If every kernel is right, the
/// outputs are wrong, and once the model is small, it is the same rewrite that makes them so.
std::unique_ptr<Oracle> createMismatchOracle(OracleOptions test);

} // namespace tencast::debug
