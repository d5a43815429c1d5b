// The lookup of 4-bit codes in a table of 16 floats, which stays in registers where it can.
#pragma once

#include "backends/cpu/kernels/Products.h"

namespace tencast::cpu {

class Codebook {
public:
  /// Loads the table here. With no `instruction`, which the schedule names, each lookup is a
  /// gather.
  Codebook(Emitter &e, const Buffer &table, StringRef instruction, int64_t width);

  /// The entries that the lowest four bits of these i32 name. The other bits may be anything.
  Value lookUp(Value codes, const Lanes &lanes) const;

private:
  Value splat(int32_t number) const;
  Value call(StringRef intrinsic, Type type, ValueRange operands) const;
  Value permuteFloats(Value codes) const;
  Value permuteBytes(Value codes) const;

  Emitter &e;
  const Buffer &table;
  StringRef instruction;
  int64_t width;
  Values registers;
};

} // namespace tencast::cpu
