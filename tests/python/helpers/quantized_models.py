"""Operands and models for the tests of quantised products."""

import numpy as np

from helpers.onnx_models import make_model, random


def extremes(dtype, *shape):
    """Mostly the type's two ends, where a sum of pairs would saturate."""
    limits, generator = np.iinfo(dtype), np.random.default_rng(shape)
    wide = generator.integers(limits.min - 300, limits.max + 300, shape)
    return np.clip(wide, limits.min, limits.max).astype(dtype)


def make_pairs(product, shape, weights, axis):
    feeds = {"x": random(*shape)}
    scales = np.linspace(0.001, 0.02, weights.shape[axis], dtype=np.float32)
    constants = {"w": weights, "ws": scales, "xs": np.float32(0.03), "x0": np.uint8(77)}
    nodes = f"""q = QuantizeLinear(x, xs, x0) d = DequantizeLinear(q, xs, x0)
                f = DequantizeLinear<axis={axis}>(w, ws) y = {product}(d, f)"""
    return make_model(nodes, feeds, constants), feeds
