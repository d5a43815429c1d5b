// Feeds a call from one snapshot of the variables, and replaces that by the next.
#include "session/Variables.h"

#include "expr/Variables.h"
#include "support/StateMutex.h"

#include "llvm/ADT/SmallVectorExtras.h"

namespace tencast::session {

static Expected<HostTensor> allocateZeros(const Placeholder &port) {
  TENCAST_TRY(HostTensor zeros,
              HostTensor::allocate(
                  port.type, llvm::map_to_vector(port.shape, std::mem_fn(&Expr::getConstantTerm))));
  std::fill_n(zeros.data.get(), zeros.getByteSize(), 0);
  return zeros;
}

Variables::Outputs Variables::run(const Signature &signature, llvm::ArrayRef<Feed> feeds,
                                  Call call) {
  while (true) {
    std::unique_lock lock(getStateMutex());
    std::shared_ptr<const Values> before = current;
    lock.unlock();

    auto values = std::make_shared<Values>(*before);
    std::vector<Feed> all = feeds;
    for (const Placeholder &input : llvm::make_filter_range(signature.inputs, isVariable)) {
      auto [entry, isNew] = values->try_emplace(input.name);
      HostTensor &value = entry->second;
      if (isNew) {
        TENCAST_TRY(value, allocateZeros(input));
      }
      all.push_back({input.name, getInfo(value.type).name, value.shape, value.data.get()});
    }
    TENCAST_TRY(std::vector<HostTensor> outputs, call(all));

    std::vector<HostTensor> others;
    for (auto [port, output] : llvm::zip_equal(signature.outputs, outputs))
      (isVariable(port) ? (*values)[port.name] : others.emplace_back()) = std::move(output);
    lock.lock();
    bool isLatest = current == before;
    if (isLatest)
      current = std::move(values);
    lock.unlock();
    if (isLatest)
      return others;
  }
}

void Variables::reset() {
  std::shared_ptr<const Values> values = std::make_shared<Values>();
  std::scoped_lock lock(getStateMutex());
  current.swap(values);
}

} // namespace tencast::session
