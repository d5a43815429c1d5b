"""Generates hand-unrolled vector kernels in C, most of which need more registers than there are.

A family is a function that writes one kernel with about `live` vectors alive in its hot loop.
What a kernel computes only has to be as hard to allocate as the real thing.
"""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from random import Random

# Live vectors for each register. Code that fits makes no eviction, so there is little of it.
PRESSURE = (0.95, 2.0)
# Rollouts compile a module thousands of times, so it is small.
FUNCTIONS_PER_MODULE = 8


class Kernel:
    """Straight-line C before a loop, in it and after it. Expressions are strings."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.type = "Floats"
        self._lines: list[str] = []
        self._cursors = {"a": 0, "b": 0, "c": 0}
        self._names = 0

    def let(self, expression: str) -> str:
        self._names += 1
        self._lines.append(f"{self.type} v{self._names} = {expression};")
        return f"v{self._names}"

    def set(self, name: str, expression: str) -> None:
        self._lines.append(f"{name} = {expression};")

    def _take(self, pointer: str) -> str:
        self._cursors[pointer] += 1
        return f"{pointer}[{self._cursors[pointer] - 1}]"

    def load(self, count: int, pointer: str = "a") -> list[str]:
        return [self.let(self._take(pointer)) for _ in range(count)]

    def broadcast(self, count: int) -> list[str]:
        return [self.let(f"splat({self._take('b')}[0])") for _ in range(count)]

    def zeros(self, count: int) -> list[str]:
        return [self.let("{0}") for _ in range(count)]

    def store(self, values: Sequence[str]) -> None:
        for value in values:
            self.set(self._take("c"), value)

    def dot(self, left: Sequence[str], right: Sequence[str]) -> str:
        return self.let(" + ".join(f"{x} * {y}" for x, y in zip(left, right, strict=True)))

    def shift(self, window: Sequence[str], incoming: Sequence[str]) -> None:
        """Slides a window that is carried around the loop."""
        for name, value in zip(window, [*window, *incoming][len(incoming) :], strict=True):
            self.set(name, value)

    def constant(self) -> str:
        return f"{self.random.uniform(0.1, 0.9):.4f}f"

    def _advance(self) -> None:
        self._lines += [f"{name} += {step};" for name, step in self._cursors.items() if step]
        self._cursors = dict.fromkeys(self._cursors, 0)

    def __enter__(self) -> None:
        """Opens a loop. Loops nest."""
        self._advance()
        self._lines.append("for (long i = 0; i < n; ++i) {")

    def __exit__(self, *_: object) -> None:
        self._advance()
        self._lines.append("}")

    def get_body(self) -> str:
        pointers = f"const {self.type} *restrict a, const {self.type} *restrict b"
        lines = "".join(f"  {line}\n" for line in self._lines)
        return f"({pointers}, {self.type} *restrict c, long n) {{\n{lines}}}\n"


def _split(values: Sequence[str], width: int) -> list[list[str]]:
    return [list(values[start : start + width]) for start in range(0, len(values), width)]


def _multiply_tile(k: Kernel, live: int, holds_broadcasts: bool, steps: int) -> list[str]:
    held = k.random.randint(2, max(3, math.isqrt(live) + 1))
    sums = _split(k.zeros(held * max(2, round((live - 1) / held) - 1)), held)
    hold, stream = (k.broadcast, k.load) if holds_broadcasts else (k.load, k.broadcast)
    with k:
        for _ in range(steps):
            factors = hold(held)
            for row in sums:
                (other,) = stream(1)
                for total, factor in zip(row, factors, strict=True):
                    k.set(total, f"{total} + {other} * {factor}")
    return [total for row in sums for total in row]


def matmul_by_rows(k: Kernel, live: int) -> None:
    """A register tile that holds a row of the right factor, and streams the left one."""
    k.store(_multiply_tile(k, live, holds_broadcasts=False, steps=k.random.randint(1, 4)))


def matmul_by_columns(k: Kernel, live: int) -> None:
    """A register tile that holds a column of the left factor, and streams the right one."""
    k.store(_multiply_tile(k, live, holds_broadcasts=True, steps=k.random.randint(1, 4)))


def convolution(k: Kernel, live: int) -> None:
    """A row of outputs for several filters, whose weights stay in registers."""
    taps, width = k.random.choice([3, 3, 5, 7]), k.random.randint(2, 6)
    filters = _split(k.load(taps * max(2, round((live - 2) / (taps + width))), "b"), taps)
    stride = k.random.choice([1, 1, 2])
    with k:
        sums = [k.load(width) for _ in filters]
        for position in range((width - 1) * stride + taps):
            (pixel,) = k.broadcast(1)
            for weights, row in zip(filters, sums, strict=True):
                for column, total in enumerate(row):
                    if 0 <= (tap := position - column * stride) < taps:
                        k.set(total, f"{total} + {pixel} * {weights[tap]}")
        k.store([total for row in sums for total in row])


def depthwise(k: Kernel, live: int) -> None:
    """A block of outputs of one channel's filter, with a bias and a clamp."""
    height, taps = k.random.choice([(3, 3), (3, 3), (3, 5), (2, 4)] + [(5, 5)] * 2 * (live > 32))
    rows = k.random.randint(1, 3)
    width = min(max(2, round((live - height * taps - 3) / rows)), 300 // (rows * height * taps))
    weights = _split(k.load(height * taps, "b"), taps)
    bias, low, high = k.load(3, "b")
    with k:
        sums = [[k.let(bias) for _ in range(width)] for _ in range(rows)]
        for y in range(rows + height - 1):
            for x in range(width + taps - 1):
                (pixel,) = k.load(1)
                for row in range(max(0, y - height + 1), min(rows, y + 1)):
                    for column in range(max(0, x - taps + 1), min(width, x + 1)):
                        total = sums[row][column]
                        k.set(total, f"{total} + {pixel} * {weights[y - row][x - column]}")
        k.store([f"min(max({total}, {low}), {high})" for row in sums for total in row])


def fir(k: Kernel, live: int) -> None:
    """A filter whose taps and delay line stay in registers."""
    is_symmetric, outputs = k.random.random() < 0.4, k.random.randint(2, 6)
    taps = k.load(max(3, (live - outputs) // (3 if is_symmetric else 2)), "b")
    length = len(taps) * (2 if is_symmetric else 1)
    delayed = k.load(length - 1)
    with k:
        incoming = k.load(outputs)
        for start in range(outputs):
            window = [*delayed, *incoming][start : start + length]
            if is_symmetric:
                window = [f"({window[tap]} + {window[~tap]})" for tap in range(len(taps))]
            k.store([k.dot(taps, window)])
        k.shift(delayed, incoming)


def biquads(k: Kernel, live: int) -> None:
    """A cascade of recursive filters, over channels that share coefficients."""
    channels, samples = k.random.randint(1, 4), k.random.randint(2, 4)
    stages = _split(k.load(5 * max(2, round((live - 2) / (5 + 2 * channels))), "b"), 5)
    states = [[k.zeros(2) for _ in stages] for _ in range(channels)]
    with k:
        for channel in states * samples:
            (x,) = k.load(1)
            for (b0, b1, b2, a1, a2), (first, second) in zip(stages, channel, strict=True):
                y = k.let(f"{b0} * {x} + {first}")
                k.set(first, f"{b1} * {x} + {second} - {a1} * {y}")
                k.set(second, f"{b2} * {x} - {a2} * {y}")
                x = y
            k.store([x])
    k.store([value for channel in states for state in channel for value in state])


def stencil(k: Kernel, live: int) -> None:
    """A star that slides down several columns, and carries the rows that it will need again."""
    radius = k.random.randint(1, 4 if live > 28 else 2)
    coefficients = k.load(2 * radius + 1, "b")
    count = max(2, round((live - len(coefficients) - 2) / (2 * radius + 0.5)))
    columns = [k.load(2 * radius) for _ in range(count)]
    with k:
        for _ in range(k.random.randint(1, 3)):
            middle = [*k.load(radius), *(column[radius] for column in columns), *k.load(radius)]
            for x, column in enumerate(columns, radius):
                line = [*column, *k.load(1)]
                terms = [middle[x]]
                for step in range(1, radius + 1):
                    terms.append(f"({line[radius - step]} + {line[radius + step]})")
                    terms.append(f"({middle[x - step]} + {middle[x + step]})")
                k.store([k.dot(coefficients, terms)])
                middle[x] = k.let(middle[x])
                k.shift(column, line[-1:])


def _transform_tile(k: Kernel, live: int, transform: Callable[[list[str]], list[str]]) -> None:
    """Applies a transform of even length to each row of a tile, and then to each column."""
    sides = [(rows, width) for rows in (4, 6, 8) for width in (4, 6, 8)]
    rows, width = min(sides, key=lambda s: abs(math.prod(s) - live - 2) + 10 * k.random.random())
    with k:
        tile = [transform(k.load(width)) for _ in range(rows)]
        for column in zip(*tile, strict=True):
            k.store(transform(list(column)))


def winograd(k: Kernel, live: int) -> None:
    """An input transform: outputs come in pairs, as the sum and difference of two halves."""
    pool = [k.constant() for _ in range(k.random.randint(2, 6))]
    factors = [[k.random.choice(pool) for _ in range(8)] for _ in range(4)]

    def transform(values: list[str]) -> list[str]:
        def combine(terms: list[str], row: list[str]) -> str:
            scaled = (f"{factor} * {term}" for factor, term in zip(row, terms[1:], strict=False))
            return k.let(" + ".join([terms[0], *scaled]))

        results = [combine(values[::2], factors[0])]
        for row in factors[1 : len(values) // 2]:
            even, odd = combine(values[2::2], row), combine(values[1:-1:2], row[4:])
            results += [k.let(f"{even} + {odd}"), k.let(f"{even} - {odd}")]
        return [*results, combine(values[1::2], factors[0])]

    _transform_tile(k, live, transform)


def dct(k: Kernel, live: int) -> None:
    """A cosine transform in integers: butterflies, and rotations made of shifts."""
    k.type = "Integers"
    shifts = [k.random.randint(1, 4) for _ in range(8)]
    lifts = k.random.randint(1, 2)

    def transform(values: list[str]) -> list[str]:
        half = len(values) // 2
        if len(values) % 2:
            return values
        sums = [k.let(f"{values[i]} + {values[~i]}") for i in range(half)]
        odd = [k.let(f"{values[i]} - {values[~i]}") for i in range(half)]
        for i in range(min(lifts * (half - 1), half)):
            odd[i] = k.let(f"{odd[i]} + ({odd[i - 1]} >> {shifts[i]})")
        return [value for pair in zip(transform(sums), odd, strict=True) for value in pair]

    _transform_tile(k, live, transform)


def fft(k: Kernel, live: int) -> None:
    """Stages of complex butterflies, with some twiddle factors kept in registers."""
    points = 16 if live >= 36 else 8
    twiddles = _split(k.load(2 * min(max(1, (live - 2 * points) // 2), points - 1), "b"), 2)
    stages = k.random.randint(2 if points == 8 else 3, points.bit_length() - 1)
    spans = [1 << stage for stage in range(stages)][:: k.random.choice([1, -1])]
    with k:
        data = _split(k.load(2 * points), 2)
        for span in spans:
            for low in (index for index in range(points) if not index & span):
                (p, q), (r, s) = data[low], data[low + span]
                if low % span or k.random.random() < 0.5:
                    cos, sin = k.random.choice(twiddles)
                    r, s = k.let(f"{r} * {cos} - {s} * {sin}"), k.let(f"{r} * {sin} + {s} * {cos}")
                data[low] = [k.let(f"{p} + {r}"), k.let(f"{q} + {s}")]
                data[low + span] = [k.let(f"{p} - {r}"), k.let(f"{q} - {s}")]
        k.store([part for point in data for part in point])


def epilogue(k: Kernel, live: int) -> None:
    """A tile that nearly fits, and then a polynomial activation over several sums at a time."""
    degree, together = k.random.randint(3, 6), k.random.choice([2, 4, 8, 16])
    coefficients = k.load(degree + 2, "b")
    with k:
        sums = _multiply_tile(k, max(8, live * 2 // 3 - 4), k.random.random() < 0.5, steps=1)
        for batch in _split(sums, together):
            inputs = [k.let(f"min({total}, {coefficients[-1]})") for total in batch]
            results = [coefficients[0]] * len(batch)
            for coefficient in coefficients[1:-1]:
                pairs = zip(results, inputs, strict=True)
                results = [k.let(f"{result} * {x} + {coefficient}") for result, x in pairs]
            k.store([f"{result} * {x}" for result, x in zip(results, batch, strict=True)])


def small_matrices(k: Kernel, live: int) -> None:
    """A product of matrices, one in each lane, by a fixed one or in a running chain."""
    side = k.random.randint(3, max(3, math.isqrt(live) - 1))
    rows = max(2, min(round(live / side) - side - 1, 250 // side**2))
    is_chain = k.random.random() < 0.5
    held = _split(k.load(side * (rows if is_chain else rows + side), "b"), side)
    with k:
        incoming = _split(k.load(side * (side if is_chain else k.random.randint(2, 4))), side)
        left, columns = (held, incoming) if is_chain else (incoming, held)
        for row in left:
            products = [k.dot(row, column) for column in columns]
            if is_chain:
                k.shift(row, products)
            else:
                k.store(products)
    if is_chain:
        k.store([value for row in held for value in row])


def bodies(k: Kernel, live: int) -> None:
    """The forces on several bodies, from each of a stream of others."""
    axes = k.random.randint(2, 4)
    count = max(2, round((live - 2 * axes - 2) / (2 * axes)))
    places, forces = _split(k.load(count * axes), axes), _split(k.zeros(count * axes), axes)
    softening, is_gravity = k.constant(), k.random.random() < 0.5
    with k:
        for _ in range(k.random.randint(1, 2)):
            mass, *other = k.broadcast(axes + 1)
            for place, force in zip(places, forces, strict=True):
                apart = [k.let(f"{x} - {y}") for x, y in zip(other, place, strict=True)]
                square = k.let(f"{k.dot(apart, apart)} + {softening}")
                falloff = f"sqrt({square})" if is_gravity else f"{square} * {square}"
                pull = k.let(f"{mass} / ({square} * {falloff})")
                for total, distance in zip(force, apart, strict=True):
                    k.set(total, f"{total} + {pull} * {distance}")
    k.store([total for force in forces for total in force])


def hash_rounds(k: Kernel, live: int) -> None:
    """Rounds that add, rotate and xor the columns of a state, and then its diagonals."""
    k.type = "Words"
    keys = k.load(k.random.choice([0, 2, 4, 8]), "b")
    width = max(3, round((live - len(keys) - 1) / 4))
    state = _split(k.load(4 * width), width)
    rotations = [k.random.randint(1, 31) for _ in range(k.random.choice([2, 4]))]
    with k:
        for slant in range(2 if width * len(rotations) <= 40 else 1):
            for column in range(width):
                words = [row[(column + slant * i) % width] for i, row in enumerate(state)]
                for step, bits in enumerate(rotations):
                    x, y, z = (words[i] for i in ((0, 1, 3), (2, 3, 1))[step % 2])
                    key = f" + {k.random.choice(keys)}" if keys and step % 2 == 0 else ""
                    k.set(x, f"{x} + {y}{key}")
                    k.set(z, f"({z} ^ {x}) << {bits} | ({z} ^ {x}) >> {32 - bits}")
    k.store([word for row in state for word in row])


def complex_tile(k: Kernel, live: int) -> None:
    """A register tile of complex sums."""
    width = k.random.randint(1, 3)
    sums = [_split(k.zeros(2 * width), 2) for _ in range(max(2, round(live / 2 / width) - 1))]
    with k:
        for _ in range(k.random.randint(1, 2)):
            factors = _split(k.load(2 * width), 2)
            for row in sums:
                p, q = k.broadcast(2)
                for (real, imaginary), (r, s) in zip(row, factors, strict=True):
                    k.set(real, f"{real} + {p} * {r} - {q} * {s}")
                    k.set(imaginary, f"{imaginary} + {p} * {s} + {q} * {r}")
    k.store([part for row in sums for total in row for part in total])


def lattice(k: Kernel, live: int) -> None:
    """A lattice filter, over channels that share coefficients."""
    channels = k.random.randint(1, 4)
    reflections = k.load(max(2, (live - 2) // (1 + channels)), "b")
    states = [k.zeros(len(reflections)) for _ in range(channels)]
    with k:
        for channel in states * k.random.randint(1, 3):
            forward = backward = k.load(1)[0]
            for reflection, state in zip(reflections, channel, strict=True):
                delayed = k.let(state)
                k.set(state, backward)
                backward = k.let(f"{delayed} + {reflection} * {forward}")
                forward = k.let(f"{forward} + {reflection} * {delayed}")
            k.store([forward, backward])


def sorting(k: Kernel, live: int) -> None:
    """Rounds of a sorting network, over new values and some that it keeps."""
    kept = k.load(k.random.randint(0, live * 2 // 3))
    with k:
        values = [*kept, *k.load(live - len(kept))]
        for _ in range(k.random.randint(2, 4)):
            span = k.random.choice([1, 2, 4, 8])
            for low in (index for index in range(live - span) if not index & span):
                pair = f"({values[low]}, {values[low + span]})"
                values[low], values[low + span] = k.let(f"min{pair}"), k.let(f"max{pair}")
        k.store(values[len(kept) :])
        k.shift(kept, values[: len(kept)])


def sparse_layer(k: Kernel, live: int) -> None:
    """A stream of inputs, each added to a few sums, by weights that are used again."""
    weights = k.load(max(2, round(live * k.random.uniform(0.2, 0.9))), "b")
    count, fan = max(2, live - len(weights) - 1), k.random.randint(2, 6)
    carried = k.zeros(count * (k.random.random() < 0.3))
    with k:
        sums = carried or k.load(count)
        for _ in range(k.random.randint(2 * live, 5 * live) // fan):
            (x,) = k.load(1)
            for total in k.random.sample(sums, min(count, k.random.randint(1, 2 * fan - 1))):
                k.set(total, f"{total} + {x} * {k.random.choice(weights)}")
        k.store([] if carried else sums)
    k.store(carried)


def dataflow(k: Kernel, live: int) -> None:
    """Random arithmetic, on a random mix of invariants, carried values and temporaries."""
    first, second = sorted(k.random.randint(0, live - 3) for _ in range(2))
    invariants, carried = k.load(first, "b"), k.load(second - first)
    forms = k.random.sample(["{} * {} + {}", "{} * {} - {}", "{} + {}", "{} - {}", "{} * {}"], 3)
    # Some values are used far more often than others.
    odds = [k.random.random() ** 2 for _ in range(live)]
    with k:
        temporaries = k.load(live - second)
        values = [*invariants, *carried, *temporaries]
        for target in [*carried, *temporaries] * k.random.randint(1, 3):
            k.set(
                target, k.random.choice(forms).format(target, *k.random.choices(values, odds, k=2))
            )
        k.store([k.dot(invariants, k.random.choices(values, k=first))] if invariants else [])
        k.store(temporaries)
    k.store(carried)


def polynomials(k: Kernel, live: int) -> None:
    """A rational function by Horner's rule, of several inputs side by side."""
    together = k.random.randint(2, max(2, live // 4))
    degree = max(2, (live - 3 * together) // 2)
    top, bottom = _split(k.load(2 * degree, "b"), degree)
    with k:
        for _ in range(k.random.randint(1, 2)):
            rows = [(x, k.let(top[0]), k.let(bottom[0])) for x in k.load(together)]
            for above, below in zip(top[1:], bottom[1:], strict=True):
                for x, p, q in rows:
                    k.set(p, f"{p} * {x} + {above}")
                    k.set(q, f"{q} * {x} + {below}")
            k.store([f"{x} * {p} / {q}" for x, p, q in rows])


def rotations(k: Kernel, live: int) -> None:
    """Waves of plane rotations, on rows that stay in registers."""
    width = k.random.randint(2, 5)
    rows = _split(k.load(width * max(2, round((live - 3) / width))), width)
    with k:
        for upper, lower in [*itertools.pairwise(rows)] * k.random.randint(1, 2):
            cos, sin = k.broadcast(2)
            for x, y in zip(upper, lower, strict=True):
                rotated = k.let(f"{cos} * {x} + {sin} * {y}")
                k.set(y, f"{cos} * {y} - {sin} * {x}")
                k.set(x, rotated)
    k.store([value for row in rows for value in row])


def triangular(k: Kernel, live: int) -> None:
    """Forward substitution for several right sides, with the factor in registers."""
    sides = k.random.randint(1, 4)
    order = max(n for n in range(2, live) if n == 2 or n * (n + 1) // 2 + n * sides <= live + n)
    factor = [k.load(row + 1, "b") for row in range(order)]
    with k:
        for _ in range(k.random.randint(1, 3)):
            solved: list[list[str]] = []
            for row in factor:
                rests = k.load(sides)
                for entry, known in zip(row, solved, strict=False):
                    for rest, x in zip(rests, known, strict=True):
                        k.set(rest, f"{rest} - {entry} * {x}")
                solved.append([k.let(f"{rest} * {row[-1]}") for rest in rests])
                k.store(solved[-1])


def distances(k: Kernel, live: int) -> None:
    """A register tile of the squared distances between two sets of points."""
    held = k.random.randint(2, max(3, math.isqrt(live)))
    sums = _split(k.zeros(held * max(2, round((live - 2) / held) - 1)), held)
    with k:
        for _ in range(k.random.randint(1, 3)):
            points = k.load(held)
            for row in sums:
                (other,) = k.broadcast(1)
                for total, point in zip(row, points, strict=True):
                    apart = k.let(f"{point} - {other}")
                    k.set(total, f"{total} + {apart} * {apart}")
    k.store([total for row in sums for total in row])


FAMILIES: dict[str, Callable[[Kernel, int], None]] = {
    family.__name__.replace("_", "-"): family
    for family in (
        *(matmul_by_rows, matmul_by_columns, convolution, depthwise, fir, biquads, stencil),
        *(winograd, dct, fft, epilogue, small_matrices, bodies, hash_rounds, complex_tile),
        *(lattice, sorting, sparse_layer, dataflow, polynomials, rotations, triangular, distances),
    )
}

_PRELUDE = """\
typedef float Floats __attribute__((ext_vector_type({lanes})));
typedef int Integers __attribute__((ext_vector_type({lanes})));
typedef unsigned Words __attribute__((ext_vector_type({lanes})));
#define splat(x) ((Floats)(x))
#define sqrt __builtin_elementwise_sqrt
#define min(x, y) ((x) < (y) ? (x) : (y))
#define max(x, y) ((x) > (y) ? (x) : (y))
"""


def generate(family: str, registers: int, lanes: int, modules: int) -> Iterator[str]:
    """The text of each module. Pressure is spread evenly over the functions of each."""
    random = Random(f"{family} {registers} {lanes}")
    low, high = PRESSURE
    seen = set()
    for _ in range(modules):
        functions = []
        for number in range(FUNCTIONS_PER_MODULE):
            ratio = low + (high - low) * (number + random.random()) / FUNCTIONS_PER_MODULE
            kernel = Kernel(random)
            FAMILIES[family](kernel, round(ratio * registers))
            if (body := kernel.get_body()) not in seen:
                seen.add(body)
                functions.append(f"void {family.replace('-', '_')}_{len(seen)}{body}")
        yield "\n".join([_PRELUDE.format(lanes=lanes), *functions])
