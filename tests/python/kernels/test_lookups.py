"""Sparse lookups: PyTorch's loop over bags, and bags of one length."""

import re

import numpy as np
import onnx
import pytest

import tencast
from helpers.embedding_bags import (
    ROWS,
    combine_bags,
    draw_indices,
    make_bag_feeds,
    make_bag_model,
    write_bag,
)
from helpers.onnx_models import (
    assert_same,
    ints,
    make_model,
    random,
    run_onnxruntime,
)


def run_reference(model, feeds):
    """ONNX Runtime needs the types of the outputs."""
    typed = onnx.ModelProto.FromString(model.SerializeToString())
    for output in typed.graph.output:
        if not output.type.tensor_type.elem_type:
            output.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return run_onnxruntime(typed, feeds)


@pytest.fixture
def list_kernels(cli, tmp_path):
    """Gives the kind of each kernel."""

    def run(model):
        onnx.save(model, tmp_path / "net.onnx")
        report = cli("inspect", "net.onnx")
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
def test_a_loop_over_bags_is_one_kernel(
    backend, list_kernels, mode, weighted, last, opset, width, free
):
    feeds = make_bag_feeds(weighted)
    nodes = write_bag(mode, weighted, last, opset)
    model = make_bag_model(nodes, feeds, {"t": random(ROWS, width)}, opset=opset, free=free)
    backend.check(model, feeds, run_reference(model, feeds), atol=1e-5)
    # Each fixed list has its length checked.
    assert list_kernels(model) == ["map"] * (0 if free else 1 + weighted + last) + ["lookup"]


@pytest.mark.parametrize("last", [False, True])
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_offsets_mean_what_a_slice_does(backend, last, dtype):
    limits = np.iinfo(dtype)
    feeds = make_bag_feeds(True, dtype)
    feeds["o"] = ints(5, 2, -4, -1, 100, -100, 7, limits.max, limits.min, 3, 3, -2, dtype=dtype)
    table = random(ROWS, 5)
    model = make_bag_model(write_bag("mean", True, last), feeds, {"t": table})
    backend.check(model, feeds, [combine_bags(table, **feeds, mode="mean", last=last)], atol=1e-5)


def test_a_bad_index_is_an_error_only_in_a_bag(backend):
    feeds = {"i": draw_indices(23), "o": ints(2, 9, 12)}
    table = random(ROWS, 4)
    model = make_bag_model(write_bag(last=True), feeds, {"t": table})
    feeds["i"][[0, 1, 12, 22]] = ROWS, -ROWS - 1, 2**40, -(2**63)
    feeds["i"][[2, 11]] = ROWS - 1, -ROWS
    backend.check(model, feeds, [combine_bags(table, **feeds, last=True)])
    for position, bad in [(2, ROWS), (8, -ROWS - 1), (9, 2**63 - 1), (11, -(2**63))]:
        indices = draw_indices(23)
        indices[position] = bad
        backend.check_refused(
            model, feeds | {"i": indices}, "Loop node 'y': an index is out of range"
        )


def test_no_bags_no_indices_and_nan(backend):
    table = random(ROWS, 4)
    table[3, 1] = np.nan
    for i, o in [(ints(1, 2), ints(0)), (ints(), ints(0, 0, 0)), (ints(3, 1, 2, 3), ints(0, 2, 4))]:
        feeds = {"i": i, "o": o}
        model = make_bag_model(write_bag("max", last=True), feeds, {"t": table})
        backend.check(model, feeds, [combine_bags(table, i, o, mode="max", last=True)], atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_table_that_is_an_input(backend, dtype):
    feeds = make_bag_feeds() | {"w": random(23, dtype=dtype), "t": random(ROWS, 157, dtype=dtype)}
    model = make_bag_model(write_bag(weighted=True), feeds, {}, free=True)
    expected = combine_bags(feeds["t"], feeds["i"], feeds["o"], feeds["w"])
    tolerance = 10 * np.finfo(dtype).resolution
    backend.check(model, feeds, [expected], tolerance, tolerance)


@pytest.mark.parametrize("where", ["outside", "inside"])
def test_a_shared_narrow_table_is_never_widened_in_memory(backend, compile_table, where):
    half = random(40000, 24, dtype=np.float16)
    feeds = {
        "i0": draw_indices(23, rows=40000),
        "i1": draw_indices(31, rows=40000),
        "o": ints(0, 4, 9),
    }
    nodes = re.sub(r"\bt[01]\b", "t", write_bag(suffix="0") + write_bag(suffix="1"))
    if where == "outside":
        nodes = "t = Cast <to = 1> (half)" + nodes
    else:
        cast = "narrow = Gather (half, held) rows = Cast <to = 1> (narrow)"
        nodes = nodes.replace("rows = Gather <axis = 0> (t, held)", cast)
    model = make_bag_model(nodes, feeds, {"half": half}, outputs=["y0", "y1"])
    table = half.astype(np.float32)
    backend.check(
        model, feeds, [combine_bags(table, feeds[i], feeds["o"]) for i in ("i0", "i1")], atol=1e-5
    )
    sizes = compile_table(model)["memory"]
    assert sizes["constants"] < half.nbytes + 1024
    assert sizes["activations"] < 1024


@pytest.mark.parametrize("free", [False, True])
def test_two_dimensional_indices(backend, list_kernels, free):
    nodes = """
        all = Constant <value = int64[1] {-1}> ()
        second = Constant <value = int64 {1}> ()
        extents = Shape (grid)
        size = ReduceProd <keepdims = 0> (extents)
        step = Gather <axis = 0> (extents, second)
        o = Range (first, size, step)
        i = Reshape (grid, all)"""
    feeds = {"grid": draw_indices(5, 7)}
    model = make_bag_model(nodes + write_bag(), feeds, {"t": random(ROWS, 9)}, free=free)
    backend.check(model, feeds, run_reference(model, feeds), atol=1e-5)
    assert list_kernels(model) == ["lookup"]


def test_several_tables_write_their_results_in_place(backend, list_kernels):
    nodes = "".join(write_bag(suffix=str(k)) for k in range(3))
    nodes += "r = Relu (y1) y = Concat <axis = 1> (y0, r, y2)"
    feeds = {f"i{k}": draw_indices(20 + k) for k in range(3)} | {"o": ints(0, 1, 8, 8)}
    tables = {f"t{k}": random(ROWS, 8 + k) for k in range(3)}
    model = make_bag_model(nodes, feeds, tables, free=True)
    backend.check(model, feeds, run_reference(model, feeds), atol=1e-5)
    assert list_kernels(model) == ["lookup"] * 3


def test_long_bags_are_accurate_and_threads_change_no_bit(compiled_backend, compile_table):
    table = 1 + random(20000, 40) / 100
    lengths = [100000, 0, 1024, 1025, *range(300)]
    feeds = {"i": draw_indices(sum(lengths), rows=20000), "o": np.cumsum([0, *lengths[:-1]])}
    model = make_bag_model(write_bag(), feeds, {"t": table}, free=True)
    one, several = (
        compiled_backend.open(model, threads=threads).run(None, feeds) for threads in (1, 3)
    )
    assert_same(one, [combine_bags(table, **feeds)], rtol=3e-6)
    np.testing.assert_array_equal(one, several)
    ranges = [f"--dim=n{len(feed)}=1..1000000" for feed in feeds.values()]
    assert compile_table(model, *ranges)["memory"]["activations"] <= 64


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
def test_a_lookup_among_other_nodes(backend, list_kernels, where):
    feeds = make_bag_feeds(weighted=True) | {"x": random(1), "q": random(ROWS, 37, dtype=np.int8)}
    constants = {"table": random(ROWS, ROWS), "three": 3, "scales": random(ROWS) / 100}
    model = make_bag_model(SURROUNDINGS[where], feeds, constants, outputs=["r"])
    backend.check(model, feeds, run_reference(model, feeds), atol=1e-5)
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
def test_a_near_miss_stays_a_loop(backend, list_kernels, miss):
    old, new = NEAR_MISSES[miss]
    nodes = write_bag("max", weighted=True, opset=18)
    assert old in nodes
    nodes = nodes.replace(old, new)
    if miss == "a step":
        nodes = nodes.replace("(w, from, to, zero)", "(w, from, to, zero, two)")
    feeds = make_bag_feeds(weighted=True) | {"o": ints(0, 3, 4, 15)}
    model = make_bag_model(nodes, feeds, {"t": random(ROWS, 4), "two": [2]}, opset=18)
    backend.check(model, feeds, run_reference(model, feeds))
    assert "lookup" not in list_kernels(model)


def test_too_few_offsets_or_weights(compile_table):
    feeds = make_bag_feeds(weighted=True)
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
    checks = str(compile_table(model, *ranges)["checks"])
    assert "more bags than offsets" in checks
    assert "the weights and the indices differ in length" in checks


# Bags of one length.


def make_fixed_bags(width, terms, reduction, free=False):
    nodes = f"rows = Gather (t, i) column = Unsqueeze (w, two) terms = {terms} y = {reduction}"
    feeds = {"i": draw_indices(12, 12), "w": random(12, 12)}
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
def test_bags_of_one_length_are_one_kernel(backend, list_kernels, width, terms, reduction, free):
    model, feeds = make_fixed_bags(width, terms, reduction, free)
    backend.check(model, feeds, run_reference(model, feeds), atol=1e-5)
    assert list_kernels(model) == ["lookup"]
    feeds["i"][-1, -1] = ROWS
    backend.check_refused(model, feeds, "Gather node 'rows': an index is out of range")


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
def test_other_reductions_of_gathered_rows(backend, list_kernels, terms, reduction):
    model, feeds = make_fixed_bags(5, terms, reduction)
    backend.check(model, feeds, run_reference(model, feeds), 1e-4, 1e-4)
    assert "lookup" not in list_kernels(model)


def test_gathered_rows_with_several_readers(backend):
    nodes = """
        narrow = Gather (t, i)
        rows = Cast <to = 1> (narrow)
        y = ReduceSum (rows, one)
        z = ReduceMax (rows, one)"""
    feeds = {"i": draw_indices(6, 4, dtype=np.int32)}
    constants = {"t": random(ROWS, 9, dtype=np.float16), "one": [1]}
    model = make_model(nodes, feeds, constants, outputs=["y", "z", "rows"])
    backend.check(model, feeds, run_reference(model, feeds), atol=1e-5)
    feeds["i"][0, 0] = -ROWS - 1
    backend.check_refused(model, feeds, "an index is out of range")
