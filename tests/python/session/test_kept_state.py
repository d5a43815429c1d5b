"""A cache that is fed back stays in place, and each output behaves as an array of its own."""

import copy
import os
import pickle
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import pytest

import tencast
from helpers.onnx_models import assert_same, open_onnxruntime, parse, random, serialize
from tencast._internal import statistics

# A prompt of this length is large enough to be kept in place.
HEADS, WIDTH, PROMPT = 3, 67, 170
CONCAT = f"""
g (float[b,{HEADS},n,{WIDTH}] x, float[b,{HEADS},past,{WIDTH}] k, float[b,{HEADS},past,{WIDTH}] v,
   float[b,m,{WIDTH}] memory, int64[1] index) => (y, keys, values, same)
  <float[2] table = {{1, 2}}> {{
  keys = Concat<axis=2>(k, x)
  negated = Neg(x)
  values = Concat<axis=-2>(v, negated)
  turned = Transpose<perm=[0,1,3,2]>(keys)
  scores = MatMul(x, turned)
  weights = Softmax(scores)
  mixed = MatMul(weights, values)
  total = ReduceMean<keepdims=0>(memory)
  factor = Gather(table, index)
  shifted = Add(mixed, total)
  y = Mul(shifted, factor)
  same = Identity(memory)
}}"""


def find_pages(array):
    """The inode of the file in memory that holds an array, or 0 for ordinary memory."""
    for line in Path("/proc/self/maps").read_text().splitlines():
        start, end = (int(bound, 16) for bound in line.split()[0].split("-"))
        if start <= array.ctypes.data < end:
            return int(line.split()[4])
    raise AssertionError("the array is not mapped")


def can_share_pages():
    return tuple(map(int, os.uname().release.split(".")[:2])) >= (5, 13)


class Step:
    """A call's outputs, beside what they must hold for as long as they live."""

    def __init__(self, session, state, expected, count=1, seed=0, index=0):
        keys, values, memory = expected
        x = np.random.default_rng(seed).standard_normal((len(keys), HEADS, count, WIDTH), "f")
        feeds = dict(zip(["k", "v", "memory"], state, strict=True))
        self.session = session
        y, *self.state = session.run(None, {**feeds, "x": x, "index": np.array([index])})
        self.expected = [np.concatenate(parts, 2) for parts in [(keys, x), (values, -x)]]
        self.expected.append(memory.copy())
        scores = x.astype(float) @ self.expected[0].swapaxes(2, 3)
        weights = np.exp(scores - scores.max(-1, keepdims=True))
        mixed = weights / weights.sum(-1, keepdims=True) @ self.expected[1]
        np.testing.assert_allclose(y, mixed + memory.mean(), 1e-4, 1e-4)

    def next(self, **options):
        return Step(self.session, self.state, self.expected, **options)

    def check(self):
        for array, expected in zip(self.state, self.expected, strict=True):
            np.testing.assert_array_equal(array, expected)


@pytest.fixture(scope="module")
def session():
    return tencast.InferenceSession(serialize(parse(CONCAT)), threads=2)


def start(session, batch=1):
    """The first step whose outputs lie in shared pages."""
    empty = np.zeros((batch, HEADS, 0, WIDTH), np.float32)
    state = [empty, empty, random(batch, 1001, WIDTH)]
    step = Step(session, state, state, count=PROMPT).next(seed=1)
    if not find_pages(step.state[0]):
        assert not can_share_pages()
        pytest.skip("this kernel cannot duplicate a private mapping")
    return step


@pytest.mark.parametrize("batch", [1, 2])
def test_steps_share_pages_until_the_room_is_used_up(session, batch):
    steps = [start(session, batch)]
    for seed, count in enumerate([1, 1, 5, 1, 600, 1]):
        steps.append(steps[-1].next(count=count, seed=seed))
    caches, memories = ([find_pages(step.state[i]) for step in steps] for i in (0, 2))
    assert caches == [caches[0]] * 5 + [caches[5]] * 2
    assert len({0, caches[0], caches[5]}) == 3
    assert memories == [memories[0]] * 7
    assert memories[0]
    for step in steps:
        step.check()
    assert statistics(session)[0] == 1


def test_branches_keep_their_own_rows(session):
    root = start(session)
    steps = [root.next(seed=seed) for seed in range(4)]
    steps += [step.next(seed=9) for step in steps]
    shorter = [*(array[:, :, :-3] for array in steps[4].state[:2]), steps[4].state[2]]
    steps.append(Step(session, shorter, [array.copy() for array in shorter], seed=7))
    swapped = [steps[5].state[i] for i in (1, 0, 2)]
    steps.append(Step(session, swapped, [array.copy() for array in swapped], seed=8))
    mixed = [steps[6].state[0], *steps[7].state[1:]]
    steps.append(Step(session, mixed, [array.copy() for array in mixed], seed=6))
    for step in [root, *steps]:
        step.check()


def test_beams_may_be_reordered(session):
    steps = [start(session, batch=2)]
    for order in ([1, 1], slice(None, None, -1), slice(None), [1, 0]):
        state = [array[order] for array in steps[-1].state]
        steps.append(Step(session, state, [array.copy() for array in state], seed=len(steps)))
    for step in steps:
        step.check()


def test_a_write_reaches_one_array_and_the_calls_that_it_is_fed_to():
    first = start(tencast.InferenceSession(serialize(parse(CONCAT)), threads=1))
    second = first.next()
    third = second.next(seed=3)
    for step, value in [(first, 1.5), (third, 2.5)]:
        for arrays in (step.state, step.expected):
            arrays[1][0, 2, 77, 5] = arrays[2][0, 1000, 66] = value
    for step in [first, second, third, third.next(), first.next(), second.next()]:
        step.check()


def test_a_failed_call_changes_nothing(session):
    step = start(session)
    with pytest.raises(tencast.Error, match="out of range"):
        step.next(index=2)
    later = step.next(seed=5)
    assert find_pages(later.state[0]) == find_pages(step.state[0])
    step.check()
    later.check()


def test_threads_continue_one_past(session):
    root = start(session)
    with ThreadPoolExecutor(4) as pool:
        steps = list(pool.map(lambda seed: root.next(seed=seed).next(seed=seed + 1), range(16)))
    for step in [root, *steps]:
        step.check()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_parent_and_child_both_go_on_after_a_fork(session):
    root = start(session)
    ours = root.next(seed=1)
    read_end, write_end = os.pipe()
    if (child := os.fork()) == 0:
        try:
            theirs = ours.next(seed=2)
            os.read(read_end, 1)
            for step in (root, ours, theirs):
                step.check()
            os._exit(0)
        finally:
            os._exit(1)
    del ours  # Its last row would now be free for another.
    root.next(seed=3).next(seed=4).check()
    os.write(write_end, b"x")
    assert os.waitpid(child, 0)[1] == 0
    os.close(read_end)
    os.close(write_end)


def test_kept_outputs_feed_any_input_and_outlive_the_session():
    step = start(tencast.InferenceSession(serialize(parse(CONCAT)), threads=1))
    step.session = None
    other = tencast.InferenceSession(serialize(parse("g (float[a,b,c,d] x) => (y) { y = Neg(x) }")))
    assert_same(other.run(None, {"x": step.state[0]}), [-step.expected[0]], 0, 0)
    step.check()


def test_outputs_of_other_models_are_ordinary_inputs():
    text = """g (float[3,n,67] x, float[3,m,67] z) => (y, other) {
      y = Concat<axis=1>(x, z)  other = Neg(x)
    }"""
    first, second = (tencast.InferenceSession(serialize(parse(text))) for _ in range(2))
    x, z = random(3, 401, 67), random(3, 1, 67)
    joined, negated = first.run(None, {"x": x, "z": z})
    for session, given in [(second, joined), (second, negated), (first, negated)]:
        y, _ = session.run(None, {"x": given, "z": z})
        assert y.flags.c_contiguous
        assert_same([y], [np.concatenate([given, z], 1)], 0, 0)


def test_the_gaps_show_nothing_of_an_earlier_cache():
    session = tencast.InferenceSession(serialize(parse(CONCAT)), threads=1)
    pages = find_pages(start(session).next(count=99).state[0])
    step = start(session)
    keys = step.state[0]
    assert find_pages(keys) == pages
    span = np.lib.stride_tricks.as_strided(keys, (1, HEADS, keys.shape[2] + 99, WIDTH))
    assert not span[:, :, keys.shape[2] :].any()
    step.check()


def test_other_libraries_read_a_kept_output(session):
    step = start(session, batch=2)
    keys, expected = step.state[0], step.expected[0]
    assert not keys.flags.c_contiguous
    negate = open_onnxruntime(parse("g (float[a,b,c,d] x) => (float[a,b,c,d] y) { y = Neg(x) }"))
    copies = [pickle.loads(pickle.dumps(keys, protocol)) for protocol in (4, 5)]
    copies += [copy.deepcopy(keys), np.from_dlpack(keys), -negate.run(None, {"x": keys})[0]]
    assert_same(copies, [expected] * len(copies), 0, 0)


@pytest.mark.parametrize("pass_on", [np.asarray, np.from_dlpack])
def test_a_cache_as_pytorch_exports_it_grows_in_place(pass_on):
    """Its new rows are transposed, and a library such as Optimum makes each output a tensor."""
    model = parse(f"""g (float[b,{HEADS},past,{WIDTH}] k, float[b,n,{HEADS},{WIDTH}] x) => (keys) {{
      turned = Transpose<perm=[0,2,1,3]>(x)
      keys = Concat<axis=2>(k, turned)
    }}""")
    session = tencast.InferenceSession(serialize(model))
    keys = expected = np.zeros((2, HEADS, 0, WIDTH), np.float32)
    pages = []
    for count in (PROMPT, 1, 2, 1):
        x = random(2, count, HEADS, WIDTH)
        (keys,) = session.run(None, {"k": pass_on(keys), "x": x})
        expected = np.concatenate([expected, x.swapaxes(1, 2)], 2)
        np.testing.assert_array_equal(keys, expected)
        pages.append(find_pages(keys))
    assert pages == [0, *[pages[1]] * 3]
    assert pages[1] or not can_share_pages()


@pytest.mark.parametrize(("kind", "dtype"), [("uint8", np.uint8), ("float", np.float32)])
@pytest.mark.parametrize("threads", [1, 3])
def test_short_rows_are_joined_along_a_free_last_axis(kind, dtype, threads):
    model = parse(f"g ({kind}[a,b,m] x, {kind}[a,b,n] z) => (y) {{ y = Concat<axis=2>(x, z) }}")
    session = tencast.InferenceSession(serialize(model), threads=threads)
    draw = np.random.default_rng(0).integers
    for m, n in [(0, 1), (1, 1), (2, 1), (3, 2), (5, 1), (15, 1), (16, 3), (17, 1), (65, 1)]:
        x, z = (draw(256, size=(2, 33_001 // (m + 1), k)).astype(dtype) for k in (m, n))
        y = session.run(None, {"x": x, "z": z})
        assert_same(y, [np.concatenate([x, z], 2)], 0, 0)
        again = session.run(None, {"x": y[0], "z": z})
        assert_same(again, [np.concatenate([x, z, z], 2)], 0, 0)


def test_group_query_attention_with_a_free_head_size_starts_empty_and_grows_in_place():
    model = parse("""
    g (float[1,n,192] q, float[1,n,96] k, float[1,n,96] v, float[1,2,past,size] past_k,
       float[1,2,past,size] past_v, int32[1] last, int32[1,total] mask)
      => (float[1,n,192] y, float[1,2,total,size] keys, float[1,2,total,size] values) {
      shape = Shape<start=1>(mask)
      length = Cast<to=6>(shape)
      y, keys, values = com.microsoft.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
        q, k, v, past_k, past_v, last, length)
    }""")
    model.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    session, reference = tencast.InferenceSession(serialize(model)), open_onnxruntime(model)
    ours = theirs = [None, *np.zeros((2, 1, 2, 0, 48), np.float32)]
    total, history = 0, []
    for count in (350, 1, 1, 1):
        total += count
        q, k, v = np.split(random(1, total, 384)[:, :count], [192, 288], 2)
        feeds = {"q": q, "k": k, "v": v, "mask": np.ones((1, total), np.int32)}
        feeds["last"] = np.array([total - 1], np.int32)
        ours = session.run(None, {**feeds, "past_k": ours[1], "past_v": ours[2]})
        theirs = reference.run(None, {**feeds, "past_k": theirs[1], "past_v": theirs[2]})
        history.append((ours, theirs))
    for ours, theirs in history:
        assert_same(ours, theirs, 1e-4, 1e-4)
    assert len({find_pages(ours[1]) for ours, _ in history[1:]}) == 1
    assert statistics(session)[0] == 1
