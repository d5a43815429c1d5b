"""TFLite models in sessions, bundles and every command."""

import json

import numpy as np
import pytest

import tencast
from helpers.tflite import Graph, Reference, Tensor, build, pack, unpack
from helpers.tflite_layers import add_input, make_network, make_weights
from tencast._internal import statistics


def write_network(folder, form="int8"):
    """Writes net.tflite, whose batch is free, and x.npy. Gives the feeds and LiteRT's result."""
    g = make_network(Graph(), form, batch=-1)
    (folder / "net.tflite").write_bytes(data := build(g))
    feeds = g.random_feeds(free=1)
    np.save(folder / "x.npy", feeds["x0"])
    return feeds, Reference(data).run(feeds)["y"]


def test_a_bundle_takes_the_files_batch_and_publishes_its_scales(cli, tmp_path, run_c):
    feeds, expected = write_network(tmp_path)
    cli("compile", "net.tflite", "-o", "out")
    table = json.loads((tmp_path / "out/net.json").read_text())
    assert table["inputs"][0]["shape"] == [1, 9, 6, 2]
    assert table["outputs"][0]["quantization"] == {"scale": 1 / 256, "zero_point": -128}
    for model in ("net.tflite", "out"):
        assert "scale 0.047, zero point -19" in cli("inspect", model)
        session = tencast.InferenceSession(tmp_path / model)
        assert session.get_inputs()[0].quantization == tencast.Quantization(np.float32(0.047), -19)
        np.testing.assert_array_equal(session.run(None, feeds)[0], expected)
    program = """#include "net.h"
    #include <stdio.h>
    int main(void) {
      printf("%d %d", NET_INPUT_X0_SCALE == 0.047f, 1-NET_INPUT_X0_ZERO_POINT);
      return 0;
    }
    """
    assert run_c(program) == "1 20"


def test_an_input_may_have_a_scale_for_each_channel(cli, tmp_path):
    g = Graph()
    g.output(
        y=g.op("DEQUANTIZE", [g.input("x", [3, 2], np.int8, ([2, 0.5], [0, -4], 1))], Tensor())
    )
    (tmp_path / "net.tflite").write_bytes(build(g))
    cli("compile", "net.tflite", "-o", "out")
    assert "#define NET_INPUT_X_SCALES {2.0f, 0.5f}\n" in (tmp_path / "out/net.h").read_text()
    session = tencast.InferenceSession(tmp_path / "out")
    assert session.get_inputs()[0].quantization == tencast.Quantization([2, 0.5], [0, -4], 1)
    assert session.get_outputs()[0].quantization is None


def test_a_quantised_network_needs_no_float(cli, tmp_path):
    write_network(tmp_path)
    target = ["--target", "thumbv7m-none-eabi", "--cpu", "cortex-m3"]
    cli("compile", "net.tflite", "-o", "out", *target, "--emit", "llvm")
    listing = (tmp_path / "out/net.ll").read_text()
    assert " i8" in listing
    assert " float " not in listing and " double " not in listing


def test_only_a_batch_has_a_default_size(cli, tmp_path):
    g = Graph()
    g.output(y=g.op("ADD", [g.input("a", [-1, -1]), g.input("b", [-1, 1])]))
    (tmp_path / "net.tflite").write_bytes(build(g))
    assert "--dim a:1=N" in cli("compile", "net.tflite", "-o", "out", status=1)
    # The other batch would silently be 1.
    assert "--dim b:0=N" in cli("compile", "net.tflite", "-o", "out", "--shape=a=4x3", status=1)
    cli("compile", "net.tflite", "-o", "out", "--dim", "a:1=1..9", "--const", "b=2")
    session = tencast.InferenceSession(tmp_path / "out")
    assert session.run(None, {"a": np.float32([[1, 2]])})[0].tolist() == [[3, 4]]


def test_every_command_takes_a_model(cli, tmp_path):
    _, expected = write_network(tmp_path)
    cli("run", "net.tflite", "--input", "x.npy", "-o", "y.npz")
    np.testing.assert_array_equal(np.load(tmp_path / "y.npz")["y"], expected)
    cli("check", "net.tflite", "--input", "x0=x.npy", "--expected", "y.npz")
    cli("bisect", "net.tflite")
    cli("bench", "net.tflite", "--runs", "1", "--threads", "1")
    assert "logits" in cli("profile", "net.tflite", "--runs", "1", "--threads", "1")
    assert "graph.rescale" in cli("explain", "net.tflite", "logits")
    script = tmp_path / "has_dot"
    script.write_text('#!/bin/sh\ngrep -q graph.dot "$1"\n')
    script.chmod(0o755)
    cli("reduce", "net.tflite", "--shape=x0=1x9x6x2", "--test", script, "-o", "small.mlir")
    assert "graph.conv" not in (tmp_path / "small.mlir").read_text()


def test_a_float_model_takes_a_lower_precision(cli, tmp_path):
    g = Graph()
    x = add_input(g, "float", [4, 256])
    g.output(y=g.op("FULLY_CONNECTED", [x, *make_weights(g, "float", x, [64, 256])]))
    (tmp_path / "net.tflite").write_bytes(data := build(g))
    np.savez(tmp_path / "samples.npz", **(feeds := g.random_feeds()))
    cli("calibrate", "net.tflite", "--inputs", "samples.npz", "-o", "profile.json")
    expected = Reference(data).run(feeds)["y"]
    for lower in [
        {"weights": "int8"},
        {"precision": "bf16"},
        {"quantize": tmp_path / "profile.json"},
    ]:
        (y,) = tencast.InferenceSession(data, **lower).run(None, feeds)
        assert 1e-4 < np.abs(y - expected).max() < 0.1, lower


def build_signatures(*names):
    """Signature `i` multiplies by `i + 2`. Its ports' names differ from those of its tensors."""
    graphs = {name: Graph(name) for name in names}
    for factor, g in enumerate(graphs.values(), 2):
        g.output(y=g.op("MUL", [g.input("x", [-1, 2]), np.float32(factor)]))
    model = unpack(build(signatures=graphs))
    for graph in model.subgraphs:
        for tensor in graph.tensors:
            tensor.name = b"call_" + tensor.name + b":0"
    return pack(model)


def find_factor(model, **options):
    session = tencast.InferenceSession(model, **options)
    return session.run(["y"], {"x": np.ones([1, 2], np.float32)})[0][0, 0]


def test_a_session_runs_one_signature():
    data = build_signatures("encode", "decode")
    assert [find_factor(data, entry=name, cache=True) for name in ("encode", "decode")] == [2, 3]
    assert statistics(tencast.InferenceSession(data, entry="decode", cache=True)).compilations == 0
    assert find_factor(build_signatures("other", "serving_default")) == 3
    with pytest.raises(tencast.Error, match="signatures 'encode', 'decode'; choose one"):
        tencast.InferenceSession(data)
    with pytest.raises(tencast.Error, match="no signature 'code'"):
        tencast.InferenceSession(data, entry="code")


def test_signatures_become_entry_points(cli, tmp_path):
    (tmp_path / "net.tflite").write_bytes(build_signatures("encode", "decode"))
    cli("compile", "net.tflite", "-o", "all")
    assert [find_factor(tmp_path / "all", entry=name) for name in ("encode", "decode")] == [2, 3]
    cli("compile", "net.tflite", "-o", "one", "--entry", "decode", "--dim", "x:0=1..4")
    assert find_factor(tmp_path / "one") == 3
    entries = json.loads(cli("inspect", "net.tflite", "--json"))["entries"]
    assert [entry["entry"] for entry in entries] == ["encode", "decode"]
    cli("check", "net.tflite", "--entry", "decode")


def test_float16_weights_stay_narrow(cli, tmp_path):
    g = Graph()
    halves = np.float16(np.random.default_rng(0).standard_normal([192, 128]))
    weights = g.op("DEQUANTIZE", [halves], np.float32)
    g.output(y=g.op("FULLY_CONNECTED", [g.input("x", [1, 128]), weights, None]))
    (tmp_path / "net.tflite").write_bytes(build(g))
    memory = json.loads(cli("inspect", "net.tflite", "--json"))["memory"]
    assert halves.nbytes <= memory["constants"] < 1.5 * halves.nbytes
