"""`IOBinding` with PyTorch's tensors, bound by address as optimum binds them.

In a rehearsal the tensors are on the CPU, so that only Tencast's side is on the simulated GPU.
"""

import numpy as np
import pytest
import torch
from test_torch_tensors import DEVICE, delay_the_stream, draw, on_stream, open_on_gpu

from tencast import OrtValue


def place(bind, name, tensor):
    bind(name, DEVICE, 0, np.float32, tensor.shape, tensor.data_ptr())


@pytest.fixture(scope="module")
def transposer():
    return open_on_gpu("g (float[n,n] x) => (y) { y = Transpose(x) }")


@pytest.mark.parametrize("is_own", [False, True], ids=["default stream", "own stream"])
def test_a_call_waits_for_what_writes_its_buffers(transposer, is_own):
    binding = transposer.io_binding()
    with on_stream(is_own):
        for _ in range(6):
            values, x, y = draw(64, 64), draw(64, 64), draw(64, 64)
            delay_the_stream()
            x.copy_(values)
            y.zero_()
            place(binding.bind_input, "x", x)
            place(binding.bind_output, "y", y)
            transposer.run_with_iobinding(binding)
            assert torch.equal(y, values.t())


@pytest.mark.parametrize("start", [0, 8, 64 * 64 + 1], ids=["same", "overlap", "misaligned"])
def test_buffers_that_kernels_cannot_write(transposer, start):
    memory = draw(3 * 64 * 64)
    x, y = (memory[first : first + 64 * 64].view(64, 64) for first in (0, start))
    expected = memory.clone()
    expected[start : start + 64 * 64] = x.t().flatten()
    binding = transposer.io_binding()
    place(binding.bind_input, "x", x)
    place(binding.bind_output, "y", y)
    transposer.run_with_iobinding(binding)
    assert torch.equal(memory, expected)


def test_a_decoder_s_loop():
    session = open_on_gpu("""g (float[2,past,8] k, float[2,n,8] x) => (keys, y) {
      keys = Concat<axis=1>(k, x)  y = ReduceSum<keepdims=0>(keys) }""")
    binding, past, rows = session.io_binding(), draw(2, 0, 8), []
    for step in range(20):
        rows.append(draw(2, 1, 8))
        keys, y = draw(2, step + 1, 8), draw(1)[0]
        place(binding.bind_input, "k", past)
        place(binding.bind_input, "x", rows[-1])
        place(binding.bind_output, "keys", keys)
        place(binding.bind_output, "y", y)
        session.run_with_iobinding(binding)
        assert torch.equal(keys, torch.cat(rows, 1)) and y == keys.sum()
        past = keys


def test_values_share_tensors_through_dlpack(transposer):
    x = draw(5, 5)
    for given in x, torch.utils.dlpack.to_dlpack(x):
        value = OrtValue.from_dlpack(given)
        assert (value.device_name(), value.data_ptr()) == (DEVICE, x.data_ptr())
        assert torch.from_dlpack(value).data_ptr() == x.data_ptr()
        (y,) = transposer.run_with_ort_values(None, {"x": value})
        assert torch.equal(torch.from_dlpack(y), x.t())
    assert OrtValue.from_dlpack(x.bfloat16()).data_type() == "tensor(bfloat16)"
