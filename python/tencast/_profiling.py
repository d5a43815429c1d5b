"""The file that `enable_profiling` asks for."""

import os
import time
import weakref
from datetime import datetime, timedelta

from tencast import _native
from tencast._unheeded import warn


def _create_file(prefix: str) -> str:
    """Its name holds the time, as in ONNX Runtime, but is never that of another session's file."""
    moment = datetime.now()
    while True:
        path = f"{prefix}_{moment:%Y-%m-%d_%H-%M-%S}_{moment.microsecond // 1000:03}.json"
        try:
            with open(path, "x"):
                return path
        except FileExistsError:
            moment += timedelta(milliseconds=1)


def _write(session: _native.Session, path: str, owner: int) -> None:
    if os.getpid() != owner:  # A fork would overwrite its parent's file.
        return
    try:
        with open(path, "w", encoding="utf-8") as file:
            file.write(session.finish_trace())
    except OSError as error:
        warn(f"the profile cannot be written: {error}")


class Profile:
    """It is written by `end`, or else when it is dropped or Python exits."""

    def __init__(self, prefix: str | os.PathLike[str]) -> None:
        self.start_time_ns = time.time_ns()
        self._prefix = os.fspath(prefix)
        self._path = ""

    def attach(self, session: _native.Session) -> None:
        try:
            self._path = _create_file(self._prefix)
        except OSError as error:
            session.finish_trace()
            warn(f"the profile cannot be written: {error}")
            return
        arguments = session, os.path.abspath(self._path), os.getpid()
        self._finish = weakref.finalize(self, _write, *arguments)

    def end(self) -> str:
        path, self._path = self._path, ""
        if path:
            self._finish()
        return path
