// Opens and closes the function.
#include "import/Function.h"

#include "graph/Maps.h"
#include "import/Unrounded.h"

namespace tencast::importer {
namespace {

/// Erases the shape arithmetic that nothing reads as data, and repeats of a requirement.
void eraseUnneeded(mlir::Block &body) {
  llvm::DenseSet<std::pair<mlir::Block *, mlir::Attribute>> required;
  for (auto require : graph::getAllOps<graph::RequireOp>(body))
    if (!required.insert({require->getBlock(), require.getConditionsAttr()}).second)
      require.erase();
  graph::eraseDeadOps(body);
}

mlir::func::FuncOp addMain(mlir::ModuleOp module) {
  module.getContext()->loadDialect<graph::GraphDialect>();
  auto builder = mlir::OpBuilder::atBlockEnd(module.getBody());
  auto main =
      mlir::func::FuncOp::create(builder, module.getLoc(), "main", builder.getFunctionType({}, {}));
  main.addEntryBlock();
  return main;
}

} // namespace

Function::Function(mlir::MLIRContext &mlirContext, const Signature &declared,
                   const ImportOptions &options)
    : signature{.inputs = declared.inputs, .dims = declared.dims},
      module(mlir::ModuleOp::create(mlir::UnknownLoc::get(&mlirContext))), op(addMain(*module)),
      builder(op.getLoc(), &op.front(), op.front().end()), context(builder, signature, options) {
  for (const Placeholder &input : signature.inputs) {
    Type type = graph::TensorType::get(input.shape, graph::getScalarType(&mlirContext, input.type));
    mlir::Location location = mlir::NameLoc::get(builder.getStringAttr(input.name));
    inputs[input.name] = {op.front().addArgument(type, location), input.type};
  }
  for (const auto &[name, value] : options.constants) {
    builder.setLoc(mlir::NameLoc::get(builder.getStringAttr(name)));
    auto type = graph::TensorType::get(Exprs(value.shape.begin(), value.shape.end()),
                                       graph::getScalarType(&mlirContext, value.type));
    inputs[name] = {builder.constant(type, {value.data, value.getByteSize()}, name), value.type};
  }
}

void Function::addOutput(StringRef name, const Tensor &tensor) {
  builder.setLoc(tensor.value.getLoc());
  results.push_back(roundToType(builder, tensor).value);
  signature.outputs.push_back({name.str(), tensor.type, Exprs(tensor.getShape())});
}

mlir::OwningOpRef<mlir::ModuleOp> Function::finish() {
  mlir::func::ReturnOp::create(builder, op.getLoc(), results);
  op.setType(builder.getFunctionType(op.front().getArgumentTypes(), ValueRange(results)));
  graph::setSignature(op, signature);
  eraseUnneeded(op.front());
  return std::move(module);
}

} // namespace tencast::importer
