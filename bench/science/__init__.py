"""JAX programs as scientists and control engineers write them. Importing a field lists its own."""

from bench.science import control, filters, gaussian, odes, optimisers, pdes, signals, statistics
from bench.science.suite import SUITE

__all__ = [
    "SUITE",
    "control",
    "filters",
    "gaussian",
    "odes",
    "optimisers",
    "pdes",
    "signals",
    "statistics",
]
