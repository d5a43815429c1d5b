// Emits what only a run can tell: computed sizes, loops and random keys.
#include "import/Bits.h"
#include "import/TensorBuilder.h"
#include "import/Unrounded.h"

#include <bit>

namespace tencast::importer {
namespace {

constexpr auto int64 = ElementType::Int64;

/// Builds a loop. It first assumes that little changes between iterations, and imports the body
/// again whenever that turns out wrong.
class LoopBuilder : LoopForm {
public:
  LoopBuilder(TensorBuilder &e, StringRef name, const Expr &limit, const Tensor &condition,
              ArrayRef<Tensor> initial)
      : e(e), context(e.getContext()), name(name), limit(limit), initial(initial),
        carriedCount(initial.size()), outerDims(context.computed.size()),
        condition(condition ? e.reshape(condition, {}) : condition),
        notes(context.notes->enter(name)) {
    isConditional = condition && !isTrue(condition);
    for (Tensor &tensor : this->initial)
      tensor = toCarried(tensor);
  }

  Expected<Tensors> build(TensorBuilder::LoopBody body) {
    if (notes.isWeary() && notes.form)
      recall(*notes.form);
    for (;; notes.countRetry()) {
      addPiles();
      mlir::Region region;
      mlir::Block &block = region.emplaceBlock();
      Expected<bool> isFinal = context.emitInto(block, [&] {
        return notes.attempt(context.notes, [&] { return attempt(block, body); });
      });
      if (isFinal && *isFinal) {
        notes.form = static_cast<LoopForm &>(*this);
        return finish(region);
      }
      context.computed.truncate(outerDims);
      TENCAST_CHECK(isFinal.takeError());
    }
  }

private:
  Tensor toCarried(const Tensor &tensor) {
    return context.defersRounding ? holdUnrounded(context.builder, tensor) : tensor;
  }

  /// What a slice that is carried starts as.
  void addPiles() {
    for (const auto &[type, rank] : llvm::drop_begin(piles, initial.size() - carriedCount))
      initial.push_back(toCarried(e.fill(Exprs(rank, 0), type, 0)));
  }

  /// Starts from the form that an earlier import found. The attempts still check all of it.
  void recall(const LoopForm &form) {
    isConditional |= condition && form.isConditional;
    piled = form.piled;
    piles = form.piles;
    addPiles();
    SmallVector<std::pair<size_t, Expr>> starts;
    for (auto [tensor, axis, dim] : form.varying) {
      if (tensor >= initial.size() || axis >= initial[tensor].getRank())
        continue;
      std::pair start(dim, initial[tensor].getExtent(axis));
      varying.push_back({tensor, axis, size_t(llvm::find(starts, start) - starts.begin())});
      if (varying.back().dim == starts.size()) {
        starts.push_back(start);
        bounds.push_back(clampSize(start.second) <= form.bounds[dim] ? form.bounds[dim]
                                                                     : Expr::unboundedDim);
      }
    }
  }

  /// Forgets recalled piles that do not fit the slices. Says whether they all do.
  bool checkPiles(ArrayRef<Tensor> slices) {
    bool fit = llvm::all_of(llvm::zip_equal(piled, piles), [&](const auto &entry) {
      const auto &[index, pile] = entry;
      return index < slices.size() &&
             pile == std::pair(slices[index].type, slices[index].getRank() + 1);
    });
    if (!fit) {
      static_cast<LoopForm &>(*this) = {isConditional};
      initial.truncate(carriedCount);
    }
    return fit;
  }

  bool isTrue(const Tensor &flag) { return context.known.find(flag, 0) == Expr(1); }
  bool isInner(ArrayRef<Expr> exprs, size_t skipped = 0) const {
    return context.computed.areUsedBy(exprs, outerDims + skipped);
  }

  /// Whether the body is right as it was emitted.
  Expected<bool> attempt(mlir::Block &block, TensorBuilder::LoopBody body) {
    counter = context.makeDim(name + ":iteration", limit.getRange().max - 1);
    dims.clear();
    for (int64_t most : bounds)
      dims.push_back(context.makeDim(name + ":carried", most));
    if (isConditional)
      block.addArgument(condition.value.getType(), context.builder.getLoc());
    Tensors current = addArguments(block);

    context.counters.push_back(counter);
    mlir::Location location = context.builder.getLoc();
    Expected<Iteration> next = body(counter, ArrayRef(current).take_front(carriedCount));
    context.builder.setLoc(location);
    context.counters.pop_back();
    TENCAST_CHECK(next.takeError());
    TENCAST_CHECK(checkCarried(next->carried));

    bool becomesConditional = condition && !isConditional && !isTrue(next->condition);
    isConditional |= becomesConditional;
    if (!checkPiles(next->slices))
      return false;
    TENCAST_TRY(bool arePilesKnown, placeSlices(*next, current));
    if (becomesConditional || !arePilesKnown || !findVaryingAxes(current, next->carried) ||
        !findBounds(next->carried))
      return false;

    Values yielded;
    if (isConditional)
      yielded.push_back(e.reshape(next->condition, {}).value);
    results = current;
    llvm::append_range(results, next->slices);
    for (Tensor &tensor : next->carried)
      tensor = toCarried(tensor);
    for (const Tensor &tensor : llvm::concat<Tensor>(next->carried, next->slices))
      yielded.push_back(tensor.value);
    graph::YieldOp::create(context.builder, yielded);
    return true;
  }

  Tensors addArguments(mlir::Block &block) {
    Tensors current;
    for (auto [index, tensor] : llvm::enumerate(initial)) {
      Exprs shape(tensor.getShape());
      for (const VaryingAxis &varies : varying)
        if (varies.tensor == index)
          shape[varies.axis] = dims[varies.dim];
      Type type = graph::TensorType::get(shape, graph::getElementType(tensor.value));
      current.push_back({block.addArgument(type, context.builder.getLoc()), tensor.type});
    }
    return current;
  }

  Error checkCarried(ArrayRef<Tensor> next) const {
    for (auto [index, before, after] :
         llvm::enumerate(ArrayRef(initial).take_front(carriedCount), next))
      if (before.type != after.type || before.getRank() != after.getRank())
        return makeError("carried value {0} starts as {1} {2} and becomes {3} {4}; a change of "
                         "type or rank is not supported",
                         index, getInfo(before.type).name, describe(before.getShape()),
                         getInfo(after.type).name, describe(after.getShape()));
    return Error::success();
  }

  /// All iterations must give slices of one shape. If that of the first is known before the loop,
  /// they are written in place. Otherwise they are piled on a carried tensor.
  Expected<bool> placeSlices(Iteration &next, ArrayRef<Tensor> current) {
    constexpr StringRef what = "a slice of a later iteration";
    size_t knownPiles = piles.size();
    Tensors stacked;
    for (auto [index, slice] : llvm::enumerate(next.slices)) {
      if (size_t pile = llvm::find(piled, index) - piled.begin(); pile < knownPiles) {
        TENCAST_TRY(next.carried.emplace_back(), pileUp(current[carriedCount + pile], slice));
      } else if (isInner(slice.getShape(), /*skipped=*/1)) {
        piled.push_back(index);
        piles.emplace_back(slice.type, slice.getRank() + 1);
      } else {
        Exprs shape(slice.getShape());
        // If the body never runs, nothing checks that its extents make sense.
        for (Expr &extent : shape)
          extent = maximum(extent.bind({{counter.asAtom()->name, 0}}), 0);
        TENCAST_TRY(stacked.emplace_back(), e.conform(slice, shape, what));
      }
    }
    next.slices = stacked;
    return piles.size() == knownPiles;
  }

  Expected<Tensor> pileUp(const Tensor &pile, const Tensor &slice) {
    // The first attempt takes the pile for empty.
    for (auto [before, now] : llvm::zip(pile.getShape().drop_front(), slice.getShape()))
      if (before != 0)
        TENCAST_CHECK(e.requireEqual(minimum(counter, 1) * (before - now), 0,
                                     "the iterations give slices of different shapes"));
    return e.map(join({counter + 1, slice.getShape()}), [&](Point &at) {
      Expr isOld = counter - 1 - at[0];
      return select(at.within(isOld), at.read(pile, at.getPosition(), isOld), at.read(slice));
    });
  }

  /// Whether they are the ones that were assumed.
  bool findVaryingAxes(ArrayRef<Tensor> current, ArrayRef<Tensor> next) {
    SmallVector<VaryingAxis> found;
    SmallVector<std::pair<Expr, Expr>> courses;
    for (size_t tensor = 0; tensor < current.size(); ++tensor) {
      for (int64_t axis = 0; axis < current[tensor].getRank(); ++axis) {
        std::pair course(current[tensor].getExtent(axis), next[tensor].getExtent(axis));
        if (course.first == course.second && !isInner(course.first))
          continue;
        found.push_back({tensor, axis, size_t(llvm::find(courses, course) - courses.begin())});
        if (found.back().dim == courses.size())
          courses.push_back(course);
      }
    }
    if (found.size() == varying.size() && courses.size() == bounds.size())
      return true;
    varying = found;
    forgetBounds(courses.size());
    return false;
  }

  /// Bounds each varying extent by induction, if it can. Says whether nothing changed.
  bool findBounds(ArrayRef<Tensor> next) {
    if (std::exchange(areBoundsFinal, true))
      return true;
    SmallVector<int64_t> before = bounds;
    for (const VaryingAxis &varies : varying) {
      const Expr &dim = dims[varies.dim];
      const Expr &after = next[varies.tensor].getExtent(varies.axis);
      auto getMostAfter = [&](int64_t most) {
        auto narrow = [&](const Atom &atom) -> std::optional<Expr> {
          return atom.name == dim.asAtom()->name ? std::optional(Expr::symbol(atom.name, {0, most}))
                                                 : std::nullopt;
        };
        return clampSize(after.substitute(narrow));
      };
      int64_t first = clampSize(initial[varies.tensor].getExtent(varies.axis));
      int64_t most = std::max(first, getMostAfter(0));
      if (getMostAfter(most) > most)
        most = clampSize(first + clampSize(after - dim) * clampSize(limit));
      bounds[varies.dim] = most;
    }
    // The induction assumed the earlier bounds, and recalled ones may be too low.
    if (!llvm::all_of_zip(bounds, before, std::less_equal())) {
      forgetBounds(bounds.size());
      return false;
    }
    if (notes.isExhausted())
      bounds = before;
    return bounds == before;
  }

  void forgetBounds(size_t count) {
    bounds.assign(count, Expr::unboundedDim);
    areBoundsFinal = false;
  }

  static int64_t clampSize(const Expr &size) {
    return std::clamp<int64_t>(size.getRange().max, 0, Expr::unboundedDim);
  }

  Expected<Tensors> finish(mlir::Region &region) {
    Expr count =
        isConditional ? context.makeDim(name + ":iterations", limit.getRange().max) : limit;
    Values operands(isConditional, condition.value);
    for (const Tensor &tensor : initial)
      operands.push_back(tensor.value);
    SmallVector<Type> types(region.getArgumentTypes());
    for (const Tensor &slice : llvm::drop_begin(results, initial.size()))
      types.push_back(graph::TensorType::get(join({count, slice.getShape()}),
                                             graph::getElementType(slice.value)));
    auto loop =
        graph::LoopOp::create(context.builder, types, operands, ArrayRef(counter), ArrayRef(limit),
                              ArrayRef(count).take_front(isConditional), ArrayRef<Expr>(dims));
    loop.getRegion().takeBody(region);
    TENCAST_CHECK(e.require(Expr::unboundedDim - 1 - count,
                            "the loop is past the limit of 2^31 - 2 iterations"));

    for (auto [result, value] :
         llvm::zip_equal(results, loop.getResults().drop_front(isConditional)))
      result.value = value;
    Tensors ordered(results.begin(), results.begin() + carriedCount);
    const Tensor *stack = results.begin() + initial.size();
    for (size_t index = 0; ordered.size() < results.size(); ++index) {
      size_t pile = llvm::find(piled, index) - piled.begin();
      ordered.push_back(pile < piled.size() ? results[carriedCount + pile] : *stack++);
    }
    return ordered;
  }

  TensorBuilder &e;
  Context &context;
  StringRef name;
  Expr limit;
  Tensors initial; ///< The caller's, and then the piles.
  size_t carriedCount;
  size_t outerDims; ///< How many dimensions had been computed before the loop.
  Tensor condition;

  LoopNotes &notes;
  bool areBoundsFinal = false;

  // Of the last attempt.
  Expr counter;
  Exprs dims;
  Tensors results;
};

} // namespace

Expr TensorBuilder::defineSize(const Tensor &value, StringRef what, const Expr &most) {
  Tensor wide = cast(value, int64);
  if (std::optional<Expr> size = known.find(wide, 0); size && !provablyLess(*size, 0)) {
    builder.require(*size, subject + ": '" + what + "' is negative");
    return *size;
  }
  Expr dim = context.makeDim(name + ":" + what, most.getRange().max, wide.value);
  graph::DimOp::create(builder, ArrayRef(dim), wide.value);
  if (isFloat(value.type))
    return dim;
  auto [original, offset] = known.findOriginal(value.value, 0);
  known.set(original, offset, dim);
  return dim;
}

Expected<Tensors> TensorBuilder::loop(const Expr &limit, const Tensor &condition,
                                      ArrayRef<Tensor> initial, LoopBody body) {
  return LoopBuilder(*this, name, limit, condition, initial).build(body);
}

Tensor TensorBuilder::drawKey(std::optional<float> seed) {
  constexpr auto uint64 = ElementType::UInt64;
  Tensor call{graph::SeedOp::create(builder, graph::TensorType::get({}, builder.getI64Type())),
              uint64};
  Exprs parts = context.counters;
  ++context.drawCount;
  // The lower half of a session's seed counts its calls, and the upper half is random.
  parts.push_back(seed ? -1 - int64_t(std::bit_cast<uint32_t>(*seed)) : context.drawCount);
  return map({}, [&](Point &point) {
    Scalar key = seed ? point.read(call) & std::numeric_limits<uint32_t>::max() : point.read(call);
    for (const Expr &part : parts)
      key = mixBits(point, key + 1) + point.index(part, uint64);
    return mixBits(point, key);
  });
}

} // namespace tencast::importer
