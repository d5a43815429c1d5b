// Tries a depth-first order, which moves steps far, and then a beam search, which moves them near.
#include "memory/Order.h"

#include "llvm/ADT/STLExtras.h"

#include <numeric>

namespace tencast::memory {
namespace {

using llvm::ArrayRef;
using Order = std::vector<size_t>;

/// The search moves a step at most this far forward: the bits of a mask.
constexpr size_t window = 64;
/// Beams are narrowed so that a search takes some tens of milliseconds.
constexpr size_t maxBeamWidth = 64;
constexpr size_t maxStatesInAll = 50'000;

/// Runs each step when something needs it, the longest chain of predecessors first.
Order getDepthFirstOrder(ArrayRef<Step> steps) {
  std::vector<size_t> depths(steps.size());
  std::vector<bool> isNeeded(steps.size());
  for (auto [index, step] : llvm::enumerate(steps)) {
    for (size_t earlier : step.after) {
      depths[index] = std::max(depths[index], depths[earlier] + 1);
      isNeeded[earlier] = true;
    }
  }
  Order order;
  std::vector<bool> isVisited(steps.size());
  std::vector<std::pair<size_t, bool>> stack; // A step, and whether its predecessors are done.
  for (size_t index = steps.size(); index-- > 0;)
    if (!isNeeded[index])
      stack.emplace_back(index, false);
  while (!stack.empty()) {
    auto [index, isReady] = stack.back();
    stack.pop_back();
    if (isReady)
      order.push_back(index);
    if (isVisited[index])
      continue;
    isVisited[index] = true;
    stack.emplace_back(index, true);
    llvm::SmallVector<size_t, 4> earlier = steps[index].after;
    llvm::sort(earlier, [&](size_t lhs, size_t rhs) {
      return std::pair(depths[lhs], rhs) < std::pair(depths[rhs], lhs);
    });
    for (size_t other : earlier)
      stack.emplace_back(other, false);
  }
  return order;
}

/// Steps are known by their positions in the order that the search starts from.
class OrderSearch {
public:
  OrderSearch(ArrayRef<Step> steps, ArrayRef<OrderedBuffer> buffers, Order order)
      : steps(steps), buffers(buffers), order(std::move(order)), positions(steps.size()),
        users(buffers.size()) {
    for (auto [position, index] : llvm::enumerate(this->order)) {
      positions[index] = position;
      int64_t bytes = 0;
      for (size_t buffer : steps[index].buffers) {
        users[buffer].push_back(position);
        bytes += buffers[buffer].size;
      }
      start.peak = std::max(start.peak, bytes); // No order does better.
    }
    for (const OrderedBuffer &buffer : buffers)
      start.live += buffer.isLiveBefore ? buffer.size : 0;
    State state = start;
    for (size_t position = 0; position < steps.size(); ++position)
      state = advance(state, position);
    peak = state.peak;
  }

  int64_t getPeak() const { return peak; }
  const Order &getOrder() const { return order; }

  /// An order with a lower peak, or none.
  Order improve() const {
    size_t width = std::clamp<size_t>(maxStatesInAll / (steps.size() + 1), 2, maxBeamWidth);
    std::vector<std::vector<State>> beams{{start}};
    while (beams.size() <= steps.size()) {
      beams.push_back(expand(beams.back(), width));
      if (beams.back().empty())
        return {};
    }
    Order better(steps.size());
    size_t choice = 0;
    for (size_t depth = steps.size(); depth > 0; --depth) {
      better[depth - 1] = order[beams[depth][choice].last];
      choice = beams[depth][choice].parent;
    }
    return better;
  }

private:
  /// A set of steps that are done: all before `first`, and those after it that `mask` has.
  struct State {
    size_t first = 0;
    uint64_t mask = 0;
    int64_t live = 0;
    int64_t peak = 0;
    size_t last = 0;   ///< The step that led here,
    size_t parent = 0; ///< and from which state.

    bool has(size_t position) const {
      return position < first || (position - first < window && (mask >> (position - first) & 1));
    }
  };

  State advance(State state, size_t position) const {
    ArrayRef<size_t> used = steps[order[position]].buffers;
    auto isDone = [&](size_t user) { return state.has(user); };
    for (size_t buffer : used) {
      auto reachable = ArrayRef(users[buffer]).take_front(window);
      if (!buffers[buffer].isLiveBefore && llvm::none_of(reachable, isDone))
        state.live += buffers[buffer].size;
    }
    state.peak = std::max(state.peak, state.live);
    state.last = position;
    state.mask |= uint64_t(1) << (position - state.first);
    for (; state.mask & 1; state.mask >>= 1)
      ++state.first;
    for (size_t buffer : used)
      if (!buffers[buffer].isLiveAfter && llvm::all_of(llvm::reverse(users[buffer]), isDone))
        state.live -= buffers[buffer].size;
    return state;
  }

  std::vector<State> expand(ArrayRef<State> beam, size_t width) const {
    std::vector<State> next;
    for (auto [parent, state] : llvm::enumerate(beam)) {
      for (size_t at = state.first; at < std::min(state.first + window, steps.size()); ++at) {
        auto isDone = [&](size_t index) { return state.has(positions[index]); };
        if (state.has(at) || !llvm::all_of(llvm::reverse(steps[order[at]].after), isDone))
          continue;
        if (State child = advance(state, at); child.peak < peak) {
          child.parent = parent;
          next.push_back(child);
        }
      }
    }
    // Of two ways to one set, the lower is kept. Ties stay close to the order that was given.
    auto bySet = [](const State &state) { return std::pair(state.first, state.mask); };
    std::ranges::sort(next, {},
                      [&](const State &s) { return std::tuple(bySet(s), s.peak, s.parent); });
    next.erase(std::ranges::unique(next, {}, bySet).begin(), next.end());
    std::ranges::sort(next, {}, [](const State &state) {
      return std::tuple(state.peak, state.live, -int64_t(state.first), state.mask);
    });
    next.resize(std::min(next.size(), width));
    return next;
  }

  ArrayRef<Step> steps;
  ArrayRef<OrderedBuffer> buffers;
  Order order;
  std::vector<size_t> positions;          ///< Of each step.
  std::vector<std::vector<size_t>> users; ///< The positions that use each buffer, in order.
  State start;
  int64_t peak = 0;
};

} // namespace

Order findBetterOrder(ArrayRef<Step> steps, ArrayRef<OrderedBuffer> buffers) {
  Order given(steps.size());
  std::iota(given.begin(), given.end(), 0);
  OrderSearch asGiven(steps, buffers, std::move(given));
  OrderSearch depthFirst(steps, buffers, getDepthFirstOrder(steps));
  if (depthFirst.getPeak() >= asGiven.getPeak())
    return asGiven.improve();
  Order better = depthFirst.improve();
  return better.empty() ? depthFirst.getOrder() : better;
}

} // namespace tencast::memory
