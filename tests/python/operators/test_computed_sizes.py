"""Sizes and axes that come from data."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tencast
from helpers.onnx_models import assert_same, floats, ints, parse, random, serialize
from helpers.small_models import LAST_EIGHT

LARGEST = np.iinfo(np.int64).max


@pytest.mark.parametrize("step", [1, 2, -1, -3])
def test_slice_between_bounds_that_are_data(backend, step):
    model = f"""g (float[3,n] x, int64[1] s, int64[1] e) => (float[3,m] y)
      <int64[1] a = {{1}}, int64[1] t = {{{step}}}> {{ p = Slice(x, s, e, a, t)  y = Exp(p) }}"""
    bounds = [(0, 9), (2, -1), (-4, 99), (7, 2), (-1, -LARGEST), (99, -99), (-99, 5), (3, 3)]
    backend.check_session(
        model, *({"x": random(3, 9), "s": ints(s), "e": ints(e)} for s, e in bounds)
    )


def test_reshape_to_a_shape_that_is_data(backend):
    model = "g (float[4,6] x, int64[3] s) => (float[a,b,c] y) { r = Reshape(x, s) y = Softmax(r) }"
    shapes = [(2, 3, 4), (-1, 2, 2), (0, -1, 3), (1, 24, 1)]
    backend.check_session(model, *({"x": random(4, 6), "s": ints(*shape)} for shape in shapes))
    feeds = {"x": random(4, 6), "s": ints(5, 2, 2)}
    backend.check_refused(parse(model), feeds, r"\[4, 6\] cannot become \[5, 2, 2\]")


@pytest.mark.parametrize("mode", ["constant", "edge", "reflect"])
def test_pads_that_are_data(backend, mode):
    model = f'g (float[4,5] x, int64[4] p) => (float[a,b] y) {{ y = Pad<mode="{mode}">(x, p) }}'
    pads = [(0, 0, 0, 0), (1, 2, 3, 0), (-1, 0, 0, -2)]
    backend.check_session(model, *({"x": random(4, 5), "p": ints(*pad)} for pad in pads))


@pytest.mark.parametrize("dtype", [np.float32, np.int32, np.int64])
def test_range_between_bounds_that_are_data(backend, dtype):
    name = np.dtype(dtype).name.replace("float32", "float")
    model = f"g ({name} a, {name} b, {name} c) => ({name}[n] y) {{ y = Range(a, b, c) }}"
    ranges = [(0, 5, 1), (10, -3, -4), (4, 4, 2), (5, 1, 1), (0, 200_000, 2)]
    backend.check_session(
        model, *(dict(zip("abc", map(dtype, bounds), strict=True)) for bounds in ranges)
    )


def test_a_computed_extent_of_1_repeats(backend):
    model = """g (float[n] x, float[m] z) => (float[k] y) {
      p = Greater(x, z)  a = Compress(x, p)  s = Abs(z)  q = Greater(x, s)  b = Compress(z, q)
      y = Add(a, b) }"""
    z = floats(-2, -3, -4)
    backend.check_session(model, *({"x": x, "z": z} for x in (floats(5, 6, 7), floats(0, 0, 5), z)))


@pytest.mark.parametrize(
    "nodes",
    [
        'y = Resize<mode="linear">(c, , scales)',
        "s = Shape<end=1>(c)  n = Add(s, s)  t = Concat<axis=0>(n, eight)  y = Reshape(c, t)",
        "t = Transpose<perm=[0,1,3,2]>(c)  y = MatMul(t, c)",
    ],
)
def test_operators_take_a_count_of_0_or_1(backend, nodes):
    model = f"""g (float[3,1,4,4] x, bool[3] keep) => (float[] y)
      <float[4] scales = {{1,1,2,2}}, int64[1] eight = {{8}}> {{
      c = Compress<axis=0>(x, keep)  {nodes} }}"""
    backend.check_session(
        model, *({"x": random(3, 1, 4, 4), "keep": np.arange(3) < n} for n in (0, 1, 3))
    )


@pytest.mark.parametrize("product", ["MatMul(c, x)", 'Einsum<equation="...ij,...jk->...ik">(c, x)'])
def test_a_computed_batch_of_1_repeats_in_a_product(backend, product):
    model = f"""g (float[3,2,2] x, bool[3] keep) => (float[] y) {{
      c = Compress<axis=0>(x, keep)  y = {product} }}"""
    backend.check_session(
        model, *({"x": random(3, 2, 2), "keep": np.arange(3) < n} for n in (1, 3))
    )


def test_an_assembled_shape_may_hold_special_values_that_are_data(backend):
    model = """g (float[4,6] x, int64[1] first) => (float[a,6] y) <int64[1] six = {6}> {
      s = Concat<axis=0>(first, six)  y = Reshape(x, s) }"""
    backend.check_session(
        model, *({"x": random(4, 6), "first": ints(first)} for first in (4, 0, -1))
    )


def test_several_computed_extents_of_one_tensor_get_no_more_room_than_helps(backend):
    model = "g (float[n] x, int64[5] s) => (float[a,b,c,d,e] y) { y = Reshape(x, s) }"
    shapes = [(1, 1, 1, 1, -1), (1, -1, 1, 1, 1), (32, 32, 32, 2, -1)]
    backend.check_session(model, *({"x": random(2**20), "s": ints(*shape)} for shape in shapes))


def test_sizes_that_break_an_assumption_share_one_more_compilation(backend):
    backend.check_session(LAST_EIGHT, *({"x": random(n)} for n in (20, 7, 3, 5, 9)), compilations=2)


def test_a_predicted_length_drives_a_network(backend):
    model = """g (float[1,n] x) => (float[1,1,t] y)
      <float zero = {0}, float one = {1}, int64[2] axes = {0,1}, float[1,1,3] w = {1,2,3}> {
      e = Exp(x)  c = Ceil(e)  total = ReduceSum<keepdims=0>(c)
      times = Range(zero, total, one)  s = Sin(times)  u = Unsqueeze(s, axes)
      y = Conv<pads=[1,1]>(u, w) }"""
    backend.check_session(model, *({"x": random(1, n)} for n in (1, 30, 2000, 4)))


def test_sizes_computed_through_floats_are_followed(backend):
    model = """g (float[n,2] x) => (float[?] half, float[?] windows)
      <float h = {0.5}, float seven = {7}> {
      s = Shape<end=1>(x)  f = Cast<to=1>(s)
      m = Mul(f, h)  l = Floor(m)  i = Cast<to=7>(l)  half = ConstantOfShape(i)
      d = Div(f, seven)  c = Ceil(d)  j = Cast<to=7>(c)  windows = ConstantOfShape(j) }"""
    backend.check_session(model, *({"x": random(n, 2)} for n in (1, 7, 8, 701)))
    outputs = tencast.InferenceSession(serialize(parse(model))).get_outputs()
    assert [y.shape for y in outputs] == [["floordiv(n, 2)"], ["floordiv(n + 6, 7)"]]


def test_padding_to_a_multiple_is_followed(backend):
    model = """g (float[n] x) => (float[?] y) <int64[1] seven = {7}, int64[1] zero = {0}> {
      n = Shape(x)  over = Mod(n, seven)  short = Sub(seven, over)  pad = Mod(short, seven)
      pads = Concat<axis=0>(zero, pad)  y = Pad(x, pads) }"""
    backend.check_session(model, *({"x": random(n)} for n in (1, 7, 8)))
    (y,) = tencast.InferenceSession(serialize(parse(model))).get_outputs()
    assert "mod(" in y.shape[0]


def test_an_extent_that_doubles_in_complexity_at_each_step(backend):
    steps = [
        f"h{i} = Slice(x{i}, zero, end, zero, step)  x{i + 1} = Concat<axis=0>(x{i}, h{i})"
        for i in range(12)
    ]
    model = f"""g (float[n] x0) => (float[m] x12)
      <int64[1] zero = {{0}}, int64[1] end = {{{LARGEST}}}, int64[1] step = {{7}}> {{
      {" ".join(steps)} }}"""
    backend.check_session(model, *({"x0": random(n)} for n in (1, 50)))


def test_each_value_of_an_axis_is_compiled_once_for_all_sizes(backend):
    model = "g (float[n,3] x, int64[1] a) => (float[] y) { y = ReduceSum<keepdims=0>(x, a) }"
    feeds = [{"x": random(n, 3), "a": ints(axis)} for n in (2, 5) for axis in (0, -1)]
    backend.check_session(model, *feeds, compilations=2)


def test_squeezing_a_free_axis_takes_one_compilation_for_each_rank(backend):
    model = """g (float[b,n] x) => (float[] y) <int64[1] one = {1}, int64[1] a = {0}> {
      s = Shape<end=1>(x)  c = Equal(s, one)
      y = If(c) <then_branch = t () => (float[] r) { r = Squeeze(x, a) },
                 else_branch = f () => (float[] r) { r = Identity(x) }> }"""
    backend.check_session(
        model, *({"x": random(b, n)} for b in (1, 2, 5) for n in (3, 4)), compilations=2
    )


def test_an_axis_that_comes_from_large_data_is_refused():
    model = parse("""g (float[4096] x) => (float[] y) {
      a = ArgMax(x)  y = ReduceSum(x, a) }""")
    with pytest.raises(tencast.Error, match=r"'axes' must be known.*depends on the data"):
        tencast.InferenceSession(serialize(model))


def test_threads_grow_one_sessions_plan_together(compiled_backend):
    model = parse("g (int64[1] n) => (float[m] y) { z = ConstantOfShape(n)  y = Exp(z) }")
    session = compiled_backend.open(model, threads=2)
    sizes = [3**power for power in range(14)] * 4
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: session.run(None, {"n": ints(n)})[0].sum(dtype=float), sizes)
    assert list(results) == sizes


def test_what_is_live_survives_when_a_size_outgrows_the_plan():
    """One size grows before a loop, one with each iteration, and one in a branch."""
    model = parse("""
    g (float[n] x, int64 count, int64 turns, bool flag) => (found, piled, chosen, kept)
      <int64 zero = {0}, int64 one = {1}> {
      early = Exp(x)
      found = NonZero(x)
      steps = Range(zero, count, one)
      ramp = Cast<to=1>(steps)
      piled = Loop(turns, , early) <body = turn (int64 i, bool go, float[k] old) => (again, new) {
        again = Identity(go)
        less = Neg(old)
        new = Concat<axis=0>(less, ramp)
      }>
      chosen = If(flag) <
        then_branch = long () => (a) { twice = Add(count, count)  a = Range(zero, twice, one) },
        else_branch = short () => (b) { b = Neg(steps) }>
      peak = ReduceMax(piled)
      kept = Add(early, peak)
    }""")
    session = tencast.InferenceSession(serialize(model), threads=1)
    x = random(37)
    for count, turns, flag in [(3, 2, False), (70_001, 9, True), (5, 1, True), (400_003, 2, False)]:
        piled = np.exp(x)
        for _ in range(turns):
            piled = np.concatenate([-piled, np.arange(count, dtype=np.float32)])
        chosen = np.arange(2 * count) if flag else -np.arange(count)
        feeds = {"x": x, "count": count, "turns": turns, "flag": flag}
        expected = [np.arange(37)[None], piled, chosen, np.exp(x) + piled.max()]
        assert_same(session.run(None, feeds), expected)
