"""What earlier releases wrote still opens. tests/released has a folder for each release."""

import json
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import tencast
from helpers.onnx_models import assert_same, floats, run_onnxruntime
from helpers.small_models import sample
from tencast.mlgo._policy_file import read_trained_on, read_weights

RELEASES = sorted(path.parent for path in Path(__file__).parents[2].glob("released/*/tencast.h"))

pytestmark = pytest.mark.skipif(platform.machine() != "x86_64", reason="the files hold x86-64 code")


@pytest.fixture(autouse=True, params=RELEASES, ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """Each test runs in a copy of the release's folder."""
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run_model(name, feeds):
    return run_onnxruntime(f"models/{name}.onnx", feeds)


def compile_again(cli, name):
    """Today's bundle takes the place of the release's."""
    cli("compile", *shlex.split(Path(f"{name}.flags").read_text()), "-o", name)


BAGS = {"indices": np.array([3, 9, 0, 3]), "offsets": np.array([0, 1, 4, 4])}
STEP = {"row": sample(1, 2), "past": sample(3, 2, seed=1), "total": sample(1, 2, seed=2)}


@pytest.mark.parametrize(
    ("bundle", "entry", "feeds"),
    [
        ("net", "layers", {"x": sample(7, 8)}),
        ("net", "step", STEP),
        ("net", "find", {"values": floats(0, 2, 0, 0, 5, 1)}),
        ("bags/bags.json", "", {**BAGS, "indices": np.array([3, 9, 0, 3, 1, 1])}),
    ],
)
def test_a_bundle_runs_in_a_session_and_from_the_command(cli, bundle, entry, feeds):
    expected = run_model(entry or "bags", feeds)
    session = tencast.InferenceSession(bundle, entry=entry, threads=2)
    assert_same(session.run(None, feeds), expected)

    np.savez("in.npz", **feeds)
    cli("run", bundle, "--input=in.npz", "-o", "out.npz", *([f"--entry={entry}"] if entry else []))
    outputs = np.load("out.npz")
    assert_same([outputs[port.name] for port in session.get_outputs()], expected)


def test_a_bundle_still_checks_its_inputs():
    with pytest.raises(tencast.Error, match=r"rows.*4096"):
        tencast.InferenceSession("net", entry="layers").run(None, {"x": sample(4097, 8)})
    with pytest.raises(tencast.Error, match="out of range"):
        tencast.InferenceSession("bags").run(None, {**BAGS, "indices": np.array([3, 10, 0, 3])})


@pytest.mark.parametrize("name", ["net", "bags"])
def test_inspect_reads_the_whole_symbol_table(cli, name):
    table = json.loads(Path(name, f"{name}.json").read_text())
    del table["hashes"]
    shown = json.loads(cli("inspect", name, "--json"))
    assert {key: shown[key] for key in table} == table
    assert "x86-64" in cli("inspect", name)


PROGRAM = r"""
#define _POSIX_C_SOURCE 200112L
#include "bags/bags.h"
#include "net/net.h"
#include "tencast_pool.h"
#include <assert.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A bundle that reads past the call's size finds wild pointers there. */
static struct { tencast_call call; unsigned char beyond[256]; } memory;
static tencast_call *const call = &memory.call;
static int32_t most_tasks;

static void count_tasks(void *pool, tencast_task task, void *data, int32_t count) {
  most_tasks = count > most_tasks ? count : most_tasks;
  tencast_pool_parallel_for(pool, task, data, count);
}

static void *allocate(size_t size) {
  void *result;
  assert(!posix_memalign(&result, TENCAST_ALIGNMENT, size + 1));
  return memset(result, 0xFF, size);
}

static void *read_file(const char *path, void *data, size_t size) {
  FILE *file = fopen(path, "rb");
  assert(file && fread(data, 1, size, file) == size && !fclose(file));
  return data;
}

static void print(const void *values, int count) {
  for (int i = 0; i < count; ++i)
    printf("%g ", ((const float *)values)[i]);
  puts("");
}

static void run_net(void) {
  void *arrays[NET_PLACEHOLDER_COUNT];
  int64_t dim = NET_LAYERS_DIM_ROWS_MAX + 1, shapes[NET_FIND_SHAPES_COUNT];
  call->constants =
      read_file("net/net.weights.bin", allocate(NET_CONSTANTS_SIZE), NET_CONSTANTS_SIZE);
  assert(net_check(call->constants, NET_CONSTANTS_SIZE) == TENCAST_OK);
  net_place(arrays, allocate(NET_PLACEHOLDERS_SIZE));
  call->activations = allocate(NET_ACTIVATIONS_SIZE);
  call->placeholders = arrays;
  call->dims = &dim;

  assert(net_layers_run(call) == TENCAST_BAD_DIMENSION);
  dim = 4000;
  read_file("x.bin", arrays[NET_LAYERS_INPUT_X_INDEX], dim * 8 * sizeof(float));
  assert(net_layers_run(call) == TENCAST_OK && most_tasks > 1);
  print(arrays[NET_LAYERS_OUTPUT_Y_INDEX], dim * 5);

  assert(net_reset(call) == TENCAST_OK);
  for (dim = 0; dim < 3; ++dim) {
    memcpy(arrays[NET_STEP_INPUT_ROW_INDEX], (float[]){dim + 1, -dim}, NET_STEP_INPUT_ROW_SIZE);
    assert(net_step_run(call) == TENCAST_OK);
  }
  print(arrays[NET_STEP_OUTPUT_PRESENT_INDEX], 6);
  print(arrays[NET_STEP_OUTPUT_NEXT_TOTAL_INDEX], 2);

  memcpy(arrays[NET_FIND_INPUT_VALUES_INDEX], (float[6]){0, 2, 0, 7}, NET_FIND_INPUT_VALUES_SIZE);
  call->output_shapes = shapes;
  assert(net_find_run(call) == TENCAST_OK && shapes[NET_FIND_OUTPUT_PLACES_SHAPE + 1] == 2);
  assert(!memcmp(arrays[NET_FIND_OUTPUT_PLACES_INDEX], (int64_t[]){1, 3}, 2 * sizeof(int64_t)));
  call->output_shapes = NULL;
}

/* The last bag has a bad index, so the call succeeds only if it heeds `lengths`. */
static void run_bags(void) {
  int64_t indices[] = {3, 9, 0, 3, 99, 99}, offsets[] = {0, 1, 4, 5};
  int64_t lengths[BAGS_PLACEHOLDER_COUNT] = {4, 3};
  float sums[BAGS_OUTPUT_SUMS_ELEMENTS];
  call->activations = allocate(BAGS_ACTIVATIONS_SIZE);
  call->placeholders = (void *[]){indices, offsets, sums};
  assert(bags_check(NULL, 0) == TENCAST_OK && bags_run(call) == TENCAST_BAD_INDEX);
  call->lengths = lengths;
  assert(bags_run(call) == TENCAST_OK);
  print(sums, BAGS_OUTPUT_SUMS_ELEMENTS);
}

int main(void) {
  memset(memory.beyond, 0xFF, sizeof memory.beyond);
  call->size = sizeof *call;
  call->pool = tencast_pool_create(3);
  call->parallel_for = count_tasks;
  run_net();
  run_bags();
  return 0;
}
"""


@pytest.mark.parametrize(
    ("bundles", "call"), [("released", "released"), ("released", "today"), ("today", "released")]
)
def test_c_programs_may_mix_releases(cli, run_c, repository, bundles, call):
    """The first copy of the ABI's header decides the size of `tencast_call`. The pool is new."""
    if bundles == "today":
        for name in "net", "bags":
            compile_again(cli, name)
    runtime = repository / "runtime"
    header = runtime / "tencast.h" if call == "today" else "tencast.h"
    x = sample(4000, 8)
    x.tofile("x.bin")
    program = PROGRAM.replace('#include "bags/', f'#include "{header}"\n#include "bags/')
    others = [f"-I{runtime}", runtime / "tencast_pool.c", "net/net.o", "bags/bags.o", "-pthread"]
    y, present, total, sums = (
        floats(*line.split()) for line in run_c(program, *others).splitlines()
    )
    assert_same([y.reshape(-1, 5)], run_model("layers", {"x": x}))
    assert (present.tolist(), total.tolist()) == ([1, 0, 2, -1, 3, -2], [6, -3])
    whole = {**BAGS, "indices": np.resize(BAGS["indices"], 6)}
    assert_same([sums.reshape(3, 4)], run_model("bags", whole))


def test_a_profile_quantizes_as_it_did(cli):
    feeds = dict(np.load("samples.npz"))
    (exact,), released = run_model("layers", feeds), np.load("int8.npy")
    cli(
        "run", "models/layers.onnx", "--quantize=profile.json", "--input=samples.npz", "-o", "y.npy"
    )
    session = tencast.InferenceSession("models/layers.onnx", quantize="profile.json")
    for y in np.load("y.npy"), *session.run(None, feeds):
        assert np.linalg.norm(y - released) < 0.2 * np.linalg.norm(exact - released)


def test_a_policy_advises_tencast_and_clang(cli, c_compiler):
    session = tencast.InferenceSession("models/layers.onnx", policy="run/policy.onnx")
    feeds = {"x": sample(7, 8)}
    assert_same(session.run(None, feeds), run_model("layers", feeds))

    flags = cli("mlgo", "flags", "--arch=x86-64", "--for=compile", "--policy=run/policy.onnx")
    module = ["-O2", "-Wno-override-module", "-S", "-o-", "corpus/unseen/mix.o.bc"]
    assert "mix:" in subprocess.check_output([c_compiler, *shlex.split(flags), *module], text=True)


def run_step(tencast_tool, *arguments, status=0):
    result = subprocess.run([tencast_tool, "mlgo", *arguments], capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    return result


def test_a_policy_is_evaluated_on_a_corpus(tencast_tool):
    options = "--policy=run/policy.onnx", "--jobs=1", "--json"
    report = json.loads(run_step(tencast_tool, "evaluate", "corpus", *options).stdout)
    assert (list(report["groups"]), report["all"]["functions"]) == (["unseen"], 1)
    assert report["skipped"] == {}


def test_a_training_goes_on(tencast_tool):
    policy, curve = Path("run/policy.onnx"), Path("run/curve.csv")
    weights, rows = read_weights(policy.read_bytes()), curve.read_text().splitlines()
    refusal = run_step(tencast_tool, "vocab", "-o", "run", "--hold-out=trained", status=1)
    assert "was started with hold-out ['unseen']" in refusal.stderr

    progress = run_step(tencast_tool, "train", "-o", "run", "--iterations=2", "--jobs=1").stderr
    assert "resuming after iteration 1" in progress
    assert not any(word in progress for word in ("tracing", "cloning", "skipped")), progress
    *earlier, last = curve.read_text().splitlines()
    assert earlier == rows
    assert float(last.split(",")[3]) > 0  # Episodes.
    assert read_trained_on(policy.read_bytes()) == ["trained"]
    # Training changes only the last few weights.
    assert np.mean(read_weights(policy.read_bytes()) == weights) > 0.8
