"""Sessions among threads and forks."""

import os
import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tencast
from helpers.small_models import (
    Network,
    sample,
    save,
)


def test_sessions_share_threads_and_hold_no_descriptors(tmp_path):
    def count():
        return len(os.listdir("/proc/self/task")), len(os.listdir("/proc/self/fd"))

    networks = [Network("rows", hidden=hidden) for hidden in (64, 8192)]
    paths = [save(each.model, tmp_path / f"{index}.onnx") for index, each in enumerate(networks)]
    sessions = [tencast.InferenceSession(path, threads=2) for path in paths]
    before = count()
    sessions += [tencast.InferenceSession(path, threads=2) for path in paths * 20]
    assert np.less_equal(count(), np.add(before, (1, 0))).all()  # A joined thread may linger.
    for session, network in zip(sessions, networks * 21, strict=True):
        network.check(session)


@pytest.mark.parametrize("threads", [1, 2])
def test_several_threads_share_a_session(threads):
    network = Network("rows", hidden=512)
    session = tencast.InferenceSession(network.bytes, threads=threads)
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda i: network.check(session, i % 90, seed=i), range(400)))


def test_the_gil_is_released():
    session = tencast.InferenceSession(Network("rows", hidden=512).bytes, threads=1)
    feeds, go, seen = {"x": sample(2000, 8)}, threading.Event(), []
    watcher = threading.Thread(target=lambda: seen.append(go.wait()))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)  # The watcher now runs only if this thread lets go.
    try:
        watcher.start()
        go.set()
        for _ in range(2000):
            session.run(None, feeds)
            if seen:
                break
        assert seen
    finally:
        sys.setswitchinterval(interval)
        watcher.join()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_fork_while_another_thread_runs():
    network = Network("rows", hidden=512)
    session = tencast.InferenceSession(network.bytes, threads=2)
    feeds, stop = {"x": sample(64, 8)}, threading.Event()
    expected = network(feeds["x"])

    def keep_running():
        while not stop.is_set():
            session.run(None, feeds)

    def run_in_child():
        if (child := os.fork()) == 0:
            status = 1
            try:
                signal.alarm(60)
                sessions = session, tencast.InferenceSession(network.bytes)
                status = any((s.run(None, feeds)[0] != expected).any() for s in sessions)
            finally:
                os._exit(status)
        return os.waitpid(child, 0)[1]

    with ThreadPoolExecutor(1) as pool:
        runner = pool.submit(keep_running)
        try:
            assert [run_in_child() for _ in range(5)] == [0] * 5
        finally:
            stop.set()
        runner.result()
