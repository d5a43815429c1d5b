// Decimation in frequency, in place. A stage turns the most significant digit that is left of an
// element's index into the next digit of its bin, from the least.
//
//     for radix in radices:                span = the product of the later radices
//       for block, for j in span:
//         x[block, :, j] = butterfly(x[block, :, j]) * twiddles[j, :]
//
// A real line of even length is a complex one of half that, with one more pass over its bins.
#include "backends/cpu/kernels/FourierStages.h"

namespace tencast::cpu {
namespace {

namespace LLVM = mlir::LLVM;
using graph::FourierShape;

/// Read-only numbers in the code.
Buffer getCodeTable(Emitter &e, const std::string &name, Type element,
                    llvm::function_ref<SmallVector<mlir::Attribute>()> getNumbers) {
  auto module = e.getInsertionBlock()->getParentOp()->getParentOfType<mlir::ModuleOp>();
  auto global = module.lookupSymbol<LLVM::GlobalOp>(name);
  if (!global) {
    SmallVector<mlir::Attribute> numbers = getNumbers();
    auto outside = mlir::OpBuilder::atBlockBegin(module.getBody());
    global = LLVM::GlobalOp::create(
        outside, module.getLoc(), LLVM::LLVMArrayType::get(element, numbers.size()),
        /*isConstant=*/true, LLVM::Linkage::Private, name,
        mlir::DenseElementsAttr::get(mlir::RankedTensorType::get(std::ssize(numbers), element),
                                     numbers),
        graph::getByteWidth(element));
  }
  return {LLVM::AddressOfOp::create(e, global), element};
}

} // namespace

SmallVector<int64_t> chooseRadices(int64_t length, int64_t maxRadix) {
  int64_t prime = length == 1 ? 1 : graph::getPrimeFactors(length).back();
  if (length <= maxRadix || length == prime)
    return {length};
  auto rate = [](ArrayRef<int64_t> radices) {
    return std::pair(radices.size(), llvm::sum_of(radices));
  };
  SmallVector<int64_t> best;
  for (int64_t radix = prime; radix <= std::max(maxRadix, prime); radix += prime) {
    if (length % radix)
      continue;
    SmallVector<int64_t> radices = chooseRadices(length / radix, maxRadix);
    radices.push_back(radix);
    if (best.empty() || rate(radices) < rate(best))
      best = radices;
  }
  // The last stage has no twiddles, and so the most registers to spare.
  llvm::sort(best);
  return best;
}

FourierStages::FourierStages(Emitter &e, const FourierShape &shape, const FourierSchedule &schedule,
                             Buffer slots)
    : e(e), math(e), shape(shape), lanes(schedule.lanes), length(shape.getComplexLength()),
      radices(chooseRadices(length, schedule.maxRadix)), slots(std::move(slots)) {}

Value FourierStages::loadSlot(const Expr &slot) {
  Type type = lanes == 1 ? shape.element : mlir::VectorType::get(lanes, shape.element);
  return e.op<LLVM::LoadOp>(type, e.getAddress(slots, slot * lanes), slots.alignment);
}

void FourierStages::put(const Expr &index, ValueRange parts) {
  for (auto [part, value] : llvm::enumerate(parts))
    LLVM::StoreOp::create(e, value,
                          e.getAddress(slots, (index * std::ssize(parts) + int64_t(part)) * lanes),
                          slots.alignment);
}

Values FourierStages::get(const Expr &index) {
  if (shape.kind == FourierShape::ToReal)
    return {loadSlot(locateBin(floorDiv(index, 2)) * 2 + 1 - mod(index, 2))};
  ComplexValue bin = loadElement(locateBin(index));
  return {bin.real, bin.imag};
}

codegen::ComplexValue FourierStages::loadElement(const Expr &element) {
  return {loadSlot(element * 2), loadSlot(element * 2 + 1)};
}

void FourierStages::storeElement(const Expr &element, const ComplexValue &value) {
  put(element, {value.real, value.imag});
}

Expr FourierStages::locateBin(const Expr &bin) {
  auto reverseDigits = [&](int64_t rest) {
    int64_t element = 0;
    for (int64_t radix : radices) {
      element = (element * radix) + (rest % radix);
      rest /= radix;
    }
    return element + (rest * length);
  };
  if (radices.size() == 1)
    return bin;
  if (bin.isConstant())
    return reverseDigits(bin.getConstantTerm());
  std::string name = llvm::formatv("fourier_order_{0:$[_]}", llvm::iterator_range(radices));
  Buffer order = getCodeTable(e, name, e.getI32Type(), [&] {
    return llvm::map_to_vector(llvm::seq(length + 1), [&](int64_t index) -> mlir::Attribute {
      return e.getI32IntegerAttr(int32_t(reverseDigits(index)));
    });
  });
  return e.define(e.op<arith::ExtUIOp>(e.getI64Type(), e.load(order, bin)), length + 1);
}

codegen::ComplexValue
FourierStages::loadRoot(const llvm::Twine &name, int64_t count, const Expr &index,
                        llvm::function_ref<std::complex<double>(int64_t)> getRoot) {
  std::string symbol =
      llvm::formatv("fourier_{0}_f{1}", name.str(), shape.element.getIntOrFloatBitWidth());
  Buffer roots = getCodeTable(e, symbol, shape.element, [&] {
    SmallVector<mlir::Attribute> parts;
    for (std::complex<double> root : llvm::map_range(llvm::seq(count), getRoot))
      for (double part : {root.real(), root.imag()})
        parts.push_back(e.getFloatAttr(shape.element, part));
    return parts;
  });
  return {e.load(roots, index * 2), e.load(roots, index * 2 + 1)};
}

void FourierStages::runStage(size_t stage, Load load, Store store) {
  int64_t radix = radices[stage];
  int64_t span = llvm::product_of(ArrayRef(radices).drop_front(stage + 1));
  int64_t blocks = length / radix / span;
  auto loadInput = [&](const Expr &element) -> ComplexValue {
    if (!load)
      return loadElement(element);
    if (shape.kind == FourierShape::FromReal)
      return {load(element * 2)[0], load(element * 2 + 1)[0]};
    Values parts = load(element);
    return {parts[0], parts[1]};
  };
  auto storeBin = [&](const Expr &bin, const ComplexValue &value) {
    if (shape.kind == FourierShape::Complex)
      return store(bin, {value.real, value.imag});
    store(bin * 2, value.imag);
    store(bin * 2 + 1, value.real);
  };
  // Only a stage that stores the results needs the digits of its block.
  Exprs extents = store ? Exprs(radices.begin(), radices.end() - 1) : Exprs{blocks};
  Exprs binStrides = getDenseStrides(llvm::to_vector(llvm::reverse(extents)));
  std::ranges::reverse(binStrides);
  e.loops(extents, {}, [&](const Exprs &digits, ValueRange) {
    Expr first = getOffset(digits, getDenseStrides(extents)) * radix * span;
    e.loop(span, [&](const Expr &j) {
      codegen::ComplexValues x;
      for (int64_t index : llvm::seq(radix))
        x.push_back(loadInput(first + index * span + j));
      x = math.transform(x);
      auto getTwiddle = [&](int64_t entry) {
        return graph::getUnitRoot(entry / (radix - 1) * ((entry % (radix - 1)) + 1), radix * span);
      };
      for (int64_t k : llvm::seq(radix)) {
        if (k > 0 && span > 1)
          x[k] = math.multiply(x[k],
                               loadRoot("twiddles_" + llvm::Twine(radix) + "_" + llvm::Twine(span),
                                        span * (radix - 1), j * (radix - 1) + k - 1, getTwiddle));
        if (store)
          storeBin(getOffset(digits, binStrides) + k * blocks, x[k]);
        else
          storeElement(first + k * span + j, x[k]);
      }
    });
    return Values();
  });
}

/// The even and the odd elements were one complex line. Its bins `k` and `-k` give both of theirs.
void FourierStages::separateBins() {
  ComplexValue first = loadElement(0);
  Value zero = e.constant(e.getZeroAttr(first.real.getType()));
  storeElement(0, {e.op<arith::AddFOp>(first.real, first.imag), zero});
  storeElement(length, {e.op<arith::SubFOp>(first.real, first.imag), zero});
  e.loop(length / 2, [&](const Expr &index) {
    Expr low = locateBin(index + 1);
    Expr high = locateBin(length - 1 - index);
    ComplexValue own = loadElement(low);
    ComplexValue mirrored = math.conjugate(loadElement(high));
    ComplexValue root =
        loadRoot("separation_" + llvm::Twine(length), length / 2, index, [&](int64_t k) {
          return graph::getUnitRoot((2 * k) + 2 + length, 4 * length) / 2.0;
        });
    ComplexValue even = math.scale(math.add(own, mirrored), 0.5);
    ComplexValue odd = math.multiply(math.subtract(own, mirrored), root);
    storeElement(low, math.add(even, odd));
    storeElement(high, math.conjugate(math.subtract(even, odd)));
  });
}

/// Undoes that. It also swaps the parts, so that the forward stages give the inverse.
void FourierStages::pairBins() {
  Value first = loadSlot(0);
  Value last = loadSlot(2 * length);
  storeElement(0, {e.op<arith::SubFOp>(first, last), e.op<arith::AddFOp>(first, last)});
  e.loop(length / 2, [&](const Expr &index) {
    Expr low = index + 1;
    Expr high = length - 1 - index;
    ComplexValue own = loadElement(low);
    ComplexValue mirrored = math.conjugate(loadElement(high));
    ComplexValue root =
        loadRoot("pairing_" + llvm::Twine(length), length / 2, index, [&](int64_t k) {
          return std::conj(graph::getUnitRoot((2 * k) + 2 + length, 4 * length));
        });
    ComplexValue even = math.add(own, mirrored);
    ComplexValue odd = math.multiply(math.subtract(own, mirrored), root);
    auto storeSwapped = [&](const Expr &element, const ComplexValue &value) {
      storeElement(element, {value.imag, value.real});
    };
    storeSwapped(low, math.add(even, odd));
    storeSwapped(high, math.conjugate(math.subtract(even, odd)));
  });
}

void FourierStages::run(Load load, Store store) {
  if (shape.kind == FourierShape::ToReal)
    pairBins();
  for (size_t stage : llvm::seq(radices.size()))
    runStage(stage, stage == 0 ? load : nullptr, stage + 1 == radices.size() ? store : nullptr);
  if (shape.kind == FourierShape::FromReal)
    separateBins();
}

} // namespace tencast::cpu
