"""Activations agree with LiteRT on every input that their type has, and softmax on many rows."""

import numpy as np
import pytest

from helpers.tflite import Graph, Tensor, build
from helpers.tflite_layers import FORMS, add_input, check, make_result

PROBABILITIES = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}
SIGNED_UNITS = {"int8": (1 / 128, 0), "uint8": (1 / 128, 128), "int16": (2**-15, 0)}


def list_values(form):
    dtype = FORMS[form][0]
    if form == "float":
        return np.float32([*np.linspace(-9, 9, 250), -100, 100, 1e-20, -1e-20, 0, 3])
    return np.arange(np.iinfo(dtype).min, np.iinfo(dtype).max + 1).astype(dtype)


def check_every_value(backend, form, cases, gain=1, steps=0):
    g, values = Graph(), list_values(form)
    x = add_input(g, form, values.shape, gain)
    for name, result, options in cases:
        g.output(g.op(name, [x], result, **options))
    check(backend, g, {"x0": values}, steps)


def make_fixed(form, table):
    return Tensor(FORMS[form][0], quant=table.get(form))


@pytest.mark.parametrize("form, gain", [("float", 1), ("int8", 1), ("int8", 0.2), ("uint8", 2.9)])
def test_functions_of_floats_and_bytes(backend, form, gain):
    cases = [
        (name, make_result(form, 0.7 * gain), options)
        for name, options in [
            *[(name, {}) for name in ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"]],
            ("HARD_SWISH", {}),
            ("LEAKY_RELU", {"alpha": 0.2}),
            ("LEAKY_RELU", {"alpha": -1.5}),
            ("GELU", {}),
            ("GELU", {"approximate": True}),
            *[("ELU", {})] * (form != "uint8"),
        ]
    ]
    cases.append(("LOGISTIC", make_fixed(form, PROBABILITIES), {}))
    cases.append(("TANH", make_fixed(form, SIGNED_UNITS), {}))
    check_every_value(backend, form, cases, gain)


def test_functions_of_int16(compiled_backend):
    cases = [("RELU", {}), ("RELU6", {}), ("LEAKY_RELU", {"alpha": 0.2}), ("GELU", {})]
    cases = [(name, make_result("int16", 0.9), options) for name, options in cases]
    check_every_value(compiled_backend, "int16", cases)


@pytest.mark.parametrize("gain", [2**-12 / 0.00019, 2.3])
def test_sigmoids_of_int16(compiled_backend, gain):
    """The table is computed, and a few of its entries differ by 1 from LiteRT's list."""
    cases = [(name, make_fixed("int16", SIGNED_UNITS), {}) for name in ["LOGISTIC", "TANH"]]
    check_every_value(compiled_backend, "int16", cases, gain, steps=1)


@pytest.mark.parametrize("form", ["float", "int8", "int16"])
def test_rsqrt(compiled_backend, form):
    g, values = Graph(), list_values(form)
    values = values[values >= (FORMS[form][1] or [0, 1e-30])[1]]
    g.output(g.op("RSQRT", [add_input(g, form, values.shape)], make_result(form, 0.6)))
    check(compiled_backend, g, {"x0": values})


@pytest.mark.parametrize("form", ["float", "int8", "uint8", "int16"])
def test_softmax_and_prelu(backend, form):
    g = Graph()
    for shape, gain, beta in [([60, 12], 1, 1), ([2, 9, 3], 9, 0.7), ([4, 300], 0.4, 2)]:
        x = add_input(g, form, shape, gain)
        g.output(g.op("SOFTMAX", [x], make_fixed(form, PROBABILITIES), beta=beta))
    if form == "int8":
        g.output(g.op("SOFTMAX", [g.inputs[0]], Tensor(np.int16, quant=(2**-16, -32768)), beta=1))
    alpha = add_input(g, form.replace("16", "8"), [12], 0.1)
    g.output(g.op("PRELU", [g.inputs[0], alpha], make_result(form, 0.9)))
    check(backend, g)


@pytest.mark.parametrize("form", ["float", "int8", "uint8"])
def test_log_softmax_and_l2_normalization(backend, form):
    g = Graph()
    logarithms = {"int8": (1 / 16, 127), "uint8": (1 / 16, 255)}
    for shape, gain in [([90, 2], 0.3), ([9, 40], 4)]:
        x = add_input(g, form, shape, gain)
        g.output(g.op("LOG_SOFTMAX", [x], make_fixed(form, logarithms)))
        g.output(g.op("L2_NORMALIZATION", [x], make_fixed(form, SIGNED_UNITS)))
    check(backend, g)


def test_a_softmax_of_bytes_takes_rows_whose_sums_pass_32_bits(backend):
    """LiteRT aborts on these."""
    g = Graph()
    x = add_input(g, "int8", [2, 9000], 4)
    g.output(g.op("SOFTMAX", [x], make_fixed("int8", PROBABILITIES), beta=1))
    rows = np.full(x.shape, -128, np.int8)
    rows[1, :2] = 127
    expected = np.where(rows > 0, 0, -128).astype(np.int8)
    backend.check(build(g), {"x0": rows}, [expected])
