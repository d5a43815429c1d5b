// Det, by Gaussian elimination with partial pivoting. A panel of the first columns is eliminated
// one column at a time. One matrix product then gives the smaller matrix that is left.
#include "import/onnx/Determinant.h"

#include "import/Ordering.h"
#include "import/onnx/Node.h"

namespace tencast::onnx {
namespace {

/// A wider panel has fewer products to pass over the matrix, and more work in each of its steps.
constexpr int64_t maxPanelColumns = 16;

/// What a panel's steps carry.
struct Panel {
  Tensor columns;  ///< `[batch, column, row]`
  Tensor rows;     ///< `[batch, row]`: where each row was before the swaps. Null in a last panel.
  Tensor products; ///< `[batch]`: of the pivots so far, with the sign of the swaps.
};

/// Divides column `step` by its pivot, and subtracts it from the others so as to clear the pivot's
/// row. That row then swaps with row `step`, from where it is never used again.
Panel eliminate(Node &node, const Expr &step, const Panel &panel) {
  constexpr ElementType int32 = ElementType::Int32;
  const Tensor &columns = panel.columns;
  Exprs column{columns.getExtent(0), columns.getExtent(2)};
  Tensor magnitudes = node.map(column, [&](Point &point) {
    Scalar magnitude = abs(point.read(columns, {point[0], step, point[1]}));
    return select(point.within(point[1] - step), magnitude, -1);
  });
  Tensor places = node.map(column, [&](Point &point) { return point.index(point[1], int32); });
  Tensor pivotRows = node.reduceWithIndex(magnitudes, places, 1, Reduction::Max, false).second;
  auto getPivotRow = [&](Point &point) { return point.read(pivotRows, {point[0], 0}); };
  auto readPivotRow = [&](Point &point, const Expr &at) {
    return point.gather(columns, {point[0], at, 0}, 2, getPivotRow(point));
  };
  auto isPivotRow = [&](Point &point) {
    Scalar row = point.index(point.getPosition().back(), int32);
    return row == getPivotRow(point);
  };
  auto readSwapped = [&](Point &point, const Expr &at) {
    Scalar isSwapped = isPivotRow(point);
    Scalar displaced = point.read(columns, {point[0], at, step});
    return select(isSwapped, displaced,
                  point.read(columns, {point[0], at, point.getPosition().back()}));
  };

  Tensor factors = node.map(column, [&](Point &point) {
    Scalar pivot = readPivotRow(point, step);
    return select(pivot == 0, 0, readSwapped(point, step) / pivot);
  });
  Panel next;
  next.columns = node.map(columns.getShape(), [&](Point &point) {
    Scalar element = readSwapped(point, point[1]);
    Scalar factor = point.read(factors, {point[0], point[2]});
    Scalar cleared = element - factor * readPivotRow(point, point[1]);
    return select(point.within({point[1] - step, step - point[1]}), factor, cleared);
  });
  next.products = node.map(panel.products.getShape(), [&](Point &point) {
    Scalar pivot = readPivotRow(point, step).to(panel.products.type);
    Scalar product = point.read(panel.products) * pivot;
    Scalar row = getPivotRow(point);
    return select(row == point.index(step, int32), product, -product);
  });
  if (panel.rows)
    next.rows = node.map(column, [&](Point &point) {
      Scalar pivots = point.gather(panel.rows, {point[0], 0}, 1, getPivotRow(point));
      Scalar displaced = point.read(panel.rows, {point[0], step});
      Scalar own = point.read(panel.rows);
      own = select(isPivotRow(point), displaced, own);
      return select(point.within({point[1] - step, step - point[1]}), pivots, own);
    });
  return next;
}

Expected<Panel> eliminatePanel(Node &node, const Panel &panel) {
  auto toList = [](const Panel &parts) {
    Tensors list{parts.columns, parts.products};
    if (parts.rows)
      list.push_back(parts.rows);
    return list;
  };
  auto fromList = [&](ArrayRef<Tensor> list) {
    return Panel{list[0], panel.rows ? list[2] : Tensor(), list[1]};
  };
  auto body = [&](const Expr &step, ArrayRef<Tensor> carried) -> Expected<Iteration> {
    return Iteration{toList(eliminate(node, step, fromList(carried)))};
  };
  TENCAST_TRY(Tensors results, node.loop(panel.columns.getExtent(1), {}, toList(panel), body));
  return fromList(results);
}

/// Eliminates a full panel of `[batch, row, column]`. With the pivots' rows first, the matrix is
/// `[[A, B], [C, D]]`, and the panel has become `C / A`. What is left is `D - C / A * B`.
Expected<Iteration> shrink(Node &node, const Tensor &matrices, const Tensor &products) {
  const Expr &batch = matrices.getExtent(0);
  const Expr &size = matrices.getExtent(1);
  Tensor unswapped = node.map(
      {batch, size}, [](Point &point) { return point.index(point[1], ElementType::Int32); });
  Tensor columns = node.map({batch, maxPanelColumns, size}, [&](Point &point) {
    return point.read(matrices, {point[0], point[2], point[1]});
  });
  TENCAST_TRY(Panel panel, eliminatePanel(node, {columns, unswapped, products}));

  Expr rest = maximum(size - maxPanelColumns, 0);
  auto readRow = [&](Point &point, const Expr &row) {
    return point.gather(matrices, {point[0], 0, point[2] + maxPanelColumns}, 1,
                        point.read(panel.rows, {point[0], row}));
  };
  Tensor quotients = node.map({batch, rest, maxPanelColumns}, [&](Point &point) {
    return point.read(panel.columns, {point[0], point[2], point[1] + maxPanelColumns});
  });
  Tensor pivotRows = node.map({batch, maxPanelColumns, rest},
                              [&](Point &point) { return readRow(point, point[1]); });
  TENCAST_TRY(Tensor subtracted, node.matmul(quotients, pivotRows));
  Tensor left = node.map({batch, rest, rest}, [&](Point &point) {
    Scalar element = readRow(point, point[1] + maxPanelColumns);
    return element - point.read(subtracted);
  });
  return Iteration{{left, panel.products}};
}

} // namespace

Expected<Tensor> lowerDet(Node &node) {
  Tensor x = node.getInput(0);
  TENCAST_CHECK(checkMinRank(x, 2));
  ArrayRef<Expr> batch = x.getShape().drop_back(2);
  Expr size = x.getShape().back();
  TENCAST_TRY(Tensor square, node.conform(x, join({batch, size, size}), "the input"));
  if (size == 0)
    return node.fill(batch, x.type, 1);

  // A product of some of the pivots may be far outside the range of the whole.
  Tensors state{node.widen(node.reshape(square, {product(batch), size, size})),
                node.fill(product(batch), ElementType::Float64, 1)};
  Expr fullPanels = floorDiv(maximum(size - 1, 0), maxPanelColumns);
  if (fullPanels != 0) {
    auto body = [&](const Expr &, ArrayRef<Tensor> carried) {
      return shrink(node, carried[0], carried[1]);
    };
    TENCAST_TRY(state, node.loop(fullPanels, {}, state, body));
  }
  // A matrix and its transpose have one determinant, so the last panel needs no transposing.
  Expr rest = minimum(size - fullPanels * maxPanelColumns, maxPanelColumns);
  Tensor columns = node.slice(state[0], Exprs(3, 0), {product(batch), rest, rest}, Exprs(3, 1));
  TENCAST_TRY(Panel last, eliminatePanel(node, {columns, {}, state[1]}));
  return node.reshape(node.cast(last.products, x.type), batch);
}

} // namespace tencast::onnx
