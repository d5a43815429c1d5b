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

/// Larger primes are loops, since their code would grow with their square.
constexpr int64_t maxUnrolledPrime = 13;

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

/// Those of the fewest stages, and then of the most even ones.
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

} // namespace

FourierStages::FourierStages(Emitter &e, const FourierShape &shape, const FourierSchedule &schedule,
                             Buffer slots)
    : e(e), math(e), shape(shape), lanes(schedule.lanes), maxRadix(schedule.maxRadix),
      length(shape.getComplexLength()), isHalved(length < shape.length),
      radices(chooseRadices(length, maxRadix)), slots(std::move(slots)) {}

Value FourierStages::loadSlot(const Buffer &buffer, const Expr &slot) {
  Type type = lanes == 1 ? shape.element : mlir::VectorType::get(lanes, shape.element);
  return e.op<LLVM::LoadOp>(type, e.getAddress(buffer, slot * lanes), slots.alignment);
}

void FourierStages::storeSlots(const Buffer &buffer, const Expr &first, ValueRange values) {
  for (auto [index, value] : llvm::enumerate(values))
    LLVM::StoreOp::create(e, value, e.getAddress(buffer, (first + int64_t(index)) * lanes),
                          slots.alignment);
}

void FourierStages::put(const Expr &index, ValueRange parts) {
  storeSlots(slots, isHalved && shape.kind == FourierShape::FromReal ? index : index * 2, parts);
}

Values FourierStages::get(const Expr &index) {
  if (shape.kind == FourierShape::ToReal)
    return {loadSlot(slots, isHalved ? locateBin(floorDiv(index, 2)) * 2 + 1 - mod(index, 2)
                                     : locateBin(index) * 2)};
  ComplexValue bin = loadElement(locateBin(index));
  return {bin.real, bin.imag};
}

codegen::ComplexValue FourierStages::loadElement(const Expr &element) {
  return {loadSlot(slots, element * 2), loadSlot(slots, element * 2 + 1)};
}

void FourierStages::storeElement(const Expr &element, const ComplexValue &value) {
  storeSlots(slots, element * 2, {value.real, value.imag});
}

codegen::ComplexValue FourierStages::loadInput(const Expr &element, Load load) {
  if (shape.kind == FourierShape::FromReal && !isHalved) {
    Value real = load ? load(element)[0] : loadSlot(slots, element * 2);
    return {real, math.getZero(real)};
  }
  if (!load)
    return loadElement(element);
  if (isHalved)
    return {load(element * 2)[0], load(element * 2 + 1)[0]};
  Values parts = load(element);
  return {parts[0], parts[1]};
}

void FourierStages::storeOutput(const Expr &bin, const ComplexValue &value, Store store) {
  if (shape.kind == FourierShape::Complex)
    return store(bin, {value.real, value.imag});
  if (!isHalved)
    return store(bin, value.real);
  store(bin * 2, value.imag);
  store(bin * 2 + 1, value.real);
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

/// As `Butterflies` does a prime, but a few pairs of bins at a time.
void FourierStages::loopButterfly(int64_t prime, GetElement getElement, PutBin putBin) {
  int64_t half = prime / 2;
  // Each pair has four sums: the parts of `even`, and then those of `odd`.
  constexpr int64_t sums = 4;
  int64_t pairs = std::clamp<int64_t>(maxRadix / sums, 1, half);
  Buffer folded = e.allocate(shape.element, half * sums * lanes);
  ComplexValue first = getElement(0);
  Value zero = math.getZero(first.real);
  bool isReal = true;
  Values total = e.loop(half, {first.real, first.imag}, [&](const Expr &j, ValueRange earlier) {
    ComplexValue low = getElement(j + 1);
    ComplexValue high = getElement(prime - 1 - j);
    ComplexValue sum = math.add(low, high);
    ComplexValue difference = math.subtract(low, high);
    isReal = sum.imag == zero;
    storeSlots(folded, j * sums, {sum.real, sum.imag, difference.real, difference.imag});
    sum = math.add(sum, {earlier[0], earlier[1]});
    return Values{sum.real, sum.imag};
  });
  putBin(0, {total[0], total[1]});

  auto getRoot = [&](int64_t entry) {
    return graph::getUnitRoot(((entry / half) + 1) * ((entry % half) + 1), prime);
  };
  e.loop(ceilDiv(half, pairs), [&](const Expr &run) {
    Expr k = e.define(minimum(run * pairs, half - pairs), half - pairs + 1);
    Values bins;
    for (int64_t pair = 0; pair < pairs; ++pair)
      bins.append({first.real, first.imag, zero, zero});
    bins = e.loop(half, bins, [&](const Expr &j, ValueRange earlier) {
      Values next = earlier;
      for (int64_t pair : llvm::seq(pairs)) {
        ComplexValue root =
            loadRoot("prime_" + llvm::Twine(prime), half * half, j * half + k + pair, getRoot);
        for (int64_t sum = 0; sum < sums; sum += isReal ? 2 : 1) {
          Value &own = next[(pair * sums) + sum];
          own = math.multiplyAdd(loadSlot(folded, j * sums + sum), sum < 2 ? root.real : root.imag,
                                 own);
        }
      }
      return next;
    });
    for (int64_t pair : llvm::seq(pairs)) {
      ArrayRef<Value> own = ArrayRef(bins).slice(pair * sums, sums);
      auto [low, high] = math.joinBins({own[0], own[1]}, {own[2], own[3]});
      putBin(k + pair + 1, low);
      putBin(prime - 1 - k - pair, high);
    }
  });
}

void FourierStages::runStage(size_t stage, Load load, Store store) {
  int64_t radix = radices[stage];
  int64_t span = llvm::product_of(ArrayRef(radices).drop_front(stage + 1));
  int64_t blocks = length / radix / span;
  // Only a stage that stores the results needs the digits of its block.
  Exprs extents = store ? Exprs(radices.begin(), radices.end() - 1) : Exprs{blocks};
  Exprs binStrides = getDenseStrides(llvm::to_vector(llvm::reverse(extents)));
  std::ranges::reverse(binStrides);
  std::string twiddles = llvm::formatv("twiddles_{0}_{1}", radix, span);
  auto getTwiddle = [&](int64_t entry) {
    return graph::getUnitRoot(entry / (radix - 1) * ((entry % (radix - 1)) + 1), radix * span);
  };
  auto runButterfly = [&](const Exprs &digits, const Expr &j) {
    Expr first = getOffset(digits, getDenseStrides(extents)) * radix * span + j;
    auto getElement = [&](const Expr &index) {
      return stage == 0 ? loadInput(first + index * span, load) : loadElement(first + index * span);
    };
    auto putBin = [&](const Expr &k, ComplexValue bin) {
      if (k != 0 && span > 1)
        bin = math.multiply(
            bin, loadRoot(twiddles, span * (radix - 1), j * (radix - 1) + k - 1, getTwiddle));
      if (store)
        storeOutput(getOffset(digits, binStrides) + k * blocks, bin, store);
      else
        storeElement(first + k * span, bin);
    };
    if (radix > maxUnrolledPrime && graph::getPrimeFactors(radix).size() == 1)
      return loopButterfly(radix, getElement, putBin);
    for (auto [k, bin] :
         llvm::enumerate(math.transform(llvm::map_to_vector(llvm::seq(radix), getElement))))
      putBin(int64_t(k), bin);
  };
  e.loops(extents, {}, [&](const Exprs &digits, ValueRange) {
    e.loop(span, [&](const Expr &j) { runButterfly(digits, j); });
    return Values();
  });
}

/// Gives an odd length the conjugates of all its bins, whose transform is their inverse.
void FourierStages::mirrorBins() {
  Value first = loadSlot(slots, 0);
  storeElement(0, {first, math.getZero(first)});
  e.loop(length / 2, [&](const Expr &index) {
    ComplexValue bin = loadElement(index + 1);
    storeElement(index + 1, math.conjugate(bin));
    storeElement(length - 1 - index, bin);
  });
}

/// The even and the odd elements were one complex line. Its bins `k` and `-k` give both of theirs.
void FourierStages::separateBins() {
  ComplexValue first = loadElement(0);
  Value zero = math.getZero(first.real);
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
  Value first = loadSlot(slots, 0);
  Value last = loadSlot(slots, 2 * length);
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
    isHalved ? pairBins() : mirrorBins();
  for (size_t stage : llvm::seq(radices.size()))
    runStage(stage, load, stage + 1 == radices.size() ? store : nullptr);
  if (shape.kind == FourierShape::FromReal && isHalved)
    separateBins();
}

} // namespace tencast::cpu
