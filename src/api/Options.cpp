// Checks the user's options, and puts them in the terms of the importer and the compiler.
#include "api/Convert.h"
#include "backends/Backends.h"
#include "backends/SmallCpus.h"
#include "debug/ObserverSet.h"
#include "driver/Compiler.h"
#include "driver/ModelFile.h"
#include "driver/Unheeded.h"
#include "object/ObjectFormat.h"
#include "options/Calibration.h"
#include "options/TensorRanges.h"
#include "options/Values.h"
#include "support/Literal.h"
#include "support/PortForms.h"
#include "support/Text.h"

#include "llvm/ADT/StringExtras.h"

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

Expected<HostTensor> makeConstant(const FixedInput &constant, const importer::InputType &declared) {
  if (constant.isLiteral()) {
    TENCAST_TRY(HostTensor tensor,
                parseLiteral(constant.text, declared.element, declared.isComplex));
    if (declared.shape && std::ssize(tensor.shape) - declared.isComplex <= 1) {
      TENCAST_TRY(tensor.shape, fitShape(tensor.getElementCount(), *declared.shape));
    }
    return tensor;
  }

  Tensor tensor{.type = constant.type, .shape = constant.shape, .data = constant.data};
  llvm::StringRef expected = getTypeName(declared.element, declared.isComplex);
  resolveType(tensor, expected);
  if (llvm::StringRef(tensor.type) != expected)
    return makeError("the value has the type {0}, but {1} is expected",
                     tensor.type == textType ? "string" : tensor.type, expected);
  // A session may compile again, long after the caller's array has changed.
  return toHostTensor(tensor).copy();
}

/// Text, of which the importer makes indices. A literal is a list with commas.
Expected<HostTensor> makeStringConstant(const FixedInput &constant,
                                        const importer::InputType &declared) {
  if (constant.type == textType)
    return toHostTensor({.type = "uint8", .shape = constant.shape, .data = constant.data}).copy();
  if (!constant.isLiteral())
    return makeError("the value has the type {0}, but strings are expected", constant.type);
  auto strings = llvm::to_vector(llvm::split(constant.text, ','));
  TENCAST_TRY(auto shape, fitShape(std::ssize(strings),
                                   declared.shape.value_or(llvm::SmallVector<int64_t>{-1})));
  return makeText(strings, shape);
}

bool takesStrings(const driver::ModelFile &model, const std::string &input) {
  std::optional<importer::Summary> summary = llvm::expectedToOptional(model.summarize({}));
  const PortForm *form =
      summary && summary->forms ? findForm(summary->forms->inputs, input) : nullptr;
  return form && form->holdsStrings;
}

Expected<std::map<std::string, HostTensor>> makeConstants(const tencast::Options &options,
                                                          const driver::ModelFile &model) {
  auto names = llvm::to_vector_of<std::string>(llvm::make_first_range(options.constants));
  TENCAST_TRY(importer::Source source, model.getSource());
  TENCAST_TRY(std::vector<importer::InputType> types,
              source.frontend->readInputTypes(source, names));
  std::map<std::string, HostTensor> constants;
  for (auto [name, type] : llvm::zip_equal(names, types)) {
    const FixedInput &given = options.constants.at(name);
    Expected<HostTensor> constant = type.element == ElementType::Int32 && takesStrings(model, name)
                                        ? makeStringConstant(given, type)
                                        : makeConstant(given, type);
    if (!constant)
      return withContext("input '" + name + "' cannot be fixed", constant.takeError());
    constants[name] = std::move(*constant);
  }
  return constants;
}

Expected<Precision> getPrecision(const tencast::Options &options) {
  Precision precision{
      .weightBits = options.weights.empty() ? 0 : options.weights.back() - '0',
      .rounding = Rounding(llvm::find(roundingNames, options.precision) - roundingNames.begin()),
      .floatNodes = options.floatNodes};
  if (!options.calibration.path.empty()) {
    TENCAST_TRY(precision.ranges, readCalibration(options.calibration));
    TENCAST_TRY(std::vector<Target> targets, Target::getVariants(options.triple, options.cpu));
    if (!llvm::all_of(targets, isSmallCpu))
      std::erase_if(precision.ranges, isTensorRange);
    if (precision.ranges.empty())
      return makeError(
          "{0}: the calibration profile has only depthwise and first layers, which are "
          "quantised only for CPUs with no vector unit",
          options.calibration.path);
  }
  return precision;
}

} // namespace

std::span<const OptionRow> listOptions() { return getOptionTable(); }

void loadOptions(tencast::Options &options) {
  if (options.regalloc == "default" && !options.policy.path.empty())
    throw Error("the default register allocation takes no policy");
  check(tencast::loadOptions(options));
  check(resolveDeviceName(options.device).takeError());
  if (!options.policy.path.empty() && options.policy.content.empty())
    check(makeError("{0}: the policy's file is empty", options.policy.path));
}

ImportOptions getImportOptions(const tencast::Options &options, const driver::ModelFile *model) {
  ImportOptions importOptions{.inputShapes = options.inputShapes,
                              .outputs = options.outputs,
                              .precision = unwrap(getPrecision(options))};
  for (const auto &[name, range] : options.dims) {
    auto [min, max] = range;
    if (min < 0 || min > max || max >= Expr::unboundedDim)
      check(makeError("the dimension '{0}' cannot be {1}..{2}; sizes go from 0 to {3}, smallest "
                      "first",
                      name, min, max, Expr::unboundedDim - 1));
    importOptions.dims[name] = {min, max};
  }
  if (model && !options.constants.empty()) {
    auto constants = makeConstants(options, *model);
    check(model->explain(constants.takeError()));
    importOptions.constants = std::move(*constants);
  }
  return importOptions;
}

driver::EntryPoint getEntryPoint(const driver::ModelFile &model, const CommandOptions &options) {
  driver::EntryPoint point{unwrap(model.getSource()), getImportOptions(options, &model)};
  llvm::for_each(driver::describeUnheededPrecision(point), options.warn);
  return point;
}

driver::ModelFile openModel(llvm::StringRef path, const CommandOptions &options) {
  driver::ModelFile model = unwrap(driver::ModelFile::open(path, /*acceptsDump=*/options.debugger));
  check(model.selectEntry(options.entry));
  return model;
}

driver::Observers getObservers(const CommandOptions &options) {
  return options.debugger ? options.debugger->tools->getObservers() : driver::Observers();
}

tencast::Options normalize(tencast::Options options) {
  // Their arrays may be borrowed. `ImportOptions` has copies.
  options.constants.clear();
  options.threads = std::min<int64_t>(options.threads, TENCAST_MAX_WORKERS);
  // To name what is implied anyway makes no new entry in the cache.
  if (options.regalloc == (options.policy.path.empty() ? "default" : "learned"))
    options.regalloc.clear();
  return options;
}

void warnOfIdleOptions(const CommandOptions &options) {
  if (options.device != "cpu" &&
      (!options.policy.path.empty() || !normalize(options).regalloc.empty()))
    options.warn("the options regalloc and policy are ignored: a GPU's registers are allocated by "
                 "its driver");
}

driver::CompileOptions getCompileOptions(const std::string &name, const CommandOptions &options) {
  check(object::ObjectFormat::get(options.triple).takeError());
  warnOfIdleOptions(options);
  tencast::Options own = normalize(options);
  if (needsPresentDevice(own.device))
    own.device = unwrap(findDevice(own.device));
  return {std::move(own), name, unwrap(Target::getVariants(options.triple, options.cpu)),
          getProgress(options), getObservers(options)};
}

void checkBundleOptions(llvm::StringRef path, tencast::Options options) {
  options.dims.clear();
  options.inputShapes.clear();
  check(withContext(path, checkDecidesNoCode(options)));
}

} // namespace tencast::api
