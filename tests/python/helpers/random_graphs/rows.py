"""Steps that sum over axes: reductions, normalisations and matrix products."""

from .builder import is_fixed, largest, product, require, smallest
from .elementwise import broadcast_shape
from .movement import factorise, permute, replace, reshape_to

# A shorter row is too often nearly constant, and normalising it magnifies rounding errors.
MIN_NORMALISED_LENGTH = 4


def reduce_over(g, op, x, axes, keep=True):
    shape = [1 if i in axes else e for i, e in enumerate(x.shape) if keep or i not in axes]
    spelled = [g.spell(axis, x.rank) for axis in axes]
    if len(axes) == x.rank and g.chance(0.5):
        return g.node(op, [x], shape, keepdims=int(keep))
    if g.opset >= 18 or op == "ReduceSum":
        return g.node(op, [x, g.integers(spelled)], shape, keepdims=int(keep))
    return g.node(op, [x], shape, axes=spelled, keepdims=int(keep))


def some_axes(g, x):
    return g.random.sample(range(x.rank), g.pick(1, g.axis(x) + 1))


def reduce(g, x):
    op = g.pick("Sum", "Sum", "Mean", "Mean", "Max", "Min", "L1", "L2", "SumSquare")
    return reduce_over(g, f"Reduce{op}", x, some_axes(g, x), keep=g.chance(0.5))


def centre(g, x):
    """A reduction whose result meets its own operand."""
    op = g.pick("ReduceMean", "ReduceMax", "ReduceMin")
    return g.node(g.pick("Sub", "Mul"), [x, reduce_over(g, op, x, some_axes(g, x))])


def softmax(g, x, axis=None):
    axis = g.pick(x.rank - 1, g.axis(x)) if axis is None else axis
    if g.chance(0.7):
        return g.node(g.pick("Softmax", "Softmax", "LogSoftmax"), [x], axis=g.spell(axis, x.rank))
    powers = g.node("Exp", [g.node("Sub", [x, reduce_over(g, "ReduceMax", x, [axis])])])
    return g.node("Div", [powers, reduce_over(g, "ReduceSum", powers, [axis])])


def layer_norm(g, x):
    """As one operator, or spelled out; the latter also without the mean, as an RMS norm."""
    first = g.pick(x.rank - 1, x.rank - 1, g.axis(x))
    row, axes = x.shape[first:], list(range(first, x.rank))
    require(all(map(is_fixed, row)) and smallest(product(row)) >= MIN_NORMALISED_LENGTH)
    scale = g.operand(row, constant_chance=0.9)
    bias = g.operand(row, constant_chance=0.9) if g.chance(0.8) else None
    if g.opset >= 17 and g.chance(0.6):
        return g.node("LayerNormalization", [x, scale, bias], axis=g.spell(first, x.rank))
    if g.chance(0.8):
        x = g.node("Sub", [x, reduce_over(g, "ReduceMean", x, axes)])
    squares = g.node("Pow", [x, g.constant(2)]) if g.chance(0.5) else g.node("Mul", [x, x])
    variance = g.node("Add", [reduce_over(g, "ReduceMean", squares, axes), g.constant(1e-5)])
    y = g.node("Mul", [g.node("Div", [x, g.node("Sqrt", [variance])]), scale])
    return g.node("Add", [y, bias]) if bias else y


def factor(g, shape, terms, constant_chance):
    """An operand of a product, scaled so that a sum of `terms` stays near 1."""
    return g.operand(shape, largest(terms) ** -0.5, constant_chance)


def multiply(g, left, right, shape):
    g.require_affordable(shape, left.shape[-1])
    return g.node("MatMul", [left, right], shape)


def swap_last(g, x):
    return permute(g, x, [*range(x.rank - 2), x.rank - 1, x.rank - 2])


def linear(g, x):
    require(x.rank > 0)
    terms, columns = x.shape[-1], g.extent(130, 1600)
    y = multiply(g, x, factor(g, (terms, columns), terms, 0.9), (*x.shape[:-1], columns))
    return g.node("Add", [y, g.weights((columns,))]) if g.chance(0.5) else y


def matmul(g, x):
    """`x` on either side of a vector, or of matrices whose batch broadcasts in either direction."""
    require(x.rank > 1)
    *batch, rows, columns = x.shape
    on_left, new = g.chance(0.6), g.extent(70, 400)
    terms = columns if on_left else rows
    if g.chance(0.1):
        other, shape = factor(g, (terms,), terms, 0.5), (*batch, rows if on_left else columns)
    else:
        other_batch = broadcast_shape(g, batch)
        if g.chance(0.2):
            other_batch = (g.pick(2, 3), *(1,) * (len(batch) - len(other_batch)), *other_batch)
            batch = [other_batch[0], *batch]
        matrix = (terms, new) if on_left else (new, terms)
        if g.chance(0.3):
            other = swap_last(g, factor(g, (*other_batch, *matrix[::-1]), terms, 0.5))
        else:
            other = factor(g, (*other_batch, *matrix), terms, 0.5)
        shape = (*batch, rows, new) if on_left else (*batch, new, columns)
    return multiply(g, x, other, shape) if on_left else multiply(g, other, x, shape)


def gemm(g, x):
    require(x.rank == 2)
    flip_a, flip_b = g.chance(0.3), g.chance(0.5)
    rows, terms = x.shape[::-1] if flip_a else x.shape
    shape = (rows, g.extent(130, 1100))
    g.require_affordable(shape, terms)
    b = factor(g, (shape[1], terms) if flip_b else (terms, shape[1]), terms, 0.7)
    c = g.operand(broadcast_shape(g, shape)) if g.chance(0.7) else None
    scales = {name: g.pick(None, None, 0.5, -1.25) for name in ("alpha", "beta")}
    return g.node("Gemm", [x, b, c], shape, transA=int(flip_a), transB=int(flip_b), **scales)


def attention(g, x):
    require(x.rank == 3)
    batch, length, width = x.shape
    heads, depth = factorise(g, width)

    def project():
        y = multiply(g, x, g.weights((width, width), width**-0.5), x.shape)
        y = g.node("Add", [y, g.weights((width,), 0.1)])
        return reshape_to(g, y, replace(x.shape, 2, heads, depth))

    query, value = (permute(g, project(), [0, 2, 1, 3]) for _ in range(2))
    key = permute(g, project(), [0, 2, 3, 1])
    scores = multiply(g, query, key, (batch, heads, length, length))
    scores = g.node("Div", [scores, g.constant(depth**0.5)])
    if g.chance(0.5):
        scores = g.node("Add", [scores, g.operand(broadcast_shape(g, scores.shape))])
    mixed = multiply(g, softmax(g, scores, 3), value, query.shape)
    return reshape_to(g, permute(g, mixed, [0, 2, 1, 3]), x.shape)


REDUCTIONS = {reduce: 3, centre: 1, softmax: 2, layer_norm: 3}
PRODUCTS = {linear: 3, matmul: 4, gemm: 4, attention: 2}
