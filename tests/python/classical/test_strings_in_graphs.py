"""Strings and maps inside a graph, against ONNX Runtime."""

import numpy as np
import pytest
from onnx import TensorProto, helper

from helpers.backends import BACKENDS
from helpers.classical import check_ml, check_model, ml_model, ml_node, strings
from helpers.onnx_models import floats, ints, make_model, parse, random

WORDS = ["red", "", "grün", "red", "a b"]
FED = strings(["grün", "red", "unseen"], ["", "a b", "_Unused"])


def test_string_labels_and_zipmap(compiled_backend):
    def classifier(name, labels, columns):
        return ml_node(
            "LinearClassifier",
            outputs=f"label_{name} scores_{name}",
            coefficients=random(columns, 2),
            intercepts=[0.0] * columns,
            classlabels_strings=labels,
        )

    nodes = [
        classifier("three", ["z", "é", "a"], 3),
        classifier("two", ["a", "z"], 1),
        ml_node("ZipMap", "scores_three", "by_name", classlabels_strings=["z", "é", "a"]),
        ml_node("ZipMap", "scores_two", "by_number", classlabels_int64s=[2**40, -1]),
    ]
    check_ml(compiled_backend, nodes, random(9, 2), random(0, 2))


def test_encoders_of_strings(compiled_backend):
    numbers = [5, 6, 2**40, 8, 5]
    nodes = [
        ml_node("LabelEncoder", "x", "ints", keys_strings=WORDS, values_int64s=numbers),
        ml_node("LabelEncoder", "x", "floats", keys_strings=WORDS, values_floats=random(5)),
        ml_node("LabelEncoder", "x", "words", keys_strings=WORDS, values_strings=list("abcde")),
        ml_node("LabelEncoder", "ints", "back", keys_int64s=numbers, values_strings=WORDS),
        ml_node("CategoryMapper", "x", "mapped", cats_strings=WORDS, cats_int64s=numbers),
        ml_node(
            "CategoryMapper",
            "mapped",
            "unmapped",
            cats_strings=WORDS,
            cats_int64s=numbers,
            default_string="none",
        ),
        ml_node("OneHotEncoder", "x", "hot", cats_strings=WORDS),
    ]
    check_ml(compiled_backend, nodes, FED, version=2)


def test_the_first_label_encoder(compiled_backend):
    nodes = [
        ml_node("LabelEncoder", "x", "codes", classes_strings=WORDS, default_int64=9),
        ml_node("Neg", "codes", "negated", domain=""),
        ml_node("LabelEncoder", "codes", "back", classes_strings=WORDS[::-1]),
    ]
    check_ml(compiled_backend, nodes, FED)


def test_a_vocabulary_scattered_over_the_table(compiled_backend):
    words = [f"w{i}" for i in range(20_000)]
    nodes = [
        ml_node("LabelEncoder", "x", "all", keys_strings=words, values_int64s=range(len(words))),
        ml_node("LabelEncoder", "x", "few", keys_strings=words[::-999], values_int64s=range(21)),
    ]
    check_ml(compiled_backend, nodes, strings(*words[::-333], "w"), version=2)


def test_ngrams_of_strings(compiled_backend):
    node = ml_node(
        "TfIdfVectorizer",
        domain="",
        pool_strings=["red", "", "grün", "red", "", "a b"],
        ngram_counts=[0, 2],
        ngram_indexes=[3, 2, 1, 0],
        mode="TF",
        min_gram_length=1,
        max_gram_length=2,
        max_skip_count=1,
    )
    check_ml(compiled_backend, [node], FED)


def test_moving_and_comparing(compiled_backend):
    model = parse("""g (string[n, 3] x, string[n, 3] y, bool flag)
                       => (moved, same, chosen, picked, branched, sizes) {
        word = Constant<value_string="red">()
        pair = Constant<value = string[1, 2] {"p", "q"}>()
        zero = Constant<value_ints=[0]>()
        columns = Constant<value_ints=[2, 0]>()
        joined = Concat<axis=1>(x, y)
        left, right = Split<axis=1, num_outputs=2>(joined)
        turned = Transpose(right)
        flat = Flatten<axis=0>(turned)
        longer = Concat<axis=1>(flat, pair)
        squeezed = Squeeze(longer, zero)
        moved = Cast<to=8>(squeezed)
        same = Equal(x, y)
        is_red = Equal(x, word)
        chosen = Where(is_red, y, left)
        picked = Gather<axis=1>(x, columns)
        branched = If(flag) <then_branch = t () => (a) { a = Identity(x) },
                             else_branch = e () => (b) { b = Identity(y) }>
        sizes = Shape(joined)
    }""")
    x, y = strings(["red", "new", "old"], ["p", "", "k"]), strings(["k", "new", "new"], ["p"] * 3)
    check_model(
        compiled_backend, model, *({"x": x, "y": y, "flag": np.array(f)} for f in (True, False))
    )


def test_equal_nodes_on_strings_and_on_their_indices_stay_apart(compiled_backend):
    model = parse("""g () => (a, b) {
        words = Constant<value_strings=["p", "q"]>()
        numbers = Constant<value = int32[2] {0, 1}>()
        a = Transpose(words)
        b = Transpose(numbers)
    }""")
    check_model(compiled_backend, model, {})


def test_a_function_takes_strings_from_its_call(compiled_backend):
    model = parse("""g (string[2] x) => (bool[2] y) { y = local.Is<name="b">(x) }
        <domain: "local", opset_import: ["" : 21]>
        Is <name> (x) => (y) { c = Constant<value_string: string = @name>()  y = Equal(x, c) }""")
    compiled_backend.check(model, {"x": strings("a", "b")}, [np.array([False, True])])


def map_model(node, key, value):
    model = ml_model([node], {})
    element = helper.make_tensor_type_proto(value, [])
    model.graph.input.append(helper.make_value_info("x", helper.make_map_type_proto(key, element)))
    return model


@pytest.mark.parametrize(
    ("node", "key", "value", "maps"),
    [
        (
            ml_node("DictVectorizer", string_vocabulary=WORDS),
            TensorProto.STRING,
            TensorProto.FLOAT,
            [{"unseen": 1.0, "red": 2.0, "": 3.0}, {"a b": -1.0}],
        ),
        (
            ml_node("DictVectorizer", int64_vocabulary=[10**12, 3, -1]),
            TensorProto.INT64,
            TensorProto.FLOAT,
            [{3: 1.0, 4: 2.0, 10**12: 3.0}],
        ),
        (ml_node("CastMap"), TensorProto.INT64, TensorProto.FLOAT, [{7: 1.5, -2: 2.5}, {0: 1.0}]),
        (
            ml_node("CastMap", cast_to="TO_INT64", map_form="SPARSE", max_map=4),
            TensorProto.INT64,
            TensorProto.FLOAT,
            [{3: -1.5, 1: 2.5, 4: 9.0}],
        ),
    ],
    ids=["words", "numbers", "dense", "sparse"],
)
def test_maps_become_rows(compiled_backend, node, key, value, maps):
    check_model(compiled_backend, map_model(node, key, value), *({"x": each} for each in maps))


@pytest.mark.parametrize(
    ("node", "blank"),
    [
        (ml_node("DictVectorizer", int64_vocabulary=[0, 1, 2]), ""),
        (ml_node("CastMap", cast_to="TO_STRING", map_form="SPARSE", max_map=3), "0.f"),
    ],
    ids=["DictVectorizer", "CastMap"],
)
def test_maps_of_strings_and_empty_maps(compiled_backend, node, blank):
    """ONNX Runtime's Python cannot feed these, so the blanks are those in its kernels."""
    session = compiled_backend.open(map_model(node, TensorProto.INT64, TensorProto.STRING))
    assert session.run(None, {"x": {1: "one", 7: "far"}})[0].tolist() == [[blank, "one", blank]]
    assert session.run(None, {"x": {}})[0].tolist() == [[blank] * 3]


LOOP = """Loop(count, , i) <body = b (n, go, v) => (on, w, s) {
    on = Identity(go)  w = Identity(v)  s = Identity(words) }>"""


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("y = Add(words, words)", "not supported on strings"),
        ("y = ArgMax(words)", "not supported on strings"),
        ("y = Unique(words)", "not supported on strings"),
        ("y = Cast<to=1>(words)", "a cast between strings and numbers"),
        ("y = Cast<to=8>(i)", "a cast between strings and numbers"),
        ("y = CastLike(i, words)", "a cast between strings and numbers"),
        ("y = Concat<axis=0>(words, i)", "input 1 has the type int32, but another holds strings"),
        ("y = Equal(i, words)", "input 0 has the type int32, but another holds strings"),
        ("y = Gather(i, words)", "input 0 has the type int32, but another holds strings"),
        ("y = Gather(words, words)", "input 1 must not hold strings"),
        ('y = ConstantOfShape<value = string[1] {"a"}>(i)', "string is not supported"),
        (f"count = Size(flag) last, y = {LOOP}", "not supported on strings"),
        ("y = StringNormalizer(words)", "do this step outside the model"),
        (
            """all = ReduceMin(flag)
               y = If(all) <then_branch = t () => (a) { a = Identity(words) },
                            else_branch = e () => (b) { b = Identity(i) }>""",
            "different types",
        ),
    ],
    ids=lambda value: value.split("(")[0].split("=")[-1].strip(),
)
def test_nothing_computes_on_the_indices(nodes, message):
    feeds = {"flag": np.ones(10_000, bool)}
    constants = {"words": strings("a"), "i": ints(1, dtype=np.int32)}
    BACKENDS["cpu"].check_refused(make_model(nodes, feeds, constants), feeds, message)


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([ml_node("ZipMap", classlabels_int64s=[1, 2, 3])], r"but needs \[.*3\]"),
        ([ml_node("ZipMap")], "it needs 'classlabels_int64s' or 'classlabels_strings'"),
        ([ml_node("CastMap")], "must be a map"),
        (
            [ml_node("ZipMap", "x", "z", classlabels_int64s=[1, 2]), ml_node("Scaler", "z")],
            "input 0 is a sequence",
        ),
    ],
)
def test_misused_maps(nodes, message):
    feeds = {"x": floats([1, 2])}
    BACKENDS["cpu"].check_refused(ml_model(nodes, feeds), feeds, message)


def test_a_tensor_with_too_few_strings():
    model = make_model("y = Identity(words)", {}, {"words": strings("a", "b")})
    model.graph.initializer[0].dims[0] = 3
    BACKENDS["cpu"].check_refused(model, {}, r"it has 2 strings, but the shape \[3\]")
