"""Linear models and support vector machines, against ONNX Runtime."""

import numpy as np
import pytest

from helpers.backends import BACKENDS
from helpers.classical import check_ml, check_model, ml_model, ml_node
from helpers.onnx_models import floats, random, run_onnxruntime

TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO", "PROBIT"]


def classifier(op_type, name, **attributes):
    return ml_node(op_type, outputs=f"label_{name} scores_{name}", **attributes)


def svc(name, counts, features, kernel="RBF", gamma=0.3, degree=3.0, platt=False, **attributes):
    generator = np.random.default_rng(len(counts))
    classes, vectors = len(counts), sum(counts)
    pairs = classes * (classes - 1) // 2
    if platt:
        attributes["prob_a"] = -generator.uniform(0.5, 3, pairs)
        attributes["prob_b"] = generator.normal(0, 0.3, pairs)
    return classifier(
        "SVMClassifier",
        name,
        support_vectors=random(vectors, features),
        vectors_per_class=counts,
        coefficients=generator.normal(0, 1, (classes - 1, vectors)),
        rho=generator.normal(0, 0.1, pairs),
        kernel_type=kernel,
        kernel_params=[gamma, 0.5, degree],
        classlabels_ints=[7 - 3 * i for i in range(classes)],
        **attributes,
    )


@pytest.mark.parametrize(("columns", "labels"), [(3, [5, -1, 2**40]), (1, [4, 9])])
def test_linear_classifier_with_each_transform(backend, columns, labels):
    # ONNX Runtime leaves half of a binary classifier's probits unwritten.
    transforms = TRANSFORMS[:-1] if len(labels) == 2 else TRANSFORMS
    coefficients = floats([0.1, 0.2], [0, 0], [0.3, -0.1])[:columns]
    nodes = [
        classifier(
            "LinearClassifier",
            transform,
            coefficients=coefficients,
            intercepts=[0.0] * columns,
            classlabels_ints=labels,
            post_transform=transform,
        )
        for transform in transforms
    ]
    check_ml(backend, nodes, floats([1, 0.5], [0, 0], [-1, -3], [2, -1], [0, 1], [-90, 200]))


def test_probits_of_a_binary_classifier_are_those_of_both_probabilities(backend):
    def make(**attributes):
        node = classifier("LinearClassifier", "", classlabels_ints=[0, 1], **attributes)
        return ml_model([node], feeds)

    feeds = {"x": floats([0.25], [0.9])}
    one = make(coefficients=[1.0], intercepts=[0.0], post_transform="PROBIT")
    two = make(coefficients=[-1.0, 1.0], intercepts=[1.0, 0.0], post_transform="PROBIT")
    backend.check(one, feeds, [np.ones(2, np.int64), run_onnxruntime(two, feeds)[1]])


def test_a_nan_wins_only_in_the_first_column(backend):
    nodes = [
        classifier(
            "LinearClassifier",
            column,
            coefficients=[1.0, 2.0, 3.0],
            intercepts=np.where(np.arange(3) == column, np.nan, 0),
            classlabels_ints=[0, 1, 2],
        )
        for column in range(3)
    ]
    check_ml(backend, nodes, floats([1], [-1], [0], [np.nan], [-np.inf]))


@pytest.mark.parametrize("x", [random(3, dtype=np.float64), random(4, 3, dtype=np.int64)])
def test_other_types_and_a_single_row(backend, x):
    linear = classifier(
        "LinearClassifier",
        "linear",
        coefficients=random(2, 3),
        intercepts=[1.0, 2.0],
        classlabels_ints=[1, 0],
    )
    check_ml(backend, [linear, svc("svc", [2, 3], 3)], x, tolerance=1e-4)


def test_linear_regressor(backend):
    def regressor(targets, transform, intercepts):
        return ml_node(
            "LinearRegressor",
            outputs=f"y_{targets}_{transform}",
            coefficients=random(targets, 3) / 20,
            intercepts=intercepts,
            targets=targets,
            post_transform=transform,
        )

    nodes = [regressor(n, name, [0.2] * n) for n in (1, 2) for name in TRANSFORMS]
    # skl2onnx writes a single 0 for a model with no intercepts.
    check_ml(backend, [*nodes, regressor(3, "NONE", [1.0])], random(19, 3), random(0, 3))


def test_each_kernel(backend):
    kernels = [("LINEAR", 0), ("POLY", 2), ("POLY", 3), ("POLY", 5), ("RBF", 0), ("SIGMOID", 0)]
    nodes = [svc(f"{name}{n}", [3, 1, 5], 4, name, degree=float(n)) for name, n in kernels]
    check_ml(backend, nodes, random(37, 4), tolerance=1e-4)


@pytest.mark.parametrize("gamma", [0.05, 3.0])
def test_distances_of_many_features_far_from_the_origin(backend, gamma):
    vectors = random(9, 24) + 1000
    node = ml_node(
        "SVMRegressor",
        support_vectors=vectors,
        n_supports=9,
        coefficients=random(9),
        rho=[0.5],
        kernel_type="RBF",
        kernel_params=[gamma, 0.0, 0.0],
    )
    x = vectors + random(9, 24)[::-1] / 10
    x[0, 3], x[1, 5] = np.inf, np.nan
    check_ml(backend, [node], x, tolerance=2e-6)


@pytest.mark.parametrize("classes", [2, 3])
def test_large_kernel_values_that_cancel(backend, classes):
    """As with features that were never scaled. Each kernel value is exact, but no sum of them."""
    vectors = np.random.default_rng(0).integers(3000, 4000, 200).astype(np.float32)
    node = classifier(
        "SVMClassifier",
        "",
        support_vectors=np.concatenate([vectors, vectors[::-1]]),
        vectors_per_class=[200, 200, 0][:classes],
        coefficients=([1.0] * 200 + [-1.0] * 200) * (classes - 1),
        rho=[0.25] * (2 * classes - 3),
        kernel_params=[0.0] * 3,
        classlabels_ints=range(classes),
    )
    check_ml(backend, [node], floats([3001], [3333], [3999]))


def test_binary_machine_with_each_transform(backend):
    nodes = [svc(name, [2, 3], 2, post_transform=name) for name in TRANSFORMS[:-1]]
    check_ml(backend, nodes, np.vstack([random(20, 2), floats([np.nan, 0])]))


@pytest.mark.parametrize("counts", [[4, 3], [3, 0, 4, 2], [2, 1, 3] * 4])
def test_votes_and_coupled_probabilities(backend, counts):
    nodes = [svc("votes", counts, 3), svc("platt", counts, 3, platt=True)]
    x = np.vstack([random(40, 3), floats([np.nan, 0, 0])])
    check_ml(backend, nodes, x, x[:1], x[-1:], x[:0])


def test_machines_without_support_vectors(backend):
    shared = {"rho": [0.1], "kernel_params": [0.0] * 3}
    nodes = [
        classifier("SVMClassifier", i, coefficients=weights, classlabels_ints=labels, **shared)
        for i, (weights, labels) in enumerate(
            [(random(3, 2), [3, 1, 2]), (random(2, 2), [5, 6]), (abs(random(2, 2)), [5, 6])]
        )
    ]
    nodes += [
        ml_node("SVMRegressor", outputs=f"y{i}", coefficients=random(2), one_class=i, **shared)
        for i in (0, 1)
    ]
    check_ml(backend, nodes, random(50, 2))


@pytest.mark.parametrize(("features", "dtype"), [(3, np.float64), (20, np.float32)])
def test_cdist(backend, features, dtype):
    feeds = {"x": random(5, features, dtype=dtype)}
    nodes = [
        ml_node("CDist", "x points", metric, "com.microsoft", metric=metric)
        for metric in ("euclidean", "sqeuclidean")
    ]
    points = random(11, features, dtype=dtype)
    check_model(backend, ml_model(nodes, feeds, constants={"points": points}), feeds)


def change(node, **attributes):
    kept = [attribute for attribute in node.attribute if attribute.name not in attributes]
    changed = ml_node(node.op_type, outputs=" ".join(node.output), **attributes)
    changed.attribute.extend(kept)
    return changed


LINEAR = classifier(
    "LinearClassifier", "", coefficients=[1.0] * 6, intercepts=[0.0] * 3, classlabels_ints=[0, 1, 2]
)
SVC = svc("", [1, 2, 1], 2, platt=True)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        (change(LINEAR, coefficients=[1.0] * 7), "7 numbers, which cannot be dealt out to 3"),
        (change(LINEAR, coefficients=[1.0] * 9), r"the input has the shape \[.*2\], but needs"),
        (change(LINEAR, classlabels_ints=[0, 1]), "2 labels for 3 classes"),
        (change(LINEAR, classlabels_strings=["a"]), "takes only one"),
        (change(LINEAR, post_transform="SQUARE"), "must be one of NONE, SOFTMAX"),
        (ml_node("LinearRegressor", coefficients=[1.0], targets=0), "'targets' cannot be 0"),
        (change(SVC, vectors_per_class=[2, 2]), "3 labels and 2 'vectors_per_class'"),
        (change(SVC, vectors_per_class=[5, -2, 1]), "cannot hold -2"),
        (change(SVC, vectors_per_class=[1, 1, 1]), "8 numbers, which cannot be dealt out to 3"),
        (change(SVC, coefficients=[1.0]), "'coefficients' has 1 numbers, but needs 8"),
        (change(SVC, rho=[1.0]), "'rho' has 1 numbers, but needs 3"),
        (change(SVC, prob_b=[1.0]), "'prob_b' has 1 numbers, but needs 3"),
        (change(SVC, kernel_params=[1.0]), "'kernel_params' has 1 numbers, but needs 3"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_malformed_attributes(node, message):
    feeds = {"x": random(2, 2)}
    BACKENDS["cpu"].check_refused(ml_model([node], feeds), feeds, message)
