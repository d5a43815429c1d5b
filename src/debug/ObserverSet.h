// The observers that a command's flags ask for.
#pragma once

#include "debug/Flags.h"
#include "driver/Observer.h"

#include <memory>

namespace tencast::debug {

class RewriteCounter;
class Dumper;
class Reproducer;
class Tracer;

/// A process has at most one, since it installs signal handlers. The observers print to standard
/// error.
class ObserverSet {
public:
  static Expected<std::unique_ptr<ObserverSet>> create(Settings settings, char **argv);

  const Settings &getSettings() const { return settings; }
  driver::Observers getObservers() const;

  bool writesFiles() const;
  /// Fails if one of `outputs`, a reproducer or a dump would replace an input or another of them,
  /// or a dump would replace a file that is not a dump.
  Error checkOutputs(llvm::ArrayRef<std::string> inputs, std::vector<std::string> outputs) const;

  /// After a command that worked: whatever the flags asked for and could not be done.
  Error finish();
  /// After one that failed, and has said so: leaves a reproducer, if the failure calls for one.
  void explainFailure();

private:
  explicit ObserverSet(Settings settings) : settings(std::move(settings)) {}

  template <typename T>
  T *add(std::unique_ptr<T> observer) {
    return static_cast<T *>(observers.emplace_back(std::move(observer)).get());
  }

  Settings settings;
  std::vector<std::unique_ptr<driver::Observer>> observers;
  Reproducer *reproducer = nullptr;
  Dumper *dumper = nullptr;
  Tracer *tracer = nullptr;
  RewriteCounter *counter = nullptr;
};

} // namespace tencast::debug
