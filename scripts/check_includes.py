#!/usr/bin/env python3
"""Fails if a source file includes a header against the order of the folders.

The order is that in which src/CMakeLists.txt lists them. A folder includes only from itself, from
runtime/ and from the folders before it, and `find_objection` has the few rules that are stricter.
"""

import argparse
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

# The one file outside the back ends' folders that may name them.
BACKEND_LIST = Path("src/backends/Backends.cpp")
# Beside the front ends, and for all of them.
LINEAR_ALGEBRA = Path("src/import/linalg")
# Clang loads this code as a plugin, without the rest of the compiler.
ADVISOR = Path("src/llvm/regalloc")
ADVISOR_NEEDS = (Path("runtime"), Path("src/support"))
# These link to libtencast.so, and can call only what it exports.
CLIENTS = (Path("tools"), Path("python"))
PUBLIC_HEADER = Path("src/api/Api.h")

SOURCE_SUFFIXES = (".c", ".cpp", ".def", ".h", ".in", ".inc", ".td")
GENERATED_SUFFIXES = (".inc", ".pb.h")
INCLUDE = re.compile(r'\s*#?\s*include\s*["<](.+?)[">]')
STAGE = re.compile(r"^\s*(?:tencast_stage|add_subdirectory)\(\s*([\w/]+)", re.MULTILINE)


class Tree:
    """A repository. All paths count from its root."""

    def __init__(self, root: Path) -> None:
        self.root = root
        stages = STAGE.findall((root / "src" / "CMakeLists.txt").read_text())
        self.order = [Path("runtime"), *(Path("src", stage) for stage in stages), *CLIENTS]

    def list_sources(self) -> Iterator[Path]:
        for top in "runtime", "src", *CLIENTS:
            for path in sorted((self.root / top).rglob("*")):
                if path.suffix in SOURCE_SUFFIXES:
                    yield path.relative_to(self.root)

    def read_includes(self, file: Path) -> Iterator[tuple[int, Path]]:
        """Our own headers, with their lines. `llvm/X.h` is LLVM's unless we have that file."""
        for number, line in enumerate((self.root / file).read_text().splitlines(), 1):
            if not (match := INCLUDE.match(line)):
                continue
            for base in file.parent, "src", "runtime":
                header = Path(os.path.normpath(Path(base, match[1])))
                path = self.root / header
                is_generated = path.name.endswith(GENERATED_SUFFIXES) and path.parent.is_dir()
                if path.is_file() or is_generated:
                    yield number, header
                    break

    @functools.cached_property
    def public_headers(self) -> set[Path]:
        """The public header, and all that it includes."""
        found, waiting = set(), [PUBLIC_HEADER]
        while waiting:
            if (header := waiting.pop()) not in found and (self.root / header).is_file():
                found.add(header)
                waiting += (included for _, included in self.read_includes(header))
        return found

    def find_objection(self, file: Path, header: Path) -> str | None:
        ours, theirs = file.parent, header.parent
        if ours == theirs:
            return None
        if theirs not in self.order:
            return f"{theirs} has no place in the order"
        if ours in CLIENTS:
            if theirs == PUBLIC_HEADER.parent or header in self.public_headers:
                return None
            return f"{ours} may include only {PUBLIC_HEADER.parent} and what {PUBLIC_HEADER} needs"

        # A family is a subfolder such as src/import/onnx, with any folders below it.
        our_family, their_family = Path(*ours.parts[:3]), Path(*theirs.parts[:3])
        if our_family != their_family:
            if their_family.parent == BACKEND_LIST.parent:
                return None if file == BACKEND_LIST else f"only {BACKEND_LIST} may name a back end"
            if our_family == ADVISOR and theirs not in ADVISOR_NEEDS:
                return f"{ADVISOR} may include only {' and '.join(map(str, ADVISOR_NEEDS))}"
            are_siblings = len(our_family.parts) == 3 and our_family.parent == their_family.parent
            if are_siblings and their_family != LINEAR_ALGEBRA:
                return f"{our_family} and {their_family} must not know each other"
        if self.order.index(theirs) > self.order.index(ours):
            return f"{theirs} comes after {ours} in src/CMakeLists.txt"
        return None

    def find_faults(self) -> Iterator[str]:
        for file in self.list_sources():
            if file.parent not in self.order:
                yield f"{file}: error: src/CMakeLists.txt does not list the folder {file.parent}"
                continue
            for number, header in self.read_includes(file):
                if objection := self.find_objection(file, header):
                    yield f"{file}:{number}: error: includes {header}, but {objection}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    here = Path(__file__).resolve().parents[1]
    parser.add_argument("root", nargs="?", type=Path, default=here, help="(default: this checkout)")
    faults = list(Tree(parser.parse_args().root).find_faults())
    for fault in faults:
        print(fault)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
