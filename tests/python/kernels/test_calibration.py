"""`tencast calibrate`, `--quantize`, and mistakes in the options of precision."""

import json

import numpy as np
import onnx
import pytest

import tencast
from helpers.onnx_models import (
    assert_same,
    make_model,
    name_axes,
    parse,
    random,
    run_compiled,
)
from helpers.small_models import build, node, value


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
        (exact,), (y,) = (run_compiled(self.model, self.feeds, 2, **each) for each in ({}, options))
        return np.linalg.norm(y - exact) / np.linalg.norm(exact)


def calibrate(shell, *flags, **options):
    return shell(
        "calibrate", "model.onnx", "--inputs=samples.npz", "-o", "profile.json", *flags, **options
    )


def test_the_samples_of_every_file_count(shell):
    network = Network(shell)
    shell.save(name_axes(network.model, x={2: "height"}))
    np.save(shell.folder / "low.npy", random(2, 16, 3, 6) - 50)
    np.savez(shell.folder / "high.npz", x=np.full((1, 16, 9, 6), 70, np.float32))
    assert "over 13 samples" in calibrate(shell, "--inputs=x=low.npy", "--inputs=high.npz").stdout
    first, _ = json.loads(network.profile.read_text())["layers"]
    assert (first["min"], first["max"]) == (np.load(shell.folder / "low.npy").min(), 70)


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
    size = shell.measure_weights(network.model, "--quantize=profile.json", "--cpu=x86-64-v3")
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
    assert_same(
        run_compiled(model, feeds, 2, quantize=shell.folder / "p.json"), expected, 1e-4, 1e-4
    )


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
        ({"precision": "fp8"}, "give float32, tf32, f16 or bf16"),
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
    shell.measure_weights(Network(shell).model)
    with pytest.raises(tencast.Error, match="precision was set when it was compiled"):
        tencast.InferenceSession(shell.folder / "out", weights="int8")
