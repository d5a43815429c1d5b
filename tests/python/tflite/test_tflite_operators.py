"""The operators other than a CNN's layers, against LiteRT, over several calls."""

import re
import subprocess

import numpy as np
import pytest

import tencast
from helpers.tflite import Graph, Reference, Tensor, build, like
from helpers.tflite_stateful_cases import CASES, Weights, make_lstm
from tencast._internal import interpret


def assert_agree(names, outputs, expected, tolerance):
    assert sorted(names) == sorted(expected)
    for name, actual in zip(names, outputs, strict=True):
        wanted = expected[name]
        assert (actual.dtype, actual.shape) == (wanted.dtype, wanted.shape), name
        rtol, atol = (1e-4, 2e-5) if wanted.dtype.kind == "f" else (0, tolerance)
        np.testing.assert_allclose(actual.astype("d"), wanted.astype("d"), rtol, atol, err_msg=name)


@pytest.mark.parametrize("name", CASES)
def test_a_case_agrees_with_litert(name):
    case = CASES[name]
    data, draw = case.make()
    reference, session = Reference(data, case.optimized), tencast.InferenceSession(data, threads=1)
    names = [output.name for output in session.get_outputs()]
    for seed in range(3):
        feeds = draw(seed, case.free[seed % len(case.free)])
        expected = reference.run(feeds)
        if seed == 0:
            assert_agree(names, interpret(data, feeds), expected, case.tolerance)
        assert_agree(names, session.run(None, feeds), expected, case.tolerance)


@pytest.mark.parametrize("bits", [7, 16])
def test_an_lstms_cell_may_have_a_scale_that_litert_gets_wrong(bits):
    def make(bits):
        g = Graph()
        weights, states, _ = make_lstm(Weights(g, "integer"), 6, 2, is_full=False)
        states[1].quant = (2.0**-bits, 0)
        scales = [Tensor(np.int16, [], states[0].quant) for _ in range(5)]
        operands = [g.input("x", [2, 2, 6], np.int8, (0.002, 0)), *weights, *states]
        result = like(states[0])
        g.output(g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, result, intermediates=scales))
        return build(g), g.random_feeds()

    (data, feeds), (usual, _) = make(bits), make(12)
    expected = Reference(usual, optimized=True).run(feeds)
    assert np.ptp(expected["y0"]) > 10
    assert_agree(["y0"], interpret(data, feeds), expected, tolerance=1)


@pytest.mark.parametrize(
    "name",
    [
        "quantized_division_int8",
        "resize_uint8",
        "lstm_integer_full",
        "svdf_integer",
        "history_int8",
    ],
)
def test_a_quantized_case_needs_no_floats(name, tencast_tool, tmp_path):
    (tmp_path / "net.tflite").write_bytes(CASES[name].make()[0])
    target = ["--target", "thumbv7m-none-eabi", "--cpu", "cortex-m3"]
    command = [tencast_tool, "compile", "net.tflite", "-o", "out", *target]
    subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)
    helpers = re.findall(rb"__aeabi_(?:[fd]|u?[il]2[fd])\w*", (tmp_path / "out/net.o").read_bytes())
    assert not helpers
