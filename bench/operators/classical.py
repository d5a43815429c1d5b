"""The sweep's cases for the operators of classical models, on a table of 2,000 rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.operators.node import CONTRIB, ML, Node, constant, integers, rows, weights

ROWS, FEATURES, CLASSES, SUPPORT_VECTORS, VOCABULARY = 2000, 64, 10, 200, 1000


def list_classical() -> Iterator[Node]:
    random = np.random.default_rng(0)
    table = rows(ROWS, FEATURES)

    def draw(count: int) -> Any:
        return random.standard_normal(count).tolist()

    yield Node(f"{ML}Scaler", table, offset=draw(FEATURES), scale=draw(FEATURES))
    sparse = table.map(lambda x: np.maximum(x, 0))
    yield Node(f"{ML}Imputer", sparse, imputed_value_floats=draw(FEATURES))
    yield Node(f"{ML}Binarizer", table, threshold=0.5)
    yield Node(f"{ML}Normalizer", table, norm="L2")
    yield Node(f"{ML}ArrayFeatureExtractor", table, constant(range(0, FEATURES, 3)))
    yield Node(f"{ML}FeatureVectorizer", table, table, inputdimensions=[FEATURES] * 2)

    categories = [*range(0, 100, 2)]
    yield Node(f"{ML}OneHotEncoder", integers(100, ROWS, 1), cats_int64s=categories)
    keys = random.choice(10 * VOCABULARY, VOCABULARY, replace=False).tolist()
    codes = integers(10 * VOCABULARY, ROWS, 8)
    yield Node(f"{ML}LabelEncoder", codes, keys_int64s=keys, values_floats=draw(VOCABULARY))
    terms: dict[str, Any] = {"min_gram_length": 1, "max_gram_length": 1, "max_skip_count": 0}
    terms |= {"ngram_counts": [0], "ngram_indexes": range(VOCABULARY), "pool_int64s": keys}
    yield Node("TfIdfVectorizer", integers(10 * VOCABULARY, 100, 200), mode="TF", **terms)

    yield Node(f"{ML}LinearRegressor", table, coefficients=draw(FEATURES), intercepts=draw(1))
    labels: dict[str, Any] = {"outputs": 2, "classlabels_ints": range(CLASSES)}
    linear: dict[str, Any] = {"coefficients": draw(CLASSES * FEATURES), "intercepts": draw(CLASSES)}
    yield Node(f"{ML}LinearClassifier", table, post_transform="SOFTMAX", **labels, **linear)
    machine: dict[str, Any] = {"kernel_type": "RBF", "kernel_params": [1 / FEATURES, 0.0, 3.0]}
    machine["support_vectors"] = draw(SUPPORT_VECTORS * FEATURES)
    one: dict[str, Any] = {"coefficients": draw(SUPPORT_VECTORS), "rho": draw(1)}
    yield Node(f"{ML}SVMRegressor", table, n_supports=SUPPORT_VECTORS, **machine, **one)
    pairs: dict[str, Any] = {
        "vectors_per_class": [SUPPORT_VECTORS // CLASSES] * CLASSES,
        "coefficients": draw((CLASSES - 1) * SUPPORT_VECTORS),
        "rho": draw(CLASSES * (CLASSES - 1) // 2),
    }
    yield Node(f"{ML}SVMClassifier", table, **labels, **machine, **pairs)
    yield Node(f"{CONTRIB}CDist", table, weights(SUPPORT_VECTORS, FEATURES), metric="euclidean")
