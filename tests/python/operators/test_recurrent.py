"""RNN, GRU and LSTM, with every attribute, against ONNX Runtime."""

import numpy as np
import pytest

from helpers.onnx_models import make_model, name_axes, random

GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}
FEATURES, HIDDEN = 5, 19


def make_layer(kind, attributes, directions, operands, length=4, batch=3, constant=True):
    width = GATES[kind] * HIDDEN
    weights = {
        "w": random(directions, width, FEATURES) / 2,
        "r": random(directions, width, HIDDEN) / 4,
        "b": random(directions, 2 * width),
        "p": random(directions, 3 * HIDDEN),
    }
    data = {
        "x": random(length, batch, FEATURES),
        "lengths": np.array([length, 1, 0, 2][:batch], np.int32).clip(0, length),
        "h": random(directions, batch, HIDDEN),
        "c": -random(directions, batch, HIDDEN),
    }
    names = operands.split(", ")
    weights, data = ({k: v for k, v in part.items() if k in names} for part in (weights, data))
    feeds = data if constant else data | weights
    outputs = ["y", "last", "cell"][: 3 if kind == "LSTM" else 2]
    node = f"{', '.join(outputs)} = {kind}<hidden_size={HIDDEN}{attributes}>({operands})"
    typed = [f"float[] {name}" for name in outputs]
    return make_model(node, feeds, weights if constant else {}, typed), feeds


@pytest.mark.parametrize("kind", GATES)
@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize("operands", ["x, w, r", "x, w, r, b, lengths, h"])
def test_one_compilation_serves_any_length_and_batch(backend, kind, direction, operands):
    settings = kind, f', direction="{direction}"', 1 + (direction == "bidirectional"), operands
    model, _ = make_layer(*settings)
    free = {"x": {0: "t", 1: "b"}, "lengths": {0: "b"}, "h": {1: "b"}}
    name_axes(model, **{port.name: free[port.name] for port in model.graph.input})
    backend.check_session(model, *(make_layer(*settings, *size)[1] for size in [(1, 1), (9, 4)]))


@pytest.mark.parametrize(
    ("kind", "attributes"),
    [
        ("RNN", ', activations=["Relu", "Softsign"], clip=1.5'),
        ("RNN", ', activations=["LeakyRelu", "Elu"], activation_alpha=[0.3, 0.7]'),
        ("GRU", ", linear_before_reset=1, clip=0.7"),
        (
            "GRU",
            ', activations=["HardSigmoid", "ScaledTanh", "Sigmoid", "Affine"],'
            "activation_alpha=[0.1, 0.8, 0.3], activation_beta=[0.4, 1.2, 0.1]",
        ),
        ("LSTM", ", clip=0.9"),
        ("LSTM", ", input_forget=1"),
        ("LSTM", ', activations=["Sigmoid", "Softplus", "Tanh", "Sigmoid", "Tanh", "Softsign"]'),
    ],
)
def test_attributes_with_weights_as_inputs(backend, kind, attributes):
    operands = "x, w, r, b, lengths, h" + (", c, p" if kind == "LSTM" else "")
    attributes += ', direction="bidirectional"'
    backend.check_session(*make_layer(kind, attributes, 2, operands, constant=False))


@pytest.mark.parametrize("kind", GATES)
def test_batch_first_is_the_same_layer_transposed(backend, kind):
    settings = ', direction="bidirectional"', 2, "x, w, r, b, lengths, h"
    model, feeds = make_layer(kind, *settings)
    y, *states = backend.run(model, feeds)
    model, _ = make_layer(kind, ", layout=1" + settings[0], *settings[1:])
    for value in model.graph.input:
        if value.name != "lengths":
            feeds[value.name] = feeds[value.name].swapaxes(0, 1)
            first, second, _ = value.type.tensor_type.shape.dim
            first.dim_value, second.dim_value = second.dim_value, first.dim_value
    expected = [y.transpose(2, 0, 1, 3), *(state.swapaxes(0, 1) for state in states)]
    backend.check(model, feeds, expected)
