// Applies the user's options to declared inputs and outputs.
#include "import/Ports.h"

#include "llvm/ADT/StringExtras.h"

namespace tencast::importer {
namespace {

using Ranges = std::map<std::string, Interval>;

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

} // namespace

Expected<Ports> Ports::select(std::vector<Placeholder> inputs, ArrayRef<Placeholder> outputs,
                              const ImportOptions &options,
                              llvm::function_ref<bool(StringRef)> mayBeComputed) {
  Ranges ranges = options.dims;
  Ports all{.inputs = std::move(inputs)};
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
    if (!mayBeComputed(name))
      TENCAST_CHECK(checkName<Dimension>(name, "free dimension", dims));
  llvm::copy_if(dims, std::back_inserter(all.signature.dims),
                [](const Dimension &dim) { return dim.range.min != dim.range.max; });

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

Expected<InputType> Ports::getInputType(StringRef name) const {
  TENCAST_CHECK(checkName<Placeholder>(name, "input", inputs));
  auto input = std::ranges::find(inputs, name, &Placeholder::name);
  auto getExtent = [](const Expr &extent) { return extent.asConstant().value_or(-1); };
  return InputType{input->type, llvm::to_vector(llvm::map_range(input->shape, getExtent))};
}

} // namespace tencast::importer
