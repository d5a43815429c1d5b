"""The Python interface."""

import gc
import resource
import subprocess

import ml_dtypes
import numpy as np
import onnx
import onnxruntime
import pytest
from numpy.testing import assert_array_equal

import tencast
from helpers.small_models import (
    TABLE,
    Network,
    build,
    identity,
    lookup,
    node,
    pairs,
    sample,
    save,
    sum_and_difference,
    value,
)
from tencast._internal import interpret, statistics


def open_model(model, **options):
    return tencast.InferenceSession(model.SerializeToString(), **options)


@pytest.fixture(scope="module")
def arithmetic():
    return open_model(sum_and_difference(["rows", 3]))


def test_an_onnx_runtime_script_needs_only_another_import(tmp_path):
    path = save(Network("batch").model, tmp_path / "net.onnx")
    unnamed = identity([None, 2]).SerializeToString()

    def script(ort):
        options = ort.SessionOptions()
        options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_ALL
        options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
        options.intra_op_num_threads = 2
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        assert "CPUExecutionProvider" in ort.get_available_providers()
        session = ort.InferenceSession(path, options, providers=["CPUExecutionProvider"])
        ports = [(p.name, p.type, p.shape) for p in session.get_inputs() + session.get_outputs()]
        outputs = session.run(["y"], {"x": sample(2, 8).tolist()}, ort.RunOptions())
        ort.disable_telemetry_events()
        ort.set_default_logger_verbosity(0)
        session.disable_fallback()
        other = ort.InferenceSession(unnamed, providers=[("CPUExecutionProvider", {})])
        ports += [p.shape for p in other.get_inputs() + other.get_outputs()]
        ports += session.get_overridable_initializers()
        return ports, session.get_providers(), session.get_provider_options(), outputs[0].tolist()

    assert script(tencast) == script(onnxruntime)


def test_metadata():
    model = identity([2])
    model.producer_name, model.domain, model.doc_string = "maker", "org.example", "the model"
    model.graph.doc_string, model.model_version = "the graph", 7
    onnx.helper.set_model_props(model, {"names": "{0: 'café'}", "stride": "32"})
    expected = onnxruntime.InferenceSession(model.SerializeToString()).get_modelmeta()
    fields = vars(open_model(model).get_modelmeta())
    assert len(fields) == 7
    assert fields == {name: getattr(expected, name) for name in fields}


@pytest.mark.parametrize("dtype", [*"?bhilBHILefd", ml_dtypes.bfloat16])
def test_every_element_type(dtype):
    x = np.array([0, 1, 100]).astype(dtype)
    assert_array_equal(open_model(identity([3], dtype)).run(None, {"x": x})[0], x, strict=True)


def test_scalars():
    session = open_model(identity([]))
    for x in (np.array(2.5, np.float32), np.float32(2.5), 2.5):
        assert_array_equal(session.run(None, {"x": x})[0], np.float32(2.5), strict=True)


def misalign(array):
    shifted = np.frombuffer(bytearray(array.nbytes + 1), array.dtype, offset=1)
    shifted[:] = array.ravel()
    return shifted.reshape(array.shape)


@pytest.mark.parametrize(
    "a",
    [
        np.asfortranarray(sample(4, 3)),
        sample(8, 6)[::2, 1::2],
        sample(4, 3)[::-1, ::-1],
        np.broadcast_to(sample(3), (4, 3)),
        sample(4, 3).astype(">f4"),
        misalign(sample(4, 3)),
        np.frombuffer(sample(4, 3).tobytes(), np.float32).reshape(4, 3),
        sample(4, 3).tolist(),
    ],
    ids=["fortran", "sliced", "flipped", "broadcast", "swapped", "misaligned", "read-only", "list"],
)
def test_any_layout(arithmetic, a):
    b = sample(4, 3, seed=1)
    assert_array_equal(arithmetic.run(None, {"b": b, "a": a})[1], a - b)


def test_outputs_by_name(arithmetic):
    feeds = {"a": sample(2, 3), "b": sample(2, 3, seed=1)}
    total, difference = arithmetic.run([], feeds)
    assert_array_equal(total, feeds["a"] + feeds["b"])
    assert_array_equal(arithmetic.run(["difference", "sum"], feeds), [difference, total])
    with pytest.raises(tencast.Error, match="no output 'z'; its outputs are 'sum', 'difference'"):
        arithmetic.run(["z"], feeds)


def test_outputs_are_the_callers_own():
    session = open_model(identity([4]))
    x = sample(4)
    (first,) = session.run(None, {"x": x})
    (second,) = session.run(None, {"x": x + 1})
    del session
    gc.collect()
    assert not np.shares_memory(first, x)
    second += 1
    assert_array_equal([first, second], [x, x + 2])


GOOD = sample(2, 3)


@pytest.mark.parametrize(
    ("feeds", "message"),
    [
        ({"a": GOOD}, r"input 'b' is missing: float32 \[rows, 3\] is expected"),
        ({"a": GOOD, "b": GOOD, "c": GOOD}, "no input 'c'; its inputs are 'a', 'b'"),
        ({"a": GOOD, "b": GOOD.astype(float)}, "'b' has the type float64, but float32 is expected"),
        ({"a": GOOD, "b": GOOD.astype(complex)}, "the type complex128, but float32"),
        ({"a": GOOD, "b": GOOD[0]}, r"'b' has the shape \[3\], but \[rows, 3\] is expected"),
        ({"a": GOOD, "b": sample(2, 4)}, r"shape \[2, 4\], but \[rows, 3\]"),
        ({"a": GOOD, "b": sample(5, 3)}, r"(?s)with rows=2, b:0=5: .*\[2, 3\] and \[5, 3\] do not"),
        ({"a": GOOD, "b": None}, "'b' is missing"),
        ({"a": GOOD, "b": object()}, "the type object"),
        ({"a": GOOD, "b": [[1], [2, 3]]}, "'b' cannot be made an array of float32"),
        ({"a": GOOD, "b": [["1"] * 3] * 2}, "other than numbers"),
        ([GOOD, GOOD], "must be a dictionary"),
        (None, "must be a dictionary"),
    ],
)
def test_bad_inputs(arithmetic, feeds, message):
    with pytest.raises(tencast.Error, match=message):
        arithmetic.run(None, feeds)


def test_a_failed_check_names_its_node_and_spoils_nothing():
    session = open_model(lookup())
    with pytest.raises(tencast.Error, match="embedding"):
        session.run(None, {"ids": [1, 10]})
    with pytest.raises(tencast.Error, match="values would change"):
        session.run(None, {"ids": [1, 2.5]})
    assert_array_equal(session.run(None, {"ids": np.array([1, 9], np.longlong)})[0], TABLE[[1, 9]])


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("missing.onnx", {}, "cannot read 'missing.onnx': No such file"),
        ("a\0b", {}, "null character"),
        (b"", {}, "empty"),
        (7, {}, "a path, bytes or an onnx.ModelProto"),
        (Network("n").bytes, {"threads": -1}, "number of threads"),
        (Network("n").bytes, {"dims": {"m": 1}}, "'m'"),
        (Network("n").bytes, {"dims": {"n": 1.5}}, "whole number"),
        (Network("n").bytes, {"dims": {"n": (4, 2)}}, "smallest first"),
    ],
    ids=range(8),
)
def test_bad_arguments(model, options, message):
    with pytest.raises(tencast.Error, match=message):
        tencast.InferenceSession(model, **options)


def test_one_compilation_serves_every_size():
    network = Network("rows")
    session = tencast.InferenceSession(network.bytes)
    for rows in [*range(1, 80), 5000, 1, 2]:
        network.check(session, rows)
    assert statistics(session)[:2] == (1, 0)


def test_an_empty_input_gets_code_of_its_own_once():
    network = Network("rows")
    session = tencast.InferenceSession(network.bytes)
    for rows in (0, 4, 0):
        network.check(session, rows)
    assert statistics(session)[:2] == (2, 0)


def test_a_size_that_the_model_cannot_take():
    session = open_model(pairs())
    with pytest.raises(tencast.Error, match=r"with n=5: .*Reshape"):
        session.run(None, {"x": sample(5)})
    assert_array_equal(session.run(None, {"x": sample(6)})[0], sample(6).reshape(3, 2))


def test_a_model_whose_rank_follows_its_dimensions():
    model = build([node("Squeeze", ["x"], ["y"])], [value("x", ["n", 2])], [value("y", None)])
    session = open_model(model)
    for rows in (1, 3, 1):
        x = sample(rows, 2)
        assert_array_equal(session.run(None, {"x": x})[0], x.squeeze(), strict=True)
        assert_array_equal(interpret(model.SerializeToString(), {"x": x})[0], x.squeeze())
    assert statistics(session)[:2] == (2, 0)


def test_axes_of_one_name_may_differ():
    model = build(
        [node("Concat", ["a", "b"], ["y"], axis=0)],
        [value("a", ["n", "n"]), value("b", ["n", "n"])],
        [value("y", ["n", "n"])],
    )
    session = open_model(model)

    def assert_joins(first, second, columns):
        a, b = sample(first, columns), sample(second, columns, seed=1)
        assert_array_equal(session.run(None, {"b": b, "a": a})[0], np.vstack([a, b]), strict=True)

    for sizes in (2, 2, 2), (2, 3, 2), (4, 9, 4), (3, 3, 3), (1, 7, 1):
        assert_joins(*sizes)
    assert statistics(session).compilations == 2
    for sizes in (2, 3, 5), (2, 0, 2), (0, 3, 4):
        assert_joins(*sizes)
    with pytest.raises(tencast.Error, match="'n' is already 2"):
        open_model(model, dims={"n": (1, 4)}).run(None, {"a": sample(2, 2), "b": sample(3, 2)})


def test_an_undeclared_output_of_a_model_that_needs_fixed_dimensions():
    convolve = node("Conv", ["x", "w"], ["y"])
    inputs = [value("x", [1, 1, 6]), value("w", [1, 1, "taps"])]
    session = open_model(build([convolve], inputs, [onnx.ValueInfoProto(name="y")]))
    assert session.get_outputs() == [tencast.NodeArg("y", "tensor(float)", [])]
    x, w = sample(1, 1, 6), sample(1, 1, 3)
    (y,) = session.run(["y"], {"x": x, "w": w})
    assert_array_equal(y[0, 0], np.correlate(x[0, 0], w[0, 0]))


def test_given_dimensions_are_limits():
    network = Network("rows")
    fixed = tencast.InferenceSession(network.bytes, dims={"rows": 3})
    assert fixed.get_inputs()[0].shape == [3, 8]
    with pytest.raises(tencast.Error, match=r"but \[3, 8\] is expected"):
        network.check(fixed, 4)
    ranged = tencast.InferenceSession(network.bytes, dims={"rows": (2, 4)})
    network.check(ranged, 4)
    with pytest.raises(tencast.Error, match=r"'rows' is 5, outside its range 2\.\.4"):
        network.check(ranged, 5)


def test_session_options():
    options = tencast.SessionOptions()
    options.intra_op_num_threads = 3
    options.add_free_dimension_override_by_name("rows", 2)
    options.add_free_dimension_override_by_name("absent", 9)
    session = tencast.InferenceSession(Network("rows").bytes, options)
    assert (statistics(session).threads, session.get_inputs()[0].shape) == (3, [2, 8])
    session = tencast.InferenceSession(Network("rows").bytes, options, threads=1, dims={"rows": 5})
    assert (statistics(session).threads, session.get_inputs()[0].shape) == (1, [5, 8])


def test_a_large_output_reuses_only_memory_that_nobody_holds():
    session, x = open_model(identity([10_000_000]), threads=1), sample(10_000_000)
    kept = session.run(None, {"x": x + 1})[0][5:]
    session.run(None, {"x": x})
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    (y,) = session.run(None, {"x": x})
    assert resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before < 15
    del session
    assert y.ctypes.data % 64 == 0
    assert_array_equal(y, x)
    assert_array_equal(kept, x[5:] + 1)


def test_the_library_exports_only_its_interface(tencast_tool):
    library = tencast_tool.parents[1] / "lib" / "libtencast.so"
    listing = subprocess.check_output(["nm", "-DC", "--defined-only", library], text=True)
    assert listing
    others = [line for line in listing.splitlines() if "tencast::api::" not in line]
    assert [line for line in others if " T tencastDebugger" not in line] == []


def test_constants_and_outputs():
    model, a = sum_and_difference(["n"]), np.float32([5, 7])
    for b in ([1, 2], (1.0, 2), np.float32([1, 9, 2])[::2], np.array([1, 2], ">f4")):
        session = open_model(model, constants={"b": b}, outputs=["difference", "sum"])
        assert [port.name for port in session.get_inputs()] == ["a"]
        assert_array_equal(session.run(None, {"a": a}), [[4, 5], [6, 9]])
    # The cache tells these from the last.
    session = open_model(model, constants={"b": [1, 3]}, outputs=["difference", "sum"])
    assert_array_equal(session.run(None, {"a": a}), [[4, 4], [6, 10]])
    session = open_model(model, constants={"b": [1, 3]}, outputs=["sum"])
    assert_array_equal(session.run(None, {"a": a}), [[6, 10]])


def test_a_constant_is_copied():
    model = build(
        [node("Concat", ["a", "b"], ["y"], axis=0)],
        [value("a", ["n"]), value("b", [1])],
        [value("y", [None])],
    )
    b = np.float32([1])
    session = open_model(model, constants={"b": b})
    b[0] = 2
    assert_array_equal(session.run(None, {"a": sample(0)}), [[1]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constants": [1]}, "must be a dictionary"),
        ({"constants": {"c": 1}}, "no input 'c'"),
        ({"constants": {"b": np.zeros(2)}}, "the type float64, but float32 is expected"),
        ({"constants": {"b": "1,2"}}, "but float32 is expected"),
        ({"constants": {"b": [1, 2, 3]}}, "it takes 2 values, not 3"),
        ({"constants": {"b": [1, [2]]}}, "input 'b'"),
        ({"outputs": "sum"}, "must be a list"),
        ({"outputs": []}, "one or more"),
        ({"outputs": ["product"]}, "no output 'product'"),
    ],
)
def test_bad_constants_and_outputs(options, message):
    with pytest.raises(tencast.Error, match=message):
        open_model(sum_and_difference([2]), **options)


def test_every_type_has_onnxs_name():
    refused = {onnx.TensorProto.STRING, onnx.TensorProto.COMPLEX64, onnx.TensorProto.COMPLEX128}
    for element in onnx.helper.get_all_tensor_dtypes() - refused:
        session = open_model(identity([1], onnx.helper.tensor_dtype_to_np_dtype(element)))
        name = onnx.TensorProto.DataType.Name(element).lower()
        assert session.get_inputs()[0].type == f"tensor({name})"
