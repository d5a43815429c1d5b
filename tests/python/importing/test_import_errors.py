"""A model that cannot be compiled gets an error that names the cause."""

import re
import subprocess

import numpy as np
import onnx
import pytest

import tencast
from helpers.onnx_models import (
    floats,
    make_model,
    parse,
    random,
    run_interpreted,
    serialize,
)

IMAGE = random(1, 4, 5, 5)


def refuse(model, **options):
    with pytest.raises(tencast.Error) as refusal:
        tencast.InferenceSession(serialize(model), **options)
    return str(refusal.value)


def make_convolution():
    nodes = """c = Conv<pads=[1,1,1,1], strides=[2,1]>(x, w, b)  s = Shape(c)  n = Slice(s, z, one)
               t = Concat<axis=0>(n, rest)  r = Reshape(c, t)  y = Softmax<axis=1>(r)"""
    constants = {"w": random(2, 4, 1, 1), "b": random(2), "z": [0], "one": [1], "rest": [-1]}
    return make_model(nodes, {"x": IMAGE}, constants).SerializeToString()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer"),
        (b"PK\x03\x04" + bytes(40), "PyTorch"),
        (b"\x80\x02\x8a\x0a" + bytes(40), "PyTorch"),
        (b"\x1c\0\0\0TFL3" + bytes(40), "TFLite"),
        (b"<!DOCTYPE html>", "not an ONNX model"),
    ],
)
def test_a_file_that_is_no_model(tmp_path, content, cause):
    path = tmp_path / "model.onnx"
    path.write_bytes(content)
    assert re.search(rf"model\.onnx: .*{cause}", refuse(path))


def test_a_model_that_is_cut_short_anywhere():
    model = onnx.load_from_string(make_convolution())
    del model.opset_import[1:]
    content = model.SerializeToString()
    for length in range(1, len(content)):
        assert "truncated" in refuse(content[:length])


def test_a_model_with_a_damaged_byte_runs_or_is_refused():
    content = make_convolution()
    refusals = 0
    for position in range(len(content)):
        for change in (1, 0x80):
            damaged = bytearray(content)
            damaged[position] ^= change
            try:
                run_interpreted(bytes(damaged), {"x": IMAGE})
            except tencast.Error:
                refusals += 1
    assert refusals > len(content)


def test_one_message_lists_every_blocker():
    model = parse(
        """g (float[3] x, complex64[1] text) => (float[3] y, int64[1,?] z) {
            [first] a = local.Mystery(x)  b = Relu(a)  [second] c = local.Mystery(b)
            [sum] y = ImageDecoder(c)  z = Unheard(text) }""",
        opset=17,
    )
    assert refuse(model).splitlines()[1:] == [
        "  input 'text': element type complex64 is not supported",
        "  local.Mystery (opset 1), nodes 'first', 'second': this operator is not supported",
        "  ImageDecoder (opset 17), node 'sum': this operator is not supported",
        "  Unheard (opset 17), node 'z': this operator is not supported",
    ]


@pytest.mark.parametrize(
    ("nodes", "constants", "cause"),
    [
        ("y = Add(x, t) t = Relu(y)", {}, "cycle"),
        ("y = Relu(x) y = Abs(x)", {}, "'y' is defined twice"),
        ("y = Relu(ghost)", {}, "nothing defines the value 'ghost'"),
        ("t = Relu(x)", {}, "output 'y': nothing defines"),
        ("y = Add(x)", {}, "input 1 is missing"),
        ("y = Relu(x, x)", {}, "2 inputs, but takes at most 1"),
        ("t, y = Relu(x)", {}, "output 1 is not supported"),
        ("y = Add(x, c)", {"c": [1]}, "input 1 has the type int64, but must be float32"),
        ("y = Add(x, c)", {"c": random(3)}, "shapes [1, 4, 5, 5] and [3] do not match"),
        ("y = Relu<leak=0.5>(x)", {}, "attribute 'leak'"),
        ("y = Softmax<axis=1.0>(x)", {}, "attribute 'axis', of type float"),
        ("y = Softmax<axis=4>(x)", {}, "axis 4 is out of range for rank 4"),
        ("y = Transpose<perm=[0,1,1,2]>(x)", {}, "axis 1 is given twice"),
        ("y = Cast<to=14>(x)", {}, "element type complex64 is not supported"),
        ("y = Conv(x, w, b)", {"w": random(2, 4, 1, 1), "b": random(3)}, "bias has the shape [3]"),
        ("y = Conv(x, w)", {"w": random(2, 3, 1, 1)}, "but needs [1, 3, 5, 5]"),
        ("y = Conv(x, w)", {"w": random(2, 4, 7, 1)}, "larger than the padded extent 5"),
        ("y = Conv<strides=[0,1]>(x, w)", {"w": random(2, 4, 1, 1)}, "'strides' cannot hold 0"),
        ("y = MaxPool<kernel_shape=[2]>(x)", {}, "'kernel_shape' has 1 elements, but needs 2"),
        ("y = MatMul(x, w)", {"w": random(4, 2)}, "cannot be multiplied"),
        ("y = Reshape(x, s)", {"s": [3, -1]}, "cannot become [3, -1]"),
        ("y = Reshape(x, s)", {"s": [-1, -1]}, "cannot become [-1, -1]"),
        ("s = Cast<to=7>(x) y = Reshape(x, s)", {}, "'shape' must be known while compiling"),
        ("y = Concat<axis=0>(x, c)", {"c": random(1, 4, 5, 6)}, "but needs [1, 4, 5, 5]"),
        ("y = Slice(x, s, s, s, s)", {"s": [0]}, "a step is 0"),
        ("y, z = Split<axis=1>(x, s)", {"s": [1, 2]}, "cannot be split into [1, 2]"),
        ("y = Squeeze(x, a)", {"a": [1]}, "not of extent 1"),
        ('y = Pad<mode="mirror">(x, p)', {"p": [0] * 8}, "must be one of constant, reflect"),
        ('y = Einsum<equation="abc->a">(x)', {}, "needs a rank of 3"),
        ("y = ConstantOfShape(s)", {"s": [2**40, 2**40]}, "past the limit"),
        ("y = ConstantOfShape(s)", {"s": [1] * 40}, "rank 40 is past the limit"),
    ],
)
def test_a_graph_that_does_not_fit_together(nodes, constants, cause):
    assert cause in refuse(make_model(nodes, {"x": IMAGE}, constants))


def test_an_error_names_the_node_and_its_operator():
    model = make_model("[stem] y = Conv(x, x, x)", {"x": IMAGE}, opset=17)
    assert "Conv (opset 17), node 'stem': the bias" in refuse(model)


def test_an_opset_from_the_future():
    assert "only opsets up to" in refuse(make_model("y = Relu(x)", {"x": IMAGE}, opset=999))


def test_an_output_of_another_type_than_declared():
    model = parse("g (float[2] x) => (int32[2] y) { y = Relu(x) }")
    assert "declared with the type int32, but the graph computes float32" in refuse(model)


def test_a_function_that_calls_itself():
    model = parse("""g (float[2] x) => (float[2] y) { y = local.F(x) }
                     <domain: "local", opset_import: ["local" : 1]>
                     F (x) => (y) { t = local.F(x) y = local.F(t) }""")
    assert "cycle" in refuse(model)


def test_a_tensor_with_too_few_bytes():
    model = make_model("y = Add(x, w)", {"x": IMAGE}, {"w": random(5)})
    model.graph.initializer[0].raw_data = bytes(7)
    assert "initializer 'w': it has 7 bytes of data, but float32[5] needs 20" in refuse(model)


@pytest.mark.parametrize(
    ("location", "cause"),
    [
        ("absent.bin", "external data 'absent.bin' is missing"),
        ("short.bin", "external data: .* is too short"),
        ("../other.bin", "outside the model's folder"),
        ("{tmp}/other.bin", "outside the model's folder"),
        ("link.bin", "outside the model's folder"),
    ],
)
def test_external_data_that_cannot_be_used(tmp_path, location, cause):
    folder = tmp_path / "model"
    folder.mkdir()
    (tmp_path / "other.bin").write_bytes(bytes(20))
    (folder / "short.bin").write_bytes(bytes(19))
    (folder / "link.bin").symlink_to(tmp_path / "other.bin")
    model = make_model("y = Add(x, w)", {"x": IMAGE})
    tensor = model.graph.initializer.add(name="w", data_type=1, dims=[5], data_location=1)
    tensor.external_data.add(key="location", value=location.format(tmp=tmp_path))
    (folder / "model.onnx").write_bytes(model.SerializeToString())
    assert re.search(cause, refuse(folder / "model.onnx"))
    assert "must be opened by its path" in refuse(model)


FREE_MODEL = "g (float[n, 3] x, float[n, ?] z) => (float[n, 3] y) { y = Relu(x) }"


def test_an_unknown_dimension():
    assert "no free dimension 'm'; it has 'n', 'z:1'" in refuse(parse(FREE_MODEL), dims={"m": 1})


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--shape w=1x3", "no input 'w'; it has 'x', 'z'"),
        ("--shape x=2x4", "input 'x' has the shape [n, 3], which [2, 4] does not fit"),
        ("--shape x=2", "which [2] does not fit"),
        ("--shape x=2x3 --shape z=4x1", "input 'z' has the shape [2, "),
        ("--shape x=2x3 --dim n=5", "input 'x' has the shape [5, 3]"),
    ],
)
def test_a_shape_that_contradicts_the_model(tencast_tool, tmp_path, options, cause):
    onnx.save(parse(FREE_MODEL), tmp_path / "model.onnx")
    command = [tencast_tool, "compile", "model.onnx", "-o", "out", *options.split()]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 1
    assert cause in result.stderr


@pytest.mark.parametrize(
    ("nodes", "x", "cause"),
    [
        ("y = Gather(table, x)", [0, 3], "Gather node 'y': an index is out of range"),
        ("y = Gather(table, x)", [-4], "Gather node 'y': an index is out of range"),
        ("y = GatherElements(table, x)", [2**40], "an index is out of range"),
        ("y = GatherND(table, x)", [[3]], "an index is out of range"),
        ("y = Gather(none, x)", [0], "an index is out of range"),
        ("y = Div(x, x)", [1, 0], "Div node 'y': an integer is divided by zero"),
        ("y = Mod(x, zero)", [1], "Mod node 'y': an integer is divided by zero"),
    ],
)
def test_bad_data_ends_the_run(backend, nodes, x, cause):
    feeds = {"x": np.array(x)}
    model = make_model(nodes, feeds, {"table": floats(1, 2, 3), "none": floats(), "zero": 0})
    backend.check_refused(model, feeds, cause)


def test_a_huge_constant_is_not_computed_to_find_a_shape():
    model = parse("""g () => (int64[1,n] y) <int64[1] size = {4294967296}> {
        zeros = ConstantOfShape(size)  y = NonZero(zeros) }""")
    assert "past the limit of 2^24 elements" in refuse(model)


def test_an_empty_tensor_with_huge_extents_costs_nothing():
    model = parse("""g () => (bool y) <int64[3] shape = {2147483647, 0, 6}> {
        none = ConstantOfShape<value = bool[1] {0}>(shape)  y = ReduceMin<keepdims=0>(none) }""")
    assert run_interpreted(model, {})[0]
