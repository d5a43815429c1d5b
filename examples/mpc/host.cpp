// Runs the closed loop on a POSIX system.
#include "loop.h"

#include <string.h>
#include <unistd.h>

void print(const char *text) {
  if (write(STDOUT_FILENO, text, strlen(text)) < 0)
    _exit(1);
}

int main() { return runClosedLoop(); }
