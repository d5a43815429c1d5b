// Fills in a `tencast_call`, runs it, and collects the outputs.
#include "session/Executable.h"

#include "session/CallbackBridge.h"
#include "session/Destinations.h"
#include "session/StateBuffers.h"
#include "support/ClassifiedError.h"
#include "support/FloatMode.h"

#include <deque>

namespace tencast::session {

/// Of a `tencast_call::device_status`, below the index of its check.
constexpr int deviceStatusBits = 8;

/// Such a call cannot start again, since the callbacks would repeat their effects.
static bool hasCallbacks(const bundle::Entry &entry) {
  return std::ranges::count(entry.checks, TENCAST_CALLBACK_FAILED, &bundle::Check::status) > 0;
}

Executable::Executable(Device &device, bundle::Loaded loaded, DeviceBuffer weights,
                       DeviceBuffer borrowedWeights)
    : device(device), pool(device.sharesHostMemory() ? nullptr : DevicePool::get(device)),
      loaded(std::move(loaded)), weights(std::move(weights)),
      borrowedWeights(std::move(borrowedWeights)), planner(this->loaded.getEntry()),
      keptState(this->loaded), signature(this->loaded.getEntry().signature),
      defersChecks(!this->loaded.getEntry().readsScalars && this->loaded.getEntry().checksData()),
      pastNeeds(this->loaded.getEntry().computedDims.size()) {
  signature.dims.resize(signature.dims.size() - keptState.getRoomCount());
  if (hasCallbacks(getEntry()))
    for (auto [need, dim] : llvm::zip_equal(pastNeeds, getEntry().computedDims))
      need = dim.range.max < Expr::unboundedDim ? dim.range.max : 0;
  auto isPlain = [&](const Placeholder &port) {
    return !keptState.holdsSlot(port.slot) && port.capacity.empty() &&
           llvm::all_of(port.shape, std::mem_fn(&Expr::isConstant));
  };
  hasPlainArrays =
      !pool && llvm::all_of(signature.inputs, isPlain) && llvm::all_of(signature.outputs, isPlain);
}

Expected<int64_t> Executable::getActivationsSize() {
  TENCAST_TRY(auto plan, planner.get({}, Dims(getEntry().computedDims.size())));
  return plan->activationsSize;
}

Expected<std::shared_ptr<Executable>> Executable::create(Device &device, bundle::Loaded loaded,
                                                         DeviceBuffer borrowedWeights) {
  int64_t size = loaded.symbols.embedsWeights ? 0 : loaded.symbols.constantsSize;
  TENCAST_TRY(DeviceBuffer weights, device.loadWeights(std::exchange(loaded.constants, {}), size));
  return std::shared_ptr<Executable>(
      new Executable(device, std::move(loaded), std::move(weights), std::move(borrowedWeights)));
}

Expected<std::shared_ptr<Executable>> Executable::openEntry(size_t index) const {
  TENCAST_TRY(void *address, loaded.library->lookup(loaded.symbols.entries[index].prefix + "_run"));
  auto function = reinterpret_cast<EntryFunction>(address);
  return std::shared_ptr<Executable>(new Executable(
      device, {loaded.symbols, index, {}, loaded.library, function}, weights, borrowedWeights));
}

Expected<HostTensor> Executable::allocateOutput(ElementType type, llvm::ArrayRef<int64_t> shape,
                                                const Staging *staging) {
  return staging && staging->keepsOutputs ? pool->allocate(type, shape)
                                          : outputMemory->allocate(type, shape);
}

Error Executable::placeArrays(const Binding &binding, const MemoryPlan &plan,
                              const Request &request, Staging *staging,
                              llvm::MutableArrayRef<HostTensor> outputs,
                              llvm::MutableArrayRef<void *> placeholders) {
  for (auto [declared, input] : llvm::zip(signature.inputs, binding.inputs)) {
    if (!staging)
      placeholders[declared.slot] = const_cast<void *>(input->data);
    else if (!isStateSlot(declared.slot))
      TENCAST_CHECK(staging->addInput(declared.type, *input, placeholders[declared.slot]));
  }
  for (auto [index, declared, tensor] : llvm::enumerate(signature.outputs, outputs)) {
    const auto &output = plan.outputs[index];
    if (output.offset)
      continue;
    if (auto own = findDestination(request.destinations, index, declared.type, output.shape))
      tensor = std::move(*own);
    if (keptState.holdsSlot(declared.slot))
      continue;
    if (!tensor.data) {
      TENCAST_TRY(tensor, allocateOutput(declared.type, output.shape, staging));
    }
    if (!staging)
      placeholders[declared.slot] = tensor.data.get();
    else if (!isStateSlot(declared.slot))
      staging->addOutput(tensor, placeholders[declared.slot]);
  }
  return Error::success();
}

void Executable::placeAddresses(const Addresses &addresses,
                                llvm::MutableArrayRef<void *> placeholders) const {
  for (auto [declared, address] : llvm::zip_equal(signature.inputs, addresses.inputs))
    placeholders[declared.slot] = const_cast<void *>(address);
  for (auto [declared, address] : llvm::zip_equal(signature.outputs, addresses.outputs))
    if (void *state = std::exchange(placeholders[declared.slot], address);
        state && state != address)
      std::memcpy(address, state,
                  loaded.symbols.placeholders[declared.slot].size.getConstantTerm());
}

Expected<HostTensor> Executable::takeComputedOutput(Activations &activations, size_t index,
                                                    llvm::ArrayRef<int64_t> shape,
                                                    const Request &request, Staging *staging) {
  const Placeholder &output = signature.outputs[index];
  std::optional<HostTensor> own = findDestination(request.destinations, index, output.type, shape);
  if (!staging && !own)
    return activations.takeOutput(index, shape);
  if (!staging) {
    std::copy_n(activations.getOutputData(index), own->getByteSize(), own->data.get());
    return *own;
  }
  TENCAST_TRY(HostTensor tensor, own ? *own : allocateOutput(output.type, shape, staging));
  if (Strides dense = getByteStrides(output.type, shape); !isStateSlot(output.slot))
    staging->copyOut(output.type, shape, activations.getOutputData(index), dense, tensor.data.get(),
                     dense);
  return tensor;
}

CallIdentity Executable::identify(const tencast_call &call, const Dims &dims,
                                  const MemoryPlan &plan, size_t slotCount) const {
  CallIdentity identity{
      {dims.begin(), dims.end()}, plan.table, {call.lengths, call.lengths + slotCount}};
  auto add = [&](const void *address) {
    identity.addresses.push_back(reinterpret_cast<intptr_t>(address));
  };
  add(call.activations);
  add(call.device_status);
  std::for_each_n(call.placeholders, slotCount, add);
  if (loaded.getEntry().usesSeed)
    identity.scalars.push_back(int64_t(call.seed));
  return identity;
}

Expected<Executable::CallResult> Executable::call(Activations &activations, Workspace &workspace,
                                                  const Binding &binding, const ThreadPool &threads,
                                                  const Request &request) {
  if (const bundle::Check *failed = activations.getPlan().failedCheck)
    return CallResult{TENCAST_BAD_DIMENSION, failed};

  CallResult result;
  result.outputs.resize(request.addresses ? 0 : signature.outputs.size());
  // It comes after the outputs, so that it waits for the device before they are freed.
  std::shared_ptr<DeviceQueue> ownQueue;
  std::optional<Staging> ownStaging;
  if (pool && !request.queue) {
    TENCAST_TRY(ownQueue, pool->takeQueue());
  }
  Staging *staging = pool ? &ownStaging.emplace(*pool, ownQueue ? *ownQueue : *request.queue,
                                                *workspace.staging, /*keepsOutputs=*/!ownQueue)
                          : nullptr;

  size_t borrowedSlot = signature.inputs.size() + signature.outputs.size();
  llvm::SmallVector<void *, 16> placeholders(
      std::max(loaded.symbols.placeholders.size(), borrowedSlot + 1));
  placeholders[borrowedSlot] = borrowedWeights.data.get();
  if (request.addresses)
    placeAddresses(*request.addresses, placeholders);
  else
    TENCAST_CHECK(placeArrays(binding, activations.getPlan(), request, staging, result.outputs,
                              placeholders));
  llvm::SmallVector<int64_t, 16> lengths(request.addresses ? 0 : placeholders.size());
  for (auto [declared, input] : llvm::zip(signature.inputs, binding.inputs))
    lengths[declared.slot] = input->shape.empty() ? 0 : input->shape[0];
  llvm::SmallVector<int64_t, 16> shapes;
  for (const Placeholder &declared : signature.outputs)
    shapes.append(declared.shape.size(), 0);
  Dims dims = binding.dims;
  dims.append(keptState.getRoomCount(), 0);
  KeptState::Call kept{binding, activations.getPlan(), *outputMemory,
                       threads, result.outputs,        placeholders,
                       dims,    request.strides,       staging};
  TENCAST_CHECK(keptState.place(kept));

  int32_t failedCheck = -1;
  tencast_call call{.size = sizeof(tencast_call),
                    .seed = request.seed,
                    .constants = weights.data.get(),
                    .placeholders = placeholders.data(),
                    .dims = dims.data(),
                    .failed_check = &failedCheck,
                    .output_shapes = shapes.data(),
                    .needed_size = &result.neededSize,
                    .lengths = request.addresses ? nullptr : lengths.data(),
                    .window_starts = request.windowStarts};
  activations.attachTo(call, placeholders);
  CallbackBridge callbacks(request.callbacks, staging ? &staging->queue : nullptr);
  callbacks.attachTo(call);
  StateBuffers states;
  if (!request.addresses) {
    TENCAST_TRY(states,
                StateBuffers::create(loaded, binding, placeholders, *outputMemory, staging));
  }
  // A hook that watches the kernels must see none after a failed check.
  if (staging)
    TENCAST_CHECK(staging->start(call, defersChecks && request.mayReplay));
  std::optional<FlushedDenormals> flushed;
  if (request.flushesDenormals && !staging)
    flushed.emplace();
  TENCAST_TRY(result.status,
              staging && request.mayReplay && !loaded.getEntry().readsScalars
                  ? workspace.program->replay(
                        call, threads,
                        identify(call, dims, activations.getPlan(), placeholders.size()), shapes)
                  : workspace.program->run(call, threads));
  flushed.reset();
  TENCAST_CHECK(callbacks.takeError());

  llvm::ArrayRef<int64_t> extents = shapes;
  for (auto [index, tensor] : llvm::enumerate(result.outputs)) {
    if (result.status != TENCAST_OK)
      break;
    const Placeholder &declared = signature.outputs[index];
    if (activations.getPlan().outputs[index].offset) {
      TENCAST_TRY(tensor,
                  takeComputedOutput(activations, index, extents.take_front(declared.shape.size()),
                                     request, staging));
    }
    states.read(declared, tensor);
    extents = extents.drop_front(declared.shape.size());
  }
  if (staging) {
    // What failed on the device was enqueued before anything that failed on the host.
    TENCAST_TRY(int32_t failure, staging->finish(result.status == TENCAST_OK));
    if (failure != 0) {
      result.status = failure & ((1 << deviceStatusBits) - 1);
      failedCheck = failure >> deviceStatusBits;
    }
  }
  if (failedCheck >= 0 && std::cmp_less(failedCheck, loaded.getEntry().checks.size()))
    result.failedCheck = &loaded.getEntry().checks[failedCheck];
  if (result.status == TENCAST_OK &&
      !llvm::all_of(kept.views, std::mem_fn(&PrivateView::allowWrites)))
    return makeError("out of memory: cannot map the outputs");
  return result;
}

std::optional<size_t> Executable::findOutgrown(const CallResult &result) const {
  if (result.status == TENCAST_TOO_LARGE && result.failedCheck && !hasCallbacks(getEntry()))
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
  if (result.status == TENCAST_BAD_INDEX)
    return ErrorReport{message, ErrorKind::BadArgument}.toError();
  if (result.status != TENCAST_BAD_DIMENSION)
    return llvm::createStringError(message);
  if (!dims.empty())
    message = "the model cannot run with " + formatDims(getSignature(), dims) + ": " + message;
  return llvm::make_error<BrokenSizeAssumption>(message, result.failedCheck->nonNegative);
}

Expected<std::vector<HostTensor>>
Executable::runOnCopies(Binding binding, const ThreadPool &threads, const Request &request) {
  std::deque<std::pair<HostTensor, Feed>> copies;
  for (auto [input, feed] : llvm::zip(signature.inputs, binding.inputs)) {
    if (!needsCopy(input, *feed))
      continue;
    TENCAST_TRY(HostTensor copy, copyFeed(*feed));
    Feed dense{feed->name, feed->type, feed->shape, copy.data.get()};
    feed = &copies.emplace_back(std::move(copy), dense).second;
  }
  return run(binding, threads, request);
}

Expected<std::vector<HostTensor>> Executable::run(const Binding &binding, const ThreadPool &threads,
                                                  const Request &request) {
  for (auto [input, feed] : llvm::zip(signature.inputs, binding.inputs))
    if (needsCopy(input, *feed))
      return runOnCopies(binding, threads, request);

  Workspace workspace;
  Needs needs{.own = Dims(loaded.getEntry().computedDims.size())};
  {
    std::scoped_lock lock(getStateMutex());
    needs.likely = pastNeeds;
    needs.outputBytes = pastOutputBytes;
    if (!idleWorkspaces.empty()) {
      workspace = std::move(idleWorkspaces.back());
      idleWorkspaces.pop_back();
    }
  }
  if (!workspace.program) {
    TENCAST_TRY(workspace.program, device.load(loaded.function));
    workspace.staging = pool ? std::make_unique<StagingBuffers>() : nullptr;
  }
  // A call whose activations cannot move starts again when it outgrows them.
  while (true) {
    Activations activations(device, pool.get(), loaded.getEntry(), planner, binding.dims, needs,
                            workspace.activations, *outputMemory);
    TENCAST_CHECK(activations.prepare());
    if (request.strides)
      request.strides->clear();
    TENCAST_TRY(CallResult result, call(activations, workspace, binding, threads, request));
    if (std::optional<size_t> outgrown = findOutgrown(result)) {
      needs.raise(*outgrown, result.neededSize);
      continue;
    }
    {
      std::scoped_lock lock(getStateMutex());
      idleWorkspaces.push_back(std::move(workspace));
      if (result.status == TENCAST_OK) {
        pastNeeds = needs.likely;
        pastOutputBytes = needs.outputBytes;
        return std::move(result.outputs);
      }
    }
    return describeFailure(result, binding.dims);
  }
}

} // namespace tencast::session
