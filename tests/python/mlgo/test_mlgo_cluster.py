"""The local Ray instance keeps to itself, and a missing cluster is a clear error."""

import ipaddress
import socket
import subprocess
import sys
import time

import pytest

from tencast.mlgo._cluster import Cluster
from tencast.mlgo._common import MlgoError, find_tool

pytest.importorskip("ray")
psutil = pytest.importorskip("psutil")  # Ray brings it.


@pytest.fixture
def closed_address():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{reserved.getsockname()[1]}"


def get_listeners(process):
    return {each.laddr for each in process.net_connections() if each.status == "LISTEN"}


def is_loopback(text):
    address = ipaddress.ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_alive(process):
    try:
        return process.is_running() and process.status() != "zombie"
    except psutil.NoSuchProcess:
        return False


def test_local_instance(monkeypatch, tmp_path, capfd, closed_address):
    too_long_for_a_socket = tmp_path / ("x" * 110)
    too_long_for_a_socket.mkdir()
    monkeypatch.setenv("TMPDIR", str(too_long_for_a_socket))
    monkeypatch.setenv("RAY_ADDRESS", closed_address)
    driver = psutil.Process()
    others, other_listeners = set(driver.children(recursive=True)), get_listeners(driver)

    with Cluster(None, 1) as cluster:
        shared, done = cluster.share(bytes(range(256)) * 1000), []
        arguments = [(shared, number) for number in range(20)]
        assert cluster.map(bytes.index, arguments, lambda: done.append(1)) == list(range(20))
        assert len(done) == 20
        assert cluster.map(abs, []) == []
        with pytest.raises(MlgoError, match=r"^no-such-tool of LLVM") as error:
            cluster.map(find_tool, [("no-such-tool",)])
        assert error.type is MlgoError
        for _ in range(50):  # Other calls end at about the time of the error.
            with pytest.raises(ZeroDivisionError):
                cluster.map(divmod, [(1, 1), (1, 0), (1, 1)])

        processes = set(driver.children(recursive=True)) - others
        listeners = set().union(*map(get_listeners, [driver, *processes])) - other_listeners
        assert len(listeners) >= 4
        assert [each for each in listeners if not is_loopback(each.ip)] == []
        # It would probe the clouds' metadata addresses.
        assert not any("dashboard.py" in " ".join(each.cmdline()) for each in processes)

    assert not any(map(is_alive, processes))
    assert capfd.readouterr() == ("", "")


def test_killed_driver_leaves_nothing(tmp_path):
    script = """if True:
        import os
        from tencast.mlgo._cluster import Cluster
        with Cluster(None, 1) as cluster:
            cluster.map(os.system, [("setsid sleep 600 & touch started; wait",)])
    """
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path) as driver:
        try:
            while not (tmp_path / "started").exists():
                assert driver.poll() is None
                time.sleep(0.05)
            processes = psutil.Process(driver.pid).children(recursive=True)
        finally:
            driver.kill()
    deadline = time.monotonic() + 30
    while left := list(filter(is_alive, processes)):
        assert time.monotonic() < deadline, left
        time.sleep(0.05)


def test_absent_cluster(closed_address):
    message = f"no Ray cluster answers at {closed_address} .*ray start --head"
    with pytest.raises(MlgoError, match=message), Cluster(closed_address, None):
        pass


@pytest.mark.parametrize("address", ["auto", "127.0.0.1:99999", "ray://127.0.0.1:1", ":1"])
def test_malformed_address(address):
    with pytest.raises(MlgoError, match="HOST:PORT"), Cluster(address, None):
        pass
