// What `tencast profile` and a session's recorder both need.
#pragma once

#include "support/ThreadPool.h"

#include "llvm/ADT/ArrayRef.h"
#include "llvm/Support/JSON.h"

namespace tencast::debug {

/// Runs a kernel's tasks as the code does where it announces nothing.
inline void dispatchTasks(const ThreadPool &threads, tencast_task task, void *data, int32_t count) {
  tencast_call call{};
  threads.attachTo(call);
  if (call.parallel_for && count > 1)
    return call.parallel_for(call.pool, task, data, count);
  for (int32_t index = 0; index < count; ++index)
    task(data, index, 0);
}

/// A model may name its nodes with any bytes.
inline llvm::json::Array toJson(llvm::ArrayRef<std::string> names) {
  return llvm::json::Array(
      llvm::map_range(names, [](const std::string &name) { return llvm::json::fixUTF8(name); }));
}

} // namespace tencast::debug
