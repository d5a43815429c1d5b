// Checks a node's inputs, and reads those that must be known while compiling.
#include "import/NodeBuilder.h"

#include "import/NarrowTypes.h"

namespace tencast::importer {
namespace {

/// The longest list that an operator may need while compiling: Split's sizes are the longest.
constexpr int64_t maxListLength = 1 << 20;

/// What an input should have been, or nothing if it fits its letter.
std::optional<StringRef> findMismatch(char letter, const NodeBuilder &node, size_t i) {
  ElementType type = node.getInput(i).type;
  auto unless = [](bool fits, StringRef wanted) {
    return fits ? std::nullopt : std::optional(wanted);
  };
  if (isNarrow(type) && StringRef("nfi").contains(letter))
    return "cast or dequantised to a wider type first";
  switch (letter) {
  case 'N':
  case 'n':
    return unless(type != ElementType::Bool, "a number");
  case 'F':
  case 'f':
    return unless(isFloat(type), "a float");
  case 'i':
    return unless(type != ElementType::Bool && !isFloat(type), "an integer");
  case 'b':
    return unless(type == ElementType::Bool, "bool");
  case 'x':
    return unless(type == ElementType::Int32 || type == ElementType::Int64, "int32 or int64");
  case '=':
  case '<': {
    Tensor other = node.getInput(letter == '=' ? 0 : i - 1);
    return unless(!other || type == other.type, getInfo(other.type).name);
  }
  default:
    return std::nullopt;
  }
}

} // namespace

Error NodeBuilder::checkInputs(StringRef pattern) const {
  bool repeats = pattern.consume_back("*");
  auto [leading, trailing] = pattern.split('|');
  std::string letters;
  SmallVector<bool> isMandatory;
  for (char letter : leading) {
    if (letter == '?') {
      isMandatory.back() = false;
    } else {
      letters += letter;
      isMandatory.push_back(true);
    }
  }
  letters += trailing;
  size_t count = getInputs().size();
  if (count > letters.size() && !repeats)
    return makeError("it has {0} inputs, but takes at most {1}", count, letters.size());

  for (size_t i = 0; i < std::max(count, isMandatory.size()); ++i) {
    Tensor input = getInput(i);
    if (!input && (i < isMandatory.size() ? isMandatory[i] : repeats))
      return makeError("input {0} is missing", i);
    if (!input)
      continue;
    if (auto wanted = findMismatch(letters[std::min(i, letters.size() - 1)], *this, i))
      return makeError("input {0} has the type {1}, but must be {2}", i, getInfo(input.type).name,
                       *wanted);
  }
  return Error::success();
}

void NodeBuilder::setOutput(size_t i, const Tensor &tensor) {
  if (i < outputs.size())
    outputs[i] = tensor;
}

Error NodeBuilder::requireConstant(const Tensor &operand, StringRef what) {
  if (getKnownValues().getDependence(operand.value) >= Dependence::Dimensions)
    return getContext().askToFix("'" + what + "' must be known while compiling", operand.value);
  if (provablyLess(maxListLength, operand.getElementCount()))
    return makeError("'{0}' is past the limit of {1} elements", what, maxListLength);
  return Error::success();
}

Expected<Exprs> NodeBuilder::getExprs(const Tensor &operand, StringRef what) {
  if (std::optional<Exprs> elements = getKnownValues().find(operand))
    return *elements;
  TENCAST_TRY(Ints numbers, getInts(operand, what));
  return Exprs(numbers.begin(), numbers.end());
}

bool NodeBuilder::isKnown(const Tensor &operand) {
  return getKnownValues().getDependence(operand.value) < Dependence::Dimensions ||
         getKnownValues().find(operand);
}

Expected<Ints> NodeBuilder::getInts(const Tensor &operand, StringRef what) {
  if (getKnownValues().getDependence(operand.value) >= Dependence::Dimensions)
    if (std::optional<Exprs> elements = getKnownValues().find(operand);
        elements && llvm::all_of(*elements, std::mem_fn(&Expr::isConstant)))
      return llvm::map_to_vector(*elements, std::mem_fn(&Expr::getConstantTerm));
  TENCAST_CHECK(requireConstant(operand, what));
  return evaluateNumbers<int64_t>(operand);
}

Expected<SmallVector<double>> NodeBuilder::getFloats(const Tensor &operand, StringRef what) {
  TENCAST_CHECK(requireConstant(operand, what));
  return evaluateNumbers<double>(operand);
}

template <typename List>
static Expected<typename List::value_type> getOnly(Expected<List> list, StringRef what) {
  if (!list)
    return list.takeError();
  if (list->size() != 1)
    return makeError("'{0}' must have one element, but has {1}", what, list->size());
  return list->front();
}

Expected<Expr> NodeBuilder::getExpr(const Tensor &operand, StringRef what) {
  return getOnly(getExprs(operand, what), what);
}

Expected<double> NodeBuilder::getFloat(const Tensor &operand, StringRef what) {
  return getOnly(getFloats(operand, what), what);
}

Expected<Exprs> NodeBuilder::getSizes(const Tensor &operand, StringRef what, const Expr &most) {
  if (isKnown(operand))
    return getExprs(operand, what);
  std::optional<int64_t> count = operand.getElementCount().asConstant();
  if (!count)
    return getContext().askToFix("the length of '" + what + "' must be known while compiling", {},
                                 operand.getShape());
  if (*count > maxComputedSizes)
    return getExprs(operand, what);
  Exprs sizes;
  for (int64_t i = 0; i < *count; ++i) {
    if (std::optional<Expr> size = getKnownValues().find(operand, i)) {
      sizes.push_back(*size);
      continue;
    }
    Tensor element = map(
        {}, [&](Point &point) { return point.read(operand, delinearize(i, operand.getShape())); });
    sizes.push_back(
        defineSize(element, *count == 1 ? what.str() : (what + ":" + llvm::Twine(i)).str(), most));
  }
  return sizes;
}

Expected<Expr> NodeBuilder::getSize(const Tensor &operand, StringRef what) {
  return getOnly(getSizes(operand, what), what);
}

Expected<Exprs> NodeBuilder::getShape(const Tensor &operand, StringRef what) {
  TENCAST_TRY(Exprs shape, getSizes(operand, what));
  TENCAST_CHECK(checkShape(shape));
  TENCAST_CHECK(require(shape, "the shape " + describe(shape) + " has a negative extent"));
  return shape;
}

Expected<Tensor> NodeBuilder::reshapeAsAsked(const Tensor &x, Exprs shape, bool zeroCopies) {
  std::string problem = "the shape " + describe(x.getShape()) + " cannot become " + describe(shape);

  std::optional<size_t> inferred;
  for (auto [axis, extent] : llvm::enumerate(shape)) {
    bool hasAxis = axis < x.getShape().size();
    if (extent == -1 && !inferred) {
      inferred = axis;
      extent = 1;
    } else if (extent == 0 && zeroCopies && hasAxis) {
      extent = x.getShape()[axis];
    } else if (!hasAxis || extent != x.getShape()[axis]) {
      // It must not turn out to be a special value, but for a 0 that copies a 0.
      Expr least = !zeroCopies ? 0 : hasAxis ? minimum(x.getShape()[axis], 1) : 1;
      TENCAST_CHECK(require(extent - least, problem));
    }
  }
  TENCAST_CHECK(checkShape(shape));
  if (inferred) {
    TENCAST_TRY(shape[*inferred], divide(x.getElementCount(), product(shape), problem));
  } else {
    TENCAST_CHECK(requireEqual(x.getElementCount(), product(shape), problem));
  }
  return reshape(x, shape);
}

Expected<int64_t> normalizeAxis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank)
    return llvm::make_error<ShapeMismatch>(
        llvm::formatv("axis {0} is out of range for rank {1}", axis, rank));
  return axis < 0 ? axis + rank : axis;
}

Expected<Ints> normalizeAxes(ArrayRef<int64_t> axes, int64_t rank) {
  Ints result;
  llvm::SmallDenseSet<int64_t> seen;
  for (int64_t given : axes) {
    TENCAST_TRY(int64_t axis, normalizeAxis(given, rank));
    if (!seen.insert(axis).second)
      return makeError("axis {0} is given twice", axis);
    result.push_back(axis);
  }
  return result;
}

Error checkRank(const Tensor &tensor, int64_t least, int64_t most, StringRef what) {
  if (tensor.getRank() >= least && tensor.getRank() <= most)
    return Error::success();
  bool tooLow = tensor.getRank() < least;
  StringRef bound = tooLow ? "at least " : "at most ";
  return llvm::make_error<ShapeMismatch>(llvm::formatv(
      "{0} has the shape {1}, but needs a rank of {2}{3}", what, describe(tensor.getShape()),
      least == most ? "" : bound, tooLow ? least : most));
}

} // namespace tencast::importer
