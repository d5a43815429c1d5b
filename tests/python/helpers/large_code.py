"""A model with so much code that it is compiled in parts, where the format can merge them."""

import numpy as np

from helpers.onnx_models import make_model, random

LAYERS = 700


def make_layers():
    """The steps make it large. The kernel calls the helper that reduces a sine's large argument."""
    nodes = [f"p{n} = MatMul(x{n}, w)  x{n + 1} = Sin(p{n})" for n in range(LAYERS)]
    turn = np.roll(np.eye(9, dtype=np.float32), 2, 0)
    feeds = {"x0": random(3, 9)}
    return make_model(" ".join(nodes), feeds, {"w": turn}, [f"x{LAYERS}"]), feeds
