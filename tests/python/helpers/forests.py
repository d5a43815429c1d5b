"""Writes tree ensembles, by hand or at random, as each of ONNX's three operators."""

import dataclasses
import itertools

import numpy as np
import onnx
from onnx import helper, numpy_helper

COMPARISONS = ("LEQ", "LT", "GTE", "GT")
MODES = (*COMPARISONS, "EQ", "NEQ", "MEMBER")  # in the order of TreeEnsemble's numbers
AGGREGATES = ("AVERAGE", "SUM", "MIN", "MAX")


@dataclasses.dataclass(eq=False)
class Branch:
    """A child is a branch, or a leaf: a dict from targets to weights, or a list of such pairs."""

    mode: str
    feature: int
    threshold: float  # the list of members, for the mode MEMBER
    if_true: object
    if_false: object
    nan_is_true: bool = False


def list_nodes(root):
    """Each node once, parents first."""
    nodes, stack = {}, [root]
    while stack:
        node = stack.pop()
        if id(node) not in nodes and isinstance(node, Branch):
            stack += [node.if_false, node.if_true]
        nodes.setdefault(id(node), node)
    return list(nodes.values())


def list_votes(leaf):
    return list(leaf.items()) if isinstance(leaf, dict) else leaf


def describe_by_ids(trees, prefix, wide=False, shuffle=None):
    """The attributes of a regressor or a classifier. `shuffle` mixes all but the roots."""
    nodes, votes = [], []
    for tree, root in enumerate(trees):
        own = list_nodes(root)
        ids = shuffle.permutation(len(own)) if shuffle else range(len(own))
        numbers = {id(node): int(number) for node, number in zip(own, ids, strict=True)}
        rows = []
        for node in own:
            if isinstance(node, Branch):
                test = f"BRANCH_{node.mode}", node.feature, node.threshold, int(node.nan_is_true)
                children = numbers[id(node.if_true)], numbers[id(node.if_false)]
                rows.append((tree, numbers[id(node)], *test, *children))
            else:
                rows.append((tree, numbers[id(node)], "LEAF", 0, 0, 0, 0, 0))
                votes += [(tree, numbers[id(node)], *vote) for vote in list_votes(node)]
        nodes += [rows[0], *(rows[1:][::-1] if shuffle else rows[1:])]
    names = "treeids nodeids modes featureids values missing_value_tracks_true truenodeids"
    names = [f"nodes_{name}" for name in (*names.split(), "falsenodeids")]
    names += [f"{prefix}_{name}" for name in ("treeids", "nodeids", "ids", "weights")]
    columns = itertools.chain(zip(*nodes, strict=True), zip(*votes, strict=True))
    attributes = dict(zip(names, map(list, columns), strict=True))
    for name in ("nodes_values", f"{prefix}_weights"):
        numbers = np.array(attributes.pop(name), np.float64)
        attributes |= (
            {f"{name}_as_tensor": numpy_helper.from_array(numbers)}
            if wide
            else {name: numbers.tolist()}
        )
    return attributes


def wrap(operator, attributes, outputs, dtype, shape, version=3):
    """A model of one node, whose input is `x`. `outputs` maps names to NumPy's types."""
    ports = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), dims)
        for name, kind, dims in [("x", dtype, shape), *((*item, None) for item in outputs.items())]
    ]
    node = helper.make_node(operator, ["x"], list(outputs), domain="ai.onnx.ml", **attributes)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("ai.onnx.ml", version)]
    graph = helper.make_graph([node], "forest", ports[:1], ports[1:])
    return helper.make_model(graph, opset_imports=opsets, ir_version=10)


def make_regressor(trees, features, dtype="f", rows="n", wide=False, shuffle=None, **attributes):
    attributes = {"n_targets": 1} | describe_by_ids(trees, "target", wide, shuffle) | attributes
    return wrap("TreeEnsembleRegressor", attributes, {"y": "f"}, dtype, [rows, features])


def make_classifier(trees, features, labels, dtype="f", **attributes):
    attributes = describe_by_ids(trees, "class") | {"classlabels_int64s": labels} | attributes
    outputs = {"label": np.int64, "y": "f"}
    return wrap("TreeEnsembleClassifier", attributes, outputs, dtype, ["n", features])


def make_ensemble(trees, features, dtype="f", **attributes):
    """A TreeEnsemble. Each root is a branch, and each leaf has one vote."""
    nodes = list({id(node): node for root in trees for node in list_nodes(root)}.values())
    branches = [node for node in nodes if isinstance(node, Branch)]
    leaves = [node for node in nodes if not isinstance(node, Branch)]
    places = {id(node): place for kind in (branches, leaves) for place, node in enumerate(kind)}
    sets = [[*node.threshold, np.nan] for node in branches if node.mode == "MEMBER"]
    tensors = {
        "nodes_modes": np.array([MODES.index(node.mode) for node in branches], np.uint8),
        "nodes_splits": np.array(
            [0 if n.mode == "MEMBER" else n.threshold for n in branches], dtype
        ),
        "leaf_weights": np.array([list_votes(leaf)[0][1] for leaf in leaves], dtype),
    } | ({"membership_values": np.concatenate(sets).astype(dtype)} if sets else {})
    described = {name: numpy_helper.from_array(array) for name, array in tensors.items()} | {
        "n_targets": 1,
        "tree_roots": [places[id(root)] for root in trees],
        "leaf_targetids": [list_votes(leaf)[0][0] for leaf in leaves],
        "nodes_featureids": [node.feature for node in branches],
        "nodes_missing_value_tracks_true": [int(node.nan_is_true) for node in branches],
    }
    for side in ("true", "false"):
        children = [getattr(node, f"if_{side}") for node in branches]
        described[f"nodes_{side}nodeids"] = [places[id(child)] for child in children]
        described[f"nodes_{side}leafs"] = [int(not isinstance(child, Branch)) for child in children]
    return wrap("TreeEnsemble", described | attributes, {"y": dtype}, dtype, ["n", features], 5)


def set_attributes(model, **attributes):
    """None removes one."""
    node = model.graph.node[0]
    kept = [one for one in node.attribute if one.name not in attributes]
    del node.attribute[:]
    node.attribute.extend(kept)
    node.attribute.extend(
        helper.make_attribute(name, value)
        for name, value in attributes.items()
        if value is not None
    )
    return onnx.ModelProto.FromString(model.SerializeToString())


def get_special_values(dtype):
    limits = np.finfo(dtype)
    sizes = [0, limits.smallest_subnormal, limits.tiny, 0.1, 1, 2.5, limits.max, np.inf]
    return np.array([sign * size for size in sizes for sign in (1.0, -1.0)], dtype)


class Grower:
    """Random trees, and rows whose values lie on their thresholds or just beside them."""

    def __init__(self, seed, features, dtype="f", modes=COMPARISONS, chains=0.0):
        """`chains` is the share of branches that test categories, as LightGBM's are exported."""
        self.random = np.random.default_rng(seed)
        self.features, self.modes, self.chains = features, modes, chains
        plain = self.random.standard_normal(48).astype(dtype)
        self.thresholds = np.concatenate([get_special_values(dtype), plain])
        self.categories = np.array([0, 1, 2, 5, 30, 31, 32, 33, 61, 62, 63, 64, 200, 1000], dtype)

    def choose_set(self, share_of_fractions):
        pool = self.categories[: self.random.choice([4, 7, 14])]
        if self.random.random() < share_of_fractions:
            pool = np.concatenate([pool, self.thresholds[-3:]])
        return self.random.choice(pool, self.random.integers(1, len(pool)), replace=False).tolist()

    def grow(self, leaves, make_leaf):
        """A tree with that many leaves, which is far from balanced."""
        if leaves == 1:
            return make_leaf()
        count = int(self.random.integers(1, leaves))
        if_true, node = self.grow(count, make_leaf), self.grow(leaves - count, make_leaf)
        feature, tracks = int(self.random.integers(self.features)), self.random.random() < 0.5
        if self.random.random() < self.chains:
            for member in self.choose_set(0.2):
                node = Branch("EQ", feature, member, if_true, node, tracks)
            return node
        mode = self.random.choice(self.modes)
        # ONNX Runtime refuses a member that is not whole.
        test = (
            self.choose_set(0) if mode == "MEMBER" else float(self.random.choice(self.thresholds))
        )
        return Branch(mode, feature, test, if_true, node, tracks)

    def grow_forest(self, trees, most_leaves, get_targets=lambda tree: [0], least_leaves=1):
        """`get_targets` is asked for each leaf, with its tree's index."""

        def grow_one(tree):
            leaves = int(self.random.integers(least_leaves, most_leaves + 1))
            return self.grow(leaves, lambda: {int(t): self.weigh() for t in get_targets(tree)})

        return [grow_one(tree) for tree in range(trees)]

    def weigh(self):
        return float(np.float32(self.random.standard_normal()))

    def sample(self, rows):
        known = np.concatenate([self.thresholds, self.categories])
        with np.errstate(over="ignore"):
            near = [np.nextafter(known, known.dtype.type(end)) for end in (np.inf, -np.inf)]
        missing = np.array([np.nan, -np.nan] * 8, known.dtype)
        pool = np.concatenate([known, *near, missing, *[self.categories] * 4])
        return self.random.choice(pool, (rows, self.features))
