"""The threads behind `run_async`.

They are not daemons, so Python finishes every call and its callback before it exits. Unlike those
of an executor, they still take work after the main thread has ended.
"""

import atexit
import os
import sys
import threading
from collections import deque
from collections.abc import Callable

# A call already uses every CPU. The margin is for callbacks that wait.
_MAX_WORKERS = (os.cpu_count() or 1) + 4


class _Workers:
    """Each ends as soon as there is nothing to do."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self._changed = threading.Condition()
        self._tasks: deque[Callable[[], None]] = deque()
        self._count = 0
        self._is_closed = False

    def submit(self, task: Callable[[], None]) -> None:
        with self._changed:
            if self._count == _MAX_WORKERS or self._start_worker():
                self._tasks.append(task)
                return
        _perform(task)

    def close(self) -> None:
        """Python itself does not wait for threads that an exit handler has started."""
        with self._changed:
            self._changed.wait_for(lambda: self._count == 0)
            self._is_closed = True

    def _start_worker(self) -> bool:
        if self._is_closed:
            return False
        try:
            threading.Thread(target=self._work, name="tencast.run_async", daemon=False).start()
        except RuntimeError:  # From 3.12 on, Python starts no thread while it exits.
            return False
        self._count += 1
        return True

    def _work(self) -> None:
        while True:
            with self._changed:
                if not self._tasks:
                    self._count -= 1
                    self._changed.notify_all()
                    return
                task = self._tasks.popleft()
            _perform(task)
            del task


def _perform(task: Callable[[], None]) -> None:
    try:
        task()
    except BaseException:
        threading.excepthook(
            threading.ExceptHookArgs((*sys.exc_info(), threading.current_thread()))
        )


_workers = _Workers()
atexit.register(_workers.close)
os.register_at_fork(after_in_child=_workers.reset)
submit = _workers.submit
