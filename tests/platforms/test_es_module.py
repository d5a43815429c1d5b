"""The ES module of a bundle for WebAssembly, in Node, and its types."""

import json
import subprocess

import numpy as np
import onnx
import pytest

from helpers import tflite
from helpers.embedding_bags import ROWS, combine_bags, make_bag_feeds, make_bag_model, write_bag
from helpers.onnx_models import floats, make_model, name_axes, parse
from helpers.small_models import Network, sample

PRELUDE = """
import assert from "node:assert/strict";
import fs from "node:fs";
import { load, Model, TencastError } from "./out/net.mjs";
const plain = ({ data, shape }) => [[...data], shape];
"""


@pytest.fixture
def build(cli):
    def compile_module(model, *flags, folder="out"):
        onnx.save(parse(model) if isinstance(model, str) else model, cli.folder / "net.onnx")
        cli("compile", "net.onnx", "-o", folder, "--target=wasm32", "--shared", *flags)

    return compile_module


@pytest.fixture
def node(tmp_path):
    """Runs a script that asserts. Each keyword is a constant for it."""

    def run(script, *flags, **arrays):
        constants = [
            f"const {name} = {json.dumps(array.ravel().tolist())};"
            for name, array in arrays.items()
        ]
        (tmp_path / "main.mjs").write_text("\n".join([PRELUDE, *constants, script]))
        result = subprocess.run(
            ["node", *flags, "main.mjs"], cwd=tmp_path, capture_output=True, text=True
        )
        assert (result.returncode, result.stderr) == (0, ""), result.stderr

    return run


def test_each_way_to_load(build, node):
    network, x = Network(), sample(3, 8)
    build(network.model)
    script = """
    const wasm = fs.readFileSync("out/net.wasm"), weights = fs.readFileSync("out/net.weights.bin");
    const shifted = Buffer.concat([Buffer.alloc(3), weights]).subarray(3);
    const url = new URL("out/net.weights.bin", import.meta.url);
    const headers = { "Content-Type": "application/wasm" };
    const models = [
      await load(),
      await load({ wasm: "out/net.wasm", weights: url }),
      await load({ wasm: new Response(wasm, { headers }), weights: new Blob([weights]) }),
      await load({ wasm: new Response(wasm), weights: Promise.resolve(shifted) }),
      await load({ wasm: WebAssembly.compile(wasm) }),
      new Model(wasm, new Uint8Array(weights).buffer),
      new Model(new WebAssembly.Module(wasm), weights),
    ];
    for (const model of models)
      assert.deepEqual(model.run({ x }), { y: { data: Float32Array.from(y), shape: [3, 5] } });"""
    node(script, x=x, y=network(x))


def test_the_wrong_files_are_refused(build, node):
    build(Network().model)
    build(Network(seed=2).model, folder="other")
    node("""
    const refuses = (files, status, message) => assert.rejects(load(files), { status, message });
    await refuses({ wasm: "other/net.wasm" }, "BAD_MODULE", /compiled together/);
    await refuses({ weights: "other/net.weights.bin" }, "BAD_WEIGHTS", /another bundle's/);
    await refuses({ weights: new Uint8Array(5) }, "BAD_WEIGHTS", /have 5 bytes/);
    assert.throws(() => new Model(fs.readFileSync("out/net.wasm")), TencastError);
    await assert.rejects(load({ weights: new Response("", { status: 404 }) }), /status is 404/);""")


SIZES = """g (float[rows, columns] x, float[columns] b) => (y, int64[2, n] at) {
    y = Add(x, b)
    at = NonZero(y)
}"""


def test_free_and_computed_sizes(build, node):
    build(SIZES, "--dim=rows=1..3", "--dim=columns=1..4")
    node("""
    const model = await load();
    for (const x of [[1, 0, 0, 0, -1, 5], { data: [1, 0, 0, 0, -1, 5], shape: [3, 2] }]) {
      const { y, at } = model.run({ x, b: [1, 0] });
      assert.deepEqual(plain(y), [[2, 0, 1, 0, 0, 5], [3, 2]]);
      assert.deepEqual(plain(at), [[0n, 1n, 2n, 0n, 0n, 1n], [2, 3]]);
    }
    assert.deepEqual(plain(model.run({ x: [0], b: [0] }).at), [[], [2, 0]]);

    model.setDim("columns", 2);
    assert.deepEqual([model.inputs.x.shape, model.inputs.x.length], [[1, 2], 2]);
    model.inputs.x.data.set([3, 4]);
    model.inputs.b.data.set([10, 20]);
    model.call();
    assert.deepEqual(plain(model.outputs.y.read()), [[13, 24], [1, 2]]);
    assert.equal(model.outputs.y.data.length, 12);""")


def test_bad_feeds_are_explained(build, node):
    build(SIZES, "--dim=rows=1..3", "--dim=columns=1..4")
    node("""
    const model = await load(), b = [1, 2];
    for (const [feeds, message] of [
      [{ b }, /TypeError: the input 'x' is missing/],
      [{ b, x: b, z: b }, /no input 'z'; the model has 'x', 'b'/],
      [{ b, x: new Float64Array(2) }, /'x' is float32, so give it as Float32Array.*not as Float64/],
      [{ b, x: [[1, 2]] }, /element 0 of the input 'x' is 1,2, which is no float32/],
      [{ b, x: null }, /'x' is float32.*not as null/],
      [{ b, x: [1, 2, 3] }, /'x' has 3 elements, and its other axes need a multiple of 2/],
      [{ b, x: Array(8).fill(0) }, /'rows' is 4, not a whole number in 1..3/],
      [{ b, x: { data: b, shape: [2] } }, /must have the shape .rows,columns., not .2./],
      [{ b, x: { data: b, shape: [2, 2] } }, /'x' has 2 elements, and its shape .2,2. has 4/],
      [{ b: { data: b, shape: [2] }, x: { data: b, shape: [2, 1] } }, /1 by the input 'x', but 2/],
    ])
      assert.throws(() => model.run(feeds), message);
    assert.throws(() => model.setDim("depth", 1), /no dimension 'depth'/);
    assert.throws(() => model.setLength("b", 1), /neither partial nor padded/);""")


def test_a_failed_check_gives_its_message(build, node, tmp_path):
    model = """g (float[3] x, int32[2] i, int64 n) => (float[2] y, int64[m] r) {
        y = Gather(x, i)
        one = Constant<value = int64 {1}>()
        [count] r = Range(one, n, one)
    }"""
    build(model, "--dim=count:length=0..5")
    node("""
    const model = await load(), x = [1, 2, 3];
    const { checks } = JSON.parse(fs.readFileSync("out/net.json"));
    const { message } = checks.find((check) => check.status === 3);
    assert.throws(() => model.run({ x, i: [0, 3], n: [1] }), { status: "BAD_INDEX", message });
    assert.throws(() => model.run({ x, i: [0, 1], n: [10] }),
                  { status: "TOO_LARGE", message: /count:length.*needs at least 9$/ });
    assert.deepEqual(plain(model.run({ x, i: [2, 0], n: [3n] }).r), [[1n, 2n], [2]]);""")


# For each of ONNX's types, its typed array, and the elements that stand for 0 and 1.
TYPES = {
    **{f"int{bits}": (f"Int{bits}Array", "1") for bits in (8, 16, 32)},
    **{f"uint{bits}": (f"Uint{bits}Array", "1") for bits in (8, 16, 32)},
    "int64": ("BigInt64Array", "1n"),
    "uint64": ("BigUint64Array", "1n"),
    "bool": ("Uint8Array", "1"),
    "float": ("Float32Array", "1"),
    "double": ("Float64Array", "1"),
    "float16": ("Uint16Array", "0x3c00"),
    "bfloat16": ("Uint16Array", "0x3f80"),
    "float8e4m3fn": ("Uint8Array", "0x38"),
    "int4": ("Uint8Array", "1"),
}


def test_each_element_type(build, node):
    inputs = ", ".join(f"{name}[1] x_{name}" for name in TYPES)
    outputs = ", ".join(f"{name}[1] y_{name}, float[1] z_{name}" for name in TYPES)
    nodes = " ".join(
        f"y_{name} = Identity(x_{name}) z_{name} = Cast<to=1>(x_{name})" for name in TYPES
    )
    build(f"g ({inputs}) => ({outputs}) {{ {nodes} }}")
    feeds = ", ".join(f"x_{name}: {array}.of({one})" for name, (array, one) in TYPES.items())
    node(f"const feeds = {{ {feeds} }};" + """
    const model = await load(), results = model.run(feeds);
    for (const [name, data] of Object.entries(feeds)) {
      assert.deepEqual(results["y" + name.slice(1)].data, data);
      assert.deepEqual(results["z" + name.slice(1)].data, Float32Array.of(1));
    }
    for (const same of [{ x_bool: [true], x_uint8: Uint8ClampedArray.of(1) }, { x_uint64: [1] }])
      assert.deepEqual(model.run({ ...feeds, ...same }), results);
    for (const [name, x] of Object.entries({ int8: 128, int32: 0.5, uint64: -1, float16: 1 }))
      assert.throws(() => model.run({ ...feeds, ["x_" + name]: [x] }), TypeError);""")  # fmt: skip


def test_a_tflite_model_gives_its_scales(cli, node):
    graph = tflite.Graph()
    x = graph.input("x", [1, 3], np.int8, quant=(0.5, -3))
    graph.output(y=graph.op("DEQUANTIZE", [x], tflite.like(x, dtype=np.float32, quant=None)))
    (cli.folder / "net.tflite").write_bytes(tflite.build(graph))
    cli("compile", "net.tflite", "-o", "out", "--target=wasm32", "--shared")
    node("""
    const model = await load();
    assert.deepEqual(model.inputs.x.quantization, { scale: 0.5, zeroPoint: -3 });
    assert.equal(model.outputs.y.quantization, null);
    assert.deepEqual([...model.run({ x: [-3, 0, 127] }).y.data], [0, 1.5, 65]);""")


def test_any_name_will_do(build, node):
    model = parse("g (float[1] a, float[1] b) => (float[1] y) { y = Sub(a, b) }")
    names = {"a": "__proto__", "b": 'é "*/\\@NAME@', "y": "constructor"}
    for port in (*model.graph.input, *model.graph.output):
        port.name = names[port.name]
    model.graph.node[0].input[:], model.graph.node[0].output[:] = (
        [*names.values()][:2],
        [names["y"]],
    )
    build(model)
    node(f"""
    const feeds = JSON.parse({json.dumps(json.dumps({names["a"]: [5], names["b"]: [3]}))});
    assert.deepEqual(plain((await load()).run(feeds).constructor), [[2], [1]]);""")


COUNTER = """g (float[n, 2] x, float[n, 2] total) => (float[n, 2] y, float[n, 2] next) {
    next = Add(total, x)
    y = Neg(total)
}"""


def test_state_is_kept_until_a_reset(build, node):
    build(COUNTER, "--alias=next=total", "--dim=n=1..2")
    node("""
    const model = await load(), other = await load(), x = [1, 2];
    model.run({ x });
    assert.deepEqual(model.run({ x }), { y: { data: Float32Array.of(-1, -2), shape: [1, 2] } });
    assert.deepEqual(plain(model.outputs.next.read()), [[2, 4], [1, 2]]);
    assert.deepEqual([...other.run({ x }).y.data], [-0, -0]);
    const twice = { data: [1, 2, 3, 4], shape: [2, 2] };
    assert.throws(() => model.run({ x: twice }), /1 by what earlier calls left in 'total'/);
    assert.throws(() => model.run({ x: [1, 2, 3], total: [9, 9] }), RangeError);
    assert.deepEqual([...model.run({ x }).y.data], [-2, -4]);
    assert.deepEqual([...model.run({ x, total: [7, 8] }).y.data], [-7, -8]);
    model.reset();
    assert.deepEqual([...model.run({ x: twice }).y.data], [-0, -0, -0, -0]);""")


CACHE = """g (float[2, seq, 2] x, float[2, past, 2] old) => (float[2, 1, 2] y, float[2, n, 2] all) {
    all = Concat<axis = 1>(old, x)
    axes = Constant<value = int64[1] {1}>()
    y = ReduceSum(all, axes)
}"""
TWO_ENTRIES = ["--alias=all=old", "--dim=past=0..3", "--entry=prompt", "--dim=seq=1..2"]
TWO_ENTRIES += ["--entry=step", "--dim=seq=1"]


def test_entry_points_share_state_that_grows(build, node):
    build(CACHE, *TWO_ENTRIES)
    node("""
    const model = await load(), { prompt, step } = model.entries, x = [10, 20, 30, 40];
    prompt.run({ x: [1, 2, 3, 4, 5, 6, 7, 8] });
    assert.deepEqual([...step.run({ x }).y.data], [14, 26, 42, 54]);
    const saved = step.outputs.all.read();
    assert.deepEqual(plain(saved), [[1, 2, 3, 4, 10, 20, 5, 6, 7, 8, 30, 40], [2, 3, 2]]);
    assert.deepEqual(step.outputs.all.capacity, [null, 5, null]);
    step.run({ x });
    assert.throws(() => step.run({ x }), /'past' is 4, not a whole number in 0..3/);
    assert.deepEqual([...step.run({ x }, { past: 1 }).y.data], [11, 22, 35, 46]);
    model.reset();
    assert.deepEqual([...step.run({ x }).y.data], x);
    assert.deepEqual([...step.run({ x, old: saved }).y.data], [24, 46, 72, 94]);""")


def test_a_sliding_window_is_a_ring_until_it_is_viewed(build, node):
    feeds = {"x": sample(2, 1, 3), "old": sample(2, 1, 400)}
    nodes = (
        "all = Concat<axis=2>(old, x) y = Conv<dilations=[400]>(all, w) new = Slice(all, a, b, c)"
    )
    constants = {"w": floats(1, 0).reshape(1, 1, 2), "a": [3], "b": [403], "c": [2]}
    model = name_axes(make_model(nodes, feeds, constants, ["y", "new"]), x={0: "n"}, old={0: "n"})
    build(model, "--alias=new=old", "--dim=n=1..2")
    node("""
    const model = await load(), lines = [0, 1000];
    const count = (from, length) =>
      lines.flatMap((line) => Array.from({ length }, (_, i) => line + from + i));
    let time = 0;
    function step(feeds) {
      const { y } = model.run({ x: count(time + 400, 3), ...feeds });
      assert.deepEqual([...y.data], count(time, 3));
      time += 3;
    }
    const peek = () => new Float32Array(model.inputs.x.data.buffer).join(" ");
    step({ old: count(0, 400) });
    step();
    assert(peek().includes(" 404 405 6 7 "), "it is a ring");
    assert.deepEqual([...model.outputs.new.read().data], count(time, 400));
    step();
    step({ old: count(time, 400) });
    model.setDim("n", 1);
    model.setDim("n", 2);
    step();
    const view = model.inputs.old.data;
    step();
    assert.deepEqual([...view], count(time, 400));""")


def test_each_call_takes_the_next_seed(build, node):
    build("g () => (float[4] y) { y = RandomUniform<shape = [4]>() }")
    node("""
    const model = await load();
    model.seed = 2n ** 32n - 1n;
    const first = model.run(), second = model.run();
    assert.equal(model.seed, 2n ** 32n + 1n);
    assert.notDeepEqual(first, second);
    model.seed = 2n ** 32n;
    assert.deepEqual(model.run(), second);""")


def test_partial_inputs(build, node):
    feeds, table = make_bag_feeds(), sample(ROWS, 4)
    build(make_bag_model(write_bag(), feeds, {"t": table}))
    script = """
    const model = await load();
    assert.deepEqual([...model.run({ i: i.slice(0, 17), o }).y.data], short);
    assert.deepEqual([...model.run({ i, o }).y.data], whole);
    assert.throws(() => model.run({ i: [...i, 0], o }), /'i' is 24, not .* in 0..23/);"""
    short = combine_bags(table, feeds["i"][:17], feeds["o"])
    node(script, **feeds, short=short, whole=combine_bags(table, **feeds))


def test_calls_make_no_garbage(build, node):
    build(COUNTER, "--alias=next=total", "--dim=n=1..2")
    script = """
    const { getHeapStatistics } = await import("node:v8");
    const model = await load();
    function measure(calls) {
      gc();
      const before = getHeapStatistics().used_heap_size;
      for (let i = 0; i < calls; ++i) {
        model.setDim("n", 1 + (i & 1));
        model.call();
        model.reset();
      }
      return getHeapStatistics().used_heap_size - before;
    }
    measure(1000);
    const grown = measure(50000);
    assert(grown < 50000, `${grown} bytes`);"""
    # With no optimiser to remove allocations, and with room for them all.
    node(script, "--expose-gc", "--no-opt", "--no-sparkplug", "--min-semi-space-size=64")


TYPED_PROGRAM = """
import { load, Model, TencastError, Tensor } from "./out/net.mjs";
import * as cache from "./cache/net.mjs";

const model: Model = await load({ weights: new Uint8Array(0) });
const x = new Float32Array(2);
const at: Tensor<BigInt64Array> = model.run({ x: { data: x, shape: [1, 2] }, b: [1, 2] }).at;
const view: Float32Array = new Model(x, x).inputs.x.data;
model.setDim("rows", model.outputs.at.shape[1]);
model.seed = at.data[0];
const isTooLarge = (error: unknown) => error instanceof TencastError && error.status == "TOO_LARGE";
const { step } = new cache.Model(x).entries;
step.run({ x }, { past: 1 }).y.data.set(step.outputs.all.read().data);

// @ts-expect-error: an input is missing
model.run({ x });
// @ts-expect-error: the wrong kind of array
model.run({ x, b: new Int32Array(2) });
// @ts-expect-error: no such dimension
model.setDim("depth", 1);
// @ts-expect-error: the weights are missing
new Model(x);
// @ts-expect-error: state is not among the results
step.run({ x }).all;
// @ts-expect-error: there are several entry points
new cache.Model(x).run({ x });
"""


def test_the_types_tell_right_from_wrong(build, tmp_path):
    feeds = {"x": sample(1, 2), "b": sample(2)}
    model = make_model(
        "s = Add(x, b) y = Mul(s, w) at = NonZero(y)", feeds, {"w": sample(2, 2)}, ["y", "at"]
    )
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    build(model, "--dim=rows=1..2")
    build(CACHE, *TWO_ENTRIES, folder="cache")
    (tmp_path / "main.mts").write_text(TYPED_PROGRAM)
    flags = "--strict --noEmit --module node16 --target es2022 --lib es2022"
    result = subprocess.run(
        ["tsc", *flags.split(), "main.mts"], cwd=tmp_path, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout
