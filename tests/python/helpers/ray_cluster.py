"""A Ray cluster of two nodes on loopback, one of which a test can kill."""

import contextlib
import os
from unittest import mock

from tencast.mlgo._cluster import LoopbackNode, private_token

# The head gives up on a dead node within two seconds, instead of fifteen. A node that is merely
# slow still has ten seconds for each answer.
QUICK_HEALTH_CHECKS = {
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "300",
}


class TwoNodeCluster:
    """A context manager. Each node has one CPU, and a driver attaches to the head.

    The cluster's token is in `os.environ` meanwhile, so a command must inherit that to join.
    """

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            stack.enter_context(private_token())
            with mock.patch.dict(os.environ, QUICK_HEALTH_CHECKS):
                self.address = stack.enter_context(LoopbackNode(1)).wait_for_address()
            self._worker = stack.enter_context(LoopbackNode(1, self.address))
            self._worker.wait_for_address()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def kill_worker(self):
        """Sends SIGKILL to the second node's raylet, its workers and whatever they are running."""
        self._worker.kill()
