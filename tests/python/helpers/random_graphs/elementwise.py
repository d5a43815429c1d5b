"""Steps that work element by element. A step takes the builder and a value, and returns a value."""

import numpy as np
from onnx import TensorProto

from .builder import is_fixed, require

# Each with the first opset that has it. All are defined, and grow at most linearly, everywhere.
UNARY = {
    **dict.fromkeys(("Relu", "Neg", "Abs", "Identity", "Sigmoid", "Tanh", "Erf"), 13),
    **dict.fromkeys(("LeakyRelu", "Elu", "Softplus", "HardSigmoid"), 13),
    "HardSwish": 14,
    "Gelu": 20,
}


def broadcast_shape(g, shape):
    """A shape that broadcasts to `shape`."""
    keep = g.pick(0, 0.4, 0.7, 1)
    extents = [e if (is_fixed(e) or e.name) and g.chance(keep) else 1 for e in shape]
    return tuple(extents[g.pick(0, g.random.randint(0, len(shape))) :])


def partner(g, x):
    """A second operand for `x`."""
    earlier = [value for value in g.results if value.shape == x.shape and value is not x]
    if earlier and g.chance(0.5):
        return g.pick(*earlier)
    return x if g.chance(0.05) else g.operand(broadcast_shape(g, x.shape))


def positive(g, x):
    return g.node("Add", [g.node("Abs", [x]), g.constant(0.5)])


def unary(g, x):
    return g.node(g.pick(*(op for op, opset in UNARY.items() if opset <= g.opset)), [x])


def relu(g, x):
    return g.node("Relu", [x])


def clip(g, x):
    low, high = g.pick((0, 6), (-1, 1), (None, 0.5), (-0.5, None))
    return g.node("Clip", [x, *(None if b is None else g.constant(b) for b in (low, high))])


def guarded_unary(g, x):
    op = g.pick("Sqrt", "Log", "Reciprocal", "Exp", "Pow")
    if op == "Exp":
        return g.node(op, [g.node("Clip", [x, g.constant(-4), g.constant(2)])])
    if op == "Pow":
        return g.node(op, [positive(g, x), g.constant(g.pick(-1, -0.5, 0.5, 1, 1.3, 2))])
    return g.node(op, [positive(g, x)])


def gated(g, x):
    """SiLU, or GELU as exporters spell it."""
    if g.chance(0.5):
        return g.node("Mul", [x, g.node("Sigmoid", [x])])
    erf = g.node("Erf", [g.node("Div", [x, g.constant(2**0.5)])])
    product = g.node("Mul", [x, g.node("Add", [erf, g.constant(1)])])
    return g.node("Mul", [product, g.constant(0.5)])


def binary(g, x):
    op = g.pick("Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "PRelu", "Sum")
    operands = [x, partner(g, x)]
    if op == "Sum":
        operands.append(partner(g, x))
    if op != "PRelu":
        g.random.shuffle(operands)
    if op == "Div":
        operands[1] = positive(g, operands[1])
    return g.node(op, operands, x.shape)


def residual(g, x):
    earlier = [value for value in g.results if value.shape == x.shape and value is not x]
    require(earlier)
    return g.node("Add", g.random.sample([x, g.pick(*earlier)], 2))


def identity_element(g, x):
    """Bait for the simplifier: an operand that changes nothing, unless it broadcasts."""
    op, number = g.pick(("Add", 0), ("Sub", 0), ("Mul", 1), ("Div", 1))
    leading = g.pick((), (1,), (3,))
    operand = g.constant(np.full(leading + (1,) * x.rank, number))
    return g.node(op, [x, operand], leading + x.shape)


def outer(g, x):
    """Both operands broadcast."""
    shape = tuple(g.extent(20) if extent == 1 else extent for extent in x.shape)
    require(shape != x.shape)
    other = g.operand([new if old == 1 else 1 for new, old in zip(shape, x.shape, strict=True)])
    return g.node(g.pick("Add", "Mul", "Max"), [x, other], shape)


def condition(g, x):
    """Booleans that broadcast to `x`."""
    shape = broadcast_shape(g, x.shape)
    if g.chance(0.4):
        return g.input(shape, np.bool_, lambda size: g.numbers.random(size) < 0.5)
    left, right = x if x.exact else g.input(shape), g.operand(shape)
    require(right.exact)
    result = g.node(g.pick("Less", "Greater", "LessOrEqual"), [left, right], dtype=np.bool_)
    return g.node("Not", [result], dtype=np.bool_) if g.chance(0.3) else result


def where(g, x):
    return g.node("Where", [condition(g, x), *g.random.sample([x, partner(g, x)], 2)], x.shape)


def mask(g, x):
    return g.node("Mul", [x, g.node("Cast", [condition(g, x)], to=TensorProto.FLOAT)])


def step_function(g, x):
    require(x.exact)
    return g.node(g.pick("Floor", "Ceil", "Round", "Sign"), [x])


def cast(g, x):
    """To another type and back, with some integer arithmetic between."""
    require(x.exact)
    to, dtype = g.pick(
        (TensorProto.INT32, np.int32),
        (TensorProto.INT64, np.int64),
        (TensorProto.INT8, np.int8),
        (TensorProto.BOOL, np.bool_),
        (TensorProto.DOUBLE, np.float64),
    )
    y = g.node("Cast", [g.node("Clip", [x, g.constant(-99), g.constant(99)])], dtype=dtype, to=to)
    if dtype in (np.int32, np.int64):
        for op in g.random.sample(["Add", "Mul", "Div", "Mod", "Max"], 2):
            y = g.node(op, [y, g.constant(g.pick(-3, 2, 3), dtype)], dtype=dtype)
    return g.node("Cast", [y], to=TensorProto.FLOAT)


STEPS = {
    unary: 4,
    relu: 3,
    clip: 1,
    guarded_unary: 1,
    gated: 1,
    binary: 6,
    residual: 5,
    identity_element: 0.5,
    outer: 1,
    where: 1,
    mask: 0.5,
    step_function: 0.5,
    cast: 2,
}
