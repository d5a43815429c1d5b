"""Several models or shapes in one bundle."""

import numpy as np
import pytest

import tencast
from helpers.bundle_calls import OK, compile_bundle
from helpers.onnx_models import assert_same, parse
from helpers.small_models import Network, sample, save


def test_shapes_of_one_model_share_weights_activations_and_placeholders(cli):
    network = Network(rows="rows", hidden=300)
    models = {"net": network.model}
    alone = compile_bundle(cli, models, "--dim", "rows=40").table["memory"]
    entries = ("--entry", "one", "--dim", "rows=1", "--entry", "many", "--dim", "rows=40")
    bundle = compile_bundle(cli, models, *entries, "--entry", "any", "--dim", "rows=1..9")
    for region in ("constants", "placeholders", "activations"):
        assert bundle.table["memory"][region] == alone[region]
    assert [s["name"] for s in bundle.symbols("placeholder")] == ["x", "y"]
    for entry, rows in (("one", 1), ("many", 40), ("any", 7)):
        x = bundle["x"][:rows] = sample(rows, 8)
        assert bundle.run(entry, rows=rows) == OK
        assert_same([bundle["y"][:rows]], [network(x)])


def test_constants_are_shared_by_content_and_not_by_name(cli):
    first, same, other = Network(), Network(), Network(seed=2)
    same.model.graph.initializer[0].name = same.model.graph.node[0].input[1] = "renamed"
    alone = compile_bundle(cli, {"first": first.model}).table["memory"]["constants"]
    bundle = compile_bundle(cli, {"first": first.model, "same": same.model, "other": other.model})
    assert bundle.table["memory"]["constants"] == 2 * alone
    x = bundle["x"][:] = sample(3, 8)
    for entry, network in (("first", first), ("other", other), ("same", same)):
        assert bundle.run(entry) == OK
        assert_same([bundle["y"]], [network(x)])


STAGES = {
    "encode": parse("g (float[2] unused, float[2] x) => (float[2] code) { code = Add(x, x) }"),
    "decode": parse("g (float[2] code, float[2] bias) => (float[2] y) { y = Sub(code, bias) }"),
}


def test_a_placeholder_is_classed_over_all_entry_points(cli):
    bundle = compile_bundle(cli, STAGES)
    laid_out = sorted(bundle.symbols("placeholder"), key=lambda symbol: symbol["offset"])
    assert [(s["name"], s["input"], s["output"], s["offset"]) for s in laid_out] == [
        ("x", True, False, 0),
        ("bias", True, False, 64),
        ("code", True, True, 128),
        ("y", False, True, 192),
        ("unused", False, False, 256),
    ]
    bundle["x"][:], bundle["bias"][:] = [1, 2], [10, 20]
    assert (bundle.run("encode"), bundle.run("decode")) == (OK, OK)
    assert bundle["y"].tolist() == [-8, -16]


def test_a_prompt_and_its_steps_share_a_cache(cli):
    models = {
        "prompt": parse("g (float[2,n] x) => (float[2,n] present) { present = Neg(x) }"),
        "step": parse("""g (float[2,1] token, float[2,n] past) => (float[2,?] present) {
            present = Concat<axis = 1>(past, token) }"""),
    }
    bundle = compile_bundle(cli, models, "--dim", "n=1..5", "--alias", "present=past")
    bundle["x"].flat[:4], bundle["token"][:] = [1, 2, 3, 4], 9
    assert (bundle.run("prompt", n=2), bundle.run("step", n=2)) == (OK, OK)
    assert bundle["past"].shape == (2, 6)
    assert bundle["past"][:, :3].tolist() == [[-1, -2, 9], [-3, -4, 9]]


def test_an_aliased_output_still_feeds_the_input_of_its_name(cli):
    models = {
        "head": parse("g (float[2] t) => (float[2] y) { y = Neg(t) }"),
        "step": parse("g (float[2] x, float[2] s) => (float[2] t) { t = Add(s, x) }"),
    }
    bundle = compile_bundle(cli, models, "--alias", "t=s")
    bundle["x"][:] = [1, 2]
    assert [bundle.reset(), *map(bundle.run, ("step", "step", "head"))] == [OK] * 4
    assert bundle["y"].tolist() == [-2, -4]

    save(
        parse("g (float[2] s, float[2] t) => (float[2] y) { y = Add(s, t) }"), cli.folder / "b.onnx"
    )
    error = cli("compile", "step.onnx", "b.onnx", "-o", "out", "--alias", "t=s", status=1)
    assert "makes the inputs 's' and 't' of one entry point the same array" in error


def test_sessions_and_commands_choose_an_entry_point(cli):
    compile_bundle(cli, STAGES)
    x = sample(2)
    session = tencast.InferenceSession(cli.folder / "bundle0", entry="decode")
    assert_same(session.run(None, {"code": x, "bias": -x}), [2 * x])
    np.savez(cli.folder / "in.npz", x=x, unused=x)
    cli("run", "bundle0", "--entry", "encode", "--input", "in.npz", "-o", "code.npy")
    assert_same([np.load(cli.folder / "code.npy")], [2 * x])
    assert "choose one of 'encode', 'decode'" in cli("bench", "bundle0", status=1)
    with pytest.raises(tencast.Error, match="no entry point 'other'"):
        tencast.InferenceSession(cli.folder / "bundle0", entry="other")
    assert "encode_decode, for" in cli("inspect", "bundle0")


def test_entry_points_name_their_models(cli):
    for stem, model in STAGES.items():
        save(model, cli.folder / f"{stem}.onnx")
    entries = ("--entry", "up=encode.onnx", "--entry", "down=decode.onnx")
    bundle = compile_bundle(cli, {}, "--name", "codec", *entries)
    assert [e["function"] for e in bundle.table["entries"]] == ["codec_up_run", "codec_down_run"]


def test_errors_name_the_entry_point(cli):
    save(Network(rows="rows").model, cli.folder / "net.onnx")
    compile_with = (
        "compile",
        "net.onnx",
        "-o",
        "out",
        "--entry",
        "a",
        "--dim",
        "rows=1",
        "--entry",
    )
    assert "entry point 'b': input 'x' has the free" in cli(*compile_with, "b", status=1)
    assert "two entry points would be called 'A'" in cli(*compile_with, "A", status=1)
    assert not (cli.folder / "out").exists()
