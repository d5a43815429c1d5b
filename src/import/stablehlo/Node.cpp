// Hands each operation to its row of the tables, and checks what comes out.
#include "import/stablehlo/Node.h"

#include "import/Blockers.h"
#include "import/stablehlo/Attributes.h"
#include "import/stablehlo/Effects.h"

namespace tencast::stablehlo {
namespace {

using Families = std::vector<std::pair<StringRef, Operators>>;

const Families &getFamilies() {
  static const Families families = {
      {"Elementwise", getElementwiseOperators()},
      {"Shapes", getShapeOperators()},
      {"Indexing", getIndexingOperators()},
      {"Reductions", getReductionOperators()},
      {"Sorting", getSortOperators()},
      {"Products", getProductOperators()},
      {"Sparse matrices", getSparseOperators()},
      {"Normalisations", getNormalizationOperators()},
      {"Linear algebra", getLinearAlgebraOperators()},
      {"QR, and general eigenvalues", getHouseholderOperators()},
      {"Hermitian eigenvalues, and singular values", getSpectralOperators()},
      {"Fourier transforms", getFourierOperators()},
      {"Random numbers", getRandomOperators()},
      {"Control", getControlOperators()},
      {"Callbacks and checks", getEffectOperators()},
  };
  return families;
}

const Operator *findOperator(Operation *op) {
  static const llvm::StringMap<const Operator *> operators = [] {
    llvm::StringMap<const Operator *> all;
    for (const Operators &family : llvm::make_second_range(getFamilies()))
      for (const Operator &row : family)
        all[row.kind] = &row;
    return all;
  }();
  return operators.lookup(getKind(op));
}

std::string describeOp(Operation *op) { return getKind(op) + " at " + getSourceLine(op); }

Error checkSupported(Operation *op) {
  for (Type type : getLeaves(op->getOperandTypes()))
    TENCAST_CHECK(readElementType(type).takeError());
  for (Type type : getLeaves(op->getResultTypes()))
    TENCAST_CHECK(readElementType(type).takeError());
  if (op == &op->getBlock()->back())
    return expect(is(op, "return") || is(op, "func.return"), "a block must end with a return");
  TENCAST_CHECK(refuseForeignCallback(op));
  if (!findOperator(op))
    return makeError("this {0} is not supported",
                     getKind(op).starts_with('@') ? "custom call" : "operation");
  if (findOperator(op)->complex == ComplexUse::Refused && usesComplex(op))
    return makeError("it takes no complex numbers");
  TENCAST_CHECK(checkAttributes(op));
  for (mlir::Region &region : op->getRegions()) {
    TENCAST_CHECK(
        expect(region.hasOneBlock() && !region.front().empty(), "a region has one block"));
    for (Type type : getLeaves(region.getArgumentTypes()))
      TENCAST_CHECK(readElementType(type).takeError());
  }
  // The regions of an unregistered op may use values before they are defined.
  return expect(llvm::all_of(op->getOperands(),
                             [&](Value operand) {
                               Operation *source = operand.getDefiningOp();
                               Operation *user =
                                   operand.getParentBlock()->findAncestorOpInBlock(*op);
                               return user && (!source || source->isBeforeInBlock(user));
                             }),
                "a value is defined before it is used");
}

/// Lowers an operation that only moves elements for the real parts, and then for the others.
Expected<Tensors> lowerEachPart(Node &node, const Operator &row) {
  ComplexTensors inputs = node.getComplexInputs();
  auto lowerPart = [&](bool isImag) {
    node.inputs.clear();
    for (const ComplexTensor &input : inputs)
      node.inputs.push_back(isImag && input.imag ? input.imag : input.real);
    return row.lower(node);
  };
  TENCAST_TRY(Tensors reals, lowerPart(false));
  if (!node.hasComplexResult())
    return reals;
  TENCAST_TRY(Tensors imags, lowerPart(true));
  TENCAST_CHECK(expect(reals.size() == 1 && !inputs.empty() && inputs[0].isComplex(),
                       "the result has the operand's type"));
  // A size that only a run can tell has become a dimension twice.
  TENCAST_TRY(Tensor imag, node.conform(imags[0], reals[0].getShape(), "the imaginary part"));
  return Tensors{reals[0], imag};
}

} // namespace

Operators withComplex(Operators rows, ComplexUse use) {
  for (Operator &row : rows)
    row.complex = use;
  return rows;
}

Error checkSupported(mlir::func::FuncOp function) {
  Blockers blockers;
  for (Type type : getLeaves(function.getArgumentTypes()))
    if (Error error = readElementType(type).takeError())
      blockers.add("an input", std::move(error));
  // One line of a program in complex numbers is many operations.
  std::set<std::pair<std::string, std::string>> seen;
  function.getBody().walk<mlir::WalkOrder::PreOrder>([&](Operation *op) {
    Error error = checkSupported(op);
    if (!error)
      return;
    std::string problem = toString(std::move(error));
    // A return has only the types of what came before.
    bool isEcho = op == &op->getBlock()->back() && StringRef(problem).starts_with("the type");
    if (isEcho && !seen.empty())
      return;
    if (seen.emplace(getSourceLine(op), problem).second || !findOperator(op))
      blockers.add(describeOp(op), llvm::createStringError(problem));
  });
  return blockers.getError();
}

OperatorFamilies listOperations() {
  OperatorFamilies lists;
  for (const auto &[title, family] : getFamilies()) {
    auto &names = lists.emplace_back(title, std::vector<std::string>()).second;
    for (const Operator &row : family)
      names.push_back(row.kind.str());
  }
  return lists;
}

Expected<Tensors> Scope::run(mlir::Block &block, ArrayRef<Tensor> arguments,
                             ArrayRef<Operation *> skipped) {
  mlir::Location location = context.builder.getLoc();
  TENCAST_CHECK(bind(block.getArguments(), arguments));
  for (Operation &op : llvm::drop_end(block)) {
    if (Error error = llvm::is_contained(skipped, &op)
                          ? bind(op.getResults(), lookUp(op.getOperand(0)))
                          : lower(&op)) {
      Blockers blockers;
      blockers.add(describeOp(&op), std::move(error));
      return llvm::make_error<Blocked>(std::move(blockers));
    }
  }
  context.builder.setLoc(location);
  return lookUp(block.back().getOperands());
}

Tensors Scope::lookUp(ValueRange sources) const {
  Tensors tensors;
  for (Value source : sources)
    llvm::append_range(tensors, values.at(source));
  return tensors;
}

Error Scope::lower(Operation *op) {
  StringRef name = getName(op);
  context.builder.setLoc(mlir::NameLoc::get(context.builder.getStringAttr(name)));
  const Operator &row = *findOperator(op);
  Node node(*this, op, name);
  int64_t count = std::ssize(getLeaves(getOwnOperands(op).getTypes()));
  TENCAST_CHECK(expect(row.operands < 0 ? count >= atLeast(row.operands) : count == row.operands,
                       "the number of operands"));
  TENCAST_CHECK(
      expect(op->getNumRegions() == row.regions || (row.kind == "case" && op->getNumRegions() > 0),
             "the number of regions"));
  // All but these few give something, and may ask for its type.
  TENCAST_CHECK(expect(row.operands == atLeast(0) || !getLeaves(op->getResultTypes()).empty(),
                       "the number of results"));
  bool goesByParts = row.complex == ComplexUse::EachPart && usesComplex(op);
  TENCAST_TRY(Tensors results, goesByParts ? lowerEachPart(node, row) : row.lower(node));
  for (Tensor &result : results) {
    TENCAST_CHECK(node.checkSize(result, node.inputs));
    result = context.known.fold(context.builder, result);
  }
  return bind(op->getResults(), results);
}

Error Scope::bind(ValueRange sources, ArrayRef<Tensor> tensors) {
  TENCAST_CHECK(
      expect(getParts(sources.getTypes()).size() == tensors.size(), "the number of values"));
  for (Value source : sources) {
    Tensors leaves;
    for (Type leaf : getParts(source.getType())) {
      const Tensor &tensor = tensors.consume_front();
      auto fits = [](const Expr &actual, int64_t declared) {
        return mlir::ShapedType::isDynamic(declared) ||
               actual.asConstant().value_or(declared) == declared;
      };
      if (tensor.type != llvm::cantFail(readElementType(leaf)) ||
          !llvm::all_of_zip(tensor.getShape(), cast<mlir::ShapedType>(leaf).getShape(), fits))
        return makeError("a value is declared as {0}, but is {1} {2}", leaf,
                         getInfo(tensor.type).name, describe(tensor.getShape()));
      leaves.push_back(tensor);
    }
    values[source] = leaves;
  }
  return Error::success();
}

StringRef Scope::getName(Operation *op) {
  StringRef &name = names[op];
  if (!name.empty())
    return name;
  auto named = dyn_cast<mlir::NameLoc>(op->getLoc());
  StringRef scoped = named ? named.getName().strref() : "";
  // JAX starts each name with that of the whole function.
  if (scoped.starts_with("jit("))
    scoped = scoped.split('/').second;
  std::string unique = scoped.empty() ? getKind(op) : scoped.str();
  while (int64_t earlier = nameCounts[unique]++)
    unique += "." + std::to_string(earlier);
  return name = nameCounts.find(unique)->first();
}

ValueRange getOwnOperands(Operation *op) {
  size_t shapes = readInts(op, "indices_of_shape_operands").size();
  return op->getOperands().drop_back(std::min<size_t>(shapes, op->getNumOperands()));
}

Expected<Ints> Node::getList(StringRef name, int64_t count, std::optional<int64_t> fallback) const {
  Ints list = fallback && !findAttribute(op, name) ? Ints(count, *fallback) : readInts(op, name);
  TENCAST_CHECK(expect(std::ssize(list) == count, "the length of '" + name + "'"));
  return list;
}

Expected<int64_t> Node::getAxis(StringRef name, int64_t rank) const {
  int64_t axis = readInt(op, name, -1);
  TENCAST_CHECK(expectAxes({axis}, rank));
  return axis;
}

ElementType Node::getResultType(size_t index) const {
  SmallVector<Type> leaves = getLeaves(op->getResultTypes());
  return llvm::cantFail(readElementType(leaves[std::min(index, leaves.size() - 1)]));
}

bool Node::hasComplexResult(size_t index) const {
  SmallVector<Type> leaves = getLeaves(op->getResultTypes());
  return index < leaves.size() && isComplex(leaves[index]);
}

ComplexTensors joinParts(ArrayRef<Tensor> parts, mlir::TypeRange types) {
  ComplexTensors joined;
  for (Type leaf : getLeaves(types)) {
    Tensor real = parts.consume_front();
    joined.emplace_back(real, isComplex(leaf) ? parts.consume_front() : Tensor());
  }
  return joined;
}

ComplexTensors Node::getComplexInputs() const {
  return joinParts(inputs, getOwnOperands(op).getTypes());
}

Tensors Node::toResults(ArrayRef<ComplexTensor> results) {
  Tensors parts;
  for (auto [index, result] : llvm::enumerate(results))
    llvm::append_range(parts, makeComplex(*this, result, hasComplexResult(index)).getParts());
  return parts;
}

Exprs Node::getResultShape() const {
  Exprs shape;
  for (int64_t extent : llvm::cast<mlir::ShapedType>(getLeaves(op->getResultTypes())[0]).getShape())
    shape.push_back(std::max<int64_t>(extent, -1));
  return shape;
}

Expected<Exprs> Node::getSizes(const Tensor &operand, int64_t count) {
  TENCAST_CHECK(expect(operand.getElementCount() == count && !isFloat(operand.type),
                       "a list of sizes has an integer for each axis"));
  Tensor list = reshape(operand, Expr(count));
  Exprs sizes;
  for (int64_t index = 0; index < count; ++index) {
    std::optional<Expr> known = getKnownValues().find(list, index);
    if (known && known->isConstant())
      known = saturate(known->getConstantTerm());
    sizes.push_back(known ? *known : defineSize(reshape(sliceAxis(list, 0, index, 1), {}), "size"));
  }
  return sizes;
}

Error expect(bool holds, const llvm::Twine &constraint) {
  return holds ? Error::success()
               : makeError("it breaks a rule of StableHLO: {0}", constraint.str());
}

Error expectAxes(std::initializer_list<ArrayRef<int64_t>> lists, int64_t rank) {
  size_t count = 0;
  for (ArrayRef<int64_t> list : lists)
    count += list.size();
  return expect(std::cmp_equal(count + getOtherAxes(lists, rank).size(), rank),
                "axes must exist, and none may be named twice");
}

Ints getOtherAxes(std::initializer_list<ArrayRef<int64_t>> lists, int64_t rank) {
  return llvm::filter_to_vector(llvm::seq(rank), [&](int64_t axis) {
    return llvm::none_of(lists,
                         [&](ArrayRef<int64_t> list) { return llvm::is_contained(list, axis); });
  });
}

} // namespace tencast::stablehlo
