"""Models with the nodes that torch.onnx.export(dynamo=False) writes for an EmbeddingBag."""

import numpy as np

from helpers.onnx_models import ints, make_model, random

ROWS = 50  # of the usual table
REDUCTIONS = {"sum": "ReduceSum", "mean": "ReduceMean", "max": "ReduceMax"}
CONSTANTS = """
    yes = Constant <value = bool {1}> ()
    first = Constant <value = int64 {0}> ()
    zero = Constant <value = int64[1] {0}> ()
    one = Constant <value = int64[1] {1}> ()
    far = Constant <value = int64[1] {9223372036854775807}> ()
"""


def write_bag(mode="sum", weighted=False, last=False, opset=17, suffix="", offsets="o"):
    """The nodes from the table `t`, the indices `i`, the offsets and the weights `w` to `y`.

    `last` is include_last_offset. All names but that of the offsets end in `suffix`.
    """

    def unsqueeze(name, axis):
        if opset < 13:
            return f"Unsqueeze <axes = [{axis}]> ({name})"
        return f"Unsqueeze ({name}, {['zero', 'one'][axis]})"

    bounds = offsets if last else "bounds@"
    closing = f"""
        shape@ = Shape (i@)
        length@ = Gather <axis = 0> (shape@, first)
        closing@ = {unsqueeze("length@", 0)}
        wide@ = Cast <to = 7> ({offsets})
        bounds@ = Concat <axis = 0> (wide@, closing@)"""
    weighting = f"""
        some = Slice (w@, from, to, zero)
        column = {unsqueeze("some", 1)}
        scaled = Mul (rows, column)"""
    terms = "scaled" if weighted else "rows"
    if opset < (13 if mode == "sum" else 18):
        reduction = f"<axes = [0], keepdims = 0> ({terms})"
    else:
        reduction = f"<keepdims = 0> ({terms}, axis)"
    return f"""
        {"" if last else closing}
        ends@ = Slice ({bounds}, one, far, zero, one)
        extent@ = Shape (ends@)
        count@ = Gather <axis = 0> (extent@, first)
        y@ = Loop (count@, yes) <body = body (int64 bag, bool go) => (bool again, total) {{
            start = Gather <axis = 0> ({bounds}, bag)
            end = Gather <axis = 0> (ends@, bag)
            from = {unsqueeze("start", 0)}
            to = {unsqueeze("end", 0)}
            held = Slice (i@, from, to, zero)
            rows = Gather <axis = 0> (t@, held)
            {weighting if weighted else ""}
            axis = Constant <value = int64[1] {{0}}> ()
            total = {REDUCTIONS[mode]} {reduction}
            again = Cast <to = 9> (yes)
        }}>""".replace("@", suffix)


def make_bag_model(nodes, feeds, constants, **options):
    return make_model(CONSTANTS + nodes, feeds, constants, **options)


def combine_bags(table, i, o, w=None, mode="sum", last=False):
    """What the model gives, in float64. Python's slices and indices mean what ONNX's do."""
    bounds = [*map(int, o), *([] if last else [len(i)])]
    result = np.full((len(bounds) - 1, table.shape[1]), -np.inf if mode == "max" else 0.0)
    for bag, span in enumerate(map(slice, bounds, bounds[1:])):
        rows = table[i[span]].astype(float) * (1 if w is None else w[span, None])
        if len(rows):
            result[bag] = getattr(rows, mode)(axis=0)
    return result.astype(table.dtype)


def draw_indices(*shape, rows=ROWS, dtype=np.int64):
    return np.random.default_rng(shape).integers(-rows, rows, shape).astype(dtype)


def make_bag_feeds(weighted=False, dtype=np.int64):
    feeds = {"i": draw_indices(23, dtype=dtype), "o": ints(0, 3, 3, 4, 15, 21, dtype=dtype)}
    return feeds | ({"w": random(23)} if weighted else {})
