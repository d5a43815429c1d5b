"""Models whose inputs and outputs are strings, maps, sequences or optionals."""

import numpy as np
import onnx

from helpers.onnx_models import assert_same, parse

# As scikit-learn's exporter writes a pipeline: a category, a linear model, labels and a ZipMap.
CLASSIFIER = """
g (float[n,2] x, string[n,1] colour) => (string[n] label, seq(map(string, float)) chances)
  <string[1,3] colours = {"red", "gr\\"ün", "blue"}> {
  matches = Equal(colour, colours)
  hot = Cast<to=1>(matches)
  features = Concat<axis=1>(x, hot)
  label, scores = ai.onnx.ml.LinearClassifier<
    classlabels_strings=["oak", "ash", "elm"], post_transform="SOFTMAX", intercepts=[0., 0., 0.],
    coefficients=[1., 0., 5., 0., 0., 0., 1., 0., 5., 0., -1., -1., 0., 0., 5.]>(features)
  chances = ai.onnx.ml.ZipMap<classlabels_strings=["oak", "ash", "elm"]>(scores)
}"""
CLASSIFIER_FEEDS = {
    "x": np.array([[0, 1], [1, 0], [0.5, 0], [-2, -1]], np.float32),
    "colour": np.array([["red"], ['gr"ün'], ["mauve"], ["blue"]]),
}

SCALE_EACH = """
g (seq(float[h,w]) xs, float scale) => (seq(float[h,w]) ys) {
  ys = SequenceMap<body = each (float[?,?] x, float s) => (float[?,?] y) { y = Mul(x, s) }>(
    xs, scale)
}"""

ADD_IF_GIVEN = """
g (float[n] x, optional(float[n]) bias) => (float[n] y, optional(float[n]) same) {
  given = OptionalHasElement(bias)
  y = If(given) <
    then_branch = add () => (float[n] sum) { b = OptionalGetElement(bias)  sum = Add(x, b) },
    else_branch = negate () => (float[n] minus) { minus = Neg(x) }>
  same = Identity(bias)
}"""


def parse_with_ml(text):
    model = parse(text)
    model.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    return model


def assert_same_values(actual, expected):
    """As `assert_same`, for any of a session's results. The order of a dict's keys counts."""
    assert type(actual) is type(expected)
    if isinstance(expected, list):
        for got, wanted in zip(actual, expected, strict=True):
            assert_same_values(got, wanted)
    elif isinstance(expected, dict):
        assert list(map(repr, actual)) == list(map(repr, expected))
        assert {type(value) for value in actual.values()} == {float}
        np.testing.assert_allclose(list(actual.values()), list(expected.values()), 1e-5, 1e-6)
    elif expected is not None and expected.dtype == object:
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        assert list(map(repr, actual.flat)) == list(map(repr, expected.flat))
    elif expected is not None:
        assert actual.flags.c_contiguous
        assert_same([actual], [expected])
