// Compiles code that announces its calls, and runs it with a thread hook that times them.
#include "debug/profile/Recorder.h"

#include "debug/Instrumentation.h"
#include "debug/Text.h"
#include "debug/profile/Shared.h"
#include "import/onnx/NodeNames.h"
#include "object/InterruptibleCall.h"
#include "program/Passes.h"
#include "support/Clock.h"
#include "support/StateMutex.h"

#include "llvm/Support/JSON.h"
#include "llvm/Support/Threading.h"

#include <unistd.h>

namespace tencast::debug {
namespace {

/// ONNX Runtime's limit too. It is 40 MB in memory, and about 200 MB in the file.
constexpr size_t maxEvents = 1'000'000;

class SiteCollector : public driver::Observer {
public:
  void afterPlanning(Operation *planned) override {
    auto model = cast<mlir::ModuleOp>(planned).lookupSymbol<mlir::ModuleOp>(program::modelModule);
    std::vector<Recorder::Site> &own =
        sites[(*model.getOps<program::EntryOp>().begin()).getSymName().str()];
    InstrumentedProgram instrumented(model);
    for (program::CallOp call : instrumented.getCalls()) {
      Recorder::Site &site = own.emplace_back(call.getKernel().str(), getHeldNodes(call));
      auto type = operatorTypes.find(site.nodes.empty() ? "" : site.nodes.front());
      site.operatorType = type == operatorTypes.end() ? site.kernel : type->second;
    }
  }

  std::map<std::string, std::string> operatorTypes;
  Recorder::Sites sites;
};

/// The thread hook of one call.
struct KernelTimer {
  static void watch(void *self, tencast_task task, void *data, int32_t count) {
    auto &timer = *static_cast<KernelTimer *>(self);
    if (timer.events.size() >= timer.room) {
      ++timer.lostEvents;
      return dispatchTasks(timer.threads, task, data, count);
    }
    size_t position = InstrumentedProgram::getPosition(object::getKernelData(task, data));
    double start = getSeconds();
    double seconds = timer.device.time([&] { dispatchTasks(timer.threads, task, data, count); });
    timer.events.push_back({.site = &timer.sites[position],
                            .start = start,
                            .end = start + seconds,
                            .thread = timer.thread});
  }

  Device &device;
  const ThreadPool &threads;
  const std::vector<Recorder::Site> &sites;
  size_t room;
  int64_t thread = int64_t(llvm::get_threadid());
  std::vector<Recorder::Event> events;
  int64_t lostEvents = 0;
};

} // namespace

Recorder::Recorder() : origin(getSeconds()) {}

Expected<bundle::Parts> Recorder::compile(llvm::ArrayRef<driver::EntryPoint> points,
                                          driver::CompileOptions options) {
  auto collector = std::make_unique<SiteCollector>();
  if (const importer::Source &source = points.front().source;
      source.frontend->getName() == "ONNX") {
    TENCAST_TRY(collector->operatorTypes, onnx::readOperatorTypes(source));
  }
  options.name += std::to_string(compilations++); // It tells the variants' entry points apart.
  options.observers.push_back(collector.get());
  options.weightsWatcher = &weightsThread;
  Expected<bundle::Parts> parts = driver::compile(points, options);
  std::scoped_lock lock(getStateMutex());
  sites.merge(collector->sites);
  collector->operatorTypes.clear();
  observers.push_back(std::move(collector));
  return parts;
}

Expected<std::vector<HostTensor>> Recorder::run(session::Executable &code,
                                                const session::Binding &binding,
                                                const ThreadPool &threads,
                                                session::Request request) {
  std::unique_lock lock(getStateMutex());
  auto own = sites.find(code.getEntry().prefix);
  bool isBundle = own == sites.end();
  size_t room = isFinished ? 0 : maxEvents - events.size();
  lock.unlock();
  if (isBundle)
    return code.run(binding, threads, request);

  KernelTimer timer{code.getDevice(), threads, own->second, room};
  request.mayReplay = false;
  auto outputs = code.run(binding, ThreadPool(KernelTimer::watch, &timer), request);
  add(timer.events);
  lock.lock();
  lostEvents += timer.lostEvents;
  return outputs;
}

void Recorder::addStep(const char *name, double start) {
  add(Event{name, nullptr, start, getSeconds(), int64_t(llvm::get_threadid())});
}

void Recorder::add(llvm::ArrayRef<Event> more) {
  std::scoped_lock lock(getStateMutex());
  llvm::ArrayRef<Event> kept = more.take_front(isFinished ? 0 : maxEvents - events.size());
  llvm::append_range(events, kept);
  lostEvents += std::ssize(more) - std::ssize(kept);
}

std::string Recorder::finish(llvm::StringRef provider) {
  namespace json = llvm::json;
  std::unique_lock lock(getStateMutex());
  isFinished = true;
  std::vector<Event> all = std::exchange(events, {});
  if (double now = getSeconds(); lostEvents > 0)
    all.push_back({"later_events_were_dropped", nullptr, now, now, int64_t(llvm::get_threadid())});
  lock.unlock();

  // Rounding both ends keeps an event inside the one that holds it, and leaves sums unbiased.
  auto toMicroseconds = [&](double time) { return int64_t((time - origin) * 1e6); };
  std::string text = "[";
  llvm::raw_string_ostream stream(text);
  int64_t process = getpid();
  for (const Event &event : all) {
    std::string name = event.step ? event.step : "";
    json::Object arguments;
    if (const Site *site = event.site) {
      name = (site->nodes.empty() ? site->kernel : site->nodes.front()) + "_kernel_time";
      arguments = json::Object{{"op_name", json::fixUTF8(site->operatorType)},
                               {"provider", provider},
                               {"kernel", site->kernel},
                               {"nodes", toJson(site->nodes)}};
    }
    stream << (&event == all.data() ? "\n" : ",\n")
           << json::Object{{"cat", event.site ? "Node" : "Session"},
                           {"pid", process},
                           {"tid", event.thread},
                           {"dur", toMicroseconds(event.end) - toMicroseconds(event.start)},
                           {"ts", toMicroseconds(event.start)},
                           {"ph", "X"},
                           {"name", json::fixUTF8(name)},
                           {"args", std::move(arguments)}};
  }
  stream << "\n]\n";
  return text;
}

} // namespace tencast::debug
