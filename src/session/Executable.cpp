// Makes calls.
#include "session/Executable.h"

#include "session/StateBuffers.h"
#include "support/InterruptibleCall.h"

namespace tencast::session {

Expected<Executable::Workspace> Executable::takeWorkspace(const Dims &dims, const Dims &needs) {
  Dims key = dims;
  llvm::append_range(key, needs);
  Workspace workspace;
  TENCAST_TRY(workspace.plan, plans.get(key, [&]() -> Expected<std::shared_ptr<const MemoryPlan>> {
    TENCAST_TRY(MemoryPlan plan, MemoryPlan::compute(loaded.getEntry(), dims, needs));
    return std::make_shared<const MemoryPlan>(std::move(plan));
  }));
  {
    std::scoped_lock lock(getStateMutex());
    if (!idleArenas.empty()) {
      workspace.arena = std::move(idleArenas.back());
      idleArenas.pop_back();
    }
  }
  if (!workspace.arena.getData() ||
      workspace.arena.getCapacity() < workspace.plan->activationsSize) {
    TENCAST_TRY(workspace.arena, Pages::allocate(workspace.plan->activationsSize));
  }
  return workspace;
}

Expected<Executable::CallResult> Executable::call(const Workspace &workspace,
                                                  const Binding &binding, uint64_t seed,
                                                  const ThreadPool &threads) const {
  const MemoryPlan &plan = *workspace.plan;
  if (plan.failedCheck)
    return CallResult{TENCAST_BAD_DIMENSION, plan.failedCheck};

  CallResult result;
  result.outputs.resize(plan.outputs.size());
  auto outputs = llvm::zip(getSignature().outputs, plan.outputs, result.outputs);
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
        output.offset ? workspace.arena.getData() + *output.offset : tensor.data.get();
    shapes.append(declared.shape.size(), 0);
  }
  TENCAST_TRY(StateBuffers states,
              StateBuffers::create(loaded, binding, placeholders, *outputMemory));

  int32_t failedCheck = -1;
  tencast_call call{.size = sizeof(tencast_call),
                    .seed = seed,
                    .constants = loaded.constants.getData(),
                    .activations = workspace.arena.getData(),
                    .placeholders = placeholders.data(),
                    .dims = binding.dims.data(),
                    .failed_check = &failedCheck,
                    .plan = plan.table.empty() ? nullptr : plan.table.data(),
                    .output_shapes = shapes.data(),
                    .needed_size = &result.neededSize,
                    .lengths = lengths.data()};
  TENCAST_TRY(result.status, callInterruptibly(loaded.function, call, threads));
  if (failedCheck >= 0 && std::cmp_less(failedCheck, loaded.getEntry().checks.size()))
    result.failedCheck = &loaded.getEntry().checks[failedCheck];

  llvm::ArrayRef<int64_t> extents = shapes;
  for (auto [declared, output, tensor] : outputs) {
    if (output.offset && result.status == TENCAST_OK) {
      TENCAST_TRY(tensor,
                  outputMemory->allocate(declared.type, extents.take_front(declared.shape.size())));
      std::copy_n(workspace.arena.getData() + *output.offset, tensor.getByteSize(),
                  tensor.data.get());
    }
    if (result.status == TENCAST_OK)
      states.read(declared, tensor);
    extents = extents.drop_front(declared.shape.size());
  }
  return result;
}

std::optional<size_t> Executable::findOutgrown(const CallResult &result) const {
  if (result.status == TENCAST_TOO_LARGE && result.failedCheck)
    for (auto [index, dim] : llvm::enumerate(loaded.getEntry().computedDims))
      if (dim.name == result.failedCheck->dim && result.neededSize <= dim.range.max)
        return index;
  return std::nullopt;
}

Error Executable::describeFailure(const CallResult &result, const Dims &dims) const {
  if (!result.failedCheck)
    return makeError("the compiled model failed with status {0}", result.status);
  std::string message = result.failedCheck->message;
  if (result.status == TENCAST_TOO_LARGE)
    return makeError("{0}: this run needs at least {1}", message, result.neededSize);
  if (result.status != TENCAST_BAD_DIMENSION)
    return llvm::createStringError(message);
  if (!dims.empty())
    message = "the model cannot run with " + formatDims(getSignature(), dims) + ": " + message;
  return llvm::make_error<BrokenSizeAssumption>(message, result.failedCheck->nonNegative);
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
    Expected<Workspace> workspace = takeWorkspace(binding.dims, needs);
    // Sizes that were each large in another call may be too much together.
    if (!workspace && needs != ownNeeds) {
      llvm::consumeError(workspace.takeError());
      needs = ownNeeds;
      continue;
    }
    TENCAST_CHECK(workspace.takeError());
    TENCAST_TRY(CallResult result, call(*workspace, binding, seed, threads));
    {
      std::scoped_lock lock(getStateMutex());
      idleArenas.push_back(std::move(workspace->arena));
      if (result.status == TENCAST_OK) {
        pastNeeds = needs;
        return std::move(result.outputs);
      }
    }
    std::optional<size_t> outgrown = findOutgrown(result);
    if (!outgrown)
      return describeFailure(result, binding.dims);
    // Doubling keeps the work of all the runs of a growing loop linear.
    ownNeeds[*outgrown] = result.neededSize + result.neededSize / 2;
    needs[*outgrown] = 2 * result.neededSize;
  }
}

} // namespace tencast::session
