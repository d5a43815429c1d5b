#!/usr/bin/env python3
"""Has a release of Tencast write the files that every later one must open.

Run it once for each release, on x86-64, and commit the new folder. Never change an old folder:
tests/python/project/test_released.py opens each one that it finds here.
"""

import argparse
import json
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import onnx

# In ONNX's text syntax, each with the shapes of its weights.
MODELS: dict[str, tuple[str, dict[str, tuple[int, ...]]]] = {
    "layers": (
        """(float[rows, 8] x) => (float[rows, 5] y) {
            product = MatMul(x, first)
            hidden = Relu(product)
            y = MatMul(hidden, second)
        }""",
        {"first": (8, 32), "second": (32, 5)},
    ),
    "step": (
        """(float[1, 2] row, float[length, 2] past, float[1, 2] total)
            => (float[?, 2] present, float[1, 2] next_total) {
            present = Concat<axis = 0>(past, row)
            next_total = Add(total, row)
        }""",
        {},
    ),
    "find": ("(float[6] values) => (int64[1, ?] places) { places = NonZero(values) }", {}),
    # PyTorch's EmbeddingBag, whose inputs may be shorter than they are declared.
    "bags": (
        """(int64[6] indices, int64[4] offsets) => (float[3, 4] sums)
            <bool yes = {1}, int64 origin = {0}, int64[1] zero = {0}, int64[1] one = {1},
             int64[1] far = {9223372036854775807}> {
            ends = Slice(offsets, one, far, zero, one)
            extent = Shape(ends)
            count = Gather(extent, origin)
            sums = Loop(count, yes) <body = body (int64 bag, bool go) => (bool again, total) {
                start = Gather(offsets, bag)
                end = Gather(ends, bag)
                from = Unsqueeze(start, zero)
                to = Unsqueeze(end, zero)
                held = Slice(indices, from, to, zero)
                rows = Gather(table, held)
                total = ReduceSum<keepdims = 0>(rows, zero)
                again = Cast<to = 9>(yes)
            }>
        }""",
        {"table": (10, 4)},
    ),
}
BUNDLES = {
    "net": "--name net --alias present=past --alias next_total=total "
    "--entry layers=models/layers.onnx --dim rows=1..4096 "
    "--entry step=models/step.onnx --dim length=0..7 --entry find=models/find.onnx",
    "bags": "models/bags.onnx --embed-weights --contiguous",
}
BASELINE = "--target x86_64-linux-gnu --cpu x86-64"


class Release:
    def __init__(self, build: Path, folder: Path) -> None:
        self.command, self.folder = build.resolve() / "bin" / "tencast", folder

    def run(self, words: str) -> None:
        subprocess.run([self.command, *shlex.split(words)], cwd=self.folder, check=True)


def write_models(folder: Path) -> None:
    """Weights are small whole numbers, so that sums are exact in any order."""
    random = np.random.default_rng(0)
    folder.mkdir()
    for name, (graph, weights) in MODELS.items():
        header = '<ir_version: 8, opset_import: ["" : 17]>'
        model = onnx.parser.parse_model(f"{header} {name} {graph}")
        for node in model.graph.node:
            node.name = node.output[0]
        for weight, shape in weights.items():
            values = random.integers(-4, 5, shape).astype(np.float32)
            model.graph.initializer.append(onnx.numpy_helper.from_array(values, weight))
        onnx.save(model, folder / f"{name}.onnx")


def write_bundles(release: Release, scratch: Path) -> None:
    for name, flags in BUNDLES.items():
        release.run(f"compile {flags} {BASELINE} -o {name}")
        (release.folder / f"{name}.flags").write_text(f"{flags} {BASELINE}\n")
    release.run(f"compile models/find.onnx --with-pool -o {scratch}")
    shutil.copy(scratch / "tencast.h", release.folder)


def write_profile(release: Release) -> None:
    """Also records what the release computes with it."""
    x = np.random.default_rng(0).standard_normal((16, 8), np.float32)
    np.savez(release.folder / "samples.npz", x=x)
    release.run("calibrate models/layers.onnx --inputs samples.npz -o profile.json")
    release.run("run models/layers.onnx --quantize profile.json --input samples.npz -o int8.npy")


def make_spilling_function(count: int) -> str:
    """C that keeps more numbers live than there are registers."""
    names = [f"v{index}" for index in range(count)]
    starts = ", ".join(f"{name} = x[{index}]" for index, name in enumerate(names))
    steps = "".join(f"{name} += {names[i - 1]} * {names[i - 5]};" for i, name in enumerate(names))
    body = f"unsigned long {starts}; while (n--) {{ {steps} }} return {' ^ '.join(names)};"
    return f"unsigned long mix(const unsigned long *x, int n) {{ {body} }}\n"


def write_training(release: Release, scratch: Path) -> None:
    """A corpus of two projects, and one iteration of training on the first."""
    flags = "--target=x86_64-linux-gnu -O2 -nostdinc -ffile-compilation-dir=. -fno-ident"
    for project, count in ("trained", 18), ("unseen", 19):
        (scratch / project).mkdir()
        (scratch / project / "mix.c").write_text(make_spilling_function(count))
        command = ["clang-22", *flags.split(), "-Xclang", "-fembed-bitcode=all", "-c", "mix.c"]
        subprocess.run(command, cwd=scratch / project, check=True)
    release.run(f"mlgo corpus {scratch}/trained {scratch}/unseen -o corpus")
    release.run("mlgo train corpus -o run --hold-out unseen --seed 3 --iterations 1 --functions 1")

    run = release.folder / "run"
    for name in "curve.png", "lock":  # Nothing reads them.
        (run / name).unlink()
    # The one edit to what the release wrote: it records the corpus by its absolute path.
    text = (run / "run.json").read_text()
    (run / "run.json").write_text(text.replace(json.dumps(f"{release.folder}/corpus"), '"corpus"'))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path, help="the build folder of the release's own checkout")
    parser.add_argument("name", help="the release's version or commit, which names the new folder")
    arguments = parser.parse_args()
    release = Release(arguments.build, Path(__file__).resolve().parent / arguments.name)
    release.folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        write_models(release.folder / "models")
        write_bundles(release, Path(scratch))
        write_profile(release)
        write_training(release, Path(scratch))


if __name__ == "__main__":
    main()
