"""Inputs of lookups that a caller may give shorter than they are declared."""

import subprocess

import numpy as np
import pytest

import tencast
from helpers.embedding_bags import ROWS, combine_bags, make_bag_feeds, make_bag_model, write_bag
from helpers.onnx_models import (
    assert_same,
    random,
)


def get_lengths(symbols):
    return {one["name"]: one["length"] for one in symbols["inputs"] if "length" in one}


BOTH = {"i": "partial", "w": "partial"}


@pytest.mark.parametrize(
    ("last", "more", "expected"),
    [
        (False, "", BOTH),
        (True, "", BOTH | {"o": "padded"}),
        (True, "z = Neg (o)", BOTH),
        (True, "z = Neg (w)", {"o": "padded"}),
        (True, "z = Size (i)", {"o": "padded"}),
        (False, "z = Shape (w)", {}),
        (False, "z = Neg (bounds)", {}),
        (False, "z = ConstantOfShape (closing)", {}),
    ],
)
def test_only_what_lookups_alone_use_may_be_shorter(compile_table, last, more, expected):
    nodes = write_bag(weighted=True, last=last) + more
    outputs = ["y", "z"] if more else ["y"]
    model = make_bag_model(nodes, make_bag_feeds(True), {"t": random(ROWS, 4)}, outputs=outputs)
    lengths = get_lengths(compile_table(model))
    assert {name: kind for name, kind in lengths.items() if kind != "whole"} == expected


@pytest.mark.parametrize("last", [False, True])
def test_shorter_arrays_from_python(last):
    feeds = make_bag_feeds(weighted=True)
    feeds["o"][2] = -3
    table = random(ROWS, 6)
    model = make_bag_model(write_bag("mean", True, last), feeds, {"t": table})
    session = tencast.InferenceSession(model.SerializeToString())
    for length, offsets in [(23, 6), (17, 4), (5, 3), (0, 1)]:
        short = {"i": feeds["i"][:length], "w": feeds["w"][:length], "o": feeds["o"]}
        given = feeds["o"][: offsets if last else None]
        padded = np.pad(given, (0, 6 - len(given)), "edge")
        expected = combine_bags(table, **short | {"o": padded}, mode="mean", last=last)
        assert_same(session.run(None, short | {"o": given}), [expected])
    with pytest.raises(Exception, match="'w' must be as long as 'i'"):
        session.run(None, feeds | {"w": random(22)})


GUARDED_PROGRAM = r"""
#define _DEFAULT_SOURCE
#include "net.h"
#include <stdio.h>
#include <sys/mman.h>

/* Memory that ends where a page begins that may not be touched. */
static void *guard(size_t bytes) {
  size_t room = (bytes / 65536 + 1) * 65536;
  char *pages = mmap(0, room + 65536, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  mprotect(pages + room, 65536, PROT_NONE);
  return pages + room - bytes;
}

static void *constants;
static float y[NET_OUTPUT_Y_ELEMENTS];

static int run(int64_t count, int64_t weight_count, int64_t offset_count) {
  int64_t held = count < 0 ? 0 : count, lengths[4] = {0};
  int64_t *i = guard(8 * held), *o = guard(8 * offset_count);
  float *w = guard(4 * weight_count);
  void *placeholders[4];
  tencast_call call = {.size = sizeof call, .constants = constants, .lengths = lengths,
                       .activations = guard(NET_ACTIVATIONS_SIZE), .placeholders = placeholders};
  for (int k = 0; k < held; ++k)
    i[k] = k * 997 % 30000;
  for (int k = 0; k < weight_count; ++k)
    w[k] = k % 5;
  for (int k = 0; k < offset_count; ++k)
    o[k] = 9 * k;
  placeholders[NET_INPUT_I_INDEX] = i, lengths[NET_INPUT_I_INDEX] = count;
  placeholders[NET_INPUT_W_INDEX] = w, lengths[NET_INPUT_W_INDEX] = weight_count;
  placeholders[NET_INPUT_O_INDEX] = o, lengths[NET_INPUT_O_INDEX] = offset_count;
  placeholders[NET_OUTPUT_Y_INDEX] = y;
  return net_run(&call);
}

int main(void) {
  constants = guard(NET_CONSTANTS_SIZE);
  if (!fread(constants, NET_CONSTANTS_SIZE, 1, fopen("net.weights.bin", "rb")))
    return 1;
  if (run(-1, 0, 9) != TENCAST_BAD_DIMENSION || run(65, 65, 9) != TENCAST_BAD_DIMENSION ||
      run(9, 8, 9) != TENCAST_BAD_DIMENSION || run(8, 9, 9) != TENCAST_BAD_DIMENSION ||
      run(9, 9, 0) != TENCAST_BAD_DIMENSION || run(9, 9, 10) != TENCAST_BAD_DIMENSION)
    return 2;
  for (int count = 0; count <= 64; ++count)
    for (int offset_count = 1; offset_count <= 9; ++offset_count) {
      if (run(count, count, offset_count) != TENCAST_OK)
        return 3;
      fwrite(y, sizeof y, 1, stdout);
    }
  return 0;
}
"""


def test_nothing_past_a_length_is_read(compile_table, c_compiler, tmp_path):
    table = random(30000, 35)  # Large enough to be prefetched.
    i, w = np.arange(64) * 997 % 30000, np.arange(64, dtype=np.float32) % 5
    feeds = {"i": i, "o": np.arange(9), "w": w}
    compile_table(make_bag_model(write_bag(weighted=True, last=True), feeds, {"t": table}))
    (tmp_path / "main.c").write_text(GUARDED_PROGRAM)
    subprocess.run([c_compiler, "main.c", "net.o"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path)
    expected = [
        combine_bags(table, i[:count], 9 * np.minimum(range(9), last), w[:count], last=True)
        for count in range(65)
        for last in range(9)
    ]
    assert_same(np.frombuffer(printed, np.float32).reshape(-1, 8, 35), expected, atol=1e-5)
