"""MatMulBnb4, against ONNX Runtime, and how its weights are stored."""

import numpy as np
import pytest

from helpers.onnx_models import assert_same, name_axes, random, run_onnxruntime
from helpers.quantized_models import make_bnb4


@pytest.mark.parametrize("quant_type", [0, 1])
def test_each_weight(backend, quant_type):
    feeds = {"x": np.eye(33, dtype=np.float32)}
    backend.check(make_bnb4(feeds, 7, block_size=16, quant_type=quant_type), feeds, None, 2**-22, 0)


# All but the first are too large to be folded into floats. The last four have blocks that run on
# into the next row, and the last two have rows that start within a word of codes.
@pytest.mark.parametrize(
    ("depth", "columns", "block_size", "quant_type"),
    [
        (64, 1, 32, 0),
        (256, 333, 16, 0),
        (512, 170, 256, 1),
        (312, 290, 64, 1),
        (64, 1301, 128, 0),
        (300, 291, 64, 0),
        (301, 291, 32, 1),
    ],
)
def test_one_row_and_many(compiled_backend, depth, columns, block_size, quant_type):
    feed_sets = [{"x": random(rows, depth)} for rows in (1, 29)]
    model = make_bnb4(feed_sets[0], columns, block_size=block_size, quant_type=quant_type)
    compiled_backend.check_session(name_axes(model, x={0: "rows"}), *feed_sets)


@pytest.mark.parametrize("depth", [256, 258])
def test_halves_in_a_batch(compiled_backend, depth):
    feeds = {"x": random(2, 3, depth, dtype=np.float16)}
    model = make_bnb4(feeds, 333)
    assert_same(compiled_backend.run(model, feeds), run_onnxruntime(model, feeds), 1e-3, 1e-5)


@pytest.mark.parametrize("shape", [(3, 48), (67,)])
def test_weights_that_are_fed(backend, shape):
    feeds = {"x": random(*shape)}
    model = make_bnb4(feeds, 5, is_constant=False)
    backend.check(model, feeds, atol=1e-5)


def test_without_transposing(backend):
    """ONNX Runtime's CPU provider transposes even so, against its own specification."""
    unit = {"x": np.eye(24, dtype=np.float32)}
    weights = run_onnxruntime(make_bnb4(unit, 40), unit)[0].T
    feeds = {"x": random(3, 40)}
    model = make_bnb4(feeds, 40, K=24, transB=0, training_mode=1)
    backend.check(model, feeds, [feeds["x"] @ weights], atol=1e-5)


@pytest.mark.parametrize("flags", [(), ("--device=cuda",)])
@pytest.mark.parametrize(("depth", "block"), [(512, 64), (505, 8)])
def test_weights_stay_four_bits_wide(compile_table, flags, depth, block):
    table = compile_table(make_bnb4({"x": random(1, depth)}, 512), *flags)
    # Each block that lies alike in all rows also has a scale of 32 bits.
    assert table["memory"]["constants"] <= 512 * 512 * (4 + 32 / block) / 8 + 1024
    assert table["memory"]["activations"] < 512 * 512 / 2


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("quant_type", 2, "'quant_type' is 2, but must be 0 for FP4 or 1 for NF4"),
        ("N", 6, r"B has the shape \[160\], but needs \[192\]"),
        ("block_size", 16, r"'absmax' has the shape \[5\], but needs \[20\]"),
        ("block_size", 0, "'block_size' cannot be 0"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(backend, name, value, message):
    feeds = {"x": random(3, 64)}
    model = make_bnb4(feeds, 5)
    next(given for given in model.graph.node[0].attribute if given.name == name).i = value
    backend.check_refused(model, feeds, message)
