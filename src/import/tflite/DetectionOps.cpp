// Non-maximum suppression, alone and in the custom operator that ends an SSD.
#include "import/Ordering.h"
#include "import/Suppressor.h"
#include "import/tflite/Quantized.h"

#include "flatbuffers/flexbuffers.h"

namespace tencast::tflite {
namespace {

/// The indices of chosen boxes, padded with -1, and their scores.
struct Choice {
  Tensor indices;
  Tensor scores;
};

/// `compute` of the index at `place` in a padded list, or zero for the padding.
Scalar unlessPadding(Point &at, const Tensor &indices, const Expr &place,
                     llvm::function_ref<Scalar(Scalar)> compute) {
  Scalar index = at.read(indices, place);
  Scalar value = compute(index);
  return select(index < 0, 0, value);
}

Tensor countChosen(Node &node, const Tensor &indices) {
  Tensor isBox = node.map(indices.getShape(), [&](Point &at) { return at.read(indices) >= 0; });
  return node.reduce(isBox, 0, Reduction::Sum);
}

/// Each chosen box also lowers the scores of those that it overlaps, so the order is not known
/// beforehand. A box that is out has the score of minus infinity.
Expected<Choice> suppressSoftly(const Suppressor &suppressor, const Tensor &scores,
                                const Tensor &sigma) {
  TensorBuilder &node = suppressor.node;
  Tensor places = getPositions(node, scores.getShape(), 0);
  Boxes all = gatherBoxes(node, suppressor.corners, 0, places, /*isCentered=*/false);
  auto prepare = [&](llvm::function_ref<Scalar(Point &)> getScore) {
    Tensor left = node.map(scores.getShape(), [&](Point &at) {
      Scalar score = getScore(at);
      return select(score > at.read(suppressor.least), score, -infinity);
    });
    auto [best, index] =
        node.reduceWithIndex(left, places, 0, Reduction::Max, /*preferLast=*/false);
    return Iteration{{left, best, index}, {}, node.map({}, [&](Point &at) {
                       return at.readOnly(best) > -infinity;
                     })};
  };
  auto chooseOne = [&](const Expr &, ArrayRef<Tensor> carried) -> Expected<Iteration> {
    Boxes chosen = gatherBoxes(node, suppressor.corners, 0, carried[2], /*isCentered=*/false);
    Iteration next = prepare([&](Point &at) {
      Overlap overlap = measureOverlap(at, chosen, all);
      Scalar ratio = select(overlap.meets, overlap.ratio, 0);
      Scalar spread = at.read(sigma);
      Scalar fading = exp(select(spread > 0, -0.5 / spread, 0) * ratio * ratio);
      Scalar place = at.read(places);
      Scalar isChosen = place == at.read(carried[2]);
      Scalar isOut = isChosen | suppressor.strikesOut(at, overlap);
      return select(isOut, -infinity, at.read(carried[0]) * fading);
    });
    next.slices = {node.squeeze(carried[2], 0), node.squeeze(carried[1], 0)};
    return next;
  };
  Iteration first = prepare([&](Point &at) { return at.read(scores); });
  TENCAST_TRY(Tensors results,
              node.loop(suppressor.limit, first.condition, first.carried, chooseOne));
  auto pad = [&](const Tensor &list, double fill) {
    return node.map(suppressor.limit, [&](Point &at) { return at.readPadded(list, at[0], fill); });
  };
  return Choice{pad(results[3], -1), pad(results[4], 0)};
}

Expected<Choice> chooseByScores(Node &node, const Suppressor &suppressor, const Tensor &scores) {
  if (scores.getExtent(0) == 0 || suppressor.limit == 0)
    return Choice{node.fill(suppressor.limit, ElementType::Int64, -1),
                  node.fill(suppressor.limit, scores.type, 0)};
  if (node.getInput(5)) {
    TENCAST_TRY(Tensor sigma, node.getScalar(5, "'soft_nms_sigma'"));
    if (node.getKnownValues().find(sigma, 0) != Expr(0))
      return suppressSoftly(suppressor, scores, node.widen(sigma));
  }
  TENCAST_TRY(Tensor indices, suppressor.suppress(scores, 0));
  return Choice{indices, node.map(indices.getShape(), [&](Point &at) {
                  return unlessPadding(at, indices, at[0], [&](Scalar index) {
                    return at.gather(scores, Expr(0), 0, index);
                  });
                })};
}

/// Version 5 has a further input, and gives the scores as well.
Expected<Tensor> lowerSuppression(Node &node) {
  Tensor scores = node.widen(node.getInput(1));
  TENCAST_CHECK(checkRank(scores, 1, 1, "'scores'"));
  TENCAST_TRY(Tensor boxes,
              node.conform(node.widen(node.getInput(0)), {scores.getExtent(0), 4}, "'boxes'"));
  TENCAST_TRY(Expr limit, node.getSize(node.getInput(2), "max_output_size"));
  TENCAST_CHECK(
      node.require({limit, Expr::unboundedDim - 1 - limit}, "'max_output_size' is out of range"));
  TENCAST_TRY(Tensor overlap, node.getScalar(3, "'iou_threshold'"));
  TENCAST_TRY(Tensor least, node.getScalar(4, "'score_threshold'"));
  Suppressor suppressor{node,
                        node.reshape(boxes, {1, scores.getExtent(0), 4}),
                        node.widen(overlap),
                        node.widen(least),
                        /*isCentered=*/false,
                        limit,
                        /*strikesEqual=*/true};
  TENCAST_TRY(Choice choice, chooseByScores(node, suppressor, scores));
  node.setOutput(1, node.cast(choice.scores, node.getInput(1).type));
  node.setOutput(node.getOutputs().size() - 1, node.squeeze(countChosen(node, choice.indices), 0));
  return node.cast(node.unary(choice.indices, [](Scalar index) { return max(index, 0); }),
                   ElementType::Int32);
}

/// The options of TFLite_Detection_PostProcess.
struct DetectionOptions {
  static Expected<DetectionOptions> read(StringRef text) {
    // A copy is aligned.
    std::vector<uint8_t> bytes(text.begin(), text.end());
    if (!flexbuffers::VerifyBuffer(bytes.data(), bytes.size()) ||
        !flexbuffers::GetRoot(bytes).IsMap())
      return makeError("its options are damaged");
    flexbuffers::Map map = flexbuffers::GetRoot(bytes).AsMap();
    DetectionOptions options{.detections = map["max_detections"].AsInt32(),
                             .classesPerDetection = map["max_classes_per_detection"].AsInt32(),
                             .classes = map["num_classes"].AsInt32(),
                             .isPerClass = map["use_regular_nms"].AsBool(),
                             .leastScore = map["nms_score_threshold"].AsFloat(),
                             .mostOverlap = map["nms_iou_threshold"].AsFloat(),
                             .scales = {map["y_scale"].AsFloat(), map["x_scale"].AsFloat(),
                                        map["h_scale"].AsFloat(), map["w_scale"].AsFloat()}};
    if (flexbuffers::Reference given = map["detections_per_class"]; !given.IsNull())
      options.detectionsPerClass = given.AsInt32();
    for (int64_t count : {options.detections, options.classesPerDetection, options.classes,
                          options.isPerClass ? options.detectionsPerClass : 1})
      if (count < 1 || count > maxCount)
        return makeError("its numbers of detections and of classes must be between 1 and {0}",
                         maxCount);
    return options;
  }

  static constexpr int64_t maxCount = 1 << 20; ///< Far from overflow, and beyond any detector.

  int64_t detections;
  int64_t classesPerDetection;
  int64_t classes; ///< Without the background.
  int64_t detectionsPerClass = 100;
  bool isPerClass;
  float leastScore;
  float mostOverlap;
  std::array<float, 4> scales;
};

/// Lists with an entry for each row of the outputs.
struct Detections {
  Tensor boxes; ///< Indices, which are -1 for an empty row.
  Tensor classes;
  Tensor scores;
  Tensor count;
};

/// Suppresses boxes by their best scores, and gives each that is left a row for each best class.
Expected<Detections> detectAcrossClasses(Node &node, const DetectionOptions &options,
                                         const Suppressor &suppressor, const Tensor &scores) {
  TENCAST_TRY(Tensor chosen,
              suppressor.suppress(node.squeeze(node.reduce(scores, 1, Reduction::Max), 1), 0));
  Sorted best = sort(node, take(node, scores, 0, chosen),
                     std::min(options.classesPerDetection, options.classes), /*descending=*/true);
  auto spread = [&](const Tensor &matrix, double fill) {
    return flatten(
        node, node.map({options.detections, options.classesPerDetection},
                       [&](Point &at) { return at.readPadded(matrix, at.getPosition(), fill); }));
  };
  return Detections{spread(node.broadcast(node.alignTo(chosen, 0, 2), best.values.getShape()), -1),
                    spread(best.indices, 0), spread(best.values, 0), countChosen(node, chosen)};
}

/// Suppresses the boxes of each class, and takes the best of all that are left.
Expected<Detections> detectInEachClass(Node &node, const DetectionOptions &options,
                                       const Suppressor &suppressor, const Tensor &scores) {
  auto suppressClass = [&](const Expr &label, ArrayRef<Tensor>) -> Expected<Iteration> {
    Tensor own = node.squeeze(node.sliceAxis(scores, 1, label, 1), 1);
    TENCAST_TRY(Tensor chosen, suppressor.suppress(own, 0));
    Tensor kept = node.map(chosen.getShape(), [&](Point &at) {
      Scalar index = at.read(chosen);
      Scalar score = at.gather(own, Expr(0), 0, index);
      return select(index < 0, -infinity, score);
    });
    return Iteration{{}, {chosen, kept}};
  };
  TENCAST_TRY(Tensors all, node.loop(options.classes, {}, {}, suppressClass));
  Sorted best = sort(node, flatten(node, all[1]),
                     minimum(options.detections, all[1].getElementCount()), /*descending=*/true);
  auto pad = [&](const Tensor &list, double fill) {
    return node.map(Expr(options.detections * options.classesPerDetection),
                    [&](Point &at) { return at.readPadded(list, at[0], fill); });
  };
  Tensor boxes = take(node, flatten(node, all[0]), 0, best.indices);
  Tensor labels = flatten(node, getPositions(node, all[0].getShape(), 0));
  return Detections{pad(boxes, -1), pad(take(node, labels, 0, best.indices), 0),
                    pad(best.values, 0), countChosen(node, boxes)};
}

Expected<Tensor> readDetectorInput(Node &node, size_t i, int64_t rank, StringRef what) {
  TENCAST_CHECK(checkRank(node.getInput(i), rank, rank, what));
  if (isFloat(node.getInput(i).type))
    return node.cast(node.getInput(i), ElementType::Float32);
  TENCAST_CHECK(node.getInputType(i).takeError());
  return dequantize(node, node.getInput(i), node.getInputInfo(i).quantization);
}

/// The centre and the size of each box, from their offsets to those of its anchor.
Expected<Tensor> decodeBoxes(Node &node, const DetectionOptions &options) {
  TENCAST_TRY(Tensor codes, readDetectorInput(node, 0, 3, "the boxes"));
  TENCAST_TRY(Tensor anchors, readDetectorInput(node, 2, 2, "the anchors"));
  Expr count = codes.getExtent(1);
  TENCAST_TRY(codes, node.conform(codes, replace(codes.getShape(), 0, Expr(1)), "the boxes"));
  TENCAST_CHECK(node.require({count - 1, codes.getExtent(2) - 4}, "it needs boxes of 4 numbers"));
  TENCAST_TRY(anchors, node.conform(anchors, {count, 4}, "the anchors"));
  Tensor scales = node.makeConstant<float>(options.scales, "scales");
  return node.map({1, count, 4}, [&](Point &at) {
    Scalar code = at.read(codes, at.getPosition());
    code = code / at.read(scales);
    Scalar side = at.read(anchors, {at[1], mod(at[2], 2) + 2});
    Scalar size = exp(code) * side;
    Scalar offset = code * side;
    Scalar middle = offset + at.read(anchors);
    return select(at.within(at[2] - 2), size, middle);
  });
}

Expected<Tensor> lowerDetection(Node &node) {
  TENCAST_TRY(DetectionOptions options, DetectionOptions::read(node.op.customOptions));
  TENCAST_TRY(Tensor boxes, decodeBoxes(node, options));
  TENCAST_TRY(Tensor scores, readDetectorInput(node, 1, 3, "the scores"));
  TENCAST_TRY(scores,
              node.conform(scores, {1, boxes.getExtent(1), scores.getExtent(2)}, "the scores"));
  Expr background = scores.getExtent(2) - options.classes;
  TENCAST_CHECK(node.require({background, 1 - background}, "the scores do not fit 'num_classes'"));
  scores = node.sliceAxis(node.squeeze(scores, 0), 1, background, options.classes);

  // A score that equals the threshold passes.
  float failing = std::nextafter(options.leastScore, -std::numeric_limits<float>::infinity());
  Suppressor suppressor{node,
                        boxes,
                        node.fill({}, scores.type, options.mostOverlap),
                        node.fill({}, scores.type, failing),
                        /*isCentered=*/true,
                        options.isPerClass
                            ? std::min(options.detections, options.detectionsPerClass)
                            : options.detections};
  TENCAST_TRY(Detections found, (options.isPerClass ? detectInEachClass : detectAcrossClasses)(
                                    node, options, suppressor, scores));

  Expr rows = found.boxes.getExtent(0);
  auto finish = [&](const Tensor &list) {
    return node.map({1, rows}, [&](Point &at) {
      return unlessPadding(at, found.boxes, at[1],
                           [&](Scalar) { return at.read(list).to(scores.type); });
    });
  };
  node.setOutput(1, finish(found.classes));
  node.setOutput(2, finish(found.scores));
  node.setOutput(3, node.cast(found.count, scores.type));
  auto [down, across] = gatherBoxes(node, boxes, 0, found.boxes, /*isCentered=*/true);
  Tensors corners;
  for (const Tensor &edge : {down.low, across.low, down.high, across.high})
    corners.push_back(node.alignTo(finish(edge), 0, 3));
  return node.concat(corners, 2);
}

} // namespace

Operators getDetectionOperators() {
  return {
      {"NON_MAX_SUPPRESSION_V4", "f=x==", lowerSuppression, 2},
      {"NON_MAX_SUPPRESSION_V5", "f=x===", lowerSuppression, 3},
      {"TFLite_Detection_PostProcess", "nnn", lowerDetection, 4, /*isCustom=*/true},
  };
}

} // namespace tencast::tflite
