// Chooses the tensors that stand for the sequences and optionals among a call's inputs.
//
// A caller feeds a sequence `x` as the tensors `x[0]`, `x[1]` and so on, or as one stack `x`, which
// may be empty. Code that takes a stack serves every length and shape. Where the tensors' extents
// differ, the stack is padded, and further inputs give those. Code that takes the tensors one by
// one serves only their number, but they may differ in rank, and need no copy.
#pragma once

#include "options/ImportOptions.h"
#include "session/Feed.h"
#include "support/PortForms.h"

#include <forward_list>

namespace tencast::session {

enum class Stacking : uint8_t {
  Never,
  WhereItPays,
  Always, ///< For code that cannot be compiled again. Fails unless the tensors have one shape.
};

struct ArrangedFeeds {
  std::vector<Feed> feeds;
  /// For `ImportOptions::ranks`. Empty if there is no sequence, and every optional has an element.
  std::map<std::string, int64_t> ranks;
  bool hasNewStacks = false;
  std::forward_list<std::pair<std::string, HostTensor>> made; ///< What some feeds point to.
};

/// Whether a model has inputs that `arrangeFeeds` must look at. `forms` may be null.
bool needsArranging(const PortForms *forms);
bool takesSequences(const PortForms *forms);

/// Whether a feed of this name is the input, or one of its tensors.
bool isFeedOf(const PortForm &form, std::string_view name);

/// `signature` is the declared one, and `options` are the user's, whose ranges are limits.
Expected<ArrangedFeeds> arrangeFeeds(const PortForms &forms, const Signature &signature,
                                     const ImportOptions &options, llvm::ArrayRef<Feed> feeds,
                                     Stacking stacking);

/// The tensors of an output's sequence, each dense.
Expected<std::vector<HostTensor>> splitSequence(const HostTensor &values, const HostTensor &layout);

} // namespace tencast::session
