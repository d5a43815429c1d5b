"""The forms that a valid model may take: its order, functions, branches and stored tensors."""

import numpy as np
import onnx
import pytest

import tencast
from helpers.onnx_models import (
    assert_same,
    floats,
    make_model,
    parse,
    random,
)

X = floats(1, -2)


def test_nodes_may_come_in_any_order(backend):
    model = make_model("y = Add(b, a) b = Neg(a) a = Abs(x)", {"x": X})
    backend.check(model, {"x": X}, [floats(0, 0)])


def test_a_long_chain_in_reverse_order(backend):
    nodes = [f"t{i + 1} = Identity(t{i})" for i in range(20_000)]
    model = make_model(f"y = Neg(t20000) {' '.join(nodes[::-1])} t0 = Abs(x)", {"x": X})
    backend.check(model, {"x": X}, [-abs(X)])


def test_stale_shapes_are_ignored(backend):
    model = parse("g (float[2] x) => (float[7,7] y) <int64[3] t> { t = Abs(x) y = Neg(t) }")
    backend.check(model, {"x": X}, [-abs(X)])


def test_what_no_output_needs_may_be_unsupported(backend):
    model = make_model("unused = local.Unknown(x, text) y = Neg(x)", {"x": X})
    model.graph.initializer.append(onnx.helper.make_tensor("text", 8, [1], [b"a"]))
    backend.check(model, {"x": X}, [-X])


def test_functions_are_inlined_with_their_own_attributes_and_opsets(backend):
    model = parse("""
        g (float[2] x) => (float[2] y) { a = local.Outer<slope=0.5>(x) y = local.Leaky(a) }
        <domain: "local", opset_import: ["" : 21, "local" : 1]>
        Outer <slope> (x, bound) => (y) {
            a = local.Leaky<alpha: float = @slope>(x)  y = Clip(a, bound) }
        <domain: "local", opset_import: ["" : 10]>
        Leaky <alpha: float = 0.25> (x) => (y) {
            a = LeakyRelu<alpha: float = @alpha>(x)  y = Clip<max=0.75>(a) }""")
    backend.check(model, {"x": X}, [floats(0.75, -0.25)])


@pytest.mark.parametrize(("length", "expected"), [(2, -abs(X)), (3, X)])
@pytest.mark.parametrize("free", [False, True])
def test_a_branch_on_a_shape_is_inlined(backend, length, expected, free):
    nodes = """
        y = If(c) <then_branch = t () => (float[2] r) { r = Neg(late) },
                   else_branch = e () => (float[2] r) { r = Identity(x) }>
        late = Abs(x)  s = Shape(x)  c = Equal(s, n)"""
    model = make_model(nodes, {"x": X}, {"n": [length]}, ["float[?] y"], free=free)
    backend.check(model, {"x": X}, [expected])


@pytest.mark.parametrize(
    "dtype", ["bool", "int8", "uint16", "int32", "uint32", "int64", "uint64", "float16", "float64"]
)
@pytest.mark.parametrize("count", [3, 100])
def test_a_tensor_may_be_stored_in_a_typed_field(backend, dtype, count):
    values = (np.arange(count) * 37 % 11 - 5).astype(dtype)
    model = make_model("y = Identity(c)", {"x": X})
    element = onnx.helper.np_dtype_to_tensor_dtype(values.dtype)
    model.graph.initializer.append(onnx.helper.make_tensor("c", element, [count], values))
    backend.check(model, {"x": X}, [values])


@pytest.fixture
def external_model(tmp_path):
    """The path of a model with its weights in a subfolder, and its result."""
    weights = {"v": random(2, 40), "w": random(40, 30)}
    model = make_model("t = MatMul(x, v) y = MatMul(t, w)", {"x": X}, weights)
    (tmp_path / "data").mkdir()
    path = tmp_path / "model.onnx"
    onnx.save(model, path, save_as_external_data=True, location="data/all.bin", size_threshold=0)
    return path, X @ weights["v"] @ weights["w"]


def test_external_data_is_found_beside_the_model(backend, external_model, monkeypatch):
    path, expected = external_model
    monkeypatch.chdir(path.parent)
    for spelling in (path, path.name):
        backend.check(spelling, {"x": X}, [expected], atol=1e-4)


def test_external_data_is_found_through_the_links_of_a_hugging_face_cache(backend, external_model):
    path, expected = external_model
    snapshot = path.parent / "snapshots" / "main"
    (snapshot / "data").mkdir(parents=True)
    (path.parent / "blobs").mkdir()
    for blob, name in enumerate(["model.onnx", "data/all.bin"]):
        (snapshot / name).symlink_to((path.parent / name).rename(path.parent / f"blobs/{blob}"))
    backend.check(snapshot / "model.onnx", {"x": X}, [expected], atol=1e-4)


def test_free_dimensions_get_names():
    model = parse("""g (float[n, ?] x, float[m] z) => (float[?, ?] y, float[?] both) {
                       y = Transpose(x)  both = Concat<axis=0>(z, z) }""")
    session = tencast.InferenceSession(model.SerializeToString(), dims={"m": 3})
    assert [value.shape for value in session.get_inputs()] == [["n", None], [3]]
    assert [value.shape for value in session.get_outputs()] == [[None, "n"], [6]]


@pytest.mark.parametrize(("start", "end"), [(1, -1), (2, 2**62), (-50, 45)])
def test_a_chain_of_slices_on_a_free_dimension(backend, start, end):
    """Each slice could double the expression of the extent, and the time to compile."""
    nodes = " ".join(f"v{i + 1} = Slice(v{i}, start, end)" for i in range(30))
    bounds = {"start": [start], "end": [end]}
    model = make_model(nodes, {"v0": random(9)}, bounds, ["v30"], free=True)
    session = backend.open(model, threads=2)
    for length in (100, 61, 3):
        x = expected = random(length)
        for _ in range(30):
            expected = expected[start:end]
        assert_same(session.run(None, {"v0": x}), [expected])


def test_an_input_without_a_rank_compiles_once_for_each(backend):
    model = "g (float[] x) => (float[] y) { y = Softmax(x) }"
    shapes = [(3,), (5,), (2, 3), (4, 7)]
    backend.check_session(model, *({"x": random(*shape)} for shape in shapes), compilations=2)


def test_a_feed_overrides_an_initializer(backend):
    model = "g (float[2] x, float[2] w = {2,3}) => (float[2] y) { y = Mul(x, w) }"
    feeds = [
        {"x": random(2)},
        {"x": random(2), "w": floats(5, 7)},
        {"x": random(2), "w": random(2)},
    ]
    backend.check_session(model, *feeds, feeds[0], compilations=2)
    session = tencast.InferenceSession(parse(model).SerializeToString())
    assert [port.name for port in session.get_overridable_initializers()] == ["w"]
