"""The operators of ai.onnx.ml that prepare numeric features, against ONNX Runtime."""

import numpy as np
import pytest

from helpers.backends import BACKENDS
from helpers.classical import check_ml, check_model, ml_model, ml_node
from helpers.onnx_models import floats, ints, random

NAN = np.nan


@pytest.mark.parametrize(
    "x",
    [random(5, 3), random(3, dtype=np.int64), random(2, 3, 2, dtype=np.float64) + 1e8],
    ids=["matrix", "row", "float64"],
)
def test_scaler(backend, x):
    offset = 1e8 if x.dtype == np.float64 else 1.5
    each = ml_node("Scaler", outputs="each", offset=[offset, 0.0, 2.0], scale=[2.0, 3.0, -1.0])
    check_ml(backend, [each, ml_node("Scaler", offset=[offset], scale=[0.5])], x)


def test_imputer(backend):
    def imputer(name, values, missing):
        return ml_node(
            "Imputer", "x", name, imputed_value_floats=values, replaced_value_float=missing
        )

    nodes = [
        imputer("each", [7.0, 8.0, 9.0], NAN),
        imputer("all", [7.0], 0.0),
        imputer("first", [7.0, 8.0], 1.0),
    ]
    check_ml(backend, nodes, floats([NAN, 0, 1], [1, -0.0, NAN], [np.inf, NAN, 0]))
    large = 2**60 + 1
    node = ml_node("Imputer", imputed_value_int64s=[-large, 3], replaced_value_int64=large)
    check_ml(backend, [node], ints([large, large - 1], [0, large]))


@pytest.mark.parametrize(
    "x",
    [
        floats([-4, 2, 1], [-1, -2, -4], [NAN, 1, 2], [0, 0, 0], [1e20, 1, 1], [1e-30, 0, 0]),
        ints(-3, 4, 0, dtype=np.int32),
    ],
    ids=["matrix", "row"],
)
def test_normalizer(backend, x):
    check_ml(backend, [ml_node("Normalizer", "x", n, norm=n) for n in ("MAX", "L1", "L2")], x)


def test_binarizer(backend):
    nodes = [ml_node("Binarizer", threshold=0.1), ml_node("Binarizer", outputs="default")]
    check_ml(backend, nodes, floats([0.1, 0.10000001, 0, -np.inf, np.inf, 0.05]))
    feeds = {"x": floats(1, NAN)}
    backend.check_refused(ml_model(nodes, feeds), feeds, "the input holds a NaN")


@pytest.mark.parametrize("x", [random(4), random(2, 3, 4, dtype=np.int64)], ids=["row", "ints"])
def test_array_feature_extractor(backend, x):
    feeds = {"x": x, "i": ints([3, 0], [0, 2])}
    model = ml_model([ml_node("ArrayFeatureExtractor", "x i")], feeds)
    model.graph.input[1].type.tensor_type.shape.dim[0].dim_value = 2
    check_model(backend, model, feeds)
    for index in -1, 4:
        backend.check_refused(model, feeds | {"i": np.full((2, 2), index)}, "out of range")


def test_feature_vectorizer_cuts_and_pads(backend):
    feeds = {"a": random(3, 4), "b": random(3, 1), "c": random(3, 2, 2)}
    node = ml_node("FeatureVectorizer", "a b c", inputdimensions=[2, 3, 4])
    check_model(backend, ml_model([node], feeds), feeds)


@pytest.mark.parametrize(
    "keys",
    [
        np.arange(-3, 40),
        ints(9, 2, 2, -5, 700),
        ints(2**63 - 1, -(2**63), 0, 2**53 + 1, 2**53 + 1),
        (np.arange(37, dtype=np.uint64) * pow(0x9E3779B97F4A7C15, -1, 2**64)).view(np.int64),
        np.random.default_rng(0).integers(-(2**40), 2**40, 50_000),
    ],
    ids=["consecutive", "table", "extremes", "colliding", "large"],
)
def test_integer_keys(backend, keys):
    some = keys[:: 1 + len(keys) // 50]
    x = np.concatenate([some, some + 1, some - 1, ints(keys.min(), keys.max(), 2**63 - 1, 2**32)])
    node = ml_node("LabelEncoder", keys_int64s=keys, values_int64s=np.arange(len(keys)) * 3)
    check_ml(backend, [node], x, version=2)


@pytest.mark.parametrize("version", [2, 4])
def test_float_keys(backend, version):
    keys = [NAN, 0.0, 1.5, 1.5, -np.inf, -2.0]
    nodes = [
        ml_node("LabelEncoder", keys_floats=keys, values_int64s=range(6), default_int64=2**40),
        ml_node("LabelEncoder", outputs="z", keys_floats=keys, values_floats=random(6)),
    ]
    check_ml(backend, nodes, floats(*keys, -0.0, -NAN, 2, np.inf, 1.5000001), version=version)


def test_keys_and_values_in_tensors(backend):
    keys = np.array([0.1, NAN, -1e300])
    node = ml_node(
        "LabelEncoder", keys_tensor=keys, values_tensor=keys[::-1], default_tensor=np.array([0.3])
    )
    check_ml(backend, [node], np.array([0.1, float(np.float32(0.1)), NAN, -1e300]), version=4)


@pytest.mark.parametrize(
    "x",
    [ints([5, 0, -1], [10**12, 1, 2]), floats(5.9, -0.5, -1.5, NAN, 1e30)],
    ids=["ints", "floats"],
)
def test_one_hot_encoder(backend, x):
    categories = [5, 0, 10**12, -1, 5]
    check_ml(backend, [ml_node("OneHotEncoder", cats_int64s=categories)], x)
    strict = ml_model([ml_node("OneHotEncoder", cats_int64s=categories, zeros=0)], {"x": x})
    check_model(backend, strict, {"x": np.zeros_like(x)})
    backend.check_refused(strict, {"x": x}, "unknown category")


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_a_nan_is_no_category_after_skl2onnxs_cast(backend, dtype):
    x = np.array([[np.nan, 0], [1.5, -np.inf]], dtype)
    cast = ml_node("Cast", outputs="codes", domain="", to=7)
    model = ml_model([cast, ml_node("OneHotEncoder", "codes", cats_int64s=[0, 1])], {"x": x})
    backend.check(model, {"x": x}, [np.array([[[0, 0], [1, 0]], [[0, 1], [0, 0]]], "f")])


def ngrams(name="y", **attributes):
    defaults = {
        "pool_int64s": [1, 2, 9**12, 1, 2, 2, 2, 3, 1, 1, 2, 3, 2, 2, 2],
        "ngram_counts": [0, 3, 9],
        "ngram_indexes": [7, 0, 1, 2, 3, 3, 5, 6],
        "weights": np.arange(1.0, 9),
        "mode": "TF",
        "min_gram_length": 1,
        "max_gram_length": 3,
        "max_skip_count": 0,
    }
    return ml_node("TfIdfVectorizer", outputs=name, domain="", **defaults | attributes)


def test_ngrams(backend):
    nodes = [
        ngrams("a"),
        ngrams(
            "b", mode="IDF", ngram_indexes=range(7, -1, -1), min_gram_length=2, max_skip_count=1
        ),
        ngrams("c", mode="TFIDF", max_gram_length=2, max_skip_count=100),
    ]
    x = np.random.default_rng(0).choice([0, 1, 2, 3, 9**12], (3, 40))
    model = ml_model(nodes, {"x": x})
    model.graph.input[0].type.tensor_type.shape.dim[1].dim_param = "tokens"
    check_model(backend, model, {"x": x}, {"x": x[:, :1]}, {"x": x[:1, :0]})


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (ml_node("Scaler", scale=[1.0] * 3, offset=[0.0] * 3), "'offset' has 3 numbers, but"),
        (ml_node("Imputer", imputed_value_floats=[1.0]), "needs 'imputed_value_int64s'"),
        (ml_node("Normalizer", norm="L3"), "must be one of MAX, L1, L2"),
        (ml_node("FeatureVectorizer", inputdimensions=[1, 1]), "1 inputs, but 'inputdimensions'"),
        (ml_node("FeatureVectorizer", inputdimensions=[-1]), "cannot hold -1"),
        (ml_node("LabelEncoder", keys_int64s=[1], values_int64s=[1, 2]), "1 keys, but 2 values"),
        (ml_node("LabelEncoder", keys_int64s=[1]), "exactly one of 'values_strings'"),
        (ml_node("LabelEncoder", keys_strings=["a"], values_int64s=[1]), "the keys have string"),
        (ml_node("OneHotEncoder", cats_strings=["a"]), "needs the attribute 'cats_int64s'"),
        (ngrams(ngram_counts=[0, 3, 99]), "'ngram_counts' must say where"),
        (ngrams(ngram_counts=[0, 3, 8]), "5 tokens for 2-grams do not fit"),
        (ngrams(ngram_indexes=[0, 1], weights=[1.0] * 2), "3 tokens for 1-grams do not fit"),
        (ngrams(ngram_indexes=[-1] * 8), "must list columns"),
        (ngrams(pool_int64s=[1] * 15), "lists a 1-gram twice"),
        (ngrams(mode="IDF", weights=[1.0]), "'weights' has 1 numbers, but 'ngram_indexes' has 8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_attributes(node, message):
    feeds = {"x": ints([1, 2])}
    BACKENDS["cpu"].check_refused(ml_model([node], feeds, version=2), feeds, message)
