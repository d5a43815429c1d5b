"""Strings, maps, sequences and optionals in the commands' files, and in bundles."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import tencast
from helpers.onnx_models import floats, random, run_onnxruntime
from helpers.port_forms import (
    ADD_IF_GIVEN,
    CLASSIFIER,
    CLASSIFIER_FEEDS,
    SCALE_EACH,
    assert_same_values,
    parse_with_ml,
)

pytestmark = pytest.mark.usefixtures("in_tmp_path")

SCALE = np.array(3, np.float32)
RAGGED = {"xs[0]": random(2, 3), "xs[1]": random(1, 4), "scale": SCALE}
CALLER = r"""
#include "net.h"
#include <stdio.h>
static _Alignas(TENCAST_ALIGNMENT) char activations[NET_ACTIVATIONS_SIZE + 1];
static _Alignas(TENCAST_ALIGNMENT) char ports[NET_PLACEHOLDERS_SIZE];
static const char *const strings[NET_STRING_COUNT] = NET_STRINGS;
static const char *const keys[NET_OUTPUT_CHANCES_DIM1] = NET_OUTPUT_CHANCES_KEYS;
int main(void) {
  void *placeholders[NET_PLACEHOLDER_COUNT];
  net_place(placeholders, ports);
  tencast_call call = {.size = sizeof call, .placeholders = placeholders};
  call.activations = activations;
  for (int32_t colour = 0; colour < NET_STRING_COUNT; ++colour) {
    *(int32_t *)placeholders[NET_INPUT_COLOUR_INDEX] = colour;
    if (net_run(&call) != TENCAST_OK)
      return 1;
    const float *chances = placeholders[NET_OUTPUT_CHANCES_INDEX];
    const int32_t *label = placeholders[NET_OUTPUT_LABEL_INDEX];
    for (int i = 0; i < 3; ++i)
      if (chances[i] > 0.9f)
        printf("%s %s %s\n", strings[colour], strings[*label], keys[i]);
  }
  return 0;
}"""


def save(text, arrays=None):
    onnx.save(parse_with_ml(text), "net.onnx")
    np.savez("in.npz", **arrays or {})


def test_run_reads_and_writes_strings(cli):
    save(CLASSIFIER, CLASSIFIER_FEEDS)
    text = cli("run", "net.onnx", "--input", "in.npz", "-o", "out.npz")
    label, chances = run_onnxruntime(parse_with_ml(CLASSIFIER), CLASSIFIER_FEEDS)
    assert 'label: string [4] "oak" "ash" "oak" "elm"\n' in text
    with np.load("out.npz") as out:
        assert out["label"].tolist() == label.tolist()
        keys = out["chances.keys"].tolist()
        np.testing.assert_allclose(out["chances"], [[c[k] for k in keys] for c in chances], 1e-5)
    np.save("numbers.npy", np.zeros((4, 1), np.int32))
    flags = "--input", "x=in.npz", "--input", "colour=numbers.npy"
    assert "int32, but strings are expected" in cli("run", "net.onnx", *flags, status=1)


@pytest.mark.parametrize("dtype", ["<U3", ">U5", "S4"])
def test_files_of_strings(cli, dtype):
    strings = np.array([["a", "bcd", ""], ["e", "a", "f"]])
    fed = np.asfortranarray(strings.astype(dtype))
    save("g (string[2,3] x) => (y) { y = Identity(x) }", {"x": fed})
    cli("run", "net.onnx", "--input", "in.npz", "-o", "y.npy")
    assert np.load("y.npy").tolist() == strings.tolist()


def test_run_takes_a_map_in_any_order(cli):
    text = "g (map(int64, float) x) => (float[1,?] y) { y = ai.onnx.ml.CastMap(x) }"
    save(text, {"x": floats(1, 2, 3), "x.keys": np.array([9, -4, 2])})
    assert cli("run", "net.onnx", "--input", "in.npz") == "y: float32 [1, 3] 2 3 1\n"


def test_run_leaves_out_an_empty_optional(cli):
    save(ADD_IF_GIVEN, {"x": floats(1, 2)})
    assert cli("run", "net.onnx", "--input", "in.npz") == "y: float32 [2] -1 -2\n"


@pytest.mark.parametrize(
    ("text", "arrays", "name", "wrong"),
    [
        (CLASSIFIER, CLASSIFIER_FEEDS, "label", np.array(["oak"] * 4)),
        (SCALE_EACH, RAGGED, "ys[1]", random(1, 4)),
    ],
    ids=["classifier", "sequence"],
)
def test_the_debugging_commands(cli, tencast_tool, text, arrays, name, wrong):
    save(text, arrays)
    flags = "net.onnx", "--input", "in.npz"
    cli("run", *flags, "-o", "out.npz")
    cli("check", *flags, "--expected", "out.npz")
    np.savez("wrong.npz", **{name: wrong})
    command = [tencast_tool, "check", *flags, "--expected", "wrong.npz"]
    assert (
        "the expectation is wrong" in subprocess.run(command, capture_output=True).stdout.decode()
    )
    assert json.loads(cli("profile", *flags, "--runs", "1", "--json"))["kernels"]
    assert json.loads(cli("bench", *flags, "--runs", "1", "--json"))["runs"] == 1


def test_reduce_keeps_the_strings_that_it_is_given(cli, tencast_tool):
    save(CLASSIFIER, CLASSIFIER_FEEDS)
    onnx.shape_inference.infer_shapes_path("net.onnx")
    command = [tencast_tool, "reduce", "net.onnx", "--input", "in.npz", "-o", "small.onnx"]
    subprocess.run([*command, "--test", "grep -qa Equal"], check=True, capture_output=True)
    assert [node.op_type for node in onnx.load("small.onnx").graph.node] == ["Equal"]
    with np.load(next(cli.folder.glob("small*.npz"))) as inputs:
        assert inputs["colour"].tolist() == CLASSIFIER_FEEDS["colour"].tolist()


def test_inspect_says_what_tensors_stand_for(cli):
    save(CLASSIFIER)
    assert "int32 [n, 1], indices of strings" in cli("inspect", "net.onnx")
    save("g (seq(float[]) xs) => (seq(float[]) ys) { ys = Identity(xs) }")
    assert "a sequence's tensors, where 'ys.layout' says" in cli("inspect", "net.onnx")


def test_a_classifier_runs_from_c(cli, c_compiler):
    save(CLASSIFIER)
    cli("compile", "net.onnx", "-o", ".", "--dim", "n=1", "--embed-weights")
    (cli.folder / "main.c").write_text(CALLER)
    subprocess.run([c_compiler, "-Wall", "-Werror", "main.c", "net.o", "-o", "main"], check=True)
    lines = subprocess.check_output("./main").decode().splitlines()
    assert lines == ["red oak oak", 'gr"ün ash ash', "blue elm elm"]


def test_a_session_on_a_classifier_bundle(compile_table):
    model = parse_with_ml(CLASSIFIER)
    table = compile_table(model, "--dim", "n=1..8")
    assert table["format_version"] == 1
    assert table["outputs"][1]["form"]["keys"] == ["oak", "ash", "elm"]
    session = tencast.InferenceSession("net.json")
    assert session.get_outputs()[1].type == "seq(map(string,tensor(float)))"
    assert_same_values(
        session.run(None, CLASSIFIER_FEEDS), run_onnxruntime(model, CLASSIFIER_FEEDS)
    )


def test_a_bundle_takes_a_sequence_as_a_stack(cli):
    save(SCALE_EACH)
    flags = "compile", "net.onnx", "-o", ".", "--dim", "h=2", "--dim", "w=1..4"
    assert "input 'xs' is a sequence, which a bundle takes only as a" in cli(*flags, status=1)
    cli(*flags, "--dim", "xs:0=0..4")
    session = tencast.InferenceSession("net.json")
    for xs in [random(2, 3), -random(2, 3)], []:
        assert_same_values(session.run(None, {"xs": xs, "scale": SCALE}), [[3 * x for x in xs]])
    with pytest.raises(tencast.Error, match="its tensors must be of one shape"):
        session.run(None, {"xs": [random(2, 3), random(2, 1)], "scale": SCALE})


def test_a_bundle_needs_an_optional_input(tencast_tool):
    save(ADD_IF_GIVEN)
    command = [tencast_tool, "compile", "net.onnx", "-o", ".", "--dim", "n=2"]
    warning = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    assert "input 'bias' is optional, but a bundle always needs its element" in warning
    session, x = tencast.InferenceSession("net.json"), floats(1, 2)
    assert_same_values(session.run(None, {"x": x, "bias": x}), [2 * x, x])
    with pytest.raises(tencast.Error, match="a bundle takes an optional only with an element"):
        session.run(None, {"x": x})
