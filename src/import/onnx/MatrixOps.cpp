// Matrix products: MatMul, Gemm, GroupedMatMul and Einsum; and Det.
#include "import/Indexing.h"
#include "import/linalg/Solvers.h"
#include "import/onnx/Node.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::onnx {
namespace {

Expected<Tensor> lowerMatMul(Node &node) {
  TENCAST_TRY(Tensor y, node.matmul(node.getInput(0), node.getInput(1)));
  return node.cast(y, node.getInput(0).type);
}

Tensor swapLastAxes(Node &node, const Tensor &x) {
  Ints permutation = getAxisRange(0, x.getRank());
  if (x.getRank() >= 2)
    std::swap(permutation.back(), permutation[x.getRank() - 2]);
  return node.transpose(x, permutation);
}

Tensor scale(Node &node, const Tensor &x, double factor) {
  if (factor == 1)
    return x;
  return node.unary(node.widen(x), [&](Scalar element) {
    return (isFloat(x.type) ? element : element.to(ElementType::Float64)) * factor;
  });
}

Expected<Tensor> lowerGemm(Node &node) {
  node.ignore({"broadcast"});
  Tensor a = node.getInput(0);
  Tensor b = node.getInput(1);
  Tensor c = node.getInput(2);
  if (node.getOpset() < 29)
    TENCAST_CHECK(checkRank(a, 2, 2, "A"));
  TENCAST_CHECK(checkRank(b, 2, 2, "B"));
  TENCAST_TRY(Tensor y, node.matmul(node.getFlag("transA") ? swapLastAxes(node, a) : a,
                                    node.getFlag("transB") ? swapLastAxes(node, b) : b));
  y = scale(node, y, node.getFloat("alpha", 1));
  // As in BLAS, C is not read if beta is 0.
  double beta = node.getFloat("beta", 1);
  if (c && beta != 0) {
    if (node.getContext().computed.areUsedBy(c.getShape())) {
      TENCAST_TRY(Exprs shape, node.broadcastSizes(y.getShape(), c.getShape()));
      c = node.stretch(c, shape);
    }
    TENCAST_CHECK(node.requireBroadcastable(c, y.getShape(), "C"));
    y = node.binary(y, scale(node, c, beta), std::plus());
  }
  return node.cast(y, a.type);
}

/// Each row has matrices of its own, so this is a reduction that reads only those, and not a dot.
Expected<Tensor> lowerGroupedMatMul(Node &node) {
  Tensor x = node.getInput(0);
  Tensor weights = node.getInput(1);
  Tensor groups = node.getInput(2);
  Tensor bias = node.getInput(3);
  TENCAST_CHECK(checkRank(x, 2, 2, "the input"));
  TENCAST_CHECK(checkRank(weights, 3, 3, "'weights'"));
  TENCAST_CHECK(checkRank(groups, 2, 2, "'group_indices'"));
  int64_t depthAxis = node.getFlag("transB") ? 2 : 1;
  Expr groupCount = weights.getExtent(0);
  Expr width = weights.getExtent(3 - depthAxis);
  TENCAST_TRY(x, node.conform(x, {x.getExtent(0), weights.getExtent(depthAxis)}, "the input"));
  TENCAST_TRY(groups,
              node.conform(groups, {x.getExtent(0), groups.getExtent(1)}, "'group_indices'"));
  if (bias) {
    TENCAST_TRY(bias, node.conform(bias, {groupCount, width}, "the bias"));
  }
  assertPositions(node, groups, groupCount);

  ElementType type = getComputeType(x.type);
  Exprs shape = join({groups.getShape(), weights.getShape().drop_front()});
  TENCAST_CHECK(checkShape(shape));
  Tensor terms = node.map(shape, [&](Point &at) {
    Scalar weight = at.gather(weights, {0, at[2], at[3]}, 0, at.read(groups, {at[0], at[1]}));
    Scalar element = at.read(x, {at[0], at[1 + depthAxis]}).to(type);
    return element * weight.to(type);
  });
  Tensor sums = node.squeeze(node.reduce(terms, 1 + depthAxis, Reduction::Sum), 1 + depthAxis);
  return node.map(sums.getShape(), [&](Point &at) {
    Scalar sum = at.read(sums);
    if (bias)
      sum = sum + at.gather(bias, {0, at[2]}, 0, at.read(groups, {at[0], at[1]})).to(type);
    return sum.to(x.type);
  });
}

/// A label for each axis: a letter, or for an axis of an ellipsis, its distance from the ellipsis's
/// end, negated.
using Labels = Ints;

/// The labels of one term. `hidden` is how many axes its ellipsis stands for.
Expected<Labels> parseTerm(StringRef term, int64_t hidden) {
  Labels labels;
  StringRef rest = term;
  for (bool hasEllipsis = false; !rest.empty();) {
    if (!hasEllipsis && rest.consume_front("...")) {
      hasEllipsis = true;
      llvm::append_range(labels, getAxisRange(-hidden, 0));
    } else if (llvm::isAlpha(rest.front())) {
      labels.push_back(rest.front());
      rest = rest.drop_front();
    } else {
      return makeError("the equation's term '{0}' is malformed", term);
    }
  }
  return labels;
}

/// Multiplies the operands from the left, and sums over each label as soon as nothing needs it.
class Einsum {
public:
  explicit Einsum(Node &node) : node(node) {}

  Expected<Tensor> lower() {
    TENCAST_CHECK(parse());
    Operand result = arrange(operands.front());
    for (size_t next = 1; next < operands.size(); ++next) {
      Labels needed = output;
      for (const Operand &later : llvm::drop_begin(operands, next + 1))
        llvm::append_range(needed, later.labels);
      TENCAST_TRY(result, multiply(result, arrange(operands[next]), needed));
    }
    return node.cast(order(sumAllBut(result, output), output), node.getInput(0).type);
  }

private:
  struct Operand {
    Tensor tensor;
    Labels labels;
  };

  Error parse() {
    std::string equation = node.getString("equation", "").str();
    llvm::erase(equation, ' ');
    auto [left, right] = StringRef(equation).split("->");
    SmallVector<StringRef> terms;
    left.split(terms, ',');
    if (terms.size() != node.getInputs().size())
      return makeError("the equation '{0}' does not have {1} terms", equation,
                       node.getInputs().size());

    std::map<int64_t, int64_t> uses;
    for (auto [term, input] : llvm::zip_equal(terms, node.getInputs())) {
      TENCAST_TRY(Labels labels,
                  parseTerm(term, input.getRank() - llvm::count_if(term, llvm::isAlpha)));
      TENCAST_CHECK(checkRank(input, std::ssize(labels), std::ssize(labels), term));
      for (auto [label, extent] : llvm::zip_equal(labels, input.getShape())) {
        Expr &common = extents.try_emplace(label, extent).first->second;
        TENCAST_TRY(Exprs broadcast, node.broadcastSizes(common, extent));
        common = broadcast.front();
        ++uses[label];
      }
      operands.push_back({input, labels});
    }
    for (auto &[tensor, labels] : operands)
      tensor = node.stretch(
          tensor, llvm::map_to_vector(labels, [&](auto label) { return extents[label]; }));

    if (!StringRef(equation).contains("->")) {
      for (auto [label, count] : uses)
        if (label < 0 || count == 1)
          output.push_back(label);
      return Error::success();
    }
    TENCAST_TRY(output, parseTerm(right, uses.empty() ? 0 : -uses.begin()->first));
    for (int64_t label : output)
      if (!uses.contains(label) || llvm::count(output, label) > 1)
        return makeError("the equation's result '{0}' has an unknown or repeated label", right);
    return Error::success();
  }

  Exprs getShape(ArrayRef<int64_t> labels) const {
    Exprs shape;
    for (int64_t label : labels)
      shape.push_back(extents.at(label));
    return shape;
  }

  static int64_t findAxis(ArrayRef<int64_t> labels, int64_t label) {
    return llvm::find(labels, label) - labels.begin();
  }

  /// Takes the diagonal of repeated labels, and gives each axis its label's extent.
  Operand arrange(const Operand &operand) {
    Labels labels;
    for (int64_t label : operand.labels)
      if (!llvm::is_contained(labels, label))
        labels.push_back(label);
    if (ArrayRef<Expr>(getShape(labels)) == operand.tensor.getShape())
      return operand;
    Tensor tensor = node.map(getShape(labels), [&](Point &point) {
      Exprs at;
      for (auto [label, extent] : llvm::zip_equal(operand.labels, operand.tensor.getShape()))
        at.push_back(extent == 1 ? Expr(0) : point[findAxis(labels, label)]);
      return point.read(operand.tensor, at);
    });
    return {tensor, labels};
  }

  Operand sumAllBut(const Operand &operand, ArrayRef<int64_t> kept) {
    Labels labels;
    Ints axes;
    for (int64_t label : operand.labels) {
      if (llvm::is_contained(kept, label))
        labels.push_back(label);
      else
        axes.push_back(findAxis(operand.labels, label));
    }
    return {node.squeeze(node.reduce(operand.tensor, axes, Reduction::Sum), axes), labels};
  }

  Tensor order(const Operand &operand, ArrayRef<int64_t> labels) {
    Ints permutation;
    for (int64_t label : labels)
      permutation.push_back(findAxis(operand.labels, label));
    return node.transpose(operand.tensor, permutation);
  }

  /// `operand` as `[batch..., rows, columns]`.
  Tensor toMatrices(const Operand &operand, const Labels &batch, const Labels &rows,
                    const Labels &columns) {
    return node.reshape(
        order(operand, llvm::to_vector(llvm::concat<const int64_t>(batch, rows, columns))),
        join({getShape(batch), product(getShape(rows)), product(getShape(columns))}));
  }

  Expected<Operand> multiply(Operand lhs, Operand rhs, const Labels &needed) {
    lhs = sumAllBut(lhs, llvm::to_vector(llvm::concat<const int64_t>(needed, rhs.labels)));
    rhs = sumAllBut(rhs, llvm::to_vector(llvm::concat<const int64_t>(needed, lhs.labels)));
    Labels batch;
    Labels rows;
    Labels summed;
    Labels columns = rhs.labels;
    for (int64_t label : lhs.labels) {
      llvm::erase(columns, label);
      if (!llvm::is_contained(rhs.labels, label))
        rows.push_back(label);
      else
        (llvm::is_contained(needed, label) ? batch : summed).push_back(label);
    }
    Labels labels = llvm::to_vector(llvm::concat<int64_t>(batch, rows, columns));
    TENCAST_CHECK(checkShape(getShape(labels)));
    Tensor left = toMatrices(lhs, batch, rows, summed);
    TENCAST_TRY(Tensor result, node.matmul(left, toMatrices(rhs, batch, summed, columns)));
    return Operand{node.reshape(result, getShape(labels)), labels};
  }

  Node &node;
  SmallVector<Operand, 2> operands;
  Labels output;
  std::map<int64_t, Expr> extents;
};

Expected<Tensor> lowerDet(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 2));
  TENCAST_TRY(linalg::Matrices a, linalg::toMatrices(node, x, /*isSquare=*/true));
  TENCAST_TRY(linalg::Lu lu, linalg::factorLu(node, a));
  // A product of some of the pivots may be far outside the range of the whole.
  Tensor pivots = node.map(a.getShape().drop_back(), [&](Point &at) {
    Scalar pivot = at.read(lu.factors.real, {at[0], at[1], at[1]}).to(ElementType::Float64);
    Scalar row = at.read(lu.pivots, {at[0], at[1], 0});
    Scalar hasStayed = row == at.index(at[1], row.getType());
    return select(hasStayed, pivot, -pivot);
  });
  return node.reshape(node.cast(node.reduce(pivots, 1, Reduction::Product), x.type),
                      x.getShape().drop_back(2));
}

} // namespace

Operators getMatrixOperators() {
  return {
      {"Det", "f", lowerDet},
      {"Einsum", "n|=*", [](Node &node) { return Einsum(node).lower(); }},
      {"Gemm", "n=|=", lowerGemm},
      {"GroupedMatMul", "f=x|=", lowerGroupedMatMul},
      {"MatMul", "n=", lowerMatMul},
  };
}

} // namespace tencast::onnx
