// Plays episodes and writes their log.
#include "llvm/regalloc/plugin/Recorder.h"

#include "llvm/IR/Function.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/xxhash.h"

#include <mutex>
#include <sys/wait.h>
#include <unistd.h>

namespace tencast::regalloc {
namespace {

using namespace llvm;

void append(StringRef path, json::Object header, StringRef data = "") {
  static std::mutex mutex; // ThinLTO generates code on several threads.
  std::lock_guard lock(mutex);
  std::error_code error;
  raw_fd_ostream stream(path, error, sys::fs::OF_Append);
  if (error)
    reportFatalUsageError("cannot write '" + path + "': " + error.message());
  stream << json::Value(std::move(header)) << '\n' << data;
}

} // namespace

// NOLINTNEXTLINE(bugprone-random-generator-seed): each function seeds it, so that runs repeat.
Recorder::Recorder(Recording recording, StringRef architecture, ArrayRef<Policy> policies)
    : recording(std::move(recording)) {
  append(this->recording.log, json::Object{{"architecture", architecture},
                                           {"llvm_version", LLVM_VERSION_STRING},
                                           {"features", json::Array(featureNames)}});
  for (const Policy &policy : policies)
    networks.emplace_back(policy);
}

int Recorder::choose(const Function &function, const Observation &observation,
                     function_ref<int()> askDefault) {
  if (decisionCount++ == 0) {
    forkSamples();
    random.seed(xxh3_64bits(function.getName()));
  }
  if (recording.decider == Decider::Policy)
    return networks[sample].choose(observation);
  int choice = askDefault();
  if (observation.isLegal(choice))
    keep({observation, float(choice)});
  return choice;
}

/// Allocation is a small part of compiling a function, so each sample starts from a copy of the
/// process as it stands at the first decision, and ends with the score.
void Recorder::forkSamples() {
  for (int next = 1; next < std::ssize(networks); ++next) {
    pid_t child = fork();
    if (child == 0) {
      sample = next;
      return;
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, 0) < 0 || status != 0)
      reportFatalUsageError("a sampled register allocation failed");
  }
}

/// Reservoir sampling.
void Recorder::keep(const Step &step) {
  if (steps.size() < recording.stepLimit)
    steps.push_back(step);
  else if (size_t place = random() % decisionCount; place < steps.size())
    steps[place] = step;
}

void Recorder::finish(StringRef function, const Score &score) {
  json::Object header{
      {"function", json::isUTF8(function) ? function.str() : json::fixUTF8(function)},
      {"sample", sample},
      {"score", score.total},
      {"spill_score", score.ofSpills},
      {"spills", score.spills},
      {"decisions", decisionCount},
      {"steps", steps.size()}};
  append(recording.log, std::move(header),
         {reinterpret_cast<const char *>(steps.data()), steps.size() * sizeof(Step)});
  if (sample != 0)
    _exit(0);
  steps.clear();
  decisionCount = 0;
}

} // namespace tencast::regalloc
