// Compares the algorithms for a convolution, counting time in vector FMAs.
#include "backends/cpu/schedule/Algorithm.h"

#include "graph/Action.h"
#include "graph/Contraction.h"
#include "graph/Winograd.h"

namespace tencast::cpu {
namespace {

/// Winograd's weights are larger and its results less exact, so it must win clearly.
constexpr double maxShareOfDirectCost = 0.84;
/// With fewer channels there is too little product to pay for three passes over the image.
constexpr int64_t minChannels = 32;
// Floats sum a first layer's small integers exactly only if it is convolved directly.
static_assert(graph::minHiddenChannels <= minChannels);

} // namespace

const MatrixInstruction *chooseInstruction(Operation *contraction, const Machine &machine,
                                           ElementType rhs) {
  const MatrixInstruction *instruction = machine.findInstruction(rhs);
  bool suits = instruction && !graph::isShallowConv(contraction) &&
               mod(graph::Contraction(contraction).depth, instruction->depth) == 0;
  return suits ? instruction : nullptr;
}

bool fitsWinograd(graph::ConvOp conv) {
  ArrayRef<int64_t> strides = conv.getStrides();
  return graph::getShape(conv.getFilter()).drop_back(2) == ArrayRef<Expr>{3, 3} &&
         strides == ArrayRef<int64_t>{1, 1} && conv.getDilations() == strides &&
         conv.getGroups() == 1 && conv.getType().getElementType().isF32();
}

std::optional<int64_t> chooseWinogradTile(graph::ConvOp conv, const Machine &machine,
                                          const SizeEstimator &likely) {
  ArrayRef<Expr> filter = graph::getShape(conv.getFilter());
  ArrayRef<Expr> result = conv.getType().getShape();
  if (std::min(likely(filter[2]), likely(filter[3])) < minChannels) {
    note({conv}, "direct: it has fewer than {0} channels", minChannels);
    return std::nullopt;
  }

  auto countVectors = [&](const Expr &channels) {
    return double(likely(ceilDiv(channels, machine.vectorBytes / int64_t(sizeof(float)))));
  };
  auto getProductCost = [&](int64_t products, int64_t rows) {
    return double(products * likely(filter[2])) * countVectors(filter[3]) *
           double(std::max(rows, machine.memoryCost));
  };
  double direct = getProductCost(9, likely(product(result.drop_back())));
  double best = maxShareOfDirectCost * direct;
  std::optional<int64_t> choice;
  for (int64_t tile : {2, 4}) {
    int64_t squares = likely(result[0] * ceilDiv(result[1], tile) * ceilDiv(result[2], tile));
    int64_t points = graph::WinogradPoints(tile).count;
    double cost =
        getProductCost(points, squares) + double(points * squares * transformCost) *
                                              (countVectors(filter[2]) + countVectors(filter[3]));
    note({conv}, "a tile of {0} would cost {1:P0} of the direct sum, and must stay under {2:P0}",
         tile, cost / direct, maxShareOfDirectCost);
    if (cost < best)
      std::tie(best, choice) = std::pair(cost, tile);
  }
  return choice;
}

} // namespace tencast::cpu
