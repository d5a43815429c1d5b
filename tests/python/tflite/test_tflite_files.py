"""Reading .tflite files: the schema, unusual layouts, and the errors for damaged ones."""

import importlib.util
import io
import subprocess
import zipfile
from unittest.mock import Mock

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import tencast
from helpers.tflite import Graph, Reference, build, pack, unpack
from helpers.tflite_layers import make_network
from tencast._internal import interpret

NETWORK = make_network(Graph(), "int8")
DATA = build(NETWORK)
FEEDS = NETWORK.random_feeds()


def list_slots(module, table):
    """For each field, how the module's builder writes it: the type, the slot and the default."""
    calls = {}
    for name in dir(module):
        if name.startswith(f"{table}Add"):
            getattr(module, name)(builder := Mock(), 0)
            calls[name.lower()] = builder.mock_calls
    return calls


def test_the_schema_agrees_with_litert(repository, tmp_path):
    source = repository / "src/import/tflite/Schema.fbs"
    subprocess.check_call(["flatc", "--python", "--no-warnings", "-o", tmp_path, source])
    paths = sorted((tmp_path / "tencast/tflite/schema").glob("[A-Z]*.py"))
    assert len(paths) > 70
    for path in paths:
        spec = importlib.util.spec_from_file_location(path.stem, path)
        spec.loader.exec_module(ours := importlib.util.module_from_spec(spec))
        kind = getattr(ours, path.stem)
        if hasattr(kind, "Init"):
            fields, theirs = list_slots(ours, path.stem), list_slots(schema, path.stem)
            assert fields
        else:
            fields = {key: value for key, value in vars(kind).items() if key[0] != "_"}
            theirs = vars(getattr(schema, path.stem))
        assert fields == {key: theirs.get(key) for key in fields}, path.stem


def assert_runs(model):
    (got,) = tencast.InferenceSession(model, threads=1).run(None, FEEDS)
    np.testing.assert_array_equal(got, Reference(DATA).run(FEEDS)["y"])


def move_buffers_out(data):
    """The layout of files over 2 GB, here with buffers at odd offsets."""
    model, tail = unpack(data), b""
    start = 2 * len(data) + 1
    for buffer in model.buffers[1:]:
        buffer.offset, buffer.size = start + len(tail), len(buffer.data)
        tail += bytes(buffer.data) + b"\0\0"
        buffer.data = None
    return pack(model).ljust(start, b"\0") + tail


def test_buffers_may_follow_the_flatbuffer(tmp_path):
    path = tmp_path / "any_name.bin"
    path.write_bytes(move_buffers_out(DATA))
    assert_runs(path)
    with pytest.raises(tencast.Error, match="truncated"):
        tencast.InferenceSession(path.read_bytes()[:-9])


def test_an_appended_archive_is_ignored():
    stream = io.BytesIO(DATA)
    with zipfile.ZipFile(stream, "a") as archive:
        archive.writestr("labels.txt", "yes\nno\n")
    assert_runs(stream.getvalue())


def test_old_files_have_narrow_codes_and_stale_shapes():
    model = unpack(DATA)
    for code in model.operatorCodes:
        code.builtinCode = 0
    graph = model.subgraphs[0]
    for operator in graph.operators:
        graph.tensors[operator.outputs[0]].shape = [7]
    assert_runs(pack(model))


def test_every_unsupported_operator_is_named_at_once():
    g = Graph()
    x = g.input("x", [2])
    kept = g.op("RELU", [x])
    kept.name = "kept"
    y = g.op("SKIP_GRAM", [g.op("FlexErf", [g.op("MyOwn", [g.op("MyOwn", [kept])])])])
    data = build(g.output(y=y), infer_shapes=False)
    with pytest.raises(tencast.Error) as raised:
        tencast.InferenceSession(data)
    heading, own, flex, builtin = str(raised.value).splitlines()
    assert heading.startswith("3 problems")
    assert "MyOwn, nodes" in own and "custom operator" in own
    assert "FlexErf" in flex and "SELECT_TF_OPS" in flex
    assert "SKIP_GRAM, node 'y'" in builtin
    session = tencast.InferenceSession(data, outputs=["kept"])
    assert session.run(None, {"x": np.float32([-1, 2])})[0].tolist() == [0, 2]


# The first operator is a CONV_2D of the tensors 0, 1 and 2, which gives tensor 3.
@pytest.mark.parametrize(
    "damage, message",
    [
        ("model.version = 4", "version 4"),
        ("model.subgraphs = []", "no subgraph 0"),
        ("conv.opcodeIndex = 99", "code 99"),
        ("model.operatorCodes[0].builtinCode = 999", "operator 999.*not supported"),
        ("conv.inputs = [0, 99, 2]", "CONV_2D names tensor 99"),
        ("conv.inputs = [0, -1, 2]", "input 1 is missing"),
        ("conv.inputs = [3, 1, 2]", "no earlier operator gives it"),
        ("conv.outputs = [3, 3]", "2 outputs"),
        ("conv.builtinOptions.strideH = 0", "stride 0"),
        ("conv.builtinOptions.padding = 5", "neither SAME nor VALID"),
        ("conv.builtinOptions.fusedActivationFunction = 5", "SIGN_BIT"),
        ("graph.outputs = [-1]", "an output names tensor -1"),
        ("graph.outputs = []", "no outputs"),
        ("tensors[1].buffer = 99", "buffer 99"),
        ("tensors[1].shape = [8, 3, 3, 3]", r"144 bytes of data, but int8\[8, 3, 3, 3\] needs 216"),
        ("tensors[1].shape = [8, 18]", "needs a rank of 4"),
        ("tensors[1].shape = [8, -3, 3, 2]", "negative extent"),
        ("tensors[1].shape = [8] + [2**30] * 3", "past the limit"),
        ("tensors[1].shape = [8, 2, 3, 3]", "does not fit the channels"),
        ("tensors[1].quantization.quantizedDimension = 7", "do not fit axis 7"),
        ("tensors[1].quantization.zeroPoint = [0, 0]", "8 scales, but 2 zero points"),
        ("tensors[1].quantization = None", "have no scale"),
        ("tensors[3].quantization.scale = [np.nan]", "not a positive number"),
        ("tensors[3].quantization.scale = [-1]", "not a positive number"),
        ("tensors[3].quantization.scale = [0]", "needs one scale"),
        ("tensors[3].quantization.zeroPoint = [300]", "outside the range of int8"),
        ("tensors[3].type = 5", "string, is not supported"),
        ("tensors[3].type = 99", "number 99, is unknown"),
    ],
)
def test_damage_is_explained(damage, message):
    model = unpack(DATA)
    graph = model.subgraphs[0]
    names = {"model": model, "graph": graph, "tensors": graph.tensors, "conv": graph.operators[0]}
    exec(damage, {"np": np}, names)
    with pytest.raises(tencast.Error, match=message):
        tencast.InferenceSession(pack(model))


def test_a_truncated_file_is_refused():
    for size in range(8, len(DATA) - 4, 97):
        with pytest.raises(tencast.Error, match="truncated"):
            interpret(DATA[:size], FEEDS)
