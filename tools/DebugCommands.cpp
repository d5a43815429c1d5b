// The subcommands that watch a model run: for a fault, its time, or the ranges of its values.
#include "Commands.h"

namespace tencast::tools {

static api::Experiment getExperiment(const Arguments &arguments) {
  return {arguments.model, readTensors(arguments.inputs), readTensors(arguments.expected),
          arguments.tolerance, arguments.seconds};
}

std::string calibrate(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  api::CommandOptions options = getOptions(arguments, progress);
  return api::calibrate(getExperiment(arguments), arguments.destination, options);
}

std::string profile(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  api::CommandOptions options = getOptions(arguments, progress);
  return api::profile(
      getExperiment(arguments),
      {arguments.trace, arguments.page, arguments.runs, arguments.json, arguments.listsCalls},
      options);
}

std::string explain(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  return api::explain(arguments.model, arguments.node, getOptions(arguments, progress));
}

api::Verdict check(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  api::CommandOptions options = getOptions(arguments, progress);
  return api::checkModel(getExperiment(arguments), options);
}

api::Verdict bisect(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  api::CommandOptions options = getOptions(arguments, progress);
  return api::bisect(getExperiment(arguments), options);
}

std::string reduce(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  api::CommandOptions options = getOptions(arguments, progress);
  return api::reduce(getExperiment(arguments), arguments.reduction, options);
}

} // namespace tencast::tools
