"""Models of several Fourier transforms side by side, and their exact results."""

import dataclasses

import numpy as np

from helpers.onnx_models import make_model, random

# ONNX's attributes, and the parts of an input's numbers.
KINDS = {
    "fft": ("", 2),
    "ifft": ("<inverse=1>", 2),
    "rfft": ("<onesided=1>", 1),
    "irfft": ("<onesided=1, inverse=1>", 2),
}


@dataclasses.dataclass(frozen=True)
class Transform:
    """`shape` is the signal's. A bin that must be real has an imaginary part too."""

    kind: str
    shape: tuple
    axis: int = -1
    dtype: type = np.float32

    @property
    def length(self):
        return self.shape[self.axis]

    def draw(self):
        shape = list(self.shape)
        if self.kind == "irfft":
            shape[self.axis] = self.length // 2 + 1
        return random(*shape, KINDS[self.kind][1], dtype=self.dtype)

    def compute(self, x):
        wide = x.astype(np.longdouble)
        signal = wide[..., 0] + 1j * wide[..., 1] if x.shape[-1] == 2 else wide[..., 0]
        y = getattr(np.fft, self.kind)(signal, self.length, self.axis)
        return np.stack([y.real, y.imag] if np.iscomplexobj(y) else [y], -1)


def make_transforms(transforms):
    """The model, its feeds, and its outputs in more bits than it has."""
    feeds = {f"x{index}": one.draw() for index, one in enumerate(transforms)}
    nodes, constants = [], {}
    for index, one in enumerate(transforms):
        nodes.append(f"y{index} = DFT{KINDS[one.kind][0]}(x{index}, length{index}, axis{index})")
        constants |= {f"length{index}": one.length, f"axis{index}": one.axis % len(one.shape)}
    outputs = [f"y{index}" for index in range(len(transforms))]
    exact = [one.compute(x) for one, x in zip(transforms, feeds.values(), strict=True)]
    return make_model("\n".join(nodes), feeds, constants, outputs), feeds, exact


def assert_within_bound(outputs, exact, transforms):
    """The bound of docs/numerics.md."""
    for ours, wanted, one in zip(outputs, exact, transforms, strict=True):
        assert (ours.shape, ours.dtype) == (wanted.shape, one.dtype), one
        error = np.linalg.norm((ours - wanted).ravel()) / np.linalg.norm(wanted.ravel())
        assert error <= np.finfo(one.dtype).eps * (1 + np.log2(one.length) / 4), one
