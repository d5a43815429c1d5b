/* As much of POSIX's mappings as bench/bundle_runner.c needs, so that it runs on Windows too. */
#include <windows.h>

#define PROT_NONE 0
#define PROT_READ 1
#define PROT_WRITE 2
#define MAP_FAILED NULL
#define sysconf(name) 4096
#define mmap(address, size, access, flags, file, offset)                                           \
  VirtualAlloc(address, size, MEM_RESERVE | MEM_COMMIT, to_protection(access))

static DWORD to_protection(int access) {
  return access & PROT_WRITE ? PAGE_READWRITE : access ? PAGE_READONLY : PAGE_NOACCESS;
}

static int mprotect(void *address, size_t size, int access) {
  DWORD earlier;
  return !VirtualProtect(address, size, to_protection(access), &earlier);
}
