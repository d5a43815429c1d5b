"""`run_async`, and profiles in ONNX Runtime's layout."""

import json
import os
import queue
import subprocess
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import tencast
from helpers.onnx_models import assert_same, floats, parse, random, serialize
from helpers.runtimes import on_both, open_text

NEGATION = "g (float[n] x) => (float[n] y) { y = Neg(x) }"
LAYERS = """g (float[n,256] x, float[256,256] w) => (float[n,256] y) {
  product = MatMul(x, w)  y = Softmax(product) }"""
LOOP = """g (int64 count, float[8,8] x) => (float[8,8] y) {
  y = Loop(count, "", x) <body = b (int64 i, bool c, float[8,8] a) => (bool d, float[8,8] step) {
    d = Identity(c)  step = MatMul(a, x) }> }"""


@on_both
def test_callbacks(ort):
    session, done = open_text(ort, NEGATION), queue.Queue()

    def callback(results, number, error):
        done.put((number, results, error, threading.get_ident()))

    feeds = [{"x": floats(number)} for number in range(20)] + [{"x": random(2, 2)}]
    for number, feed in enumerate(feeds):
        assert session.run_async(["y"], feed, callback, number) is None
    *good, bad = sorted(done.get(timeout=60) for _ in feeds)
    for number, results, error, thread in good:
        assert_same(results, [floats(-number)])
        assert error == "" and thread != threading.get_ident()
    assert bad[1] == [] and "x" in bad[2]
    with pytest.raises(ValueError, match="'x'"):
        session.run_async(None, {}, callback, None)


def test_calls_and_profiles_finish_before_python_exits(tmp_path):
    script = """
import atexit, sys
def start(count):
    session.run_async(None, {"x": [1.0]}, report, count)
def report(results, count, error):
    print(count, results[0][0], flush=True)
    if count % 10:
        start(count - 1)
    if count == 1:
        raise KeyError("in a callback")
atexit.register(start, 21)
import tencast
atexit.register(start, 11)
options = tencast.SessionOptions()
options.enable_profiling = True
session = tencast.InferenceSession(sys.stdin.buffer.read(), options)
start(3)
"""
    model = serialize(parse(NEGATION))
    done = subprocess.run(
        [sys.executable, "-c", script], input=model, cwd=tmp_path, capture_output=True
    )
    assert done.returncode == 0 and b"KeyError: 'in a callback'" in done.stderr
    assert done.stdout.decode().splitlines() == [f"{n} -1.0" for n in (3, 2, 1, 0, 11, 10, 21, 20)]
    (path,) = tmp_path.glob("onnxruntime_profile__*.json")
    assert len(select(read(path), "model_run")) >= 4


def read(path):
    return json.loads(Path(path).read_text())


def select(events, name):
    return [event for event in events if event["name"] == name]


def holds(outer, inner):
    return outer["ts"] <= inner["ts"] <= inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]


@on_both
def test_a_profile_has_each_kernel_of_each_call(ort, tmp_path):
    model = parse(LAYERS)
    model.graph.node[0].name, model.graph.node[1].name = 'dense "1"', "head"
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "net")
    (tmp_path / "net.onnx").write_bytes(serialize(model))
    ort.InferenceSession(tmp_path / "net.onnx")  # The cache now has code that cannot be timed.
    before = time.time_ns()
    session = ort.InferenceSession(tmp_path / "net.onnx", options)
    assert before <= session.get_profiling_start_time_ns() <= time.time_ns()
    feeds = {"x": random(300, 256), "w": random(256, 256) / 16}
    results = [session.run(None, feeds) for _ in range(3)]
    path = session.end_profiling()
    assert path.startswith(f"{tmp_path}/net_") and session.end_profiling() == ""
    powers = np.exp(feeds["x"] @ feeds["w"])
    for outputs in *results, session.run(None, feeds):
        assert_same(outputs, [powers / powers.sum(1, keepdims=True)], 1e-4)

    events = read(path)
    assert {(event["ph"], event["pid"]) for event in events} == {("X", os.getpid())}
    assert len(select(events, "session_initialization")) == 1
    runs = select(events, "model_run")
    assert [run["cat"] for run in runs] == 3 * ["Session"]
    for node in model.graph.node:
        own = select(events, f"{node.name}_kernel_time")
        facts = {(e["cat"], e["args"]["op_name"], e["args"]["provider"]) for e in own}
        assert facts == {("Node", node.op_type, "CPUExecutionProvider")}
        durations = [sum(event["dur"] for event in own if holds(run, event)) for run in runs]
        assert min(durations) > 0 and sum(durations) == sum(event["dur"] for event in own)


def test_a_profile_follows_loops_and_variants(tmp_path):
    session = open_text(tencast, LOOP, tmp_path / "loop")
    session.run(None, {"count": 7, "x": random(8, 8)})
    assert len(select(read(session.end_profiling()), "step_kernel_time")) == 7

    text = """g (float[4,4] x, int64[1] axes) => (float[a] y) {
      y = ReduceSum<keepdims=0>(x, axes) }"""
    session, x = open_text(tencast, text, tmp_path / "sum"), random(4, 4)
    for axis in 0, 1, 0:
        assert_same(session.run(None, {"x": x, "axes": [axis]}), [x.sum(axis)])
    assert len(select(read(session.end_profiling()), "y_kernel_time")) == 3


def test_where_profiles_go(tmp_path):
    plain = open_text(tencast, NEGATION)
    assert (plain.end_profiling(), plain.get_profiling_start_time_ns()) == ("", 0)
    open_text(tencast, NEGATION, tmp_path / "dropped").run(None, {"x": floats(1)})
    (path,) = tmp_path.iterdir()
    assert len(select(read(path), "y_kernel_time")) == 1
    with pytest.warns(UserWarning, match="profile cannot be written"):
        assert open_text(tencast, NEGATION, tmp_path / "no" / "folder").end_profiling() == ""


def test_a_bundle_s_profile_has_whole_calls(cli, in_tmp_path):
    Path("net.onnx").write_bytes(serialize(parse(LAYERS)))
    cli("compile", "net.onnx", "--dim", "n=300", "-o", "out")
    options = tencast.SessionOptions(enable_profiling=True, intra_op_num_threads=2)
    with pytest.warns(UserWarning, match="only whole calls"):
        session = tencast.InferenceSession("out", options)
    session.run(None, {"x": random(300, 256), "w": random(256, 256)})
    names = [event["name"] for event in read(session.end_profiling())]
    assert names == ["session_initialization", "model_run"]
