"""Random programs that update matrices in loops and branches, in JAX and in NumPy.

A statement takes a dialect, the matrices, and a counter, and replaces some of the matrices. All
values are small whole numbers, so both sides must agree exactly. To try more seeds than the tests:

    PYTHONPATH=tests/python python -m helpers.random_updates FIRST END [DEVICE]
"""

import random
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import tencast

MATRICES = 3
# On both sides of the sizes from which updates are kept, and buffers take turns.
SHAPES = [(9, 9), (13, 20), (24, 24), (33, 40)]


class Jax:
    np = jnp
    take = staticmethod(lax.dynamic_slice)
    put = staticmethod(lax.dynamic_update_slice)
    fori = staticmethod(lax.fori_loop)
    repeat = staticmethod(lax.while_loop)
    switch = staticmethod(lax.switch)
    scan = staticmethod(lax.scan)

    @staticmethod
    def scatter(kind, x, index, values):
        return getattr(x.at[index], kind)(values)


class NumPy:
    np = np

    @staticmethod
    def _box(x, starts, sizes):
        wrapped = (s + n if s < 0 else s for s, n in zip(starts, x.shape, strict=True))
        axes = zip(wrapped, sizes, x.shape, strict=True)
        return tuple(slice(f := min(max(s, 0), n - size), f + size) for s, size, n in axes)

    @classmethod
    def take(cls, x, starts, sizes):
        return x[cls._box(x, starts, sizes)]

    @classmethod
    def put(cls, x, patch, starts):
        x = x.copy()
        x[cls._box(x, starts, patch.shape)] = patch
        return x

    @staticmethod
    def scatter(kind, x, index, values):
        x = x.copy()
        if not isinstance(index, tuple):
            inside = (-len(x) <= np.atleast_1d(index)) & (np.atleast_1d(index) < len(x))
            index, values = np.atleast_1d(index)[inside], np.atleast_2d(values)[inside]
        if kind == "set":
            x[index] = values
        else:
            np.add.at(x, index, values)
        return x

    @staticmethod
    def fori(first, end, body, state):
        for counter in range(first, end):
            state = body(counter, state)
        return state

    @staticmethod
    def repeat(goes_on, body, state):
        while goes_on(state):
            state = body(state)
        return state

    @staticmethod
    def switch(index, branches, state):
        return branches[index](state)

    @staticmethod
    def scan(body, state, xs):
        ys = []
        for x in xs:
            state, y = body(state, x)
            ys.append(y)
        return state, np.stack(ys)


def count_up(d, first, end, body, state):
    """As `fori`, but in the form whose counter is known while compiling."""
    return d.repeat(lambda s: s[0] < end, lambda s: (s[0] + 1, body(*s)), (first, state))[1]


def wrap(d, x):
    return x - 61 * d.np.floor((x + 0.5) / 61)


class Generator:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.shape = self.random.choice(SHAPES)

    def slot(self):
        """Mostly the first, so that statements meet."""
        return self.random.choice([0, 0, *range(MATRICES)])

    def index(self, extent):
        """A constant, a counter or data. It may lie a little outside `extent`."""
        slot, shift = self.slot(), self.random.randrange(-1, extent + 1)
        return self.random.choice(
            [
                lambda d, m, k: shift,
                lambda d, m, k: k,
                lambda d, m, k: k + shift,
                lambda d, m, k: (k * 3 + shift) % extent,
                lambda d, m, k: m[slot][1, 2].astype(np.int32) % (extent + 3) - 1,
            ]
        )

    def choice(self, count):
        index = self.index(count + 2)
        return lambda d, m, k: index(d, m, k) % count

    def corner(self):
        row, column = (self.index(extent) for extent in self.shape)
        return lambda d, m, k: (row(d, m, k), column(d, m, k))

    def sizes(self):
        return tuple(self.random.choice([1, 1, 2, 5, n - 1, n]) for n in self.shape)

    def piece(self, sizes):
        slot, corner = self.slot(), self.corner()
        return lambda d, m, k: d.take(m[slot], corner(d, m, k), sizes)

    def set_box(self, a):
        sizes, corner = self.sizes(), self.corner()
        piece, scale = self.piece(sizes), self.random.choice([1, 2])
        return lambda d, m, k: {a: d.put(m[a], piece(d, m, k) * scale % 61, corner(d, m, k))}

    def move_box(self, a):
        piece, corner = self.piece(self.sizes()), self.corner()
        return lambda d, m, k: {a: d.put(m[a], piece(d, m, k), corner(d, m, k))}

    def change_box(self, a):
        sizes, corner = self.sizes(), self.corner()
        depth = self.random.choice([1, 3, 8])
        left, right = self.piece((sizes[0], depth)), self.piece((depth, sizes[1]))
        change = self.random.choice(
            [
                lambda d, m, k, box: box + 7,
                lambda d, m, k, box: box + box[::-1, ::-1],
                lambda d, m, k, box: box + box.sum(1, keepdims=True),
                lambda d, m, k, box: box - left(d, m, k) @ right(d, m, k),
            ]
        )

        def run(d, m, k):
            at = corner(d, m, k)
            return {a: d.put(m[a], wrap(d, change(d, m, k, d.take(m[a], at, sizes))), at)}

        return run

    def eliminate(self, a):
        """The patch reads its own box, and parts that are known to lie beside it."""
        size = self.random.choice([1, 2, 4])

        def step(d, k, x):
            box = d.take(x, (k + size, k + size), (4, 4))
            product = d.take(x, (k + size, k), (4, size)) @ d.take(x, (k, k + size), (size, 4))
            return d.put(x, wrap(d, box - product), (k + size, k + size))

        count = min(self.shape) - size - 3
        return lambda d, m, k: {a: count_up(d, 0, count, lambda j, x: step(d, j, x), m[a])}

    def scatter(self, a):
        kind, count = self.random.choice([("set", 1), ("add", 1), ("add", 3), ("set", 2)])
        first, rows = self.index(self.shape[0]), self.piece((count, self.shape[1]))

        def run(d, m, k):
            index, values = first(d, m, k), rows(d, m, k)
            if count == 1:
                return {a: d.scatter(kind, m[a], index, values[0] % 5)}
            return {a: d.scatter(kind, m[a], index + 2 * d.np.arange(count), values % 5)}

        return run

    def swap_rows(self, a):
        i, j = self.index(self.shape[0]), self.index(self.shape[0])

        def run(d, m, k):
            first, second = (i(d, m, k), 0), (j(d, m, k), 0)
            rows = [d.take(m[a], at, (1, self.shape[1])) for at in (first, second)]
            return {a: d.put(d.put(m[a], rows[1], first), rows[0], second)}

        return run

    def stencil(self, a):
        b, base = self.slot(), self.random.choice(["own", "zeros", "none"])

        def run(d, m, k):
            if base == "none":
                return {a: wrap(d, d.np.roll(m[b], 1, 0) + m[a])}
            inner = wrap(d, m[b][:-1, 1:] + m[b][1:, :-1])
            old = m[a] if base == "own" else d.np.zeros_like(m[a])
            return {a: d.scatter("set", old, np.s_[1:, :-1], inner)}

        return run

    def mix(self, a):
        b = self.slot()
        return lambda d, m, k: {a: wrap(d, 2 * m[a] + m[b] + 1)}

    def add_sparse(self, a):
        pieces = [(self.piece((2, 3)), self.corner()) for _ in range(self.random.choice([1, 2]))]

        def run(d, m, k):
            terms = [d.put(d.np.zeros_like(m[a]), p(d, m, k) % 5, at(d, m, k)) for p, at in pieces]
            return {a: m[a] + sum(terms[1:], terms[0])}

        return run

    def rename(self, a):
        order = [self.random.randrange(MATRICES) for _ in range(MATRICES)]
        if self.random.random() < 0.7:
            order = self.random.sample(range(MATRICES), MATRICES)
        return lambda d, m, k: dict(enumerate(m[slot] for slot in order))

    def read_late(self, a, depth):
        """Uses a piece of an old value when the new ones exist."""
        body, corner = self.block(depth), self.corner()
        old, new = self.piece((2, 4)), self.piece((2, 4))

        def run(d, m, k):
            later = body(d, m, k)
            patch = wrap(d, old(d, m, k) + new(d, later, k))
            return dict(enumerate(later)) | {a: d.put(later[a], patch, corner(d, m, k))}

        return run

    def select(self, a, depth):
        body, choice = self.block(depth), self.choice(2)
        by_rows = self.random.random() < 0.4

        def run(d, m, k):
            mask = (choice(d, m, k) + by_rows * d.np.arange(self.shape[0])[:, None]) % 2 == 0
            pairs = zip(body(d, m, k), m, strict=True)
            return {
                slot: d.np.where(mask, *pair[:: 1 if a else -1]) for slot, pair in enumerate(pairs)
            }

        return run

    def branch(self, a, depth):
        sides = [self.block(depth) for _ in range(self.random.choice([1, 1, 2]))]
        sides.insert(self.random.randrange(2), lambda d, m, k: m)
        choice = self.choice(len(sides))

        def run(d, m, k):
            branches = [lambda m, side=side: side(d, m, k) for side in sides]
            return dict(enumerate(d.switch(choice(d, m, k), branches, m)))

        return run

    def count(self, a, depth):
        body, turns = self.block(depth), self.random.choice([1, 2, 3, 4, 5, 7])
        loop = self.random.choice([count_up, lambda d, *operands: d.fori(*operands)])
        return lambda d, m, k: dict(enumerate(loop(d, 0, turns, lambda j, m: body(d, m, j), m)))

    def repeat(self, a, depth):
        body, turns = self.block(depth), self.choice(5)

        def run(d, m, k):
            end = turns(d, m, k)
            step = lambda s: (s[0] + 2, body(d, s[1], s[0]))  # noqa: E731
            return dict(enumerate(d.repeat(lambda s: s[0] < 2 * end, step, (0, m))[1]))

        return run

    def stack(self, a, depth):
        body, row = self.block(depth), self.piece((1, self.shape[1]))

        def run(d, m, k):
            step = lambda m, j: (body(d, m, j), row(d, m, j)[0])  # noqa: E731
            later, rows = d.scan(step, m, d.np.arange(4, dtype=np.int32))
            return dict(enumerate(later)) | {a: d.put(later[a], rows, (k, 0))}

        return run

    def statement(self, depth):
        if depth > 0 and self.random.random() < 0.45:
            nested = self.read_late, self.select, self.branch, self.count, self.repeat, self.stack
            return self.random.choice(nested)(self.slot(), depth - 1)
        changes = self.set_box, self.move_box, self.change_box, self.scatter, self.swap_rows
        others = self.eliminate, self.stencil, self.mix, self.add_sparse, self.rename, self.rename
        return self.random.choice(2 * changes + others)(self.slot())

    def block(self, depth, statements=None):
        count = self.random.choice([1, 1, 2, 3])
        statements = statements or [self.statement(depth) for _ in range(count)]

        def run(d, m, k):
            for statement in statements:
                changed = statement(d, m, k)
                m = tuple(changed.get(slot, old) for slot, old in enumerate(m))
            return m

        return run


def check_random_program(seed, **options):
    """The program may be vectorised, be given its matrices to overwrite, and return only some."""
    generator = Generator(seed)
    choose = generator.random.choice
    outer = choose([generator.count, generator.count, generator.repeat])(0, 2)
    statements = [generator.statement(0), outer, generator.statement(1)]
    program = generator.block(0, choose([statements, statements[1:], statements[::2], [outer]]))
    batch, donated = choose([(), (), (), (2,)]), choose([(), (0,)])
    kept = MATRICES if donated else choose([MATRICES, 1])

    numbers = np.random.default_rng(seed).integers(0, 61, (MATRICES, *batch, *generator.shape))
    matrices = tuple(numbers.astype(np.float32))
    function = lambda m, k: program(Jax, m, k)[:kept]  # noqa: E731
    jitted = tencast.jit(
        jax.vmap(function) if batch else function, donate_argnums=donated, **options
    )
    for first in 1, 4:
        counters = np.int32(first) + np.arange(2, dtype=np.int32) if batch else np.int32(first)
        given = jax.tree.map(jnp.array, matrices)
        results = jitted(given, counters)
        for item in np.ndindex(batch):
            expected = program(NumPy, tuple(m[item] for m in matrices), counters[item])
            for ours, theirs in zip(results, expected[:kept], strict=True):
                np.testing.assert_array_equal(np.asarray(ours)[item], theirs, f"seed {seed}")
        if not donated:
            np.testing.assert_array_equal(given, matrices)


if __name__ == "__main__":
    for seed in range(int(sys.argv[1]), int(sys.argv[2])):
        try:
            check_random_program(seed, device=[*sys.argv, "cpu"][3])
        except (AssertionError, tencast.Error) as error:
            print(seed, " ".join(str(error).split())[:300], flush=True)
