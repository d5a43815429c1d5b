// What all the nodes of one import share.
#pragma once

#include "import/KnownValues.h"
#include "import/LoopNotes.h"
#include "options/ImportOptions.h"

#include "llvm/ADT/ScopeExit.h"

namespace tencast::importer {

class Context {
public:
  /// `builder` is at the end of the function, whose arguments are the signature's inputs.
  Context(graph::Builder &builder, const Signature &signature, const ImportOptions &options)
      : builder(builder), function(*builder.getInsertionBlock()),
        known(computed, options.isCareful), signature(signature), options(options) {}

  /// A dimension that only a run can tell, in 0..`most` and within the user's bound for it. Its
  /// name is `name`, made unique. `source` is the tensor that alone decides it, if there is one.
  Expr makeDim(const llvm::Twine &name, int64_t most, Value source = {});

  /// The error for what could be compiled if these tensors and extents were constants. It asks for
  /// the values of the small inputs behind them, or else for fixed dimensions, if that would help.
  Error askToFix(const llvm::Twine &problem, ValueRange tensors, ArrayRef<Expr> extents = {}) const;

  bool isCareful() const { return options.isCareful; }

  /// Calls `emit` at the end of a block. What it learns of values holds only there.
  template <typename Function>
  auto emitInto(mlir::Block &block, Function emit) {
    mlir::OpBuilder::InsertionGuard guard(builder);
    builder.setInsertionPointToEnd(&block);
    llvm::scope_exit leave([this, location = builder.getLoc(), mark = known.getMark()] {
      builder.setLoc(location);
      known.forgetSince(mark);
    });
    return emit();
  }

  /// Rows of a matrix, which a Gather in the function's own block took at indices from the data.
  struct Gathered {
    Tensor table;
    Tensor indices;
    mlir::Location location;
    graph::AssertOp check; ///< Of the indices. Null once a lookup has taken it over.
  };

  graph::Builder &builder;
  mlir::Block &function;
  ComputedDims computed;
  KnownValues known;
  Exprs counters;        ///< Of the loops around the insertion point.
  int64_t drawCount = 0; ///< Of the random operators so far.
  llvm::DenseMap<Value, Gathered> gathers;
  bool defersRounding = false; ///< Whether results of 16-bit floats are left in float32.
  LoopNotes outermost;
  LoopNotes *notes = &outermost; ///< Of the loop around the insertion point.

private:
  const Signature &signature;
  const ImportOptions &options;
};

} // namespace tencast::importer
