"""Strings, maps, sequences and optionals go in and out of a session as in ONNX Runtime."""

import numpy as np
import onnx
import pytest

import tencast
from helpers.backends import BACKENDS
from helpers.onnx_models import floats, ints, open_onnxruntime, random, serialize
from helpers.port_forms import (
    ADD_IF_GIVEN,
    CLASSIFIER,
    CLASSIFIER_FEEDS,
    SCALE_EACH,
    assert_same_values,
    parse_with_ml,
)
from tencast._internal import statistics

PASS_STRINGS = """g (string[n] a, string[n] b) => (string[?] both, bool[n] same)
  <string[1] known = {"known"}> { both = Concat<axis=0>(a, known, b)  same = Equal(a, b) }"""
VECTORIZE = """g (map(string, float) x) => (float[1,3] y) {
  y = ai.onnx.ml.DictVectorizer<string_vocabulary=["z", "a", "m"]>(x) }"""
PASS_SEQUENCE = "g (seq(float[2,n]) xs) => (seq(float[2,n]) ys) { ys = Identity(xs) }"
TWO = np.array(2, np.float32)


def open_session(text, **options):
    return tencast.InferenceSession(serialize(parse_with_ml(text)), threads=1, **options)


def check(backend, text, *feed_sets, compilations=None):
    model = parse_with_ml(text)
    session, peer = backend.open(model), open_onnxruntime(model)
    for feeds in feed_sets:
        assert_same_values(session.run(None, feeds), peer.run(None, feeds))
    if compilations is not None:
        backend.assert_compilations(session, compilations)


def test_a_classifier(backend):
    first = {name: array[:1] for name, array in CLASSIFIER_FEEDS.items()}
    check(backend, CLASSIFIER, CLASSIFIER_FEEDS, first, compilations=1)


@pytest.mark.parametrize("text", [CLASSIFIER, VECTORIZE, SCALE_EACH, ADD_IF_GIVEN])
def test_the_ports_are_described_as_declared(text):
    def describe(session):
        return [(p.name, p.type, p.shape) for p in session.get_inputs() + session.get_outputs()]

    assert describe(open_session(text)) == describe(open_onnxruntime(parse_with_ml(text)))


def test_outputs_are_chosen_by_name():
    label, chances = open_onnxruntime(parse_with_ml(CLASSIFIER)).run(None, CLASSIFIER_FEEDS)
    session = open_session(CLASSIFIER)
    assert_same_values(session.run(["chances", "label"], CLASSIFIER_FEEDS), [chances, label])
    only = open_session(CLASSIFIER, outputs=["chances"], dims={"n": 4})
    assert_same_values(only.run(None, CLASSIFIER_FEEDS), [chances])
    with pytest.raises(tencast.Error, match=r"no output 'ys.layout'; its outputs are 'ys'$"):
        open_session(SCALE_EACH).run(["ys.layout"], {"xs": [], "scale": TWO})


def test_strings_that_the_model_lacks_stay_apart(backend):
    names = np.array(["new", "known", "other", "", "ü\N{SNOWMAN}"])
    check(
        backend,
        PASS_STRINGS,
        {"a": names, "b": names[::-1]},
        {"a": names.astype(object), "b": ["new", "new", "x", "", "y"]},
        {"a": np.array([1, None, np.nan], object), "b": ["1", "none", "nan"]},
        compilations=1,
    )


def test_a_constant_may_be_a_string():
    session = open_session(PASS_STRINGS, constants={"a": ["new", "known"]})
    both, same = session.run(None, {"b": np.array([b"new", b"other"])})
    assert both.tolist() == ["new", "known", "known", "new", "other"]
    assert same.tolist() == [True, False]
    with pytest.raises(tencast.Error, match="int32, but strings are expected"):
        open_session(PASS_STRINGS, constants={"a": ints(0, dtype=np.int32)})


@pytest.mark.parametrize("keys", ["int64s=[7, -3, 7]", 'strings=["é", "z", "B"]'])
@pytest.mark.parametrize("is_declared", [True, False])
def test_the_keys_of_dictionaries_rise(keys, is_declared):
    declared = f"seq(map({'int64' if 'int' in keys else 'string'}, float))"
    text = "g (float[n,3] x) => (%s y) { y = ai.onnx.ml.ZipMap<classlabels_%s>(x) }"
    session = open_session(text % (declared * is_declared, keys))
    peer = open_onnxruntime(parse_with_ml(text % (declared, keys)))
    for feeds in {"x": random(2, 3)}, {"x": random(0, 3)}:
        assert_same_values(session.run(None, feeds), peer.run(None, feeds))


def test_maps(backend):
    maps = {"m": 1.5, "unknown": 2.0, "z": 3.0}, {"a": 1.0}
    check(backend, VECTORIZE, *({"x": x} for x in maps), compilations=1)
    cast = "g (map(int64, float) x) => (float[1,?] y) { y = ai.onnx.ml.CastMap(x) }"
    check(backend, cast, {"x": {9: 1.0, -4: 2.0, 2: 3.0}})


def test_an_empty_map_gives_zeros():
    assert open_session(VECTORIZE).run(None, {"x": {}})[0].tolist() == [[0, 0, 0]]


def test_one_compilation_serves_every_length_and_shape(backend):
    shapes = [(2, 3), (4, 1), (1, 5), (3, 3), (0, 2), (6, 7)]
    ragged = [[random(*shape) for shape in shapes[:length]] for length in (2, 3, 6)]
    even = [[random(*shape)] * length for shape, length in (((2, 3), 1), ((5, 2), 40))]
    lists = [*ragged, *even, []]
    check(backend, SCALE_EACH, *({"xs": xs, "scale": TWO} for xs in lists), compilations=3)


def test_the_declared_shape_does_not_bind_a_sequence(backend):
    lists = [random(3, 4)] * 2, [random(5)], [random(2, 1), random(), random(2, 2, 2).T]
    check(backend, PASS_SEQUENCE, *({"xs": [np.array(x) for x in xs]} for xs in lists))


def test_tensors_of_differing_shapes_are_mapped_and_joined(backend):
    text = """g (seq(float[?,3]) xs) => (seq(float[?,3]) ys, seq(float) sums, float[?,3] all) {
      ys, sums = SequenceMap<body = each (float[?,3] x) => (float[?,3] y, float sum) {
        y = Concat<axis=0>(x, x)  sum = ReduceSum<keepdims=0>(x) }>(xs)
      all = ConcatFromSequence<axis=0>(ys) }"""
    longest = 3000 if backend is BACKENDS["cpu"] else 9
    lists = ([random(i * i % 5, 3) for i in range(length)] for length in (3, longest))
    check(backend, text, *({"xs": xs} for xs in lists), compilations=1)


def test_a_loop_over_the_indices_of_a_sequence(backend):
    text = """g (seq(float[?]) xs) => (seq(float[?]) ys) {
      count = SequenceLength(xs)  none = SequenceEmpty()
      ys = Loop(count, "", none) <body = step (int64 i, bool go, seq(float[?]) old)
        => (bool on, seq(float[?]) new) {
        on = Identity(go)  x = SequenceAt(xs, i)  y = Neg(x)  new = SequenceInsert(old, y) }> }"""
    check(backend, text, {"xs": [random(3), random(1), random(4)]}, {"xs": []})


def test_a_pyramid_is_not_padded():
    levels = [random(4 << level, 8192 >> level) for level in range(0, 10, 3)]
    ys = open_session(PASS_SEQUENCE).run(None, {"xs": levels})[0]
    assert_same_values(ys, levels)
    assert {y.base.size for y in ys} == {sum(level.size for level in levels)}


def test_a_graph_that_needs_the_list_itself(backend):
    text = """g (seq(float[?,?]) xs, float[3] x) => (seq(float[?,?]) ys) {
      ys = SequenceInsert(xs, x) }"""
    lists = [random(2, 2), random(1, 2)], [], [random(2, 3)]
    check(backend, text, *({"xs": xs, "x": random(3)} for xs in lists))
    text = """g (seq(float[?,?]) xs, float[3] x) => (float[?] y) <int64 last = {-1}> {
      longer = SequenceInsert(xs, x)  count = SequenceLength(xs)  first = Sub(count, count)
      rest = SequenceErase(longer, first)  y = SequenceAt(rest, last) }"""
    check(backend, text, {"xs": [random(2, 2), random(1, 2)], "x": random(3)})


def test_sequences_of_other_types(backend):
    text = """g (seq(string[?]) xs, string[?] x, float16[n] h) =>
      (seq(string[?]) ys, string[?] all, seq(float16[?]) halves) <int64 two = {2}> {
      ys = SequenceInsert(xs, x)  all = ConcatFromSequence<axis=0>(ys)
      minus = Neg(h)  halves = SequenceConstruct(minus, h) }"""
    xs = [np.array(["a", "b"], object), np.array(["c"], object)]
    check(backend, text, {"xs": xs, "x": np.array(["b", "d"]), "h": random(5, dtype=np.float16)})


def test_optionals(backend):
    x = random(3)
    feed_sets = {"x": x, "bias": x}, {"x": x, "bias": None}, {"x": random(5)}
    check(backend, ADD_IF_GIVEN, *feed_sets, compilations=2)
    text = "g (optional(seq(float[?])) xs) => (optional(seq(float[?])) ys) { ys = Identity(xs) }"
    check(backend, text, {"xs": None}, {"xs": []}, {"xs": [x]})


def test_the_data_decide_whether_an_optional_has_an_element(backend):
    model = parse_with_ml("""g (float[n] x) => (optional(float[n]) y, bool has, float[n] z)
      <float zero = {0}> {
      sum = ReduceSum<keepdims=0>(x)  positive = Greater(sum, zero)
      maybe = If(positive) <
        then_branch = some () => (optional(float[n]) a) { minus = Neg(x)  a = Optional(minus) },
        else_branch = none () => (optional(float[n]) b) { b = Optional() }>
      y = Identity(maybe)  has = OptionalHasElement(y)
      z = If(has) <then_branch = get () => (float[n] c) { c = OptionalGetElement(y) },
                   else_branch = keep () => (float[n] d) { d = Identity(x) }> }""")
    empty = model.graph.node[2].attribute[1].g
    empty.node[0].attribute.append(onnx.helper.make_attribute("type", model.graph.input[0].type))
    session, peer = backend.open(model), open_onnxruntime(model)
    for x in floats(1, 2), floats(-1, -2, 0), floats(3):
        assert_same_values(session.run(None, {"x": x}), peer.run(None, {"x": x}))
    backend.assert_compilations(session, 1)


def test_a_loop_may_start_with_an_empty_optional(backend):
    text = """g (int64 count, optional(float[2]) start, float[2] x)
      => (float[2] y, float[?,2] all) {
      last, all = Loop(count, "", start) <body = step (int64 i, bool go, optional(float[2]) old)
        => (bool on, optional(float[2]) new, float[2] sum) {
        on = Identity(go)  has = OptionalHasElement(old)
        sum = If(has) <
          then_branch = add () => (float[2] a) { b = OptionalGetElement(old)  a = Add(b, x) },
          else_branch = begin () => (float[2] c) { c = Identity(x) }>
        new = Optional(sum) }>
      y = OptionalGetElement(last) }"""
    feeds = {"count": np.array(3), "x": random(2)}
    check(backend, text, feeds, feeds | {"start": floats(5, 7)})


def test_options_apply_to_sequences_and_optionals():
    session = open_session(SCALE_EACH, dims={"w": (1, 3)}, constants={"scale": 2})
    xs = [random(1, 2), random(2, 3), random(4)]
    assert_same_values(session.run(None, {"xs": xs}), [[2 * x for x in xs]])
    with pytest.raises(tencast.Error, match=r"'w' is 4, outside its range 1\.\.3"):
        session.run(None, {"xs": [random(1, 2), random(2, 4)]})
    fixed = open_session(ADD_IF_GIVEN, constants={"bias": floats(1, 2)}, outputs=["y"])
    assert_same_values(fixed.run(None, {"x": floats(3, 4)}), [floats(4, 6)])


def test_the_cache_serves_each_form(tmp_path):
    lists = [], [random(1, 2), random(2, 3)]
    for text, feed_sets in (
        (CLASSIFIER, [CLASSIFIER_FEEDS]),
        (SCALE_EACH, [{"xs": xs, "scale": TWO} for xs in lists]),
    ):
        onnx.save(parse_with_ml(text), tmp_path / "model.onnx")
        first, second = (tencast.InferenceSession(tmp_path / "model.onnx") for _ in range(2))
        for feeds in feed_sets:
            expected = first.run(None, feeds)
            assert_same_values(second.run(None, feeds), expected)
        assert statistics(second)[:2] == (0, len(feed_sets))


@pytest.mark.parametrize(
    ("text", "feeds", "message"),
    [
        (PASS_STRINGS, {"a": ints(1), "b": ["b"]}, "'a' has the type int64, but strings are"),
        (PASS_STRINGS, {"a": [["a"], "b"], "b": ["b"]}, "'a' holds a list in the place of a"),
        (PASS_STRINGS, {"a": None, "b": ["b"]}, "'a' is None, but is not optional"),
        (VECTORIZE, {"x": {1: 2.0}}, "'x' has the key 1, but a string is expected"),
        (VECTORIZE, {"x": {"a": "1"}}, "'x' has the value '1', but a number is expected"),
        (VECTORIZE, {"x": [{}, {}]}, "'x' is a map, so it takes one dict, not list"),
        (PASS_SEQUENCE, {"xs": random(2, 2)}, "takes a list of arrays, not ndarray"),
        (PASS_SEQUENCE, {"xs": [random(2), ints(1)]}, r"'xs\[1\]' has the type int64, but float32"),
        (PASS_SEQUENCE, {}, "input 'xs' is missing"),
    ],
    ids=lambda value: value if isinstance(value, str) and "=>" not in value else "",
)
def test_bad_feeds(text, feeds, message):
    with pytest.raises(tencast.errors.InvalidArgument, match=message):
        open_session(text).run(None, feeds)


@pytest.mark.parametrize(
    ("ports", "message"),
    [
        ("(string[2] x) => (int32[2] y)", "as a tensor of numbers, but .* a tensor of strings"),
        ("(float[2] x) => (seq(float[2]) y)", "as a sequence of numbers, but .* a tensor of"),
        ("(seq(seq(float[2])) x) => (y)", "input 'x': its type is not supported"),
    ],
)
def test_bad_declarations(ports, message):
    with pytest.raises(tencast.Error, match=message):
        open_session(f"g {ports} {{ y = Identity(x) }}")


def test_a_faulty_call_compiles_no_code_for_its_list():
    text = "g (seq(float[n]) xs, int64 i) => (float[n] y) { y = SequenceAt(xs, i) }"
    session, xs = tencast.InferenceSession(serialize(parse_with_ml(text))), 5 * [floats(1, 2)]
    for others, message in ({}, "missing"), ({"i": TWO}, "type"), ({"i": 5}, "outside"):
        with pytest.raises(tencast.errors.InvalidArgument, match=message):
            session.run(None, {"xs": xs, **others})
    assert statistics(session).compilations == 1
