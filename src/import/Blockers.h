// Collects everything that stops a model from being imported, so that one message lists it all.
#pragma once

#include "support/Error.h"

#include <map>
#include <set>
#include <vector>

namespace tencast::importer {

class Blockers {
public:
  /// `subject` says where, as in "TopK (opset 19)". Nodes that share a problem share a line.
  void add(const std::string &subject, Error problem, llvm::StringRef node = {});

  void add(const Blockers &others);

  bool isEmpty() const { return lines.empty(); }
  /// Whether there are some, and all are a ShapeMismatch.
  bool areOnlyShapes() const { return !lines.empty() && areAllShapes; }
  /// Success if there are none; NeedsFixedDims or NeedsInputValues if they are all of those kinds.
  Error getError() const;

private:
  struct Line {
    std::string subject;
    std::string problem;
    std::vector<std::string> nodes;
  };

  void add(Line line);

  std::vector<Line> lines;
  std::map<std::pair<std::string, std::string>, size_t> positions;
  bool allNeedFixedDims = true;
  bool areAllShapes = true;
  std::set<std::string> neededDims;
  std::set<std::string> neededInputs;
};

/// The failure of a node's graph. It has no blockers of its own if it needs a value from outside
/// that is blocked.
class Blocked : public llvm::ErrorInfo<Blocked> {
public:
  explicit Blocked(Blockers blockers) : blockers(std::move(blockers)) {}
  static inline char ID = 0; // NOLINT(readability-identifier-naming): LLVM looks for this name.

  /// Looks at an error, and leaves it as it is.
  static bool isOnlyByShapes(Error &error);

  void log(llvm::raw_ostream &stream) const override { stream << toString(blockers.getError()); }
  std::error_code convertToErrorCode() const override { return llvm::inconvertibleErrorCode(); }

  Blockers blockers;
};

} // namespace tencast::importer
