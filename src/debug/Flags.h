// The debugging flags, which `tencast` and `tencast-opt` share. Most have MLIR's names.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/ArrayRef.h"

#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace tencast::debug {

struct Settings {
  std::vector<std::string> printBefore;
  std::vector<std::string> printAfter;
  bool printsBeforeAll = false;
  bool printsAfterAll = false;
  bool printsOnlyChanges = false;
  bool printsFailures = false;
  bool printsModules = false;
  std::string treeFolder;

  bool usesLocalScope = false;
  bool printsLocations = false;
  bool printsGenericForm = false;
  std::optional<int64_t> elementsLimit;
  std::optional<int64_t> resourceLimit;

  bool isTimed = false;
  std::string timingDisplay = "tree";
  std::vector<std::string> topics;
  std::vector<std::string> nodes;
  std::vector<std::string> counters;
  std::vector<std::string> skippedRewrites;

  std::string pipelineReproducer;
  std::string crashReproducer;
  bool isReproducerLocal = false;
  bool reproducesWeights = false;
  bool runsReproducer = false;

  bool hasDebuggerHook = false;
  bool hasOneThread = false; ///< Passes always have.

  // The command's own options, which no debugging flag sets, as `formatFlags` gives them.
  std::string optionFlags;
  std::string entryFlags; ///< Each `--entry` of `compile`, with its options.
};

struct Flag {
  using Field =
      std::variant<bool Settings::*, std::string Settings::*, std::optional<int64_t> Settings::*,
                   std::vector<std::string> Settings::*>;

  const char *name; ///< Without dashes.
  const char *form; ///< Of its value; empty if it has none.
  const char *help;
  Field field;
};

llvm::ArrayRef<Flag> getFlags();

/// Reads flags with their values, in the order that they were given.
Expected<Settings> parseFlags(llvm::ArrayRef<std::pair<std::string, std::string>> given);

} // namespace tencast::debug
