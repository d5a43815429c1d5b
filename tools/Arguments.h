// The command line of `tencast`, and its values in the library's terms.
#pragma once

#include "Progress.h"
#include "api/Api.h"

#include <stdexcept>
#include <string>
#include <vector>

namespace tencast::tools {

/// What the command line says.
struct Arguments {
  std::string model;
  std::vector<std::string> models; ///< Of `compile`.
  std::string table;
  std::string destination;
  std::string flagsTool;
  Options options; ///< Their files are not yet read.
  /// For `compile`: the text of each `--entry`, with its own options.
  std::vector<std::pair<std::string, Options>> entries;
  std::vector<std::pair<std::string, std::string>> debugFlags; ///< Names and values.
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
  int runs = 0;
  bool json = false;
  bool listsCalls = false;
  bool runsReproducer = false;
  bool showsProgress = true;
};

/// A flag's value that is malformed, whatever the model.
class UsageError : public std::runtime_error {
public:
  using std::runtime_error::runtime_error;
};

/// Splits NAME=FILE, where either may hold '=', at the first place that leaves an existing file.
/// The name is empty if there is only a file.
std::pair<std::string, std::string> splitInput(const std::string &text);
/// A file's only tensor, whatever it is called there, or else the archive's array `name`.
api::Tensor readTensor(const std::string &name, const std::string &path);
/// Each flag is `NAME=FILE` or `FILE`.
std::vector<api::Tensor> readTensors(const std::vector<std::string> &flags);
/// Also refuses an output that would replace an input.
api::CommandOptions getOptions(const Arguments &arguments, Progress &progress);
std::vector<api::EntryPoint> getEntryPoints(const Arguments &arguments);

} // namespace tencast::tools
