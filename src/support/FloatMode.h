// Changes this thread's floating-point mode for a scope. The thread pool passes the mode on to the
// workers that run the thread's tasks.
#pragma once

#include <cfenv>
#include <cstdint>

namespace tencast {

constexpr uint32_t x86FlushBits = 0x8040; ///< Of MXCSR: for results, and for operands.
constexpr uint32_t armFlushBit = 1 << 24; ///< Of FPCR or FPSCR.

/// Treats denormal operands and results as zero.
class FlushedDenormals {
public:
  FlushedDenormals() { write(before | flushBits); }
  ~FlushedDenormals() { write(before); }
  FlushedDenormals(const FlushedDenormals &) = delete;
  FlushedDenormals &operator=(const FlushedDenormals &) = delete;

private:
#ifdef __x86_64__
  using Register = uint32_t;
  static constexpr Register flushBits = x86FlushBits;
  static Register read() { return __builtin_ia32_stmxcsr(); }
  static void write(Register mode) { __builtin_ia32_ldmxcsr(mode); }
#else
  using Register = uint64_t;
  static constexpr Register flushBits = armFlushBit;
  static Register read() {
    Register mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  static void write(Register mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#endif

  Register before = read();
};

/// For the caller's own code in the middle of a model's call, which may be flushing denormals.
class DefaultFloatMode {
public:
  DefaultFloatMode() {
    fegetmode(&before);
    fesetmode(FE_DFL_MODE);
  }
  ~DefaultFloatMode() { fesetmode(&before); }
  DefaultFloatMode(const DefaultFloatMode &) = delete;
  DefaultFloatMode &operator=(const DefaultFloatMode &) = delete;

private:
  femode_t before{};
};

} // namespace tencast
