// Names a program's arguments, results and dimensions.
#include "import/stablehlo/Declarations.h"

#include "import/stablehlo/Effects.h"
#include "import/stablehlo/SizeArithmetic.h"

#include "mlir/IR/DialectResourceBlobManager.h"
#include "llvm/ADT/StringExtras.h"
#include "llvm/ADT/StringSet.h"

namespace tencast::stablehlo {
namespace {

using Ranges = std::map<std::string, Interval>;

class Namer {
public:
  /// A name for each tensor of a value.
  std::vector<std::string> add(StringRef path, const llvm::Twine &fallback, Type type) {
    SmallVector<StringRef> parts;
    llvm::SplitString(path, parts, "[]'\"\\.");
    std::string name = parts.empty() ? fallback.str() : llvm::join(parts, ".");
    // These mean something in a flag.
    std::ranges::replace_if(name, [](char c) { return c == '=' || c == '*'; }, '_');
    std::vector<std::string> names(getLeaves(type).size(), name);
    for (auto [index, leaf] : llvm::enumerate(names)) {
      if (isa<mlir::TupleType>(type))
        leaf += "." + std::to_string(index);
      while (!taken.insert(leaf).second)
        leaf += "_";
    }
    return names;
  }

private:
  llvm::StringSet<> taken;
};

/// JAX works each of its dimensions out from one axis, and asserts what the other axes are.
llvm::DenseMap<Axis, StringRef> findDimNames(const Program &program) {
  llvm::DenseMap<Axis, StringRef> names;
  auto add = [&](Value size, StringRef name) {
    if (std::optional<Axis> axis = findMeasuredAxis(size))
      names[*axis] = std::min(names.lookup_or(*axis, name), name);
  };
  for (auto [size, name] : program.getNamedSizes()) {
    add(size, name);
    for (Operation &op : program.getMain().front()) {
      Operation *test = is(&op, "@shape_assertion") && op.getNumOperands() > 0
                            ? op.getOperand(0).getDefiningOp()
                            : nullptr;
      if (is(test, "compare") && test->getNumOperands() == 2 &&
          readEnum(test, "comparison_direction") == "EQ" && isSameSize(test->getOperand(1), size))
        add(test->getOperand(0), name);
    }
  }
  return names;
}

/// A complex port is a tensor of pairs.
void addPairs(Placeholder &port, Type type, std::vector<PortForm> &forms) {
  if (!isComplex(type))
    return;
  port.shape.push_back(2);
  forms.push_back({.name = port.name, .isComplex = true});
}

std::vector<Placeholder> declareInputs(const Program &program, const Ranges &ranges, Namer &namer,
                                       PortForms &forms) {
  llvm::DenseMap<Axis, StringRef> dimNames = findDimNames(program);
  std::vector<Placeholder> inputs;
  for (mlir::BlockArgument argument : program.getMain().getArguments()) {
    auto named = dyn_cast<mlir::NameLoc>(argument.getLoc());
    std::vector<std::string> names =
        namer.add(named ? named.getName().strref() : "",
                  "arg" + llvm::Twine(argument.getArgNumber()), argument.getType());
    for (auto [name, type] : llvm::zip_equal(names, getLeaves(argument.getType()))) {
      Placeholder &input = inputs.emplace_back(name, llvm::cantFail(readElementType(type)));
      for (auto [axis, extent] : llvm::enumerate(cast<mlir::ShapedType>(type).getShape())) {
        std::string dim = name + ":" + std::to_string(axis);
        if (!ranges.contains(dim))
          dim = dimNames.lookup_or({argument, axis}, dim).str();
        input.shape.push_back(mlir::ShapedType::isDynamic(extent) ? Expr::symbol(dim) : extent);
      }
      addPairs(input, type, forms.inputs);
    }
  }
  return inputs;
}

std::vector<Placeholder> declareOutputs(mlir::func::FuncOp main, Namer &namer, PortForms &forms) {
  std::vector<Placeholder> outputs;
  for (auto [index, result] : llvm::enumerate(main.getResultTypes())) {
    auto path = main.getResultAttrOfType<mlir::StringAttr>(index, "jax.result_info");
    StringRef text = path ? path.getValue() : "";
    // Older releases of JAX give only the path.
    std::vector<std::string> names = namer.add((text.starts_with("[") ? "result" : "") + text.str(),
                                               "result" + llvm::Twine(index), result);
    for (auto [name, type] : llvm::zip_equal(names, getLeaves(result))) {
      Placeholder &output = outputs.emplace_back(name, llvm::cantFail(readElementType(type)));
      for (auto [axis, extent] : llvm::enumerate(cast<mlir::ShapedType>(type).getShape()))
        output.shape.push_back(mlir::ShapedType::isDynamic(extent)
                                   ? Expr::symbol(name + ":" + std::to_string(axis))
                                   : extent);
      addPairs(output, type, forms.outputs);
    }
  }
  return outputs;
}

} // namespace

Expected<DeclaredPorts> declarePorts(const Program &program, ImportOptions options) {
  mlir::func::FuncOp main = program.getMain();
  if (getLeaves(main.getResultTypes()).empty() && !holdsEffects(main.front()))
    return makeError("the model has no outputs");
  Namer namer;
  DeclaredPorts declared;
  std::vector<Placeholder> inputs = declareInputs(program, options.dims, namer, declared.forms);
  std::vector<Placeholder> outputs = declareOutputs(main, namer, declared.forms);
  for (auto &[name, shape] : options.inputShapes)
    if (findForm(declared.forms.inputs, name))
      shape.push_back(2);
  TENCAST_TRY(static_cast<Ports &>(declared),
              Ports::select(std::move(inputs), outputs, options,
                            [](StringRef dim) { return dim.contains(":size"); }));
  return declared;
}

llvm::StringMap<mlir::ShapedType> findMissingConstants(const Program &program) {
  llvm::StringMap<mlir::ShapedType> missing;
  program.getMain().walk([&](Operation *op) {
    auto resource =
        is(op, "constant")
            ? dyn_cast_or_null<mlir::DenseResourceElementsAttr>(findAttribute(op, "value"))
            : nullptr;
    if (resource && !resource.getRawHandle().getBlob())
      missing[resource.getRawHandle().getKey()] = resource.getType();
  });
  return missing;
}

} // namespace tencast::stablehlo
