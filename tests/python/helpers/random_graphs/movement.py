"""Steps that only move elements."""

import numpy as np

from .builder import derive, is_fixed, product, require, smallest

TO_THE_END = 2**63 - 1


def replace(shape, axis, *extents):
    return (*shape[:axis], *extents, *shape[axis + 1 :])


def permute(g, x, order):
    return g.node("Transpose", [x], [x.shape[axis] for axis in order], perm=order)


def transpose(g, x):
    require(x.rank > 1)
    return permute(g, x, g.random.sample(range(x.rank), x.rank))


def reshape_to(g, x, shape):
    """Takes free extents from the shape of `x` as exporters do, and leaves at most one to infer."""
    pieces, inferred = [], 0
    for axis, extent in enumerate(shape):
        if is_fixed(extent):
            pieces.append(extent)
        elif x.shape[axis : axis + 1] == (extent,) and g.chance(0.5):
            pieces.append(0)
        elif extent in x.shape:
            whole = g.node("Shape", [x], [x.rank], np.int64)
            index = g.integers([x.shape.index(extent)])
            pieces.append(g.node("Gather", [whole, index], [1], np.int64))
        else:
            pieces.append(-1)
            inferred += 1
    require(inferred <= 1)
    if all(isinstance(piece, int) for piece in pieces):
        return g.node("Reshape", [x, g.integers(pieces)], shape)
    parts = [g.integers([piece]) if isinstance(piece, int) else piece for piece in pieces]
    return g.node("Reshape", [x, g.node("Concat", parts, [len(parts)], np.int64, axis=0)], shape)


def factorise(g, extent):
    require(is_fixed(extent))
    factor = g.pick(*([n for n in range(2, extent) if extent % n == 0] or [1]))
    return factor, extent // factor


def reshape(g, x):
    """Merges a run of axes, splits an axis, or both."""
    first = g.axis(x)
    end = g.random.randint(first + 1, x.rank)
    merged = product(x.shape[first:end])
    middle = factorise(g, merged) if end == first + 1 or g.chance(0.4) else (merged,)
    return reshape_to(g, x, (*x.shape[:first], *middle, *x.shape[end:]))


def shuffle_channels(g, x):
    require(x.rank > 2)
    groups = reshape_to(g, x, replace(x.shape, 1, *factorise(g, x.shape[1])))
    return reshape_to(g, permute(g, groups, [0, 2, 1, *range(3, groups.rank)]), x.shape)


def flatten(g, x):
    axis = g.axis(x)
    return g.node("Flatten", [x], [product(x.shape[:axis]), product(x.shape[axis:])], axis=axis)


def squeeze(g, x):
    axis = g.axis(x)
    if x.shape[axis] == 1:
        return g.node("Squeeze", [x, g.integers([axis])], replace(x.shape, axis))
    return g.node("Unsqueeze", [x, g.integers([axis])], replace(x.shape, axis, 1, x.shape[axis]))


def expand(g, x):
    axis = g.axis(x)
    require(x.shape[axis] == 1)
    count = g.extent(20)
    target = g.integers(replace((1,) * x.rank, axis, count))
    return g.node("Expand", [x, target], replace(x.shape, axis, count))


def slice_(g, x):
    require(x.rank > 0)
    shape, rows = x.shape, []
    for axis in g.random.sample(range(x.rank), g.random.randint(1, min(x.rank, 3))):
        size = smallest(shape[axis])
        low = g.pick(0, 1, g.random.randrange(size), -g.random.randint(1, size))
        high = g.pick(TO_THE_END, TO_THE_END, -1, g.random.randint(1, size))
        step = g.pick(1, 1, 1, 2, 3, -1, -2)
        bounds = (low, high, step) if step > 0 else (high, g.pick(low, -TO_THE_END), step)
        # ONNX Runtime reads this end as "the whole axis" even when stepping backwards.
        require(bounds[1] != TO_THE_END or step > 0)
        extent = derive(lambda n, bounds=bounds: len(range(n)[slice(*bounds)]), shape[axis])
        shape = replace(shape, axis, extent)
        rows.append((*bounds[:2], g.spell(axis, x.rank), step))
    return g.node("Slice", [x, *map(g.integers, zip(*rows, strict=True))], shape)


def pad(g, x):
    require(x.rank > 0)
    mode = g.pick("constant", "constant", "constant", "reflect", "edge")
    first = g.pick(0, 2) if x.rank > 2 else 0
    amounts = (0, 0, 1, 1, 2, 3, -1) if mode == "constant" else (0, 0, 1, 2)
    pads = [[g.pick(*amounts) if axis >= first else 0 for axis in range(x.rank)] for _ in "ab"]
    shape = []
    for extent, before, after in zip(x.shape, *pads, strict=True):
        require(smallest(extent) + min(before, 0) + min(after, 0) > 0)
        require(mode != "reflect" or smallest(extent) > max(before, after))
        shape.append(derive(lambda n, added=before + after: n + added, extent))
    fill = g.constant(g.pick(0, -1.5)) if mode == "constant" and g.chance(0.5) else None
    return g.node("Pad", [x, g.integers(pads[0] + pads[1]), fill], shape, mode=mode)


def concat(g, x):
    axis = g.axis(x)
    rest = replace(x.shape, axis)
    earlier = [v for v in g.results if v.rank == x.rank and replace(v.shape, axis) == rest]
    parts = [x]
    for _ in range(g.pick(1, 1, 2, 4)):
        fresh = replace(x.shape, axis, g.extent(33))
        parts.append(g.pick(*earlier) if g.chance(0.6) else g.operand(fresh))
    g.random.shuffle(parts)
    total = derive(lambda *sizes: sum(sizes), *(part.shape[axis] for part in parts))
    return g.node("Concat", parts, replace(x.shape, axis, total), axis=g.spell(axis, x.rank))


def split(g, x):
    axis = g.axis(x)
    size, count = x.shape[axis], g.pick(2, 2, 3)
    require(is_fixed(size) and size >= count)
    if size % count == 0 and g.chance(0.6):
        lengths, operand = [size // count] * count, None
    else:
        lengths = np.diff([0, *sorted(g.random.sample(range(1, size), count - 1)), size]).tolist()
        operand = g.integers(lengths)
    *others, last = g.node_with_outputs(
        "Split",
        [x, operand],
        [replace(x.shape, axis, length) for length in lengths],
        axis=g.spell(axis, x.rank),
        num_outputs=count if operand is None and g.opset >= 18 else None,
    )
    g.results += others
    return last


def indices(g, shape, size):
    """Constant or run-time indices, from either end, into an axis of at least `size`."""
    dtype = g.pick(np.int64, np.int64, np.int32)
    if all(map(is_fixed, shape)) and g.chance(0.5):
        return g.constant(g.numbers.integers(-size, size, shape), dtype)
    return g.input(shape, dtype, lambda extents: g.numbers.integers(-size, size, extents))


def gather(g, x):
    axis = g.axis(x)
    shape = [g.extent(17) for _ in range(g.pick(0, 1, 1, 2))]
    operands = [x, indices(g, shape, smallest(x.shape[axis]))]
    return g.node("Gather", operands, replace(x.shape, axis, *shape), axis=g.spell(axis, x.rank))


def add_embedding(g, x):
    require(x.rank > 1 and is_fixed(x.shape[-1]))
    rows = g.extent(70)
    table = g.weights((rows, x.shape[-1]))
    return g.node("Add", [g.node("Gather", [table, indices(g, x.shape[:-1], rows)], x.shape), x])


STEPS = {
    transpose: 5,
    reshape: 4,
    shuffle_channels: 1,
    flatten: 0.5,
    squeeze: 1,
    expand: 2,
    slice_: 4,
    pad: 3,
    concat: 3,
    split: 2,
    gather: 2,
    add_embedding: 1,
}
