// Ordering steps for a low peak.
#include "memory/Order.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <random>

namespace tencast::memory {
namespace {

/// Each step writes the buffer of its own index, and reads those of the steps that it follows.
struct Graph {
  std::vector<Step> steps;
  std::vector<OrderedBuffer> buffers;

  size_t add(int64_t size, llvm::ArrayRef<size_t> inputs = {}) {
    Step step{llvm::to_vector<4>(inputs), llvm::to_vector<4>(inputs)};
    step.buffers.push_back(steps.size());
    steps.push_back(step);
    buffers.push_back({size});
    return steps.size() - 1;
  }

  std::vector<size_t> getGivenOrder() const {
    std::vector<size_t> order(steps.size());
    std::iota(order.begin(), order.end(), 0);
    return order;
  }

  int64_t getPeak(llvm::ArrayRef<size_t> order) const {
    std::vector<int64_t> live(order.size());
    for (auto [buffer, properties] : llvm::enumerate(buffers)) {
      auto uses = [&](size_t step) { return llvm::is_contained(steps[step].buffers, buffer); };
      for (size_t time = 0; time < order.size(); ++time)
        if (llvm::any_of(order.take_front(time + 1), uses) &&
            llvm::any_of(order.drop_front(time), uses))
          live[time] += properties.size;
    }
    return std::ranges::max(live);
  }
};

TEST(Order, FinishesABranchBeforeItStartsTheNext) {
  Graph graph;
  size_t input = graph.add(1);
  size_t left = graph.add(100, input);
  size_t right = graph.add(100, input);
  size_t leftEnd = graph.add(1, left);
  graph.add(1, {leftEnd, graph.add(1, right)});
  EXPECT_EQ(graph.getPeak(graph.getGivenOrder()), 201);
  EXPECT_EQ(graph.getPeak(findBetterOrder(graph.steps, graph.buffers)), 102);
}

TEST(Order, LeavesAChainAlone) {
  Graph graph;
  graph.add(5, graph.add(50, graph.add(10)));
  EXPECT_TRUE(findBetterOrder(graph.steps, graph.buffers).empty());
}

TEST(Order, KeepsDependencesAndOnlyEverLowersThePeak) {
  int improved = 0;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    Graph graph;
    graph.add(1);
    for (size_t count = 1; count < 20; ++count) {
      llvm::SmallVector<size_t> inputs{random() % count};
      if (size_t other = random() % (2 * count); other < count && other != inputs[0])
        inputs.push_back(other);
      graph.add(int64_t(1 + (random() % 1000)), inputs);
    }
    std::vector<size_t> order = findBetterOrder(graph.steps, graph.buffers);
    if (order.empty())
      continue;
    ++improved;
    ASSERT_TRUE(std::ranges::is_permutation(order, graph.getGivenOrder()));
    EXPECT_LT(graph.getPeak(order), graph.getPeak(graph.getGivenOrder()));
    for (auto [time, step] : llvm::enumerate(order))
      for (size_t earlier : graph.steps[step].after)
        EXPECT_TRUE(llvm::is_contained(llvm::ArrayRef(order).take_front(time), earlier));
  }
  EXPECT_GT(improved, 150);
}

} // namespace
} // namespace tencast::memory
