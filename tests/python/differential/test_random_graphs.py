"""Random graphs agree between the interpreter, the compiled code and ONNX Runtime.

To run other seeds: `pytest tests/python/differential/test_random_graphs.py --seeds=1000..5000`.
To look at one: `onnx.save(random_graphs.generate(SEED).model, "graph.onnx")`.
"""

import numpy as np

from helpers import random_graphs
from helpers.onnx_models import run_interpreted
from helpers.random_graphs import oracle

RANDOM_GRAPH_SEEDS = range(600)


def test_backends_agree(compiled_backend, graph_seed):
    graph = random_graphs.generate(graph_seed)
    model = graph.model.SerializeToString()
    # The code does not depend on the number of threads, so the cache saves two compilations.
    serial, *threaded = (compiled_backend.open(model, threads=n, cache=True) for n in (1, 2, 7))
    for size, expectation in oracle.expectations(graph):
        interpreted = run_interpreted(model, size.feeds)
        compiled = serial.run(None, size.feeds)
        expectation.check(interpreted, f"interpreted, {size.dims}")
        expectation.check(compiled, f"compiled, {size.dims}")
        expectation.check(compiled, f"compiled against interpreted, {size.dims}", interpreted)
        for session in threaded:
            for ours, theirs in zip(session.run(None, size.feeds), compiled, strict=True):
                assert ours.tobytes() == theirs.tobytes(), f"bits depend on threads, {size.dims}"


def test_a_seed_always_gives_the_same_graph():
    for seed in range(20):
        assert random_graphs.generate(seed).model == random_graphs.generate(seed).model


def test_tolerances_are_tight():
    """Nearly always, one element that is off by a thousandth of the largest is caught."""
    loose, seeds = 0, range(200)
    for seed in seeds:
        _, expectation = next(oracle.expectations(random_graphs.generate(seed)))
        *others, last = expectation.outputs
        spoilt = last.copy()
        spoilt.flat[-1] += 1e-3 * (np.abs(last).max() or 1)
        try:
            expectation.check([*others, spoilt], "spoilt")
            loose += 1
        except AssertionError:
            pass
    assert loose <= len(seeds) // 50


def test_every_step_is_taken():
    """A step that never suits its operand would leave a hole in the coverage, unseen."""
    taken = {step for seed in RANDOM_GRAPH_SEEDS for step in random_graphs.generate(seed).steps}
    assert taken == {step for family in random_graphs.FAMILIES for step in family}
