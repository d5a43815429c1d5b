"""State that `--alias` updates in place."""

import random

import numpy as np
import pytest

import tencast
from helpers.bundle_calls import BAD_CALL, BAD_DIMENSION, BAD_INDEX, OK, compile_bundle
from helpers.onnx_models import (
    assert_same,
    declare_output_types,
    make_model,
    parse,
    run_onnxruntime,
)
from helpers.small_models import sample, save

RANDOM_GRAPH_SEEDS = range(120)


COUNTER = """g (float[3] x, float[3] total) => (float[3] y, float[3] next_total) {
    next_total = Add(total, x)
    y = Mul(total, total)
}"""


def test_state_is_one_placeholder_and_needs_no_copy(cli):
    bundle = compile_bundle(cli, {"net": parse(COUNTER)}, "--alias", "next_total=total")
    assert [
        (s["name"], s["input"], s["output"], s["state"]) for s in bundle.symbols("placeholder")
    ] == [
        ("x", True, False, False),
        ("total", True, True, True),
        ("y", False, True, False),
    ]
    bundle["total"][:], bundle["x"][:] = 0, [1, 2, 3]
    for step in range(3):
        assert bundle.run() == OK
        assert bundle["y"].tolist() == [(step * x) ** 2 for x in (1, 2, 3)]
    assert bundle["total"].tolist() == [3, 6, 9]


def test_reset_clears_all_state_and_nothing_else(cli):
    bundle = compile_bundle(cli, {"net": parse(COUNTER)}, "--alias", "next_total=total")
    assert bundle.reset() == OK
    assert bundle["total"].tolist() == [0, 0, 0]
    assert np.count_nonzero(bundle.regions["placeholder"] == 0) == bundle["total"].nbytes
    assert bundle.library.net_reset(None) == BAD_CALL


def test_a_pointwise_update_needs_no_activation(cli):
    model = parse("g (float[999] x, float[999] s) => (float[999] t) { t = Add(s, x) }")
    bundle = compile_bundle(cli, {"net": model}, "--alias", "t=s")
    assert bundle.table["memory"]["activations"] == 0
    assert len(bundle.table["kernels"]) == 1


def test_patterns(cli):
    names = [f"{layer}.{half}" for layer in range(12) for half in ("key", "value")]
    feeds = {f"past.{name}": sample(2, seed=i) for i, name in enumerate(names)}
    nodes = " ".join(f'"present.{name}" = Neg("past.{name}")' for name in names)
    model = make_model(nodes, feeds, outputs=[f'float[2] "present.{name}"' for name in names])
    bundle = compile_bundle(cli, {"net": model}, "--alias", "present.*=past.*")
    assert [s["name"] for s in bundle.symbols("placeholder") if s["state"]] == list(feeds)
    for name, array in feeds.items():
        bundle[name][:] = array
    assert bundle.run() == OK
    assert_same([bundle[name] for name in feeds], [-array for array in feeds.values()])


def test_a_failed_call_leaves_state_alone(cli):
    model = parse("""g (float[4] s, float[4] t, int64[2] ids) => (float[4] s2, float[2] y) {
        axis = Constant<value_int = 0>()
        s2 = Add(s, s)
        sorted = CumSum(t, axis)
        y = Gather(sorted, ids)
    }""")
    bundle = compile_bundle(cli, {"net": model}, "--alias", "s2=s")
    bundle["s"][:], bundle["t"][:], bundle["ids"][:] = 1, 1, [0, 4]
    assert bundle.run() == BAD_INDEX
    assert bundle["s"].tolist() == [1] * 4
    bundle["ids"][1] = 3
    assert bundle.run() == OK
    assert (bundle["s"].tolist(), bundle["y"].tolist()) == ([2] * 4, [1, 4])


ATTENTION = """g (float[1,2,new,8] x, float[1,2,past,8] past_key, float[1,2,past,8] past_value)
    => (float[1,2,new,8] y, float[1,2,?,8] present_key, float[1,2,?,8] present_value) {
    key = Tanh(x)
    present_key = Concat<axis = 2>(past_key, key)
    present_value = Concat<axis = 2>(past_value, x)
    turned = Transpose<perm = [0, 1, 3, 2]>(present_key)
    scores = MatMul(key, turned)
    weights = Softmax(scores)
    y = MatMul(weights, present_value)
}"""
CACHE_FLAGS = ("--alias", "present_*=past_*", "--dim", "past=0..20", "--dim", "new=1..4")


def test_a_cache_grows_in_place_and_only_new_rows_are_written(cli):
    model = parse(ATTENTION)
    bundle = compile_bundle(cli, {"net": model}, *CACHE_FLAGS)
    assert bundle["past_key"].shape == (1, 2, 24, 8)
    feeds = dict.fromkeys(("past_key", "past_value"), sample(1, 2, 0, 8))
    past = 0
    for step, new in enumerate((4, 1, 1, 3, 4, 4, 3, 4)):
        feeds["x"] = sample(1, 2, new, 8, seed=step)
        bundle["x"].flat[: feeds["x"].size] = feeds["x"].flat
        assert bundle.run(past=past, new=new) == OK
        y, feeds["past_key"], feeds["past_value"] = run_onnxruntime(model, feeds)
        past += new
        assert_same([bundle["y"].flat[: y.size].reshape(y.shape)], [y], atol=1e-5)
        for name in ("past_key", "past_value"):
            assert_same([bundle[name][:, :, :past]], [feeds[name]])
            assert np.isnan(bundle[name][:, :, past:]).all()
    assert bundle.run(past=past, new=1) == BAD_DIMENSION
    # No activation is a copy of the cache.
    shapes = [symbol["shape"] for symbol in bundle.symbols("activation")]
    assert [shape for shape in shapes if shape[-1] == 8 and "past" in str(shape)] == []


def test_a_session_feeds_and_returns_dense_state(cli):
    model = parse(ATTENTION)
    compile_bundle(cli, {"net": model}, *CACHE_FLAGS)
    session = tencast.InferenceSession(cli.folder / "bundle0")
    feeds = {
        "x": sample(1, 2, 3, 8),
        "past_key": sample(1, 2, 5, 8),
        "past_value": sample(1, 2, 5, 8, seed=1),
    }
    kept = {name: array.copy() for name, array in feeds.items()}
    assert_same(session.run(None, feeds), run_onnxruntime(model, kept), atol=1e-5)
    assert_same(feeds.values(), kept.values())


@pytest.mark.parametrize(
    ("aliases", "message"),
    [
        (["z=total"], "no output matches; the outputs are 'y', 'next_total'"),
        (["y=z"], "there is no input 'z' for the output 'y'"),
        (["y=*"], "the input has a '*' that the output lacks"),
        (["y=x", "y=total"], "the output 'y' is already an alias of 'x'"),
        (["*=total"], "the outputs 'y' and 'next_total' would both be written to 'total'"),
    ],
)
def test_bad_aliases(cli, aliases, message):
    save(parse(COUNTER), cli.folder / "net.onnx")
    flags = [word for alias in aliases for word in ("--alias", alias)]
    assert message in cli("compile", "net.onnx", "-o", "out", *flags, status=1)
    assert not (cli.folder / "out").exists()


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("(int32[3] t) { t = Cast<to = 6>(s) }", "'t' (int32 [3]) cannot share an array"),
        (
            "(float[6] t) { t = Concat<axis = 0>(s, s) }",
            "if the state grows, give its length a range",
        ),
    ],
)
def test_an_output_that_does_not_fit_its_input(cli, graph, message):
    save(parse("g (float[3] s) => " + graph), cli.folder / "net.onnx")
    assert message in cli("compile", "net.onnx", "-o", "out", "--alias", "t=s", status=1)


# Each keeps the shape [rows, columns], for any number of rows.
STEPS = (
    "{0} = Add({1}, {2})",
    "{0} = Max({1}, {2})",
    "{0} = Tanh({1})",
    "{0} = Identity({1})",
    "{0} = Softmax<axis = 0>({1})",
    "{0} = Softmax<axis = 1>({1})",
    "{0} = CumSum({1}, axis)",
    "{0} = MatMul({1}, weights)",
    "{0}p = MatMul({1}, weights) {0} = Add({0}p, {2})",
    "{0}p = Gemm<transA = 1, alpha = 0.05>({1}, {2}) {0} = MatMul({1}, {0}p)",
    "{0} = Slice({1}, minus, first, zero, minus)",
    "{0}p = Slice({1}, one, last, one) {0}q = Slice({2}, zero, one, one)"
    " {0} = Concat<axis = 1>({0}p, {0}q)",
    "{0}p = Slice({1}, one, last, zero) {0}q = Slice({2}, zero, one, zero)"
    " {0} = Concat<axis = 0>({0}p, {0}q)",
    "{0}p = Slice({2}, minus, last, zero) {0} = ScatterND({1}, row, {0}p)",
    "{0}p = ReduceMean({1}, zero) {0} = Sub({2}, {0}p)",
    "{0} = If(flag) <then_branch = a () => ({0}a) {{ {0}a = Neg({1}) }},"
    " else_branch = b () => ({0}b) {{ {0}b = Identity({2}) }}>",
    '{0} = Loop(two, "", {1}) <body = a (int64 {0}i, bool {0}c, float[?,?] {0}v) => ({0}d, {0}w)'
    " {{ {0}d = Identity({0}c) {0}w = Sub({2}, {0}v) }}>",
)
GROWTH = (
    "{0} = Concat<axis = 0>({1}, {2})",
    "{0} = Concat<axis = 0>({2}, {1})",
    "{0}p = Concat<axis = 0>({1}, {2}) {0} = Slice({0}p, one, last, zero)",
)


def test_random_updates(cli, graph_seed):
    """States are swapped, shifted, grown and read late, and the model means the same as before."""
    rng = random.Random(graph_seed)
    rows, columns = rng.choice((2, 5, 33)), rng.choice((2, 16, 37))
    states = [f"s{i}" for i in range(rng.randint(1, 3))]
    grows = rng.random() < 0.4
    values, nodes = list(states), []
    for index in range(rng.randint(0, 6)):
        nodes.append(rng.choice(STEPS).format(f"v{index}", *rng.choices(values, k=2)))
        values.append(f"v{index}")
    for state in states:
        step = rng.choice(GROWTH) if grows else "{0} = Identity({1})"
        source = state if grows and rng.random() < 0.6 else rng.choice(values)
        nodes.append(step.format(f"next_{state}", source, "x"))
    late = rng.choice([f"next_{state}" for state in states] + values)
    nodes.append(rng.choice(STEPS).format("y", late, late))
    if grows:
        # The capacity then pads an axis that is not the outermost.
        nodes = [f"{state} = Transpose(t{state})" for state in states] + nodes
        nodes += [f"next_t{state} = Transpose(next_{state})" for state in states]
        states = [f"t{state}" for state in states]

    shape = (columns, rows) if grows else (rows, columns)
    feeds = {state: sample(*shape, seed=i) / 4 for i, state in enumerate(states)}
    feeds |= {"x": sample(2, columns), "flag": np.array(rng.random() < 0.5)}
    constants = {"weights": sample(columns, columns) / 16, "axis": 0, "two": 2, "row": [[1]]}
    constants |= {"zero": [0], "one": [1], "minus": [-1], "first": [-(2**63)], "last": [2**63 - 1]}
    outputs = rng.sample(["y", *(f"next_{state}" for state in states)], len(states) + 1)
    model = make_model(" ".join(nodes), feeds, constants, outputs)
    flags = ["--alias", "next_*=*"]
    if grows:
        flags += ["--dim", "rows=2..40"]
        for port in model.graph.input[: len(states)]:
            port.type.tensor_type.shape.dim[1].dim_param = "rows"
    declare_output_types(model, [feeds["x"]] * len(outputs))
    cli("compile", save(model, cli.folder / "net.onnx"), "-o", "out", *flags)
    actual = tencast.InferenceSession(cli.folder / "out").run(None, feeds)
    assert_same(actual, run_onnxruntime(model, feeds), rtol=1e-4, atol=1e-4)
