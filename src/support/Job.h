// Long work that several threads may wait for, and that each may give up at once.
#pragma once

#include "support/Error.h"

#include "llvm/ADT/FunctionExtras.h"

#include <memory>
#include <optional>

namespace tencast {

/// Does `work`, or else waits for the work of the same `key` that another thread has started. An
/// empty key is never shared. Only the message of a failure is kept.
///
/// If the caller can be interrupted, the work has a thread of its own, so it must own all that it
/// uses. An interrupted caller returns at once. Work that has lost all its callers is interrupted
/// in turn, and ends in the background.
Error runJob(llvm::StringRef key, llvm::unique_function<Error()> work);

/// The same, for work that is not shared and has a result.
template <typename T>
Expected<T> runJob(llvm::unique_function<Expected<T>()> work) {
  auto result = std::make_shared<std::optional<T>>();
  TENCAST_CHECK(runJob("", [result, work = std::move(work)]() mutable -> Error {
    TENCAST_TRY(T value, work());
    result->emplace(std::move(value));
    return Error::success();
  }));
  return std::move(**result);
}

} // namespace tencast
