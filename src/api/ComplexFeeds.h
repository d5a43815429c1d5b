// A session sees a complex array as pairs of real numbers. Nothing is copied either way.
#pragma once

#include "api/Api.h"
#include "expr/Signature.h"

#include <forward_list>

namespace tencast::api {

/// Holds what the feeds that it makes refer to.
class PairFeeds {
public:
  Feed split(Feed feed, ElementType part);
  /// Throws if a complex input gets another type, or another rank.
  std::vector<Feed> splitInputs(std::span<const Feed> feeds, const Signature &signature,
                                const PortForms &forms);
  /// For the arrays that are offered to outputs.
  std::vector<Feed> splitDestinations(std::span<const Feed> arrays, const PortForms &forms);

private:
  std::forward_list<std::vector<int64_t>> lists;
};

/// Makes the outputs complex that hold pairs. `strides` may be null.
void joinPairs(std::vector<Tensor> &outputs, OutputStrides *strides, const PortForms &forms);

} // namespace tencast::api
