"""The simulator's contexts, streams, events and graphs fail where the driver's may."""

import ctypes as c
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers.cuda_driver import SIMULATOR, DriverError, call, get, make_ptx, take_counts

INCREMENT = make_ptx("ld.global.u32 %r0, [%x]; add.u32 %r0, %r0, 1; st.global.u32 [%y], %r0;")
NON_BLOCKING = 1


@pytest.fixture
def increment(device):
    kernel = device.load(INCREMENT)("k")
    return lambda x, y, stream: device.launch(kernel, 1, 1, x, y, stream=stream)


@pytest.fixture
def streams(device):
    streams = [get("cuStreamCreate", NON_BLOCKING) for _ in range(2)]
    yield streams
    for stream in streams:
        call("cuStreamDestroy_v2", stream)


def query(function, handle):
    """Calls a function whose second parameter receives its result."""
    result = c.c_uint64()
    call(function, handle, c.byref(result))
    return result.value


def order(first, then):
    event = get("cuEventCreate", 0)
    call("cuEventRecord", event, first)
    call("cuStreamWaitEvent", then, event, 0)
    call("cuEventDestroy_v2", event)


def test_work_runs_only_when_something_waits_for_it(device, increment, streams):
    x = device.upload(np.zeros(1, "i"))
    increment(x, x, streams[0])
    assert device.download(x, 1, "i") == 0
    order(streams[0], 0)
    assert device.download(x, 1, "i") == 1
    increment(x, x, 2)  # The legacy stream waits for the thread's own.
    assert device.download(x, 1, "i") == 2
    increment(x, x, streams[1])
    with pytest.raises(DriverError, match="NOT_READY"):
        call("cuStreamQuery", streams[1])
    call("cuStreamQuery", streams[1])
    assert device.download(x, 1, "i") == 3


def test_a_copy_from_pageable_memory_is_only_staged_when_it_returns(device, increment, streams):
    x, host = device.allocate(4), np.array([5], "i")
    call("cuMemcpyHtoD_v2", x, host, 4)
    host[0] = 9
    increment(x, x, streams[0])
    with pytest.raises(DriverError, match="unwritten memory"):
        call("cuStreamSynchronize", streams[0])
    assert device.download(x, 1, "i") == 5


def test_a_copy_of_rows(device):
    host, x = np.arange(12, dtype="B").reshape(3, 4), device.upload(np.zeros(9, "B"))
    sides = [1, 1, 1, host.ctypes.data, 0, 0, 4], [0, 0, 2, 0, x, 0, 3]  # x, y, type, ..., pitch
    call("cuMemcpy2DAsync_v2", np.array([*sides[0], *sides[1], 2, 2]), 0)
    assert device.download(x, 9, "B").tolist() == [5, 6, 0, 9, 10, 0, 0, 0, 0]


def test_a_graph_replays_and_takes_new_arguments(device, increment, streams):
    def capture(x, launches):
        call("cuStreamBeginCapture_v2", streams[0], 0)
        order(*streams)
        for _ in range(launches):
            increment(x, x, streams[1])
        order(*reversed(streams))
        return query("cuStreamEndCapture", streams[0])

    x, info = device.upload(np.zeros(2, "i")), np.zeros(6, "i")
    instance = get("cuGraphInstantiateWithFlags", capture(x, 2), 0)
    call("cuGraphLaunch", instance, 0)
    call("cuGraphLaunch", instance, 0)
    call("cuGraphExecUpdate_v2", instance, capture(x + 4, 2), info)
    call("cuGraphLaunch", instance, 0)
    assert device.download(x, 2, "i").tolist() == [4, 2]
    assert take_counts()[-1]["from_graph"]
    with pytest.raises(DriverError, match="GRAPH_EXEC_UPDATE_FAILURE"):
        call("cuGraphExecUpdate_v2", instance, capture(x, 3), info)
    device.free(x)
    call("cuGraphLaunch", instance, 0)
    with pytest.raises(DriverError, match="use after free"):
        device.synchronize()


@pytest.mark.parametrize(
    "misstep",
    [
        lambda stream, x: call("cuStreamSynchronize", stream),
        lambda stream, x: call("cuCtxSynchronize"),
        lambda stream, x: call("cuMemcpyDtoH_v2", np.zeros(1), x, 4),
        lambda stream, x: get("cuMemAlloc_v2", 4),
    ],
)
def test_what_a_capture_forbids_invalidates_it(device, streams, misstep):
    x = device.allocate(4)
    call("cuStreamBeginCapture_v2", streams[0], 0)
    with pytest.raises(DriverError, match="STREAM_CAPTURE_UNSUPPORTED"):
        misstep(streams[0], x)
    assert query("cuStreamIsCapturing", streams[0]) == 2
    with pytest.raises(DriverError, match="STREAM_CAPTURE_INVALIDATED"):
        query("cuStreamEndCapture", streams[0])
    assert query("cuStreamIsCapturing", streams[0]) == 0


def test_a_capture_needs_a_stream_of_its_own_and_must_join(device, streams):
    with pytest.raises(DriverError, match="STREAM_CAPTURE_UNSUPPORTED"):
        call("cuStreamBeginCapture_v2", 0, 0)
    x = device.allocate(4)
    call("cuStreamBeginCapture_v2", streams[0], 0)
    order(*streams)
    call("cuMemsetD32Async", x, 0, 1, streams[1])
    with pytest.raises(DriverError, match="STREAM_CAPTURE_UNJOINED"):
        query("cuStreamEndCapture", streams[0])


def test_a_context_belongs_to_a_thread_and_a_library_to_none(device, streams):
    x = device.upload(np.zeros(1, "i"))

    def without_context():
        with pytest.raises(DriverError, match="INVALID_CONTEXT"):
            get("cuMemAlloc_v2", 4)
        library = get("cuLibraryLoadData", INCREMENT.encode(), None, None, 0, None, None, 0)
        device.launch(get("cuLibraryGetKernel", library, b"k"), 1, 1, x, x, stream=streams[0])
        call("cuLibraryUnload", library)

    with ThreadPoolExecutor(1) as pool:
        pool.submit(without_context).result()
    assert device.download(x, 1, "i") == 1


START = f"""
import ctypes as c, os, resource
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
driver, result, name = c.CDLL({str(SIMULATOR)!r}), c.c_void_p(), c.create_string_buffer(99)
print(driver.cuDeviceGetCount(c.byref(result)), driver.cuInit(0), flush=True)
"""
FORK = "os.wait() if os.fork() else print(driver.cuDeviceGetCount(c.byref(result)))"
NAME = "driver.cuDeviceGetName(name, 99, 0); print(name.value.decode())"
TOUCH = """driver.cuDevicePrimaryCtxRetain(c.byref(result), 0); driver.cuCtxSetCurrent(result)
driver.cuMemAlloc_v2(c.byref(result), c.c_size_t(4)); c.string_at(result, 4)"""


@pytest.mark.parametrize(
    ("setting", "script", "printed", "status"),
    [
        ("DEVICES=0", "", "3 100\n", 0),
        ("ARCH=sm_86", NAME, "3 0\nTencast simulator of sm_86 (not a GPU)\n", 0),
        ("DEVICES=1", FORK, "3 0\n3\n", 0),
        ("DEVICES=1", TOUCH, "3 0\n", -signal.SIGSEGV),
    ],
    ids=["no device", "architecture", "forked child", "host touches the device"],
)
def test_a_fresh_process(setting, script, printed, status):
    environment = os.environ | dict([f"TENCAST_SIMULATOR_{setting}".split("=")])
    command = [sys.executable, "-S", "-c", START + script]
    done = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert (done.stdout, done.returncode) == (printed, status)
