"""The programs of scientists and control engineers give what they give under `jax.jit`."""

import jax
import numpy as np
import pytest
from bench.checks import relative_error
from bench.science import SUITE

import tencast


@pytest.mark.parametrize("name", SUITE)
def test_a_program_matches_xla(name):
    program = SUITE[name]
    with jax.enable_x64(program.is_double):
        function, arguments = program.build()
        (ours, tree), (theirs, expected_tree) = (
            jax.tree.flatten(jit(function)(*arguments)) for jit in (tencast.jit, jax.jit)
        )
    assert tree == expected_tree
    error = relative_error([*map(np.asarray, ours)], [*map(np.asarray, theirs)])
    assert error <= program.max_error
