"""Inputs and NumPy references for the operators that scan, scatter and sort."""

import numpy as np

from helpers.onnx_models import (
    floats,
    ints,
)


def draw(low, high, *shape, dtype=np.int64):
    """Whole numbers in [low, high)."""
    return np.random.default_rng([high, *shape]).integers(low, high, shape).astype(dtype)


REDUCTIONS = {"add": np.add, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def scatter(data, places, updates, reduction):
    """`places` is a tuple of index arrays."""
    result = data.copy()
    if reduction == "none":
        result[places] = updates
    elif reduction == "mean":
        counts, sums = np.ones(data.shape, object), data.astype(object)
        np.add.at(counts, places, 1)
        np.add.at(sums, places, updates.astype(object))
        result = (sums // counts if data.dtype.kind in "iu" else sums / counts).astype(data.dtype)
    else:
        REDUCTIONS[reduction].at(result, places, updates)
    return result


def top(x, k, axis, largest):
    ranks = np.unique(x.astype(np.float64) if x.dtype.kind not in "iu" else x, return_inverse=True)
    order = np.argsort(ranks[1].reshape(x.shape) * (-1 if largest else 1), axis, kind="stable")
    indices = order.take(range(k), axis)
    return [np.take_along_axis(x, indices, axis), indices]


def detections(batches, classes, count, most, overlap, least):
    generator = np.random.default_rng(count)
    centres = generator.uniform(0, 10, (batches, count, 2))
    boxes = np.concatenate([centres, centres + generator.uniform(-1, 4, centres.shape)], -1)
    boxes[:, ::7, 2] = boxes[:, ::7, 0]
    return {
        "boxes": boxes.astype(np.float32),
        "scores": generator.uniform(-1, 1, (batches, classes, count)).astype(np.float32).round(2),
        "most": ints(most),
        "overlap": floats(overlap),
        "least": floats(least),
    }
