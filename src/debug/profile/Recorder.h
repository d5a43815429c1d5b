// Times the kernels of a session's real calls, for a trace in ONNX Runtime's layout.
#pragma once

#include "session/KernelWatcher.h"

namespace tencast::debug {

/// Thread-safe. It records from its construction until `finish`.
class Recorder final : public session::KernelWatcher {
public:
  Recorder();

  Expected<bundle::Parts> compile(llvm::ArrayRef<driver::EntryPoint> points,
                                  driver::CompileOptions options) override;
  Expected<std::vector<HostTensor>> run(session::Executable &code, const session::Binding &binding,
                                        const ThreadPool &threads,
                                        session::Request request) override;

  /// Records a step of the session on this thread, from `start` on the clock `getSeconds` to now.
  void addStep(const char *name, double start);
  /// The JSON that Perfetto and Chrome read. `provider` is ONNX Runtime's name for the device.
  std::string finish(llvm::StringRef provider);

  /// A call in a program.
  struct Site {
    std::string kernel;
    std::vector<std::string> nodes; ///< The first gives the event its name.
    std::string operatorType;
  };
  /// Those of each entry point, by its prefix.
  using Sites = std::map<std::string, std::vector<Site>>;

  struct Event {
    const char *step = nullptr; ///< Either this or the next is null.
    const Site *site = nullptr;
    double start = 0;
    double end = 0;
    int64_t thread = 0;
  };

private:
  void add(llvm::ArrayRef<Event> more);

  const double origin;
  const ThreadPool weightsThread;
  std::atomic<int64_t> compilations = 0;
  // The state mutex guards the rest.
  Sites sites;
  /// The parts of a compilation still tell their observers of the last steps.
  std::vector<std::unique_ptr<driver::Observer>> observers;
  std::vector<Event> events;
  int64_t lostEvents = 0;
  bool isFinished = false;
};

} // namespace tencast::debug
