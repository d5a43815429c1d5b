"""Runs one model at several sizes."""

import tencast
from helpers.onnx_models import assert_same, run_interpreted, serialize
from tencast._internal import statistics


def check_sizes(model, feed_sets, compute, **tolerances):
    """Both engines agree with `compute(feeds)` on each set, and one compilation serves them all."""
    session = tencast.InferenceSession(serialize(model), threads=1)
    for feeds in feed_sets:
        expected = compute(feeds)
        assert_same(run_interpreted(model, feeds), expected, **tolerances)
        assert_same(session.run(None, feeds), expected, **tolerances)
    assert statistics(session).compilations == 1
