// Makes calls.
#include "session/Executable.h"

#include "session/State.h"
#include "support/InterruptibleCall.h"

namespace tencast::session {

Expected<Executable::Memory> Executable::takeMemory(const Dims &dims, const Dims &needs) {
  Dims key = dims;
  llvm::append_range(key, needs);
  Memory memory;
  TENCAST_TRY(memory.sizing, sizings.get(key, [&]() -> Expected<std::shared_ptr<const Sizing>> {
    TENCAST_TRY(Sizing sizing, Sizing::compute(loaded.getEntry(), dims, needs));
    return std::make_shared<const Sizing>(std::move(sizing));
  }));
  {
    std::scoped_lock lock(getStateMutex());
    if (!idleArenas.empty()) {
      memory.arena = std::move(idleArenas.back());
      idleArenas.pop_back();
    }
  }
  if (!memory.arena.getData() || memory.arena.getCapacity() < memory.sizing->activationsSize) {
    TENCAST_TRY(memory.arena, Pages::allocate(memory.sizing->activationsSize));
  }
  return memory;
}

Expected<Executable::Outcome> Executable::call(const Memory &memory, const Binding &binding,
                                               uint64_t seed, const ThreadPool &threads) const {
  const Sizing &sizing = *memory.sizing;
  if (sizing.failedCheck)
    return Outcome{TENCAST_BAD_DIMENSION, sizing.failedCheck};

  Outcome outcome;
  outcome.outputs.resize(sizing.outputs.size());
  auto outputs = llvm::zip(getSignature().outputs, sizing.outputs, outcome.outputs);
  llvm::SmallVector<void *, 16> placeholders(loaded.symbols.placeholders.size());
  llvm::SmallVector<int64_t, 16> lengths(placeholders.size());
  for (auto [declared, input] : llvm::zip(getSignature().inputs, binding.inputs)) {
    placeholders[declared.slot] = const_cast<void *>(input->data);
    lengths[declared.slot] = input->shape.empty() ? 0 : input->shape[0];
  }
  llvm::SmallVector<int64_t, 16> shapes;
  for (auto [declared, output, tensor] : outputs) {
    if (!output.offset) {
      TENCAST_TRY(tensor, outputMemory->allocate(declared.type, output.shape));
    }
    placeholders[declared.slot] =
        output.offset ? memory.arena.getData() + *output.offset : tensor.data.get();
    shapes.append(declared.shape.size(), 0);
  }
  TENCAST_TRY(States states, States::create(loaded, binding, placeholders, *outputMemory));

  int32_t failedCheck = -1;
  tencast_call call{.size = sizeof(tencast_call),
                    .seed = seed,
                    .constants = loaded.constants.getData(),
                    .activations = memory.arena.getData(),
                    .placeholders = placeholders.data(),
                    .dims = binding.dims.data(),
                    .failed_check = &failedCheck,
                    .plan = sizing.plan.empty() ? nullptr : sizing.plan.data(),
                    .output_shapes = shapes.data(),
                    .needed_size = &outcome.neededSize,
                    .lengths = lengths.data()};
  TENCAST_TRY(outcome.status, callInterruptibly(loaded.function, call, threads));
  if (failedCheck >= 0 && std::cmp_less(failedCheck, loaded.getEntry().checks.size()))
    outcome.failedCheck = &loaded.getEntry().checks[failedCheck];

  llvm::ArrayRef<int64_t> extents = shapes;
  for (auto [declared, output, tensor] : outputs) {
    if (output.offset && outcome.status == TENCAST_OK) {
      TENCAST_TRY(tensor,
                  outputMemory->allocate(declared.type, extents.take_front(declared.shape.size())));
      std::copy_n(memory.arena.getData() + *output.offset, tensor.getByteSize(), tensor.data.get());
    }
    if (outcome.status == TENCAST_OK)
      states.read(declared, tensor);
    extents = extents.drop_front(declared.shape.size());
  }
  return outcome;
}

std::optional<size_t> Executable::findOutgrown(const Outcome &outcome) const {
  if (outcome.status == TENCAST_TOO_LARGE && outcome.failedCheck)
    for (auto [index, dim] : llvm::enumerate(loaded.getEntry().computedDims))
      if (dim.name == outcome.failedCheck->dim && outcome.neededSize <= dim.range.max)
        return index;
  return std::nullopt;
}

Error Executable::describeFailure(const Outcome &outcome, const Dims &dims) const {
  if (!outcome.failedCheck)
    return makeError("the compiled model failed with status {0}", outcome.status);
  std::string message = outcome.failedCheck->message;
  if (outcome.status == TENCAST_TOO_LARGE)
    return makeError("{0}: this run needs at least {1}", message, outcome.neededSize);
  if (outcome.status != TENCAST_BAD_DIMENSION)
    return llvm::createStringError(message);
  if (!dims.empty())
    message = "the model cannot run with " + formatDims(getSignature(), dims) + ": " + message;
  return llvm::make_error<UnfitSizes>(message, outcome.failedCheck->nonNegative);
}

Expected<std::vector<HostTensor>> Executable::run(const Binding &binding, uint64_t seed,
                                                  const ThreadPool &threads) {
  Dims needs;
  if (!loaded.getEntry().computedDims.empty()) {
    std::scoped_lock lock(getStateMutex());
    needs = pastNeeds;
  }
  Dims ownNeeds(needs.size());
  while (true) {
    Expected<Memory> memory = takeMemory(binding.dims, needs);
    // Sizes that were each large in another call may be too much together.
    if (!memory && needs != ownNeeds) {
      llvm::consumeError(memory.takeError());
      needs = ownNeeds;
      continue;
    }
    TENCAST_CHECK(memory.takeError());
    TENCAST_TRY(Outcome outcome, call(*memory, binding, seed, threads));
    {
      std::scoped_lock lock(getStateMutex());
      idleArenas.push_back(std::move(memory->arena));
      if (outcome.status == TENCAST_OK) {
        pastNeeds = needs;
        return std::move(outcome.outputs);
      }
    }
    std::optional<size_t> outgrown = findOutgrown(outcome);
    if (!outgrown)
      return describeFailure(outcome, binding.dims);
    // Doubling keeps the work of all the runs of a growing loop linear.
    ownNeeds[*outgrown] = outcome.neededSize + outcome.neededSize / 2;
    needs[*outgrown] = 2 * outcome.neededSize;
  }
}

} // namespace tencast::session
