"""Adagrad, Adam and Momentum after their first step, which is all that the node tests take."""

import numpy as np
import pytest

from helpers.onnx_models import make_model, open_reference

SHARED = "norm_coefficient=0.1"


def make_step(operator, input_count, output_count):
    arrays = np.random.default_rng(0).uniform(0.1, 2, (input_count, 5, 7)).astype(np.float32)
    feeds = {"r": np.array(0.3, np.float32), "t": np.array(3)}
    feeds |= {f"in{i}": array for i, array in enumerate(arrays)}
    outputs = [f"out{i}" for i in range(output_count)]
    node = f"{', '.join(outputs)} = ai.onnx.preview.training.{operator}({', '.join(feeds)})"
    model = make_model(node, feeds, None, outputs)
    model.opset_import.add(domain="ai.onnx.preview.training", version=1)
    return model, feeds


@pytest.mark.parametrize(
    ("operator", "states"),
    [
        (f"Adagrad<{SHARED}, decay_factor=0.2, epsilon=0.5>", 1),
        (f"Adam<{SHARED}, norm_coefficient_post=0.2, alpha=0.8, beta=0.9, epsilon=0.5>", 2),
        (f'Momentum<{SHARED}, alpha=0.8, beta=0.6, mode="standard">', 1),
        (f'Momentum<{SHARED}, alpha=0.8, beta=0.6, mode="nesterov">', 1),
    ],
)
def test_a_later_step_of_two_tensors(backend, operator, states):
    model, feeds = make_step(operator, 2 * (2 + states), 2 * (1 + states))
    expected = [y.astype(np.float32) for y in open_reference(model)(feeds)]
    backend.check(model, feeds, expected)


def test_an_incomplete_list_is_refused(backend):
    backend.check_refused(*make_step("Adagrad", 5, 2), "each tensor needs 3 inputs after R and T")
