// Copies the weights that are used as they are, and runs the code that computes the others.
#include "driver/Weights.h"

#include "graph/Weights.h"
#include "object/InterruptibleCall.h"
#include "program/Passes.h"
#include "support/HostTensor.h"
#include "support/Interruption.h"

#include "tencast.h"

namespace tencast::driver {

Expected<WeightsWriter> WeightsWriter::create(program::EntryOp entry) {
  WeightsWriter writer;
  for (auto placeholder : entry.getOps<program::PlaceholderOp>()) {
    TENCAST_TRY(graph::Blob bytes, graph::getBytes(placeholder.getSource().getDefiningOp()));
    writer.inputs.resize(std::max<size_t>(writer.inputs.size(), placeholder.getIndex() + 1));
    writer.inputs[placeholder.getIndex()] = bytes;
  }
  for (auto constant : entry.getOps<program::ConstantOp>()) {
    if (!constant.getSource())
      continue;
    TENCAST_TRY(graph::Blob bytes, graph::getBytes(constant.getSource().getDefiningOp()));
    writer.copies.emplace_back(constant.getOffset(), bytes);
  }
  writer.activationsSize = int64_t(entry.getActivationsSize().value_or(0));
  writer.hasCalls = !entry.getOps<program::CallOp>().empty();
  return writer;
}

Error WeightsWriter::loadCode(StringRef object) {
  TENCAST_TRY(std::string linked, object::linkSharedLibrary(object));
  TENCAST_TRY(library, object::SharedLibrary::load(linked));
  return Error::success();
}

Error WeightsWriter::operator()(char *region, const ThreadPool &threads) const {
  for (const auto &[offset, bytes] : copies) {
    TENCAST_CHECK(checkInterruption());
    std::copy_n(bytes.data.get(), bytes.size, region + offset);
  }
  if (!hasCalls)
    return Error::success();

  TENCAST_TRY(void *run, library->lookup((program::weightsModule + "_run").str()));
  TENCAST_TRY(HostTensor activations, HostTensor::allocate(ElementType::UInt8, activationsSize));
  std::vector<void *> placeholders(inputs.size() + 1);
  for (auto [placeholder, bytes] : llvm::zip(placeholders, inputs))
    placeholder = const_cast<char *>(bytes.data.get());
  tencast_call call{.size = sizeof(call),
                    .constants = region,
                    .activations = activations.data.get(),
                    .placeholders = placeholders.data()};
  auto *entry = reinterpret_cast<int32_t (*)(const tencast_call *)>(run);
  TENCAST_TRY(int32_t status, object::callInterruptibly(entry, call, threads));
  if (status != TENCAST_OK)
    return makeError("{0}: computing the weights ended with status {1}", internalError, status);
  return Error::success();
}

} // namespace tencast::driver
