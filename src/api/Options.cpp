// Checks the user's dimensions and constants, and puts them in the importer's terms.
#include "api/Convert.h"
#include "debug/ObserverSet.h"
#include "driver/ModelFile.h"
#include "driver/Pipeline.h"
#include "driver/Unheeded.h"
#include "options/Calibration.h"
#include "support/Literal.h"

namespace tencast::api {
namespace {

/// The declared shape for a number or a flat list. What the fixed extents leave goes to a free one.
Expected<llvm::SmallVector<int64_t, 6>> fitShape(int64_t count, llvm::ArrayRef<int64_t> declared) {
  auto isFree = [](int64_t extent) { return extent < 0; };
  uint64_t fixed = 1;
  for (int64_t extent : declared)
    fixed = llvm::SaturatingMultiply<uint64_t>(fixed, isFree(extent) ? 1 : extent);
  int64_t freeCount = llvm::count_if(declared, isFree);
  int64_t rest = freeCount == 0 || fixed == 0 ? 1 : static_cast<int64_t>(count / fixed);
  if (rest * fixed != static_cast<uint64_t>(count))
    return makeError("it takes {0}{1} value{2}, not {3}", freeCount > 0 ? "a multiple of " : "",
                     fixed, fixed == 1 ? "" : "s", count);
  if (freeCount > 1 && rest != 1)
    return makeError("it has {0} free extents; show its shape with brackets, as in [[1,2],[3,4]]",
                     freeCount);
  llvm::SmallVector<int64_t, 6> shape(declared);
  std::ranges::replace_if(shape, isFree, rest);
  return shape;
}

Expected<HostTensor> makeConstant(const Constant &constant, const importer::InputType &declared) {
  if (const auto *text = std::get_if<std::string>(&constant)) {
    TENCAST_TRY(HostTensor tensor, parseLiteral(*text, declared.element));
    if (declared.shape && tensor.shape.size() <= 1) {
      TENCAST_TRY(tensor.shape, fitShape(tensor.getElementCount(), *declared.shape));
    }
    return tensor;
  }

  Tensor tensor = std::get<Tensor>(constant);
  llvm::StringRef expected = getInfo(declared.element).name;
  resolveType(tensor, expected);
  if (llvm::StringRef(tensor.type) != expected)
    return makeError("the value has the type {0}, but {1} is expected", tensor.type, expected);
  // A session may compile again, long after the caller's array has changed.
  return toHostTensor(tensor).copy();
}

Expected<std::map<std::string, HostTensor>> makeConstants(const Options &options,
                                                          const driver::ModelFile &model) {
  auto names = llvm::to_vector_of<std::string>(llvm::make_first_range(options.constants));
  TENCAST_TRY(driver::Source source, model.getSource());
  if (source.isDump())
    return makeError("a dump's constants were set when it was imported");
  TENCAST_TRY(std::vector<importer::InputType> types, driver::readInputTypes(source, names));
  std::map<std::string, HostTensor> constants;
  for (auto [name, type] : llvm::zip_equal(names, types)) {
    Expected<HostTensor> constant = makeConstant(options.constants.at(name), type);
    if (!constant)
      return withContext("input '" + name + "' cannot be fixed", constant.takeError());
    constants[name] = std::move(*constant);
  }
  return constants;
}

Expected<Precision> getPrecision(const Options &options) {
  if (!llvm::is_contained<llvm::StringRef>({"", "float32", "bf16"}, options.precision))
    return makeError("the precision cannot be '{0}'; give float32 or bf16", options.precision);
  if (!llvm::is_contained<llvm::StringRef>({"", "int8", "int4"}, options.weights))
    return makeError("the weights cannot be '{0}'; give int8 or int4", options.weights);
  Precision precision{.weightBits = options.weights.empty() ? 0 : options.weights.back() - '0',
                      .usesBFloat16 = options.precision == "bf16",
                      .floatNodes = options.floatNodes};
  if (!options.calibration.empty()) {
    TENCAST_TRY(precision.ranges, readCalibration(options.calibration));
  }
  return precision;
}

} // namespace

ImportOptions getImportOptions(const Options &options, const driver::ModelFile *model) {
  ImportOptions shapes{.shapes = options.shapes,
                       .outputs = options.outputs,
                       .precision = unwrap(getPrecision(options))};
  for (const auto &[name, range] : options.dims) {
    auto [min, max] = range;
    if (min < 0 || min > max || max >= Expr::unboundedDim)
      check(makeError("the dimension '{0}' cannot be {1}..{2}; sizes go from 0 to {3}, smallest "
                      "first",
                      name, min, max, Expr::unboundedDim - 1));
    shapes.dims[name] = {min, max};
  }
  if (model && !options.constants.empty()) {
    auto constants = makeConstants(options, *model);
    check(model->explain(constants.takeError()));
    shapes.constants = std::move(*constants);
  }
  return shapes;
}

driver::EntryPoint getEntryPoint(const driver::ModelFile &model, const Options &options) {
  driver::EntryPoint point{unwrap(model.getSource()), getImportOptions(options, &model)};
  llvm::for_each(driver::describeUnheededPrecision(point), options.warn);
  return point;
}

driver::ModelFile openModel(llvm::StringRef path, const Options &options) {
  return unwrap(driver::ModelFile::open(path, /*acceptsDump=*/options.debugger));
}

driver::Observers getObservers(const Options &options) {
  return options.debugger ? options.debugger->tools->getObservers() : driver::Observers();
}

RegisterAllocation getAllocation(const Options &options) {
  const std::string &kind = options.regalloc;
  if (!llvm::is_contained<llvm::StringRef>({"", "default", "learned", "best"}, kind))
    check(makeError("regalloc cannot be '{0}'; give default, learned or best", kind));
  if (kind == "default" && !options.policy.empty())
    throw Error("the default register allocation takes no policy");
  if (kind == "default" || (kind.empty() && options.policy.empty()))
    return {};
  RegisterAllocation allocation{kind == "best" ? RegisterAllocation::Best
                                               : RegisterAllocation::Learned};
  if (!options.policy.empty()) {
    allocation.policy = unwrap(readFile(options.policy))->getBuffer();
    if (allocation.policy.empty())
      check(makeError("{0}: the policy's file is empty", options.policy));
  }
  return allocation;
}

driver::CompileOptions getCompileOptions(const std::string &name, const Options &options) {
  std::vector<bundle::Alias> aliases;
  aliases.reserve(options.aliases.size());
  for (const auto &[output, input] : options.aliases)
    aliases.push_back({output, input});
  return {name,
          unwrap(Target::getVariants(options.triple, options.cpu)),
          std::move(aliases),
          options.reusesMemory,
          options.usesWinograd,
          getProgress(options),
          getObservers(options),
          /*weightsWatcher=*/nullptr,
          getAllocation(options)};
}

void checkBundleOptions(llvm::StringRef path, const Options &options) {
  if (!options.aliases.empty() || !options.reusesMemory)
    check(makeError("{0}: a bundle's memory was laid out when it was compiled", path));
  if (!options.usesWinograd)
    check(makeError("{0}: a bundle's algorithms were chosen when it was compiled", path));
  if (!options.regalloc.empty() || !options.policy.empty())
    check(makeError("{0}: a bundle's registers were allocated when it was compiled", path));
  if (unwrap(getPrecision(options)).isLowered() || !options.floatNodes.empty())
    check(makeError("{0}: a bundle's precision was set when it was compiled", path));
  if (!options.constants.empty() || !options.outputs.empty())
    check(makeError("{0}: a bundle's constants and outputs were set when it was compiled", path));
}

} // namespace tencast::api
