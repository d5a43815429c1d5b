"""Variables last between calls, in sessions and in bundles, and loops do not copy their stacks."""

import json
import subprocess
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tencast
from helpers.bundle_calls import OK, Bundle
from helpers.tflite import Graph, Reference, Tensor, build
from helpers.tflite_stateful_cases import CASES, add_scan, handle, initialize

X = {"x": np.array([1, 2], np.float32)}


def make_totals(first=(10.0, 20.0)):
    """`add` adds its input to a total, and `scale` multiplies its own by that."""
    add, scale = Graph("add"), Graph("scale")
    for g, name in [(add, "ADD"), (scale, "MUL")]:
        initialize(g, total=first)
        total = g.op("READ_VARIABLE", [handle(g, "total")], Tensor(shape=[2]))
        g.output(**{g.name: g.op(name, [total, g.input("x", [2])])})
    add.op("ASSIGN_VARIABLE", [handle(add, "total"), add.outputs[0]], [])
    return build(signatures={"add": add, "scale": scale})


def run(session):
    return session.run(None, X)[0].tolist()


def test_a_session_hides_keeps_and_resets_them():
    session = tencast.InferenceSession(make_totals(), entry="add")
    assert [port.name for port in session.get_inputs() + session.get_outputs()] == ["x", "add"]
    assert [run(session), run(session)] == [[11, 22], [12, 24]]
    with pytest.raises(tencast.Error, match="shape"):
        session.run(None, {"x": np.zeros(3, np.float32)})
    assert run(session) == [13, 26]
    session.reset_variables()
    assert run(session) == [11, 22]


def test_signatures_share_them_only_when_asked():
    add, scale = (tencast.InferenceSession(make_totals(), entry=name) for name in ("add", "scale"))
    run(add)
    assert run(scale) == [10, 40]
    scale.share_variables(add)
    assert run(scale) == [11, 44]
    scale.reset_variables()
    assert run(add) == [11, 22]


def test_calls_at_once_lose_no_update():
    session = tencast.InferenceSession(make_totals((0.0, 0.0)), entry="add", threads=1)
    with ThreadPoolExecutor(4) as pool:
        totals = list(pool.map(lambda _: run(session)[0], range(400)))
    assert sorted(totals) == list(range(1, 401))


def test_a_bundles_signatures_share_them_as_state(cli):
    (cli.folder / "net.tflite").write_bytes(make_totals())
    cli("compile", "net.tflite", "-o", "out", "--shared")
    bundle = Bundle(cli.folder / "out")
    for _ in range(2):
        assert bundle.reset() == OK
        bundle["x"][:] = X["x"]
        for entry, expected in [("scale", [10, 40]), ("add", [11, 22]), ("scale", [11, 44])]:
            assert bundle.run(entry) == OK
            assert bundle[entry].tolist() == expected
    session = tencast.InferenceSession(cli.folder / "out", entry="add")
    assert [run(session), run(session)] == [[11, 22], [12, 24]]


def test_two_files_in_a_bundle_do_not_share_them(cli):
    for name in "ab":
        (cli.folder / f"{name}.tflite").write_bytes(CASES["history_float32"].make()[0])
    cli("compile", "a.tflite", "b.tflite", "-o", "out", "--shared")
    bundle = Bundle(cli.folder / "out")
    assert bundle.reset() == OK
    for entry in "ab":
        assert bundle.run(entry) == OK
        assert bundle["y0"][:4].ravel().tolist() == list(range(8))


CALLER = """#include "net.hpp"
int main() {
  net_model model;
  for (int step = 0; step < 4; ++step) {
    if (step == 3)
      model.reset();
    model.arg_x(0, 0) = model.arg_x(0, 1) = int8_t(step % 3);
    model.run();
    for (int i = 0; i < 10; ++i)
      std::printf("%d ", model.result_y0_data()[i]);
  }
}"""


def test_the_class_keeps_a_ring_that_starts_at_the_zero_point(cli):
    data = CASES["history_int8"].make()[0]
    (cli.folder / "net.tflite").write_bytes(data)
    (cli.folder / "main.cpp").write_text(CALLER)
    cli("compile", "net.tflite", "-o", ".", "--embed-weights")
    assert "#define NET_WINDOW_COUNT 1" in (cli.folder / "net.h").read_text()
    subprocess.check_call(["c++", "-std=c++17", "main.cpp", "net.o", "-o", "main"], cwd=cli.folder)
    printed = list(map(int, subprocess.check_output([cli.folder / "main"]).split()))
    reference = Reference(data, optimized=True)
    windows = [reference.run({"x": np.full([1, 2], step, np.int8)})["y0"] for step in range(3)]
    assert printed == np.ravel([*windows, windows[0]]).tolist()


def test_a_variable_cannot_change_its_shape():
    g = Graph()
    initialize(g, total=[1.0])
    g.op("ASSIGN_VARIABLE", [handle(g, "total"), g.input("x", [2])], [])
    with pytest.raises(
        tencast.Error, match=r"variable 'total' has the shape \[2\], but needs \[1\]"
    ):
        tencast.InferenceSession(build(g.output(g.op("NEG", g.inputs))))


def test_a_tensor_array_is_written_in_place(cli):
    g = Graph()
    g.output(add_scan(g, g.input("x", [1000, 3]), g.constant(1000), lambda body, i, n: i)[2])
    (cli.folder / "net.tflite").write_bytes(build(g, infer_shapes=False))
    assert json.loads(cli("inspect", "net.tflite", "--json"))["memory"]["activations"] < 1000


def test_a_session_on_a_gpu_keeps_them(simulator):
    session = tencast.InferenceSession(make_totals(), entry="add", device="cuda")
    assert [run(session), run(session)] == [[11, 22], [12, 24]]
