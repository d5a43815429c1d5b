// A line of progress on a terminal, for work that turns out to be long.
#pragma once

#include <condition_variable>
#include <mutex>
#include <string>
#include <thread>

namespace tencast::tools {

/// Shows the stage and the time on standard error, and erases them when destroyed.
class Progress {
public:
  Progress(std::string_view stage, bool isShown);
  ~Progress();

  void setStage(std::string_view name);
  /// Writes a line of its own to standard error.
  void print(const std::string &line);

private:
  void show();

  std::mutex mutex;
  std::condition_variable wake;
  std::string stage;
  bool isDone = false;
  bool isDrawn = false;
  std::thread thread;
};

} // namespace tencast::tools
