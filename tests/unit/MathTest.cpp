// The inlined math functions: their errors against the C library, their agreement with the
// interpreter where results are exact, and that no target calls a library for them.
#include "Compiled.h"
#include "interpreter/Scalar.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>

namespace tencast::test {
namespace {

using interpreter::Bits;

/// One op, with the types of its operands and of its result.
struct Case {
  std::string op;
  std::string in;
  std::string out = in;
  int operands = 1;

  std::string write(const std::string &inType, const std::string &outType) const {
    return llvm::formatv("{0} %x{1} : {2}{3}", op, operands == 2 ? ", %y" : "", inType,
                         in == out ? "" : " to " + outType);
  }

  /// A function `name(x, y, result, count)` that applies the op, on vectors if `lanes` is not 0.
  std::string writeLoop(const std::string &name, int lanes) const {
    auto spread = [&](const std::string &type) {
      return lanes == 0 ? type : llvm::formatv("vector<{0}x{1}>", lanes, type).str();
    };
    return llvm::formatv(R"(
      llvm.func @{0}(%xs: !llvm.ptr, %ys: !llvm.ptr, %results: !llvm.ptr, %count: i64) {{
        %zero = arith.constant 0 : i64
        %step = arith.constant {1} : i64
        scf.for %i = %zero to %count step %step : i64 {{
          %px = llvm.getelementptr %xs[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {2}
          %py = llvm.getelementptr %ys[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {2}
          %pr = llvm.getelementptr %results[%i] : (!llvm.ptr, i64) -> !llvm.ptr, {3}
          %x = llvm.load %px {{alignment = 1} : !llvm.ptr -> {4}
          %y = llvm.load %py {{alignment = 1} : !llvm.ptr -> {4}
          %r = {6}
          llvm.store %r, %pr {{alignment = 1} : {5}, !llvm.ptr
        }
        llvm.return
      })",
                         name, std::max(lanes, 1), in, out, spread(in), spread(out),
                         write(spread(in), spread(out)));
  }
};

using Loop = void(const void *, const void *, void *, int64_t);
constexpr int testLanes = 8;

/// This CPU, and the oldest of its kind: on x86, that has no FMA, rounding or f16 conversions.
std::vector<Target> getRunnableTargets() {
  const Target &host = Target::getHost();
  bool isX86 = StringRef(host.triple).starts_with("x86_64");
  return {host, orThrow(Target::get("", isX86 ? "x86-64" : "generic"))};
}

template <typename Real>
std::vector<Real> getSpecialValues() {
  using Limits = std::numeric_limits<Real>;
  std::vector<Real> values;
  for (Real value : std::initializer_list<Real>{0,
                                                0.5,
                                                1,
                                                1.5,
                                                2,
                                                2.5,
                                                3,
                                                10,
                                                65504,
                                                65520,
                                                1 / Limits::epsilon(),
                                                2 / Limits::epsilon(),
                                                std::numbers::pi_v<Real>,
                                                std::numbers::pi_v<Real> / 2,
                                                std::log(Limits::max()),
                                                std::log(Limits::denorm_min()),
                                                Limits::min(),
                                                Limits::max(),
                                                Limits::infinity(),
                                                Limits::quiet_NaN()})
    for (Real near : {value, std::nextafter(value, Real(0)), std::nextafter(value, 2 * value + 1)})
      values.insert(values.end(), {near, -near});
  // The floats that are nearest to a multiple of pi / 2.
  values.push_back(sizeof(Real) == 4 ? 16367173 * 0x1p72 : Real(6381956970095103 * 0x1p797));
  return values;
}

template <typename Real>
struct Samples {
  std::vector<Real> x;
  std::vector<Real> y;

  void add(Real first, Real second) {
    x.push_back(first);
    y.push_back(second);
  }
};

/// All pairs of special values, a strided sweep of all bit patterns, and ordinary sizes densely.
template <typename Real>
Samples<Real> getSamples() {
  using Word = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  constexpr Word count = 40'009;
  Samples<Real> samples;
  for (Real x : getSpecialValues<Real>())
    for (Real y : getSpecialValues<Real>())
      samples.add(x, y);
  std::mt19937_64 random(1); // NOLINT(bugprone-random-generator-seed): a test must repeat.
  auto uniform = [&](double limit) {
    return std::uniform_real_distribution<double>(-limit, limit)(random);
  };
  double largestLog = std::log(std::numeric_limits<Real>::max());
  for (Word i = 0; i < count; ++i) {
    samples.add(std::bit_cast<Real>(Word(i * (~Word(0) / count))),
                i % 2 == 0 ? std::bit_cast<Real>(Word(random())) : Real(uniform(2)));
    // The second operand takes a power anywhere in its range, with whole exponents among them.
    Real x = uniform(std::exp2(uniform(5.5) + 4.5));
    Real y = uniform(1.1 * largestLog) / std::log(std::abs(x));
    samples.add(x, x < 0 ? std::round(y) : y);
  }
  samples.x.resize(llvm::alignTo(samples.x.size(), testLanes));
  samples.y.resize(samples.x.size());
  return samples;
}

/// The error in units of the last place; infinite for a wrong NaN, infinity or sign.
template <typename Real>
double measureError(Real actual, long double exact) {
  using Limits = std::numeric_limits<Real>;
  auto rounded = static_cast<Real>(exact);
  if (std::isnan(exact) || std::isnan(actual))
    return std::isnan(exact) == std::isnan(actual) ? 0 : INFINITY;
  if (std::signbit(actual) != std::signbit(rounded))
    return INFINITY;
  if (std::isinf(rounded) || std::isinf(actual) || exact == 0)
    return actual == rounded ? 0 : INFINITY;
  int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(actual - exact), Limits::digits - 1 - exponent));
}

using Wide = long double;

struct Function {
  const char *op;
  Wide (*unary)(Wide);
  double f32Bound;
  double f64Bound;
  Wide (*binary)(Wide, Wide) = nullptr;
};

/// The bounds are those of docs/numerics.md.
const Function functions[] = {
    {"math.exp", expl, 3, 3},
    {"math.expm1", expm1l, 3, 3},
    {"math.log", logl, 1, 1},
    {"math.log1p", log1pl, 2, 2},
    {"math.powf", nullptr, 1, 50, powl},
    {"math.rsqrt", [](Wide x) { return 1 / sqrtl(x); }, 2, 2},
    {"math.erf", erfl, 6, 3},
    {"math.erfc", erfcl, 8, 8},
    {"math.sinh", sinhl, 3, 3},
    {"math.cosh", coshl, 3, 3},
    {"math.tanh", tanhl, 7, 4},
    {"math.asinh", asinhl, 3, 3},
    {"math.acosh", acoshl, 3, 3},
    {"math.atanh", atanhl, 3, 3},
    {"math.sin", sinl, 2, 5},
    {"math.cos", cosl, 2, 5},
    {"math.tan", tanl, 4, 7},
    {"math.asin", asinl, 4, 4},
    {"math.acos", acosl, 4, 4},
    {"math.atan", atanl, 3, 3},
    {"math.floor", floorl, 0, 0},
    {"math.ceil", ceill, 0, 0},
    {"math.trunc", truncl, 0, 0},
    {"math.round", roundl, 0, 0},
    {"math.roundeven", nearbyintl, 0, 0},
    {"arith.remf", nullptr, 0, 0, fmodl},
};

Case getCase(const Function &function, const std::string &type) {
  return {.op = function.op, .in = type, .operands = function.binary ? 2 : 1};
}

template <typename Real>
void checkAccuracy(const Function &function, const std::string &type, double bound) {
  static const Samples<Real> samples = getSamples<Real>();
  std::vector<Wide> exact;
  for (auto [x, y] : llvm::zip(samples.x, samples.y))
    exact.push_back(function.binary ? function.binary(x, y) : function.unary(x));

  Case op = getCase(function, type);
  for (const Target &target : getRunnableTargets()) {
    Compiled code(op.writeLoop("vector", testLanes) + op.writeLoop("scalar", 0), target);
    std::vector<Real> results(exact.size());
    std::vector<Real> scalarResults(exact.size());
    code.get<Loop>("vector")(samples.x.data(), samples.y.data(), results.data(), exact.size());
    code.get<Loop>("scalar")(samples.x.data(), samples.y.data(), scalarResults.data(),
                             exact.size());
    double largest = 0;
    size_t worst = 0;
    for (size_t i = 0; i < exact.size(); ++i) {
      ASSERT_TRUE(results[i] == scalarResults[i] ||
                  (std::isnan(results[i]) && std::isnan(scalarResults[i])));
      if (double error = measureError(results[i], exact[i]); error > largest) {
        largest = error;
        worst = i;
      }
    }
    testing::Test::RecordProperty(target.cpu, std::to_string(largest));
    EXPECT_LE(largest, bound) << std::hexfloat << "on " << target.cpu << " for " << samples.x[worst]
                              << ", " << samples.y[worst] << ": " << results[worst];
  }
}

class MathAccuracy : public testing::TestWithParam<Function> {};

TEST_P(MathAccuracy, Float32) { checkAccuracy<float>(GetParam(), "f32", GetParam().f32Bound); }
TEST_P(MathAccuracy, Float64) { checkAccuracy<double>(GetParam(), "f64", GetParam().f64Bound); }

INSTANTIATE_TEST_SUITE_P(, MathAccuracy, testing::ValuesIn(functions), [](const auto &info) {
  return StringRef(info.param.op).split('.').second.str();
});

/// The floats on each side of multiples of pi / 2, up to and past where the reduction changes.
template <typename Real>
void checkNearQuarterTurns(const Function &function, const std::string &type, double bound) {
  std::vector<Real> x;
  for (int turns = 1; turns < 700'000; turns += 1 + (turns / 20'000)) {
    auto near = Real(turns * std::numbers::pi_v<Wide> / 2);
    x.insert(x.end(), {near, -std::nextafter(near, Real(0))});
  }
  x.resize(llvm::alignTo(x.size(), testLanes));
  for (const Target &target : getRunnableTargets()) {
    Compiled code(getCase(function, type).writeLoop("f", testLanes), target);
    std::vector<Real> results(x.size());
    code.get<Loop>("f")(x.data(), x.data(), results.data(), x.size());
    for (auto [input, result] : llvm::zip(x, results))
      ASSERT_LE(measureError(result, function.unary(input)), bound)
          << std::hexfloat << function.op << " on " << target.cpu << " of " << input;
  }
}

TEST(Math, ReducesAnglesNearQuarterTurns) {
  for (const Function &function : functions) {
    if (!llvm::is_contained<StringRef>({"math.sin", "math.cos", "math.tan"}, function.op))
      continue;
    checkNearQuarterTurns<float>(function, "f32", function.f32Bound);
    checkNearQuarterTurns<double>(function, "f64", function.f64Bound);
  }
}

TEST(Math, SaturatesExactly) {
  std::vector<float> x(100'000);
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = 3 + (static_cast<float>(i) / 10'000);
  for (const Target &target : getRunnableTargets()) {
    for (const char *op : {"math.tanh", "math.erf"}) {
      Compiled code(Case{op, "f32"}.writeLoop("f", testLanes), target);
      std::vector<float> results(x.size());
      code.get<Loop>("f")(x.data(), x.data(), results.data(), x.size());
      for (auto [input, result] : llvm::zip(x, results))
        ASSERT_TRUE(input < 9.1 ? result <= 1 : result == 1) << op << " of " << input;
    }
  }
}

/// The ops that have one right result, which the expansions must give bit for bit.
std::vector<Case> getExactCases() {
  std::vector<Case> cases;
  for (const char *half : {"f16", "bf16"}) {
    for (const char *wide : {"f32", "f64"})
      cases.insert(cases.end(), {{"arith.extf", half, wide}, {"arith.truncf", wide, half}});
    for (const char *integer : {"i8", "i32", "i64"})
      cases.insert(cases.end(), {{"arith.sitofp", integer, half}, {"arith.uitofp", integer, half}});
    for (const char *op : {"arith.negf", "math.absf", "math.sqrt", "math.floor", "math.round"})
      cases.push_back({op, half});
    for (const char *op :
         {"arith.addf", "arith.subf", "arith.mulf", "arith.divf", "arith.remf", "math.copysign"})
      cases.push_back({op, half, half, 2});
  }
  for (const char *type : {"f16", "bf16", "f32", "f64"})
    for (const char *op : {"arith.maximumf", "arith.minimumf", "arith.maxnumf", "arith.minnumf"})
      cases.push_back({op, type, type, 2});
  for (const char *type : {"i8", "i64"})
    cases.push_back({"math.ipowi", type, type, 2});
  return cases;
}

/// Random bits whose tail is often empty or nearly so, which makes ties, zeros and infinities.
std::vector<char> getAwkwardBits(size_t count, unsigned width, std::mt19937_64 &random) {
  std::vector<char> bytes(count * width / 8);
  for (size_t i = 0; i < count; ++i) {
    Bits bits = (random() & (~Bits(0) << (random() % width))) + (random() % 3) - 1;
    std::memcpy(&bytes[i * width / 8], &bits, width / 8);
  }
  return bytes;
}

Bits loadBits(const std::vector<char> &bytes, size_t index, Type type) {
  Bits bits = 0;
  std::memcpy(&bits, &bytes[index * graph::getByteWidth(type)], graph::getByteWidth(type));
  return bits;
}

bool isNaN(Bits bits, Type type) {
  auto real = dyn_cast<mlir::FloatType>(type);
  return real &&
         llvm::APFloat(real.getFloatSemantics(), llvm::APInt(real.getWidth(), bits)).isNaN();
}

void checkAgainstInterpreter(const Case &op, mlir::MLIRContext &context, const Target &target) {
  auto module = mlir::parseSourceString<mlir::ModuleOp>(
      llvm::formatv("func.func @f(%x: {0}, %y: {0}) {{ %r = {1} \n return }", op.in,
                    op.write(op.in, op.out))
          .str(),
      &context);
  Operation &scalar = cast<mlir::func::FuncOp>(module->front()).front().front();
  interpreter::ScalarFunction meaning = interpreter::decodeScalar(scalar.getResult(0));
  Type in = scalar.getOperand(0).getType();
  Type out = scalar.getResult(0).getType();

  constexpr size_t count = 1 << 14;
  std::mt19937_64 random(1); // NOLINT(bugprone-random-generator-seed): a test must repeat.
  std::vector<char> x = getAwkwardBits(count, in.getIntOrFloatBitWidth(), random);
  std::vector<char> y = getAwkwardBits(count, in.getIntOrFloatBitWidth(), random);
  std::vector<char> results(count * graph::getByteWidth(out));
  Compiled code(op.writeLoop("f", testLanes), target);
  code.get<Loop>("f")(x.data(), y.data(), results.data(), count);
  for (size_t i = 0; i < count; ++i) {
    Bits expected = meaning(loadBits(x, i, in), loadBits(y, i, in), 0);
    Bits actual = loadBits(results, i, out);
    ASSERT_TRUE(actual == expected || (isNaN(actual, out) && isNaN(expected, out)))
        << std::hex << op.write(op.in, op.out) << " on " << target.cpu << " of "
        << loadBits(x, i, in) << ", " << loadBits(y, i, in) << " gives " << actual << ", not "
        << expected;
  }
}

TEST(Math, ExactOpsAgreeWithTheInterpreter) {
  mlir::MLIRContext context;
  context.loadDialect<arith::ArithDialect, math::MathDialect, mlir::func::FuncDialect>();
  for (const Target &target : getRunnableTargets())
    for (const Case &op : getExactCases())
      checkAgainstInterpreter(op, context, target);
}

TEST(Math, HalvesPassThroughConstantsLoopsAndReductions) {
  for (const Target &target : getRunnableTargets()) {
    for (const char *half : {"f16", "bf16"}) {
      Compiled code(llvm::formatv(R"(
        llvm.func @f(%count: i64) -> f32 {{
          %zero = arith.constant 0 : i64
          %one = arith.constant 1 : i64
          %start = arith.constant dense<[1.0, 2.0, 3.0, -4.0]> : vector<4x{0}>
          %scalar = arith.constant 2.0 : {0}
          %two = vector.broadcast %scalar : {0} to vector<4x{0}>
          %end = scf.for %i = %zero to %count step %one iter_args(%x = %start) -> vector<4x{0}> : i64 {{
            %next = vector.fma %x, %two, %two : vector<4x{0}>
            %above = arith.cmpf ogt, %next, %two : vector<4x{0}>
            %kept = arith.select %above, %next, %two : vector<4xi1>, vector<4x{0}>
            scf.yield %kept : vector<4x{0}>
          }
          %sum = vector.reduction <add>, %end : vector<4x{0}> into {0}
          %wide = arith.extf %sum : {0} to f32
          llvm.return %wide : f32
        })",
                                  half)
                        .str(),
                    target);
      EXPECT_EQ(code.get<float(int64_t)>("f")(2), 10 + 14 + 18 + 6) << half << " on " << target.cpu;
    }
  }
}

class MathSymbols : public testing::TestWithParam<const char *> {};

TEST_P(MathSymbols, NoLibraryIsCalled) {
  std::vector<Case> cases = getExactCases();
  for (const char *type : {"f16", "bf16", "f32", "f64"}) {
    for (const Function &function : functions)
      cases.push_back(getCase(function, type));
    cases.insert(cases.end(), {{"math.fma %x,", type, type, 2},
                               {"math.sqrt", type},
                               {"arith.fptosi", type, "i64"},
                               {"arith.fptoui", type, "i64"},
                               {"arith.uitofp", "i64", type}});
  }
  // The emitters write these as comparisons.
  std::erase_if(cases, [](const Case &op) { return op.op.ends_with("imumf"); });
  auto [cpu, triple] = StringRef(GetParam()).split(' ');
  Target target = orThrow(Target::get(triple, cpu));
  std::string text;
  for (auto [index, op] : llvm::enumerate(cases))
    text += op.writeLoop("scalar" + std::to_string(index), 0) +
            op.writeLoop("vector" + std::to_string(index), target.vectorBytes / 4);
  EXPECT_EQ(getMessage(compileText(text, target)), "");
}

INSTANTIATE_TEST_SUITE_P(, MathSymbols,
                         testing::Values("x86-64", "x86-64-v3", "x86-64-v4", "cortex-a53",
                                         "sifive-u74 riscv64-linux-gnu",
                                         "cortex-m4 arm-none-eabihf", "cortex-m0 arm-none-eabi"));

} // namespace
} // namespace tencast::test
