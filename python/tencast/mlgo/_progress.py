"""What the steps print while they work. It goes to standard error."""

import sys
from typing import NoReturn

from tqdm import tqdm

from tencast.mlgo._compiler import Failure


def count(what: str, total: int, done: int = 0) -> "tqdm[NoReturn]":
    """A bar, on a terminal."""
    return tqdm(desc=what, total=total, initial=done, leave=False, disable=None)


def say(text: str) -> None:
    tqdm.write(text, file=sys.stderr)


def report_skipped(module: str, failure: Failure) -> None:
    say(f"warning: skipped {module}: {failure.reason}")
