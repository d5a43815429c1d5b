"""The meaning of the three operators for trees. tests/python/kernels has the large forests."""

import itertools

import numpy as np
import pytest

from helpers.backends import BACKENDS
from helpers.forests import (
    AGGREGATES,
    MODES,
    Branch,
    Grower,
    get_special_values,
    make_classifier,
    make_ensemble,
    make_regressor,
    set_attributes,
)
from helpers.onnx_models import floats, ints, run_onnxruntime

# For what only the importer decides.
interpreter = BACKENDS["interpreter"]
TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
LOW_AND_HIGH = {"x": floats([0], [1])}


def stump(low, high):
    return Branch("LEQ", 0, 0.5, low, high)


def check_exactly(backend, model, x, expected=None):
    backend.check(model, {"x": x}, expected, rtol=0, atol=0)


@pytest.mark.parametrize("dtype", ["f", "d"])
def test_each_comparison_of_special_values(backend, dtype):
    """Each has a target of its own."""
    special = np.append(get_special_values(dtype), np.array([np.nan, -np.nan], dtype))
    tests = list(itertools.product(MODES[:-1], special.tolist(), [False, True]))
    trees = [
        Branch(mode, 0, threshold, {target: 1}, {target: 2}, tracks)
        for target, (mode, threshold, tracks) in enumerate(tests)
    ]
    with np.errstate(over="ignore"):
        x = np.concatenate([special, *(np.nextafter(special, end) for end in special[14:16])])
    model = make_regressor(trees, 1, dtype, wide=dtype == "d", n_targets=len(trees))
    check_exactly(backend, model, x[:, None])


def test_thresholds_of_another_type_than_the_input():
    thresholds = [0.1, -0.1, 1e-60, -1e-60, 1e300, -1e300, 0.5]
    x = floats(0.1, -0.1, 0, -0.0, np.inf, -np.inf, 3e38, 0.5)[:, None]
    compare = [np.less_equal, np.less, np.greater_equal, np.greater, np.equal, np.not_equal]
    tests = list(itertools.product(MODES[:-1], thresholds))
    trees = [Branch(mode, 0, value, {i: 1}, {i: 0}) for i, (mode, value) in enumerate(tests)]
    expected = np.hstack([test(x.astype("d"), thresholds) for test in compare]).astype("f")
    model = make_regressor(trees, 1, wide=True, n_targets=len(trees))
    check_exactly(interpreter, model, x, [expected])
    doubles = np.array([[0.1], [np.float32(0.1)], [-0.1], [1e-60], [0]])
    check_exactly(interpreter, make_regressor(trees, 1, "d", n_targets=len(trees)), doubles)


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_are_compared_as_floats(backend, dtype):
    tests = itertools.product(MODES[:-1], [2.0**24, 3, 2.5, -1])
    trees = [Branch(mode, 0, value, {i: 1}, {i: 2}) for i, (mode, value) in enumerate(tests)]
    x = ints(2**24 + 1, 2**24 + 2, 2**24 - 1, 3, 2, -1, -(2**31), dtype=dtype)[:, None]
    check_exactly(backend, make_classifier(trees, 1, list(range(len(trees))), dtype), x)


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_equalities_in_any_order_of_nodes(backend, seed):
    dtype = "fd"[seed % 2]
    grower = Grower(seed, 3, dtype, MODES[:-1], chains=0.5)
    trees = grower.grow_forest(12, 12)
    model = make_regressor(trees, 3, dtype, wide=dtype == "d", shuffle=grower.random)
    check_exactly(backend, model, grower.sample(70))


def test_a_chain_whose_links_have_copies_of_a_subtree_or_differ():
    node = {0: 0}
    for member, weight in [(1, 1), (2, 1), (3, 2), (4, 1), (4, 3)]:
        node = Branch("EQ", 0, member, Branch("LT", 1, 0, {0: weight}, {0: -weight}), node)
    x = np.array(list(itertools.product([0, 1, 2, 3, 4, np.nan], [-1, 1])), "f")
    expected = np.outer([0, 1, 1, 2, 3, 0], [1, -1]).reshape(-1, 1).astype("f")
    check_exactly(interpreter, make_regressor([node], 2), x, [expected])


@pytest.mark.parametrize(("dtype", "aggregate"), [("f", 0), ("d", 1), ("f", 2), ("d", 3)])
def test_sets_of_members(backend, dtype, aggregate):
    grower = Grower(aggregate, 3, dtype, (*MODES, "MEMBER", "MEMBER"))
    trees = grower.grow_forest(9, 14, lambda _: grower.random.integers(3, size=1), least_leaves=2)
    model = make_ensemble(trees, 3, dtype, n_targets=3, aggregate_function=aggregate)
    check_exactly(backend, model, grower.sample(70))


def test_a_large_set_takes_a_features_whole_part(backend):
    sets = [[0, 30], [0, 31], [-3, -2, 0, 1], [-1], [7] * 31, list(range(0, 2000, 50))]
    trees = [Branch("MEMBER", 0, one, {i: 1}, {i: 2}, i % 2) for i, one in enumerate(sets)]
    x = np.add.outer([-4, -3, -2, -1, 0, 1, 7, 30, 31, 50, np.nan, np.inf], [0, 0.5]).astype("f")
    check_exactly(backend, make_ensemble(trees, 1, n_targets=len(sets)), x.reshape(-1, 1))


def test_trees_of_half_floats_that_share_nodes():
    shared = Branch("MEMBER", 0, [1, 3], {0: 1}, {0: 0.25})
    trees = [shared, Branch("GT", 0, 2, shared, {0: 8}), Branch("LT", 0, 0, *[{0: 16}] * 2)]
    x = np.array([[1], [2], [3], [4]], np.float16)
    expected = np.array([[25], [24.25], [18], [16.5]], np.float16)
    check_exactly(interpreter, make_ensemble(trees, 1, np.float16), x, [expected])


@pytest.mark.parametrize("aggregate", AGGREGATES)
@pytest.mark.parametrize("bases", [{}, {"base_values": [0.5, -2.0, 3.0, 1.0]}])
def test_leaves_with_several_votes_or_none(backend, aggregate, bases):
    """The third target has no votes at all, and the fourth's may cancel."""
    trees = [
        stump([(0, 1), (0, 2), (1, -1)], {}),
        Branch("GT", 1, 0, {1: 4, 3: 1}, {0: -8}),
        Branch("GT", 2, 0, {3: -1}, {}),
    ]
    x = np.array(list(itertools.product([0, 1], repeat=3)), "f")
    model = make_regressor(trees, 3, n_targets=4, aggregate_function=aggregate, **bases)
    check_exactly(backend, model, x)


@pytest.mark.parametrize("aggregate", AGGREGATES)
def test_a_single_target_takes_the_first_vote_or_else_the_leafs_value(aggregate):
    model = make_regressor([stump([(0, 1), (0, 2)], {}), {0: 4}], 1, aggregate_function=aggregate)
    model = set_attributes(model, nodes_values=[0.5, 0, 16, 0], base_values=[0.5])
    check_exactly(interpreter, model, LOW_AND_HIGH["x"])


def test_trees_that_are_single_leaves(backend):
    check_exactly(backend, make_regressor([{0: 1.5}, {0: 2}], 4), np.zeros((3, 4), "f"))


def test_a_tree_too_deep_for_recursion():
    node = {0: -1}
    for level in range(50_000, 0, -1):
        node = Branch("LEQ", 0, level, {0: level}, node)
    x = floats([0], [49_999.5], [1e9])
    check_exactly(interpreter, make_regressor([node], 1), x, [floats([1], [50_000], [-1])])


def test_subtrees_that_are_shared_at_every_level(backend):
    """It has 2^200 paths."""
    even, odd = {0: 0}, {0: 1}
    for feature in range(200):
        even, odd = Branch("GT", feature, 0, odd, even), Branch("GT", feature, 0, even, odd)
    x = np.random.default_rng(0).integers(2, size=(40, 200)).astype("f")
    expected = 4 * (x.sum(axis=1, keepdims=True) % 2)
    check_exactly(backend, make_regressor([even] * 4, 200), x, [expected])


def test_one_row_of_rank_one_and_no_rows(backend):
    model = make_regressor([stump({0: 1}, {0: 2})], 1)
    check_exactly(backend, model, np.zeros((0, 1), "f"))
    del model.graph.input[0].type.tensor_type.shape.dim[0]
    check_exactly(backend, model, floats(1), [floats([2])])


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 3])
def test_post_transforms(transform, targets):
    trees = [stump({0: 0.25}, {targets - 1: 0.625}), stump({targets // 2: 0.125}, {0: 0.25})]
    regressor = make_regressor(trees, 1, n_targets=targets, post_transform=transform)
    interpreter.check(regressor, LOW_AND_HIGH, atol=1e-5)
    number = TRANSFORMS.index(transform)
    ensemble = make_ensemble(trees, 1, n_targets=targets, post_transform=number)
    # In a TreeEnsemble, ONNX Runtime swaps SOFTMAX and LOGISTIC.
    interpreter.check(ensemble, LOW_AND_HIGH, run_onnxruntime(regressor, LOW_AND_HIGH), atol=1e-5)


BINARY_LEAVES = {
    "probabilities": ({0: 0.25}, {0: 0.75}),
    "a tie": ({0: 0.5}, {0: 0.375}),
    "margins": ({0: -0.25}, {0: 0.25}),
    "the second class": ({1: 0.25}, {1: 0.75}),
    "both classes": ({0: 0.75, 1: -0.25}, {0: 0.25, 1: 0.75}),
    "either class": ({0: 0.75}, {1: -0.25}),
}


@pytest.mark.parametrize("leaves", BINARY_LEAVES)
def test_two_classes(leaves):
    for transform, bases in itertools.product(TRANSFORMS[:4], [None, [0.125], [0.125, 1.0]]):
        if leaves == "either class" and bases == [0.125]:
            continue  # ONNX Runtime leaves a score unwritten.
        model = make_classifier([stump(*BINARY_LEAVES[leaves])], 1, [0, 1])
        model = set_attributes(model, post_transform=transform, base_values=bases)
        interpreter.check(model, LOW_AND_HIGH)


def test_a_label_is_always_one_of_the_classes():
    """ONNX Runtime gives 0 or 1 in these two cases."""
    both = make_classifier([stump(*BINARY_LEAVES["both classes"])], 1, [5, 7])
    interpreter.check(both, LOW_AND_HIGH, [ints(5, 7), floats([0.75, -0.25], [0.25, 0.75])])
    only = make_classifier([stump({0: 1}, {0: -1})], 1, [5])
    interpreter.check(only, LOW_AND_HIGH, [ints(5, 5), floats([1], [-1])])


@pytest.mark.parametrize("bases", [None, [0.0, -1.0, 0.5, 0.0]])
def test_a_class_with_no_votes_does_not_win(backend, bases):
    model = make_classifier([stump({1: -1}, {1: -3, 2: -2})], 1, [9, 4, 7, 1])
    backend.check(set_attributes(model, base_values=bases), LOW_AND_HIGH)


@pytest.mark.parametrize("classes", [2, 3])
def test_ties_of_a_random_forest_fall_as_in_onnx_runtime(backend, classes):
    """A sum in any other order would break them by its rounding."""
    grower = Grower(classes, 4)

    def make_leaf():
        winner = grower.random.integers(classes)
        return {c: 0.01 * (c == winner) for c in range(1 if classes == 2 else classes)}

    model = make_classifier([grower.grow(6, make_leaf) for _ in range(100)], 4, [3, 8, 1][:classes])
    x = grower.sample(100)
    best = np.sort(interpreter.run(model, {"x": x})[1])
    assert np.isclose(best[:, -1], best[:, -2]).any()
    check_exactly(backend, model, x)


FAULTS = {
    "tree 0 has a cycle": {"nodes_truenodeids": [1, 0, 0, 0, 0]},
    "node at index 1 leads back to itself": {"nodes_falsenodeids": [4, 1, 0, 0, 0]},
    "node 1 of tree 0 has the child 9, which does not": {"nodes_truenodeids": [1, 9, 0, 0, 0]},
    "has the child -1": {"nodes_falsenodeids": [-1, 3, 0, 0, 0]},
    "two nodes with the id 3": {"nodes_nodeids": [0, 1, 3, 3, 4]},
    "the feature 2, so the input needs at least 3": {"nodes_featureids": [0, 2, 0, 0, 0]},
    "the feature -1, which no input has": {"nodes_featureids": [-1, 1, 0, 0, 0]},
    "'nodes_values' has 1 elements, but 'nodes_modes' has 5": {"nodes_values": [1.0]},
    "'BRANCH', which is no mode": {"nodes_modes": ["BRANCH"] * 5},
    "it has no trees": {"nodes_modes": None},
    "names node 7 of tree 0": {"target_nodeids": [2, 3, 7]},
    "the target 1, but the targets are 0 to 0": {"target_ids": [0, 0, 1]},
    "'target_weights' has 0 elements": {"target_weights": None},
    "'base_values' has 2 elements": {"base_values": [1.0, 2.0]},
    "'n_targets' is missing": {"n_targets": None},
}
FAULTS_OF_INDICES = {
    "tree 0 has a cycle": {"nodes_trueleafs": [0, 0], "nodes_truenodeids": [1, 0]},
    "goes to leaf 3, but there are only 3": {"nodes_falsenodeids": [3, 1]},
    "goes to node -1": {"tree_roots": [-1]},
    "fewer sets than": {"membership_values": None},
    "'aggregate_function' cannot be 4": {"aggregate_function": 4},
}


@pytest.mark.parametrize(
    ("make", "mode", "faults"),
    [(make_regressor, "LT", FAULTS), (make_ensemble, "MEMBER", FAULTS_OF_INDICES)],
)
def test_a_malformed_forest_is_refused(make, mode, faults):
    inner = Branch(mode, 1, [1] if mode == "MEMBER" else 1, {0: 1}, {0: 2})
    for message, attributes in faults.items():
        model = set_attributes(make([stump(inner, {0: 3})], 2), **attributes)
        BACKENDS["cpu"].check_refused(model, {"x": np.zeros((1, 2), "f")}, message)


def test_a_long_list_is_parsed_only_by_the_import_which_notices_damage():
    model = make_regressor([stump({0: 1}, {0: 2}) for _ in range(20_000)], 1)
    whole = model.SerializeToString()
    interpreter.check(whole, LOW_AND_HIGH, [floats([20_000], [40_000])])
    for name in b"nodes_featureids", b"nodes_missing_value_tracks_true":
        place = whole.index(name) + len(name) + 1000
        damaged = whole[:place] + b"\xff" * 20 + whole[place + 20 :]
        BACKENDS["cpu"].check_refused(damaged, LOW_AND_HIGH, name.decode())


def test_a_free_number_of_features_is_checked_in_each_call(backend):
    model = make_regressor([Branch("LT", 2, 0, {0: 1}, {0: 2})], "features")
    check_exactly(backend, model, floats([0, 0, -1, 0], [0, 0, 1, 0]))
    backend.check_refused(model, {"x": floats([0, 0])}, "reads the feature 2")
