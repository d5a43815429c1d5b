// Turns flags into calls of the library.
#include "Commands.h"

#include <algorithm>
#include <chrono>
#include <iomanip>
#include <numeric>
#include <sstream>

namespace tencast::tools {
namespace {

using Clock = std::chrono::steady_clock;

void warnOfThreads(const api::Session &session, const api::CommandOptions &options) {
  if (session.getGpu() && options.threads > 0)
    options.warn("the option threads limits only the host's work: the kernels run on the GPU");
}

std::vector<api::Feed> getFeeds(const std::vector<api::Tensor> &inputs) {
  std::vector<api::Feed> feeds(inputs.size());
  std::ranges::transform(inputs, feeds.begin(), &api::Tensor::asFeed);
  return feeds;
}

double getMillisecondsSince(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Each run's milliseconds, sorted: at least `count` of them, and for at least `milliseconds`.
std::vector<double> timeRuns(api::Session &session, const std::vector<api::Feed> &feeds,
                             size_t count, double milliseconds) {
  std::vector<double> times;
  for (auto first = Clock::now();
       times.size() < count || getMillisecondsSince(first) < milliseconds;) {
    auto start = Clock::now();
    session.run(feeds);
    times.push_back(getMillisecondsSince(start));
  }
  std::ranges::sort(times);
  return times;
}

} // namespace

std::string compile(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  std::string text;
  api::CommandOptions options = getOptions(arguments, progress);
  if (arguments.runsReproducer) {
    if (arguments.models.size() != 1)
      throw UsageError("--run-reproducer takes one file");
    std::string result = api::runReproducer(arguments.models.front(), options);
    if (arguments.files.folder.empty())
      return result;
  } else if (arguments.files.folder.empty()) {
    throw UsageError("-o is required");
  }
  for (const std::string &path : api::compile(getEntryPoints(arguments), options, arguments.files))
    text += path + "\n";
  return text;
}

std::string inspect(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  return api::inspect(arguments.model, getOptions(arguments, progress), arguments.json);
}

std::string plan(const Arguments &arguments) {
  Progress progress("planning", arguments.showsProgress);
  return api::plan(arguments.table);
}

std::string run(const Arguments &arguments) {
  // Otherwise a slip of the hand would replace a model by its outputs.
  const std::string &file = arguments.destination;
  if (!file.empty() && !file.ends_with(".npz") && !file.ends_with(".npy"))
    throw UsageError("-o " + file + ": the name must end in .npz or .npy");
  Progress progress("reading the model", arguments.showsProgress);
  api::CommandOptions options = getOptions(arguments, progress);
  std::vector<api::Tensor> inputs = readTensors(arguments.inputs);
  api::Session session({arguments.model}, options);
  warnOfThreads(session, options);
  std::vector<std::string> strings = session.completeInputs(inputs);

  progress.setStage("running");
  std::vector<api::Tensor> outputs = session.presentOutputs(session.run(getFeeds(inputs)), strings);
  if (!arguments.destination.empty())
    api::writeTensors(arguments.destination, outputs);
  std::string text;
  for (const api::Tensor &output : outputs)
    text += api::formatTensor(output) + "\n";
  return text;
}

std::string bench(const Arguments &arguments) {
  Progress progress("reading the model", arguments.showsProgress);
  api::CommandOptions options = getOptions(arguments, progress);
  std::vector<api::Tensor> inputs = readTensors(arguments.inputs);
  auto start = Clock::now();
  api::Session session({arguments.model}, options);
  double open = getMillisecondsSince(start);
  warnOfThreads(session, options);
  session.completeInputs(inputs);
  session.addSampleInputs(inputs);
  std::vector<api::Feed> feeds = getFeeds(inputs);

  progress.setStage("warming up");
  timeRuns(session, feeds, 2, 100);
  progress.setStage("measuring");
  std::vector<double> times = arguments.runs > 0 ? timeRuns(session, feeds, arguments.runs, 0)
                                                 : timeRuns(session, feeds, 10, 1000);
  size_t runs = times.size();
  std::pair<const char *, double> figures[] = {
      {"median", std::midpoint(times[(runs - 1) / 2], times[runs / 2])},
      {"min", times.front()},
      {"mean", std::reduce(times.begin(), times.end()) / static_cast<double>(runs)},
      {"p90", times[runs * 9 / 10]},
      {"open", open}};

  std::optional<api::Gpu> gpu = session.getGpu();
  std::ostringstream text;
  if (arguments.json) {
    text << "{\"threads\": " << session.getThreadCount() << ", \"runs\": " << runs;
    if (gpu)
      text << ", \"gpu\": " << std::quoted(gpu->getName());
    for (auto [name, value] : figures)
      text << ", \"" << name << "_ms\": " << value;
    text << "}\n";
    return text.str();
  }
  text << (gpu ? "gpu     " + gpu->getName()
               : "threads " + std::to_string(session.getThreadCount()))
       << "\nruns    " << runs << '\n';
  for (auto [name, value] : figures)
    text << std::left << std::setw(8) << name << std::setprecision(4) << value << " ms\n";
  return text.str();
}

} // namespace tencast::tools
