#!/usr/bin/env python3
"""Compiles models with two builds of Tencast, and fails if any file of their bundles differs.

This shows that a change to the compiler leaves machine code and weights as they were. A bundle
holds nothing that names the build, so files are compared whole. Errors and warnings count too.
"""

import argparse
import contextlib
import dataclasses
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TextIO

REPOSITORY = Path(__file__).resolve().parents[1]
# AVX2; AVX-512 with VNNI and bf16; NEON with dotprod.
DEFAULT_CPUS = [
    "x86_64-linux-gnu:x86-64-v3",
    "x86_64-linux-gnu:znver4",
    "aarch64-linux-gnu:cortex-a76",
]
FUNCTIONS_SHOWN = 6

Words = tuple[str, ...]


def hash_files(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while chunk := file.read(1 << 20):
                digest.update(chunk)
    return digest.hexdigest()[:32]


@dataclasses.dataclass(frozen=True)
class Case:
    """One run of `tencast compile`, but for the build and the output's folder."""

    name: str
    folder: Path  # The command runs here.
    words: Words  # Models and flags.
    inputs_digest: str
    # Further flags, which are tried in turn for as long as the model is refused.
    retries: tuple[Words, ...] = ()
    may_be_refused: bool = False

    def for_cpus(self, cpus: Sequence[str]) -> Iterator["Case"]:
        """A case for each `[TRIPLE:]CPU`, unless this one names its own target."""
        if any(word.startswith(("--cpu", "--target")) for word in self.words):
            yield self
            return
        for choice in cpus:
            triple, _, cpu = choice.rpartition(":")
            target = (f"--cpu={cpu}", *([f"--target={triple}"] if triple else []))
            yield dataclasses.replace(self, name=f"{self.name} on {cpu}", words=self.words + target)


def make_case(name: str, folder: Path, words: Sequence[str]) -> Case:
    files = (folder / word.rpartition("=")[2] for word in words)
    return Case(name, folder, tuple(words), hash_files(filter(os.path.isfile, files)))


def read_list(path: Path, flags: Words) -> Iterator[Case]:
    for line in path.read_text().splitlines():
        if words := shlex.split(line, comments=True):
            yield make_case(shlex.join(words), path.parent, [*words, *flags])


def export_benchmark(names: Sequence[str], folder: Path, flags: Words) -> Iterator[Case]:
    """The benchmark's models, at the sizes at which it times them."""
    sys.path.append(str(REPOSITORY))
    from bench import models

    for name in (model for group in names for model in models.GROUPS.get(group, [group])):
        prepared = models.prepare(name, folder, {})
        dims = [f"--dim={dim}={size}" for dim, size in prepared.dims.items()]
        yield make_case(name, prepared.path.parent, [prepared.path.name, *dims, *flags])


def write_node_tests(pattern: str, scratch: Path, flags: Words) -> Iterator[Case]:
    """ONNX's node tests. Of those that differ only in the data that they feed, one is enough."""
    import numpy as np
    import onnx
    from onnx.backend.test.loader import load_model_tests

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tests = load_model_tests(kind="node")
    seen = set()
    for test in tests:
        if not re.search(pattern, test.name):
            continue
        assert test.model and test.data_sets
        folder = scratch / test.name
        folder.mkdir()
        test.model.graph.name = "test"
        onnx.save(test.model, folder / "model.onnx")

        # A bundle needs the inputs that decide a rank or an axis as constants.
        constants, deciding = [], []
        feeds = zip(test.model.graph.input, test.data_sets[0][0], strict=True)
        for index, (port, value) in enumerate(feeds):
            if isinstance(value, np.ndarray | np.generic):
                value = onnx.numpy_helper.from_array(np.asarray(value))
            if isinstance(value, onnx.TensorProto):
                onnx.save_tensor(value, folder / f"{index}.pb")
                constants.append(f"--const={port.name}={index}.pb")
                if len(value.dims) <= 1:
                    deciding.append(folder / f"{index}.pb")
        identity = hash_files([folder / "model.onnx", *deciding])
        if identity not in seen:
            seen.add(identity)
            retries = tuple(filter(None, [tuple(constants[1:]), tuple(constants)]))
            digest = hash_files(sorted(folder.iterdir()))
            yield Case(test.name, folder, ("model.onnx", *flags), digest, retries, True)


@dataclasses.dataclass(frozen=True)
class Outcome:
    status: int
    messages: str
    files: dict[str, str]  # The digest of each, by name.


class Build:
    def __init__(self, folder: Path) -> None:
        self.command = folder.resolve() / "bin" / "tencast"
        self.library = folder.resolve() / "lib" / "libtencast.so"
        # The command of a build that was copied would load the library from where it was built.
        self.environment = os.environ | {"LD_LIBRARY_PATH": str(self.library.parent)}

    def compile(self, case: Case, output: Path) -> Outcome:
        messages = ""
        for retry in ((), *case.retries):
            result = subprocess.run(
                [self.command, "compile", *case.words, *retry, "-o", output],
                cwd=case.folder,
                env=self.environment,
                capture_output=True,
                errors="replace",
            )
            messages += result.stderr.replace(str(output), "OUTPUT")
            if result.returncode != 1:
                break
        files = {path.name: hash_files([path]) for path in sorted(output.glob("*"))}
        return Outcome(result.returncode, messages, files)


class Digests:
    """The outcomes of one build, in a file with a line of JSON for each."""

    def __init__(self, file: TextIO, build: Build) -> None:
        self._file = file
        self._build_digest = hash_files([build.command, build.library])
        file.seek(0)
        self._outcomes = {key: Outcome(**outcome) for key, outcome in map(json.loads, file)}

    def _get_key(self, case: Case) -> str:
        identity = [self._build_digest, case.inputs_digest, case.words, case.retries]
        return hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:32]

    def find(self, case: Case) -> Outcome | None:
        return self._outcomes.get(self._get_key(case))

    def add(self, case: Case, outcome: Outcome) -> None:
        if self.find(case) != outcome:
            self._file.write(json.dumps([self._get_key(case), dataclasses.asdict(outcome)]) + "\n")
            self._file.flush()


def disassemble(path: Path) -> dict[str, str]:
    """Each function's instructions, less what changes whenever another function does."""
    command = ["llvm-objdump-22", "-d", "--no-addresses", "--no-show-raw-insn", path.name]
    text = subprocess.check_output(command, cwd=path.parent, text=True)
    text = re.sub(r"0x[0-9a-f]+ (?=<)|\+0x[0-9a-f]+(?=>)", "", text)  # Addresses of branches.
    text = re.sub(r"\.([0-9a-f]{16}|extern)(?=>)", "", text)  # Aliases, one with the bundle's hash.
    text = re.sub(r"\n[ \t]+(nop\w*|int3)\b.*", "", text)  # Padding.
    path.with_suffix(".disassembly").write_text(text)
    parts = re.split(r"^<(.+)>:$", text, flags=re.MULTILINE)
    return {name: body.strip() for name, body in zip(parts[1::2], parts[2::2], strict=True)}


def describe_objects(old: Path, new: Path) -> str:
    before, after = disassemble(old), disassemble(new)
    names = [name for name in before | after if before.get(name) != after.get(name)]
    if not names:
        return "in its data, its symbols or its addresses, but in no function's instructions"
    notes = [
        name + (" (new)" if name not in before else " (gone)" if name not in after else "")
        for name in names[:FUNCTIONS_SHOWN]
    ]
    rest = f" and {len(names) - len(notes)} more" if len(names) > len(notes) else ""
    return f"in {', '.join(notes)}{rest}"


def describe_differences(old: Outcome, new: Outcome, folder: Path) -> Iterator[str]:
    """`folder` holds the two bundles, as `old` and `new`."""
    if (old.status, old.messages) != (new.status, new.messages):
        for side, outcome in ("old", old), ("new", new):
            yield f"the {side} build exits with {outcome.status}"
            yield from (f"  {line}" for line in outcome.messages.splitlines())
    if old.status or new.status:
        return
    for name in old.files | new.files:
        if name not in old.files or name not in new.files:
            yield f"only the {'old' if name in old.files else 'new'} build writes {name}"
        elif old.files[name] != new.files[name]:
            pair = folder / "old" / name, folder / "new" / name
            yield f"{name} differs" + (f" {describe_objects(*pair)}" if name.endswith(".o") else "")


@dataclasses.dataclass(frozen=True)
class Result:
    verdict: str
    old: Outcome
    problems: Sequence[str] = ()


@dataclasses.dataclass(frozen=True)
class Comparison:
    old: Build
    new: Build | None
    digests: Digests
    scratch: Path
    kept: Path | None

    def run(self, case: Case) -> Result:
        with tempfile.TemporaryDirectory(dir=self.scratch) as name:
            folder = Path(name)
            old = self.digests.find(case)
            new = self.new.compile(case, folder / "new") if self.new else None
            # Digests cannot say where files differ, so a difference is confirmed by compiling.
            if not old or (new and new != old):
                old = self.old.compile(case, folder / "old")
            if new and new != old:
                problems = list(describe_differences(old, new, folder))
                if self.kept:
                    kept = self.kept / re.sub(r"[^\w.=]+", "-", case.name)[-200:]
                    shutil.copytree(folder, kept, dirs_exist_ok=True)
                    problems.append(f"see {kept}")
                return Result("different", old, problems)
        if old.status == 0:
            return Result("equal" if new else "recorded", old)
        if old.status == 1 and case.may_be_refused:
            return Result("refused alike" if new else "refused", old)
        problem = f"there is nothing to compare, since the compiler exits with {old.status}"
        return Result("failed", old, [problem, *old.messages.splitlines()])


def report(comparison: Comparison, cases: Sequence[Case], jobs: int, limit: int) -> bool:
    """Prints each case that has a problem, then the counts. Returns whether all is well."""
    verdicts: Counter[str] = Counter()
    faults = 0
    pool = ThreadPoolExecutor(jobs)
    try:
        for case, result in zip(cases, pool.map(comparison.run, cases), strict=True):
            if result.old.status >= 0:  # A signal may have come from outside.
                comparison.digests.add(case, result.old)
            verdicts[result.verdict] += 1
            if result.problems:
                print(case.name, *result.problems, sep="\n  ", flush=True)
                faults += 1
                if faults == limit:
                    break
    finally:
        pool.shutdown(cancel_futures=True)
    verdicts["not tried"] = len(cases) - verdicts.total()
    counts = ", ".join(f"{count} {verdict}" for verdict, count in (+verdicts).most_common())
    print(f"{len(cases)} compilations: {counts}")
    return faults == 0


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("old", type=Path, metavar="OLD_BUILD", help="a folder with bin/tencast and lib/")
    add("new", type=Path, metavar="NEW_BUILD", help="another")
    add("models", nargs="*", metavar="MODEL", help="an ONNX or StableHLO file")
    add(
        "--node-tests",
        nargs="?",
        const="",
        metavar="REGEX",
        help="add ONNX's node tests, or those whose names match",
    )
    add(
        "--benchmark",
        action="append",
        default=[],
        metavar="NAME",
        help="add a model of the benchmark, or the group main, quantized or others; "
        "this needs the benchmark's Python, and exports what is missing",
    )
    add(
        "--model-dir",
        type=Path,
        default=REPOSITORY / "bench" / "exported",
        metavar="DIR",
        help="where the benchmark's models are kept (default: bench/exported)",
    )
    add(
        "--list",
        type=Path,
        action="append",
        default=[],
        metavar="FILE",
        help="add each line of FILE: a model and its flags, with paths from FILE's folder",
    )
    add(
        "--cpu",
        action="append",
        metavar="[TRIPLE:]CPU",
        help=f"as often as wanted (default: {' '.join(DEFAULT_CPUS)})",
    )
    add("--flags", default="", help="for every compilation, as in --flags='--weights int4'")
    add("--digests", type=Path, metavar="FILE", help="keeps the old build's results between runs")
    add("--only-old", action="store_true", help="fill --digests, and do not run the new build")
    add("--keep", type=Path, metavar="DIR", help="gets bundles that differ, with disassembly")
    add("--limit", type=int, default=20, metavar="N", help="stop after N faults (default: 20)")
    add("--jobs", type=int, default=os.cpu_count(), metavar="N", help="(default: one for each CPU)")
    return parser


def find_cases(arguments: argparse.Namespace, scratch: Path) -> Iterator[Case]:
    flags = tuple(shlex.split(arguments.flags))
    for model in arguments.models:
        yield make_case(model, Path.cwd(), [model, *flags])
    for path in arguments.list:
        yield from read_list(path, flags)
    if arguments.benchmark:
        yield from export_benchmark(arguments.benchmark, arguments.model_dir, flags)
    if arguments.node_tests is not None:
        yield from write_node_tests(arguments.node_tests, scratch, flags)


def main() -> int:
    parser = make_parser()
    arguments = parser.parse_intermixed_args()
    if arguments.only_old and not arguments.digests:
        parser.error("--only-old needs --digests")
    old, new = Build(arguments.old), Build(arguments.new)
    for path in old.command, old.library, new.command, new.library, *arguments.list:
        if not path.is_file():
            parser.error(f"{path} is missing")

    with contextlib.ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        cpus = arguments.cpu or DEFAULT_CPUS
        cases = [one for case in find_cases(arguments, scratch) for one in case.for_cpus(cpus)]
        if not cases:
            parser.error("there are no models; name some, or give --node-tests or --benchmark")
        file = stack.enter_context(open(arguments.digests or scratch / "digests", "a+"))
        comparison = Comparison(
            old, None if arguments.only_old else new, Digests(file, old), scratch, arguments.keep
        )
        return 0 if report(comparison, cases, arguments.jobs, arguments.limit) else 1


if __name__ == "__main__":
    sys.exit(main())
