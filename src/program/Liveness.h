// When each root of an entry holds something that is still needed.
#pragma once

#include "program/Program.h"

#include <map>

namespace tencast::program {

/// A set of positions, as runs.
class Positions {
public:
  /// Adds `first` to `last`, both included.
  void add(int64_t first, int64_t last);
  bool contains(int64_t position) const;

  std::map<int64_t, int64_t> runs; ///< The last of each, by its first.
};

/// What happens at one position: a step, or one of a move's copies, which are made one by one.
struct Access {
  Operation *op;
  Values reads;  ///< For a call, its inputs.
  Values writes; ///< For a call, its outputs.
  /// Whether it copies all of one root to all of another.
  bool isCopy = false;
  /// Whether a write may leave elements of its buffer as they were.
  bool mayKeep = false;
};

/// The positions are in the order of the text. An activation is undefined where it is declared, and
/// an output where it is first used.
class Liveness {
public:
  Liveness(EntryOp entry, const mlir::SymbolTable &kernels);

  /// `getRoot`, but the input of a state also stands for its output.
  Operation *getArray(Value buffer) const;
  /// The positions behind which the array's contents may still be read.
  const Positions &getLiveAfter(Operation *array) const;
  bool isLiveBefore(Operation *array, LoopOp loop) const {
    return entering.at(loop).contains(array);
  }
  bool isLiveAfter(Operation *array, LoopOp loop) const { return leaving.at(loop).contains(array); }

  std::vector<Access> accesses; ///< By position.

private:
  using Arrays = llvm::DenseSet<Operation *>;
  class Flow;

  void addAccesses(Operation *step, const mlir::SymbolTable &kernels);

  llvm::DenseMap<Operation *, Operation *> stateInputs;           ///< By their outputs.
  llvm::DenseMap<Operation *, std::pair<int64_t, int64_t>> spans; ///< Of each step's own positions.
  /// The outputs that each step of the entry's own block is the first to use.
  llvm::DenseMap<Operation *, SmallVector<Operation *>> newOutputs;
  llvm::DenseMap<Operation *, Arrays> exposed; ///< What a loop's body may read before it writes.
  llvm::DenseMap<Operation *, Arrays> entering, leaving;
  llvm::DenseMap<Operation *, Positions> liveAfter;
};

} // namespace tencast::program
