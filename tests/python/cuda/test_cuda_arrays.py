"""Arrays on the GPU go in and out through DLPack, and a cache that is fed back stays there."""

import functools
import itertools

import numpy as np
import pytest

import tencast
from helpers.cuda_arrays import Consumed, Produced, Unversioned, Versioned
from helpers.cuda_cases import USES_SIMULATOR
from helpers.cuda_driver import take_tally
from helpers.onnx_models import assert_same, ints, parse, random, serialize

SUM = "g (float[a,b,c] x, float[a,b,c] w) => (y) { y = Add(x, w) }"
HEADS, WIDTH = 3, 8
DECODER = f"""
g (int64[1,n] ids, float[1,{HEADS},past,{WIDTH}] k, float[1,{HEADS},past,{WIDTH}] v,
   float[m,{WIDTH}] memory) => (y, keys, values, same) <int64[2] axes = {{1, 3}}> {{
  numbers = Cast<to=1>(ids)
  column = Unsqueeze(numbers, axes)
  shape = Constant<value_ints=[1, {HEADS}, 1, {WIDTH}]>()
  x = Expand(column, shape)
  keys = Concat<axis=2>(k, x)
  negated = Neg(x)
  values = Concat<axis=2>(v, negated)
  products = Mul(keys, values)
  y = ReduceSum<keepdims=0>(products)
  same = Identity(memory)
}}"""


def open_on_gpu(text, **options):
    return tencast.InferenceSession(serialize(parse(text)), device="cuda", **options)


@pytest.fixture(scope="module")
def adder():
    return open_on_gpu(SUM)


@pytest.fixture(scope="module")
def decoder():
    return open_on_gpu(DECODER)


@pytest.mark.parametrize("kind", [Versioned, Unversioned])
def test_arrays_pass_without_a_copy(device, adder, kind):
    x = Produced(device, random(2, 3, 4), is_versioned=kind is Versioned)
    take_tally()
    (y,) = adder.run(None, {"x": x, "w": x})
    tally = take_tally()
    assert tally["bus_bytes"] == tally["cuMemcpyDtoDAsync_v2"] == tally["cuLaunchKernel"] == 0
    assert x.loans == 0
    assert repr(y) == "DeviceArray(shape=(2, 3, 4), dtype=float32, device='cuda:0')"
    assert (y.shape, y.dtype) == ((2, 3, 4), np.float32) and isinstance(y, tencast.DeviceArray)
    taken = Consumed(y, kind)
    taken.start_reading()
    assert_same([taken.wait(), y.numpy(), np.asarray(y)], [2 * x.values] * 3)
    taken.release()


@pytest.mark.parametrize(
    "view",
    [
        lambda whole: whole.ravel()[1:25].reshape(2, 3, 4),
        lambda whole: whole.transpose(2, 0, 1),
        lambda whole: whole[::-1, 1:, 4:],
        lambda whole: whole[:, ::2, 2:6],
        lambda whole: np.broadcast_to(whole[0, 0], (2, 3, 8)),
        lambda whole: whole[:, :0],
    ],
    ids=["misaligned", "transposed", "reversed", "sliced", "broadcast", "empty"],
)
def test_any_layout_is_read_rightly_beside_a_list(device, adder, view):
    x = Produced(device, random(40, 3, 8), view)
    w = random(*x.values.shape)
    (y,) = adder.run(None, {"x": x, "w": w.tolist() if w.size else w})
    assert_same([y.numpy()], [x.values + w])


def test_bytes_with_many_strided_axes(device):
    session = open_on_gpu(f"g (int8{[2] * 9} x) => (y) {{ y = Neg(x) }}")
    x = Produced(device, random(*[2] * 9, dtype=np.int8), np.transpose)
    assert_same([session.run(None, {"x": x})[0].numpy()], [-x.values])


def test_memory_is_reused_only_after_its_consumer_has_read_it(device, adder):
    x = Produced(device, random(5, 5, 5))
    addresses = set()
    for step in range(8):
        w = np.full((5, 5, 5), step, np.float32)
        taken = Consumed(adder.run(None, {"x": x, "w": w})[0])
        taken.start_reading()
        taken.release()
        adder.run(None, {"x": x, "w": x})
        assert_same([taken.wait()], [x.values + w])
        addresses.add(taken.address)
    assert len(addresses) <= 2


def test_a_consumer_s_write_shows_unless_it_took_a_copy(device, adder):
    x = Produced(device, random(1, 2, 3))
    (y,) = adder.run(None, {"x": x, "w": x})
    for copy, expected in (True, 3 * x.values), (False, x.values):
        taken = Consumed(y, copy=copy)
        assert taken.managed.flags == 2 * copy
        taken.start_zeroing()
        assert_same([adder.run(None, {"x": y, "w": x})[0].numpy()], [expected])
        taken.release()


def test_an_output_outlives_its_session(device):
    x = Produced(device, random(1, 2, 3))
    (y,) = open_on_gpu(SUM).run(None, {"x": x, "w": x})
    y.__dlpack__()
    assert_same([np.from_dlpack(y, device="cpu")], [2 * x.values])


def test_a_session_on_the_cpu_takes_an_array_that_copies_itself_to_the_host(device):
    class LikeJax(Produced):
        def __array__(self, dtype=None, copy=None):
            return self.values

    x = random(1, 2, 3)
    on_cpu = tencast.InferenceSession(serialize(parse(SUM)))
    feeds = {port.name: LikeJax(device, x) for port in on_cpu.get_inputs()}
    assert_same(on_cpu.run(None, feeds), [2 * x])


def test_arrays_that_cannot_be_taken_are_refused(device, adder):
    class Refusing(Produced):
        def __dlpack__(self, **_):
            raise BufferError("it requires a gradient")

    x = random(1, 2, 3)
    on_cpu = tencast.InferenceSession(serialize(parse(SUM)))
    for session, array, message in [
        (on_cpu, Produced(device, x), "'x' is on cuda:0, but the session runs on the CPU"),
        (adder, Produced(device, x, index=1), "'x' is on cuda:1, but the session runs on cuda:0"),
        (adder, Produced(device, x.astype(np.int32)), "has the type int32, but float32"),
        (adder, Produced(device, x.astype(np.longdouble)), "its type .* cannot be taken"),
        (adder, Refusing(device, x), "'x' .* it requires a gradient"),
    ]:
        with pytest.raises(tencast.Error, match=message):
            session.run(None, {"x": array, "w": x})
        assert array.loans == 0


def test_a_value_on_the_gpu_can_decide_an_axis_or_a_size(device):
    session = open_on_gpu(
        "g (float[2,3] x, int64[1] axes) => (y, z) { y = ReduceSum(x, axes) z = NonZero(y) }"
    )
    x = np.array([[0, 1, 2], [0, 3, 4]], np.float32)
    for axis in 0, 1:
        outputs = session.run(None, {"x": x, "axes": Produced(device, ints(axis))})
        y = x.sum(axis, keepdims=True)
        assert_same([output.numpy() for output in outputs], [y, np.array(y.nonzero())])


class Step:
    """A decoder's call, beside what its caches must hold for as long as they live."""

    def __init__(self, session, state, ids, earlier=()):
        self.session, self.ids = session, [*earlier, *ids]
        feeds = dict(zip(["k", "v", "memory"], state, strict=True))
        y, *self.state = session.run(None, {"ids": np.array([ids]), **feeds})
        self.tally = take_tally() if USES_SIMULATOR else None
        assert np.asarray(y) == -HEADS * WIDTH * np.square(self.ids).sum()

    @staticmethod
    def start(session, place, length=250):
        empty = np.zeros((1, HEADS, 0, WIDTH), np.float32)
        return Step(session, [place(empty), empty, random(99, WIDTH)], np.arange(length) % 5)

    def go_on(self, token):
        return Step(self.session, self.state, [token], self.ids)

    def check(self):
        keys = np.broadcast_to(np.float32(self.ids)[:, None], (1, HEADS, len(self.ids), WIDTH))
        assert_same(map(np.asarray, self.state), [keys, -keys, random(99, WIDTH)])


@pytest.fixture(params=["host", "gpu"])
def place(request):
    """Where the first step's empty cache is, and so all the later outputs."""
    if request.param == "host":
        return np.array
    return functools.partial(Produced, request.getfixturevalue("device"))


@pytest.mark.simulator
def test_only_new_rows_cross_the_bus(decoder, place):
    steps = [Step.start(decoder, place)]
    assert isinstance(steps[0].state[0], np.ndarray) == (place is np.array)
    for token in range(6):
        steps.append(steps[-1].go_on(token))
    steps.append(Step(decoder, steps[-1].state, [1] * 300, steps[-1].ids))  # It outgrows its room.
    steps.append(steps[-1].go_on(2))
    row = 2 * HEADS * WIDTH * 4
    for before, step in itertools.pairwise(steps[1:]):
        count = len(step.ids) - len(before.ids)
        assert step.tally["bus_bytes"] <= 200 + count * (8 + row * (place is np.array))
        # Our own kernel gathers the new rows for the host. Any further launch would move a cache.
        copies = step.tally["cuLaunchKernel"] + step.tally["cuMemcpyDtoDAsync_v2"]
        assert count > 1 or copies == (place is np.array)
    for step in steps:
        step.check()


def test_a_past_can_be_continued_twice(decoder, place):
    past = Step.start(decoder, place, 5).go_on(1).go_on(2)
    first, second = past.go_on(3), past.go_on(4)
    for step in past, first, second, first.go_on(1), second.go_on(2):
        step.check()


def test_a_write_to_a_present_is_heeded_and_changes_no_other(decoder, place):
    past = Step.start(decoder, place, 5).go_on(1)
    present = past.go_on(2)
    for array in present.state[:2]:
        if place is np.array:
            array[...] = 0
            continue
        with pytest.raises(BufferError, match="only as a copy"):
            array.__dlpack__(copy=False)
        taken = Consumed(array)
        taken.start_zeroing()
        taken.release()
    present.ids = [0] * len(present.ids)
    for step in present.go_on(3), present, past:
        step.check()


def test_a_cache_on_the_host_moves_to_the_gpu_with_another_input(device, decoder):
    past = Step.start(decoder, np.array, 5).go_on(1).go_on(2)
    state = [*past.state[:2], Produced(device, random(99, WIDTH))]
    present = Step(decoder, state, [3], past.ids)
    assert isinstance(present.state[0], tencast.DeviceArray)
    for step in present.go_on(4), present, past.go_on(1), past:
        step.check()
