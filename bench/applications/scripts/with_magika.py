"""Identifies files with magika: those of the installed packages, which are of many kinds."""

import os
from pathlib import Path
from typing import Any

import numpy as np
from harness import serve
from magika import Magika

FILES_OF_A_KIND = 6


def find_files() -> list[Path]:
    by_suffix: dict[str, list[Path]] = {}
    for root in (Path(np.__file__).resolve().parent, Path(os.__file__).parent / "email"):
        for path in sorted(root.rglob("*.*")):
            if path.is_file() and path.suffix != ".pyc":
                by_suffix.setdefault(path.suffix, []).append(path)
    return [path for paths in by_suffix.values() for path in paths[:FILES_OF_A_KIND]]


def identify(paths: list[Path]) -> list[Any]:
    results = magika.identify_paths(paths)
    return [
        np.array([str(result.output.label) for result in results]),
        np.array([result.score for result in results]),
    ]


if __name__ == "__main__":
    magika, files = Magika(), find_files()
    serve(identify, [*([path] for path in files[::8]), files[:7], files[7:]])
