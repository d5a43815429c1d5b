"""Broadcasting before opset 7, against NumPy, and the onnx package's `simple` models."""

from pathlib import Path

import numpy as np
import pytest
from onnx.backend.test.loader import DATA_DIR

import tencast
from helpers.onnx_models import make_model, name_axes, random
from helpers.stored_tests import check_stored_test

SIMPLE = Path(DATA_DIR) / "simple"
REFUSED = ("test_gradient_", "test_strnorm_")  # They need Gradient and StringNormalizer.
# All extents are equal, so a wrong axis gives wrong values, and not an error.
A = random(3, 3, 3, 3)


def test_every_operator_takes_an_axis(backend):
    a, b = abs(A).round() + 1, np.array([1, 2, 3], np.float32)
    feeds = {"a": a, "b": b, "p": A > 0, "q": b != 2, "i": a.astype(int), "j": b.astype(int)}
    functions = {
        "ab": {"Add": np.add, "Sub": np.subtract, "Mul": np.multiply, "Div": np.divide}
        | {"Pow": np.power, "Greater": np.greater, "Less": np.less},
        "ij": {"Equal": np.equal},
        "pq": {"And": np.logical_and, "Or": np.logical_or, "Xor": np.logical_xor},
    }
    nodes, expected = "", {}
    for (lhs, rhs), operators in functions.items():
        for name, function in operators.items():
            nodes += f"y{name} = {name}<broadcast=1, axis=1>({lhs}, {rhs}) "
            expected[f"y{name}"] = function(feeds[lhs], feeds[rhs].reshape(3, 1, 1))
    backend.check(make_model(nodes, feeds, None, expected, opset=6), feeds, expected.values())


@pytest.mark.parametrize(
    ("attributes", "shape", "aligned"),
    [
        ("broadcast=1", (3, 3), (3, 3)),
        ("broadcast=1, axis=-1", (3, 3), (3, 3)),
        ("broadcast=1, axis=0", (3, 1), (3, 1, 1, 1)),
        ("broadcast=1, axis=1", (3, 3), (3, 3, 1)),
        ("broadcast=1, axis=3", (1, 1), ()),
        ("broadcast=0, axis=1", A.shape, A.shape),
    ],
)
def test_where_the_axes_lie(backend, attributes, shape, aligned):
    b = random(*shape) + 1
    model = make_model(f"y = Sub<{attributes}>(a, b)", {"a": A}, {"b": b}, opset=1)
    backend.check(name_axes(model, a={0: "batch"}), {"a": A}, [A - b.reshape(aligned)])


@pytest.mark.parametrize(
    ("opset", "attributes", "shape", "message"),
    [
        (6, "broadcast=1, axis=3", (3, 3), r"does not fit in \[3, 3, 3, 3\] from axis 3 on"),
        (6, "broadcast=1, axis=-2", (3,), "from axis -2 on"),
        (6, "broadcast=1, axis=1", (2,), "B"),
        (6, "broadcast=1", (3, 3, 3, 3, 3), "B"),
        (7, "broadcast=1", (3,), "the attribute 'broadcast', of type int, is not supported"),
    ],
)
def test_what_does_not_fit_is_refused(backend, opset, attributes, shape, message):
    feeds = {"a": A, "b": random(*shape)}
    model = make_model(f"y = Add<{attributes}>(a, b)", feeds, opset=opset)
    backend.check_refused(model, feeds, message)


@pytest.mark.parametrize(
    ("opset", "shape", "aligned"), [(6, (3,), (3, 1, 1)), (6, (1,), ()), (7, (3,), (3,))]
)
def test_prelu_had_a_slope_for_each_channel(backend, opset, shape, aligned):
    feeds = {"x": A, "slope": random(*shape)}
    expected = np.where(A < 0, A * feeds["slope"].reshape(aligned), A)
    backend.check_nodes("y = PRelu(x, slope)", feeds, [expected], opset=opset)


def test_gemm_repeats_its_bias(backend):
    feeds = {"a": random(3, 4), "b": random(4, 3), "c": random(3)}
    expected = feeds["a"] @ feeds["b"] + feeds["c"]
    backend.check_nodes("y = Gemm<broadcast=1>(a, b, c)", feeds, [expected], opset=6)


@pytest.mark.parametrize("name", sorted(folder.name for folder in SIMPLE.glob("test_*")))
def test_simple_model(backend, name):
    if name.startswith(REFUSED):
        with pytest.raises(tencast.Error, match="not supported"):
            check_stored_test(backend, SIMPLE / name)
    else:
        check_stored_test(backend, SIMPLE / name)
