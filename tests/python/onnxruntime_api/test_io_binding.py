"""`IOBinding` and `OrtValue` on the CPU."""

import functools
import gc
import weakref

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest

import tencast
from helpers.onnx_models import assert_same, floats, ints, parse, random, serialize
from helpers.port_forms import (
    ADD_IF_GIVEN,
    CLASSIFIER,
    CLASSIFIER_FEEDS,
    SCALE_EACH,
    assert_same_values,
    parse_with_ml,
)
from helpers.runtimes import on_both, open_text
from tencast import OrtValue
from tencast.errors import InvalidArgument

PAIR = """g (float[n,n] x) => (float[n,n] y, float[n,n] t) { y = Neg(x)  t = Transpose(x) }"""
CACHE = """g (float[2,past,3] k, float[2,n,3] x) => (float[2,all,3] keys, float[2,all,3] y) {
  keys = Concat<axis=1>(k, x)  y = Neg(keys) }"""
NONZERO = "g (float[n] x) => (int64[1,m] y) { y = NonZero(x) }"
GUARD = 77

get_session = functools.cache(open_text)


def place(bind, name, array):
    bind(name, "cpu", 0, array.dtype.type, array.shape, array.ctypes.data)


def guarded(shape, dtype=np.float32, offset=0):
    """An array at any byte, and a function that tells whether what is around it is intact."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    whole = np.full(size + 256, GUARD, np.uint8)
    start = 128 + offset
    around = whole[:start], whole[start + size :]
    array = whole[start : start + size].view(dtype).reshape(shape)
    return array, lambda: all((part == GUARD).all() for part in around)


@on_both
@pytest.mark.parametrize("offset", [0, 4, 1])
def test_raw_buffers_are_read_and_written_at_each_call(ort, offset):
    session = get_session(ort, PAIR)
    (x, _), (t, is_intact) = guarded((9, 9), offset=offset), guarded((9, 9), offset=offset)
    binding = session.io_binding()
    place(binding.bind_input, "x", x)
    place(binding.bind_output, "t", t)
    binding.bind_output("y")
    for scale in 1, 2:
        x[:] = scale * random(9, 9)
        session.run_with_iobinding(binding)
        assert_same([t, *binding.copy_outputs_to_cpu()], [x.T, x.T, -x])
    assert binding.get_outputs()[0].data_ptr() == t.ctypes.data and is_intact()


@pytest.mark.parametrize(
    ("text", "feeds", "name"),
    [
        (PAIR, {"x": random(5, 5)}, "t"),
        (CACHE, {"k": random(2, 4, 3), "x": random(2, 1, 3)}, "keys"),
        (NONZERO, {"x": floats(0, 1, 1)}, "y"),
    ],
)
def test_the_call_itself_writes_a_bound_output(text, feeds, name, monkeypatch):
    session = get_session(tencast, text)
    (expected,) = session.run([name], feeds)
    output, is_intact = guarded(expected.shape, expected.dtype)
    binding = session.io_binding()
    for key, array in feeds.items():
        binding.bind_cpu_input(key, array)
    binding.bind_ortvalue_output(name, OrtValue.ortvalue_from_numpy(output))
    monkeypatch.delattr(OrtValue, "update_inplace")  # All copies of finished outputs go through it.
    session.run_with_iobinding(binding)
    assert_same([output], [expected])
    assert is_intact()


@pytest.mark.parametrize("shift", [0, 5, -5, 40 * 40 - 1])
def test_an_output_over_an_input(shift):
    session, memory = get_session(tencast, PAIR), random(3 * 40 * 40 + 5)
    x, y = (memory[start : start + 1600].reshape(40, 40) for start in (5, 5 + shift))
    before, t = x.copy(), np.empty_like(x)
    binding = session.io_binding()
    place(binding.bind_input, "x", x)
    for bound in (y, t), (t, y):
        x[:] = before
        place(binding.bind_output, "y", bound[0])
        place(binding.bind_output, "t", bound[1])
        session.run_with_iobinding(binding)
        assert_same(bound, [-before, before.T])


def test_a_cache_grows_over_its_own_past():
    session, memory = get_session(tencast, CACHE), np.zeros(60, np.float32)
    binding, expected = session.io_binding(), random(2, 0, 3)
    for length in range(4):
        x = random(2, 1, 3) + length
        binding.bind_input("k", "cpu", 0, np.float32, (2, length, 3), length and memory.ctypes.data)
        binding.bind_cpu_input("x", x)
        binding.bind_output("keys", "cpu", 0, np.float32, (2, length + 1, 3), memory.ctypes.data)
        session.run_with_iobinding(binding)
        expected = np.concatenate([expected, x], 1)
        assert_same(binding.copy_outputs_to_cpu(), [expected])


def test_attention_with_one_buffer_for_past_and_present():
    model = parse("""g (float[1,n,32] q, float[1,n,16] k, float[1,2,past,8] past_k,
      float[1,2,past,8] past_v, int32[1] last, int32 total)
      => (float[1,n,32] y, float[1,2,all,8] keys, float[1,2,all,8] values) {
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
        q, k, k, past_k, past_v, last, total) }""")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))

    def decode(ort):
        session = ort.InferenceSession(serialize(model))
        binding, caches = session.io_binding(), np.zeros((2, 1, 2, 9, 8), np.float32)
        for past, present, cache in zip(
            ("past_k", "past_v"), ("keys", "values"), caches, strict=True
        ):
            place(binding.bind_input, past, cache)
            place(binding.bind_output, present, cache)
        for total, count in (4, 4), (5, 1), (6, 1):
            q, k = np.split(random(1, total, 48)[:, :count], [32], 2)
            sizes = {"last": np.array([total - 1], np.int32), "total": np.array(total, np.int32)}
            for name, array in {"q": q.copy(), "k": k.copy(), **sizes}.items():
                binding.bind_cpu_input(name, array)
            binding.bind_output("y")
            session.run_with_iobinding(binding)
            yield from (binding.copy_outputs_to_cpu()[2], caches.copy())

    assert_same(decode(tencast), decode(onnxruntime), 1e-4, 1e-5)


@on_both
def test_an_allocated_output_is_reused_until_it_is_bound_again(ort):
    session, x = get_session(ort, PAIR), random(3, 3)
    binding = ort.IOBinding(session)
    binding.bind_output("y")
    assert not binding.get_outputs()[0].has_value()
    binding.bind_cpu_input("x", x)
    session.run_with_iobinding(binding)
    first = binding.get_outputs()[0]
    for factor, seen in (2, -2 * x), (3, -2 * x):
        binding.bind_cpu_input("x", factor * x)
        session.run_with_iobinding(binding)
        assert_same([first.numpy(), *binding.copy_outputs_to_cpu()], [seen, -factor * x])
        binding.bind_output("y")


def test_sizes_that_only_the_call_knows():
    session = get_session(tencast, NONZERO)
    binding = session.io_binding()
    binding.bind_output("y")
    for x in floats(0, 1, 1), floats(1, 0, 0), floats(0, 0, 0), np.ones(500, np.float32):
        binding.bind_cpu_input("x", x)
        session.run_with_iobinding(binding)
        assert_same(binding.copy_outputs_to_cpu(), [np.array(x.nonzero())])
    small, is_intact = guarded((1, 2), np.int64)
    place(binding.bind_output, "y", small)
    with pytest.raises(InvalidArgument, match=r"is int64 \[1, 500\], but .* int64 \[1, 2\]"):
        session.run_with_iobinding(binding)
    assert is_intact()


@on_both
@pytest.mark.parametrize(("shape", "dtype"), [((2, 3), "f4"), ((9,), "f4"), ((3, 3), "f2")])
def test_a_buffer_that_does_not_fit_is_left_alone(ort, shape, dtype):
    session = get_session(ort, PAIR)
    y, is_intact = guarded(shape, dtype)
    binding = session.io_binding()
    binding.bind_cpu_input("x", random(3, 3))
    place(binding.bind_output, "y", y)
    with pytest.raises(RuntimeError):
        session.run_with_iobinding(binding)
    assert is_intact() and (y.view(np.uint8) == GUARD).all()


@pytest.mark.parametrize(
    ("text", "feeds"),
    [
        (CLASSIFIER, CLASSIFIER_FEEDS),
        (SCALE_EACH, {"xs": [random(2, 3), random(1, 2)], "scale": 2.0}),
        (ADD_IF_GIVEN, {"x": floats(1, 2), "bias": floats(3, 4)}),
        (ADD_IF_GIVEN, {"x": floats(1, 2)}),
    ],
    ids=["strings and maps", "sequences", "optional", "empty optional"],
)
def test_ports_that_are_not_plain_tensors(text, feeds):
    session = tencast.InferenceSession(serialize(parse_with_ml(text)))
    binding, expected = session.io_binding(), session.run(None, feeds)
    for name, feed in feeds.items():
        binding.bind_cpu_input(name, feed)
    for port in session.get_outputs():
        binding.bind_output(port.name)
    for _ in range(2):  # The second call is offered the arrays of the first.
        session.run_with_iobinding(binding)
        assert_same_values(binding.copy_outputs_to_cpu(), expected)
    values = session.run_with_ort_values(None, feeds)
    assert [value.has_value() for value in values] == [output is not None for output in expected]
    for value, port in zip(values, session.get_outputs(), strict=True):
        if value.has_value():
            assert port.type in (value.data_type(), f"optional({value.data_type()})")


def test_values_that_are_not_tensors_can_be_fed():
    session, xs = get_session(tencast, SCALE_EACH), [random(2, 3), random(1, 2)]
    (ys,) = session.run_with_ort_values(None, {"xs": xs, "scale": 2.0})
    assert_same_values(session.run(None, {"xs": ys, "scale": 2.0}), [[4 * x for x in xs]])
    session = get_session(tencast, ADD_IF_GIVEN)
    y, empty = session.run_with_ort_values(None, {"x": floats(1, 2)})
    assert_same_values(session.run(None, {"x": y, "bias": empty}), [floats(1, 2), None])


def test_bad_bindings():
    session, x = get_session(tencast, PAIR), random(3, 3)
    binding = session.io_binding()
    frozen = OrtValue.ortvalue_from_numpy(np.frombuffer(bytes(4), np.float32))
    for message, call, *arguments in [
        ("no output is bound", session.run_with_iobinding, binding),
        ("no input 'q'", binding.bind_cpu_input, "q", x),
        ("is null", binding.bind_input, "x", "cpu", 0, np.float32, (3, 3), 0),
        ("an address", binding.bind_input, "x", "cpu", 0, np.float32, (3, 3), -8),
        ("whole numbers", binding.bind_input, "x", "cpu", 0, np.float32, (3, -1), 8),
        ("not the type", binding.bind_input, "x", "cpu", 0, 99, (3, 3), 8),
        ("no model takes", binding.bind_input, "x", "cpu", 0, object, (3, 3), 8),
        ("'dml' is not supported", binding.bind_output, "y", "dml"),
        ("an OrtValue is expected", binding.bind_ortvalue_input, "x", x),
        ("read-only", binding.bind_ortvalue_output, "y", frozen),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            call(*arguments)
    binding.bind_output("y")
    with pytest.raises(InvalidArgument, match="'x' is missing"):
        session.run_with_iobinding(binding)
    binding.bind_output("q")
    with pytest.raises(InvalidArgument, match="no output 'q'"):
        session.run_with_iobinding(binding)
    with pytest.raises(ValueError, match="this session"):
        get_session(tencast, NONZERO).run_with_iobinding(binding)


def test_a_binding_keeps_what_it_needs_and_no_more():
    binding, x = open_text(tencast, NONZERO).io_binding(), floats(0, 1)
    binding.bind_ortvalue_input("x", OrtValue.ortvalue_from_numpy(x))
    binding.bind_output("y")
    watched, session = weakref.ref(x), binding._session
    del x
    session.run_with_iobinding(binding)
    (y,) = binding.get_outputs()
    assert watched() is not None
    del session, binding
    gc.collect()
    assert watched() is None and y.numpy().tolist() == [[1]]


@on_both
def test_values(ort):
    x = random(3, 3)
    value = ort.OrtValue.ortvalue_from_numpy(x)
    assert (value.shape(), value.data_type(), value.element_type()) == ([3, 3], "tensor(float)", 1)
    assert (value.device_name(), value.tensor_size_in_bytes()) == ("cpu", 36)
    assert value.is_tensor() and value.has_value() and not value.is_tensor_sequence()
    shared = [value.numpy(), np.asarray(value), np.from_dlpack(value)]
    assert {value.data_ptr(), *(array.ctypes.data for array in shared)} == {x.ctypes.data}
    assert ort.OrtValue.from_dlpack(x).data_ptr() == x.ctypes.data
    assert ort.OrtValue.from_dlpack(x.__dlpack__()).data_ptr() == x.ctypes.data
    value.update_inplace(2 * random(3, 3).T)
    assert_same([x], [2 * random(3, 3).T])
    with pytest.raises(RuntimeError):
        value.update_inplace(random(2, 3))
    with pytest.raises(RuntimeError, match="contiguous"):
        ort.OrtValue.from_dlpack(x.T)

    session = get_session(ort, PAIR)
    assert_same(session.run(["t"], {"x": value}), [x.T])
    assert_same([v.numpy() for v in session.run_with_ort_values(None, {"x": value})], [-x, x.T])

    for given in np.int64, onnx.TensorProto.INT64:
        assert ort.OrtValue.ortvalue_from_shape_and_type([2, 0], given).numpy().dtype == np.int64
    assert ort.OrtValue.ortvalue_from_numpy(np.array(True)).shape() == []
    device = ort.OrtDevice.make("cuda", 1)
    assert (device.device_type(), device.device_id(), device.device_vendor_id()) == (1, 1, 0x10DE)


def test_types_that_numpy_lacks():
    session = open_text(tencast, "g (bfloat16[2] x) => (float[2] y) { y = Cast<to=1>(x) }")
    bits = floats(1.5, -2).astype(ml_dtypes.bfloat16).view(np.uint16)
    value = OrtValue.ortvalue_from_numpy_with_onnx_type(bits, onnx.TensorProto.BFLOAT16)
    assert (value.data_type(), value.data_ptr()) == ("tensor(bfloat16)", bits.ctypes.data)
    assert_same(session.run(None, {"x": value}), [floats(1.5, -2)])
    with pytest.raises(InvalidArgument, match="cannot hold"):
        OrtValue.ortvalue_from_numpy_with_onnx_type(ints(1), onnx.TensorProto.BFLOAT16)


def test_the_numbers_of_types_are_onnx_s():
    for name, number in onnx.TensorProto.DataType.items()[1:]:
        value = OrtValue.ortvalue_from_shape_and_type([1], number)
        assert (value.element_type(), value.data_type()) == (number, f"tensor({name.lower()})")
        assert value.numpy().dtype == onnx.helper.tensor_dtype_to_np_dtype(number)
