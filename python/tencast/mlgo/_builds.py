"""Finds the modules that a C or C++ build left behind: in its objects, or in lld's temporaries."""

import os
import re
import shlex
import struct
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tencast.mlgo._common import MlgoError
from tencast.mlgo._corpus import Contents, is_strings, read_json, split_command

DATABASE = "compile_commands.json"
# What lld appends to an input's name for the module with its imports, and for its index.
_IMPORTED = ".3.import.bc"
_INDEX = ".thinlto.bc"
_BITCODE_MAGIC = (b"BC\xc0\xde", b"\xde\xc0\x17\x0b")
_LLD_FLAGS = "-Wl,--save-temps=import,--thinlto-emit-index-files"

Command = tuple[str, ...]


class _Unusable(Exception):
    """A file that gives no module. The text follows a count of files, and says what to do."""


@dataclass(frozen=True)
class Filters:
    command: re.Pattern[str] | None
    path: re.Pattern[str] | None
    excluded_path: re.Pattern[str] | None

    def check_path(self, path: str) -> None:
        if self.path and not self.path.search(path):
            raise _Unusable("not matched by --path-filter")
        if self.excluded_path and self.excluded_path.search(path):
            raise _Unusable("matched by --path-exclude")

    def check_command(self, command: Command) -> None:
        if self.command and not any(map(self.command.search, command)):
            raise _Unusable("with no argument that --cmd-filter matches")


def _read_sections(data: bytes) -> dict[bytes, memoryview]:
    """An ELF file's sections, by name. llvm-objcopy would take a process for each object."""
    order = "<" if data[5] == 1 else ">"
    if data[4] == 2:
        file_header, section_header = order + "40xQ10xHHH", order + "I20xQQI"
    else:
        file_header, section_header = order + "32xI10xHHH", order + "I12xIII"
    table, stride, count, names_at = struct.unpack_from(file_header, data)
    # Numbers that overflow the file's header are in the first section's.
    _, _, long_count, long_names_at = struct.unpack_from(section_header, data, table)
    if table + (count or long_count) * max(stride, 1) > len(data):
        raise ValueError("the table of sections is cut short")
    headers = [
        struct.unpack_from(section_header, data, table + number * stride)
        for number in range(count or long_count)
    ]
    names = headers[long_names_at if names_at == 0xFFFF else names_at][1]
    return {
        data[names + name : data.index(0, names + name)]: memoryview(data)[start : start + size]
        for name, start, size, _ in headers
    }


def _read(path: Path, if_missing: str) -> bytes:
    try:
        return path.read_bytes()
    except FileNotFoundError:
        raise _Unusable(if_missing) from None
    except OSError as error:
        raise _Unusable(f"that cannot be read: {error.strerror}") from None


def _is_bitcode(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            return file.read(4) in _BITCODE_MAGIC
    except OSError:
        return False


def _get_value(command: Command, prefix: str) -> str | None:
    values = [word.removeprefix(prefix) for word in command if word.startswith(prefix)]
    return values[-1] if values else None


def _get_output(entry: dict[str, str], command: Command) -> Path:
    # CMake's `output` is relative to the top of the build, whatever `directory` says, so -o leads.
    if "-o" in command[:-1]:
        output = command[len(command) - command[-2::-1].index("-o") - 1]
    else:
        joined = _get_value(command, "-o")
        output = entry.get("output") or joined or f"{Path(entry['file']).stem}.o"
    return Path(entry["directory"], output)


def _read_database(path: Path) -> dict[Path, Command]:
    """Each object's command."""
    entries = read_json(path)
    if not isinstance(entries, list):
        raise MlgoError(f"{path} is not a compilation database, which is a list of commands")
    commands = {}
    for number, entry in enumerate(entries, 1):
        try:
            command = entry.get("arguments") or shlex.split(entry["command"] + "")
            if not is_strings(command):
                raise TypeError
            output = path.parent / _get_output(entry, tuple(command))
        except (AttributeError, KeyError, TypeError, ValueError):
            raise MlgoError(
                f"{path}: entry {number} needs 'directory', 'file', and either 'arguments' or a "
                "'command' that a shell could read"
            ) from None
        commands[Path(os.path.normpath(output))] = tuple(command)
    return commands


class Build:
    """A build's folder, or its compilation database."""

    def __init__(self, source: Path, filters: Filters) -> None:
        self._source = Path(os.path.abspath(source))
        self._filters = filters
        self.folder = self._source if source.is_dir() else self._source.parent
        # The files that gave no module, by reason.
        self.skipped: dict[str, list[str]] = defaultdict(list)
        # The modules that --cmd-filter could not judge.
        self.unfiltered = 0
        self._commands: dict[Path, Command] = {}
        self._commands_by_name: dict[str, Command] = defaultdict(tuple)

    def read_modules(self) -> Iterator[Contents]:
        if self._source == self.folder:
            objects, imported = self._find(".o"), self._find(_IMPORTED)
            if imported and self._filters.command and (self.folder / DATABASE).exists():
                self._commands = _read_database(self.folder / DATABASE)
        else:
            self._commands = _read_database(self._source)
            objects = list(self._commands)
            imported = self._find(_IMPORTED) if any(map(_is_bitcode, objects)) else []
        for path, command in self._commands.items():
            self._commands_by_name[path.name] += command
        if imported:
            files = [path.with_name(path.name.removesuffix(_IMPORTED)) for path in imported]
        else:
            files = objects
        # Distributed ThinLTO links a few plain objects too, and a corpus cannot hold both kinds.
        needs_index = not imported and any(map(self._has_index, objects))
        for path in files:
            name = os.path.relpath(path, self.folder)
            try:
                self._filters.check_path(name)
                contents = (self._read_imported if imported else self._read_object)(path, name)
                if needs_index and contents.index is None:
                    raise _Unusable("compiled without ThinLTO, unlike the rest")
            except _Unusable as reason:
                self.skipped[str(reason)].append(name)
            else:
                yield contents

    def _find(self, suffix: str) -> list[Path]:
        return sorted(path for path in self.folder.rglob(f"*{suffix}") if not path.is_dir())

    def _has_index(self, path: Path) -> bool:
        try:
            name = os.path.relpath(path, self.folder)
            self._filters.check_path(name)
            return self._read_object(path, name).index is not None
        except _Unusable:
            return False

    def _read_object(self, path: Path, name: str) -> Contents:
        data = _read(path, "missing; finish the build first")
        if data.startswith(_BITCODE_MAGIC):
            raise _Unusable(
                f"compiled for LTO; use -flto=thin and link with {_LLD_FLAGS}, or name the folder "
                "that holds distributed ThinLTO's native objects"
            )
        if not data.startswith(b"\x7fELF"):
            raise _Unusable("not in ELF")
        try:
            sections = _read_sections(data)
        except (struct.error, IndexError, OverflowError, ValueError):
            raise _Unusable("damaged; build again") from None
        bitcode = bytes(sections.get(b".llvmbc", b""))
        if not bitcode.startswith(_BITCODE_MAGIC) or not sections.get(b".llvmcmd"):
            raise _Unusable(
                "with no embedded bitcode and command; compile with -Xclang -fembed-bitcode=all, "
                "or in distributed ThinLTO with -mllvm -lto-embed-bitcode=post-merge-pre-opt"
            )
        command = split_command(bytes(sections[b".llvmcmd"]))
        self._filters.check_command(command)
        if (index := _get_value(command, "-fthinlto-index=")) is None:
            return Contents(name, bitcode, command=command)
        # The path is relative to where clang ran, which is not the same if the build has moved.
        ran_in = _get_value(command, "-fdebug-compilation-dir=") or "."
        places = [folder / index for folder in (self.folder / ran_in, *path.parents)]
        place = next((place for place in places if place.exists()), places[0])
        return Contents(name, bitcode, self._read_index(place), command)

    def _read_index(self, path: Path) -> bytes:
        reason = f"with no ThinLTO index; keep the index files, or link with {_LLD_FLAGS}"
        if not (index := _read(path, reason)).startswith(_BITCODE_MAGIC):
            raise _Unusable(reason)
        return index

    def _read_imported(self, path: Path, name: str) -> Contents:
        # lld calls an archive's member `libz.a(inflate.o at 4242)`.
        member = re.fullmatch(r".*\((.*) at \d+\)", path.name)
        command = self._commands_by_name.get(member[1]) if member else self._commands.get(path)
        if command:
            self._filters.check_command(command)
        bitcode = _read(Path(f"{path}{_IMPORTED}"), "missing; link again")
        if not bitcode.startswith(_BITCODE_MAGIC):
            raise _Unusable("damaged; build again")
        index = self._read_index(Path(f"{path}{_INDEX}"))
        if self._filters.command and not command:
            self.unfiltered += 1
        return Contents(name, bitcode, index)
