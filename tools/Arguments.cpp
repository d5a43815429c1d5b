// Reads the values of flags.
#include "Arguments.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <utility>

namespace tencast::tools {
namespace {

struct Assignment {
  std::string name;
  std::vector<int64_t> sizes;
};

/// Reads NAME=SIZE, with any more sizes after `separator`. The name may hold '=' itself. A
/// malformed one gives an empty name.
Assignment parseAssignment(const std::string &text, std::string_view separator) {
  size_t equals = text.rfind('=');
  if (equals == std::string::npos)
    return {};
  Assignment assignment{text.substr(0, equals)};
  for (std::string_view rest = std::string_view(text).substr(equals + 1); !rest.empty();) {
    if (!assignment.sizes.empty()) {
      if (!rest.starts_with(separator))
        return {};
      rest.remove_prefix(separator.size());
    }
    int64_t &size = assignment.sizes.emplace_back();
    auto [end, status] = std::from_chars(rest.data(), rest.data() + rest.size(), size);
    if (status != std::errc() || size < 0)
      return {};
    rest.remove_prefix(end - rest.data());
  }
  return assignment;
}

/// Splits NAME=FILE, where either may hold '=', at the first place that leaves an existing file.
/// The name is empty if there is only a file.
std::pair<std::string, std::string> splitInput(const std::string &text) {
  auto exists = [](const std::string &path) {
    std::error_code ignored;
    return std::filesystem::exists(path, ignored);
  };
  size_t first = text.find('=');
  for (size_t at = first; at != std::string::npos; at = text.find('=', at + 1))
    if (exists(text.substr(at + 1)))
      return {text.substr(0, at), text.substr(at + 1)};
  if (first == std::string::npos || exists(text))
    return {"", text};
  return {text.substr(0, first), text.substr(first + 1)};
}

/// A file's only tensor, whatever it is called there, or else the archive's array `name`.
api::Tensor readTensor(const std::string &name, const std::string &path) {
  std::vector<api::Tensor> tensors = api::readTensors(path);
  if (tensors.size() == 1)
    tensors.front().name = name;
  auto found = std::ranges::find(tensors, name, &api::Tensor::name);
  if (found == tensors.end())
    throw api::Error(path + ": the archive has no array '" + name + "'");
  return *found;
}

bool namesTensorFile(const std::string &text) {
  return text.ends_with(".npy") || text.ends_with(".npz") || text.ends_with(".pb");
}

std::pair<std::string, api::Constant> parseConstant(const std::string &text) {
  if (namesTensorFile(text)) {
    if (auto [name, path] = splitInput(text); !name.empty())
      return {name, readTensor(name, path)};
  } else if (size_t at = text.rfind('=');
             at != std::string::npos && at > 0 && !text.ends_with('=')) {
    return {text.substr(0, at), text.substr(at + 1)};
  }
  throw UsageError("--const " + text +
                   ": write INPUT=VALUE, as in sr=16000, size=1,3,8 or mask=mask.npy");
}

api::Options getImportOptions(const ShapeFlags &flags) {
  api::Options options{.outputs = flags.outputs, .floatNodes = flags.floatNodes};
  for (const std::string &path : flags.calibrations)
    if (!std::exchange(options.calibration, path).empty())
      throw UsageError("--quantize is given twice");
  for (const std::string &text : flags.dims) {
    auto [name, sizes] = parseAssignment(text, "..");
    if (name.empty() || sizes.empty() || sizes.size() > 2 || sizes.front() > sizes.back())
      throw UsageError("--dim " + text + ": write NAME=N or NAME=MIN..MAX, as in seq=1..512");
    if (!options.dims.try_emplace(name, sizes.front(), sizes.back()).second)
      throw UsageError("--dim " + name + " is given twice");
  }
  for (const std::string &text : flags.shapes) {
    auto [name, sizes] = parseAssignment(text, "x");
    if (name.empty())
      throw UsageError("--shape " + text + ": write INPUT=SHAPE, as in x=1x3x224x224");
    if (!options.shapes.try_emplace(name, sizes).second)
      throw UsageError("--shape " + name + " is given twice");
  }
  for (const std::string &text : flags.constants) {
    auto [name, value] = parseConstant(text);
    if (!options.constants.try_emplace(name, std::move(value)).second)
      throw UsageError("--const " + name + " is given twice");
  }
  for (const std::string &name : flags.outputs)
    if (std::ranges::count(flags.outputs, name) > 1)
      throw UsageError("--output " + name + " is given twice");
  return options;
}

/// But for the outputs of `compile` and `reduce`, which the library names.
api::Paths getPaths(const Arguments &arguments) {
  api::Paths paths{.models = arguments.models,
                   .otherInputs = {arguments.policy, arguments.reduction.script},
                   .outputs = {arguments.destination, arguments.trace, arguments.page}};
  paths.models.push_back(arguments.model);
  for (const auto *flags : {&arguments.inputs, &arguments.expected})
    for (const std::string &text : *flags)
      paths.otherInputs.push_back(splitInput(text).second);
  auto addFiles = [&](const ShapeFlags &flags) {
    std::ranges::copy(flags.calibrations, std::back_inserter(paths.otherInputs));
    for (const std::string &text : flags.constants)
      if (namesTensorFile(text))
        paths.otherInputs.push_back(splitInput(text).second);
  };
  addFiles(arguments.common);
  for (const auto &[entry, flags] : arguments.entries)
    addFiles(flags);
  for (auto *list : {&paths.models, &paths.otherInputs, &paths.outputs})
    std::erase(*list, "");
  return paths;
}

} // namespace

std::vector<api::Tensor> readTensors(const std::vector<std::string> &flags) {
  std::vector<api::Tensor> inputs;
  for (const std::string &text : flags) {
    auto [name, path] = splitInput(text);
    if (name.empty())
      std::ranges::move(api::readTensors(path), std::back_inserter(inputs));
    else
      inputs.push_back(readTensor(name, path));
  }
  return inputs;
}

api::Options getOptions(const Arguments &arguments, Progress &progress) {
  api::Options options = getImportOptions(arguments.common);
  options.triple = arguments.triple;
  options.cpu = arguments.cpu;
  options.precision = arguments.precision;
  options.weights = arguments.weights;
  options.reusesMemory = !arguments.keepsActivations;
  options.usesWinograd = !arguments.avoidsWinograd;
  options.regalloc = arguments.regalloc;
  options.policy = arguments.policy;
  options.entry = arguments.entry;
  options.threads = arguments.threads;
  options.debugger = arguments.debugger;
  options.progress = [&](std::string_view stage) { progress.setStage(stage); };
  options.warn = [&](const std::string &message) { progress.print("warning: " + message); };
  for (const std::string &text : arguments.aliases) {
    size_t at = text.find('=');
    if (at == std::string::npos || at == 0 || text.ends_with('='))
      throw UsageError("--alias " + text + ": write OUTPUT=INPUT, as in 'present.*=past.*'");
    options.aliases.emplace_back(text.substr(0, at), text.substr(at + 1));
  }
  options.paths = getPaths(arguments);
  api::checkPaths(options);
  return options;
}

std::vector<api::EntryPoint> getEntryPoints(const Arguments &arguments) {
  std::vector<api::EntryPoint> points;
  bool usesModel = arguments.entries.empty();
  for (const auto &[text, flags] : arguments.entries) {
    size_t at = text.find('=');
    if (at == 0 || text.ends_with('=') || (at == std::string::npos && arguments.models.size() != 1))
      throw UsageError("--entry " + text + ": write NAME=MODEL, or NAME if there is one MODEL");
    usesModel |= at == std::string::npos;
    points.push_back({text.substr(0, at),
                      at == std::string::npos ? arguments.models.front() : text.substr(at + 1),
                      getImportOptions(flags)});
  }
  if (!usesModel && !arguments.models.empty())
    throw UsageError("no --entry uses " + arguments.models.front());
  if (points.empty())
    for (const std::string &path : arguments.models)
      points.push_back({.path = path});
  if (points.empty())
    throw UsageError("MODEL is required");
  return points;
}

} // namespace tencast::tools
