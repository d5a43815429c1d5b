"""FlexAttention, against NumPy in float64, and the kernel that it reaches."""

import numpy as np
import pytest

from helpers.onnx_models import make_model, name_axes, random

# The positions of the queries as a column, and those of the keys as a row.
POSITIONS = """
    shape = Shape(s) rows = Gather(shape, two) columns = Gather(shape, three)
    range = Range(zero, rows, one) i = Unsqueeze(range, last) j = Range(zero, columns, one)
"""
CONSTANTS = {name: np.int64(n) for n, name in enumerate(["zero", "one", "two", "three"])} | {
    "last": np.array([-1]),
    "hidden": np.float32(-np.inf),
    "cap": np.float32(2),
    "slopes": random(4, 1, 1),
}


def get_lead(s):
    return np.arange(s.shape[3]) - np.arange(s.shape[2])[:, None]


# A graph from `s` to `t`, and what it does. It may use the model's constants and its input `bias`.
MODIFIERS = {
    "causal": (
        POSITIONS + "sees = GreaterOrEqual(i, j) t = Where(sees, s, hidden)",
        lambda s, _: np.where(get_lead(s) <= 0, s, -np.inf),
    ),
    "alibi": (
        POSITIONS + "d = Sub(j, i) f = Cast<to=1>(d) b = Mul(f, slopes) t = Add(s, b)",
        lambda s, _: s + get_lead(s) * CONSTANTS["slopes"],
    ),
    "capped bias": (
        "d = Div(s, cap) h = Tanh(d) c = Mul(h, cap) t = Add(c, bias)",
        lambda s, feeds: np.tanh(s / 2) * 2 + feeds["bias"],
    ),
    "across heads": (
        "m = ReduceMean<axes=[1]>(s) t = Add(s, m)",
        lambda s, _: s + s.mean(1, keepdims=True),
    ),
}


def make_feeds(queries=19, keys=37, dtype=np.float32):
    shapes = {"q": (2, 4, queries, 8), "k": (2, 2, keys, 8), "v": (2, 2, keys, 5), "bias": (keys,)}
    return {name: random(*shape, dtype=dtype) for name, shape in shapes.items()}


def make_attention(feeds, *attributes, **modifiers):
    graphs = [f"{name} = {name} (s) => (t) {{ {nodes} }}" for name, nodes in modifiers.items()]
    listed = ", ".join([*attributes, *graphs])
    node = f"y = ai.onnx.preview.FlexAttention{listed and f'<{listed}>'}(q, k, v)"
    model = make_model(node, feeds, CONSTANTS, opset=17)
    model.opset_import.add(domain="ai.onnx.preview", version=1)
    return model


def attend(feeds, score_mod=None, prob_mod=None, scale=8**-0.5):
    q, k, v = (feeds[name].astype(np.float64) for name in "qkv")
    scores = q @ k.repeat(2, 1).swapaxes(2, 3) * scale
    scores = score_mod(scores, feeds) if score_mod else scores
    weights = np.exp(scores) / np.exp(scores).sum(-1, keepdims=True)
    weights = prob_mod(weights, feeds) if prob_mod else weights
    return [(weights @ v.repeat(2, 1)).astype(feeds["q"].dtype)]


def free_lengths(model):
    return name_axes(model, q={2: "rows"}, k={2: "keys"}, v={2: "keys"}, bias={0: "keys"})


@pytest.mark.parametrize("name", MODIFIERS)
def test_a_score_graph_serves_all_lengths(backend, name):
    nodes, function = MODIFIERS[name]
    model = free_lengths(make_attention(make_feeds(), score_mod=nodes))
    feed_sets = make_feeds(), make_feeds(1, 3)
    backend.check_session(model, *feed_sets, reference=lambda feeds: attend(feeds, function))


@pytest.mark.parametrize("name", [None, "causal", "alibi", "capped bias"])
def test_masks_and_biases_are_fused(get_kernels, name):
    modifiers = {"score_mod": MODIFIERS[name][0]} if name else {}
    model = free_lengths(make_attention(make_feeds(), **modifiers))
    kernels = get_kernels(model, "--dim=rows=1..64", "--dim=keys=1..64")
    assert kernels[-1] == "attention"
    assert "dot" not in kernels


def test_both_graphs_and_a_scale(backend):
    feeds = make_feeds()
    (first, score_mod), (second, prob_mod) = MODIFIERS["causal"], MODIFIERS["across heads"]
    model = make_attention(feeds, "scale=1.5", score_mod=first, prob_mod=second)
    backend.check(model, feeds, attend(feeds, score_mod, prob_mod, 1.5), 1e-4, 1e-5)


@pytest.mark.parametrize(
    ("dtype", "attributes", "to", "tolerance"),
    [
        (np.float16, [], 1, 1e-3),
        (np.float16, ["softmax_precision=10"], 10, 1e-3),
        (np.float32, ["softmax_precision=11"], 11, 1e-5),
        (np.float64, [], 11, 1e-12),
    ],
)
def test_the_graphs_work_in_the_precision_of_the_softmax(backend, dtype, attributes, to, tolerance):
    feeds = make_feeds(dtype=dtype)
    nodes = f"b = Cast<to={to}>(bias) t = Add(s, b)"
    model = make_attention(feeds, *attributes, score_mod=nodes)
    expected = attend(feeds, lambda s, _: s + feeds["bias"])
    backend.check(model, feeds, expected, tolerance, tolerance)


@pytest.mark.parametrize(
    ("attributes", "nodes", "message"),
    [
        ([], "t = ReduceMax<axes=[3]>(s)", "the result of 'prob_mod' has the shape"),
        ([], "t = Cast<to=11>(s)", "'prob_mod' must give a tensor of float32"),
        ([], "t = Unheard(s)", "Unheard.*not supported"),
        (["softmax_precision=6"], "t = Identity(s)", "'softmax_precision' cannot be int32"),
    ],
)
def test_bad_graphs_are_refused(backend, attributes, nodes, message):
    feeds = make_feeds()
    backend.check_refused(make_attention(feeds, *attributes, prob_mod=nodes), feeds, message)
