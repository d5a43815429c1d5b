// The transform of one vector of lines, in working memory that stays in the cache.
#pragma once

#include "backends/cpu/kernels/Emitters.h"
#include "codegen/Butterflies.h"
#include "graph/Fourier.h"

namespace tencast::cpu {

/// The working memory is a row of *slots*, each one vector: the two parts of each element in turn.
class FourierStages {
public:
  /// These take the index of an element of the operands or results, and its one or two parts.
  using Load = llvm::function_ref<Values(const Expr &index)>;
  using Store = llvm::function_ref<void(const Expr &index, ValueRange parts)>;

  FourierStages(Emitter &e, const graph::FourierShape &shape, const FourierSchedule &schedule,
                Buffer slots);

  static int64_t countSlots(const graph::FourierShape &shape) {
    return 2 * (shape.getComplexLength() + 1);
  }

  /// Without `load`, the operands must have been `put`. Without `store`, `get` gives the results.
  /// The bins of a real transform can only go those ways.
  void run(Load load, Store store);
  void put(const Expr &index, ValueRange parts);
  Values get(const Expr &index);

private:
  using ComplexValue = codegen::ComplexValue;

  using GetElement = llvm::function_ref<ComplexValue(const Expr &index)>;
  using PutBin = llvm::function_ref<void(const Expr &bin, const ComplexValue &)>;

  void runStage(size_t stage, Load load, Store store);
  void loopButterfly(int64_t prime, GetElement getElement, PutBin putBin);
  ComplexValue loadInput(const Expr &element, Load load);
  void storeOutput(const Expr &bin, const ComplexValue &value, Store store);
  void mirrorBins();
  void separateBins();
  void pairBins();
  /// The element in which the stages leave a bin.
  Expr locateBin(const Expr &bin);
  ComplexValue loadElement(const Expr &element);
  void storeElement(const Expr &element, const ComplexValue &value);
  Value loadSlot(const Buffer &buffer, const Expr &slot);
  void storeSlots(const Buffer &buffer, const Expr &first, ValueRange values);
  /// Among `count` of `getRoot`, which all kernels that give the same name share.
  ComplexValue loadRoot(const llvm::Twine &name, int64_t count, const Expr &index,
                        llvm::function_ref<std::complex<double>(int64_t)> getRoot);

  Emitter &e;
  codegen::Butterflies math;
  const graph::FourierShape &shape;
  int64_t lanes;
  int64_t maxRadix;
  int64_t length; ///< Of the complex transform.
  bool isHalved;  ///< Whether each of its elements is two real ones.
  SmallVector<int64_t> radices;
  Buffer slots;
};

} // namespace tencast::cpu
