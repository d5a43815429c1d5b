// Which maps can share a kernel with a Fourier transform.
#pragma once

#include "graph/Graph.h"

namespace tencast::passes {

/// Where a map needs each element of a transform's results.
struct EpiloguePlace {
  /// In the map, over the indices of the results. If it `isPaired`, a further index follows them.
  Exprs position;
  /// Whether two neighbours need the same element, as where the parts are interleaved.
  bool isPaired = false;
};

/// Nothing unless the map reads both parts at one position, and each position once or in one pair.
std::optional<EpiloguePlace> findEpiloguePlace(graph::MapOp map, graph::FourierOp op);

/// All the readers of the results, if they can be computed as those are, and the last of them can
/// stand for them all. Otherwise none.
SmallVector<graph::MapOp> findEpilogues(graph::FourierOp op);

/// Whether a map is worth computing in a transform's kernel, which repeats its code many times.
bool suitsFourier(graph::MapOp map);

} // namespace tencast::passes
