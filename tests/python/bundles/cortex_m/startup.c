/* Starts a C program on qemu's MPS2 boards. Newlib does the rest, and reaches files by semihosting.
 */
#include <stdint.h>
#include <unistd.h>

void _start(void);

enum { FAULT_STATUS = 70 };

static void reset(void) {
#ifdef __ARM_FP
  *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* CPACR: turn the FPU on */
  __asm__ volatile("dsb; isb");
#endif
  _start();
}

static void fault(void) { _exit(FAULT_STATUS); }

__attribute__((section(".vectors"), used)) static const struct {
  uintptr_t stack;
  void (*handlers[3])(void);
} vectors = {0x20400000, {reset, fault, fault}};
