"""Products of two computed operands, of which one is a vector."""

import pytest

from helpers.onnx_models import random


@pytest.mark.parametrize("dtype", ["f", "d"])
@pytest.mark.parametrize(("rows", "columns"), [(9, 300), (70, 33)])
def test_a_matrix_and_vectors(backend, rows, columns, dtype):
    """On either side, of the matrix or its transpose. One vector is a column of the matrix."""
    feeds = {
        "a": random(rows, columns, dtype=dtype),
        "x": random(columns, 1, dtype=dtype),
        "y": random(1, rows, dtype=dtype),
    }
    nodes = """
        t = Transpose(a) u = Transpose(x) one = Constant<value_ints = [1]>()
        two = Constant<value_ints = [2]>() column = Slice(a, one, two, one)
        p = MatMul(a, x) q = MatMul(y, a) r = MatMul(t, column) s = MatMul(u, t)
    """
    a, x, y = feeds.values()
    expected = [a @ x, y @ a, a.T @ a[:, 1:2], x.T @ a.T]
    backend.check_nodes(nodes, feeds, expected, outputs="p q r s", tolerance=1e-4)
