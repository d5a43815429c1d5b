// Filling the constants region.
#pragma once

#include "object/SharedLibrary.h"
#include "program/Program.h"
#include "support/ThreadPool.h"

namespace tencast::driver {

/// Runs the program that `bufferize` left in `@weights`, once it has been compiled for this
/// machine. It outlives the IR.
class WeightsWriter {
public:
  /// Notes the sources that the entry needs.
  static Expected<WeightsWriter> create(program::EntryOp entry);

  bool needsCode() const { return hasCalls; }
  Error loadCode(StringRef object);

  Error operator()(char *region, const ThreadPool &threads) const;

private:
  std::vector<graph::Blob> inputs;
  std::vector<std::pair<int64_t, graph::Blob>> copies; ///< With their offsets in the region.
  int64_t activationsSize = 0;
  bool hasCalls = false;
  std::shared_ptr<object::SharedLibrary> library;
};

} // namespace tencast::driver
