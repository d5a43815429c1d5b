/* Holds the bundle `net`, whose weights are embedded, to Windows' rules for a function.
 *
 *   conventions stack    prints how far a call grows a stack that has only one guard page
 *   conventions unwind   unwinds from each instruction of a call, and prints how many there were */
#include "net.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <windows.h>

enum { PAGE = 4096, TRAP_FLAG = 0x100, SAVED_VECTORS = 10, SAVED_WORDS = 8 };

static DWORD64 instruction; /* the one at which the call stands */

static void require(int condition, const char *problem) {
  if (condition)
    return;
  printf("%s, at %p\n", problem, (void *)instruction);
  exit(1);
}

static void *allocate(size_t size) {
  return VirtualAlloc(NULL, size + 1, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

static tencast_call call = {.size = sizeof call};

/* Wine commits all of a thread's stack. This makes it as Windows starts it: a guard page below the
 * part in use, and nothing below that. */
static DWORD WINAPI run_on_fresh_stack(void *unused) {
  (void)unused;
  MEMORY_BASIC_INFORMATION stack = {0};
  VirtualQuery(&stack, &stack, sizeof stack);
  char *bottom = (char *)stack.AllocationBase + 4 * PAGE;
  char *guard = (char *)stack.BaseAddress - 2 * PAGE;
  DWORD earlier;
  require(VirtualFree(bottom, (size_t)(guard - bottom), MEM_DECOMMIT) &&
              VirtualProtect(guard, PAGE, PAGE_READWRITE | PAGE_GUARD, &earlier),
          "cannot shrink the stack");
  require(net_run(&call) == TENCAST_OK, "the call failed");
  MEMORY_BASIC_INFORMATION page;
  char *lowest = guard + PAGE;
  while (VirtualQuery(lowest - PAGE, &page, sizeof page) && page.Protect == PAGE_READWRITE)
    lowest -= PAGE;
  /* The call may have used just one byte of the last page. */
  printf("%d\n", (int)((char *)&stack - lowest - PAGE));
  return 0;
}

/* Calls net_run one instruction at a time, with a known value in each register that it must keep:
 * N in xmmN, and 1 to 8 in the others. `after_call` is where it returns to. */
int32_t call_in_steps(const tencast_call *);
extern const char after_call[];
__asm__("call_in_steps:\n"
        ".irp r, rbx, rbp, rsi, rdi, r12, r13, r14, r15\n  push %\\r\n.endr\n"
        "  sub $200, %rsp\n"
        ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n"
        "  movaps %xmm\\n, 16 * \\n - 64(%rsp)\n  mov $\\n, %eax\n  movd %eax, %xmm\\n\n.endr\n"
        "  mov $1, %ebx\n  mov $2, %ebp\n  mov $3, %esi\n  mov $4, %edi\n"
        "  mov $5, %r12d\n  mov $6, %r13d\n  mov $7, %r14d\n  mov $8, %r15d\n"
        "  pushfq\n  orq $0x100, (%rsp)\n  popfq\n"
        "  call net_run\n"
        "after_call:\n"
        ".irp n, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15\n  movaps 16 * \\n - 64(%rsp), %xmm\\n\n.endr\n"
        "  add $200, %rsp\n"
        ".irp r, r15, r14, r13, r12, rdi, rsi, rbp, rbx\n  pop %\\r\n.endr\n"
        "  ret\n");

static void unwind_to_caller(CONTEXT *frame) {
  for (int depth = 0; frame->Rip != (DWORD64)after_call; ++depth) {
    require(depth < 32, "the caller is lost");
    DWORD64 image, establisher;
    void *data;
    RUNTIME_FUNCTION *function = RtlLookupFunctionEntry(frame->Rip, &image, NULL);
    if (function) {
      RtlVirtualUnwind(UNW_FLAG_NHANDLER, image, frame->Rip, function, frame, &data, &establisher,
                       NULL);
    } else { /* A function needs no entry if it leaves the stack alone. */
      frame->Rip = *(DWORD64 *)frame->Rsp;
      frame->Rsp += 8;
    }
  }
}

/* LLVM puts vzeroupper between an epilogue's pops and its return, in clang's code too. The unwinder
 * then does not know the epilogue for one. Nothing there can raise an exception. */
static int is_in_avx_epilogue(const unsigned char *code) {
  while (*code == 0x41 || (*code & 0xF8) == 0x58) /* a pop, or its prefix */
    ++code;
  return memcmp(code, "\xC5\xF8\x77", 3) == 0;
}

static int steps;

static LONG WINAPI check_step(EXCEPTION_POINTERS *event) {
  if (event->ExceptionRecord->ExceptionCode != EXCEPTION_SINGLE_STEP)
    return EXCEPTION_CONTINUE_SEARCH;
  CONTEXT frame = *event->ContextRecord;
  if (frame.Rip != (DWORD64)after_call)
    event->ContextRecord->EFlags |= TRAP_FLAG;
  void *image;
  if (RtlPcToFileHeader((void *)frame.Rip, &image) != GetModuleHandle(NULL))
    return EXCEPTION_CONTINUE_EXECUTION; /* Wine's memcpy is not ours to check. */
  if (is_in_avx_epilogue((const unsigned char *)frame.Rip))
    return EXCEPTION_CONTINUE_EXECUTION;
  ++steps;
  instruction = frame.Rip;
  unwind_to_caller(&frame);
  const DWORD64 words[SAVED_WORDS] = {frame.Rbx, frame.Rbp, frame.Rsi, frame.Rdi,
                                      frame.R12, frame.R13, frame.R14, frame.R15};
  for (unsigned i = 0; i < SAVED_WORDS; ++i)
    require(words[i] == i + 1, "a general register is lost");
  const M128A *vectors = frame.FltSave.XmmRegisters + 6;
  for (unsigned i = 0; i < SAVED_VECTORS; ++i)
    require(vectors[i].Low == i + 6 && vectors[i].High == 0, "a vector register is lost");
  return EXCEPTION_CONTINUE_EXECUTION;
}

int main(int argc, char **argv) {
  void *placeholders[NET_PLACEHOLDER_COUNT];
  net_place(placeholders, allocate(NET_PLACEHOLDERS_SIZE));
  call.placeholders = placeholders;
  call.activations = allocate(NET_ACTIVATIONS_SIZE);
  if (argc > 1 && strcmp(argv[1], "stack") == 0) {
    WaitForSingleObject(CreateThread(NULL, 0, run_on_fresh_stack, NULL, 0, NULL), INFINITE);
    return 0;
  }
  AddVectoredExceptionHandler(1, check_step);
  require(call_in_steps(&call) == TENCAST_OK, "the call failed");
  printf("%d\n", steps);
  return 0;
}
