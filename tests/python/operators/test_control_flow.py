"""If, Loop, Scan and sequences: each model compiles once, and agrees with ONNX Runtime."""

import numpy as np
import pytest

from helpers.onnx_models import (
    assert_same,
    floats,
    ints,
    make_model,
    parse,
    random,
    serialize,
)

yes, no = np.array(True), np.array(False)
INTS = "int64 zero = {0}, int64 one = {1}, int64[1] l0 = {0}, int64[1] l1 = {1}"


def count(value):
    return np.array(value, np.int64)


def test_branches_capture_values_and_share_a_weight(backend):
    model = """g (bool c, float[n,4] x) => (float[n,4] y, float[n,4] z)
      <float[4,4] w = {1,2,3,4,5,6,7,8,9,0,1,2,3,4,5,6}> {
      e = Tanh(x)
      y, same = If(c) <
        then_branch = t () => (a, b) { m = MatMul(e, w) a = Relu(m) b = Identity(e) },
        else_branch = f () => (a, b) { a = MatMul(x, w) b = Identity(a) }>
      z = MatMul(same, w) }"""
    backend.check_session(model, *({"c": c, "x": random(n, 4)} for c in (yes, no) for n in (1, 5)))


def test_nested_branches_on_a_free_extent_give_different_shapes(backend):
    model = f"""g (float[n] x, bool c) => (float[m] y) <{INTS}, int64 three = {{3}}> {{
      n = Size(x)
      long = Greater(n, three)
      r = If(long) <
        then_branch = t () => (a) {{ a = If(c) <
          then_branch = tt () => (b) {{ b = Concat<axis=0>(x, x) }},
          else_branch = tf () => (b) {{ b = Slice(x, l0, l1) }}> }},
        else_branch = f () => (a) {{ a = Neg(x) }}>
      e = Exp(x)
      y = Concat<axis=0>(e, r) }}"""
    backend.check_session(model, *({"x": random(n), "c": c} for c in (yes, no) for n in (2, 9)))


def test_a_part_written_before_the_size_of_its_neighbour_is_known(backend):
    model = """g (float[3,2] x, bool c) => (float[3,m] y) {
      e = Exp(x)
      s = ReduceSum<keepdims=0>(e)
      r = If(c) <then_branch = t () => (a) { a = Add(x, s) },
                 else_branch = f () => (a) { a = Concat<axis=1>(x, x) }>
      y = Concat<axis=1>(e, r) }"""
    backend.check_session(model, *({"x": random(3, 2), "c": c} for c in (yes, no)))


def test_checks_in_a_branch_count_only_when_it_is_taken(backend):
    model = parse("""g (bool c, float[6] x, int64[1] i) => (float[1] y) <int64[1] s = {4}> {
      y = If(c) <then_branch = t () => (a) { a = Gather(x, i) },
                 else_branch = f () => (a) { a = ReduceMax(x) }> }""")
    feeds = {"x": floats(1, 2, 3, 4, 5, 0), "i": count([9])}
    backend.check(model, {**feeds, "c": no}, [floats(5)])
    backend.check_refused(model, {**feeds, "c": yes}, "index is out of range")


def test_a_branch_that_cannot_take_the_shapes_fails_only_when_taken(backend):
    model = parse("""g (bool c, float[6] x) => (float[6] y) <int64[1] s = {4}> {
      y = If(c) <then_branch = t () => (a) { a = Reshape(x, s) },
                 else_branch = f () => (a) { a = Neg(x) }> }""")
    backend.check(model, {"c": no, "x": random(6)}, [-random(6)])
    backend.check_refused(
        model, {"c": yes, "x": random(6)}, r"then_branch cannot run.*\[6\] cannot become \[4\]"
    )


def test_branches_of_different_ranks_are_compiled_apart(backend):
    model = """g (bool c, float[2,3] x) => (float[] y) {
      y = If(c) <then_branch = t () => (a) { a = ReduceSum<keepdims=0>(x) },
                 else_branch = f () => (a) { a = Neg(x) }> }"""
    backend.check_session(
        model, *({"c": c, "x": random(2, 3)} for c in (yes, no, yes)), compilations=2
    )


def test_every_blocker_in_a_graph_is_listed_once(backend):
    model = parse("""g (bool c, int64 m, float[2] x) => (float[2] y, float[2] z) {
      y = If(c) <then_branch = t () => (a) { a = local.First(x) },
                 else_branch = f () => (a) { a = local.Second(x) }>
      z = Loop(m, c, y) <body = b (i, go, v) => (go, w) { w = local.Third(v) }> }""")
    backend.check_refused(model, {}, r"(?s)3 problems.*First.*Second.*Third")


def test_a_loop_swaps_passes_on_and_stacks_its_values(backend):
    model = """g (int64 m, bool c, float[n] x, float[n] y) =>
               (float[n] a, float[n] b, float[n] k, float[t,n] s, float[t,n] u, int64[t] is) {
      e = Sin(x)
      a, b, k, s, u, is = Loop(m, c, x, y, x) <
        body = b (int64 i, bool go, float[n] p, float[n] q, float[n] r) =>
                 (bool more, float[n] q2, float[n] sum, float[n] r2, float[n] sum2, float[n] e2,
                  int64 i2) {
          more = Identity(go)  q2 = Identity(q)  r2 = Identity(r)  e2 = Identity(e)
          i2 = Identity(i)  pe = Mul(p, e)  sum = Add(pe, r)  sum2 = Identity(sum) }> }"""
    feeds = [
        {"m": count(m), "c": yes, "x": random(n), "y": -random(n)} for m in (1, 6) for n in (2, 40)
    ]
    backend.check_session(model, *feeds)


@pytest.mark.parametrize(("trips", "goes"), [(0, yes), (-3, yes), (5, no)])
def test_a_loop_that_never_runs(backend, trips, goes):
    model = parse("""g (int64 m, bool c, float[3] x) => (float[3] y, float[t,3] s) {
      y, s = Loop(m, c, x) <body = b (i, go, v) => (go, w, w) { w = Neg(v) }> }""")
    outputs = backend.run(model, {"m": count(trips), "c": goes, "x": random(3)})
    assert_same(outputs, [random(3), np.zeros((0, 3), np.float32)])


def test_a_loop_that_never_runs_has_no_negative_extents(backend):
    model = parse(f"""g (float[1,1,n] x, float[1,1,9] w, int64 m) => (float[1,1,k] y) <{INTS}> {{
      all = Loop(m, ) <body = b (i, go) => (go, o) {{ o = Conv(x, w) }}>
      sum = ReduceSum<keepdims=0>(all, l0)
      e = Exp(x)
      y = Concat<axis=2>(sum, e) }}""")
    feeds = {"x": random(1, 1, 2), "w": random(1, 1, 9), "m": count(0)}
    backend.check(model, feeds, [np.exp(feeds["x"])])


def test_arithmetic_on_a_counter_rounds_and_wraps_as_on_data(backend):
    model = """g (int64 m) => (int64[t] scaled, int32[t] wrapped, int64[t] halved)
      <float f = {16001}, int32 big = {10000019}, int64 mid = {1500}, int64 two = {2}> {
      c = Greater(m, two)
      scaled, wrapped, halved = Loop(m, c) <
        body = b (int64 i, bool go) => (bool go2, int64 s, int32 w, int64 h) {
          go2 = Identity(go)
          real = Cast<to=1>(i)  product = Mul(real, f)  s = Cast<to=7>(product)
          narrow = Cast<to=6>(i)  w = Mul(narrow, big)
          rest = Sub(mid, i)  h = Div(rest, two) }> }"""
    backend.check_session(model, {"m": count(3000)})


def test_a_while_loop_outgrows_any_first_plan(backend):
    model = """g (float x, float limit) => (float y, float[t] s)
      <bool c = {1}, float step = {1}, int64 m = {9223372036854775807}> {
      y, s = Loop(m, c, x) <body = b (int64 i, bool go, float v) => (bool more, float w, float u) {
        w = Add(v, step)  more = Less(w, limit)  u = Identity(v) }> }"""
    backend.check_session(
        model, *({"x": floats(0)[0], "limit": floats(n)[0]} for n in (3, 70_000, 1))
    )


def test_nested_loops_whose_carried_tensors_grow(backend):
    model = f"""g (int64 m, float[2,n] x) =>
        (float[2,k] y, float[t] sums) <{INTS}, bool c = {{1}}> {{
      y, sums = Loop(m, c, x) <
        body = outer (int64 i, bool go, float[2,a] v) => (bool go2, float[2,b] w, float sum) {{
          go2 = Identity(go)
          w = Loop(i, c, v) <body = inner (int64 j, bool on, float[2,d] p) =>
              (bool on2, float[2,e] q) {{
            on2 = Identity(on)
            mean = ReduceMean(p, l1)
            last = Cos(mean)
            q = Concat<axis=1>(p, last) }}>
          sum = ReduceSum<keepdims=0>(w) }}> }}"""
    backend.check_session(
        model, *({"m": count(m), "x": random(2, n)} for m, n in [(1, 3), (5, 1), (9, 20)])
    )


@pytest.mark.parametrize("index", ["i", "own"], ids=["counter", "carried"])
def test_a_loop_slices_by_its_iteration(backend, index):
    model = f"""g (float[n,3] x) => (int64 end, float[t,1,3] rows, float[t,3] picks)
      <{INTS}, bool c = {{1}}> {{
      shape = Shape(x)
      n = Gather(shape, zero)
      end, rows, picks = Loop(n, c, zero) <
        body = b (int64 i, bool go, int64 own) =>
            (bool go2, int64 next, float[1,3] row, float[3] pick) {{
          go2 = Identity(go)
          next = Add(own, one)
          start = Unsqueeze({index}, l0)
          stop = Add(start, l1)
          row = Slice(x, start, stop, l0)
          pick = Gather(x, {index}) }}> }}"""
    backend.check_session(model, {"x": random(1, 3)}, {"x": random(7, 3)})


def test_slices_of_different_shapes_are_an_error(backend):
    model = parse(f"""g (float[4] x, int64 m) => (float[t,k] s) <{INTS}, bool c = {{1}}> {{
      s = Loop(m, c) <body = b (i, go) => (go, part) {{
        from = Unsqueeze(i, l0)  to = Shape(x)  part = Slice(x, from, to) }}> }}""")
    backend.check(model, {"x": random(4), "m": count(1)}, [random(4)[None]])
    backend.check_refused(model, {"x": random(4), "m": count(2)}, "a slice of a later iteration")


@pytest.mark.parametrize("backwards", [0, 1])
def test_scan_along_any_axis(backend, backwards):
    model = f"""g (float[3] s, float[3,n] x, float[n,3] y) => (float[3] last, float[3,n] sums) {{
      last, sums = Scan(s, x, y) <num_scan_inputs = 2, scan_input_axes = [-1, 0],
        scan_input_directions = [{backwards}, 1], scan_output_axes = [1],
        scan_output_directions = [{backwards}],
        body = b (float[3] v, float[3] p, float[3] q) => (float[3] w, float[3] out) {{
          pv = Mul(p, v)  w = Add(pv, q)  out = Identity(w) }}> }}"""
    backend.check_session(
        model, *({"s": random(3), "x": random(3, n), "y": random(n, 3)} for n in (1, 6))
    )


def test_scan_of_opset_8_has_a_batch_and_lengths(backend):
    model = """g (int64[b] lengths, float[b,2] s, float[b,n,2] x) =>
        (float[b,2] last, float[b,n,2] sums) {
      last, sums = Scan(lengths, s, x) <num_scan_inputs = 1, directions = [1],
        body = b (float[2] v, float[2] p) => (float[2] w, float[2] out) {
          w = Add(v, p)  out = Identity(w) }> }"""
    backend.check_session(
        parse(model, 8), {"lengths": count([4, 1, 2]), "s": random(3, 2), "x": random(3, 4, 2)}
    )


@pytest.mark.parametrize(
    ("item", "joined"),
    [
        ("Mul(x, scale)", "axis=1, new_axis=1"),
        ("Mul(x, scale)", "axis=-1"),
        ("Slice(x, l0, stop, l1)", "axis=1"),
    ],
    ids=["stacked", "joined", "ragged"],
)
@pytest.mark.parametrize("start", ["SequenceEmpty()", "SequenceConstruct(x, x)"])
def test_a_loop_appends_to_a_sequence(backend, start, item, joined):
    model = f"""g (int64 m, float[2,n] x) => (float[] y, int64 length) <{INTS}, bool c = {{1}}> {{
      start = {start}
      all = Loop(m, c, start) <
        body = b (int64 i, bool go, seq(float[]) old) => (bool go2, seq(float[]) new) {{
          go2 = Identity(go)
          scale = Cast<to=1>(i)
          stop = Unsqueeze(i, l0)
          item = {item}
          new = SequenceInsert(old, item) }}>
      length = SequenceLength(all)
      y = ConcatFromSequence<{joined}>(all) }}"""
    backend.check_session(model, *({"m": count(m), "x": random(2, n)} for m, n in [(2, 3), (7, 4)]))


def test_a_loop_reads_and_edits_a_ragged_sequence(backend):
    model = f"""g (int64 m, int64 at, float[n] x) => (float[k] y, float[j] picked)
      <{INTS}, bool c = {{1}}, int64 last = {{-1}}> {{
      start = SequenceConstruct(x)
      all = Loop(m, c, start) <
        body = b (int64 i, bool go, seq(float[]) old) => (bool go2, seq(float[]) new) {{
          go2 = Identity(go)
          latest = SequenceAt(old, zero)
          sum = ReduceSum(latest)
          sine = Sin(sum)
          longer = Concat<axis=0>(latest, sine)
          new = SequenceInsert(old, longer, zero) }}>
      picked = SequenceAt(all, at)
      fewer = SequenceErase(all, at)
      y = ConcatFromSequence<axis=0>(fewer) }}"""
    backend.check_session(
        model, *({"m": count(4), "at": count(at), "x": random(3)} for at in (0, 3, -1, -5))
    )
    backend.check_refused(
        parse(model),
        {"m": count(4), "at": count(5), "x": random(3)},
        "position is outside the sequence",
    )


@pytest.mark.parametrize("split", ["<axis=1, keepdims=0>(x)", "<axis=1>(x, three)"])
@pytest.mark.parametrize("extent", ["n", "7"])
def test_split_map_and_join(backend, split, extent):
    model = f"""g (float[2,{extent}] x, float bias) => (float[2,m] y, float[] last)
      <int64 three = {{3}}, int64 end = {{-1}}> {{
      parts = SplitToSequence{split}
      mapped = SequenceMap(parts, bias) <body = b (float[] part, float add) => (float[] out) {{
        soft = Softmax(part)  out = Add(soft, add) }}>
      last = SequenceAt(mapped, end)
      y = ConcatFromSequence<axis=1, new_axis={int("keepdims" in split)}>(mapped) }}"""
    lengths = (7, 6, 1) if extent == "n" else (7,)
    backend.check_session(model, *({"x": random(2, n), "bias": floats(2)[0]} for n in lengths))


def test_branches_give_sequences_of_different_lengths(backend):
    model = """g (bool c, float[n] x) => (float[m] y) {
      start = SequenceConstruct(x)
      all = If(c) <then_branch = t () =>
          (seq(float[]) a) { e = Exp(x) a = SequenceInsert(start, e) },
                   else_branch = f () => (seq(float[]) a) { a = Identity(start) }>
      y = ConcatFromSequence<axis=0>(all) }"""
    backend.check_session(model, *({"c": c, "x": random(3)} for c in (yes, no)))


def test_optionals_inside_a_graph(backend):
    model = parse("""g (float[2] x) => (float[2] y, bool has, bool lacks) {
      full = Optional(x)
      empty = Optional<type = float[2]>()
      y = OptionalGetElement(full)
      has = OptionalHasElement(full)
      lacks = OptionalHasElement(empty) }""")
    backend.check(serialize(model), {"x": random(2)}, [random(2), yes, no])


@pytest.mark.parametrize("count", ["n", "ten"])
def test_a_loop_with_only_a_trip_count_can_break(backend, count):
    model = f"""g (float x, int64 n) => (float y, float[?] steps)
      <int64 ten = {{10}}, float one = {{1}}, float three = {{3}}> {{
      y, steps = Loop({count}, "", x) <body = b (int64 i, bool c, float v)
        => (bool go, float w, float s) {{ w = Add(v, one) go = Less(w, three) s = Neg(w) }}> }}"""
    backend.check_session(model, *({"x": np.float32(x), "n": np.int64(4)} for x in (0, 7, -50)))


@pytest.mark.parametrize("is_negated", [False, True])
def test_a_branch_whose_rank_the_later_nodes_cannot_take(backend, is_negated):
    """scikit-learn's KNNImputer is exported with one."""
    branches = ["a = Unsqueeze(x, zero)", "a = Neg(x)"][:: -1 if is_negated else 1]
    nodes = f"""
        total = ReduceSum<keepdims=0>(x)
        is_rare = {"GreaterOrEqual" if is_negated else "Less"}(total, limit)
        z = If(is_rare) <then_branch = t () => (a) {{ {branches[0]} }},
                         else_branch = e () => (a) {{ {branches[1]} }}>
        y = Concat<axis=0>(x, z)"""
    x = np.ones(10_000, np.float32)
    model = make_model(nodes, {"x": x}, {"zero": ints(0), "limit": np.float32(0)})
    backend.check(model, {"x": x}, [np.concatenate([x, -x])])
    rare = "else" if is_negated else "then"
    backend.check_refused(model, {"x": -x}, f"its {rare}_branch gives a rank that the nodes after")
