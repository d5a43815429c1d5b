"""Runs functions as Ray tasks, on a cluster or on a private instance that stays on loopback.

Ray is imported late, since that is slow, and so that a node can start in the meantime.
"""

import contextlib
import ctypes
import itertools
import logging
import os
import pickle
import secrets
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar, cast

from tencast.mlgo._common import MlgoError

T = TypeVar("T")
R = TypeVar("R")

_LOOPBACK = "127.0.0.1"

# The environment of the nodes that we start.
_NODE_ENVIRONMENT = {
    # Despite its name, this works on Linux. It stops each of Ray's processes from finding its own
    # address by aiming a socket at a public DNS server, and from putting that in loopback's place.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Stops reports to Ray's makers.
    "RAY_USAGE_STATS_ENABLED": "0",
}

# The settings of a head that we start. Ray hands them to the other nodes, and to the driver.
_HEAD_SETTINGS = {
    # Stops the collection and export of metrics.
    "enable_metrics_collection": False,
    # Stops the records of every task, which only the dashboard reads.
    "task_events_report_interval_ms": 0,
    "enable_timeline": False,
    # Stops workers from yielding to every other program on the machine.
    "worker_niceness": 0,
}

# Holds what is shared and what is in flight; anything more spills to disk. Ray would take 30% of
# the machine's memory.
_OBJECT_STORE_BYTES = 256 << 20
# Enough to keep a CPU fed, and few enough that waiting arguments stay out of the object store.
_TASKS_IN_FLIGHT_PER_CPU = 4
# For tasks that lose their worker. There is a limit, because the task may be what kills it.
_RETRIES = 8
_CONNECT_SECONDS = 5
# A Unix socket's path has at most 107 bytes, of which we add 30.
_LONGEST_TEMPORARY_PATH = 70
_PR_SET_CHILD_SUBREAPER = 36


class Cluster:
    """A context manager that joins the Ray cluster at `address`.

    Without an address it runs its own instance, with `jobs` CPUs or all that this process may use.
    """

    def __init__(self, address: str | None, jobs: int | None) -> None:
        self._address = address
        self._jobs = jobs or len(os.sched_getaffinity(0))

    def __enter__(self) -> "Cluster":
        with contextlib.ExitStack() as stack:
            if self._address is None:
                stack.enter_context(private_token())
                source: LoopbackNode | str = stack.enter_context(LoopbackNode(self._jobs))
            else:
                _check_listening(self._address)
                source = self._address
            import ray

            stack.callback(ray.shutdown)
            _connect(source if isinstance(source, str) else source.wait_for_address())
            self._task = ray.remote(num_cpus=1, max_retries=_RETRIES)(_call)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()

    def share(self, value: T) -> T:
        """A stand-in for `value` as a whole argument of tasks, which sends it once to each node.

        The original stays on this process's node, so it outlives the others. Tasks see its arrays
        as read-only.
        """
        import ray

        return cast(T, ray.put(value))

    def map(
        self,
        function: Callable[..., R],
        arguments: Sequence[tuple[Any, ...]],
        on_done: Callable[[], object] | None = None,
    ) -> list[R]:
        """`[function(*each) for each in arguments]`, with `on_done` called as each one finishes.

        Workers must be able to import `function`. A call that loses its worker is made again.
        After an error, the few calls in flight run on until the cluster is left: `ray.cancel` can
        abort this process if its task ends at that moment.
        """
        import ray

        window = _TASKS_IN_FLIGHT_PER_CPU * int(ray.cluster_resources().get("CPU", 1))
        waiting = enumerate(arguments)
        running: dict[Any, int] = {}
        results: dict[int, R] = {}
        try:
            while len(results) < len(arguments):
                for index, each in itertools.islice(waiting, window - len(running)):
                    running[self._task.remote(function, *each)] = index
                [done], _ = ray.wait(list(running))
                results[running.pop(done)] = pickle.loads(ray.get(done))
                if on_done:
                    on_done()
        except ray.exceptions.RayTaskError as error:
            if isinstance(error.cause, MlgoError):
                raise error.cause from None
            raise  # It is also of the cause's type, and has the worker's traceback.
        except ray.exceptions.RayError as error:
            raise MlgoError(f"Ray could not finish a task: {error}") from None
        return [results[index] for index in range(len(arguments))]


def _call(function: Callable[..., object], *arguments: object) -> bytes:
    # Left to Ray, a result's arrays would be views that hold on to the object store's memory.
    return pickle.dumps(function(*arguments))


def _check_listening(address: str) -> None:
    """Ray itself would keep trying for minutes."""
    host, _, port = address.rpartition(":")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise MlgoError(
            f"'{address}' is not the address of a Ray cluster; give its head's HOST:PORT"
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), _CONNECT_SECONDS).close()
    except OSError as error:
        raise MlgoError(
            f"no Ray cluster answers at {address} ({error.strerror or error}); start one with "
            "`ray start --head`, or leave out --ray-address to run on this machine"
        ) from None


def _connect(address: str) -> None:
    import ray
    from ray._private import ray_constants, services, worker

    # As in _NODE_ENVIRONMENT, which Ray reads only when it is first imported.
    ray_constants.ENABLE_RAY_CLUSTER = False
    # Stops Ray, under `uv run`, from uploading the current folder and installing packages.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    # Ray remembers the token of the last cluster that this process joined.
    cast(Any, ray._raylet).AuthenticationTokenLoader.instance().reset_cache()
    # Stops pages of logs on standard output for each worker that dies.
    worker._worker_logs_enabled = False
    # Stops Ray from trying twenty times, when what listens there is something else.
    ray_constants.NUM_REDIS_GET_RETRIES = 1
    # Ray would wait a minute for one.
    if not cast(Any, services).find_node_ids():
        raise MlgoError(
            f"this machine is not a node of the Ray cluster at {address}; run this on its head, "
            f"or first run `ray start --address {address}` here"
        )
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError) as error:
        raise MlgoError(f"cannot join the Ray cluster at {address}: {error}") from None


@contextlib.contextmanager
def private_token() -> Iterator[None]:
    """Gives this process and its children a new token, which keeps other users off their nodes."""
    previous = os.environ.get("RAY_AUTH_TOKEN")
    os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex()
    try:
        yield
    finally:
        if previous is None:
            del os.environ["RAY_AUTH_TOKEN"]
        else:
            os.environ["RAY_AUTH_TOKEN"] = previous


class LoopbackNode:
    """A context manager that runs a Ray node: a head, or one that joins the head at `head`.

    A keeper process starts the node, and kills it when a pipe from this process closes, so nothing
    is left even after SIGKILL. It also spares this process a fork among JAX's threads.
    """

    def __init__(self, cpus: int, head: str = "") -> None:
        self._command = [sys.executable, "-m", __name__, str(cpus), head]

    def __enter__(self) -> "LoopbackNode":
        # Workers import from wherever this process does.
        path = os.pathsep.join(os.path.abspath(folder) for folder in sys.path)
        self._errors = tempfile.TemporaryFile("w+")
        self._keeper = subprocess.Popen(
            self._command,
            env={**os.environ, **_NODE_ENVIRONMENT, "PYTHONPATH": path},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            text=True,
            start_new_session=True,  # It must outlive a signal to this process's group.
        )
        return self

    def __exit__(self, *exception: object) -> None:
        self.kill()
        self._errors.close()

    def wait_for_address(self) -> str:
        """The head's address, once this node is up. Call it once."""
        assert self._keeper.stdout
        if address := self._keeper.stdout.readline():
            return str(address.strip())
        self._errors.seek(0)
        raise MlgoError(f"Ray did not start:\n{self._errors.read().rstrip()}")

    def kill(self) -> None:
        """Sends SIGKILL to all of the node's processes, and waits until they are gone."""
        if self._keeper.returncode is None:
            self._keeper.communicate("\n")


def _start_node(cpus: int, head: str, folder: str) -> str:
    """Does the work of `ray start`, which has no switches for some of what we leave out."""
    from ray._private.accelerators import get_all_accelerator_resource_names
    from ray._private.node import Node
    from ray._private.parameter import RayParams
    from ray._private.resource_isolation_config import ResourceIsolationConfig

    class NodeWithoutDashboard(Node):
        # Even with the dashboard and usage reports off, Ray starts the dashboard's process, which
        # asks three clouds' metadata addresses where it is, and reports that reports are off.
        def start_api_server(self, **options: object) -> None:
            pass

    parameters = RayParams(
        gcs_address=head or None,
        # Stops the servers from listening on every interface.
        node_ip_address=_LOOPBACK,
        dashboard_agent_listen_port=0,  # Any that is free, like the other ports.
        num_cpus=cpus,
        # Stops the search for accelerators, which asks Google's metadata server about a TPU.
        num_gpus=0,
        resources=dict.fromkeys(get_all_accelerator_resource_names() - {"GPU"}, 0),
        # Stops two processes that poll: the autoscaler, and the forwarder of workers' output.
        no_monitor=True,
        include_log_monitor=cast(Any, False),
        object_store_memory=_OBJECT_STORE_BYTES,
        temp_dir=folder,
        raylet_socket_name=f"{folder}/raylet",
        plasma_store_socket_name=f"{folder}/store",
        resource_isolation_config=ResourceIsolationConfig(),
        _system_config=cast(Any, None if head else _HEAD_SETTINGS),
    )
    return str(NodeWithoutDashboard(parameters, head=not head, shutdown_at_exit=False).address)


def _kill_descendants() -> None:
    import ray  # noqa: F401, I001 (it brings psutil)
    import psutil  # type: ignore[import-untyped]

    while children := psutil.Process().children():
        for child in children:
            child.kill()
        for child in children:
            child.wait()


def _keep_node(cpus: int, head: str) -> None:
    """The keeper. Prints the head's address, and stops at a line of input or at its end."""
    # Orphans become our children, such as a compiler whose worker was killed.
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    too_long = len(os.fsencode(tempfile.gettempdir())) > _LONGEST_TEMPORARY_PATH
    with tempfile.TemporaryDirectory(
        prefix="tencast-ray-", dir="/tmp" if too_long else None
    ) as folder:
        try:
            with contextlib.redirect_stdout(sys.stderr):
                address = _start_node(cpus, head, folder)
            print(address, flush=True)
            sys.stdin.readline()
        finally:
            _kill_descendants()


if __name__ == "__main__":
    _keep_node(int(sys.argv[1]), sys.argv[2])
