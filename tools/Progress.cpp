// Redraws from a thread, so that the clock moves during a long stage.
#include "Progress.h"

#include <chrono>
#include <cstdio>

#include <unistd.h>

namespace tencast::tools {

Progress::Progress(std::string_view stage, bool isShown) : stage(stage) {
  if (isShown && isatty(STDERR_FILENO))
    thread = std::thread([this] { show(); });
}

Progress::~Progress() {
  {
    std::scoped_lock lock(mutex);
    isDone = true;
  }
  wake.notify_one();
  if (thread.joinable())
    thread.join();
}

void Progress::setStage(std::string_view name) {
  std::scoped_lock lock(mutex);
  stage = name;
}

void Progress::print(const std::string &line) {
  std::scoped_lock lock(mutex);
  std::fprintf(stderr, "%s%s\n", isDrawn ? "\r\033[K" : "", line.c_str());
}

void Progress::show() {
  using namespace std::chrono;
  auto start = steady_clock::now();
  std::unique_lock lock(mutex);
  while (!wake.wait_for(lock, milliseconds(300), [&] { return isDone; })) {
    std::fprintf(stderr, "\r\033[K%.1f s  %.60s",
                 duration<double>(steady_clock::now() - start).count(), stage.c_str());
    isDrawn = true;
  }
  if (isDrawn)
    std::fputs("\r\033[K", stderr);
}

} // namespace tencast::tools
