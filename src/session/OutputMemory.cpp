// Reuses the blocks of large outputs.
#include "session/OutputMemory.h"

#include "support/Pages.h"
#include "support/StateMutex.h"

#include <bit>
#include <sys/mman.h>

namespace tencast::session {
namespace {

/// From this size on, glibc maps a block or trims the heap after it.
constexpr int64_t minKeptBytes = 128 << 10;
constexpr int64_t maxIdleBytes = 256 << 20;

/// Sixteen sizes for each power of two, so that outputs of about one size share their blocks.
int64_t getBlockSize(int64_t bytes) {
  return bytes > maxIdleBytes ? bytes
                              : int64_t(llvm::alignTo(bytes, std::bit_floor(uint64_t(bytes)) / 16));
}

/// Makes the first use of a block, and each use of one that is too large to keep, fault less.
void askForHugePages(const HostTensor &block) {
  int64_t head = int64_t(-reinterpret_cast<uintptr_t>(block.data.get()) % Pages::hugePageSize);
  if (int64_t count = (block.shape[0] - head) / Pages::hugePageSize; count > 0)
    madvise(block.data.get() + head, count * Pages::hugePageSize, MADV_HUGEPAGE);
}

} // namespace

std::shared_ptr<OutputMemory> OutputMemory::get() {
  static auto &current = *new std::weak_ptr<OutputMemory>;
  std::scoped_lock lock(getStateMutex());
  std::shared_ptr<OutputMemory> memory = current.lock();
  if (!memory)
    current = memory = std::make_shared<OutputMemory>();
  return memory;
}

Expected<HostTensor> OutputMemory::allocate(ElementType type, llvm::ArrayRef<int64_t> shape) {
  TENCAST_TRY(int64_t bytes, HostTensor::countBytes(type, shape));
  if (bytes < minKeptBytes)
    return HostTensor::allocate(type, shape);
  Blocks block;
  take(getBlockSize(bytes), block);
  if (block.empty()) {
    TENCAST_TRY(block.emplace_back(),
                HostTensor::allocate(ElementType::UInt8, getBlockSize(bytes)));
    askForHugePages(block.front());
  }
  char *data = block.front().data.get();
  auto giveBack = [block = std::move(block), owner = weak_from_this()](char *) mutable {
    if (std::shared_ptr<OutputMemory> memory = owner.lock())
      memory->keep(block);
  };
  return HostTensor{type, llvm::to_vector<6>(shape), {data, std::move(giveBack)}};
}

void OutputMemory::take(int64_t size, Blocks &taken) {
  std::scoped_lock lock(getStateMutex());
  auto found = llvm::find_if(idle, [&](const HostTensor &block) { return block.shape[0] == size; });
  if (found == idle.end())
    return;
  idleBytes -= size;
  taken.splice(taken.end(), idle, found);
}

void OutputMemory::keep(Blocks &block) {
  if (block.front().shape[0] > maxIdleBytes)
    return;
  Blocks evicted; // Freed after unlocking.
  std::scoped_lock lock(getStateMutex());
  idleBytes += block.front().shape[0];
  idle.splice(idle.begin(), block);
  while (idleBytes > maxIdleBytes) {
    idleBytes -= idle.back().shape[0];
    evicted.splice(evicted.end(), idle, std::prev(idle.end()));
  }
}

} // namespace tencast::session
