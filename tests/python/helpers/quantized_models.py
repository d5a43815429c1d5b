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


def make_bnb4(feeds, columns, is_constant=True, **attributes):
    """A MatMulBnb4 of the feed `x` with random weights, which join the feeds unless constant."""
    x = feeds["x"]
    attributes = {"K": x.shape[-1], "N": columns, "block_size": 64, "quant_type": 1} | attributes
    count = attributes["K"] * columns
    generator = np.random.default_rng(count)
    scales = generator.uniform(0.01, 0.2, -(-count // attributes["block_size"]))
    weights = {
        "codes": generator.integers(0, 256, -(-count // 2), np.uint8),
        "scales": scales.astype(x.dtype),
    }
    if not is_constant:
        feeds |= weights
    listed = ", ".join(f"{name}={value}" for name, value in attributes.items())
    node = f"y = com.microsoft.MatMulBnb4<{listed}>(x, codes, scales)"
    model = make_model(node, feeds, weights if is_constant else None)
    model.opset_import.add(domain="com.microsoft", version=1)
    return model
