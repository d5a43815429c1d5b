// Compares tensors, and measures how far rounding can move them.
#include "debug/Comparator.h"

#include "driver/CompilerContext.h"
#include "support/Literal.h"

#include <random>

namespace tencast::debug {
namespace {

constexpr double infinity = std::numeric_limits<double>::infinity();
/// Pairs of runs, whose disturbances are opposite: one of the two crosses a threshold that is near.
constexpr int minSamples = 4;
constexpr int maxSamples = 16;
/// Attention masks with -10,000 or less. Other outliers are this many times the median of a sample.
constexpr double leastMask = 9000;
constexpr double outlierFactor = 100;
constexpr int64_t scaleSamples = 4096;
/// Any result may be flushed to zero below float32's normal range.
constexpr double leastError = std::numeric_limits<float>::min();
/// An interpretation that computes this many elements takes about a second.
constexpr int64_t largeWork = 1 << 23;

bool isFloat(const HostTensor &tensor) { return getInfo(tensor.type).kind == ElementKind::Float; }

/// For float32, 64 units in the last place, which is about what Winograd's method errs by. For the
/// 16-bit types, one. Narrower ones are only ever rounded from these.
double getDisturbance(ElementType type) {
  if (type == ElementType::Float32 || type == ElementType::Float64)
    return 0x1p-17;
  return type == ElementType::Float16 ? 0x1p-10 : type == ElementType::BFloat16 ? 0x1p-7 : 0;
}

/// Between a half and two, in either direction. Two equal values then seldom move alike.
double getShare(std::minstd_rand &random) {
  double share = std::uniform_real_distribution(-1.5, 1.5)(random);
  return share + std::copysign(0.5, share);
}

/// Whole numbers stay, since the work on them is exact.
void disturb(HostTensor &tensor, std::minstd_rand &random, double sign) {
  double step = sign * getDisturbance(tensor.type);
  std::optional<HostTensor> copy =
      step == 0 ? std::nullopt : llvm::expectedToOptional(tensor.copy());
  if (!copy)
    return;
  for (int64_t i = 0, count = tensor.getElementCount(); i < count; ++i)
    if (double value = loadNumber(tensor, i); value != std::floor(value))
      storeFloat(*copy, i, value * (1 + step * getShare(random)));
  tensor = *copy;
}

/// Infinite if only one of them is finite, or is a NaN.
double getDistance(const HostTensor &lhs, const HostTensor &rhs, int64_t index) {
  double a = loadNumber(lhs, index);
  double b = loadNumber(rhs, index);
  if (!isFloat(lhs)) {
    int64_t width = getInfo(lhs.type).bytes;
    bool isEqual =
        std::memcmp(lhs.data.get() + index * width, rhs.data.get() + index * width, width) == 0;
    return isEqual || (a == b && width < 8) ? 0 : std::max(std::abs(a - b), 1.0);
  }
  if (a == b || (std::isnan(a) && std::isnan(b)))
    return 0;
  return std::isfinite(a - b) ? std::abs(a - b) : infinity;
}

/// The largest magnitude among the ordinary elements. An outlier must not excuse the others'
/// errors.
double getScale(const HostTensor &tensor) {
  int64_t count = tensor.getElementCount();
  std::vector<double> sample;
  // An odd step does not stay in one column.
  for (int64_t i = 0; i < count; i += count / scaleSamples | 1)
    if (double size = std::abs(loadNumber(tensor, i)); size > 0 && size < leastMask)
      sample.push_back(size);
  std::ranges::sort(sample);
  double limit =
      std::min(leastMask, sample.empty() ? infinity : outlierFactor * sample[sample.size() / 2]);
  double scale = 0;
  for (int64_t i = 0; i < count; ++i)
    if (double size = std::abs(loadNumber(tensor, i)); size < limit)
      scale = std::max(scale, size);
  return scale;
}

/// How far the ordinary elements have moved, on average.
double getTypicalSpread(ArrayRef<float> spread, const HostTensor &tensor, double scale) {
  double sum = 0;
  for (auto [index, distance] : llvm::enumerate(spread))
    if (std::isfinite(distance) && std::abs(loadNumber(tensor, int64_t(index))) <= scale)
      sum += distance;
  return sum / double(std::max<size_t>(spread.size(), 1));
}

std::string formatType(const HostTensor &tensor) {
  return llvm::formatv("{0} [{1}]", getInfo(tensor.type).name, llvm::iterator_range(tensor.shape));
}

} // namespace

bool haveSameBits(const HostTensor &lhs, const HostTensor &rhs) {
  return lhs.shape == rhs.shape && StringRef(lhs.data.get(), lhs.getByteSize()) ==
                                       StringRef(rhs.data.get(), rhs.getByteSize());
}

bool hasNaN(const HostTensor &tensor) {
  return isFloat(tensor) && llvm::any_of(llvm::seq(tensor.getElementCount()), [&](int64_t index) {
           return std::isnan(loadNumber(tensor, index));
         });
}

Expected<Comparator> Comparator::create(Run run, Tensors inputs, std::vector<std::string> names,
                                        Tolerance tolerance) {
  Comparator comparator;
  TENCAST_TRY(comparator.reference, run(inputs, [&](Value, HostTensor &made) {
                comparator.work += made.getElementCount();
              }));
  comparator.run = std::move(run);
  comparator.inputs = std::move(inputs);
  comparator.names = std::move(names);
  comparator.tolerance = tolerance;
  comparator.spreads.resize(comparator.reference.size());
  return comparator;
}

std::vector<std::string> Comparator::getNames(const Signature &signature) {
  std::vector<std::string> names;
  names.reserve(signature.outputs.size());
  for (const Placeholder &output : signature.outputs)
    names.push_back("output '" + output.name + "'");
  return names;
}

Expected<Comparator> Comparator::create(const Workload &workload, Tolerance tolerance) {
  struct Imported {
    driver::CompilerContext context;
    driver::Module module;
  };
  auto imported = std::make_shared<Imported>();
  TENCAST_TRY(imported->module,
              driver::import(imported->context, workload.source, workload.importOptions));
  auto run = [imported](ArrayRef<HostTensor> given, interpreter::Visitor visit) {
    return interpreter::run(imported->module->lookupSymbol<mlir::func::FuncOp>("main"), given,
                            visit);
  };
  return create(run, workload.inputs, getNames(workload.signature), tolerance);
}

void Comparator::sample() {
  std::minstd_rand random(1 + sampleCount / 2);
  double sign = sampleCount++ % 2 == 0 ? 1 : -1;
  Tensors disturbed = inputs;
  for (HostTensor &input : disturbed)
    disturb(input, random, sign);
  // A disturbed run that fails a check of the model's shows nothing.
  Tensors results = llvm::expectedToOptional(run(disturbed, [&](Value, HostTensor &made) {
                      disturb(made, random, sign);
                    })).value_or(Tensors());
  for (auto [result, plain, spread] : llvm::zip(results, reference, spreads)) {
    spread.resize(plain.getElementCount());
    for (auto [index, distance] : llvm::enumerate(spread))
      distance = std::max<float>(
          distance, result.shape == plain.shape ? getDistance(result, plain, index) : infinity);
  }
}

Comparison Comparator::compare(size_t result, const HostTensor &actual,
                               const HostTensor &expected) {
  if (actual.type != expected.type || actual.shape != expected.shape)
    return {infinity, llvm::formatv("{0} is {1}, not {2}", names[result], formatType(actual),
                                    formatType(expected))};
  if (haveSameBits(actual, expected))
    return {};
  double scale = getScale(expected);
  // A 16-bit float errs by more than any usual share.
  double share = std::max(tolerance.share,
                          getInfo(actual.type).bytes == 2 ? 2 * getDisturbance(actual.type) : 0);
  auto getMagnitude = [&](int64_t index) {
    double own = std::abs(loadNumber(expected, index));
    return std::max({scale, std::isfinite(own) ? own : 0, leastError / share});
  };
  auto getError = [&](int64_t index) {
    return getDistance(actual, expected, index) /
           std::max(getMagnitude(index), isFloat(actual) ? 0.0 : 1.0);
  };
  Comparison outcome;
  std::vector<int64_t> suspects;
  for (int64_t i = 0, count = actual.getElementCount(); i < count; ++i) {
    if (double error = getError(i); error > (isFloat(actual) ? share : 0))
      suspects.push_back(i);
    else
      outcome.error = std::max(outcome.error, error);
  }

  auto isGross = [&](int64_t index) { return getError(index) > tolerance.grossFactor * share; };
  bool isTrusted = work > largeWork && isFloat(actual) && llvm::any_of(suspects, isGross);
  const std::vector<float> &spread = spreads[result];
  for (size_t atFirst = suspects.size(); !suspects.empty() && !isTrusted; sample()) {
    if (std::ssize(spread) == actual.getElementCount()) {
      double typical = getTypicalSpread(spread, expected, scale);
      std::erase_if(suspects, [&](int64_t index) {
        return isFloat(actual) ? getDistance(actual, expected, index) <=
                                     share * getMagnitude(index) + 2 * (spread[index] + typical)
                               : spread[index] > 0;
      });
    }
    // More runs are worth their time while each pair clears half of what is left.
    bool isClearing = sampleCount < maxSamples && suspects.size() << sampleCount / 2 <= atFirst;
    if (suspects.empty() || (sampleCount >= minSamples && !isClearing))
      break;
  }
  if (suspects.empty())
    return outcome;

  int64_t worst = std::ranges::max(suspects, {}, getError);
  outcome.error = getError(worst);
  outcome.isNaN = std::isnan(loadNumber(actual, worst));
  Exprs position = delinearize(worst, Exprs(actual.shape.begin(), actual.shape.end()));
  std::string size = std::isfinite(outcome.error)
                         ? llvm::formatv(", with an error of up to {0:E1}", outcome.error).str()
                         : "";
  outcome.difference = llvm::formatv(
      "{0} ({1}) differs in {2} of {3} elements{4}: at [{5}] it is {6}, not {7}", names[result],
      formatType(actual), suspects.size(), actual.getElementCount(), size,
      llvm::iterator_range(position), formatElement(actual, worst), formatElement(expected, worst));
  return outcome;
}

Comparison Comparator::compare(ArrayRef<HostTensor> actual, ArrayRef<HostTensor> expected) {
  Comparison all;
  for (auto [result, got, wanted] : llvm::enumerate(actual, expected)) {
    if (!wanted.data && wanted.getElementCount() > 0)
      continue;
    Comparison one = compare(result, got, wanted);
    if (!one.agrees())
      return one;
    all.error = std::max(all.error, one.error);
  }
  return all;
}

} // namespace tencast::debug
