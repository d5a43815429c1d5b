/* Starts a C program on qemu's MPS boards. Newlib does the rest, and reaches files by semihosting.
 */
#include <stddef.h>
#include <stdint.h>
#include <unistd.h>

void _start(void);

enum { FAULT_STATUS = 70 };

static void reset(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* CPACR: turn the FPU on */
  __asm__ volatile("dsb; isb");
#endif
#ifdef __ARM_ARCH_6M__
  *(volatile uint32_t *)0xE000ED14 |= 8; /* CCR: have the board's Cortex-M3 trap as an M0 would */
#endif
  _start();
}

/* Newlib's own wants the stack above the heap, and qemu does not put it there on every board. */
void *_sbrk(ptrdiff_t bytes) {
  extern char end[];
  static char *next = end;
  next += bytes;
  return next - bytes;
}

static void fault(void) { _exit(FAULT_STATUS); }

__attribute__((section(".vectors"), used)) static const struct {
  uintptr_t stack;
  void (*handlers[3])(void);
} vectors = {0x20004000, {reset, fault, fault}};
