"""Deep nests of control flow, which would pass the node limit if each level doubled the work."""

import numpy as np
import pytest

from helpers.bundle_calls import OK, compile_bundle
from helpers.onnx_models import assert_same, floats, make_model

DEPTH = 20
CONSTANTS = {"once": 1, "twice": 2, "tail": floats(1), "zero": [0], "six": [6], "first": 0}

# Each level takes `v@` to `r@`. Its INNER takes `v#` to `r#`.
LEVELS = {
    "growing": """r@ = Loop(COUNT, "", v@) <body = b@ (i@, c@, v#) => (c@, n@) {
        INNER n@ = Neg(r#) }>""",
    "bounded": """r@ = Loop(COUNT, "", v@) <body = b@ (i@, c@, v#) => (c@, n@) {
        INNER n@ = Slice(r#, zero, six) }>""",
    "breaking": """r@ = Loop(COUNT, "", v@) <body = b@ (i@, c@, v#) => (d@, n@) {
        INNER n@ = Neg(r#) s@ = Size(n@) d@ = Less(s@, six) }>""",
    "piled": """k@, p@ = Loop(once, "", v@) <body = b@ (i@, c@, v#) => (c@, n@, m@) {
        INNER n@ = Neg(r#) m@ = Abs(r#) }> r@ = Gather(p@, first)""",
    "scans": """r@ = Scan(v@, tail) <num_scan_inputs = 1, body = b@ (v#, e@) => (n@) {
        INNER n@ = Neg(r#) }>""",
    "sequences": """s@ = SequenceConstruct(v@)
        t@ = Loop(COUNT, "", s@) <body = b@ (i@, c@, q@) => (c@, n@) {
            v# = SequenceAt(q@, i@) INNER n@ = SequenceInsert(q@, r#) }>
        r@ = SequenceAt(t@, once)""",
    "maps": """s@ = SequenceConstruct(v@, v@)
        t@ = SequenceMap(s@) <body = b@ (v#) => (n@) { INNER n@ = Identity(r#) }>
        r@ = SequenceAt(t@, once)""",
    "branches": """r@ = If(go) <then_branch = t@ () => (n@) { v# = Neg(v@) INNER n@ = Abs(r#) },
        else_branch = e@ () => (m@) { m@ = Transpose<perm = [1, 0]>(v@) }>""",
}


def nest(level, depth):
    nodes = f"r{depth} = Concat<axis = 0>(v{depth}, tail)"
    for at in reversed(range(depth)):
        text = level.replace("@", str(at)).replace("#", str(at + 1))
        nodes = text.replace("COUNT", "twice" if at in (1, 9) else "once").replace("INNER", nodes)
    return nodes


def expect(kind, v, at=0):
    """What the nest gives from level `at` on."""
    if at == DEPTH:
        return np.append(v, floats(1))
    if kind == "branches":
        return abs(expect(kind, -v, at + 1))
    if kind in ("piled", "sequences", "maps"):
        inner = expect(kind, v, at + 1)
        return abs(inner) if kind == "piled" else inner
    for _ in range(2 if at in (1, 9) and kind != "scans" else 1):
        v = expect(kind, v, at + 1)
        v = v[:6] if kind == "bounded" else -v
        if kind == "breaking" and v.size >= 6:
            break
    return v


@pytest.mark.parametrize("kind", LEVELS)
def test_a_deep_nest(compiled_backend, kind):
    """The nest of maps takes 2^20 iterations, which are too many for the interpreter."""
    feeds = {"v0": floats(2, -3, 4), "go": np.array(True)}
    model = make_model(nest(LEVELS[kind], DEPTH), feeds, CONSTANTS, ["r0"])
    compiled_backend.check(model, feeds, [expect(kind, feeds["v0"])])


def test_a_deep_nest_keeps_the_bounds_that_a_bundle_needs(cli):
    feeds = {"v0": floats(2, -3, 4)}
    model = make_model(nest(LEVELS["bounded"], DEPTH), feeds, CONSTANTS, ["r0"])
    bundle = compile_bundle(cli, {"net": model})
    bundle["v0"][:] = feeds["v0"]
    assert bundle.run() == OK
    assert_same([bundle["r0"]], [expect("bounded", feeds["v0"])])
