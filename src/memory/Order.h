// Ordering steps so that few bytes are live at once.
#pragma once

#include "llvm/ADT/ArrayRef.h"
#include "llvm/ADT/SmallVector.h"

#include <vector>

namespace tencast::memory {

struct Step {
  llvm::SmallVector<size_t, 4> after;   ///< The earlier steps that must come first.
  llvm::SmallVector<size_t, 4> buffers; ///< Each once.
};

/// It is live from the first step that uses it to the last.
struct OrderedBuffer {
  int64_t size = 0;
  bool isLiveBefore = false;
  bool isLiveAfter = false;
};

/// The steps' indices, in an order whose peak is lower than that of the given one. Empty if none
/// was found. The work is linear in the number of steps.
std::vector<size_t> findBetterOrder(llvm::ArrayRef<Step> steps,
                                    llvm::ArrayRef<OrderedBuffer> buffers);

} // namespace tencast::memory
