"""`--weights` and `--precision`, against the same rounding done in NumPy."""

import json
import warnings
from functools import partial

import ml_dtypes
import numpy as np
import onnx
import pytest

import tencast
from helpers.embedding_bags import combine_bags, make_bag_model, write_bag
from helpers.onnx_models import (
    assert_same,
    make_model,
    random,
    run_compiled,
    run_interpreted,
    serialize,
)

run = partial(run_compiled, threads=2)


def to_bf16(x):
    return x.astype(ml_dtypes.bfloat16).astype(np.float32)


def round_blocks(w, bits):
    """Along the first axis."""
    length, parts = 64 if bits == 8 else 32, []
    for block in np.split(w.astype(np.float32), range(length, len(w), length)):
        least, greatest = np.minimum(block.min(0), 0), np.maximum(block.max(0), 0)
        if bits == 8:
            scale = to_bf16(np.maximum(-least, greatest) / np.float32(127))
            parts.append(np.clip(np.rint(block / scale), -128, 127) * scale)
        else:
            scale = to_bf16((greatest - least) / np.float32(15))
            zero = np.clip(np.rint(-least / scale), 0, 15)
            parts.append((np.clip(np.rint(block / scale) + zero, 0, 15) - zero) * scale)
    return np.concatenate(parts)


def round_rows(table, bits):
    table = table.astype(np.float32)
    least = table.min(1, keepdims=True)
    scale = (table.max(1, keepdims=True) - least) / np.float32(2**bits - 1)
    return np.rint((table - least) / scale) * scale + least


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("depth", "columns"), [(576, 200), (72, 49), (131, 20), (5, 300)])
def test_weights_at_any_number_of_rows(bits, depth, columns):
    w, b = random(depth, columns), random(columns)
    model = make_model("y = Gemm(x, w, b)", {"x": random(3, depth)}, {"w": w, "b": b}, free=True)
    session = tencast.InferenceSession(serialize(model), weights=f"int{bits}")
    for rows in (1, 2, 3, 4, 7, 300):
        x = random(rows, depth)
        assert_same(session.run(None, {"x": x}), [x @ round_blocks(w, bits) + b], 1e-4, 1e-4)


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize(("window", "groups"), [(1, 1), (3, 1), (3, 2)])
def test_the_weights_of_a_convolution(bits, window, groups, shell):
    feeds, w = {"x": random(1, 64, 14, 14)}, random(96, 64 // groups, window, window)
    nodes = f"y = Conv<pads=[1,0,0,1], group={groups}>(x, w)"
    rounded = round_blocks(w.swapaxes(0, 1), bits).swapaxes(0, 1)
    model = make_model(nodes, feeds, {"w": w})
    expected = run_compiled(make_model(nodes, feeds, {"w": rounded}), feeds)
    assert_same(run(model, feeds, weights=f"int{bits}"), expected, 1e-4, 1e-3)
    assert shell.measure_weights(model, f"--weights=int{bits}") < w.size * bits / 8 * 1.7


@pytest.mark.parametrize(
    ("flag", "dtype", "bits"),
    [
        ("--weights=int8", np.float32, 8.25),
        ("--weights=int4", np.float32, 4.75),
        ("--weights=int4", np.float16, 4.75),
        ("--precision=bf16", np.float32, 16),
        ("--precision=float32", np.float16, 16),
    ],
)
def test_stored_weights_are_narrow(flag, dtype, bits, shell):
    feeds, w = {"x": random(9, 512).astype(dtype)}, random(768, 512).astype(dtype)
    model = make_model("y = Gemm<transB=1>(x, w)", feeds, {"w": w})
    assert shell.measure_weights(model, flag) == pytest.approx(w.size * bits / 8, 0.01)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_zeros_stay_and_what_is_not_finite_shows(weights):
    feeds, w = {"x": random(1, 64)}, random(64, 32)
    w[:, 0], w[5, 1], w[40, 2] = 0, np.nan, np.inf
    (y,) = run(make_model("y = MatMul(x, w)", feeds, {"w": w}), feeds, weights=weights)
    assert y[0, 0] == 0
    assert list(np.flatnonzero(~np.isfinite(y))) == [1, 2]


@pytest.mark.parametrize("bits", [8, 4])
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_an_embedding_is_quantized_by_row(bits, dtype, shell):
    feeds, table = {"i": np.array([[3, -1, 0, 499]])}, random(500, 37).astype(dtype)
    model = make_model("y = Gather(t, i)", feeds, {"t": table})
    expected = [round_rows(table, bits)[feeds["i"]].astype(dtype)]
    assert_same(run(model, feeds, weights=f"int{bits}"), expected, 1e-3, 1e-5)
    size = shell.measure_weights(model, f"--weights=int{bits}")
    assert size == pytest.approx(500 * (-(-37 * bits // 8) + 8), abs=128)
    with pytest.raises(tencast.Error, match="index"):
        run(model, {"i": feeds["i"] + 1}, weights=f"int{bits}")


@pytest.mark.parametrize("bits", [8, 4])
def test_a_lookup_reads_quantized_rows(bits, shell):
    table = random(5000, 147)
    feeds = {"i": np.arange(-150, 151) * 33, "o": np.arange(0, 301, 7), "w": random(301)}
    model = make_bag_model(write_bag("mean", weighted=True), feeds, {"t": table})
    expected = [combine_bags(round_rows(table, bits), **feeds, mode="mean")]
    assert_same(run(model, feeds, weights=f"int{bits}"), expected, 1e-4, 1e-5)
    assert shell.measure_weights(model, f"--weights=int{bits}") < table.size * bits / 8 * 1.15
    assert (
        json.loads((shell.folder / "out" / "model.json").read_text())["memory"]["activations"] < 999
    )


def test_the_sines_of_a_rotation_are_no_embedding():
    feeds = {"x": random(1, 2, 3, 64), "p": np.array([[5, 6, 7]])}
    angles = random(900, 32)
    constants = {"c": np.cos(angles), "s": np.sin(angles)}
    model = make_model("y = RotaryEmbedding(x, c, s, p)", feeds, constants, opset=23)
    with pytest.warns(UserWarning, match="weights=int4 is ignored"):
        assert_same(run(model, feeds, weights="int4"), run_compiled(model, feeds), 0, 0)


@pytest.mark.parametrize("masked", [-np.inf, -1e4, -3e38])
def test_a_mask_is_no_embedding(masked):
    feeds = {"x": random(2, 64), "i": np.array([5, 60])}
    mask = np.triu(np.full((64, 64), masked, np.float32), 1) + random(64, 64)
    model = make_model("m = Gather(mask, i) s = Add(x, m) y = Softmax(s)", feeds, {"mask": mask})
    with pytest.warns(UserWarning, match="weights=int4 is ignored"):
        assert_same(run(model, feeds, weights="int4"), run_compiled(model, feeds), 0, 0)


@pytest.mark.parametrize(
    "nodes", ["r = Gather(t, i) y = Cast<to=7>(r)", "c = Cast<to=1>(x) y = DFT<onesided=1>(c)"]
)
def test_what_has_no_weights_stays_exact(nodes):
    feeds = {"i": np.array([5, 60]), "x": random(1, 100, 1)}
    model = make_model(nodes, feeds, {"t": random(64, 64) * 100})
    for options in ({"weights": "int4"}, {"precision": "bf16"}):
        with pytest.warns(UserWarning, match="is ignored"):
            assert_same(run(model, feeds, **options), run_compiled(model, feeds), 0, 0)


@pytest.mark.parametrize(
    ("nodes", "x", "w"),
    [
        ("y = Conv<pads=[1,1,1,1]>(x, w)", (1, 64, 28, 28), (64, 64, 3, 3)),
        ("y = Conv<group=400>(x, w)", (1, 400, 5, 5), (400, 1, 3, 3)),
        ("y = MatMul(w, x)", (128, 4), (128, 128)),
    ],
)
def test_small_float16_weights_stay_16_bits_wide(nodes, x, w, shell):
    feeds, weights = {"x": random(*x).astype(np.float16)}, random(*w).astype(np.float16)
    model = make_model(nodes, feeds, {"w": weights})
    assert_same(run_compiled(model, feeds), run_interpreted(model, feeds), 2e-3, 1e-3)
    assert shell.measure_weights(model) < 1.2 * weights.nbytes


def test_bf16_rounds_factors_and_sums_in_float32():
    feeds, w = {"x": random(9, 3000)}, random(3000, 50)
    model = make_model("y = MatMul(x, w)", feeds, {"w": w})
    assert_same(run(model, feeds, precision="bf16"), [to_bf16(feeds["x"]) @ to_bf16(w)], 1e-4, 1e-4)
    assert_same(run(model, feeds), [feeds["x"] @ w], 1e-4, 1e-4)


@pytest.mark.parametrize(
    ("width", "options", "ignored"),
    [
        (8, {"weights": "int8"}, ["weights=int8"]),
        (8, {"weights": "int4", "precision": "bf16"}, ["weights=int4"]),
        (64, {"weights": "int8"}, []),
        (64, {"precision": "bf16", "keep_float": ["*"]}, ["precision=bf16"]),
    ],
)
def test_a_session_warns_of_what_changes_no_layer(tmp_path, width, options, ignored):
    feeds = {"x": random(2, width)}
    onnx.save(make_model("y = MatMul(x, w)", feeds, {"w": random(width, width)}), tmp_path / "m")
    for _ in "compiled", "from the cache":
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            tencast.InferenceSession(tmp_path / "m", **options)
        assert [str(warning.message).split()[2] for warning in caught] == ignored
        assert all(warning.filename == __file__ for warning in caught)


def test_commands_warn_of_what_changes_no_layer(shell):
    feeds = {"x": random(2, 64)}
    shell.save(make_model("y = Tanh(x)", feeds), "plain.onnx")
    shell.save(make_model("y = MatMul(x, w)", feeds, {"w": random(64, 64)}), "layer.onnx")
    for command in ("compile", "-o", "out"), ("inspect",), ("bench", "--runs=1"), ("check",):
        errors = shell(*command, "plain.onnx", "--precision=bf16").stderr
        assert errors.count("warning: the option precision=bf16 is ignored") == 1
    assert not shell("compile", "plain.onnx", "layer.onnx", "-o", "both", "--weights=int8").stderr
