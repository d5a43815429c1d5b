/* What clang, llc and lld load. It needs nothing of LLVM, so it loads into any version, and can say
 * why it refuses one. Then it loads the advisor that lies beside it. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { neededVersion = 22 };

static void refuse(const char *reason, const char *detail) {
  (void)fprintf(stderr,
                "error: Tencast's register allocation plugin needs clang, llc or lld of LLVM %d, "
                "and %s%s\n",
                neededVersion, reason, detail);
  _exit(1);
}

static void checkVersion(void) {
  void (*getVersion)(unsigned *, unsigned *, unsigned *);
  unsigned major = 0;
  char text[16];
  *(void **)&getVersion = dlsym(RTLD_DEFAULT, "LLVMGetVersion");
  if (!getVersion)
    refuse("this one is older than 16, or hides LLVM from plugins", "");
  getVersion(&major, NULL, NULL);
  (void)snprintf(text, sizeof(text), "%u", major);
  if (major != neededVersion)
    refuse("this one is of LLVM ", text);
}

__attribute__((constructor)) static void loadAdvisor(void) {
  static const char marker = 0;
  char path[PATH_MAX];
  const char *slash;
  Dl_info self;
  checkVersion();
  if (!dladdr(&marker, &self))
    refuse("cannot find its own folder", "");
  slash = strrchr(self.dli_fname, '/');
  (void)snprintf(path, sizeof(path), "%.*s%s", slash ? (int)(slash + 1 - self.dli_fname) : 0,
                 self.dli_fname, "tencast-advisor.so");
  if (!dlopen(path, RTLD_NOW))
    refuse("cannot load its advisor into this one: ", dlerror());
}
