// Puts buffers into memory that stands idle until some step, such as that of a result.
#pragma once

#include "memory/Planner.h"

#include <optional>

namespace tencast::memory {

struct Lender {
  int64_t until; ///< The first step that needs it back.
  int64_t size;
};

struct Loan {
  size_t lender;
  int64_t offset;
};

/// A loan for some of the requests, so that the others' peak of live bytes is low. There is none
/// that does not serve to lower it.
std::vector<std::optional<Loan>>
borrow(llvm::ArrayRef<Request> requests, llvm::ArrayRef<Lender> lenders, int64_t alignment,
       llvm::function_ref<bool(size_t request, size_t lender)> mayLend);

} // namespace tencast::memory
