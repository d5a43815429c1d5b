"""Bundles whose sizes come from data: the bounds that they ask for, and the sizes they report."""

import json
import subprocess

import numpy as np
import onnx
import pytest

import tencast
from helpers.onnx_models import assert_same, ints, parse, random
from helpers.small_models import LAST_EIGHT

pytestmark = pytest.mark.usefixtures("in_tmp_path")

COUNTER = """g (int64 n, float[2,len] x) => (float[2,len] y, int64[m] counted)
  <int64 zero = {0}, int64 one = {1}> { [count] counted = Range(zero, n, one)  y = Neg(x) }"""


PROGRAM = """
#include "model.h"
#include <stdio.h>
#define REGION(name, size) static char name[size + 1] __attribute__((aligned(TENCAST_ALIGNMENT)))
REGION(weights, MODEL_CONSTANTS_SIZE);
REGION(activations, MODEL_ACTIVATIONS_SIZE);
int main(void) {
  static float x[MODEL_INPUT_X_ELEMENTS], y[MODEL_OUTPUT_Y_ELEMENTS];
  int64_t n, counted[MODEL_OUTPUT_COUNTED_ELEMENTS], dims[] = {3};
  int64_t shapes[MODEL_SHAPES_COUNT], needed;
  void *placeholders[] = {&n, x, y, counted};
  tencast_call call = {.size = sizeof call, .constants = weights, .activations = activations,
                       .placeholders = placeholders, .dims = dims, .output_shapes = shapes,
                       .needed_size = &needed};
  if (fread(weights, 1, sizeof weights, fopen("model.weights.bin", "rb")) != MODEL_CONSTANTS_SIZE)
    return 1;
  n = 11;
  if (model_run(&call) != TENCAST_TOO_LARGE)
    return 2;
  n = 10;
  if (model_run(&call) != TENCAST_OK)
    return 3;
  int64_t length = shapes[MODEL_OUTPUT_COUNTED_SHAPE];
  printf("%d %d %d %d", (int)needed, (int)shapes[MODEL_OUTPUT_Y_SHAPE + 1], (int)length,
         (int)counted[length - 1]);
  return 0;
}
"""


def test_a_bundle_takes_a_bound_and_reports_sizes(cli, c_compiler, tmp_path):
    onnx.save(parse(COUNTER), "model.onnx")
    command = ["compile", "model.onnx", "-o", ".", "--dim", "len=1..8"]
    assert "pass --dim count:length=0..MAX" in cli(*command, status=1)
    assert not (tmp_path / "model.h").exists()
    cli(*command, "--dim", "count:length=0..10")
    table = json.loads((tmp_path / "model.json").read_text())
    assert table["computed_dims"] == [{"name": "count:length", "min": 0, "max": 10}]

    (tmp_path / "main.c").write_text(PROGRAM)
    subprocess.run([c_compiler, "-std=c99", "main.c", "model.o"], check=True)
    assert subprocess.check_output(["./a.out"], text=True) == "11 3 10 9"

    session = tencast.InferenceSession("model.json")
    assert_same(session.run(["counted"], {"n": np.array(4), "x": random(2, 1)}), [ints(0, 1, 2, 3)])
    with pytest.raises(tencast.Error, match="past its bound of 10: this run needs at least 12"):
        session.run(None, {"n": np.array(12), "x": random(2, 1)})


def test_a_bundle_bounds_what_a_loop_grows_by_itself(cli):
    model = """g (float[n] x) => (float[m] y) <int64 trips = {5}> {
      y = Loop(trips, , x) <body = b (i, go, v) => (go, w) { w = Concat<axis=0>(v, x) }> }"""
    onnx.save(parse(model), "model.onnx")
    cli("compile", "model.onnx", "-o", "out", "--dim", "n=1..4")
    session = tencast.InferenceSession("out")
    assert_same(session.run(None, {"x": random(4)}), [np.tile(random(4), 6)])


def test_a_bundle_assumes_nothing_that_its_range_breaks(cli):
    onnx.save(parse(LAST_EIGHT), "model.onnx")
    cli("compile", "model.onnx", "-o", "out", "--dim", "n=1..20")
    session = tencast.InferenceSession("out")
    for n in range(1, 21):
        expected = [random(n)[n - 8 :], ints(int((n - 8) / 3))]
        assert_same(session.run(None, {"x": random(n)}), expected)


def test_a_bundle_asks_for_the_value_of_an_axis(cli):
    model = "g (float[2,3] x, int64[1] a) => (float[] y) { y = ReduceSum(x, a) }"
    onnx.save(parse(model), "model.onnx")
    assert "pass --const a=VALUE" in cli("compile", "model.onnx", "-o", "out", status=1)
