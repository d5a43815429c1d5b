"""What no output of a model needs never stops it."""

import numpy as np
import pytest

import tencast
from helpers.onnx_models import make_model, parse, random

FEEDS = {"x": random(2, 3), "go": np.array(True)}
SQUARE = """<domain: "local", opset_import: ["" : 21]>
    Square (a, ignored) => (b, c) { b = Mul(a, a) c = Unheard(a) }"""


@pytest.mark.parametrize(
    "nodes",
    [
        "y, u = local.Square(x, x)",
        "u = Unheard(x) y = local.Square(x, u)",
        """y, u = If(go) <then_branch = t () => (a, b) { a = Mul(x, x) b = Unheard(x) },
                          else_branch = e () => (c, d) { c = Neg(x) d = Abs(x) }>""",
        """y, u = If(go) <then_branch = t () => (a, b) { a = Mul(x, x) b = Size(x) },
                          else_branch = e () => (c, d) { c = Neg(x) d = Abs(x) }>""",
        """u = Unheard(x) k = Constant<value = bool {1}>()
           y = If(k) <then_branch = t () => (a) { a = Mul(x, x) },
                      else_branch = e () => (c) { c = Neg(u) }>""",
        """n = Constant<value_int = 1>()
           y, u = Loop(n, go, x) <body = b (i, c, v) => (c, w, s) {
               w = Mul(v, v) s = Unheard(v) }>""",
        """u, y = Scan(x) <num_scan_inputs = 1, scan_output_axes = [2, 0],
                           body = b (v) => (s, w) { w = Mul(v, v) s = Unheard(v) }>""",
    ],
)
def test_what_is_not_supported_and_not_needed(backend, nodes):
    model = parse(f"g (float[2,3] x, bool go) => (y) {{ {nodes} }} {SQUARE}")
    backend.check(model, FEEDS, [FEEDS["x"] ** 2])


def make_batch_norm(outputs):
    x = random(4, 2, 3)
    constants = {name: abs(random(2)) + i for i, name in enumerate("gbmv")}
    nodes = "y, mean, variance, saved, saved_too = BatchNormalization(x, g, b, m, v)"
    return make_model(nodes, {"x": x}, constants, outputs, opset=11), {"x": x}


@pytest.mark.parametrize("outputs", [["y"], ["y", "mean", "variance"]])
def test_an_old_batch_norm_with_statistics_is_in_training(backend, outputs):
    model, feeds = make_batch_norm(outputs)
    backend.check(model, feeds, atol=1e-5)


def test_an_output_that_is_used_and_not_supported_is_refused(backend):
    with pytest.raises(tencast.Error, match=r"'y': output 4 is not supported$"):
        backend.run(*make_batch_norm(["saved_too"]))
