// The program dialect's registration, types and verifiers.
#include "program/Program.h"

#include "expr/LikelyCounter.h"
#include "graph/Control.h"
#include "tencast.h"

#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/StringSet.h"
#include "llvm/ADT/TypeSwitch.h"

#include "program/Program.dialect-defs.inc"
#define GET_TYPEDEF_CLASSES
#include "program/Program.typedef-defs.inc"
#define GET_OP_CLASSES
#include "program/Program.op-defs.inc"

namespace tencast::program {

void ProgramDialect::initialize() {
  addTypes<BufferType>();
  addOperations<
#define GET_OP_LIST
#include "program/Program.op-defs.inc"
      >();
}

Type BufferType::parse(mlir::AsmParser &parser) {
  Type element;
  Exprs shape;
  Exprs strides;
  if (parser.parseLess() || parser.parseType(element) || graph::parseExprs(parser, shape))
    return {};
  if (failed(parser.parseOptionalKeyword("strides")))
    strides = getDenseStrides(shape);
  else if (graph::parseExprs(parser, strides))
    return {};
  if (strides.size() != shape.size()) {
    parser.emitError(parser.getNameLoc(), "a buffer needs a stride for each axis");
    return {};
  }
  if (parser.parseGreater())
    return {};
  return get(parser.getContext(), graph::TensorType::get(shape, element), strides);
}

void BufferType::print(mlir::AsmPrinter &printer) const {
  printer << '<' << getTensor().getElementType();
  graph::printExprs(printer, getTensor().getShape());
  if (!isDense(*this)) {
    printer << " strides ";
    graph::printExprs(printer, getStrides());
  }
  printer << '>';
}

bool KernelOp::mayOverwrite(unsigned argument, unsigned result) {
  return getInPlace() && llvm::is_contained(*getInPlace(), mlir::Builder(*this).getI64ArrayAttr(
                                                               {argument, result}));
}

int64_t KernelOp::getScratchStride() {
  return int64_t(llvm::alignTo(getScratch().value_or(0), TENCAST_ALIGNMENT));
}

int64_t KernelOp::getScratchOwners() {
  // With more workers than this, a row serves few tasks in turn whoever owns it.
  constexpr int64_t tasksPerOwner = 4;
  std::optional<uint64_t> tasks = getMaxTasks();
  return tasks ? llvm::divideCeilSigned(int64_t(*tasks), tasksPerOwner) : TENCAST_MAX_WORKERS;
}

mlir::LogicalResult CallOp::verifySymbolUses(mlir::SymbolTableCollection &symbols) {
  auto kernel = symbols.lookupNearestSymbolFrom<KernelOp>(*this, getKernelAttr());
  if (!kernel || kernel.getBody()->getNumArguments() != getInputs().size() ||
      !llvm::equal(kernel.getBuffers().getAsValueRange<mlir::TypeAttr>(),
                   getOperands().drop_back(getScratch() ? 1 : 0).getTypes()))
    return emitOpError("needs a kernel that takes these buffers");
  return mlir::success();
}

Operation *getRoot(Value buffer) {
  while (auto view = buffer.getDefiningOp<ViewOp>())
    buffer = view.getBase();
  return buffer.getDefiningOp();
}

Expr getOffsetInRoot(Value buffer) {
  Expr bytes;
  for (ViewOp view; (view = buffer.getDefiningOp<ViewOp>()); buffer = view.getBase())
    bytes += view.getOffset()[0] * graph::getByteWidth(view.getType().getTensor().getElementType());
  return bytes;
}

bool isStep(Operation *op) {
  if (auto require = dyn_cast<graph::RequireOp>(op))
    return !graph::isCheckedOnEntry(require, op->getParentOfType<EntryOp>().getDims());
  return op->getNumResults() == 0;
}

bool readsScalars(EntryOp entry) {
  return entry
      .walk([](Operation *op) {
        auto loop = dyn_cast<LoopOp>(op);
        auto check = dyn_cast<AssertOp>(op);
        bool reads = isa<DimOp, IfOp, CallbackOp>(op) || (loop && loop.getCondition()) ||
                     (check && check.getChoice());
        return reads ? mlir::WalkResult::interrupt() : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

DimValues getLikelySizes(EntryOp entry) {
  DimValues sizes;
  for (auto [dim, size] : llvm::zip_equal(entry.getDims(), entry.getLikely()))
    sizes[dim.asAtom()->name] = size;
  entry.walk<mlir::WalkOrder::PreOrder>(
      [&](LoopOp loop) { addLikelyCounter(sizes, loop.getCounter()[0], loop.getLimit()[0]); });
  return sizes;
}

ComputedDims::ComputedDims(EntryOp entry) {
  llvm::StringSet<> seen;
  llvm::StringSet<> sizing;
  auto add = [&](ArrayRef<Expr> dims) {
    llvm::copy_if(dims, std::back_inserter(all),
                  [&](const Expr &dim) { return seen.insert(dim.asAtom()->name).second; });
  };
  for (Operation *op : getAll<Operation *>(entry))
    llvm::TypeSwitch<Operation *>(op)
        .Case<DimOp, MoveOp>([&](auto definition) { add(definition.getDims()); })
        .Case([&](LoopOp loop) {
          add(loop.getCounter());
          add(loop.getCount());
        })
        .Case<ActivationOp, PlaceholderOp>([&](auto buffer) {
          graph::forEachDim(buffer.getType().getTensor().getShape(),
                            [&](const Atom &dim) { sizing.insert(dim.name); });
        });
  auto isPlanned = [&](const Expr &dim) { return sizing.contains(dim.asAtom()->name); };
  Exprs others = llvm::filter_to_vector<4>(all, std::not_fn(isPlanned));
  llvm::erase_if(all, std::not_fn(isPlanned));
  plannedCount = all.size();
  llvm::append_range(all, others);
}

std::vector<Check> getChecks(EntryOp entry) {
  std::vector<Check> checks;
  for (auto require : getAll<graph::RequireOp>(entry)) {
    bool isOnEntry = graph::isCheckedOnEntry(require, entry.getDims());
    for (const Expr &condition : require.getConditions())
      checks.push_back({require, TENCAST_BAD_DIMENSION, require.getMessage().str(),
                        isOnEntry ? std::optional(condition) : std::nullopt});
  }
  for (auto assertion : getAll<AssertOp>(entry)) {
    auto status = int32_t(assertion.getStatus());
    checks.push_back({assertion, status, assertion.getMessage().str()});
    if (mlir::ArrayAttr others = assertion.getOthersAttr())
      for (StringRef message : others.getAsValueRange<mlir::StringAttr>())
        checks.push_back({assertion, status, message.str()});
  }
  for (auto op : getAll<CallbackOp>(entry))
    checks.push_back({op, TENCAST_CALLBACK_FAILED,
                      llvm::formatv("the callback at {0} has failed", op.getSource())});
  llvm::StringSet<> clamped;
  for (auto op : getAll<DimOp>(entry)) {
    const Atom &dim = *op.getDims()[0].asAtom();
    if (op.getClamped())
      clamped.insert(dim.name);
    else
      checks.push_back({op, TENCAST_BAD_DIMENSION,
                        llvm::formatv("the size '{0}' is below {1}", dim.name, dim.range.min)});
  }
  for (const Expr &symbol : ComputedDims(entry).all) {
    const Atom &dim = *symbol.asAtom();
    if (!clamped.contains(dim.name))
      checks.push_back(
          {nullptr, TENCAST_TOO_LARGE,
           llvm::formatv("the size '{0}' is past its bound of {1}", dim.name, dim.range.max),
           std::nullopt, dim.name});
  }
  return checks;
}

} // namespace tencast::program
