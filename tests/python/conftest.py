"""The fixtures that run models and commands."""

import itertools
import json
import os

import numpy as np
import onnx
import pytest

from helpers import cuda_cases, cuda_driver
from helpers.backends import BACKENDS, COMPILED_BACKENDS
from helpers.debugging import Shell, make_layers
from helpers.exclusions import EXCLUSIONS
from helpers.small_models import Network, sample


def pytest_configure(config):
    """This process and those that it starts get the simulator for a driver, unless told not to."""
    config.addinivalue_line("markers", "simulator: needs the simulated driver, not a real GPU")
    if cuda_cases.USES_SIMULATOR and cuda_driver.SIMULATOR.exists():
        cuda_driver.get_library()
        folders = [str(cuda_driver.SIMULATOR.parent), os.environ.get("LD_LIBRARY_PATH")]
        os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(filter(None, folders))


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    for item, exclusion in itertools.product(items, EXCLUSIONS):
        if exclusion.covers(item):
            item.add_marker(pytest.mark.xfail(reason=exclusion.reason, strict=True))
    for item in items:
        if not cuda_cases.USES_SIMULATOR and cuda_cases.needs_simulator(item):
            item.add_marker(pytest.mark.skip(reason="It needs the simulated driver."))
    if not config.getoption("all_cuda"):
        left_out = cuda_cases.find_outside_sample(items)
        config.hook.pytest_deselected(items=list(left_out))
        items[:] = [item for item in items if item not in left_out]


@pytest.fixture
def simulator():
    """The folder of the simulated driver. A test that takes it is skipped on a real GPU."""
    return cuda_driver.SIMULATOR.parent


@pytest.fixture
def count_launches(simulator):
    """Runs a session, and gives the simulator's counters: a dict for each launch."""

    def run(session, feeds):
        cuda_driver.take_counts()
        session.run(None, feeds)
        return cuda_driver.take_counts()

    return run


@pytest.fixture(params=BACKENDS)
def backend(request):
    """The interpreter, and then each back end."""
    return BACKENDS[request.param]


@pytest.fixture(params=COMPILED_BACKENDS)
def compiled_backend(request):
    """Each back end, for a test of what only compiled code has: kernels, threads and sessions."""
    return COMPILED_BACKENDS[request.param]


@pytest.fixture
def in_tmp_path(tmp_path, monkeypatch):
    """Makes the test's own folder the current one."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def net_and_input(in_tmp_path):
    """Puts net.onnx, whose rows are free, and x.npy for it into the current folder."""
    onnx.save(Network("rows").model, "net.onnx")
    np.save("x.npy", sample(3, 8))


@pytest.fixture
def shell(tencast_tool, tmp_path):
    """Runs either command in the test's own folder, which holds `make_layers` as model.onnx."""
    shell = Shell(tencast_tool.parent, tmp_path)
    shell.save(make_layers())
    return shell


@pytest.fixture
def compile_table(cli):
    """Compiles a model into the bundle `net` in the test's own folder, and gives its table."""

    def run(model, *flags):
        onnx.save(model, cli.folder / "net.onnx")
        cli("compile", "net.onnx", "-o", ".", *flags)
        return json.loads((cli.folder / "net.json").read_text())

    return run


@pytest.fixture
def get_kernels(compile_table):
    """The kinds of a model's kernels, in order, when it is compiled for AVX-512."""

    def compile_and_list(model, *flags):
        calls = compile_table(model, *flags, "--cpu", "x86-64-v4")["kernels"]
        return [call["name"].split("_")[1] for call in calls]

    return compile_and_list
