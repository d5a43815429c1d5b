// Runs a model with a thread hook that first counts, then times, then traces its calls.
#include "debug/profile/Profile.h"

#include "debug/Text.h"
#include "debug/Workload.h"
#include "debug/profile/KernelCost.h"
#include "debug/profile/Shared.h"
#include "support/Clock.h"

#include "llvm/ADT/MapVector.h"

namespace tencast::debug {
namespace {

constexpr double warmUpSeconds = 0.1;
constexpr double defaultSeconds = 1;
constexpr int64_t minRuns = 10;
/// Each run's times are kept.
constexpr int64_t maxDefaultRuns = 2000;
/// One delayed task would lower the bound on the gain from threads, so each has its best of these.
constexpr int64_t tracedRuns = 3;

double getMedian(std::vector<double> &values) {
  std::ranges::nth_element(values, values.begin() + values.size() / 2);
  return values[values.size() / 2];
}

/// The time of a call whose tasks are dealt out in equal runs.
double getDealtSeconds(ArrayRef<double> tasks) {
  double longest = 0;
  for (size_t thread = 0; thread < Profile::boundThreads; ++thread) {
    size_t first = tasks.size() * thread / Profile::boundThreads;
    size_t end = tasks.size() * (thread + 1) / Profile::boundThreads;
    longest = std::max(longest, llvm::sum_of(tasks.slice(first, end - first)));
  }
  return longest + (tasks.size() > 1 ? Profile::barrierSeconds : 0);
}

class Profiler {
public:
  Profiler(const Workload &workload, session::Executable &code, const InstrumentedProgram &program,
           const ThreadPool &threads)
      : workload(workload), code(code), program(program), threads(threads),
        costs(program.getCalls().size()), times(costs.size()) {
    profile.threads = threads.getSize();
    for (program::CallOp call : program.getCalls())
      profile.rows.push_back({call.getKernel().str(), getHeldNodes(call)});
  }

  Expected<Profile> run(Roofline &roofline, int64_t runs) {
    // A model that computes its sizes may start again at first.
    TENCAST_CHECK(repeat(2, warmUpSeconds, maxDefaultRuns));
    TENCAST_CHECK(runIn(Mode::Count));
    roofline.measurePeak();
    TENCAST_CHECK(repeat(1, 0, 1));
    TENCAST_CHECK(runs > 0 ? repeat(runs, 0, runs)
                           : repeat(minRuns, defaultSeconds, maxDefaultRuns));
    profile.runs = std::ssize(totals);
    profile.seconds = getMedian(totals);
    for (auto [row, own] : llvm::zip_equal(profile.rows, times))
      row.seconds = getMedian(own);

    TENCAST_CHECK(traceRuns());
    profile.peak = roofline.measurePeak();
    TENCAST_CHECK(findLeastTimes(roofline));
    addActivations();
    return std::move(profile);
  }

private:
  enum class Mode : uint8_t { Time, Count, Trace };

  /// Each worker writes only its own, and no two share a cache line.
  struct alignas(TENCAST_ALIGNMENT) Lane {
    std::vector<Profile::Span> spans;
    int64_t call = -1; ///< Of its last span.
  };

  Error runIn(Mode wanted) {
    mode = wanted;
    SmallVector<int64_t> windowStarts(code.getSymbols().windows.size());
    runStart = getSeconds();
    return workload.run(code, hook, windowStarts.data()).takeError();
  }

  /// Forgets all earlier times.
  Error repeat(int64_t least, double seconds, int64_t most) {
    totals.clear();
    llvm::for_each(times, std::mem_fn(&std::vector<double>::clear));
    for (double end = getSeconds() + seconds;
         std::ssize(totals) < most && (std::ssize(totals) < least || getSeconds() < end);) {
      for (std::vector<double> &own : times)
        own.push_back(0);
      TENCAST_CHECK(runIn(Mode::Time));
      totals.push_back(getSeconds() - runStart);
    }
    return Error::success();
  }

  /// Keeps the spans of the last run.
  Error traceRuns() {
    for (int64_t run = 0; run < tracedRuns; ++run) {
      lanes.assign(profile.threads, {});
      std::vector<int32_t> earlierCounts = std::exchange(taskCounts, {});
      std::vector<double> earlierSeconds = std::exchange(taskSeconds, {});
      TENCAST_CHECK(runIn(Mode::Trace));
      if (taskCounts == earlierCounts) // Random numbers may steer a run another way.
        for (auto [seconds, earlier] : llvm::zip_equal(taskSeconds, earlierSeconds))
          seconds = std::min(seconds, earlier);
    }
    for (const Lane &lane : lanes)
      llvm::append_range(profile.spans, lane.spans);
    double dealtSeconds = 0;
    ArrayRef<double> rest = taskSeconds;
    for (int32_t count : taskCounts) {
      dealtSeconds += getDealtSeconds(rest.take_front(count));
      rest = rest.drop_front(count);
    }
    if (dealtSeconds > 0)
      profile.speedUpBound = llvm::sum_of(taskSeconds) / dealtSeconds;
    return Error::success();
  }

  static void watch(void *self, tencast_task task, void *data, int32_t count) {
    auto &profiler = *static_cast<Profiler *>(self);
    if (profiler.mode == Mode::Count)
      profiler.count(profiler.program.decode(data), count);
    if (profiler.mode == Mode::Trace) {
      profiler.traced = {task, data, profiler.traced.number + 1, profiler.taskSeconds.size()};
      profiler.taskCounts.push_back(count);
      profiler.taskSeconds.resize(profiler.taskSeconds.size() + count);
      dispatchTasks(profiler.threads, trace, self, count);
      return;
    }
    double seconds =
        profiler.code.getDevice().time([&] { dispatchTasks(profiler.threads, task, data, count); });
    if (profiler.mode == Mode::Time)
      profiler.times[InstrumentedProgram::getPosition(data)].back() += seconds;
  }

  static void trace(void *self, int32_t index, int32_t worker) {
    auto &profiler = *static_cast<Profiler *>(self);
    auto [task, data, number, firstTask] = profiler.traced;
    double start = getSeconds() - profiler.runStart;
    double seconds = profiler.code.getDevice().time([&] { task(data, index, worker); });
    profiler.taskSeconds[firstTask + index] = seconds;
    Lane &lane = profiler.lanes[worker];
    if (std::exchange(lane.call, number) != number)
      lane.spans.push_back({InstrumentedProgram::getPosition(data), worker, 0, start});
    ++lane.spans.back().tasks;
    lane.spans.back().end = start + seconds;
  }

  void count(RunningCall call, int32_t tasks) {
    Profile::Row &row = profile.rows[call.position];
    KernelCost cost = computeCost(call);
    ++row.calls;
    row.tasks += tasks;
    row.flops += cost.flops;
    row.bytes += cost.weightBytes + cost.otherBytes;
    costs[call.position].weightBytes += cost.weightBytes;
    costs[call.position].otherBytes += cost.otherBytes;
    for (auto [index, buffer, data] : llvm::enumerate(call.op.getOperands(), call.buffers))
      noteUse(call, buffer, data, /*writes=*/index >= call.op.getInputs().size());
  }

  /// The plan is read off the pointers, since the JIT makes a new one for each size.
  void noteUse(const RunningCall &call, Value buffer, const char *data, bool writes) {
    auto evaluate = [&](const Expr &size) {
      return llvm::expectedToOptional(size.evaluate(call.dims)).value_or(0);
    };
    Operation *root = program::getRoot(buffer);
    std::vector<size_t> &earlier = writers[root];
    std::vector<size_t> &sources = profile.rows[call.position].sources;
    if (!writes)
      llvm::copy_if(earlier, std::back_inserter(sources), [&](size_t row) {
        return row != call.position && !llvm::is_contained(sources, row);
      });
    // Only the parts of a concatenation have several writers at once.
    int64_t size = evaluate(program::getBufferType(root->getResult(0)).getTensor().getByteSize());
    if (writes && evaluate(program::getBufferType(buffer).getTensor().getByteSize()) == size)
      earlier.clear();
    if (writes && !llvm::is_contained(earlier, call.position))
      earlier.push_back(call.position);

    if (!isa<program::ActivationOp>(root))
      return;
    auto address = reinterpret_cast<intptr_t>(data) - evaluate(program::getOffsetInRoot(buffer));
    std::vector<std::string> nodes = getHeldNodes(root);
    Profile::Activation &activation =
        activations
            .try_emplace(root, Profile::Activation{nodes.empty() ? "" : nodes.back(), address, 0,
                                                   call.position})
            .first->second;
    activation.size = std::max(activation.size, size);
    activation.lastRow = std::max(activation.lastRow, call.position);
  }

  void addActivations() {
    llvm::append_range(profile.activations, llvm::make_second_range(activations));
    if (profile.activations.empty())
      return;
    int64_t base = std::ranges::min(profile.activations, {}, &Profile::Activation::offset).offset;
    for (Profile::Activation &activation : profile.activations)
      activation.offset -= base;
  }

  /// Between two uses of a weight, all the others pass through the caches. Other data is fresh.
  Error findLeastTimes(Roofline &roofline) {
    int64_t constantsSize = code.getSymbols().constantsSize;
    TENCAST_TRY(profile.bandwidth, roofline.measureBandwidth(Roofline::memoryBytes));
    for (auto [row, cost] : llvm::zip_equal(profile.rows, costs)) {
      if (row.calls == 0)
        continue;
      auto perCall = [&](double bytes) { return int64_t(bytes) / row.calls; };
      TENCAST_TRY(double ofWeights, roofline.measureBandwidth(
                                        row.calls > 1 ? perCall(cost.weightBytes) : constantsSize));
      TENCAST_TRY(double ofOthers, roofline.measureBandwidth(perCall(cost.otherBytes)));
      double moving = std::max(cost.weightBytes / ofWeights, cost.otherBytes / ofOthers);
      row.leastSeconds = std::max(moving, row.flops / profile.peak);
      row.isBoundByBytes = moving == row.leastSeconds;
    }
    return Error::success();
  }

  const Workload &workload;
  session::Executable &code;
  const InstrumentedProgram &program;
  const ThreadPool &threads;
  const ThreadPool hook{watch, this};
  Profile profile;
  Mode mode = Mode::Time;
  double runStart = 0;

  std::vector<KernelCost> costs;
  llvm::DenseMap<Operation *, std::vector<size_t>> writers;
  llvm::MapVector<Operation *, Profile::Activation> activations;

  std::vector<std::vector<double>> times; ///< For each row and run.
  std::vector<double> totals;

  struct {
    tencast_task task = nullptr;
    void *data = nullptr;
    int64_t number = 0;
    size_t firstTask = 0; ///< In `taskSeconds`.
  } traced;               ///< The call that is running.
  std::vector<Lane> lanes;
  std::vector<int32_t> taskCounts; ///< Of each call of a traced run,
  std::vector<double> taskSeconds; ///< and the times of all their tasks.
};

} // namespace

Expected<Profile> profile(const Workload &workload, int32_t threadCount, int64_t runs) {
  ThreadPool threads(threadCount);
  InstrumentingContext instrumenting(workload.getObservers({}));
  TENCAST_TRY(auto code, workload.load(instrumenting.context, &threads));
  const Target &target = workload.options.targets.front();
  TENCAST_TRY(auto roofline, code->getDevice().createRoofline(target, threads));
  TENCAST_TRY(Profile result,
              Profiler(workload, *code, *instrumenting.model, threads).run(*roofline, runs));
  result.name = workload.options.name;
  result.cpu = target.cpu;
  result.gpu = code->getDevice().getName();
  // The host waits for each kernel that it times there, so the time on its clock says little.
  if (!result.gpu.empty())
    result.seconds =
        llvm::sum_of(llvm::map_range(result.rows, std::mem_fn(&Profile::Row::seconds)), 0.0);
  return result;
}

} // namespace tencast::debug
