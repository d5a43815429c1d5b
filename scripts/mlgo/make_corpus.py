"""Makes the corpus on which a shipped policy is trained, as DIR/{vector,general,kernels}/GROUP.

    PYTHONPATH=build/python .venv/bin/python -m scripts.mlgo.make_corpus --arch x86-64 -o DIR

A group that is there already is kept, so an interrupted run carries on.
"""

import argparse
import itertools
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from scripts.mlgo import debian, vector_kernels
from scripts.mlgo.common import (
    ANDROID,
    EMBED_BITCODE,
    MLGO,
    REPOSITORY,
    add_sources_option,
    has_corpus,
    run,
)
from tencast.mlgo._common import find_tool

Flags = tuple[str, ...]


@dataclass(frozen=True)
class VectorUnit:
    name: str
    flags: Flags
    registers: int
    lanes: int


@dataclass(frozen=True)
class Architecture:
    vector_units: Sequence[VectorUnit]
    # A project's files take these in turn, which gives variety without compiling any file twice.
    general_flags: Sequence[Flags]
    model_flags: Flags


ARCHITECTURES = {
    "x86-64": Architecture(
        [
            VectorUnit("sse2", ("--target=x86_64-linux-gnu",), 16, 4),
            VectorUnit("avx2", ("--target=x86_64-linux-gnu", "-march=x86-64-v3"), 16, 8),
            VectorUnit(
                "avx512",
                ("--target=x86_64-linux-gnu", "-march=x86-64-v4", "-mprefer-vector-width=512"),
                32,
                16,
            ),
        ],
        [
            ("--target=x86_64-linux-gnu", f"-march={cpu}", level)
            for cpu in ("x86-64", "x86-64-v3")
            for level in ("-O2", "-O3")
        ],
        ("--target", "x86_64-linux-gnu", "--cpu", "x86-64-v3", "--cpu", "x86-64-v4"),
    ),
    "aarch64": Architecture(
        [VectorUnit("neon", ANDROID, 32, 4)],
        # There is no Android sysroot, so glibc's headers stand in.
        [(*ANDROID, "-isystem/usr/aarch64-linux-gnu/include", "-O2")],
        ("--target", "aarch64-linux-gnu", "--cpu", "cortex-a55"),
    ),
}
# The modules of a family of vector kernels, which its architecture's vector units share.
MODULES_PER_FAMILY = 9


@dataclass(frozen=True)
class Project:
    """Enough of a library to compile its files without its configure script."""

    package: str
    patterns: str
    flags: str = ""


# zstd and re2 stay out, so that check_projects.py tries the policies on code they have not seen.
PROJECTS = {
    "lua": Project("lua5.4", "src/l*.c", "-DLUA_USE_POSIX"),
    "bzip2": Project("bzip2", "blocksort.c bzlib.c *compress.c huffman.c bzip2.c"),
    "lz4": Project("lz4", "lib/*.c"),
    "zlib": Project("zlib", "*.c", "-DZ_HAVE_UNISTD_H"),
    "brotli": Project("brotli", "c/dec/*.c c/enc/[c-z]*.c c/enc/b[i-z]*.c", "-Ic/include"),
    "opus": Project(
        "opus",
        "celt/[a-n]*.c celt/[p-z]*.c silk/NSQ*.c silk/NLSF*.c silk/resampler*.c "
        "silk/float/[a-p]*.c",
        "-DOPUS_BUILD -DVAR_ARRAYS -Iinclude -Icelt -Isilk -Isilk/float",
    ),
    "sodium": Project(
        "libsodium",
        " ".join(
            f"src/libsodium/crypto_{pattern}.c"
            for pattern in (
                *("*/*/ref/*", "*/*/ref10/*", "hash/*/cp/*", "onetimeauth/*/donna/*"),
                *("core/hchacha20/*", "pwhash/argon2/*-ref", "pwhash/*/nosse/*"),
            )
        ),
        "-DCONFIGURED -DHAVE_TI_MODE -DNATIVE_LITTLE_ENDIAN -Isrc/libsodium/include/sodium",
    ),
    "webp": Project(
        "libwebp",
        "src/dec/*.c src/dsp/dec.c src/dsp/enc.c src/dsp/lossless.c src/dsp/lossless_enc.c "
        "src/enc/[b-h]*.c src/enc/[p-q]*.c",
        "-I.",
    ),
}

# Each file of the benchmark's, with the name that `bench.models.prepare` makes it by.
MODELS = {
    **{name: name for name in ("resnet18", "mobilenetv2", "mobilenetv3-small", "efficientnet-b0")},
    **{name: name for name in ("shufflenetv2", "convnext", "swin", "minilm", "lstm", "gru")},
    "mobilenetv2-static": "mobilenetv2-int8",
    "minilm-dynamic": "minilm-int8",
}


def _extract(files: Iterable[tuple[str, Path, Flags]], folder: Path, corpus: Path) -> None:
    """Compiles C files from `folder`, each to the object that it names, and extracts those."""
    with tempfile.TemporaryDirectory() as build:
        for name, source, flags in files:
            output = Path(build, f"{name}.o")
            output.parent.mkdir(parents=True, exist_ok=True)
            clang = find_tool("clang")
            run(clang, *flags, *EMBED_BITCODE, "-w", "-c", source, "-o", output, folder=folder)
        run(*MLGO, "corpus", build, "--group", corpus.name, "-o", corpus)


def make_vector(architecture: Architecture, family: str, corpus: Path) -> None:
    count = MODULES_PER_FAMILY // len(architecture.vector_units)
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for unit in architecture.vector_units:
            texts = vector_kernels.generate(family, unit.registers, unit.lanes, count)
            flags = (
                *unit.flags,
                "-O2",
                "-ffp-contract=fast",
                "-fno-math-errno",
                "-fno-unroll-loops",
            )
            for number, text in enumerate(texts):
                source = Path(f"{unit.name}-{number}.c")
                (folder / source).write_text(text)
                files.append((source.stem, source, flags))
        _extract(files, Path(folder), corpus)


def make_general(architecture: Architecture, project: Project, sources: Path, corpus: Path) -> None:
    # Some of Debian's patches expect files that only Debian's own build makes.
    folder = debian.fetch_source(project.package, sources, patched=False)
    paths = {
        path.relative_to(folder)
        for pattern in project.patterns.split()
        for path in folder.glob(pattern)
    }
    files = [
        (str(path.with_suffix("")), path, (*flags, *project.flags.split()))
        for path, flags in zip(sorted(paths), itertools.cycle(architecture.general_flags))
    ]
    _extract(files, folder, corpus)


def make_kernels(architecture: Architecture, model: str, corpus: Path) -> None:
    from bench import export, models

    folder = Path(os.environ.get("TENCAST_MODEL_DIR", REPOSITORY / "bench" / "exported"))
    path = folder / f"{model}.onnx"
    recipe = models.RECIPES[MODELS[model].removesuffix("-int8")]
    dims = {export.BATCH: 1, **recipe.dims}
    if not path.exists():
        models.prepare(MODELS[model], folder, dims)
    sizes = [word for name, size in dims.items() for word in ("--dim", f"{name}={size}")]
    run(*MLGO, "corpus", path, *sizes, *architecture.model_flags, "-o", corpus)


def main() -> None:
    parts = {"vector": [*vector_kernels.FAMILIES], "general": [*PROJECTS], "kernels": [*MODELS]}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--arch", choices=ARCHITECTURES, required=True)
    parser.add_argument("-o", dest="output", type=Path, required=True, metavar="DIR")
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    add_sources_option(parser)
    arguments = parser.parse_args()
    architecture = ARCHITECTURES[arguments.arch]
    for part in arguments.parts:
        for group in parts[part]:
            if has_corpus(corpus := arguments.output / part / group):
                continue
            if part == "vector":
                make_vector(architecture, group, corpus)
            elif part == "general":
                make_general(architecture, PROJECTS[group], arguments.sources, corpus)
            else:
                make_kernels(architecture, group, corpus)


if __name__ == "__main__":
    main()
