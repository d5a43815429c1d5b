"""The commands refuse bad input quickly and cleanly, with 4 GB of address space."""

import io
import os
import re
import resource
import zipfile
from functools import partial

import numpy as np
import onnx
import pytest

from helpers.onnx_models import floats, make_model, parse, random, serialize
from helpers.small_models import Network, identity, node, save, value

X = {"x": random(1, 4, 5, 5)}


def limit_memory():
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))


@pytest.fixture
def cli(cli, in_tmp_path):
    return partial(cli, preexec_fn=limit_memory, timeout=60)


def add_external(model, name, shape, location, element=onnx.TensorProto.FLOAT, **entries):
    tensor = model.graph.initializer.add(name=name, data_type=element, dims=shape, data_location=1)
    for key, entry in {"location": location, **entries}.items():
        tensor.external_data.add(key=key, value=str(entry))
    return model


def read_external(location, shape=(5,), **entries):
    return add_external(make_model("y = Add(x, w)", X), "w", shape, location, **entries)


def make_checkpoint():
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("model/data.pkl", b"\x80\x02}.")
    return file.getvalue()


def wrap(number, content):
    """A field of protobuf's, written by hand because its library would refuse the depth."""
    length = bytes(len(content) >> shift & 0x7F | 0x80 for shift in (0, 7, 14)) + b"\0"
    return bytes([number << 3 | 2]) + length + content


def nest_graphs(depth):
    graph = b""
    for _ in range(depth):
        graph = wrap(1, node("If", ["c"], ["y"]).SerializeToString() + wrap(5, wrap(6, graph)))
    return serialize(make_model("y = Relu(x)", X)) + wrap(7, graph)


def nest_types(depth):
    inner = b""
    for _ in range(depth):
        inner = wrap(4, wrap(1, inner))
    return serialize(make_model("y = Relu(x)", X)) + wrap(7, wrap(11, wrap(2, inner)))


def nest_calls(depth, width):
    """Each function calls the next `width` times."""
    text = "g (float[2] x) => (float[2] y) { y = local.F0(x) }"
    for level in range(depth):
        callee = f"local.F{level + 1}" if level + 1 < depth else "Identity"
        calls = " ".join(f"t{i + 1} = {callee}(t{i})" for i in range(width))
        text += f"""<domain: "local", opset_import: ["" : 21, "local" : 1]>
                    F{level} (t0) => (t{width}) {{ {calls} }}"""
    return parse(text)


def with_weight(shape, data):
    model = make_model("y = Add(x, w)", X)
    model.graph.initializer.add(name="w", data_type=1, dims=shape, raw_data=data)
    return model


BAD_MODELS = {
    "empty": (b"", "empty"),
    "truncated": (Network().bytes[:1000], "truncated"),
    "lfs": (b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n", "Git LFS pointer"),
    "pytorch": (make_checkpoint(), "PyTorch"),
    "old pytorch": (b"\x80\x02\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19.", "PyTorch"),
    "newer pickle": (b"\x80\x04\x95\x0d" + bytes(7) + b"\x8a\x0al\xfc\x9cF", "PyTorch"),
    "tflite": (b"\x1c\0\0\0TFL3" + bytes(40), "TFLite"),
    "cycle": (make_model("y = Add(x, t) t = Relu(y)", X), "cycle"),
    "self cycle": (make_model("y = Add(x, y)", X), "cycle"),
    "shapes": (make_model("y = Add(x, c)", X, {"c": random(3)}), "shape"),
    "types": (make_model("y = Add(x, c)", X, {"c": [1]}), "type"),
    "bias": (
        make_model("y = Conv(x, w, b)", X, {"w": random(2, 4, 1, 1), "b": random(3)}),
        "Conv .* bias has the shape",
    ),
    "blockers": (
        make_model("[one] t = local.A(x) [two] y = local.B(t)", X),
        r"local.A \(opset 1\), node 'one'.*\n.*local.B \(opset 1\), node 'two'",
    ),
    "missing data": (read_external("absent.bin"), "external data .* missing"),
    "short data": (read_external("data.bin", offset=1), "external data.* short"),
    "short length": (read_external("data.bin", length=16), "external data.* short"),
    "huge data": (read_external("data.bin", [2**40, 1]), "external data.* short"),
    "far offset": (read_external("data.bin", offset=2**63 - 1), "external data.* short"),
    "negative offset": (read_external("data.bin", offset=-4), "external data"),
    "outside": (read_external("../data.bin"), "external data .* outside the model's folder"),
    "huge weight": (with_weight([2**20, 2**20], bytes(4)), "has 4 bytes of data"),
    "overflowing weight": (with_weight([2**32, 2**32], b""), "limit"),
    "huge input": (identity([2**31, 2**31]), "limit"),
    "huge result": (make_model("y = Tile(x, r)", X, {"r": [2**20] * 4}), "limit"),
    "huge range": (make_model("y = Range(a, b, c)", X, {"a": 0, "b": 2**62, "c": 1}), "limit"),
    "rank": (identity([1] * 100), "limit"),
    "nested graphs": (nest_graphs(2000), "nest.* limit"),
    "nested types": (nest_types(2000), "damaged"),
    "nested calls": (nest_calls(100, 1), "nest.* limit"),
    "doubling calls": (nest_calls(40, 2), "limit"),
}


@pytest.mark.parametrize("name", BAD_MODELS)
def test_a_bad_model(cli, tmp_path, name):
    content, cause = BAD_MODELS[name]
    (tmp_path / "model").mkdir()
    (tmp_path / "model" / "m.onnx").write_bytes(serialize(content))
    for folder in (tmp_path, tmp_path / "model"):
        (folder / "data.bin").write_bytes(bytes(20))
    for command in ("compile model/m.onnx -o out", "run model/m.onnx -o out.npz"):
        assert re.search(cause, cli(*command.split(), status=1))
    assert sorted(os.listdir()) == ["data.bin", "model"]


@pytest.mark.parametrize(
    ("nodes", "x", "cause"),
    [
        ("y = Gather(table, x)", [2**62], "index is out of range"),
        ("y = ScatterElements(table, x, one)", [-(2**62)], "index is out of range"),
        ("y = ScatterND(table, x, one)", [[3]], "index is out of range"),
        ("y = Div(x, x)", [0], "divi.* by zero"),
        ("y = ConstantOfShape(x)", [2**20, 2**20], "memory"),
        ("y = Expand(one, x)", [2**40, 2**40], "past its bound"),
        ("y = Reshape(table, x)", [2, 2], "shape"),
        ("y = Range(zero, x, step)", 2**40, "past its bound"),
    ],
)
def test_bad_data(cli, nodes, x, cause):
    np.save("x.npy", x)
    constants = {"table": floats(1, 2, 3), "one": floats(1), "zero": 0, "step": 1}
    save(make_model(nodes, {"x": np.array(x)}, constants), "m.onnx")
    assert re.search(cause, cli("run", "m.onnx", "--input=x.npy", "-o", "y.npy", status=1))
    assert not os.path.exists("y.npy")


def test_unsorted_nodes_and_stale_shapes_are_ordinary(cli):
    model = parse("g (float[2] x) => (float[7, 7] y) { y = Neg(t) t = Abs(x) }")
    model.graph.value_info.append(value("t", [9], np.int8))
    save(model, "m.onnx")
    np.save("x.npy", floats(1, -2))
    assert cli("run", "m.onnx", "--input=x.npy") == "y: float32 [2] -1 -2\n"


def test_a_model_over_2_gb(cli, tmp_path, monkeypatch):
    """Its data is a sparse file, with a table that passes 2^31 bytes, and a bias past 2^31 too."""
    rows, width = 2**19 + 1, 2**10
    table = np.memmap("data.bin", np.float32, "w+", shape=(rows + 1, width))
    table[[1, -2, -1]] = random(3, width)
    table.flush()
    ids = np.array([rows - 1, 1, 2])
    model = make_model("picked = Gather(table, ids) y = Add(picked, bias)", {"ids": ids})
    add_external(model, "table", [rows, width], "data.bin")
    add_external(model, "bias", [width], "data.bin", offset=4 * rows * width)
    (tmp_path / "m.onnx").write_bytes(serialize(model))
    np.save("ids.npy", ids)
    monkeypatch.setenv("TENCAST_CACHE_SIZE", "0")
    # The data and the packed weights are both mapped.
    cli("run", "m.onnx", "--input=ids.npy", "-o", "y.npy", preexec_fn=None, timeout=None)
    np.testing.assert_array_equal(np.load("y.npy"), table[ids] + table[-1])
