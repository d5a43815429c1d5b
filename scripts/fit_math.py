"""Derives the constants of the inlined math functions, with the Remez exchange algorithm.

Usage: python scripts/fit_math.py | clang-format-22 > src/codegen/math/Coefficients.h
"""

import importlib
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

mp = importlib.import_module("mpmath").mp  # It has no type stubs.
mp.prec = 200

Real = Any
Function = Callable[[Real], Real]
GRID = 600


def fit(
    function: Function, weight: Function, low: Real, high: Real, terms: int, poles: int = 0
) -> tuple[list[Real], list[Real], Real]:
    """The P and Q, with Q(0) = 1, that minimise the largest weight * |P / Q - function|."""
    grid = [low + (high - low) * mp.sin(mp.pi * (i + 0.5) / GRID / 2) ** 2 for i in range(GRID)]
    values, weights = [function(x) for x in grid], [weight(x) for x in grid]
    count = terms + poles + 1
    nodes = [i * (GRID - 1) // (count - 1) for i in range(count)]
    q = [mp.one]
    for _ in range(12):
        rows = [
            [grid[i] ** k for k in range(terms)]
            + [-values[i] * grid[i] ** (k + 1) for k in range(poles)]
            + [(-1) ** row * mp.polyval(q[::-1], grid[i]) / weights[i]]
            for row, i in enumerate(nodes)
        ]
        solution = list(mp.lu_solve(rows, [values[i] for i in nodes]))
        p, q = solution[:terms], [mp.one, *solution[terms:-1]]
        errors = [
            w * (mp.polyval(p[::-1], x) / mp.polyval(q[::-1], x) - y)
            for x, y, w in zip(grid, values, weights, strict=True)
        ]
        runs = groupby(enumerate(errors), key=lambda point: point[1] > 0)
        peaks = [max(run, key=lambda point: abs(point[1]))[0] for _, run in runs]
        while len(peaks) > count:
            peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
        nodes = peaks if len(peaks) == count else nodes
    return p, q, max(map(abs, errors))


def emit(name: str, values: Sequence[Real], digits: int = 17) -> None:
    numbers = ", ".join(f"{float(value):.{digits}g}" for value in values)
    print(f"inline constexpr double {name}[] = {{{numbers}}};")


def polynomial(
    name: str, text: str, function: Function, weight: Function, *fits: tuple[int, Real, Real, int]
) -> None:
    print(f"\n/// {text}")
    for bits, low, high, terms in fits:
        p, _, error = fit(function, weight, low, high, terms)
        print(f"// Relative error {float(error):.1e}.")
        emit(f"{name}{bits}", p, 9 if bits == 32 else 17)


def odd_ratio(name: str, function: Function, limit: float, terms: int, poles: int) -> None:
    def ratio(z: Real) -> Real:
        return function(mp.sqrt(z)) / mp.sqrt(z)

    p, q, error = fit(ratio, lambda z: 1 / ratio(z), 0, limit**2, terms, poles)
    print(f"\n/// {name}(x) = x P(x^2) / Q(x^2) up to the limit, past which it is 1 to an ULP.")
    print(f"// Relative error {float(error):.1e}.")
    print(f"inline constexpr double {name}Limit32 = {limit};")
    emit(f"{name}Numerator32", p, 9)
    emit(f"{name}Denominator32", q, 9)


def erf_odds(end: float, limit: float, terms: int, poles: int) -> None:
    """Past `end`, erf is so near 1 that the ratio need only go on growing."""

    def root(x: Real) -> Real:
        return mp.sqrt(mp.erf(x) / mp.erfc(x) / x)

    p, q, error = fit(root, lambda x: 2 * mp.erfc(x) / root(x), 0, end, terms, poles)
    print("\n/// erf(x) / erfc(x) = x (P(x) / Q(x))^2 from 0 to the limit, where erf rounds to 1.")
    print(f"// Relative error of erf {float(error):.1e}.")
    print(f"inline constexpr double erfLimit32 = {limit};")
    emit("erfNumerator32", p, 9)
    emit("erfDenominator32", q, 9)


def odd_tail(function: Function) -> Function:
    """P such that function(x) = x + x^3 P(x^2)."""
    return lambda z: (function(mp.sqrt(z)) / mp.sqrt(z) - 1) / z


def scaled_erfc(t: Real) -> Real:
    x = 3 * (1 + t) / (1 - t)
    return mp.erfc(x) * mp.exp(x * x) * (1 + 2 * x)


def two_over_pi(count: int) -> list[Real]:
    with mp.workprec(26 * count + 64):
        rest, digits = 2 / mp.pi, []
        for _ in range(count):
            digits.append(mp.nint(rest * 2**26))
            rest = rest * 2**26 - digits[-1]
    return digits


def half_pi(count: int) -> list[Real]:
    rest, pieces = mp.pi / 2, []
    for _ in range(count - 1):
        fraction, exponent = mp.frexp(rest)
        pieces.append(mp.ldexp(mp.floor(fraction * 2**33), exponent - 33))
        rest -= pieces[-1]
    return [*pieces, rest]


def main() -> None:
    print("// The constants of the inlined math functions, written by scripts/fit_math.py.")
    print("// Polynomials list their lowest power first.")
    print("#pragma once\n\nnamespace tencast::codegen::coefficients {")
    ln2, eighth_turn = 0.6935, 0.7855**2
    polynomial(
        "exp",
        "exp(r) = 1 + r + r^2 P(r) for |r| <= log(2).",
        lambda r: (mp.expm1(r) - r) / r**2,
        lambda r: max(r * r, 0.1) / mp.exp(r),
        (32, -ln2, ln2, 6),
        (64, -ln2, ln2, 13),
    )
    polynomial(
        "roughExp",
        "exp(r) = 1 + r P(r) for |r| <= log(2) / 2.",
        lambda r: mp.expm1(r) / r,
        lambda r: max(abs(r), 0.1) / mp.exp(r),
        (32, -ln2 / 2, ln2 / 2, 5),
    )
    polynomial(
        "atanh",
        "atanh(s) = s + s^3 P(s^2) for |s| <= 3 - sqrt(8).",
        odd_tail(mp.atanh),
        lambda z: z,
        (32, 0, 0.02944, 3),
        (64, 0, 0.02944, 8),
    )
    polynomial(
        "atan",
        "atan(x) = x + x^3 P(x^2) for |x| <= 1.",
        odd_tail(mp.atan),
        lambda z: z,
        (32, 0, 1, 8),
        (64, 0, 1, 20),
    )
    polynomial(
        "sin",
        "sin(x) = x + x^3 P(x^2) for |x| <= pi / 4.",
        odd_tail(mp.sin),
        lambda z: z,
        (32, 0, eighth_turn, 3),
        (64, 0, eighth_turn, 6),
    )
    polynomial(
        "cos",
        "cos(x) = 1 + x^2 P(x^2) for |x| <= pi / 4.",
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z,
        lambda z: z,
        (32, 0, eighth_turn, 4),
        (64, 0, eighth_turn, 7),
    )
    polynomial(
        "erf",
        "erf(x) = x P(x^2) for |x| <= 1.",
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z),
        lambda z: 1,
        (64, 0, 1, 12),
    )
    polynomial(
        "erfc",
        "erfc(x) = exp(-x^2) P(t) / (1 + 2x) for t = (x - 3) / (x + 3), until it underflows.",
        scaled_erfc,
        lambda t: 1 / scaled_erfc(t),
        (32, -1, 8 / 14, 10),
        (64, -1, 25 / 31, 23),
    )
    odd_ratio("tanh", mp.tanh, 9.0, 5, 4)
    erf_odds(3.5, 4.0, 6, 5)
    print("\n/// Positive pieces whose sum is pi / 2. All but the last have 33 bits.")
    emit("halfPi32", half_pi(2))
    emit("halfPi64", half_pi(4))
    print("\n/// The digits of 2 / pi in base 2^26, each of either sign.")
    emit("twoOverPi", two_over_pi(45))
    print("\n} // namespace tencast::codegen::coefficients")


if __name__ == "__main__":
    main()
