"""Models whose state is a sliding window, and a caller that keeps that state as rings."""

import ctypes
import dataclasses

import numpy as np

from helpers.bundle_calls import OK, POISON, Call
from helpers.onnx_models import assert_same, make_model, name_axes, open_onnxruntime

END = 2**63 - 1
BEHIND = "c = Concat<axis=AXIS>(s, x) t = Slice(c, last, end, axis) "
IN_FRONT = "c = Concat<axis=AXIS>(x, s) t = Slice(c, zero, length, axis) "


class CallWithStarts(Call):
    """`Call` ends where the first release's struct did."""

    _fields_ = tuple(
        (name, ctypes.c_void_p) for name in ("checkpoint", "stream", "device_status", "starts")
    )


def draw(shape, dtype, seed):
    random = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return random.uniform(-1, 1, shape).astype(dtype)
    return random.integers(0, 2 if dtype is bool else 256, shape).astype(dtype)


@dataclasses.dataclass
class Stream:
    """A model from the block `x` and the state `s` to `y` and the next state `t`."""

    nodes: str
    shape: tuple[int, ...]
    """Of `s`."""
    axis: int
    blocks: tuple[int, ...]
    """With several sizes, the block is the free dimension `n`."""
    constants: dict = dataclasses.field(default_factory=dict)
    dtype: type = np.float32
    block_dtype: type | None = None

    def get_block(self, size, seed):
        shape = (*self.shape[: self.axis], size, *self.shape[self.axis + 1 :])
        return draw(shape, self.block_dtype or self.dtype, seed)

    def make_model(self):
        length = self.shape[self.axis]
        lists = {"axis": self.axis, "zero": 0, "one": 1, "end": END}
        lists |= {"length": length, "last": -length, "block": self.blocks[0]}
        constants = {name: np.array([number]) for name, number in lists.items()} | self.constants
        used = {name: value for name, value in constants.items() if name in self.nodes}
        feeds = {"x": self.get_block(self.blocks[0], 0), "s": draw(self.shape, self.dtype, 0)}
        model = make_model(self.nodes.replace("AXIS", str(self.axis)), feeds, used, ("y", "t"))
        return name_axes(model, x={self.axis: "n"}) if len(self.blocks) > 1 else model

    @property
    def flags(self):
        free = [f"--dim=n={min(self.blocks)}..{max(self.blocks)}"] if len(self.blocks) > 1 else []
        return ["--alias=t=s", *free]


class RingCaller:
    """Calls a `Bundle` with the field `window_starts`."""

    def __init__(self, bundle):
        self.bundle = bundle
        self.starts = np.zeros(len(bundle.table.get("windows", [])), np.int64)

    def call(self, function="run", *dims, rings=True, size=None, parallel_for=None):
        bundle = self.bundle
        arrays = [bundle.view(symbol).ctypes.data for symbol in bundle.symbols("placeholder")]
        pointers, sizes = np.array(arrays, np.uintp), np.array(dims, np.int64)
        bundle.regions["activation"][:] = POISON
        call = CallWithStarts(
            size=size or ctypes.sizeof(CallWithStarts),
            constants=bundle.regions["constant"].ctypes.data,
            activations=bundle.regions["activation"].ctypes.data,
            placeholders=pointers.ctypes.data,
            dims=sizes.ctypes.data,
            parallel_for=ctypes.cast(parallel_for, ctypes.c_void_p),
            starts=self.starts.ctypes.data if rings else None,
        )
        return getattr(bundle.library, f"{bundle.table['name']}_{function}")(ctypes.byref(call))


def get_start(array, shape):
    """The dense array of this shape that starts where `array` does."""
    return array.reshape(-1)[: np.prod(shape, dtype=int)].reshape(shape)


def check_stream(bundle, stream, model, calls, tolerance=2e-5, parallel_for=None):
    """In plain order the bundle agrees with ONNX Runtime, and as a ring it gives the same bits."""
    reference, caller = open_onnxruntime(model), RingCaller(bundle)
    plain = []
    for rings in (False, True):
        bundle["s"][...] = state = draw(stream.shape, stream.dtype, 1)
        for index in range(calls):
            size = stream.blocks[index % len(stream.blocks)]
            x = stream.get_block(size, 2 + index)
            get_start(bundle["x"], x.shape)[...] = x
            assert caller.call("run", size, rings=rings, parallel_for=parallel_for) == OK
            if not rings:
                y, state = reference.run(None, {"x": x, "s": state})
                got = get_start(bundle["y"], y.shape).copy()
                assert_same([got], [y], tolerance, tolerance)
                assert_same([bundle["s"]], [state], tolerance, tolerance)
                plain.append((got, bundle["s"].copy()))
                continue
            y, state = plain[index]
            ordered = np.roll(bundle["s"], -caller.starts.sum(), stream.axis)
            assert get_start(bundle["y"], y.shape).tobytes() == y.tobytes()
            assert ordered.tobytes() == state.tobytes()
    if caller.starts.size:
        assert caller.call("unwrap", 1) == OK
    assert not caller.starts.any()
    assert bundle["s"].tobytes() == state.tobytes()
