"""A corpus in ml-compiler-opt's layout: modules of bitcode, and the commands that compile them.

    corpus_description.json   `modules`, `has_thinlto` and perhaps `global_command_override`
    NAME.bc                   the bitcode, before it is optimised
    NAME.cmd                  clang's arguments, with a NUL between them
    NAME.thinlto.bc           the module's ThinLTO index

What we add to the description is under the key `tencast`, which ml-compiler-opt ignores.
"""

import dataclasses
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from tencast.mlgo._common import MlgoError, write_atomically

DESCRIPTION = "corpus_description.json"
FORMAT_VERSION = 1
# Stands for the override where the build recorded no commands, until the user writes one.
UNSPECIFIED = ("<UNSPECIFIED>",)

# Flags that name a file of the build, or ask for another output. These take the next argument.
_PAIRED_FLAGS = re.compile(
    r"-(o|x|MF|MT|MQ|MJ|include|include-pch|imacros|load|ivfsoverlay|working-directory"
    r"|dependency-(file|dot)|header-include-file|split-dwarf-(file|output)|opt-record-file"
    r"|serialize-diagnostic-file|-?serialize-diagnostics|stack-usage-file|diagnostic-log-file"
    r"|coverage-(notes|data)-file|mlink-(builtin-bitcode|bitcode-file))"
)
# These stand alone, or have their value after an equals sign.
_JOINED_FLAGS = re.compile(
    r"-(M|MM|MD|MMD|MP|MV|MG|sys-header-deps|module-file-deps|fdepfile-entry|Werror"
    r"|fembed-bitcode(-marker)?|fthinlto-index|fthin-link-bitcode|flto(-unit)?|ffat-lto-objects"
    r"|fplugin|fpass-plugin|fmodule-(map-)?file|gsplit-dwarf|save-temps|ftime-trace|stats-file"
    r"|fprofile-(use|instr-use|instrument-use(-path)?|sample-use|remapping-file|list)"
    r"|fmemory-profile-use|fsanitize-(system-|coverage-)?(ignore|allow)list|working-directory"
    r"|fxray-(attr-list|always-instrument|never-instrument)|coverage-(notes|data)-file"
    r"|frandomize-layout-seed-file|-warning-suppression-mappings)(=.*)?"
    r"|-fbasic-block-sections=list=.*|-Wp,-MM?D,.*"
)
_LLVM_FLAGS = re.compile(r"--?(lto-embed-bitcode|thinlto-assume-merged|load)(=.*)?")
_ACTIONS = ("-c", "-S", "-emit-obj", "-emit-llvm", "-emit-llvm-bc", "-emit-llvm-uselists")


@dataclass(frozen=True)
class Module:
    # Unique among the corpora that were read together: GROUP/path.
    name: str
    # The project or the model that it came from. Modules are held out by this.
    group: str
    bitcode: Path
    # ThinLTO's index.
    index: Path | None
    # clang's arguments, for the driver or for cc1, less those that name files.
    command: tuple[str, ...]
    # If it came from a model, the arguments of `tencast compile`: the model first, and no -o.
    model: tuple[str, ...] | None


@dataclass(frozen=True)
class Contents:
    """What a source gives for one module."""

    # Where it lay in its build. It may be absolute, or lead out of the build's folder.
    path: str
    bitcode: bytes
    index: bytes | None = None
    command: tuple[str, ...] | None = None
    model: tuple[str, ...] | None = None


def split_command(data: bytes) -> tuple[str, ...]:
    return tuple(os.fsdecode(data).removesuffix("\0").split("\0"))


def _get_plain_parts(path: str) -> list[str]:
    return [part for part in PurePosixPath(path).parts if part.strip("/") not in ("", "..")]


class Writer:
    """Fills an empty folder, which is a corpus only once `finish` has described it."""

    def __init__(self, folder: Path, override: Sequence[str] | None) -> None:
        self._folder = folder
        self._override = override
        self._origins: dict[str, dict[str, object]] = {}
        self._has_thinlto = False
        self.lacks_commands = False

    def __len__(self) -> int:
        return len(self._origins)

    def add(self, group: str, contents: Contents) -> None:
        if self._origins and self._has_thinlto != (contents.index is not None):
            raise MlgoError(
                "a corpus cannot mix ThinLTO's modules with others. Give each source a corpus of "
                "its own under one folder, which the later steps read as a whole"
            )
        self._has_thinlto = contents.index is not None
        stem = "/".join([group, *_get_plain_parts(contents.path)])
        name, copy = stem, 1
        # One module's bitcode may be called as another's index is.
        while any((self._folder / f"{name}{end}").exists() for end in (".bc", ".thinlto.bc")):
            copy += 1
            name = f"{stem}.{copy}"
        self._origins[name] = {"group": group}
        if contents.model is not None:
            self._origins[name]["model"] = contents.model
        write_atomically(self._folder / f"{name}.bc", contents.bitcode)
        if contents.index is not None:
            write_atomically(self._folder / f"{name}.thinlto.bc", contents.index)
        if contents.command is not None:
            write_atomically(self._folder / f"{name}.cmd", os.fsencode("\0".join(contents.command)))
        elif self._override is None:
            self.lacks_commands = True

    def finish(self) -> None:
        description: dict[str, object] = {}
        if override := UNSPECIFIED if self.lacks_commands else self._override:
            description["global_command_override"] = override
        description["has_thinlto"] = self._has_thinlto
        description["modules"] = list(self._origins)
        description["tencast"] = {"format_version": FORMAT_VERSION, "modules": self._origins}
        write_atomically(
            self._folder / DESCRIPTION, f"{json.dumps(description, indent=2)}\n".encode()
        )


def is_strings(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise MlgoError(f"cannot read {path}: {error.strerror}") from None
    except ValueError as error:
        raise MlgoError(f"{path} is not JSON: {error}") from None


def _read_description(path: Path) -> dict[str, Any]:
    def require(condition: object, rule: str) -> None:
        if not condition:
            raise MlgoError(f"{path}: {rule}")

    description = read_json(path)
    require(isinstance(description, dict), "this is not a corpus's description")
    # The version comes first, because a newer format may change anything else.
    ours = description.setdefault("tencast", {"format_version": FORMAT_VERSION})
    version = ours.get("format_version") if isinstance(ours, dict) else None
    require(isinstance(version, int) and version > 0, "'tencast' has no 'format_version'")
    require(
        ours["format_version"] <= FORMAT_VERSION,
        f"its format is version {version}, and this Tencast reads up to {FORMAT_VERSION}. "
        "Upgrade Tencast, or extract the corpus again",
    )
    origins = ours.setdefault("modules", {})
    require(
        isinstance(origins, dict)
        and all(
            isinstance(origin, dict)
            and isinstance(origin.get("group"), str)
            and is_strings(origin.get("model", []))
            for origin in origins.values()
        ),
        "'tencast' must give each of its 'modules' a 'group'",
    )
    require(is_strings(description.get("modules")), "'modules' must be a list of paths")
    require(description["modules"], "it lists no modules")
    require(isinstance(description.get("has_thinlto"), bool), "'has_thinlto' must be true or false")
    override = description.setdefault("global_command_override", [])
    require(is_strings(override), "'global_command_override' must be a list of clang's arguments")
    require(
        UNSPECIFIED[0] not in override,
        f"the build recorded no commands. Replace {UNSPECIFIED[0]} in 'global_command_override' "
        "with clang's arguments, or extract the corpus again with --command='-O2 -fPIC ...'",
    )
    return dict(description)


def _read_modules(folder: Path) -> Iterator[Module]:
    description = _read_description(folder / DESCRIPTION)

    def find(name: str) -> Path:
        if not (folder / name).is_file():
            raise MlgoError(
                f"{folder / name} is missing. Extract the corpus again, or take the module out of "
                f"'modules' in {folder / DESCRIPTION}"
            )
        return folder / name

    for path in dict.fromkeys(description["modules"]):
        parts = _get_plain_parts(path)
        origin = description["tencast"]["modules"].get(path, {})
        group = origin.get("group") or (parts[0] if len(parts) > 1 else folder.name)
        bitcode = find(f"{path}.bc")
        command = description["global_command_override"] or split_command(
            find(f"{path}.cmd").read_bytes()
        )
        yield Module(
            name="/".join(parts if parts[:1] == [group] and parts[1:] else [group, *parts]),
            group=group,
            bitcode=bitcode,
            index=find(f"{path}.thinlto.bc") if description["has_thinlto"] else None,
            command=_remove_files(command),
            model=tuple(origin["model"]) if "model" in origin else None,
        )


def _find_corpora(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """Follows links, so that a folder of links can gather corpora that lie elsewhere."""
    if folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if (folder / DESCRIPTION).exists():
        yield folder
        return
    for child in sorted(folder.iterdir()):
        if child.is_dir() and not child.name.startswith("."):
            yield from _find_corpora(child, seen)


def read_corpus(folder: Path) -> list[Module]:
    """The modules of the corpus in `folder`, or of all the corpora below it."""
    if not folder.is_dir():
        raise MlgoError(f"{folder} is not a folder; `tencast mlgo corpus` makes a corpus")
    modules: dict[str, Module] = {}
    try:
        for corpus in _find_corpora(folder.resolve(), set()):
            for module in _read_modules(corpus):
                name, copy = module.name, 1
                while name in modules:
                    copy += 1
                    name = f"{module.name}.{copy}"
                modules[name] = dataclasses.replace(module, name=name)
    except OSError as error:
        raise MlgoError(f"cannot read {error.filename}: {error.strerror}") from None
    if not modules:
        raise MlgoError(
            f"there is no {DESCRIPTION} in or below {folder}; `tencast mlgo corpus` makes a corpus"
        )
    return list(modules.values())


def _split_flags(command: Sequence[str]) -> Iterator[tuple[str, str, list[str]]]:
    """Each flag, with its separate value if that matters here, and the arguments that spell it."""
    arguments = iter(command)

    def take(first: str) -> list[str]:
        return [first, next(arguments, "")] if first == "-Xclang" else [first]

    for argument in arguments:
        spelling = take(argument)
        flag, value = spelling[-1], ""
        if flag == "-mllvm" or _PAIRED_FLAGS.fullmatch(flag):
            spelling += take(next(arguments, ""))
            value = spelling[-1]
        yield flag, value, spelling


def _remove_files(command: Sequence[str]) -> tuple[str, ...]:
    kept: list[str] = []
    for flag, value, spelling in _split_flags(command):
        if flag == "-mllvm":
            is_dropped = _LLVM_FLAGS.fullmatch(value)
        else:
            is_dropped = _PAIRED_FLAGS.fullmatch(flag) or _JOINED_FLAGS.fullmatch(flag)
        if not is_dropped:
            kept += spelling
    return tuple(kept)


def get_clang_arguments(
    command: Sequence[str],
    bitcode: str,
    index: str | None,
    output: str,
    *,
    stage: Literal["all", "optimize", "generate"],
    cc1_flags: Sequence[str] = (),
) -> list[str]:
    """The arguments with which clang compiles a module, needing no files but those given.

    "all" makes an object, as the build did. "optimize" and then "generate" make the same code by
    way of optimised bitcode, so that a rollout pays only for the second, which ignores `index`.
    """
    is_cc1 = "-cc1" in command[:1]
    arguments = [
        argument
        for flag, _, spelling in _split_flags(command)
        if flag not in _ACTIONS
        for argument in spelling
    ]
    for_cc1 = list(cc1_flags)
    if stage == "optimize":
        arguments += ["-emit-llvm-bc"] if is_cc1 else ["-c", "-emit-llvm"]
        # The order of a value's uses steers the back end.
        for_cc1.append("-emit-llvm-uselists")
    else:
        arguments.append("-emit-obj" if is_cc1 else "-c")
    if stage == "generate":
        for_cc1.append("-disable-llvm-passes")
    elif index is not None:
        # The module already holds what it imports, so the other modules are not needed.
        arguments += [f"-fthinlto-index={index}", "-mllvm", "-thinlto-assume-merged"]
    if is_cc1:
        arguments += for_cc1
    else:
        arguments += ["-Qunused-arguments", "-fno-crash-diagnostics"]
        arguments += [argument for flag in for_cc1 for argument in ("-Xclang", flag)]
    return [*arguments, "-Wno-override-module", "-x", "ir", bitcode, "-o", output]
