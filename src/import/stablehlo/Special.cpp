// Series and iterations for special functions.
#include "import/stablehlo/Special.h"

#include <numbers>

namespace tencast::stablehlo {

using namespace importer;

namespace {

using std::numbers::pi;

constexpr double notANumber = std::numeric_limits<double>::quiet_NaN();
/// B(2), B(4) and so on.
constexpr std::array bernoulli{1.0 / 6,  -1.0 / 30,     1.0 / 42, -1.0 / 30,
                               5.0 / 66, -691.0 / 2730, 7.0 / 6,  -3617.0 / 510};
/// From here on, the asymptotic series with those numbers are exact in float64.
constexpr int asymptoticFrom = 10;

Scalar toDouble(const Scalar &x) { return x.to(ElementType::Float64); }
Scalar withSign(const Scalar &x, const Scalar &sign) { return x.apply<math::CopySignOp>(sign); }
Scalar raise(const Scalar &x, const Scalar &y) { return x.apply<math::PowFOp>(y); }

/// The sum of `term(k) * x^k` for k below `count`.
Scalar sumSeries(const Scalar &x, int count, llvm::function_ref<Scalar(int)> term) {
  Scalar sum = term(count - 1);
  for (int k = count - 2; k >= 0; --k) {
    Scalar next = term(k);
    sum = x * sum + next;
  }
  return sum;
}

/// Calls `visit` for x, x + 1 and so on, with whether that is still below `asymptoticFrom`. Gives
/// the first that is not.
Scalar stepUp(Scalar x, llvm::function_ref<void(const Scalar &, const Scalar &)> visit) {
  for (int step = 0; step < asymptoticFrom; ++step) {
    Scalar isSmall = x < asymptoticFrom;
    visit(x, isSmall);
    x = select(isSmall, x + 1, x);
  }
  return x;
}

/// M. Giles, "Approximating the erfinv function": the coefficients for float32, lowest first.
Scalar estimateInverseErf(const Scalar &x, const Scalar &w) {
  constexpr std::array central{1.50140941,     0.246640727,    -0.00417768164,
                               -0.00125372503, 0.00021858087,  -4.39150654e-06,
                               -3.5233877e-06, 3.43273939e-07, 2.81022636e-08};
  constexpr std::array tail{2.83297682,    1.00167406,     0.00943887047,
                            -0.0076224613, 0.00573950773,  -0.00367342844,
                            0.00134934322, 0.000100950558, -0.000200214257};
  Scalar isCentral = w < 5;
  Scalar near = w - 2.5;
  return x * sumSeries(select(isCentral, near, sqrt(w) - 3), central.size(),
                       [&](int k) { return select(isCentral, x.constant(central[k]), tail[k]); });
}

/// Where the fields of a float32 or a float64 lie.
struct FloatFields {
  explicit FloatFields(ElementType type)
      : word(type == Float64 ? Int64 : Int32), fractionBits(type == Float64 ? 52 : 23),
        bias(type == Float64 ? 1023 : 127) {}

  ElementType word;
  int fractionBits;
  int bias;
};

} // namespace

Scalar raiseTwo(const Scalar &x) {
  auto [word, fractionBits, bias] = FloatFields(x.getType());
  // Each half of the power is then a normal number.
  Scalar bounded = clamp(x, 2 - 2 * bias, 2 * bias - 2);
  Scalar whole = roundEven(bounded);
  Scalar result = exp((bounded - whole) * std::numbers::ln2);
  Scalar power = whole.to(Int32);
  Scalar half = power >> 1;
  for (const Scalar &part : {half, power - half})
    result = result * ((part.to(word) + bias) << fractionBits).bitcast(x.getType());
  return result;
}

Scalar takeBinaryLogarithm(const Scalar &x) {
  auto [word, fractionBits, bias] = FloatFields(x.getType());
  Scalar bits = x.bitcast(word);
  Scalar field = bits >> fractionBits;
  Scalar isAboveDenormals = field > 0;
  Scalar nearest = (bits - x.constant(std::numbers::sqrt2 / 2).bitcast(word)) >> fractionBits;
  Scalar power = select(isAboveDenormals & (field <= 2 * bias), nearest, 0);
  Scalar rest = log((bits - (power << fractionBits)).bitcast(x.getType())) * std::numbers::log2e;
  return power.to(Int32).to(x.getType()) + rest;
}

Scalar cubeRoot(const Scalar &x) {
  Scalar root = withSign(raise(abs(x), 1.0 / 3), x);
  // A third is not exact, so this takes one step of Newton's.
  Scalar better = root + (x / (root * root) - root) / 3;
  return select(isNaN(better), root, better);
}

Scalar inverseErf(const Scalar &x) {
  Scalar w = -(-x * x).apply<math::Log1pOp>();
  Scalar size = abs(x);
  Scalar y = estimateInverseErf(size, w);
  if (x.getType() == ElementType::Float64) {
    // Past float32's range: a least-squares fit, within 6e-7 as the estimate is.
    constexpr std::array far{4.84990653,      1.01030061,     -0.000141221943,
                             -0.000215435509, 8.28727543e-05, -2.01748308e-05};
    y = select(w < 16, y,
               sumSeries(sqrt(w) - 5, far.size(), [&](int k) { return x.constant(far[k]); }));
    // One step of Halley's cubes that error. In the tail, only erfc shows it.
    Scalar inside = y.apply<math::ErfOp>() - size;
    Scalar error = select(size < 0.5, inside, (1 - size) - y.apply<math::ErfcOp>());
    Scalar newton = error * exp(y * y) / (2 * std::numbers::inv_sqrtpi);
    y = y - newton / (1 + y * newton);
  }
  return withSign(select(size == 1, infinity, y), x);
}

Scalar logGamma(const Scalar &argument) {
  Scalar x = toDouble(argument);
  Scalar reflects = x < 0;
  Scalar factors = x.constant(1);
  Scalar z = stepUp(select(reflects, 1 - x, x), [&](const Scalar &at, const Scalar &isSmall) {
    factors = select(isSmall, factors * at, factors);
  });
  Scalar series = sumSeries(1 / (z * z), bernoulli.size(),
                            [](int k) { return bernoulli[k] / ((2 * k + 2) * (2 * k + 1)); });
  Scalar y =
      (z - 0.5) * (log(z) - 1) + (std::log(2 * pi) / 2 - 0.5) + series / z - log(abs(factors));
  Scalar sine = abs((pi * (x - roundEven(x))).apply<math::SinOp>());
  y = select(reflects, std::log(pi) - log(sine) - y, y);
  y = select((x == 1) | (x == 2), 0, y);
  return select(abs(x) == infinity, infinity, y);
}

Scalar digamma(const Scalar &argument) {
  Scalar x = toDouble(argument);
  Scalar reflects = x < 0;
  Scalar inverses = x.constant(0);
  Scalar z = stepUp(select(reflects, 1 - x, x), [&](const Scalar &at, const Scalar &isSmall) {
    inverses = select(isSmall, inverses + 1 / at, inverses);
  });
  Scalar square = 1 / (z * z);
  Scalar series =
      sumSeries(square, bernoulli.size(), [](int k) { return bernoulli[k] / (2 * k + 2); });
  Scalar y = log(z) - 0.5 / z - series * square - inverses;
  y = select(reflects, y - pi / (pi * (x - roundEven(x))).apply<math::TanOp>(), y);
  return select((x <= 0) & (x == floor(x)), notANumber, y);
}

Scalar zeta(const Scalar &exponent, const Scalar &start) {
  Scalar s = toDouble(exponent);
  Scalar q = toDouble(start);
  // Euler and Maclaurin's formula.
  Scalar sum = q.constant(0);
  for (int k = 0; k < asymptoticFrom; ++k)
    sum = sum + raise(q + k, -s);
  Scalar z = q + asymptoticFrom;
  Scalar last = raise(z, -s);
  Scalar rest = z / (s - 1) + 0.5;
  Scalar factor = s / (2 * z);
  for (auto [index, number] : llvm::enumerate(bernoulli)) {
    double k = 2.0 * double(index) + 2;
    rest = rest + factor * number;
    factor = factor * (s + (k - 1)) * (s + k) / (z * z * ((k + 1) * (k + 2)));
  }
  sum = select(last == 0, sum, sum + last * rest);

  Scalar isPole = (q <= 0) & (q == floor(q));
  sum = select(isPole, select(s % 2 == 0, s.constant(infinity), notANumber), sum);
  sum = select((s < 1) | ((q <= 0) & (s != floor(s))), notANumber, sum);
  return select(s == 1, infinity, sum);
}

Scalar polygamma(const Scalar &order, const Scalar &x) {
  Scalar n = toDouble(order);
  Scalar factorial = exp(logGamma(n + 1));
  Scalar y = factorial * zeta(n + 1, x);
  y = select(n % 2 == 0, -y, y);
  y = select(n == 0, digamma(x), y);
  return select((n < 0) | (n != floor(n)), notANumber, y);
}

Scalar scaledBesselI1(const Scalar &argument) {
  // The two series both reach float64's precision here, in this many terms.
  constexpr double border = 20;
  constexpr int nearTerms = 40;
  constexpr int farTerms = 22;
  Scalar x = abs(toDouble(argument));
  Scalar quarterSquare = x * x / 4;
  Scalar near = x.constant(1);
  for (int k = nearTerms; k >= 1; --k)
    near = 1 + near * quarterSquare * (1.0 / (k * (k + 1)));
  Scalar inverse = 1 / (8 * x);
  Scalar far = x.constant(1);
  for (int k = farTerms; k >= 1; --k)
    far = 1 + far * inverse * (((2.0 * k - 1) * (2 * k - 1) - 4) / k);
  near = near * x / 2 * exp(-x);
  return withSign(select(x <= border, near, far / sqrt(2 * pi * x)), toDouble(argument));
}

} // namespace tencast::stablehlo
