"""State that slides: in plain order, and as a ring."""

import ctypes
import math

import numpy as np
import pytest

import tencast
from helpers import tflite
from helpers.bundle_calls import BAD_CALL, BAD_DIMENSION, BAD_INDEX, OK, Call, compile_bundle
from helpers.onnx_models import assert_same, parse, run_onnxruntime
from helpers.streams import (
    BEHIND,
    IN_FRONT,
    CallWithStarts,
    RingCaller,
    Stream,
    check_stream,
    draw,
    get_start,
)
from helpers.tflite_stateful_cases import handle, initialize

FREE = (1, 70, 3, 16, 5, 40, 2, 33)


def weights(*shape, dtype=np.float32):
    return {"w": draw(shape, dtype, 7)}


def dilated(dilation, blocks, shift=BEHIND, batch=1, channels=16):
    nodes = shift + f"y = Conv<dilations=[{dilation}]>(c, w)"
    return Stream(nodes, (batch, channels, 2 * dilation), 2, blocks, weights(8, channels, 3))


def shifted_by(nodes, **constants):
    nodes = f"c = Concat<axis=2>(s, x) y = Conv<dilations=[20]>(c, w) {nodes}"
    return Stream(nodes, (1, 8, 40), 2, (3,), weights(8, 8, 3) | constants)


def list_places(first, end):
    """As PyTorch's exporter gives `[:, :, first:end]` of such a state to ScatterND."""
    return np.stack(np.mgrid[:1, :8, first:end], -1)


QUANTIZATION = {"scale": np.float32(0.013), "point": np.int8(-5)}

STREAMS = {
    "one sample": dilated(20, (1,)),
    "a block that wraps": dilated(37, (18,), batch=2, channels=19),
    "a block between the taps and the history": dilated(12, (17,)),
    "free": dilated(20, FREE),
    "free, with a short history": dilated(1, FREE, batch=3, channels=5),
    "in front": dilated(21, (5,), IN_FRONT),
    "in front and free": dilated(20, FREE, IN_FRONT),
    "channels last": Stream(
        BEHIND + "u = Transpose<perm=[0,2,1]>(c) y = Conv<dilations=[20]>(u, w)",
        (2, 40, 24),
        1,
        FREE,
        weights(8, 24, 3),
    ),
    "strided and grouped": Stream(
        BEHIND + "y = Conv<dilations=[16], strides=[2], group=2>(c, w)",
        (1, 32, 48),
        2,
        (6, 2, 64, 7),
        weights(32, 16, 4),
    ),
    "depthwise": Stream(
        BEHIND + "y = Conv<dilations=[20], group=24>(c, w)", (1, 24, 40), 2, FREE, weights(24, 1, 3)
    ),
    "two axes": Stream(
        BEHIND + "y = Conv<dilations=[9, 1], pads=[0, 1, 0, 1]>(c, w)",
        (1, 8, 18, 7),
        2,
        (2,),
        weights(8, 8, 3, 3),
    ),
    "padded": Stream(
        BEHIND + "y = Conv<dilations=[9], pads=[2, 1]>(c, w)", (1, 8, 18), 2, (4,), weights(8, 8, 3)
    ),
    "a longer history than the taps need": Stream(
        BEHIND + "u = Slice(c, skip, end, axis) r = Relu(u) y = Conv<dilations=[8]>(r, w)",
        (1, 8, 50),
        2,
        FREE,
        weights(8, 8, 3) | {"skip": np.array([30])},
    ),
    "pooled": Stream(
        BEHIND + "y = MaxPool<kernel_shape=[3], dilations=[20]>(c)", (1, 6, 40), 2, FREE
    ),
    "a delay line": Stream(
        BEHIND + "y = Slice(c, zero, last, axis)", (37, 3), 0, FREE, dtype=np.int64
    ),
    "flags": Stream(BEHIND + "y = Slice(c, zero, last, axis)", (3, 70), 1, (9,), dtype=bool),
    "attention": Stream(
        BEHIND + "k = Transpose<perm=[0,2,1]>(c) q = MatMul(x, k) p = Softmax(q) y = MatMul(p, c)",
        (2, 30, 16),
        1,
        (1, 4),
    ),
    "read by two": Stream(
        BEHIND + "a = Conv<dilations=[20]>(c, w) b = ReduceMax(s, axis) y = Add(a, b)",
        (1, 8, 40),
        2,
        (3,),
        weights(8, 8, 3),
    ),
    "the next state is read": Stream(
        "u = Slice(s, block, end, axis) t = Concat<axis=1>(u, x) y = MatMul(t, w)",
        (1, 25, 10),
        1,
        (2,),
        weights(10, 4),
    ),
    "feedback": Stream(
        "d = Slice(s, zero, block, axis) u = Add(d, x) y = Tanh(u) c = Concat<axis=1>(s, y) "
        "t = Slice(c, last, end, axis)",
        (5, 23),
        1,
        (4,),
    ),
    "split": shifted_by("gone, t = Split<axis=2>(c, parts)", parts=np.array([3, 40])),
    "gathered": shifted_by("t = Gather<axis=2>(c, kept)", kept=np.arange(-40, 0)),
    "cropped by a pad": shifted_by("t = Pad(c, pads)", pads=np.array([0, 0, -3, 0, 0, 0])),
    "rolled and assigned": shifted_by(
        "a = Slice(s, block, end, axis) b = Slice(s, zero, block, axis) r = Concat<axis=2>(a, b) "
        "t = ScatterND(r, newest, x)",
        newest=list_places(37, 40),
    ),
    "assigned twice": shifted_by(
        "a = Slice(s, block, end, axis) r = ScatterND(s, oldest, a) t = ScatterND(r, newest, x)",
        oldest=list_places(0, 37),
        newest=list_places(37, 40),
    ),
    "stacked": Stream(
        "s0, s1 = Split<num_outputs=2>(s) x0, x1 = Split<num_outputs=2>(x) "
        "c0 = Concat<axis=2>(s0, x0) h = Conv<dilations=[20]>(c0, w) g = Add(h, x1) "
        "c1 = Concat<axis=2>(s1, g) y = Conv<dilations=[20]>(c1, w) "
        "t0 = Slice(c0, last, end, axis) t1 = Slice(c1, last, end, axis) "
        "t = Concat<axis=0>(t0, t1)",
        (2, 8, 40),
        2,
        (3,),
        weights(8, 8, 3),
    ),
    "bytes": Stream(
        BEHIND + "y = ConvInteger<dilations=[20]>(c, w, point)",
        (1, 16, 40),
        2,
        FREE,
        weights(16, 16, 3, dtype=np.uint8) | {"point": np.uint8(9)},
        np.uint8,
    ),
    "dequantised": Stream(
        "a = DequantizeLinear(s, scale, point) b = DequantizeLinear(x, scale, point) "
        "c = Concat<axis=2>(a, b) y = Conv<dilations=[20]>(c, w) u = Slice(c, last, end, axis) "
        "t = QuantizeLinear(u, scale, point)",
        (1, 8, 40),
        2,
        (3,),
        weights(8, 8, 3) | QUANTIZATION,
        np.int8,
    ),
    "halves": Stream(
        "a = Cast<to=1>(s) c = Concat<axis=2>(a, x) y = Conv<dilations=[20]>(c, w) "
        "u = Slice(c, last, end, axis) t = Cast<to=10>(u)",
        (1, 8, 40),
        2,
        (7,),
        weights(8, 8, 3),
        np.float16,
        np.float32,
    ),
}

# Each would go wrong as a ring.
OTHER_STATES = {
    "a block as long as the history": dilated(4, (8,)),
    "a longer block": dilated(4, (19,)),
    "decaying": shifted_by("u = Slice(c, last, end, axis) t = Mul(u, rate)", rate=np.float32(0.9)),
    "shuffled": shifted_by("t = Gather<axis=2>(c, kept)", kept=np.r_[4, 3, 5:43]),
    "requantised otherwise": Stream(
        "c = Concat<axis=1>(s, x) y = DequantizeLinear(c, scale, point) "
        "u = Slice(y, last, end, axis) t = QuantizeLinear(u, other, point)",
        (4, 20),
        1,
        (3,),
        QUANTIZATION | {"other": np.float32(0.0131)},
        np.int8,
    ),
}


def compile_stream(cli, stream, *flags):
    model = stream.make_model()
    return compile_bundle(cli, {"net": model}, *stream.flags, *flags), model


def count_calls(stream):
    """Enough for a ring to go round twice."""
    return 2 * math.ceil(stream.shape[stream.axis] / min(np.mean(stream.blocks), 8)) + 3


@pytest.mark.parametrize("name", STREAMS)
def test_a_window_is_right_in_order_and_as_a_ring(cli, name):
    stream = STREAMS[name]
    bundle, model = compile_stream(cli, stream)
    assert bundle.table["windows"] == [{"index": 1, "axis": stream.axis}]
    check_stream(bundle, stream, model, count_calls(stream))


@pytest.mark.parametrize("name", OTHER_STATES)
def test_other_state_is_no_window(cli, name):
    stream = OTHER_STATES[name]
    bundle, model = compile_stream(cli, stream)
    assert "windows" not in bundle.table
    check_stream(bundle, stream, model, 4)


@pytest.mark.parametrize(
    "flag",
    ["--cpu=x86-64", "--no-memory-reuse", "--skip-rewrites=slide-window", "--skip-rewrites=*"],
)
def test_a_ring_is_right_however_it_is_compiled(cli, flag):
    stream = STREAMS["free"]
    bundle, model = compile_stream(cli, stream, flag)
    check_stream(bundle, stream, model, count_calls(stream))


def test_large_windows_are_shared_among_tasks(cli):
    counts = []

    @ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int32)
    def go_backwards(_, task, data, count):
        counts.append(count)
        run = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_int32, ctypes.c_int32)(task)
        for index in reversed(range(count)):
            run(data, index, 0)

    stream = Stream(BEHIND + "y = Slice(c, zero, last, axis)", (37, 100, 64), 1, (60,))
    bundle, model = compile_stream(cli, stream)
    check_stream(bundle, stream, model, 3, parallel_for=go_backwards)
    assert len(counts) == 2 * 3 * len(bundle.table["kernels"])


@pytest.mark.parametrize("blocks", [(2,), (2, 1, 8)])
def test_a_call_touches_as_much_memory_whatever_the_history(cli, blocks):
    written = []
    for dilation in (16, 4096):
        stream = dilated(dilation, blocks)
        bundle, _ = compile_stream(cli, stream)
        bundle["s"][...] = before = draw(stream.shape, np.float32, 0)
        bundle["x"][...] = 2
        assert RingCaller(bundle).call("run", 2) == OK
        assert np.count_nonzero(bundle["s"] != before) == 16 * 2
        written.append(bundle.table["memory"]["activations"])
    assert written[0] == written[1] <= 16 * 3 * max(blocks) * 4 * 2


LONG = 2000
LONG_CONV = f" y = Conv<dilations=[{LONG}]>(c, w)"
JOINED = "c = Concat<axis=2>(s, x) n = Shape<start=2>(x) "
LONG_STREAMS = {
    "in front": IN_FRONT + LONG_CONV,
    "split": JOINED + "p = Concat<axis=0>(n, length) g, t = Split<axis=2>(c, p)" + LONG_CONV,
    "gathered": JOINED + "a = Squeeze(n) b = Squeeze(length) e = Add(a, b) k = Squeeze(one) "
    "i = Range(a, e, k) t = Gather<axis=2>(c, i)" + LONG_CONV,
    "joined twice": JOINED + "k = Slice(s, n, end, axis) t = Concat<axis=2>(k, x)" + LONG_CONV,
    "pooled": BEHIND + f"y = MaxPool<kernel_shape=[3], dilations=[{LONG}]>(c)",
    "delayed": BEHIND + "a = Slice(c, zero, last, axis) y = Add(a, x)",
    "as an image": BEHIND + "u = Unsqueeze(c, axis) v = Unsqueeze(w, axis) "
    f"y = Conv<dilations=[1, {LONG}]>(u, v)",
    "quantised": BEHIND + "q = QuantizeLinear(c, scale, point) v = QuantizeLinear(w, scale, point) "
    f"y = ConvInteger<dilations=[{LONG}]>(q, v, point)",
}


@pytest.mark.parametrize("name", LONG_STREAMS)
def test_no_reader_needs_a_copy_of_a_long_history(cli, name):
    constants = weights(16, 16, 3) | QUANTIZATION
    stream = Stream(LONG_STREAMS[name], (1, 16, 2 * LONG), 2, (1, 8, 3), constants)
    bundle, model = compile_stream(cli, stream)
    assert bundle.table["memory"]["activations"] < bundle["s"].nbytes / 50
    check_stream(bundle, stream, model, 3)


def test_a_gpu_keeps_plain_order(cli):
    stream = STREAMS["one sample"]
    (cli.folder / "net.onnx").write_bytes(stream.make_model().SerializeToString())
    printed = cli("check", "net.onnx", *stream.flags, "--device=cuda")
    assert "the outputs agree" in printed
    assert "rings" not in printed


def test_an_earlier_size_of_the_call_hides_the_starts(cli):
    stream = STREAMS["one sample"]
    bundle, _ = compile_stream(cli, stream)
    caller = RingCaller(bundle)
    caller.starts[:] = 7
    for size in (ctypes.sizeof(Call), CallWithStarts.starts.offset):
        bundle["s"][...] = state = draw(stream.shape, np.float32, 0)
        bundle["x"][...] = x = stream.get_block(1, 1)
        assert caller.call("run", size=size) == caller.call("unwrap", size=size) == OK
        assert_same([bundle["s"]], [np.concatenate([state[..., 1:], x], 2)], 0, 0)
        assert caller.starts.tolist() == [7]


def test_a_failed_call_changes_neither_state_nor_starts(cli):
    model = parse("""g (float[4,n] x, float[4,9] s, int64[1] i) => (float[4,1] y, float[4,9] t) {
        c = Concat<axis=1>(s, x)
        last = Constant<value_ints=[-9]>() end = Constant<value_ints=[1000]>()
        axis = Constant<value_ints=[1]>()
        t = Slice(c, last, end, axis)
        y = Gather<axis=1>(t, i)
    }""")
    bundle = compile_bundle(cli, {"net": model}, "--alias=t=s", "--dim=n=1..4")
    caller = RingCaller(bundle)
    bundle["s"][...], bundle["x"][...] = draw((4, 9), np.float32, 0), 2
    for start, index, block, status in [
        (5, 9, 2, BAD_INDEX),
        (5, 0, 5, BAD_DIMENSION),
        (9, 0, 2, BAD_CALL),
        (-1, 0, 2, BAD_CALL),
    ]:
        caller.starts[:], bundle["i"][:] = start, index
        assert caller.call("run", block) == status
        assert status != BAD_CALL or caller.call("unwrap") == BAD_CALL
        assert status == BAD_CALL or caller.call("run", block, rings=False) == status
        assert caller.starts.tolist() == [start]
        assert_same([bundle["s"]], [draw((4, 9), np.float32, 0)], 0, 0)


def test_entry_points_share_a_ring(cli):
    def slide(axis, block):
        return Stream(BEHIND + "y = Neg(x)", (6, 10), axis, (block,)).make_model()

    models = {
        "one": slide(1, 1),
        "three": slide(1, 3),
        "across": slide(0, 2),
        "long": slide(1, 12),
        "peek": parse("g (float[6,10] s) => (float[6,10] y) { y = Neg(s) }"),
        "fill": parse("g (float[6,10] x) => (float[6,10] t) { t = Abs(x) }"),
    }
    bundle = compile_bundle(cli, models, "--name=net", "--alias=t=s")
    assert [window["axis"] for window in bundle.table["windows"]] == [1]
    caller = RingCaller(bundle)
    bundle["s"][...] = state = draw((6, 10), np.float32, 0)
    order = "one three peek across three peek fill one three three three peek long one peek"
    for seed, entry in enumerate(order.split()):
        graph, feeds = models[entry].graph, {}
        for port in graph.input:
            shape = [axis.dim_value for axis in port.type.tensor_type.shape.dim]
            feeds[port.name] = state if port.name == "s" else draw(shape, np.float32, seed)
        if "x" in feeds:
            get_start(bundle["x"], feeds["x"].shape)[...] = feeds["x"]
        assert caller.call(f"{entry}_run") == OK
        for port, value in zip(graph.output, run_onnxruntime(models[entry], feeds), strict=True):
            if port.name == "t":
                state = value
            else:
                assert_same([get_start(bundle["y"], value.shape)], [value], 0, 0)
        assert_same([np.roll(bundle["s"], -caller.starts[0], 1)], [state], 0, 0)
    assert caller.starts.tolist() == [1]


def test_one_window_feeds_another(cli):
    model = parse("""g (float[2,3] x, float[2,3] a, float[2,7] b, float[2,9] c)
        => (float[2,3] a2, float[2,7] b2, float[2,9] c2, float[2,9] old) {
        a2 = Identity(x)
        ab = Concat<axis=1>(b, a)
        lengths = Constant<value_ints=[3, 7]>()
        gone, b2 = Split<axis=1>(ab, lengths)
        bc = Concat<axis=1>(c, b)
        others = Constant<value_ints=[7, 9]>()
        lost, c2 = Split<axis=1>(bc, others)
        old = Identity(c)
    }""")
    bundle = compile_bundle(cli, {"net": model}, "--alias=*2=*")
    caller = RingCaller(bundle)
    assert caller.starts.size == 2
    feeds = {name: draw(bundle[name].shape, np.float32, ord(name)) for name in "abc"}
    for name, array in feeds.items():
        bundle[name][...] = array
    for index in range(8):
        bundle["x"][...] = x = draw((2, 3), np.float32, index)
        assert caller.call() == OK
        *states, old = run_onnxruntime(model, feeds | {"x": x})
        feeds = dict(zip("abc", states, strict=True))
        assert_same([bundle["old"]], [old], 0, 0)
    assert caller.call("unwrap") == OK
    assert_same([bundle[name] for name in "abc"], states, 0, 0)


def test_sessions_take_and_return_plain_order(cli):
    stream = STREAMS["free"]
    bundle, model = compile_stream(cli, stream)
    sessions = [tencast.InferenceSession(s) for s in (bundle.folder, model.SerializeToString())]
    for size in (1, 17, 40, 70):
        feeds = {"x": stream.get_block(size, size), "s": draw(stream.shape, np.float32, 1)}
        for session in sessions:
            assert_same(session.run(None, feeds), run_onnxruntime(model, feeds), 2e-5, 2e-5)
        assert_same([feeds["s"]], [draw(stream.shape, np.float32, 1)], 0, 0)


def test_check_also_runs_the_rings(cli):
    compile_stream(cli, STREAMS["a block that wraps"])
    assert "as rings, the outputs have the same bits" in cli("check", "net.onnx", "--alias=t=s")


@pytest.mark.parametrize(("dtype", "quant"), [(np.float32, None), (np.int8, (0.1, -128))])
def test_a_tflite_variable_that_starts_as_silence_is_a_ring(cli, dtype, quant):
    g = tflite.Graph()
    initialize(g, past=g.constant(np.full([40, 2], quant[1] if quant else 0), dtype, quant))
    x, past = g.input("x", [1, 2], dtype, quant), handle(g, "past")
    old = g.op("READ_VARIABLE", [past], tflite.like(x, shape=[40, 2]))
    window = g.op("CONCATENATION", [old, x])
    g.op("ASSIGN_VARIABLE", [past, g.op("SLICE", [window, [1, 0], [40, 2]])], [])
    g.output(g.op("SLICE", [window, [0, 0], [1, 2]]))
    (cli.folder / "net.tflite").write_bytes(tflite.build(g))
    assert "as rings, the outputs have the same bits" in cli("check", "net.tflite")


DELAY = """g (float[b,1] x, float[b,4] s) => (float[b,1] y, float[b,4] t) {
    c = Concat<axis=1>(s, x)
    lengths = Constant<value_ints=[1, 4]>()
    y, t = Split<axis=1>(c, lengths)
}"""
CLASS_USER = """
#include "net.hpp"
#include <utility>
static float next = 0;
static void step(net_model &net, int count) {
  while (count--) {
    for (int row = 0; row < net.arg_x_shape()[0]; ++row)
      net.arg_x(row, 0) = ++next;
    if (!net.run())
      std::puts("failed");
  }
}
static void show(const float *state) {
  for (int at = 0; at < 8; ++at)
    std::printf("%g%c", state[at], at < 7 ? ' ' : '\\n');
}
int main() {
  net_model first;
  step(first, 3);
  net_model net = std::move(first);
  net.set_dim_b(1);
  step(net, 2);
  net.set_dim_b(2);
  step(net, 1);
  const float *held = static_cast<const net_model &>(net).result_t_data();
  show(held);
  step(net, 1);
  show(held);
  net.use_rings();
  step(net, 1);
  show(held);
  float own[8] = {};
  net.set_arg_s_data(own);
  show(held);
  step(net, 1);
  show(own);
}
"""


@pytest.mark.parametrize("follows_old_header", [False, True])
def test_the_class_uses_rings_until_the_state_is_reached_for(
    cli, run_c, repository, follows_old_header
):
    (cli.folder / "net.onnx").write_bytes(parse(DELAY).SerializeToString())
    cli("compile", "net.onnx", "-o", "out", "--embed-weights", "--alias=t=s", "--dim=b=1..2")
    old = min((repository / "tests/released").glob("**/*.h"))
    source = f'#include "{old}"' * follows_old_header + CLASS_USER
    assert run_c(source, "out/net.o", language="c++11").splitlines() == [
        "5 7 8 9 2 4 6 10",
        "7 8 9 11 4 6 10 12",
        # A ring again, which the pointer shows as it lies, unless the call has no room for starts.
        "8 9 11 13 6 10 12 14" if follows_old_header else "13 8 9 11 14 6 10 12",
        "8 9 11 13 6 10 12 14",
        "0 0 0 15 0 0 0 16",
    ]
