// The command line of `tencast`, and its values in the library's terms.
#pragma once

#include "Progress.h"
#include "api/Api.h"

#include <stdexcept>
#include <string>
#include <vector>

namespace tencast::tools {

/// The flags that each entry point may have its own of.
struct ShapeFlags {
  std::vector<std::string> dims;
  std::vector<std::string> shapes;
  std::vector<std::string> constants;
  std::vector<std::string> outputs;
  std::vector<std::string> calibrations;
  std::vector<std::string> floatNodes;
};

/// The command line, as typed.
struct Arguments {
  std::string model;
  std::vector<std::string> models; ///< Of `compile`.
  std::string table;
  std::string destination;
  std::string cpu;
  std::string triple;
  std::string precision;
  std::string weights;
  std::string regalloc;
  std::string policy;
  std::string flagsTool;
  std::string entry;
  ShapeFlags common;
  /// For `compile`: each `--entry`, with the flags that follow it.
  std::vector<std::pair<std::string, ShapeFlags>> entries;
  std::vector<std::string> aliases;
  std::vector<std::string> inputs;
  std::vector<std::string> expected;
  std::string node;
  std::string trace;
  std::string page;
  api::Files files;
  api::Reduction reduction;
  api::PolicyExport policyExport;
  const api::Debugger *debugger = nullptr;
  double tolerance = 0;
  double seconds = 0;
  int threads = 0;
  int runs = 0;
  bool json = false;
  bool avoidsWinograd = false;
  bool runsReproducer = false;
  bool showsProgress = true;
  bool keepsActivations = false;
};

/// A flag's value that is malformed, whatever the model.
class UsageError : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Each flag is `NAME=FILE` or `FILE`.
std::vector<api::Tensor> readTensors(const std::vector<std::string> &flags);
/// Also refuses an output that would replace an input.
api::Options getOptions(const Arguments &arguments, Progress &progress);
std::vector<api::EntryPoint> getEntryPoints(const Arguments &arguments);

} // namespace tencast::tools
