"""What the scripts beside this file share. None of them knows which engine it runs on."""

import argparse
import os
import pickle
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any


def make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser()
    parser.add_argument("model", type=Path, nargs="?", help="the folder that holds the model")
    return parser


def serve(handle: Callable[[Any], Sequence[Any]], requests: Sequence[Any]) -> None:
    """Handles the first request, and then all of them for each line of the standard input.

    Each time, it pickles the seconds and the results to the descriptor that REPLY_FD names.
    """
    with os.fdopen(int(os.environ["REPLY_FD"]), "wb") as replies:

        def reply(chosen: Sequence[Any]) -> None:
            start = time.perf_counter()
            results = [handle(request) for request in chosen]
            pickle.dump((time.perf_counter() - start, results), replies)
            replies.flush()

        reply(requests[:1])
        for _ in sys.stdin:
            reply(requests)
