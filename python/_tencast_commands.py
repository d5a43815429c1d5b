"""Starts the native commands. It stands outside the package so that they need not import NumPy."""

import os
import signal
import sys
from typing import NoReturn


def _start(name: str) -> NoReturn:
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)  # Python ignores it, and exec would keep that.
    os.environ.setdefault("TENCAST_PYTHON", sys.executable)
    folder = os.path.dirname(os.path.abspath(__file__))
    os.execv(os.path.join(folder, "tencast", "bin", name), [name, *sys.argv[1:]])


def tencast() -> NoReturn:
    _start("tencast")


def tencast_opt() -> NoReturn:
    _start("tencast-opt")
