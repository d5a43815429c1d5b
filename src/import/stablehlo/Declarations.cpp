// Names a program's arguments, results and dimensions.
#include "import/stablehlo/Declarations.h"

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

template <typename Named>
Error checkName(StringRef name, StringRef what, ArrayRef<Named> all) {
  if (std::ranges::count(all, name, &Named::name))
    return Error::success();
  auto names = llvm::map_range(all, [](const Named &one) { return "'" + one.name + "'"; });
  return makeError("the model has no {0} '{1}'; it has {2}", what, name,
                   all.empty() ? "none" : llvm::join(names, ", "));
}

/// Fixes the dimensions that an array for the input shows.
Error applyShape(const Placeholder &input, ArrayRef<int64_t> given, Ranges &ranges) {
  auto fits = [&](const Expr &extent, int64_t size) {
    if (extent.isConstant())
      return extent == size;
    auto range = ranges.try_emplace(extent.asAtom()->name, Interval{size, size}).first;
    Interval allowed = std::exchange(range->second, {size, size});
    return allowed.min <= size && size <= allowed.max;
  };
  if (llvm::all_of_zip(input.shape, given, fits))
    return Error::success();
  return makeError("input '{0}' has the shape {1}, which {2} does not fit", input.name,
                   describe(input.shape), describe(Exprs(given.begin(), given.end())));
}

std::vector<Placeholder> declareInputs(const Program &program, const Ranges &ranges, Namer &namer) {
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
    }
  }
  return inputs;
}

std::vector<Placeholder> declareOutputs(mlir::func::FuncOp main, Namer &namer) {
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
    }
  }
  return outputs;
}

} // namespace

Expected<Declarations> Declarations::read(const Program &program, const ImportOptions &options) {
  Namer namer;
  Ranges ranges = options.dims;
  Declarations all{.inputs = declareInputs(program, ranges, namer)};
  auto find = [&](StringRef name) {
    return std::ranges::find(all.inputs, name, &Placeholder::name);
  };
  for (const auto &[name, shape] : options.inputShapes) {
    TENCAST_CHECK(checkName<Placeholder>(name, "input", all.inputs));
    TENCAST_CHECK(applyShape(*find(name), shape, ranges));
  }
  for (const auto &[name, value] : options.constants)
    if (find(name) != all.inputs.end())
      TENCAST_CHECK(applyShape(*find(name), value.shape, ranges));

  std::vector<Dimension> dims;
  for (Placeholder &input : all.inputs) {
    for (Expr &extent : input.shape) {
      if (extent.isConstant())
        continue;
      Dimension dim{extent.asAtom()->name};
      if (auto given = ranges.find(dim.name); given != ranges.end())
        dim.range = given->second;
      extent = dim.range.min == dim.range.max ? dim.range.min : Expr::symbol(dim.name, dim.range);
      if (!std::ranges::count(dims, dim.name, &Dimension::name))
        dims.push_back(dim);
    }
    TENCAST_CHECK(withContext("input '" + input.name + "'", checkShape(input.shape)));
    if (!options.constants.contains(input.name))
      all.signature.inputs.push_back(input);
  }
  for (StringRef name : llvm::make_first_range(options.dims))
    if (!name.contains(":size")) // Only an import can name those that the program computes.
      TENCAST_CHECK(checkName<Dimension>(name, "free dimension", dims));
  llvm::copy_if(dims, std::back_inserter(all.signature.dims),
                [](const Dimension &dim) { return dim.range.min != dim.range.max; });

  std::vector<Placeholder> outputs = declareOutputs(program.getMain(), namer);
  if (outputs.empty())
    return makeError("the model has no outputs");
  for (const std::string &name : options.outputs) {
    TENCAST_CHECK(checkName<Placeholder>(name, "output", outputs));
    size_t index = std::ranges::find(outputs, name, &Placeholder::name) - outputs.begin();
    if (!llvm::is_contained(all.keptOutputs, index))
      all.keptOutputs.push_back(index);
  }
  if (options.outputs.empty())
    all.keptOutputs = llvm::to_vector(llvm::seq(outputs.size()));
  for (size_t index : all.keptOutputs)
    all.signature.outputs.push_back(outputs[index]);
  return all;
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
