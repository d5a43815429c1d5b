// Copies one row of a dot's left operand to the stack, where that operand lists a convolution's
// windows.
#pragma once

#include "backends/cpu/kernels/Emitters.h"

namespace tencast::cpu {

class WindowCopier {
public:
  WindowCopier(Emitter &e, const Kernel &kernel, graph::DotOp dot, const Im2colSchedule &schedule);

  /// Copies `count` lines from `first` on to `offset` in `target`, whose elements must hold the
  /// values. `row` has the batch's indices and then the row's number.
  void copy(const Exprs &row, const Expr &first, const Expr &count, const Buffer &target,
            const Expr &offset);

private:
  /// The operand over the box (batch..., row, line, tap, element), for taps of one length.
  struct Runs {
    Runs(const Kernel &kernel, graph::DotOp dot, int64_t lineLength, int64_t length);

    Formula formula;
    Formula::Id id;
    int64_t length;
    int64_t elementAxis;
    /// Whether vectors can take a run: each read goes through it in order, or stays where it is.
    bool isContiguous = true;
  };

  /// Where no element of a line is padding, unless that cannot be told from the line's ends.
  std::optional<Exprs> findInterior() const;
  /// `at` lacks the element.
  void copyRun(const Runs &runs, const Exprs &at, const Buffer &target, const Expr &offset);

  Emitter &e;
  Im2colSchedule schedule;
  int64_t depth;
  Runs taps;
  Runs wholeLines; ///< With no guards.
};

} // namespace tencast::cpu
