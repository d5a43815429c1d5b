"""Takes zstd and re2 through every step, plain and with ThinLTO, for x86-64 and for Android.

    scripts/setup.sh .venv test mlgo
    PYTHONPATH=build/python .venv/bin/python -m scripts.mlgo.check_projects corpus train check

corpus   builds each project with CMake, and extracts DIR/CONFIG/PROJECT
train    trains briefly on zstd, into DIR/runs/CONFIG, and evaluates on re2
check    builds each project with a policy, and runs some of its own tests

There is no Android sysroot. So the projects are built for AArch64 Linux with Android's CPU, and
run under qemu, while their corpora are compiled for Android's own triple.
"""

import argparse
import platform
import shlex
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from scripts.mlgo import debian
from scripts.mlgo.common import (
    ANDROID,
    ARM_CPU,
    EMBED_BITCODE,
    MLGO,
    REPOSITORY,
    add_sources_option,
    has_corpus,
    run,
)
from tencast.mlgo._common import find_tool, run_tencast


@dataclass(frozen=True)
class Project:
    package: str
    cmake_folder: str
    cmake_options: Sequence[str]
    # Each test's program, in the build's folder, and its arguments.
    tests: Sequence[str]
    # Sources that Debian leaves out, each with the command that prints it.
    generated: Mapping[str, str] = field(default_factory=dict)


PROJECTS = {
    "zstd": Project(
        "libzstd",
        "build/cmake",
        (
            *("-DZSTD_LEGACY_SUPPORT=OFF", "-DZSTD_BUILD_SHARED=OFF"),
            *("-DZSTD_BUILD_PROGRAMS=OFF", "-DZSTD_BUILD_TESTS=ON"),
        ),
        # Random round trips. Test 0, which -t1 skips, takes minutes under qemu.
        (
            "tests/zstreamtest --no-big-tests -s1 -t1 -T5s",
            "tests/zstreamtest --no-big-tests -s1 -t1 -T5s --newapi",
        ),
    ),
    "re2": Project(
        "re2",
        ".",
        (),
        ("re2_test", "search_test"),
        # With Debian's patches, these read the package unicode-data, and download nothing.
        {
            "re2/perl_groups.cc": "perl re2/make_perl_groups.pl",
            "re2/unicode_casefold.cc": "/usr/bin/python3 re2/make_unicode_casefold.py",
            "re2/unicode_groups.cc": "/usr/bin/python3 re2/make_unicode_groups.py",
        },
    ),
}


@dataclass(frozen=True)
class Configuration:
    arch: str
    is_thin: bool

    @property
    def is_android(self) -> bool:
        return self.arch == "aarch64"

    @property
    def processor(self) -> str:
        return self.arch.replace("-", "_")

    @property
    def target_flags(self) -> list[str]:
        cpu = ARM_CPU if self.is_android else ()
        return [f"--target={self.processor}-linux-gnu", *cpu, "-fPIC"]


CONFIGURATIONS = {
    "x86-64": Configuration("x86-64", is_thin=False),
    "x86-64-thinlto": Configuration("x86-64", is_thin=True),
    "android": Configuration("aarch64", is_thin=False),
    "android-thinlto": Configuration("aarch64", is_thin=True),
}


def fetch(project: Project, sources: Path) -> Path:
    folder = debian.fetch_source(project.package, sources, patched=True)
    for name, command in project.generated.items():
        if not (folder / name).exists():
            (folder / name).write_text(run(*command.split(), folder=folder, quiet=True))
    return folder


def build(
    project: Project, configuration: Configuration, flags: Sequence[str], source: Path, folder: Path
) -> None:
    """`flags` go to the compiler and to the linker."""
    flags = [*configuration.target_flags, "-fuse-ld=lld", "-Qunused-arguments", *flags]
    if configuration.is_thin:
        flags += ["-flto=thin", "-Wl,--thinlto-jobs=2"]
    settings = {
        "SYSTEM_NAME": "Linux",
        "SYSTEM_PROCESSOR": configuration.processor,
        "BUILD_TYPE": "Release",
        "EXPORT_COMPILE_COMMANDS": "ON",
        "AR": find_tool("llvm-ar"),
        "RANLIB": find_tool("llvm-ranlib"),
    }
    for language, compiler in {"C": "clang", "CXX": "clang++", "ASM": "clang"}.items():
        settings[f"{language}_COMPILER"] = find_tool(compiler)
        settings[f"{language}_FLAGS"] = shlex.join(flags)
        settings[f"{language}_FLAGS_RELEASE"] = "-O2 -DNDEBUG"
    options = [f"-DCMAKE_{name}={value}" for name, value in settings.items()]
    options += ["-G", "Unix Makefiles", *project.cmake_options]
    run("cmake", "-S", source / project.cmake_folder, "-B", folder, *options, quiet=True)
    programs = dict.fromkeys(Path(test.split()[0]).name for test in project.tests)
    run("cmake", "--build", folder, "--target", *programs, quiet=True)


def extract(name: str, arguments: argparse.Namespace) -> None:
    configuration = CONFIGURATIONS[name]
    flags: Sequence[str] = EMBED_BITCODE
    if configuration.is_thin:
        flags = ["-Wl,--save-temps=import,--thinlto-emit-index-files"]
    # CMake links small programs of its own while it configures.
    options = ["--cmd-filter", "^-O2|-O3", "--path-exclude", "^CMakeFiles/([0-9]|CMake)"]
    if configuration.is_android:
        options.append(f"--command={shlex.join(ANDROID)} -O2")
    elif configuration.is_thin:
        options.append(f"--command={shlex.join(configuration.target_flags)} -O2")
    for group, project in PROJECTS.items():
        if has_corpus(corpus := arguments.output / name / group):
            continue
        folder = arguments.output / "builds" / name / group
        source = fetch(project, arguments.sources)
        build(project, configuration, flags, source, folder)
        run(*MLGO, "corpus", folder / "compile_commands.json", *options, "-o", corpus)


def train(name: str, arguments: argparse.Namespace) -> None:
    corpus, folder = arguments.output / name, arguments.output / "runs" / name
    options = ["--arch", CONFIGURATIONS[name].arch, "--iterations", "2", "--hold-out", "re2"]
    run(*MLGO, "train", corpus, "-o", folder, *options)
    run(*MLGO, "evaluate", corpus, "--policy", folder / "policy.onnx", "--only", "re2")


def _get_policy_flags(name: str, arguments: argparse.Namespace) -> list[str]:
    trained = arguments.output / "runs" / name / "policy.onnx"
    policy = {"trained": trained, "shipped": None}.get(arguments.policy, arguments.policy)
    options = ["--arch", CONFIGURATIONS[name].arch, *(["--policy", policy] if policy else [])]
    return shlex.split(run_tencast("mlgo", "flags", *map(str, options)))


def check(name: str, arguments: argparse.Namespace) -> None:
    configuration = CONFIGURATIONS[name]
    emulator = []
    if configuration.processor != platform.machine():
        libraries = f"/usr/{configuration.processor}-linux-gnu"
        emulator = [f"qemu-{configuration.processor}", "-L", libraries]
    for group, project in PROJECTS.items():
        folder = arguments.output / "builds" / name / group
        if arguments.policy != "none":
            folder = folder.with_name(f"{group}-learned")
            source = fetch(project, arguments.sources)
            build(project, configuration, _get_policy_flags(name, arguments), source, folder)
        elif not has_corpus(arguments.output / name / group):
            raise SystemExit("error: --policy none tests what the step `corpus` built; run that")
        for test in project.tests:
            program, *options = test.split()
            start = time.monotonic()
            run(*emulator, folder / program, *options, folder=folder, quiet=True)
            print(f"{group}: {test} passed in {time.monotonic() - start:.0f} s", flush=True)


def main() -> None:
    steps = {"corpus": extract, "train": train, "check": check}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("steps", nargs="+", choices=steps)
    parser.add_argument(
        "-o",
        dest="output",
        type=lambda text: Path(text).absolute(),
        default=REPOSITORY / "build" / "mlgo" / "projects",
        metavar="DIR",
        help="(default: build/mlgo/projects)",
    )
    parser.add_argument(
        "--configs", nargs="+", choices=CONFIGURATIONS, default=list(CONFIGURATIONS)
    )
    parser.add_argument(
        "--policy",
        default="trained",
        metavar="FILE|trained|shipped|none",
        help="what `check` builds with (default: trained, by the step `train`)",
    )
    add_sources_option(parser)
    arguments = parser.parse_args()
    for name in arguments.configs:
        for step in arguments.steps:
            print(f"== {name}: {step}", flush=True)
            steps[step](name, arguments)


if __name__ == "__main__":
    main()
