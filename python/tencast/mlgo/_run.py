"""The folder that the steps of one training share. Each file in it appears whole or not at all.

run.json         the corpus and the settings
trace/           a file for each module that was traced
vocab.json       the quantiles of each feature
warmstart.onnx   the clone of the default
checkpoint.npz   the state of training after its last iteration
policy.onnx, curve.csv, curve.png
"""

import argparse
import contextlib
import fcntl
import functools
import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from tencast.mlgo._cluster import Cluster
from tencast.mlgo._common import PARTIAL_PREFIX, MlgoError, write_atomically
from tencast.mlgo._corpus import Module, read_corpus, read_json

FORMAT_VERSION = 1
_HELD_OUT_SHARE = 5  # One in so many.
# What `train` writes again and again, once it has a checkpoint.
_RESULTS = ("policy.onnx", "curve.csv", "curve.png")
_STEP_FILES = ("trace", "vocab.json", "warmstart.onnx", "checkpoint.npz", *_RESULTS)


def read_corpora(folders: Iterable[Path]) -> list[Module]:
    modules = {module.bitcode: module for folder in folders for module in read_corpus(folder)}
    return list(modules.values())


def check_groups(flag: str, names: Iterable[str], modules: list[Module]) -> None:
    groups = sorted({module.group for module in modules})
    if unknown := sorted(set(names) - set(groups)):
        raise MlgoError(
            f"{flag}: the corpus has no project or model '{unknown[0]}'; it has {', '.join(groups)}"
        )


def _refuse_existing(folder: Path, names: Iterable[str]) -> None:
    for path in (folder / name for name in names):
        if path.exists():
            raise MlgoError(
                f"{path} exists and is not from this training, so it is not replaced; "
                "remove it, or name a new folder"
            )


class Run(contextlib.ExitStack):
    def __init__(self, arguments: argparse.Namespace) -> None:
        super().__init__()
        self.arguments = arguments
        self.folder: Path = arguments.output
        path = self.folder / "run.json"
        given = {
            "corpus": [str(folder.resolve()) for folder in arguments.corpus] or None,
            "arch": arguments.arch,
            "hold_out": arguments.hold_out and sorted(arguments.hold_out),
        }
        self._settings: dict[str, Any] = {"format_version": FORMAT_VERSION}
        if path.exists():
            self._settings = read_json(path)
            is_run = isinstance(self._settings, dict) and "corpus" in self._settings
            if not is_run or self._settings.get("format_version") != FORMAT_VERSION:
                raise MlgoError(f"{path} is from a newer Tencast, or is not Tencast's")
        elif not arguments.corpus:
            raise MlgoError(f"{self.folder} holds no earlier step; name a corpus")
        else:
            _refuse_existing(self.folder, _STEP_FILES)
        if arguments.step == "train":
            self._check_results()
        self.modules = read_corpora(arguments.corpus or map(Path, self._settings["corpus"]))
        check_groups("--hold-out", arguments.hold_out or (), self.modules)

        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = self.enter_context((self.folder / "lock").open("a"))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise MlgoError(f"another step is at work in {self.folder}") from None
        for abandoned in self.folder.glob(f"{PARTIAL_PREFIX}*"):
            abandoned.unlink()
        # Traces serve any settings. What was learned from them does not.
        is_settled = (self.folder / "vocab.json").exists()
        for name, value in given.items():
            if is_settled:
                self.settle(name, value, None)
            elif value is not None or name not in self._settings:
                self._settings[name] = value
        self._save()

    def _check_results(self) -> None:
        source = self.arguments.start_from
        for path in (self.folder / name for name in _RESULTS):
            if source and source.exists() and path.exists() and path.samefile(source):
                raise MlgoError(
                    f"writing {path} would replace the policy that --start-from names; "
                    "copy that elsewhere, or name a new folder"
                )
        if not (self.folder / "checkpoint.npz").exists():
            _refuse_existing(self.folder, _RESULTS)

    def _save(self) -> None:
        write_atomically(self.folder / "run.json", json.dumps(self._settings, indent=2).encode())

    def settle(self, name: str, given: Any, default: Any, may_change: bool = False) -> Any:
        """A setting keeps the value with which it was first used."""
        if may_change and given is not None:
            self._settings[name] = given
        value = self._settings.setdefault(name, default if given is None else given)
        if given not in (None, value):
            raise MlgoError(
                f"{self.folder} was started with {name.replace('_', '-')} {value}, not {given}; "
                "leave that out, or name a new folder"
            )
        self._save()
        return value

    @property
    def architecture(self) -> str | None:
        """Modules for any other are left out."""
        return self._settings["arch"] and str(self._settings["arch"])

    @property
    def seed(self) -> int:
        return int(self.settle("seed", self.arguments.seed, 0))

    @functools.cached_property
    def cluster(self) -> Cluster:
        """Started only when a step has something to compile."""
        return self.enter_context(Cluster(self.arguments.ray_address, self.arguments.jobs))

    @functools.cached_property
    def _has_groups(self) -> bool:
        return len({module.group for module in self.modules}) > 1

    def get_part(self, module: Module) -> str:
        """What is held out whole: a project or a model, or a module if there is only one."""
        return module.group if self._has_groups else module.name

    @functools.cached_property
    def held_out(self) -> set[str]:
        if self._settings["hold_out"] is not None:
            if not self._has_groups and self._settings["hold_out"]:
                raise MlgoError("--hold-out leaves nothing to train on")
            return set(self._settings["hold_out"])
        parts = {self.get_part(module) for module in self.modules}
        shuffled = sorted(parts, key=lambda part: hashlib.sha256(part.encode()).digest())
        return set(shuffled[1::_HELD_OUT_SHARE])
