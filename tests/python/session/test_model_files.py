"""Whatever happens to a model's files, a session gives its own results or a clear error."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import onnx
import pytest

import tencast
from helpers.small_models import Network, save

HIDDEN = 8192  # So that the files are mapped, and not read.


def write(network, folder, external):
    folder.mkdir(exist_ok=True)
    model = onnx.load_from_string(network.bytes)
    return save(model, folder / "net.onnx", save_as_external_data=external, location="data")


def remove(folder, _):
    shutil.rmtree(folder)


def replace(folder, other):
    for file in other.iterdir():
        file.replace(folder / file.name)


def rewrite(folder, other):
    for file in other.iterdir():
        (folder / file.name).write_bytes(file.read_bytes())


def truncate(folder, _):
    for file in folder.iterdir():
        os.truncate(file, 0)


@pytest.mark.parametrize("change", [remove, replace, rewrite, truncate])
@pytest.mark.parametrize("external", [False, True])
def test_a_later_variant_has_the_first_weights(tmp_path, monkeypatch, external, change):
    network = Network("rows", HIDDEN)
    write(network, tmp_path / "a", external)
    write(Network("rows", HIDDEN, seed=2), tmp_path / "b", external)
    monkeypatch.chdir(tmp_path)
    session = tencast.InferenceSession("a/net.onnx")
    monkeypatch.chdir(tmp_path / "b")
    change(tmp_path / "a", tmp_path / "b")
    network.check(session, 0)
    network.check(session, 2)


def open_large(folder):
    """A hole after the weights makes the file too large to be copied into memory."""
    network = Network("rows", HIDDEN)
    network.model.graph.input.append(onnx.helper.make_tensor_value_info("second", 1, [HIDDEN, 5]))
    network.bytes = network.model.SerializeToString()
    path = write(network, folder, external=True)
    os.truncate(folder / "data", 513 << 20)
    session = tencast.InferenceSession(path)
    x = network.first[:, :2].T
    return network, session, lambda: session.run(None, {"x": x, "second": network.second})[0], x


def test_a_large_model_outlives_its_files(tmp_path):
    network, _, compile_again, x = open_large(tmp_path / "a")
    (tmp_path / "a" / "data").touch()
    shutil.rmtree(tmp_path / "a")
    assert (compile_again() == network(x)).all()


@pytest.mark.parametrize("change", [rewrite, truncate])
def test_a_large_model_that_is_written_keeps_the_code_that_it_has(tmp_path, change):
    network, session, compile_again, _ = open_large(tmp_path / "a")
    write(Network("rows", HIDDEN, seed=2), tmp_path / "b", external=True)
    change(tmp_path / "a", tmp_path / "b")
    with pytest.raises(tencast.Error, match="changed on disk"):
        compile_again()
    network.check(session, 2)


@pytest.mark.parametrize("external", [False, True])
def test_files_that_are_written_while_they_open(tmp_path, external):
    networks = [Network(3, HIDDEN, seed) for seed in (1, 2)]
    folders = [tmp_path / "first", tmp_path / "second"]
    paths = [write(*pair, external) for pair in zip(networks, folders, strict=True)]
    live = shutil.copytree(folders[0], tmp_path / "live")

    def write_and_restore():
        truncate(live, None)
        time.sleep(0.01)
        rewrite(live, folders[1])
        time.sleep(0.01)
        rewrite(live, folders[0])

    for delay in (0.01, 0.02, 0.04, 0.08):
        writer = threading.Timer(delay, write_and_restore)
        writer.start()
        try:
            session = tencast.InferenceSession(live / "net.onnx")
        except tencast.Error as error:
            assert "live" in str(error)
        else:
            x = networks[0].first[:, :3].T
            assert any((session.run(None, {"x": x})[0] == each(x)).all() for each in networks)
        writer.join()
    for network, path in zip(networks, paths, strict=True):
        network.check(tencast.InferenceSession(path))


def test_a_command_whose_model_is_truncated(tmp_path, tencast_tool):
    path = write(Network(3, HIDDEN), tmp_path, external=False)
    # It waits, in the middle of compiling, for someone to read what it prints.
    command = [tencast_tool, "compile", path, "-o", tmp_path / "out", "--mlir-print-ir-after-all"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, pipesize=4096) as process:
        process.stderr.read(1)
        os.truncate(path, 0)
        assert "changed on disk" in process.stderr.read()
    assert process.returncode == 1
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("flags", [[], ["-X", "faulthandler"]])
def test_the_hosts_own_bus_errors_still_end_it(tmp_path, flags):
    script = """import mmap, resource, sys, tencast
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
tencast.InferenceSession(sys.argv[1])
with open(sys.argv[1], "r+b") as file:
    view = mmap.mmap(file.fileno(), 0)
    file.truncate(0)
    view[0]
"""
    path = write(Network(3, HIDDEN), tmp_path, external=False)
    result = subprocess.run([sys.executable, *flags, "-c", script, path], capture_output=True)
    assert result.returncode == -signal.SIGBUS
    assert (b"Bus error" in result.stderr) == bool(flags)
