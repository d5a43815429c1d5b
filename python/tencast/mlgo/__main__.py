"""The flags of `tencast mlgo`. Its steps `export` and `flags` are native, and only listed here."""

import argparse
import os
import sys
from collections.abc import Callable
from pathlib import Path

from tencast.mlgo import _extract
from tencast.mlgo._common import MlgoError

_EXTRA = ("jax", "jaxlib", "matplotlib", "onnx", "optax", "ray", "tqdm")


def _at_least(least: int) -> Callable[[str], int]:
    def number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"the value must be at least {least}")
        return int(text)

    return number


def _split_names(text: str) -> list[str]:
    return [name for name in text.split(",") if name]


def _learn(arguments: argparse.Namespace) -> None:
    """Runs the chosen step, after those before it that are missing."""
    from tencast.mlgo import _run, _trace, _vocab

    with _run.Run(arguments) as run:
        traces = _trace.trace(run, retries=arguments.step == "trace")
        if arguments.step == "trace":
            return print(_trace.describe(traces))
        quantiles = _vocab.get_quantiles(run, traces)
        if arguments.step == "vocab":
            return print(run.folder / "vocab.json")

        from tencast.mlgo import _policy, _train, _warmstart

        architecture = _policy.Architecture(traces.compiler, quantiles)
        weights = _warmstart.warmstart(run, traces, architecture)
        if arguments.step == "warmstart":
            return print(run.folder / "warmstart.onnx")
        print(_train.train(run, traces, architecture, weights))


def _evaluate(arguments: argparse.Namespace) -> None:
    from tencast.mlgo._evaluate import evaluate

    print(evaluate(arguments))


def _add_compiling_flags(parser: argparse.ArgumentParser, arch_help: str) -> None:
    add = parser.add_argument
    add("--arch", choices=("x86-64", "aarch64"), help=arch_help)
    add("--jobs", type=_at_least(1), metavar="N", help="compilers at once (default: one a CPU)")
    add("--ray-address", metavar="HOST:PORT", help="compile on this Ray cluster")
    add(
        "--timeout",
        type=_at_least(1),
        default=300,
        metavar="SECONDS",
        help="when the compiler counts as hung (default: 300)",
    )


def _add_learning_flags(parser: argparse.ArgumentParser, step: str) -> None:
    add = parser.add_argument
    add("corpus", nargs="*", type=Path, metavar="CORPUS", help="needed only by the first step")
    add("-o", dest="output", type=Path, required=True, metavar="DIR", help="shared by the steps")
    add(
        "--hold-out",
        type=_split_names,
        action="extend",
        metavar="GROUP,...",
        help="projects and models to keep for evaluation (default: a fifth of them)",
    )
    if step in ("warmstart", "train"):
        add("--seed", type=_at_least(0), metavar="N", help="(default: 0)")
    if step == "train":
        add("--iterations", type=_at_least(1), metavar="N", help="in all (default: 240)")
        add("--start-from", type=Path, metavar="POLICY", help="(default: the warm start)")
        add("--functions", type=_at_least(1), metavar="N", help="in each iteration (default: 32)")
    _add_compiling_flags(parser, "leave out the modules of any other")
    parser.set_defaults(action=_learn)


def _add_evaluation_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("corpus", nargs="+", type=Path, metavar="CORPUS")
    add("--policy", type=Path, metavar="FILE", help="(default: the one that ships for --arch)")
    add(
        "--only",
        type=_split_names,
        action="extend",
        metavar="GROUP,...",
        help="projects and models",
    )
    add("--all", action="store_true", help="also those that the policy was trained on")
    add("--build", metavar="COMMAND", help="builds a program with $FLAGS into the folder $OUT")
    add("--run", metavar="COMMAND", help="runs it from $OUT, and is timed")
    add(
        "--rounds",
        type=_at_least(0),
        default=5,
        metavar="N",
        help="turns at timing that program and each model (default: 5)",
    )
    add("--json", action="store_true", help="print JSON")
    _add_compiling_flags(parser, "that of the shipped policy")
    parser.set_defaults(action=_evaluate)


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "tencast mlgo", description="Train a register allocation policy, and give it to clang."
    )
    steps = parser.add_subparsers(dest="step", required=True, metavar="STEP")

    def add(name: str, summary: str) -> argparse.ArgumentParser:
        return steps.add_parser(name, help=summary, description=summary)

    corpus = add("corpus", "extract modules and their commands from models or from a build")
    _extract.add_arguments(corpus)
    corpus.set_defaults(action=_extract.run)
    for name, summary in {
        "trace": "record the default advisor's observations, decisions and scores",
        "vocab": "compute the quantiles of each feature",
        "warmstart": "clone the default advisor",
        "train": "improve the clone with PPO, after any earlier step that is missing",
    }.items():
        _add_learning_flags(add(name, summary), name)
    _add_evaluation_flags(add("evaluate", "compare a policy with the default on held-out modules"))
    add("export", "compile a policy into a plugin for clang, llc and lld")
    add("flags", "print the flags that make clang use a policy")
    return parser


def main() -> None:
    arguments = _make_parser().parse_args()
    # The network is too small for an accelerator, and looking for a TPU asks a metadata server.
    os.environ["JAX_PLATFORMS"] = "cpu"
    try:
        arguments.action(arguments)
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        sys.exit(f"error: {sys.executable} lacks {error.name}; install tencast[mlgo]")
    except (MlgoError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


if __name__ == "__main__":
    main()
