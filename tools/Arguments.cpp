// Puts the arguments in the library's terms, and reads the files that they name.
#include "Arguments.h"

#include <algorithm>
#include <filesystem>
#include <utility>

namespace tencast::tools {
namespace {

/// Adds the files that the options name.
void addOptionFiles(const Options &options, std::vector<std::string> &paths) {
  for (const OptionRow &row : api::listOptions())
    if (const auto *file = std::get_if<OptionFile Options::*>(&row.field))
      paths.push_back((options.**file).path);
  for (const auto &[name, constant] : options.constants)
    if (!constant.isLiteral())
      paths.push_back(constant.text);
}

/// But for the outputs of `compile` and `reduce`, which the library names.
api::Paths getPaths(const Arguments &arguments) {
  api::Paths paths{.models = arguments.models,
                   .otherInputs = {arguments.reduction.script},
                   .outputs = {arguments.destination, arguments.trace, arguments.page}};
  paths.models.push_back(arguments.model);
  for (const auto *flags : {&arguments.inputs, &arguments.expected})
    for (const std::string &text : *flags)
      paths.otherInputs.push_back(splitInput(text).second);
  addOptionFiles(arguments.options, paths.otherInputs);
  for (const auto &[entry, own] : arguments.entries)
    addOptionFiles(own, paths.otherInputs);
  for (auto *list : {&paths.models, &paths.otherInputs, &paths.outputs})
    std::erase(*list, "");
  return paths;
}

} // namespace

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

api::Tensor readTensor(const std::string &name, const std::string &path) {
  std::vector<api::Tensor> tensors = api::readTensors(path);
  if (tensors.size() == 1)
    tensors.front().name = name;
  auto found = std::ranges::find(tensors, name, &api::Tensor::name);
  if (found == tensors.end())
    throw api::Error(path + ": the archive has no array '" + name + "'");
  return *found;
}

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

api::CommandOptions getOptions(const Arguments &arguments, Progress &progress) {
  api::CommandOptions options{arguments.options};
  options.debugger = arguments.debugger;
  options.progress = [&](std::string_view stage) { progress.setStage(stage); };
  options.warn = [&](const std::string &message) { progress.print("warning: " + message); };
  options.paths = getPaths(arguments);
  api::checkPaths(options);
  api::loadOptions(options);
  return options;
}

std::vector<api::EntryPoint> getEntryPoints(const Arguments &arguments) {
  std::vector<api::EntryPoint> points;
  bool usesModel = arguments.entries.empty();
  for (const auto &[text, own] : arguments.entries) {
    size_t at = text.find('=');
    if (at == 0 || text.ends_with('=') || (at == std::string::npos && arguments.models.size() != 1))
      throw UsageError("--entry " + text + ": write NAME=MODEL, or NAME if there is one MODEL");
    usesModel |= at == std::string::npos;
    points.push_back({text.substr(0, at),
                      at == std::string::npos ? arguments.models.front() : text.substr(at + 1),
                      own});
    api::loadOptions(points.back().options);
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
