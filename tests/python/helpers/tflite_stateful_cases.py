"""More of `tflite_cases`: recurrent layers, control flow and variables."""

import numpy as np
from flatbuffers import flexbuffers

from helpers.tflite import Graph, Tensor, like
from helpers.tflite_cases import CASES, F32, I8, I16, I32, case

__all__ = ["CASES"]


class Weights:
    """Random constants of a layer that is "float", "hybrid" or "integer"."""

    def __init__(self, g, variant):
        self.g, self.random = g, np.random.default_rng(1)
        self.is_integer, self.is_float = "integer" in variant, "float" in variant

    def draw(self, shape, dtype=F32, spread=0.4, scale=None):
        values = self.random.standard_normal(shape) * spread
        if dtype == F32:
            return self.g.constant(values, F32)
        scale = scale or np.abs(values).max() / np.iinfo(dtype).max
        return self.g.constant(np.round(values / scale), dtype, (scale, 0))

    def matrix(self, *shape):
        return self.draw(shape, F32 if self.is_float else I8)

    def bias(self, size, scale):
        return self.draw([size], I32 if self.is_integer else F32, scale=scale)


def make_lstm(w, features, batch, is_full):
    """The 17 weights, the 2 states and the 4 norms. A full one couples two of its gates."""
    cells, outputs = 8, 8
    gates = [not is_full, True, True, True]
    inputs = [w.matrix(cells, features) if gate else None for gate in gates]
    recurrent = [w.matrix(cells, outputs) if gate else None for gate in gates]
    peephole = (lambda: w.draw([cells], I16)) if w.is_integer else lambda: w.matrix(cells)
    peepholes = [peephole() if is_full and gate else None for gate in gates[:3]]
    biases = [w.bias(cells, 1e-4 / (1 + 999 * is_full)) if gate else None for gate in gates]
    projection = [w.matrix(outputs, cells), w.bias(outputs, 1e-4)] if is_full else [None, None]
    norm = I16 if w.is_integer else F32
    norms = [w.draw([cells], norm, 0.8) if is_full and gate else None for gate in gates]
    kinds = [(I8, (1 / 128, -9)), (I16, (2**-11, 0))] if w.is_integer else [(F32, None)] * 2
    states = [w.g.variable([batch, 8], *kind) for kind in kinds]
    return inputs + recurrent + peepholes + biases + projection, states, norms


@case("float", "hybrid", "integer", "float_full", "hybrid_full", "integer_full", optimized=True)
def lstm(g, variant):
    w, is_full = Weights(g, variant), "full" in variant
    kind = (I8, (0.02, 11)) if w.is_integer else ()
    options = {"activation": "TANH", "cell_clip": 1.3 * is_full, "proj_clip": 0.6 * is_full}
    if w.is_integer:
        scales = [(2e-4, 0)] * 4 + [(0.006, 5) if is_full else (1 / 128, -9)]
        options["intermediates"] = [Tensor(I16, [], quant) for quant in scales]
    for name, shape, more in [
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", [2, 5, 6], {"asymmetric_quantize_inputs": True}),
        ("UNIDIRECTIONAL_SEQUENCE_LSTM", [3, 2, 6], {"time_major": True}),
        ("LSTM", [2, 6], {}),
    ]:
        weights, states, norms = make_lstm(w, 6, 2, is_full)
        x = g.input(f"x{len(g.inputs)}", shape, *kind)
        g.output(g.op(name, [x, *weights, *states, *norms], like(states[0]), **options, **more))


@case(optimized=True, free=(4,))  # LiteRT resets the state when a size changes.
def lstm_of_any_length(g):
    weights, states, _ = make_lstm(Weights(g, "float"), 3, 1, is_full=False)
    operands = [g.input("x", [1, -1, 3]), *weights, *states]
    g.output(g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, activation="RELU6"))


@case(optimized=True)
def lstm_of_float16(g):
    weights, states, _ = make_lstm(Weights(g, "float"), 3, 1, is_full=False)
    for state in states:
        g.op("DEQUANTIZE", [np.zeros(state.shape, np.float16)], state)
    operands = [g.input("x", [1, 2, 3]), *weights, *states]
    g.output(g.op("UNIDIRECTIONAL_SEQUENCE_LSTM", operands, activation="TANH"))


@case(optimized=True)
def bidirectional(g):
    w, x, second_input = Weights(g, "float"), g.input("x", [2, 2, 5]), g.input("aux", [2, 2, 5])
    # With the batch first, LiteRT misreads merged outputs and auxiliary inputs.
    for merges, aux in [(True, second_input), (False, second_input), (False, None)]:
        options = {"activation": "TANH", "merge_outputs": merges, "time_major": bool(aux)}
        (forward, first, _), (backward, second, _) = (make_lstm(w, 5, 2, False) for _ in range(2))
        extra = [w.matrix(8, 5) if merges else None for _ in range(8)]
        operands = [x, *forward, *backward, *first, *second, aux, *extra]
        results = [Tensor() for _ in range(2 - merges)]
        g.output(*g.op("BIDIRECTIONAL_SEQUENCE_LSTM", operands, results, **options))
        operands = [x, *make_rnn(w, 5), *make_rnn(w, 5), aux, *extra[:2]]
        results = [Tensor() for _ in range(2 - merges)]
        g.output(*g.op("BIDIRECTIONAL_SEQUENCE_RNN", operands, results, **options))


def make_rnn(w, features):
    return [w.matrix(8, features), w.matrix(8, 8), w.bias(8, None), w.g.variable([2, 8])]


@case("float", "hybrid", optimized=True)
def rnn(g, variant):
    w = Weights(g, variant)
    g.output(g.op("RNN", [g.input("x", [2, 5]), *make_rnn(w, 5)], activation="RELU"))
    operands = [g.input("y", [2, 4, 5]), *make_rnn(w, 5)]
    options = {"activation": "TANH", "asymmetric_quantize_inputs": True}
    g.output(g.op("UNIDIRECTIONAL_SEQUENCE_RNN", operands, **options))


@case("float", "hybrid", "integer")
def svdf(g, variant):
    w = Weights(g, variant)
    x = g.input("x", [2, 7], *((I8, (0.02, 11)) if w.is_integer else ()))
    times = w.draw([6, 3], I16, scale=1e-3) if w.is_integer else w.matrix(6, 3)
    state = g.variable([2, 18], *((I16, (1e-3, 0)) if w.is_integer else ()))
    operands = [x, w.matrix(6, 7), times, w.bias(3, 1e-6), state]
    g.output(
        g.op("SVDF", operands, like(x, quant=x.quant and (0.03, -4)), rank=2, activation="RELU")
    )


def subgraph(*likes):
    """A graph, and inputs with the types and the shapes of `likes`."""
    g = Graph("inner")
    return g, *(g.input(f"a{i}", x.shape or [], x.dtype, x.quant) for i, x in enumerate(likes))


def add_while(g, operands, test, step):
    condition, *values = subgraph(*operands)
    condition.output(test(condition, *values))
    body, *values = subgraph(*operands)
    body.output(*step(body, *values))
    results = [like(x) for x in operands]
    return g.op("WHILE", operands, results, cond_subgraph_index=condition, body_subgraph_index=body)


def add_if(g, condition, operands, result, first, second):
    sides = [subgraph(*operands) for _ in range(2)]
    for (side, *values), fill in zip(sides, (first, second), strict=True):
        side.output(fill(side, *values))
    graphs = {"then_subgraph_index": sides[0][0], "else_subgraph_index": sides[1][0]}
    return g.op("IF", [condition, *operands], result, **graphs)


def less(g, x, y):
    return g.op("LESS", [x, y], np.bool_)


def set_row(g, stack, index, row):
    """TensorFlow's converter writes this for a `TensorArray`."""

    def starting(first, rest):
        return g.op("CONCATENATION", [g.op("RESHAPE", [first, [1]]), [rest]])

    front = g.op("SLICE", [stack, [0, 0], starting(index, -1)])
    back = g.op("SLICE", [stack, starting(g.op("ADD", [index, 1]), 0), [-1, -1]])
    return g.op("CONCATENATION", [front, g.op("RESHAPE", [row, [1, 3]]), back])


def add_scan(g, x, count, place):
    """Writes running sums of the first `count` rows over a copy of `x`."""

    def step(body, i, total, stack, rows, n):
        total = body.op("ADD", [total, body.op("GATHER", [rows, i])])
        stack = set_row(body, stack, place(body, i, n), total)
        return body.op("ADD", [i, 1]), total, stack, rows, n

    operands = [g.constant(0), g.constant(np.zeros(3, F32)), x, x, count]
    return add_while(g, operands, lambda test, i, *rest: less(test, i, rest[-1]), step)[:3]


@case(optimized=True, free=(2, 6))
def scans(g):
    x = g.input("x", [-1, 3])
    length = g.op("GATHER", [g.op("SHAPE", [x], I32, out_type=I32), 0])
    g.output(*add_scan(g, x, length, lambda body, i, n: i))
    g.output(*add_scan(g, x, length, lambda b, i, n: b.op("SUB", [b.op("SUB", [n, 1]), i])))
    g.output(*add_scan(g, x, g.op("SUB", [length, 1]), lambda body, i, n: i))
    g.output(*add_scan(g, x, length, lambda body, i, n: body.op("FLOOR_DIV", [i, 2])))


@case(optimized=True)
def loops_and_branches(g):
    x, count = g.input("x", [4]), g.input("count", [], I32)
    is_small = lambda test, i, x: less(test, test.op("SUM", [test.op("ABS", [x]), 0]), 40.0)  # noqa: E731
    grow = lambda body, i, x: [body.op("ADD", [i, 1]), body.op("MUL", [x, 1.7])]  # noqa: E731
    g.output(*add_while(g, [g.constant(2), x], is_small, grow))

    def lengthen(body, i, n, x):
        return body.op("ADD", [i, 1]), n, body.op("CONCATENATION", [x, [1.0]])

    g.output(*add_while(g, [g.constant(0), count, x], lambda t, i, n, _: less(t, i, n), lengthen))
    sides = lambda side, x: side.op("EXP", [x]), lambda side, x: side.op("TILE", [x, [2]])
    g.output(add_if(g, less(g, count, 0), [x], F32, *sides))


def handle(g, name):
    return g.op("VAR_HANDLE", [], Tensor("RESOURCE", []), shared_name=name, container="")


def initialize(g, **values):
    start = Graph("start")
    for name, value in values.items():
        start.op("ASSIGN_VARIABLE", [handle(start, name), value], [])
    g.op("CALL_ONCE", [], [], init_subgraph_index=start)


@case(F32, I8, optimized=True)
def history(g, variant):
    quant = (0.1, -128) if variant == I8 else None
    first = np.full([4, 2], -128) if quant else np.arange(8).reshape(4, 2)
    initialize(g, past=g.constant(first, variant, quant), fixed=g.constant(first, variant, quant))
    x, past = g.input("x", [1, 2], variant, quant), handle(g, "past")
    old, fixed = (
        g.op("READ_VARIABLE", [v], like(x, shape=[4, 2])) for v in (past, handle(g, "fixed"))
    )
    window = g.op("CONCATENATION", [old, x])
    g.op("ASSIGN_VARIABLE", [past, g.op("SLICE", [window, [1, 0], [4, 2]])], [])
    g.output(window, fixed, g.op("READ_VARIABLE", [past], like(x, shape=[4, 2])))


@case(optimized=True)
def variables_in_control_flow(g):
    initialize(g, total=0, calls=5)
    read = lambda g, variable: g.op("READ_VARIABLE", [variable], Tensor(I32, []))  # noqa: E731

    def increase(g, variable, amount):
        g.op("ASSIGN_VARIABLE", [variable, g.op("ADD", [read(g, variable), amount])], [])
        return read(g, variable)

    def test(condition, i, total):
        increase(condition, handle(condition, "calls"), 1)
        return less(condition, i, 4)

    def step(body, i, total):
        sides = lambda side, v, i: increase(side, v, i), lambda side, v, i: read(side, v)
        add_if(body, less(body, -3, i), [total, i], I32, *sides)
        return body.op("ADD", [i, 1]), total

    _, total = add_while(g, [g.input("first", [], I32), handle(g, "total")], test, step)
    g.output(read(g, total), read(g, handle(g, "calls")))


@case(optimized=True)
def composite(g):
    x = g.input("x", [2, 3])
    inner, y = subgraph(x)
    inner.output(inner.op("MUL", [y, inner.op("COS", [y])]))
    options = {"name": "my.product", "composite_attributes": list(flexbuffers.Dumps({}))}
    g.output(g.op("STABLEHLO_COMPOSITE", [x], decomposition_subgraph_index=inner, **options))
