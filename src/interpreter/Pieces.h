// Sharing one large operation among threads. Each element is computed as one thread would.
#pragma once

#include "support/ThreadPool.h"

namespace tencast::interpreter {

/// Equal runs of `count` items, each of which takes about `cost` nanoseconds.
class Pieces {
public:
  Pieces(int64_t count, int64_t cost)
      : count(count), threads(double(count) * double(cost) < minNanoseconds ? 1 : 0) {}

  int32_t getCount() const { return threads.getSize() == 1 ? 1 : threads.getSize() * perThread; }

  void forEach(llvm::function_ref<void(int32_t piece, int64_t first, int64_t end)> run) const {
    int32_t pieces = getCount();
    threads.forEach(pieces, [&](int32_t piece) {
      run(piece, count * piece / pieces, count * (piece + 1) / pieces);
    });
  }

private:
  /// Starting threads takes a small share of this.
  static constexpr double minNanoseconds = 2e6;
  static constexpr int32_t perThread = 4;

  int64_t count;
  ThreadPool threads;
};

} // namespace tencast::interpreter
