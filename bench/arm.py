"""Compiles models for Arm CPUs, and prints what qemu counts and llvm-mca predicts of them."""

import argparse
import tempfile
from collections import Counter
from pathlib import Path

from ai_edge_litert.interpreter import Interpreter

from bench import REPOSITORY, TENCAST, models
from bench.bundle_runner import Toolchain
from bench.case import Dims, dimension
from bench.hot_loops import Profile, count_cycles, count_products, get_machine, get_rate, measure
from bench.table import Table

MODELS = ("resnet18-int8", "mobilenetv2-int8", "minilm-int8")
CPUS = ("cortex-a76", "neoverse-v1")


def find_model(name: str, folder: Path, dims: Dims) -> tuple[Path, Dims]:
    """Also gives each free dimension a size: by default a named model's usual one, or 1."""
    if name.endswith(".tflite"):
        free = [
            f"{port['name']}:{axis}"
            for port in Interpreter(name).get_input_details()
            for axis, size in enumerate(port["shape_signature"])
            if size < 0
        ]
        return Path(name), {dim: dims.get(dim, 1) for dim in free}
    case = models.prepare(name, folder, dims)
    return case.path, case.dims


def describe(profile: Profile) -> list[str]:
    whole = [profile.instructions / 1e6, count_cycles(profile.blocks) / 1e6]
    cells = [*(f"{figure:.2f}" for figure in whole), f"{get_rate(profile.blocks):.0%}"]
    if not (loops := profile.hot_loops):
        return [*cells, "", "0", "", "", "", ""]
    names: Counter[str] = Counter()
    for loop in loops:
        names[loop.products[-1]] += count_products([loop])
    return [
        *cells,
        names.most_common(1)[0][0],
        str(len(loops)),
        f"{count_products(loops) / count_products(profile.blocks):.0%}",
        str(sum(loop.spills for loop in loops)),
        f"{get_rate(loops):.0%}",
        f"{min(loop.rate for loop in loops):.0%}",
    ]


def list_loops(title: str, profile: Profile) -> None:
    loops = sorted(profile.hot_loops, key=lambda loop: -count_cycles([loop]))
    headings = ("share of cycles", "instructions", "products", "spills", "cycles", " rate")
    table = Table(title, [loop.function for loop in loops] or [""], *headings, subject="kernel")
    for loop in loops:
        counts = len(loop.code), len(loop.products), loop.spills
        share = count_cycles([loop]) / count_cycles(profile.blocks)
        cells = f"{share:.1%}", *map(str, counts), f"{loop.cycles:.1f}", f"{loop.rate:.0%}"
        table.add(loop.function, *cells)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.arm", description=__doc__)
    add = parser.add_argument
    add("models", nargs="*", default=MODELS, help="a .tflite or ONNX file, or a model's name")
    add("--cpu", action="append", help=f"may be repeated (default: {' and '.join(CPUS)})")
    add("--dim", type=dimension, action="append", default=[], metavar="NAME=N")
    add("--precision", help="as for `tencast compile`")
    add("--loops", action="store_true", help="also list each hot loop")
    add("--model-dir", type=Path, default=REPOSITORY / "bench" / "exported")
    arguments = parser.parse_args()
    found = [find_model(m, arguments.model_dir, dict(arguments.dim)) for m in arguments.models]
    names = [Path(model).stem for model in arguments.models]
    flags = [f"--precision={arguments.precision}"] if arguments.precision else []
    table = Table(
        "One run on one core. A rate is the share of the multiplying instructions' peak",
        names,
        *("CPU".rjust(12), "million instructions", "million cycles", "rate in all"),
        *("instruction", "hot loops", "their products", "spills", "their rate", "lowest rate"),
    )
    profiles = {}
    with tempfile.TemporaryDirectory() as scratch:
        for cpu in arguments.cpu or CPUS:
            toolchain = Toolchain(TENCAST, get_machine(cpu, *flags), Path(scratch))
            for name, (path, dims) in zip(names, found, strict=True):
                profile = measure(toolchain.build(path, dims, Path(scratch) / cpu / name), cpu)
                table.add(name, cpu, *describe(profile))
                profiles[f"{name} on {cpu}"] = profile
    for title, profile in profiles.items() if arguments.loops else ():
        list_loops(title, profile)


if __name__ == "__main__":
    main()
