"""`tencast mlgo corpus`: extracts modules and their commands from models and from builds."""

import argparse
import contextlib
import functools
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from tencast._command import find_command
from tencast._keywords import get_options
from tencast.mlgo import _corpus
from tencast.mlgo._builds import DATABASE, Build, Filters
from tencast.mlgo._common import MlgoError, find_tool

# A corpus grows in a folder with this prefix, inside its own, until it is whole.
_STAGING = ".extracting-"
_COMPILE_OPTIONS = get_options("mlgo corpus").values()


def _compile_pattern(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise argparse.ArgumentTypeError(f"'{text}' is not a regular expression: {error}") from None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "sources",
        nargs="+",
        type=Path,
        metavar="SOURCE",
        help=f"an ONNX or StableHLO model, a {DATABASE}, or a build's folder",
    )
    parser.add_argument(
        "-o", dest="output", type=Path, required=True, metavar="DIR", help="a new or empty folder"
    )
    parser.add_argument(
        "--group",
        metavar="NAME",
        help="the name by which these modules are held out (default: each model's or project's)",
    )
    builds = parser.add_argument_group("for builds")
    for flag, meaning in {
        "--cmd-filter": "keep modules with an argument that matches, such as '^-O2|-O3'",
        "--path-filter": "keep modules whose path in the build matches",
        "--path-exclude": "drop modules whose path in the build matches",
    }.items():
        builds.add_argument(flag, type=_compile_pattern, metavar="REGEX", help=meaning)
    builds.add_argument(
        "--command",
        dest="override",
        metavar="FLAGS",
        help="compile every module with these, as in --command='-O2 -fPIC'; lld's ThinLTO needs it",
    )
    models = parser.add_argument_group("for models, as in `tencast compile`")
    models.add_argument(
        "--cpu", action="append", default=[], help="repeat it for a module for each CPU"
    )
    for option in _COMPILE_OPTIONS:
        add = functools.partial(models.add_argument, option.flag, dest=option.keyword)
        if option.type == "bool":
            add(action="store_true", help=option.help)
        else:
            add(action="append", default=[], metavar=option.form, help=option.help)


def _get_compile_flags(arguments: argparse.Namespace) -> list[str]:
    """Files are made absolute, because later steps compile the model again from elsewhere."""
    flags = []
    for option in _COMPILE_OPTIONS:
        given = getattr(arguments, option.keyword)
        if option.type == "bool":
            flags += [option.flag] * given
            continue
        for value in given:
            if option.type == "file":
                value = os.path.abspath(value)
            elif option.type == "constants" and value.endswith(".npy"):
                name, equals, file = value.rpartition("=")
                value = name + equals + os.path.abspath(file)
            flags += [option.flag, value]
    return flags


def _run_tool(command: Sequence[str], model: str) -> None:
    result = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if result.returncode != 0:
        message = result.stderr.strip().removeprefix("error: ")
        raise MlgoError(message or f"{model}: {command[0]} ended with status {result.returncode}")


def _compile_model(model: tuple[str, ...], scratch: Path) -> _corpus.Contents:
    with tempfile.TemporaryDirectory(dir=scratch) as name:
        folder = Path(name)
        _run_tool([str(find_command()), "compile", *model, "--emit", "llvm", "-o", name], model[0])
        listing = next(folder.glob("*.ll"))
        target = _corpus.read_json(listing.with_suffix(".json"))["target"]
        # Tencast has optimised this already, and each function names its own CPU and features.
        command = (
            *("-cc1", "-triple", target["triple"], "-O2", "-emit-obj", "-disable-llvm-passes"),
            *("-mrelocation-model", "pic", "-pic-level", "2", "-target-cpu", target["cpu"]),
        )
        bitcode = folder / "module.bc"
        assemble = _corpus.get_clang_arguments(
            command, str(listing), None, str(bitcode), stage="optimize"
        )
        _run_tool([find_tool("clang"), *assemble], model[0])
        path = f"{Path(model[0]).stem}-{target['cpu']}"
        return _corpus.Contents(path, bitcode.read_bytes(), command=command, model=model)


def _is_build(source: Path) -> bool:
    return source.is_dir() or source.suffix == ".json"


def _get_project(folder: Path) -> str:
    """`zstd/build` is zstd."""
    names = [
        part for part in folder.parts[1:] if not re.fullmatch(r"_?(build|out)([-_.].*)?", part)
    ]
    return names[-1] if names else "build"


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"


def _add_build(
    writer: _corpus.Writer, source: Path, arguments: argparse.Namespace, is_alone: bool
) -> None:
    filters = Filters(arguments.cmd_filter, arguments.path_filter, arguments.path_exclude)
    build = Build(source, filters)
    before = len(writer)
    for contents in build.read_modules():
        writer.add(arguments.group or _get_project(build.folder), contents)
    reasons = [
        f"{_count(len(paths), 'file')} ({paths[0]}{', ...' * (len(paths) > 1)}) {reason}"
        for reason, paths in build.skipped.items()
    ]
    if len(writer) == before:
        if not reasons:
            raise MlgoError(f"{source} has no objects; build it with -Xclang -fembed-bitcode=all")
        raise MlgoError("\n  ".join([f"{source} gave no modules:", *reasons]))
    for reason in reasons:
        print(f"{'Skipped' if is_alone else f'{source}: skipped'} {reason}")
    if build.unfiltered:
        print(
            f"warning: --cmd-filter kept {_count(build.unfiltered, 'module')} unseen, because lld "
            f"records no commands and {build.folder / DATABASE} does not give them",
            file=sys.stderr,
        )


def _check_arguments(arguments: argparse.Namespace) -> None:
    for source in arguments.sources:
        if not source.exists():
            raise MlgoError(f"{source} does not exist")
        if source.suffix in (".o", ".a", ".bc") and not source.is_dir():
            raise MlgoError(f"{source} is not a model; name its build's folder, or its {DATABASE}")
    if arguments.group is not None and not re.fullmatch(r"[^./,][^/,]*", arguments.group):
        raise MlgoError("--group must be a name with no slash, no comma and no leading dot")
    are_builds = [_is_build(source) for source in arguments.sources]
    if all(are_builds) and (arguments.cpu or _get_compile_flags(arguments)):
        flag = "--cpu" if arguments.cpu else _get_compile_flags(arguments)[0]
        raise MlgoError(f"{flag} is for models; give a build's modules their flags with --command")
    if not all(are_builds) and arguments.override is not None:
        raise MlgoError("--command is for builds; choose a model's code with --target and --cpu")
    if not any(are_builds) and (
        arguments.cmd_filter or arguments.path_filter or arguments.path_exclude
    ):
        raise MlgoError("the filters are for builds; name only the models that you want")


def _parse_override(text: str) -> list[str]:
    try:
        command = shlex.split(text)
    except ValueError as error:
        raise MlgoError(f"--command: {error}") from None
    if not command or not command[0].startswith("-"):
        raise MlgoError("--command takes clang's flags without its name: --command='-O2 -fPIC'")
    # ml-compiler-opt runs the command as it stands.
    action = "-emit-obj" if command[0] == "-cc1" else "-c"
    return command if action in command else [*command, action]


@contextlib.contextmanager
def _stage(output: Path) -> Iterator[Path]:
    """A folder whose files move to `output` if all goes well. Otherwise nothing is left."""
    existed = output.exists()
    if (output / _corpus.DESCRIPTION).exists():
        raise MlgoError(f"{output} already holds a corpus; remove it, or give -o another folder")
    if existed and any(not path.name.startswith(_STAGING) for path in output.iterdir()):
        raise MlgoError(f"{output} is not empty; give -o a new folder")
    output.mkdir(parents=True, exist_ok=True)
    staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=output))
    try:
        yield staging
        for path in sorted(staging.iterdir(), key=lambda path: path.name == _corpus.DESCRIPTION):
            path.rename(output / path.name)
    finally:
        shutil.rmtree(staging)
        if not existed and not any(output.iterdir()):
            output.rmdir()


def run(arguments: argparse.Namespace) -> None:
    _check_arguments(arguments)
    override = None if arguments.override is None else _parse_override(arguments.override)
    cpus = [["--cpu", cpu] for cpu in dict.fromkeys(arguments.cpu)] or [[]]
    try:
        with _stage(arguments.output) as staging:
            writer = _corpus.Writer(staging, override)
            for source in dict.fromkeys(arguments.sources):
                if _is_build(source):
                    _add_build(writer, source, arguments, len(arguments.sources) == 1)
                    continue
                group = arguments.group or source.stem.lstrip(".") or "model"
                for cpu in cpus:
                    model = (os.path.abspath(source), *cpu, *_get_compile_flags(arguments))
                    writer.add(group, _compile_model(model, staging))
            writer.finish()
    except OSError as error:
        raise MlgoError(f"{error.filename or arguments.output}: {error.strerror}") from None
    print(f"Wrote {_count(len(writer), 'module')} to {arguments.output}")
    if writer.lacks_commands:
        print(
            "warning: lld records no commands. Before you use the corpus, replace "
            f"{_corpus.UNSPECIFIED[0]} in {arguments.output / _corpus.DESCRIPTION} with clang's "
            "arguments, or extract it again with --command",
            file=sys.stderr,
        )
