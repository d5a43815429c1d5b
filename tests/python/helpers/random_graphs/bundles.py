"""Runs a random graph as a bundle."""

import onnx

from helpers import random_graphs
from helpers.random_graphs import oracle


def check_random_bundle(toolchain, seed, folder):
    """`toolchain` is one of bench.bundle_runner's."""
    graph = random_graphs.generate(seed)
    onnx.save(graph.model, folder / "graph.onnx")
    program = toolchain.build(folder / "graph.onnx", graph.ranges, folder / "bundle")
    for size, expectation in oracle.expectations(graph):
        expectation.check(program.run(size.dims, size.feeds, expectation.outputs), str(size.dims))
