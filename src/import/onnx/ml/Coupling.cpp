// The second method of Wu, Lin and Weng, "Probability Estimates for Multi-class Classification by
// Pairwise Coupling": it minimises p'Qp over probabilities p, one coordinate at a time. It stops
// long before float32 is exact, so the results agree with libsvm's and ONNX Runtime's only if each
// row takes the same steps. Rows are innermost here, and one that has converged takes steps of 0.
#include "import/onnx/ml/Coupling.h"

namespace tencast::onnx {
namespace {

/// Both are ONNX Runtime's. The tolerance is divided by the number of classes.
constexpr int64_t maxSweeps = 100;
constexpr double couplingTolerance = 0.005;

/// Q, as `[classes, classes, rows]`. It is symmetric.
Tensor makeQuadraticForm(TensorBuilder &e, const Tensor &wins) {
  Tensor diagonal = e.reduce(e.unary(wins, [](Scalar x) { return x * x; }), 0, Reduction::Sum);
  return e.map(wins.getShape(), [&](Point &at) {
    Scalar win = at.read(wins);
    Scalar offDiagonal = -(win * at.read(wins, {at[1], at[0], at[2]}));
    Scalar isDiagonal = at.within({at[0] - at[1], at[1] - at[0]});
    return select(isDiagonal, at.read(diagonal), offDiagonal);
  });
}

/// Moves the probability of one class, and scales all so that their sum is 1 again. The state is
/// p and Qp, both `[classes, rows]`, and p'Qp, which like `isActive` is `[1, rows]`.
Tensors improveClass(TensorBuilder &e, const Tensor &q, const Tensor &isActive, const Expr &chosen,
                     ArrayRef<Tensor> state) {
  const Tensor &p = state[0];
  const Tensor &qp = state[1];
  const Tensor &objective = state[2];
  auto readSlope = [&](Point &at) { return at.read(qp, {chosen, at[1]}); };
  auto readCurvature = [&](Point &at) { return at.read(q, {chosen, chosen, at[1]}); };
  Tensor steps = e.map(objective.getShape(), [&](Point &at) {
    Scalar slope = readSlope(at);
    Scalar gap = at.read(objective) - slope;
    Scalar step = gap / readCurvature(at);
    return select(at.read(isActive), step, 0);
  });
  Tensor nextObjective = e.map(objective.getShape(), [&](Point &at) {
    Scalar step = at.read(steps);
    Scalar bend = step * readCurvature(at);
    Scalar change = step * (bend + readSlope(at) * 2);
    Scalar total = step + 1;
    return (at.read(objective) + change) / total / total;
  });
  Tensor nextQp = e.map(qp.getShape(), [&](Point &at) {
    Scalar step = at.read(steps);
    Scalar change = step * at.read(q, {chosen, at[0], at[1]});
    Scalar moved = at.read(qp) + change;
    return moved / (step + 1);
  });
  Tensor nextP = e.map(p.getShape(), [&](Point &at) {
    Scalar step = at.read(steps);
    Scalar change = select(at.within({at[0] - chosen, chosen - at[0]}), step, 0);
    Scalar moved = at.read(p) + change;
    return moved / (step + 1);
  });
  return {nextP, nextQp, nextObjective};
}

Expected<Iteration> sweepClasses(TensorBuilder &e, const Tensor &q, const Tensor &p) {
  Tensor qp = e.squeeze(e.reduce(e.binary(q, p, std::multiplies()), 1, Reduction::Sum), 1);
  Tensor objective = e.reduce(e.binary(p, qp, std::multiplies()), 0, Reduction::Sum);
  double tolerance = couplingTolerance / double(p.getExtent(0).getConstantTerm());
  // A row of NaNs counts as converged, and keeps its equal probabilities.
  Tensor isFar = e.map(p.getShape(), [&](Point &at) {
    Scalar slope = at.read(qp);
    return (abs(slope - at.read(objective)) >= tolerance).to(ElementType::Int32);
  });
  Tensor farRows = e.reduce(isFar, 0, Reduction::Max);
  Tensor isActive = e.cast(farRows, ElementType::Bool);
  Tensor goesOn = e.cast(e.reshape(e.reduce(farRows, 1, Reduction::Sum), {}), ElementType::Bool);

  auto step = [&](const Expr &chosen, ArrayRef<Tensor> state) -> Expected<Iteration> {
    return Iteration{.carried = improveClass(e, q, isActive, chosen, state), .condition = goesOn};
  };
  TENCAST_TRY(Tensors state, e.loop(p.getExtent(0), goesOn, {p, qp, objective}, step));
  return Iteration{.carried = {state[0]}, .condition = goesOn};
}

} // namespace

Expected<Tensor> couplePairs(TensorBuilder &e, const Tensor &wins) {
  Tensor q = makeQuadraticForm(e, wins);
  double classes = double(wins.getExtent(0).getConstantTerm());
  Tensor uniform = e.fill(wins.getShape().drop_front(), wins.type, 1 / classes);
  auto sweep = [&](const Expr &, ArrayRef<Tensor> p) { return sweepClasses(e, q, p[0]); };
  TENCAST_TRY(Tensors p, e.loop(maxSweeps, e.fill({}, ElementType::Bool, 1), uniform, sweep));
  return e.transpose(p[0], {1, 0});
}

} // namespace tencast::onnx
