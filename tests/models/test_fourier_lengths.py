"""Fourier transforms of many lengths and layouts, against NumPy's in extended precision."""

import itertools

import numpy as np
import pytest

from helpers.backends import Backend
from helpers.spectra import KINDS, Transform, assert_within_bound, make_transforms

SHORT = range(1, 131)
LONG = (
    *(2**power for power in range(8, 21)),
    *(250, 360, 400, 441, 625, 729, 961, 1000, 1331, 2310, 4199, 29_791, 44_100, 10**5, 10**6),
    *(257, 514, 1009, 1517, 4099, 37 * 1024, 65_537, 999_983),
)
# The extents before and after the transform's.
LAYOUTS = (((), ()), ((3,), ()), ((20,), ()), ((), (2,)), ((2,), (19,)))
MAX_POINTS = 2**20


@pytest.mark.parametrize("length", [*SHORT, *LONG])
def test_a_length(length):
    """Each kind, with the layouts and types in turn."""
    layouts = [one for one in LAYOUTS if length * np.prod([*one[0], *one[1]]) <= MAX_POINTS]
    ways = list(itertools.product(layouts, (np.float32, np.float64)))
    transforms = []
    for index, kind in enumerate(KINDS):
        (before, after), dtype = ways[(length + 3 * index) % len(ways)]
        transforms.append(Transform(kind, (*before, length, *after), len(before), dtype))
    model, feeds, exact = make_transforms(transforms)
    assert_within_bound(Backend().run(model, feeds), exact, transforms)
