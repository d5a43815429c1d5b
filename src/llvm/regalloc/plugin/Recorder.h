// Records episodes for training: a function's decisions, and the score that they led to.
#pragma once

#include "llvm/regalloc/Advisor.h"
#include "llvm/regalloc/Score.h"

#include <random>

namespace tencast::regalloc {

enum class Decider : uint8_t {
  Policy,
  Default, ///< LLVM's advisor, with nothing observed.
  Replay   ///< LLVM's decisions, taken the way that a policy's are.
};

struct Recording {
  Decider decider;
  /// It starts with a line of JSON on the compiler. Then each episode is appended whole: a line of
  /// JSON, and its `steps`, each a `Step`.
  std::string log;
  size_t stepLimit; ///< A longer replay leaves an even sample of its steps.
};

class Recorder : public Chooser {
public:
  /// The first of `policies`, if any, allocates the code that is written. Each other one plays one
  /// more episode of each function.
  Recorder(Recording recording, llvm::StringRef architecture, llvm::ArrayRef<Policy> policies);

  bool advises(const llvm::Function &) override { return recording.decider != Decider::Default; }
  int choose(const llvm::Function &function, const Observation &observation,
             llvm::function_ref<int()> askDefault) override;
  void finish(llvm::StringRef function, const Score &score);

private:
  struct Step {
    Observation observation;
    float choice;
  };

  void forkSamples();
  void keep(const Step &step);

  Recording recording;
  std::vector<Network> networks;
  std::mt19937_64 random;
  int sample = 0; ///< Counts from 1 in the processes that play the samples.
  int64_t decisionCount = 0;
  std::vector<Step> steps;
};

} // namespace tencast::regalloc
