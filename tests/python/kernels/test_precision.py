"""`--weights`, `--precision` and `--quantize`, against the same rounding done in NumPy."""

import json
import warnings

import ml_dtypes
import numpy as np
import onnx
import pytest

import tencast
from helpers.embedding_bags import combine_bags, make_bag_model, write_bag
from helpers.onnx_models import (
    assert_same,
    make_model,
    parse,
    random,
    run_compiled,
    run_interpreted,
    serialize,
)
from helpers.small_models import build, node, value


def run(model, feeds, **options):
    return tencast.InferenceSession(serialize(model), threads=2, **options).run(None, feeds)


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


def get_weights_size(shell, model, *flags):
    shell.save(model)
    shell("compile", "model.onnx", "-o", "out", *flags)
    return (shell.folder / "out" / "model.weights.bin").stat().st_size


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
    assert get_weights_size(shell, model, f"--weights=int{bits}") < w.size * bits / 8 * 1.7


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
    assert get_weights_size(shell, model, flag) == pytest.approx(w.size * bits / 8, 0.01)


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
    size = get_weights_size(shell, model, f"--weights=int{bits}")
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
    assert get_weights_size(shell, model, f"--weights=int{bits}") < table.size * bits / 8 * 1.15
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
    assert get_weights_size(shell, model) < 1.2 * weights.nbytes


def test_bf16_rounds_factors_and_sums_in_float32():
    feeds, w = {"x": random(9, 3000)}, random(3000, 50)
    model = make_model("y = MatMul(x, w)", feeds, {"w": w})
    assert_same(run(model, feeds, precision="bf16"), [to_bf16(feeds["x"]) @ to_bf16(w)], 1e-4, 1e-4)
    assert_same(run(model, feeds), [feeds["x"] @ w], 1e-4, 1e-4)


class Network:
    """Two layers, whose nodes are called `h` and `y`."""

    def __init__(self, shell, width=48):
        self.first, self.second = random(width, 16, 3, 3) / 12, random(20, width, 1, 1) / 7
        self.samples = random(10, 16, 6, 6)
        nodes = "h = Conv<pads=[1,1,1,1]>(x, first) r = Relu(h) y = Conv(r, second)"
        constants = {"first": self.first, "second": self.second}
        self.feeds = {"x": self.samples[3:4]}
        self.model = make_model(nodes, self.feeds, constants)
        self.profile = shell.folder / "profile.json"
        shell.save(self.model)
        np.savez(shell.folder / "samples.npz", x=self.samples)

    def get_error(self, **options):
        (exact,), (y,) = run(self.model, self.feeds), run(self.model, self.feeds, **options)
        return np.linalg.norm(y - exact) / np.linalg.norm(exact)


def calibrate(shell, *flags, **options):
    return shell(
        "calibrate", "model.onnx", "--inputs=samples.npz", "-o", "profile.json", *flags, **options
    )


def test_calibration(shell):
    network = Network(shell)
    assert "2 layers, over 10 samples" in calibrate(shell).stdout
    first, second = json.loads(network.profile.read_text())["layers"]
    least, greatest = network.samples.min(), network.samples.max()
    assert first == {"node": "h", "weights": network.first.size, "min": least, "max": greatest}
    assert second["min"] == 0 < second["max"]

    errors = [
        network.get_error(quantize=network.profile, keep_float=nodes)
        for nodes in ([], ["y"], ["*"])
    ]
    assert 0.03 > errors[0] > errors[1] > errors[2] == 0
    size = get_weights_size(shell, network.model, "--quantize=profile.json", "--cpu=x86-64-v3")
    assert size < 1.2 * (network.first.size + network.second.size)

    stacked = network.profile.read_text()
    np.savez(shell.folder / "samples.npz", network.samples[:, None])
    calibrate(shell)
    assert network.profile.read_text() == stacked


def test_each_layer_of_a_node_has_its_own_range(shell):
    feeds, constants = {"x": random(8, 32)}, {"a": random(32, 32) * 9, "b": random(32, 32)}
    shell.save(make_model('y = Einsum<equation="ij,jk,kl->il">(x, a, b)', feeds, constants))
    np.savez(shell.folder / "samples.npz", **feeds)
    calibrate(shell)
    first, second = json.loads((shell.folder / "profile.json").read_text())["layers"]
    assert (first["node"], second["node"], first["max"]) == ("y", "y#2", feeds["x"].max())


def test_a_profile_of_version_1_opens(shell):
    feeds, w = {"x": random(5, 40) * 2}, random(40, 30)
    layer = {"node": "y", "weights": 1200, "min": -1.0, "max": 4.1}
    profile = {"format": "tencast-calibration", "version": 1, "samples": 1, "layers": [layer]}
    (shell.folder / "p.json").write_text(json.dumps(profile), "utf-8-sig")
    x = np.clip(np.rint(feeds["x"] * 50), -50, 205) / 50
    scales = abs(w).max(0) / 127
    model = make_model("y = MatMul(x, w)", feeds, {"w": w})
    expected = [(x @ (np.rint(w / scales) * scales)).astype(np.float32)]
    assert_same(run(model, feeds, quantize=shell.folder / "p.json"), expected, 1e-4, 1e-4)


def test_check_names_the_layer_that_loses(shell):
    network = Network(shell)
    calibrate(shell)
    profile = json.loads(network.profile.read_text())
    profile["layers"][1]["max"] *= 100
    network.profile.write_text(json.dumps(profile))
    np.savez(shell.folder / "in.npz", **network.feeds)
    text = shell("check", "model.onnx", "--quantize=profile.json", "--input=in.npz").stdout
    worst, best = (line.split() for line in text.splitlines()[-2:])
    assert (worst[1], best[1]) == ("y", "h")
    assert float(worst[0]) > 0.3 > 0.03 > float(best[0])
    assert f"{network.get_error(quantize=network.profile):.1E}  output 'y'" in text


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": random(4, 16, 6, 7)}, "input 'x'"),
        ({"x": random(16, 6)}, "not one or more samples"),
        ({"x": random(0, 16, 6, 6)}, "not one or more samples"),
        ({"x": random(4, 16, 6, 6).astype(np.float64)}, "float64"),
        ({"x": random(4, 16, 6, 6), "z": random(4)}, "no input 'z'"),
        (
            {"x": np.full((2, 16, 6, 6), np.nan, np.float32)},
            "sample 0: the input of 'h' is not finite",
        ),
    ],
)
def test_bad_samples_leave_the_old_profile(arrays, message, shell):
    network = Network(shell)
    network.profile.write_text("old")
    np.savez(shell.folder / "samples.npz", **arrays)
    assert message in calibrate(shell, status=1).stderr
    assert network.profile.read_text() == "old"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"version": 1', '"version": 2', "a newer Tencast"),
        ('"min": 0', '"min": 1e9', "not above 'max'"),
        ("tencast-calibration", "other", "not what `tencast calibrate` writes"),
        ('"node": "', '"node": "other/', "has none of its layers"),
        ('"weights": 960', '"weights": 96', "there 'y' has 96 weights, and here 960"),
        ('"node": "h"', '"node": "h "', "names 'h ', and the model has no such node"),
        ('"node": "h"', '"node": "r"', "names 'r', which is no layer"),
        ('"node": "h"', '"node": "h#2"', "names 'h#2', which is no layer"),
        ('"node": "h"', '"node": "y"', "lists 'y' twice"),
        ("]", "", "no usable calibration profile"),
    ],
)
def test_bad_profiles(old, new, message, shell):
    network = Network(shell)
    calibrate(shell)
    network.profile.write_text(network.profile.read_text().replace(old, new))
    with pytest.raises(tencast.Error, match=message):
        network.get_error(quantize=network.profile)


def test_a_profile_follows_functions_and_stablehlo(shell):
    import jax

    a, b = random(32, 32), random(32, 33)
    lowered = jax.jit(lambda x: (x @ a, x @ b)).lower(random(8, 32))
    (shell.folder / "model.mlir").write_text(lowered.as_text())
    model = parse("""g (float[8, 32] x) => (float[8, 32] y, float[8, 33] z) {
        y = own.Layer(x, a)  z = own.Layer(x, b) }
        <domain: "own", opset_import: ["": 17]> Layer (x, w) => (y) { y = MatMul(x, w) }""")
    model.opset_import.add(domain="own", version=1)
    model.graph.initializer.extend(map(onnx.numpy_helper.from_array, (a, b), "ab"))
    shell.save(model)
    np.save(shell.folder / "x.npy", random(8, 32))
    for path in ("model.mlir", "model.onnx"):
        shell("calibrate", path, "--inputs=x.npy", "-o", "p.json")
        first = json.loads(shell("inspect", path, "--json").stdout)["outputs"][0]["name"]
        command = ("inspect", path, "--quantize=p.json", f"--output={first}")
        shell(*command)
        profile = json.loads(shell.read("p.json"))
        profile["layers"][1]["node"] += "x"
        (shell.folder / "p.json").write_text(json.dumps(profile))
        assert f"names '{profile['layers'][1]['node']}'" in shell(*command, status=1).stderr


def test_a_profile_serves_parts_of_its_model(shell):
    feeds, constants = {"x": random(8, 32)}, {name: random(32, 32) for name in "abc"}
    layers = {"whole": "zy", "first": "y", "second": "z"}
    for name, outputs in layers.items():
        nodes = [node("MatMul", ["x", "a"], ["h"])]
        nodes += [node("MatMul", ["h", "b" if y == "y" else "c"], [y]) for y in outputs]
        ports = [value("x", [8, 32])], [value(y, [8, 32]) for y in outputs]
        shell.save(build(nodes, *ports, **constants), f"{name}.onnx")
    np.savez(shell.folder / "samples.npz", **feeds)
    shell("calibrate", "whole.onnx", "--inputs=samples.npz", "-o", "profile.json")

    def get_y(*words):
        shell("compile", *words, "-o", "out", "--name=net", "--quantize=profile.json")
        entry = ["--entry=first"] * ("first.onnx" in words)
        shell("run", "out", *entry, "--input=samples.npz", "-o", "y.npz")
        return np.load(shell.folder / "y.npz")["y"]

    assert_same([get_y("whole.onnx", "--output=y")], [get_y("first.onnx", "second.onnx")])
    log = shell("inspect", "first.onnx", "--quantize=profile.json", status=1).stderr
    assert "names 'z', and the model has no such node" in log


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"precision": "fp8"}, "give float32 or bf16"),
        ({"weights": 4}, "give int8 or int4"),
        ({"weights": "int8", "keep_float": ["nothing"]}, "no node is called 'nothing'"),
        ({"keep_float": "y"}, "list of one or more names"),
        ({"quantize": True}, "path of a calibration profile"),
    ],
)
def test_bad_options(options, message, shell):
    with pytest.raises(tencast.Error, match=message):
        Network(shell).get_error(**options)


def test_a_bundle_keeps_its_precision(shell):
    get_weights_size(shell, Network(shell).model)
    with pytest.raises(tencast.Error, match="precision was set when it was compiled"):
        tencast.InferenceSession(shell.folder / "out", weights="int8")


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
