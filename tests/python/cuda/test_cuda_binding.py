"""`IOBinding`, `OrtValue` and profiles on the GPU."""

import json
from pathlib import Path

import numpy as np
import pytest

import tencast
from helpers.cuda_arrays import Consumed
from helpers.cuda_driver import call, get, take_tally
from helpers.onnx_models import assert_same, floats, parse, random, serialize
from helpers.runtimes import open_text
from tencast import OrtValue

CPU, CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"
PAIR = "g (float[n,n] x) => (float[n,n] y, float[n,n] t) { y = Neg(x)  t = Transpose(x) }"
X = random(6, 6)


@pytest.fixture(scope="module")
def pair():
    return open_text(tencast, PAIR, device="cuda")


def bind_on_gpu(bind, name, shape, address):
    bind(name, "cuda", 0, np.float32, shape, address)


@pytest.mark.simulator
def test_kernels_use_bound_addresses(device, pair):
    x, y, t = (device.upload(X) for _ in range(3))
    binding = pair.io_binding()
    bind_on_gpu(binding.bind_input, "x", X.shape, x)
    bind_on_gpu(binding.bind_output, "t", X.shape, t)
    bind_on_gpu(binding.bind_output, "y", X.shape, y)
    take_tally()
    pair.run_with_iobinding(binding)
    tally = take_tally()
    assert tally["bus_bytes"] == tally["cuMemcpyDtoDAsync_v2"] == 0
    assert [value.data_ptr() for value in binding.get_outputs()] == [t, y]
    assert_same([device.download(at, X.shape, X.dtype) for at in (y, t)], [-X, X.T])


def test_a_call_waits_for_the_writer_and_follows_each_new_binding(device, pair):
    binding, stream = pair.io_binding(), get("cuStreamCreate", 1)
    addresses = [device.allocate(X.nbytes) for _ in range(3)]
    for step in range(9):  # Enough for calls to be replayed.
        x, t, values = addresses[step % 3], addresses[(step + 1) % 3], X + step
        call("cuMemcpyHtoDAsync_v2", x, values, values.nbytes, stream)
        bind_on_gpu(binding.bind_input, "x", X.shape, x)
        bind_on_gpu(binding.bind_output, "t", X.shape, t)
        pair.run_with_iobinding(binding)
        assert_same([device.download(t, X.shape, X.dtype)], [values.T])


def test_a_call_waits_for_whoever_has_a_value_s_address(device, pair):
    x = OrtValue.ortvalue_from_numpy(0 * X, "cuda", 0)
    call("cuMemcpyHtoDAsync_v2", x.data_ptr(), X, X.nbytes, get("cuStreamCreate", 1))
    assert_same(pair.run(["t"], {"x": x}), [X.T])


@pytest.mark.parametrize("offset", [0, 16, X.nbytes + 4], ids=["same", "overlap", "misaligned"])
def test_buffers_that_kernels_cannot_write(device, pair, offset):
    x = device.upload(np.stack([X, X, X]))
    binding = pair.io_binding()
    bind_on_gpu(binding.bind_input, "x", X.shape, x)
    bind_on_gpu(binding.bind_output, "t", X.shape, x + offset)
    binding.bind_output("y", "cuda")
    pair.run_with_iobinding(binding)
    assert_same(binding.copy_outputs_to_cpu(), [X.T, -X])
    assert_same([device.download(x + offset, X.shape, X.dtype)], [X.T])


@pytest.mark.parametrize("places", ["ccc", "ccg", "cgg", "gcc", "ggc"])
@pytest.mark.parametrize("is_given", [False, True])
def test_any_mix_of_devices(pair, places, is_given):
    first, *others = names = [{"c": "cpu", "g": "cuda"}[letter] for letter in places]
    binding, x = pair.io_binding(), OrtValue.ortvalue_from_numpy(X.copy(), first)
    binding.bind_ortvalue_input("x", x)
    for name, place in zip("yt", others, strict=True):
        binding.bind_output(name, place)
        if is_given:
            value = OrtValue.ortvalue_from_shape_and_type(X.shape, X.dtype, place)
            binding.bind_ortvalue_output(name, value)
    for factor in 1, 2:
        x.update_inplace(factor * X)
        pair.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [-factor * X, factor * X.T])
        assert [value.device_name() for value in (x, *binding.get_outputs())] == names


def test_caches_and_computed_sizes(device):
    text = """g (float[past] k, float[n] x) => (float[all] keys, int64[1,m] y) {
      keys = Concat<axis=0>(k, x)  y = NonZero(keys) }"""
    session, expected = open_text(tencast, text, device="cuda"), floats()
    binding, past = session.io_binding(), 0
    binding.bind_output("y", "cuda")
    for step in range(4):
        present = device.allocate(4 * (step + 1))
        bind_on_gpu(binding.bind_input, "k", [step], past)
        binding.bind_cpu_input("x", floats(step % 2))
        bind_on_gpu(binding.bind_output, "keys", [step + 1], present)
        session.run_with_iobinding(binding)
        past, expected = present, np.append(expected, floats(step % 2))
        assert_same(binding.copy_outputs_to_cpu(), [np.array(expected.nonzero()), expected])


def test_values(device, pair):
    x = OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    assert (x.device_name(), x.shape(), x.__dlpack_device__()) == ("cuda", [6, 6], (2, 0))
    outputs = pair.run(None, {"x": x})
    assert {type(output) for output in outputs} == {np.ndarray}
    assert_same(outputs, [-X, X.T])
    (t,) = pair.run_with_ort_values(["t"], {"x": x})
    shared = OrtValue.from_dlpack(t)
    consumed = Consumed(shared)
    assert shared.data_ptr() == t.data_ptr() == consumed.address
    del t, shared
    pair.run_with_ort_values(None, {"x": OrtValue.ortvalue_from_numpy(0 * X, "cuda", 0)})
    consumed.start_reading()
    assert_same([consumed.wait()], [X.T])
    consumed.release()
    assert_same(open_text(tencast, PAIR).run(None, {"x": x}), [-X, X.T])
    with pytest.raises(tencast.Error, match="no GPU 77"):
        OrtValue.ortvalue_from_numpy(X, "cuda", 77)


def test_set_providers_moves_a_session(in_tmp_path):
    """optimum's `model.to("cuda")` does this, and keeps the binding that it has made."""
    Path("net.onnx").write_bytes(serialize(parse(PAIR)))
    session = tencast.InferenceSession("net.onnx", outputs=["t"])
    binding = session.io_binding()
    for providers, place in ([CUDA, CPU], "cuda"), ([CPU], "cpu"):
        session.set_providers(providers[:1], [{}])
        assert session.get_providers() == providers and len(session.get_outputs()) == 1
        binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(X, place))
        binding.bind_output("t", place)
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [X.T])


def test_a_profile_has_every_launch(tmp_path):
    session = open_text(tencast, PAIR, tmp_path / "pair", device="cuda")
    for _ in range(4):
        assert_same(session.run(None, {"x": X}), [-X, X.T])
    events = json.loads(Path(session.end_profiling()).read_text())
    kernels = [event["args"] for event in events if event["cat"] == "Node"]
    assert {kernel["provider"] for kernel in kernels} == {CUDA}
    assert sorted(node for kernel in kernels for node in kernel["nodes"]) == list("ttttyyyy")
    assert_same(session.run(None, {"x": X}), [-X, X.T])
