// Expressions: that simplification keeps values, and finds what the emitters rely on.
#include "expr/Expr.h"

#include "llvm/Support/MathExtras.h"

#include <gtest/gtest.h>

#include <functional>
#include <random>

namespace tencast {
namespace {

const Expr seq = Expr::symbol("seq");
const Expr batch = Expr::symbol("batch");

TEST(Expr, UndoesAReshape) {
  Exprs shape{batch, seq + 1, 12, 32};
  Exprs position = getIndices(shape);
  EXPECT_EQ(delinearize(getOffset(position, getDenseStrides(shape)), shape), position);

  Expr flat = Expr::index(0, product(shape));
  EXPECT_EQ(getOffset(delinearize(flat, shape), getDenseStrides(shape)).str(), flat.str());
}

TEST(Expr, SeesThroughAPackedLayout) {
  Expr panel = Expr::index(0, 6);
  Expr lane = Expr::index(1, 16);
  Expr column = panel * 64 + lane + 48;
  EXPECT_EQ(floorDiv(column, 32), panel * 2 + 1);
  EXPECT_EQ(mod(column, 32), lane + 16);
  EXPECT_EQ(mod(column, 32).getStride(1), Expr(1));
  EXPECT_EQ(mod(column, 24).getStride(1), std::nullopt);
}

TEST(Expr, ProvesSymbolicBounds) {
  Expr pooled = Expr::index(0, floorDiv(seq - 3, 2) + 1);
  EXPECT_TRUE(provablyLess(pooled * 2 + 2, seq));
  EXPECT_FALSE(provablyLess(pooled * 2 + 3, seq));
  EXPECT_EQ(minimum(seq, std::numeric_limits<int64_t>::max()), seq);
}

TEST(Expr, ProvesNothingByOverflow) {
  Expr rows = (floorDiv(seq + 29, 1152192) + 1) * 197;
  Expr task = Expr::index(0, ceilDiv(rows, 6001));
  EXPECT_FALSE((rows - task * 6001 - 6001).isNonNegative());
}

TEST(Expr, ReportsBadTextAndOverflow) {
  for (const char *text : {"", "1 +", "mod(1)", "'open", "i0", "a b", "(a", "()"})
    EXPECT_TRUE(llvm::errorToBool(Expr::parse(text).takeError())) << text;
  Expr odd = Expr::symbol("it's x:0", {0, 9}) - Expr::symbol("i0");
  EXPECT_EQ(llvm::cantFail(Expr::parse(odd.str())), odd);
  DimValues dims{{"seq", int64_t(1) << 30}};
  EXPECT_TRUE(llvm::errorToBool((seq * seq * seq).evaluate(dims).takeError()));
  EXPECT_TRUE(llvm::errorToBool(batch.evaluate(dims).takeError()));
}

/// An expression, beside its meaning computed with no simplification.
struct Sample {
  Expr expr;
  std::function<int64_t(const std::array<int64_t, 4> &)> value; ///< Of seq, i0, i1 and i2.
};

Sample makeSample(std::mt19937 &random, int depth) {
  auto pick = [&](int64_t count) { return int64_t(random() % count); };
  if (depth == 0) {
    Exprs variables{seq, Expr::index(0, seq), Expr::index(1, 4), Expr::index(2, seq * 2 + 1)};
    int64_t which = pick(4);
    int64_t scale = pick(10) - 1;
    int64_t shift = pick(2) * (pick(9) - 4);
    return {variables[which] * scale + shift, [=](auto &at) { return at[which] * scale + shift; }};
  }
  Sample a = makeSample(random, depth - 1);
  Sample b = makeSample(random, int(pick(depth)));
  int64_t scale = pick(3) == 0 ? pick(2) + 1 : 0;
  int64_t shift = scale == 0 ? pick(16) + 1 : pick(2);
  Expr divisor = seq * scale + shift;
  auto by = [=](auto &at) { return at[0] * scale + shift; };
  switch (pick(7)) {
  case 0:
    return {a.expr + b.expr, [=](auto &at) { return a.value(at) + b.value(at); }};
  case 1:
    return {a.expr * divisor + b.expr,
            [=](auto &at) { return a.value(at) * by(at) + b.value(at); }};
  case 2:
    return {a.expr - b.expr, [=](auto &at) { return a.value(at) - b.value(at); }};
  case 3:
    return {floorDiv(a.expr, divisor),
            [=](auto &at) { return llvm::divideFloorSigned(a.value(at), by(at)); }};
  case 4:
    return {mod(a.expr, divisor), [=](auto &at) { return llvm::mod(a.value(at), by(at)); }};
  case 5:
    return {minimum(a.expr, b.expr), [=](auto &at) { return std::min(a.value(at), b.value(at)); }};
  default:
    return {maximum(a.expr, b.expr), [=](auto &at) { return std::max(a.value(at), b.value(at)); }};
  }
}

TEST(Expr, RandomExpressionsKeepTheirValuesAndBounds) {
  std::mt19937 random(1); // NOLINT(bugprone-random-generator-seed): failures must repeat.
  for (int round = 0; round < 3000; ++round) {
    Sample sample = makeSample(random, 3);
    Expr reread = llvm::cantFail(Expr::parse(sample.expr.str()));
    Interval range = sample.expr.getRange();
    bool nonNegative = sample.expr.isNonNegative();
    for (int point = 0; point < 40; ++point) {
      auto length = int64_t(random() % 7 + 1);
      std::array<int64_t, 4> at = {length, int64_t(random() % length), int64_t(random() % 4),
                                   int64_t(random() % (2 * length + 1))};
      auto variable = [&](const Atom &atom) { return at[atom.name.empty() ? atom.id + 1 : 0]; };
      int64_t expected = sample.value(at);
      ASSERT_EQ(sample.expr.evaluate(variable), expected) << sample.expr.str();
      ASSERT_EQ(reread.evaluate(variable), expected) << sample.expr.str();
      ASSERT_TRUE(range.min <= expected && expected <= range.max) << sample.expr.str();
      ASSERT_TRUE(!nonNegative || expected >= 0) << sample.expr.str();
    }
  }
}

} // namespace
} // namespace tencast
