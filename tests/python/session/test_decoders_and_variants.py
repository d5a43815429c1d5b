"""A decoder compiles once, and the variants of a model share its weights."""

import numpy as np
import onnx
import pytest

import tencast
from helpers.onnx_models import assert_same, ints, open_reference, parse, random, serialize
from tencast._internal import statistics

MERGED = """
g (float[b,n,300] x, float[b,m,300] encoded, float[b,past,301] past, float[b,m_out,301] cross,
   bool[1] use_cache) => (float[b,n,301] y, float[b,total,301] present, float[b,m,301] crossed) {
  y, present, crossed = If(use_cache) <
    then_branch = later () => (y1, present1, cross1) {
      new1 = MatMul(x, w)
      present1 = Concat<axis=1>(past, new1)
      cross1 = Identity(cross)
      own1 = ReduceMax(present1, one)
      other1 = ReduceMean(cross, one)
      y1 = Sum(new1, own1, other1)
    },
    else_branch = first () => (y0, present0, cross0) {
      present0 = MatMul(x, w)
      cross0 = MatMul(encoded, u)
      other0 = ReduceMean(cross0, one)
      y0 = Add(present0, other0)
    }>
}"""


def with_weights(text, **weights):
    model = parse(text)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(a, n) for n, a in weights.items())
    return model


def measure(folder):
    return sum(entry.stat().st_size for entry in folder.iterdir())


@pytest.mark.parametrize("cross_length", ["m_out", "m"])  # Optimum's exports have had both.
def test_a_merged_decoder_compiles_once_and_stores_its_weights_once(cache_dir, cross_length):
    w = random(300, 301)
    model = with_weights(MERGED.replace("m_out", cross_length), w=w, u=w[::-1], one=ints(1))
    reference = open_reference(model)
    for outcome in [(1, 0), (0, 1)]:
        session = tencast.InferenceSession(serialize(model), cache=True)
        past = cross = np.zeros((2, 0, 301), np.float32)
        for step, count in enumerate([3, 1, 2, 1]):
            feeds = {"x": random(2, count, 300), "encoded": random(2, 7, 300), "past": past}
            feeds |= {"cross": cross, "use_cache": np.array([step > 0])}
            _, past, cross = outputs = session.run(None, feeds)
            assert_same(outputs, reference(feeds), 1e-4, 1e-3)
        assert statistics(session)[:2] == outcome
    assert 2 * w.nbytes < measure(cache_dir) < 2.7 * w.nbytes
    assert [port.name for port in session.get_inputs()] == [p.name for p in model.graph.input]
    with pytest.raises(tencast.Error, match="'use_cache' has the type int64"):
        session.run(None, {**feeds, "use_cache": ints(1)})
    del feeds["use_cache"]
    with pytest.raises(tencast.Error, match="'use_cache' is missing"):
        session.run(None, feeds)


@pytest.mark.parametrize(
    ("shape", "nodes"),
    [
        ("2,past,3", "p = Identity(past)"),
        ("3,2,past", "p = Transpose<perm=[1,2,0]>(past)"),
        ("1,2,past,3", "i = Constant<value_int=0>() q = Gather(past, i) p = Cast<to=1>(q)"),
    ],
)
def test_an_empty_cache_needs_no_variant(shape, nodes):
    model = parse(
        f"g (float[{shape}] past, float[2,n,3] x) => (y) {{ {nodes} y = Concat<axis=-2>(p, x) }}"
    )
    session = tencast.InferenceSession(serialize(model))
    for length in (0, 5):
        past = random(*(length if e == "past" else int(e) for e in shape.split(",")))
        feeds = {"past": past, "x": random(2, 4, 3)}
        assert_same(session.run(None, feeds), open_reference(model)(feeds))
    assert statistics(session)[0] == 1


def test_variants_store_only_the_weights_that_are_their_own(cache_dir):
    """Feeding `scale` changes one product's weights, and `b` of one row breaks an assumption."""
    w = random(500, 301)
    model = with_weights(
        """g (float[n,500] x, float[m,301] b, float[1] scale) => (y) {
          wide = MatMul(x, w)  shifted = Add(wide, b)  scaled = Mul(u, scale)
          narrow = MatMul(shifted, scaled)  y = Add(narrow, bias)
        }""",
        w=w,
        u=random(301, 19),
        bias=random(19),
        scale=np.float32([2]),
    )
    reference = open_reference(model)
    usual = {"x": random(5, 500), "b": random(5, 301)}
    calls = [usual, {**usual, "b": random(1, 301)}, {**usual, "scale": np.float32([-3])}, usual]
    for outcome in [(3, 0), (0, 3)]:
        session = tencast.InferenceSession(serialize(model), cache=True)
        for feeds in calls:
            assert_same(session.run(None, feeds), reference(feeds), 1e-4, 1e-2)
        assert statistics(session)[:2] == outcome
    assert w.nbytes < measure(cache_dir) < 1.5 * w.nbytes


def test_a_variant_with_other_weights_of_the_same_shape_borrows_none_of_them():
    model = with_weights(
        """g (float[n,300] x, int64 axis) => (y) {
          turned = CumSum(w, axis)  axes = Reshape(axis, one)
          kept = ReduceSum<keepdims=0>(u, axes)
          a = MatMul(x, turned)  b = MatMul(x, w)  c = Add(a, b)  y = Mul(c, kept)
        }""",
        w=random(300, 300),
        u=random(300, 300)[::-1],
        one=ints(1),
    )
    session = tencast.InferenceSession(serialize(model))
    for axis in (0, 1, 0):
        feeds = {"x": random(3, 300), "axis": np.array(axis)}
        assert_same(session.run(None, feeds), open_reference(model)(feeds), 1e-3, 1e-1)
    assert statistics(session)[0] == 2
