"""Sparse lookups: bags of one length, PyTorch's loop over bags, and partial and padded inputs."""

import json
import re
import subprocess

import numpy as np
import onnx
import pytest

import tencast
from helpers.commands import Command
from helpers.embedding_bags import combine_bags, make_bag_model, write_bag
from helpers.onnx_models import (
    ENGINES,
    assert_same,
    make_model,
    random,
    run_compiled,
    run_onnxruntime,
)

ROWS = 50


def ints(*values, dtype=np.int64):
    return np.array(values, dtype)


def draw(*shape, rows=ROWS, dtype=np.int64):
    return np.random.default_rng(shape).integers(-rows, rows, shape).astype(dtype)


def make_feeds(weighted=False, dtype=np.int64):
    feeds = {"i": draw(23, dtype=dtype), "o": ints(0, 3, 3, 4, 15, 21, dtype=dtype)}
    return feeds | ({"w": random(23)} if weighted else {})


def check(model, feeds, expected, tolerance=1e-5):
    for run in ENGINES.values():
        assert_same(run(model, feeds), expected, tolerance, tolerance)


def run_reference(model, feeds):
    """ONNX Runtime needs the types of the outputs."""
    typed = onnx.ModelProto.FromString(model.SerializeToString())
    for output in typed.graph.output:
        if not output.type.tensor_type.elem_type:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return run_onnxruntime(typed, feeds)


@pytest.fixture
def compile_bundle(tencast_tool, tmp_path):
    """Gives the symbol table."""

    def run(model, *options):
        onnx.save(model, tmp_path / "net.onnx")
        Command(tencast_tool, tmp_path)("compile", "net.onnx", "-o", ".", *options)
        return json.loads((tmp_path / "net.json").read_text())

    return run


@pytest.fixture
def list_kernels(tencast_tool, tmp_path):
    """Gives the kind of each kernel."""

    def run(model):
        onnx.save(model, tmp_path / "net.onnx")
        report = Command(tencast_tool, tmp_path)("inspect", "net.onnx")
        return re.findall(r"^  net_([a-z]+)_\d+ ", report, re.MULTILINE)

    return run


# PyTorch's loop.


@pytest.mark.parametrize(
    ("mode", "weighted", "last", "opset", "width", "free"),
    [
        ("sum", False, False, 11, 1, False),
        ("sum", True, False, 13, 3, True),
        ("sum", True, True, 12, 16, False),
        ("sum", False, True, 20, 128, True),
        ("mean", False, False, 17, 17, True),
        ("mean", False, True, 18, 64, False),
        ("max", False, False, 18, 301, False),
        ("max", True, True, 11, 7, True),
    ],
)
def test_a_loop_over_bags_is_one_kernel(list_kernels, mode, weighted, last, opset, width, free):
    feeds = make_feeds(weighted)
    nodes = write_bag(mode, weighted, last, opset)
    model = make_bag_model(nodes, feeds, {"t": random(ROWS, width)}, opset=opset, free=free)
    check(model, feeds, run_reference(model, feeds))
    # Each fixed list has its length checked.
    assert list_kernels(model) == ["map"] * (0 if free else 1 + weighted + last) + ["lookup"]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_offsets_mean_what_a_slice_does(last, dtype):
    limits = np.iinfo(dtype)
    feeds = make_feeds(True, dtype)
    feeds["o"] = ints(5, 2, -4, -1, 100, -100, 7, limits.max, limits.min, 3, 3, -2, dtype=dtype)
    table = random(ROWS, 5)
    model = make_bag_model(write_bag("mean", True, last), feeds, {"t": table})
    check(model, feeds, [combine_bags(table, **feeds, mode="mean", last=last)])


@pytest.mark.parametrize("engine", ENGINES)
def test_a_bad_index_is_an_error_only_in_a_bag(engine):
    feeds = {"i": draw(23), "o": ints(2, 9, 12)}
    table = random(ROWS, 4)
    model = make_bag_model(write_bag(last=True), feeds, {"t": table})
    feeds["i"][[0, 1, 12, 22]] = ROWS, -ROWS - 1, 2**40, -(2**63)
    feeds["i"][[2, 11]] = ROWS - 1, -ROWS
    assert_same(ENGINES[engine](model, feeds), [combine_bags(table, **feeds, last=True)])
    for position, bad in [(2, ROWS), (8, -ROWS - 1), (9, 2**63 - 1), (11, -(2**63))]:
        indices = draw(23)
        indices[position] = bad
        with pytest.raises(Exception, match="Loop node 'y': an index is out of range"):
            ENGINES[engine](model, feeds | {"i": indices})


def test_no_bags_no_indices_and_nan():
    table = random(ROWS, 4)
    table[3, 1] = np.nan
    for i, o in [(ints(1, 2), ints(0)), (ints(), ints(0, 0, 0)), (ints(3, 1, 2, 3), ints(0, 2, 4))]:
        feeds = {"i": i, "o": o}
        model = make_bag_model(write_bag("max", last=True), feeds, {"t": table})
        check(model, feeds, [combine_bags(table, i, o, mode="max", last=True)])


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_table_that_is_an_input(dtype):
    feeds = make_feeds() | {"w": random(23, dtype=dtype), "t": random(ROWS, 157, dtype=dtype)}
    model = make_bag_model(write_bag(weighted=True), feeds, {}, free=True)
    expected = combine_bags(feeds["t"], feeds["i"], feeds["o"], feeds["w"])
    check(model, feeds, [expected], 10 * np.finfo(dtype).resolution)


@pytest.mark.parametrize("where", ["outside", "inside"])
def test_a_shared_narrow_table_is_never_widened_in_memory(compile_bundle, where):
    half = random(40000, 24, dtype=np.float16)
    feeds = {"i0": draw(23, rows=40000), "i1": draw(31, rows=40000), "o": ints(0, 4, 9)}
    nodes = re.sub(r"\bt[01]\b", "t", write_bag(suffix="0") + write_bag(suffix="1"))
    if where == "outside":
        nodes = "t = Cast <to = 1> (half)" + nodes
    else:
        cast = "narrow = Gather (half, held) rows = Cast <to = 1> (narrow)"
        nodes = nodes.replace("rows = Gather <axis = 0> (t, held)", cast)
    model = make_bag_model(nodes, feeds, {"half": half}, outputs=["y0", "y1"])
    table = half.astype(np.float32)
    check(model, feeds, [combine_bags(table, feeds[i], feeds["o"]) for i in ("i0", "i1")])
    sizes = compile_bundle(model)["memory"]
    assert sizes["constants"] < half.nbytes + 1024
    assert sizes["activations"] < 1024


@pytest.mark.parametrize("free", [False, True])
def test_two_dimensional_indices(list_kernels, free):
    nodes = """
        all = Constant <value = int64[1] {-1}> ()
        second = Constant <value = int64 {1}> ()
        extents = Shape (grid)
        size = ReduceProd <keepdims = 0> (extents)
        step = Gather <axis = 0> (extents, second)
        o = Range (first, size, step)
        i = Reshape (grid, all)"""
    feeds = {"grid": draw(5, 7)}
    model = make_bag_model(nodes + write_bag(), feeds, {"t": random(ROWS, 9)}, free=free)
    check(model, feeds, run_reference(model, feeds))
    assert list_kernels(model) == ["lookup"]


def test_several_tables_write_their_results_in_place(list_kernels):
    nodes = "".join(write_bag(suffix=str(k)) for k in range(3))
    nodes += "r = Relu (y1) y = Concat <axis = 1> (y0, r, y2)"
    feeds = {f"i{k}": draw(20 + k) for k in range(3)} | {"o": ints(0, 1, 8, 8)}
    tables = {f"t{k}": random(ROWS, 8 + k) for k in range(3)}
    model = make_bag_model(nodes, feeds, tables, free=True)
    check(model, feeds, run_reference(model, feeds))
    assert list_kernels(model) == ["lookup"] * 3


def test_long_bags_are_accurate_and_threads_change_no_bit(compile_bundle):
    table = 1 + random(20000, 40) / 100
    lengths = [100000, 0, 1024, 1025, *range(300)]
    feeds = {"i": draw(sum(lengths), rows=20000), "o": np.cumsum([0, *lengths[:-1]])}
    model = make_bag_model(write_bag(), feeds, {"t": table}, free=True)
    one, several = (
        tencast.InferenceSession(model.SerializeToString(), threads=threads).run(None, feeds)
        for threads in (1, 3)
    )
    assert_same(one, [combine_bags(table, **feeds)], rtol=3e-6)
    np.testing.assert_array_equal(one, several)
    ranges = [f"--dim=n{len(feed)}=1..1000000" for feed in feeds.values()]
    assert compile_bundle(model, *ranges)["memory"]["activations"] <= 64


BAG = write_bag(weighted=True, last=True)
SURROUNDINGS = {
    "in a branch": f"""t = Identity (table) pick = Less (x, x) r = If (pick) <
        then_branch = a () => (z) {{ z = Neg (table) }}, else_branch = b () => (y) {{ {BAG} }}>""",
    "in a loop": f"""t = Identity (table) r = Loop (three, yes) <
        body = a (int64 k, bool g) => (h, z) {{
        h = Identity (g) {BAG} factor = Cast <to = 1> (k) z = Mul (y, factor) }}>""",
    "for its shape alone": f"t = Identity (table) {BAG} s = Shape (y) r = Cast <to = 1> (s)",
    "between transposes": f"t = Transpose (table) {BAG} r = Transpose (y)",
    "on a quantised table": f"t = DequantizeLinear <axis = 0> (q, scales) {BAG} r = Mul (y, x)",
}


@pytest.mark.parametrize("where", SURROUNDINGS)
def test_a_lookup_among_other_nodes(list_kernels, where):
    feeds = make_feeds(weighted=True) | {"x": random(1), "q": random(ROWS, 37, dtype=np.int8)}
    constants = {"table": random(ROWS, ROWS), "three": 3, "scales": random(ROWS) / 100}
    model = make_bag_model(SURROUNDINGS[where], feeds, constants, outputs=["r"])
    check(model, feeds, run_reference(model, feeds))
    assert "lookup" in list_kernels(model)


NEAR_MISSES = {
    "a step": ("(i, from, to, zero)", "(i, from, to, zero, two)"),
    "other bounds for the weights": ("(w, from, to, zero)", "(w, zero, one, zero)"),
    "a fixed start": ("(bounds, bag)", "(bounds, first)"),
    "a kept axis": ("keepdims = 0", "keepdims = 1"),
    "a minimum": ("ReduceMax", "ReduceMin"),
    "a sum for the product": ("Mul (", "Add ("),
    "a table that changes": (
        "rows = Gather <axis = 0> (t,",
        "shift = Cast <to = 1> (bag) moved = Add (t, shift) rows = Gather <axis = 0> (moved,",
    ),
    "an early end": ("Cast <to = 9> (yes)", "Cast <to = 9> (first)"),
    "an end that the data decide": ("Cast <to = 9> (yes)", "Equal (start, first)"),
}


@pytest.mark.parametrize("miss", NEAR_MISSES)
def test_a_near_miss_stays_a_loop(list_kernels, miss):
    old, new = NEAR_MISSES[miss]
    nodes = write_bag("max", weighted=True, opset=18)
    assert old in nodes
    nodes = nodes.replace(old, new)
    if miss == "a step":
        nodes = nodes.replace("(w, from, to, zero)", "(w, from, to, zero, two)")
    feeds = make_feeds(weighted=True) | {"o": ints(0, 3, 4, 15)}
    model = make_bag_model(nodes, feeds, {"t": random(ROWS, 4), "two": [2]}, opset=18)
    assert_same(run_compiled(model, feeds), run_reference(model, feeds))
    assert "lookup" not in list_kernels(model)


def test_too_few_offsets_or_weights(compile_bundle):
    feeds = make_feeds(weighted=True)
    nodes = write_bag(weighted=True).replace("Loop (count,", "Loop (six,")
    model = make_bag_model(nodes, feeds, {"t": random(ROWS, 4), "six": 6}, free=True)
    model.graph.input[2].type.tensor_type.shape.dim[0].dim_param = "weights"
    session = tencast.InferenceSession(model.SerializeToString())
    assert_same(session.run(None, feeds), run_reference(model, feeds), atol=1e-5)
    with pytest.raises(Exception, match="out of range"):
        session.run(None, feeds | {"o": ints(0, 1)})
    # The JIT compiles the loop for such lengths. A bundle refuses them.
    longer = feeds | {"w": random(30)}
    assert_same(session.run(None, longer), run_reference(model, longer), atol=1e-5)
    ranges = [f"--dim={name}=1..99" for name in ("n23", "n6", "weights")]
    checks = str(compile_bundle(model, *ranges)["checks"])
    assert "more bags than offsets" in checks
    assert "the weights and the indices differ in length" in checks


# Bags of one length.


def make_fixed_bags(width, terms, reduction, free=False):
    nodes = f"rows = Gather (t, i) column = Unsqueeze (w, two) terms = {terms} y = {reduction}"
    feeds = {"i": draw(12, 12), "w": random(12, 12)}
    constants = {"t": random(ROWS, width), "half": np.float32(0.5), "both": [1, 0]}
    constants |= {"zero": [0], "one": [1], "two": [2]}
    return make_model(nodes, feeds, constants, free=free), feeds


@pytest.mark.parametrize(
    ("width", "terms", "reduction", "free"),
    [
        (1, "Mul (rows, column)", "ReduceSum <keepdims = 0> (terms, one)", False),
        (3, "Mul (column, rows)", "ReduceMean <keepdims = 0> (terms, one)", True),
        (16, "Identity (rows)", "ReduceMean (terms, both)", True),
        (17, "Mul (column, rows)", "ReduceSum (terms, one)", False),
        (64, "Mul (rows, half)", "ReduceMax <keepdims = 0> (terms, one)", False),
        (128, "Mul (rows, column)", "ReduceSum <keepdims = 0> (terms, one)", True),
    ],
)
def test_bags_of_one_length_are_one_kernel(list_kernels, width, terms, reduction, free):
    model, feeds = make_fixed_bags(width, terms, reduction, free)
    check(model, feeds, run_reference(model, feeds))
    assert list_kernels(model) == ["lookup"]
    feeds["i"][-1, -1] = ROWS
    for run in ENGINES.values():
        with pytest.raises(Exception, match="Gather node 'rows': an index is out of range"):
            run(model, feeds)


@pytest.mark.parametrize(
    ("terms", "reduction"),
    [
        ("Mul (rows, rows)", "ReduceSum (terms, one)"),
        ("Add (rows, column)", "ReduceSum (terms, one)"),
        ("Mul (rows, column)", "ReduceSum (terms, two)"),
        ("Mul (rows, column)", "ReduceSum (terms, zero)"),
        ("Mul (rows, column)", "ReduceSum (terms)"),
        ("Transpose <perm = [1, 0, 2]> (rows)", "ReduceSum (terms, one)"),
    ],
)
def test_other_reductions_of_gathered_rows(list_kernels, terms, reduction):
    model, feeds = make_fixed_bags(5, terms, reduction)
    check(model, feeds, run_reference(model, feeds), 1e-4)
    assert "lookup" not in list_kernels(model)


def test_gathered_rows_with_several_readers():
    nodes = """
        narrow = Gather (t, i)
        rows = Cast <to = 1> (narrow)
        y = ReduceSum (rows, one)
        z = ReduceMax (rows, one)"""
    feeds = {"i": draw(6, 4, dtype=np.int32)}
    constants = {"t": random(ROWS, 9, dtype=np.float16), "one": [1]}
    model = make_model(nodes, feeds, constants, outputs=["y", "z", "rows"])
    check(model, feeds, run_reference(model, feeds))
    feeds["i"][0, 0] = -ROWS - 1
    with pytest.raises(Exception, match="an index is out of range"):
        run_compiled(model, feeds)


# Partial and padded inputs.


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
def test_only_what_lookups_alone_use_may_be_shorter(compile_bundle, last, more, expected):
    nodes = write_bag(weighted=True, last=last) + more
    outputs = ["y", "z"] if more else ["y"]
    model = make_bag_model(nodes, make_feeds(True), {"t": random(ROWS, 4)}, outputs=outputs)
    lengths = get_lengths(compile_bundle(model))
    assert {name: kind for name, kind in lengths.items() if kind != "whole"} == expected


@pytest.mark.parametrize("last", [False, True])
def test_shorter_arrays_from_python(last):
    feeds = make_feeds(weighted=True)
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


def test_nothing_past_a_length_is_read(compile_bundle, c_compiler, tmp_path):
    table = random(30000, 35)  # Large enough to be prefetched.
    i, w = np.arange(64) * 997 % 30000, np.arange(64, dtype=np.float32) % 5
    feeds = {"i": i, "o": np.arange(9), "w": w}
    compile_bundle(make_bag_model(write_bag(weighted=True, last=True), feeds, {"t": table}))
    (tmp_path / "main.c").write_text(GUARDED_PROGRAM)
    subprocess.run([c_compiler, "main.c", "net.o"], cwd=tmp_path, check=True)
    printed = subprocess.check_output(["./a.out"], cwd=tmp_path)
    expected = [
        combine_bags(table, i[:count], 9 * np.minimum(range(9), last), w[:count], last=True)
        for count in range(65)
        for last in range(9)
    ]
    assert_same(np.frombuffer(printed, np.float32).reshape(-1, 8, 35), expected, atol=1e-5)
