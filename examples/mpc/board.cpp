// Runs the closed loop on a bare Cortex-M7. It prints and exits through the debugger, by
// semihosting.
#include "loop.h"

#include <stdint.h>
#include <string.h>

// From board.ld.
extern "C" char dataStart[], dataEnd[], dataInFlash[], zerosEnd[], stackTop[];

namespace {

void askDebugger(int request, const void *argument) {
  register int r0 asm("r0") = request;
  register const void *r1 asm("r1") = argument;
  asm volatile("bkpt 0xAB" : "+r"(r0) : "r"(r1) : "memory");
}

void stop(int status) {
  constexpr int exitWithStatus = 0x20, applicationExit = 0x20026;
  const int32_t reason[] = {applicationExit, status};
  askDebugger(exitWithStatus, reason);
}

void fault() { stop(70); }

void reset() {
  *reinterpret_cast<volatile uint32_t *>(0xE000ED88) |= 0xF << 20; // CPACR: turn the FPU on.
  asm volatile("dsb; isb");
  memcpy(dataStart, dataInFlash, dataEnd - dataStart);
  memset(dataEnd, 0, zerosEnd - dataEnd);
  stop(runClosedLoop());
}

__attribute__((section(".vectors"), used)) const struct {
  void *stack;
  void (*handlers[3])();
} vectors = {stackTop, {reset, fault, fault}};

} // namespace

void print(const char *text) {
  constexpr int writeString = 0x04;
  askDebugger(writeString, text);
}
