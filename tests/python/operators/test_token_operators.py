"""Operators on sequences of tokens of a free length, against ONNX's reference implementation."""

import numpy as np
import pytest

from helpers.onnx_models import make_model, open_reference, random


def make_free(node, feeds, constants, outputs):
    """The extents that are 7 in `feeds` are free."""
    model = make_model(node, feeds, constants, outputs, opset=29)
    for value in model.graph.input:
        for dim in value.type.tensor_type.shape.dim:
            if dim.dim_value == 7:
                dim.dim_param = "tokens"
    return model


def check_lengths(backend, node, make_feeds, constants, outputs):
    feed_sets = [make_feeds(tokens) for tokens in (7, 1, 20)]
    model = make_free(node, feed_sets[0], constants, outputs)
    backend.check_session(model, *feed_sets, reference=open_reference(model))


@pytest.mark.parametrize("past", ["", ", past"])
def test_causal_conv(backend, past):
    node = f'y, s = CausalConvWithState<dilation=2, activation="silu">(x, w, b{past})'
    constants = {"w": random(3, 1, 4), "b": random(3)}
    check_lengths(
        backend, node, lambda n: {"x": random(2, 3, n), "past": random(2, 3, 6)}, constants, "ys"
    )


@pytest.mark.parametrize(("queries", "values", "decays"), [(4, 0, 2 * 3), (2, 6, 6)])
def test_linear_attention(backend, queries, values, decays):
    heads = values or 2

    def make_feeds(n):
        return {
            "q": random(2, n, queries * 3),
            "k": random(2, n, 2 * 3) / 2,
            "v": random(2, n, heads * 5),
            "past": random(2, heads, 3, 5),
            "decay": -abs(random(2, n, decays)),
            "beta": abs(random(2, n, heads)) / 3,
        }

    attributes = f"q_num_heads={queries}, kv_num_heads=2, v_num_heads={values}"
    check_lengths(
        backend,
        f"y, s, t = LinearAttention<{attributes}>(q, k, v, past, decay, beta)",
        make_feeds,
        {},
        "yst",
    )


@pytest.mark.parametrize("transposed", [0, 1])
def test_grouped_matmul(backend, transposed):
    weights, bias = random(4, 19, 35), random(4, 35)
    feed_sets = [{"x": random(n, 19), "g": random(n, 2, dtype=np.int32) % 4} for n in (7, 1)]
    constants = {"w": weights.swapaxes(1, 2) if transposed else weights, "b": bias}
    node = f"y = GroupedMatMul<transB={transposed}>(x, w, g, b)"
    model = make_free(node, feed_sets[0], constants, "y")

    def compute(feeds):
        return [np.einsum("mk,mskn->msn", feeds["x"], weights[feeds["g"]]) + bias[feeds["g"]]]

    backend.check_session(model, *feed_sets, reference=compute)
    for group in (-1, 4):
        backend.check_refused(
            model, {"x": random(1, 19), "g": np.int32([[0, group]])}, "out of range"
        )
