// A kernel of maps and reductions as passes over each row of one box.
#pragma once

#include "codegen/Formula.h"
#include "expr/IndexSpace.h"
#include "graph/Rows.h"

namespace tencast::codegen {

/// That of the kernel's first reduction. Without one, each element of the result is a row, or
/// each pair: see `graph/Parts.h`.
graph::RowFrame getRowFrame(const Kernel &kernel);

class RowStages {
public:
  using Id = Formula::Id;

  struct Store {
    Id value;
    Id place;
  };

  /// One pass over a row.
  struct Stage {
    graph::ReduceOp reduce; ///< Or null.
    SmallVector<Id> inputs; ///< Of the reduction.
    SmallVector<Id> results;
    SmallVector<Store> stores;
    SmallVector<Store> reloads; ///< What earlier stages stored, and this one need not recompute.
    bool isPerPoint = true;
  };

  explicit RowStages(const Kernel &kernel);

  const Kernel &kernel;
  Formula formula; ///< Over the axes of the frame, until `moveInto` gives it others.
  /// The reductions, then what is stored for each row, then what is stored for each point.
  SmallVector<Stage, 4> stages;

protected:
  /// The frame, split and joined until the offsets are as linear, and the axes as few, as can be.
  /// Its uses are the expressions of the formula's nodes, in order.
  IndexSpace findLinearSpace();
  /// Joins what it can of a space, but never a reduced axis with a kept one.
  void merge(IndexSpace &space) const;
  void moveInto(const IndexSpace &space);

  graph::RowFrame frame;

private:
  /// Two stores in a row, for the two elements that a map of pairs has at each point.
  void addPair(Stage &stage, Value result);
};

} // namespace tencast::codegen
