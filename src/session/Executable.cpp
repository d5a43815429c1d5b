// Fills in a `tencast_call`, runs it, and collects the outputs.
#include "session/Executable.h"

#include "session/Staging.h"
#include "session/StateBuffers.h"

namespace tencast::session {

/// The host arrays of a call. An output whose shape only the call can tell has none yet: it is
/// written among the activations.
static Staging listHostArrays(const Signature &signature, const Binding &binding,
                              const MemoryPlan &plan, llvm::ArrayRef<HostTensor> outputs,
                              const StateBuffers &states) {
  Staging staging;
  for (auto [declared, feed] : llvm::zip(signature.inputs, binding.inputs)) {
    const HostTensor *state = states.find(declared.slot);
    staging.addInput(declared.slot, state ? *state : borrow(*feed));
  }
  for (auto [declared, output, tensor] : llvm::zip(signature.outputs, plan.outputs, outputs))
    if (const HostTensor *state = states.find(declared.slot); state || !output.offset)
      staging.addOutput(declared.slot, state ? *state : tensor);
  return staging;
}

Executable::Executable(Device &device, bundle::Loaded loaded,
                       std::unique_ptr<DeviceProgram> program)
    : device(device), loaded(std::move(loaded)), program(std::move(program)),
      pastNeeds(this->loaded.getEntry().computedDims.size()) {}

Expected<std::shared_ptr<Executable>> Executable::create(Device &device, bundle::Loaded loaded) {
  int64_t size = loaded.symbols.embedsWeights ? 0 : loaded.symbols.constantsSize;
  TENCAST_TRY(std::unique_ptr<DeviceProgram> program,
              device.load(loaded.function, std::exchange(loaded.constants, {}), size));
  return std::shared_ptr<Executable>(new Executable(device, std::move(loaded), std::move(program)));
}

Expected<std::shared_ptr<const MemoryPlan>> Executable::prepare(const Dims &dims, const Dims &needs,
                                                                Workspace &workspace) {
  Dims key = dims;
  llvm::append_range(key, needs);
  TENCAST_TRY(auto plan, plans.get(key, [&]() -> Expected<std::shared_ptr<const MemoryPlan>> {
    TENCAST_TRY(MemoryPlan computed, MemoryPlan::compute(loaded.getEntry(), dims, needs));
    return std::make_shared<const MemoryPlan>(std::move(computed));
  }));
  {
    std::scoped_lock lock(getStateMutex());
    if (!idleWorkspaces.empty()) {
      workspace = std::move(idleWorkspaces.back());
      idleWorkspaces.pop_back();
    }
  }
  if (!workspace.activations.data || workspace.activations.capacity < plan->activationsSize) {
    workspace.activations = {};
    TENCAST_TRY(workspace.activations, device.allocate(plan->activationsSize));
  }
  return plan;
}

Expected<Executable::CallResult> Executable::call(const MemoryPlan &plan, Workspace &workspace,
                                                  const Binding &binding, uint64_t seed,
                                                  const ThreadPool &threads) const {
  if (plan.failedCheck)
    return CallResult{TENCAST_BAD_DIMENSION, plan.failedCheck};

  char *activations = workspace.activations.data.get();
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
    placeholders[declared.slot] = output.offset ? activations + *output.offset : tensor.data.get();
    shapes.append(declared.shape.size(), 0);
  }
  TENCAST_TRY(StateBuffers states,
              StateBuffers::create(loaded, binding, placeholders, *outputMemory));
  std::optional<Staging> staging;
  if (!device.sharesHostMemory()) {
    staging = listHostArrays(getSignature(), binding, plan, result.outputs, states);
    TENCAST_CHECK(staging->upload(device, workspace.staging, placeholders));
  }

  int32_t failedCheck = -1;
  tencast_call call{.size = sizeof(tencast_call),
                    .seed = seed,
                    .activations = activations,
                    .placeholders = placeholders.data(),
                    .dims = binding.dims.data(),
                    .failed_check = &failedCheck,
                    .plan = plan.table.empty() ? nullptr : plan.table.data(),
                    .output_shapes = shapes.data(),
                    .needed_size = &result.neededSize,
                    .lengths = lengths.data()};
  TENCAST_TRY(result.status, program->run(call, threads));
  if (staging && result.status == TENCAST_OK)
    TENCAST_CHECK(staging->download(device, workspace.staging));
  if (failedCheck >= 0 && std::cmp_less(failedCheck, loaded.getEntry().checks.size()))
    result.failedCheck = &loaded.getEntry().checks[failedCheck];

  llvm::ArrayRef<int64_t> extents = shapes;
  for (auto [declared, output, tensor] : outputs) {
    if (output.offset && result.status == TENCAST_OK) {
      TENCAST_TRY(tensor,
                  outputMemory->allocate(declared.type, extents.take_front(declared.shape.size())));
      TENCAST_CHECK(
          device.copyToHost(tensor.data.get(), activations + *output.offset, tensor.getByteSize()));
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
    Workspace workspace;
    Expected<std::shared_ptr<const MemoryPlan>> plan = prepare(binding.dims, needs, workspace);
    // Sizes that were each large in another call may be too much together.
    if (!plan && needs != ownNeeds) {
      llvm::consumeError(plan.takeError());
      needs = ownNeeds;
      continue;
    }
    TENCAST_CHECK(plan.takeError());
    TENCAST_TRY(CallResult result, call(**plan, workspace, binding, seed, threads));
    {
      std::scoped_lock lock(getStateMutex());
      idleWorkspaces.push_back(std::move(workspace));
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
