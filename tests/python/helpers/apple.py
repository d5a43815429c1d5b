"""Runs the code of a Mach-O library on Linux, whose calling convention is close enough to Apple's.

`load` does the work of Apple's loader ahead of time. It turns a library into an ELF object that
holds the library's image, so a program for Linux can link it and call its exports.
"""

import re
import subprocess

from bench.bundle_runner import Machine, Toolchain, find_clang

AARCH64 = ("--target=aarch64-linux-gnu",)

# The system has the names that the variable SYSCTLS lists, and a dash before one makes it 0.
SYSTEM = """
#include <stdlib.h>
#include <string.h>
#include <strings.h>
void __bzero(void *bytes, size_t size) { bzero(bytes, size); }
void dyld_stub_binder(void) { abort(); }
int sysctlbyname(const char *name, int *value, size_t *size, void *new_value, size_t new_size) {
  const char *names = getenv("SYSCTLS"), *found = names ? strstr(names, name) : NULL;
  if (*size != sizeof *value || new_value || new_size)
    abort();
  if (!found)
    return -1;
  *value = found == names || found[-1] != '-';
  return 0;
}
"""


def dump(path, *flags):
    return subprocess.check_output(["llvm-objdump-22", "--macho", *flags, path], text=True)


def read_segments(library):
    fields = r"segname (\w+)\s+vmaddr (\w+)\s+vmsize (\w+)\s+fileoff (\d+)\s+filesize (\d+)"
    for name, *numbers in re.findall(fields, dump(library, "--private-headers")):
        yield name, *(int(number, 0) for number in numbers)


def write_image(library, image):
    """Puts each segment at its address."""
    content, memory = library.read_bytes(), bytearray()
    for _, address, size, offset, stored in read_segments(library):
        memory += bytes(address - len(memory)) + content[offset : offset + stored].ljust(
            size, b"\0"
        )
    image.write_bytes(memory)
    return memory


def list_pointers(library, memory):
    """What each pointer in the image must be set to, by its address."""
    row = r"^__\w+ +__\w+ +(0x\w+)"
    pointers = {}
    for text in re.findall(row, dump(library, "--rebase"), re.M):
        address = int(text, 0)
        pointers[address] = f"image + {int.from_bytes(memory[address : address + 8], 'little')}"
    imports = dump(library, "--bind", "--lazy-bind")
    for address, owner, symbol in re.findall(row + r".* (\S+) +_?(\S+)$", imports, re.M):
        assert owner == "libSystem"
        pointers[int(address, 0)] = symbol
    return pointers


def load(library, output, *clang_flags):
    """The library must be for a system older than chained fixups: macOS 12 or iOS 15."""
    image = output.with_suffix(".image")
    memory = write_image(library, image)
    lines, done = ['.pushsection .image, \\"awx\\"', ".balign 16384", "image:"], 0
    for address, value in [*sorted(list_pointers(library, memory).items()), (len(memory), 0)]:
        if address > done:
            lines.append(f'.incbin \\"{image}\\", {done}, {address - done}')
        lines.append(f".quad {value}")
        done = address + 8
    for address, name in re.findall(r"^(0x\w+) +_(\w+)$", dump(library, "--exports-trie"), re.M):
        lines += [f".globl {name}", f".set {name}, image + {address}"]
    assembly = "\\n".join([*lines, ".popsection"])
    command = [find_clang(), *clang_flags, "-xc", "-", "-c", "-o", output]
    subprocess.run(command, input=f'{SYSTEM}__asm__("{assembly}");', text=True, check=True)


class AppleToolchain(Toolchain):
    """Runs the library that --shared writes."""

    def __init__(self, tencast, triple, scratch, *flags):
        self.clang_flags = AARCH64 if triple.startswith("arm64") else ()
        emulator = ("qemu-aarch64",) if self.clang_flags else ()
        machine = Machine((f"--target={triple}", "--shared", *flags), self.clang_flags, emulator)
        super().__init__(tencast, machine, scratch)

    def link(self, folder):
        load(folder / "libmodel.dylib", folder / "model.o", *self.clang_flags)
        return super().link(folder)
