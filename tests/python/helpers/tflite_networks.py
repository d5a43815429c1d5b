"""Seeded random quantised networks, with odd sizes, awkward scales and many outputs.

Each layer first runs alone on LiteRT, which says whether it is valid, and what range its results
have. So no layer's results are all alike, however deep it lies.
"""

import numpy as np

from helpers.tflite import Graph, Reference, Tensor, build

CHANNELS = [1, 2, 3, 4, 5, 7, 8, 9, 12, 16, 17, 24, 31, 32, 40, 64, 67]
MOST_ELEMENTS = 12_000
MOST_WEIGHTS = 200_000


class Network:
    """`free` lists the axes of the input that are free. `feeds` then has two sets of sizes."""

    def __init__(self, seed, dtype, layers, free=()):
        self.random, self.dtype, self.graph = np.random.default_rng(seed), dtype, Graph()
        self.limits = np.iinfo(dtype)
        shape = [self.pick(1, 1, 2, 3), self.pick(1, 4, 5, 9), self.pick(3, 7, 8, 13)]
        shape.append(self.pick(*CHANNELS[:11]))
        declared = [-1 if axis in free else n for axis, n in enumerate(shape)]
        grown = [n + self.pick(1, 2, 5) * (axis in free) for axis, n in enumerate(shape)]
        x = self.graph.input("x", declared, dtype, self.choose_quant(-3, 4))
        self.values = {x: [self.draw(s, dtype) for s in ([shape, grown] if free else [shape])]}
        self.feeds = [{"x": value} for value in self.values[x]]
        kinds = [self.convolve] * 4 + [self.depthwise] * 3 + [self.combine] * 3 + [self.move] * 2
        kinds += [self.connect, self.pool, self.activate, self.reduce, self.multiply, self.upsample]
        self.weights = []
        while len(self.graph.operators) < layers:
            recent = list(self.values)
            self.pick(*kinds)(self.pick(*recent[-1:] * len(recent), *recent))
        read = {x for _, operands, *_ in self.graph.operators for x in operands}
        self.graph.output(*[y for y in list(self.values)[1:] if y not in read or self.chance(0.15)])
        self.data = build(signatures={"main": self.graph})

    def pick(self, *choices):
        return choices[self.random.integers(len(choices))]

    def chance(self, probability):
        return self.random.random() < probability

    def draw(self, shape, dtype):
        """A fifth of the numbers are the least or the greatest of their type."""
        limits = np.iinfo(dtype)
        margin = (limits.max - limits.min) // 8
        wide = self.random.integers(limits.min - margin, limits.max + margin, shape)
        return wide.clip(limits.min, limits.max).astype(dtype)

    def get_shape(self, x):
        return self.values[x][0].shape

    def choose_quant(self, low, high):
        """For reals of about that range. Some saturate, and powers of 2 give ties."""
        least, most = self.limits.min, self.limits.max
        if self.dtype == np.int16:
            low, high = -max(-low, high), max(-low, high)
        low, high = min(low, 0), max(high, 0)
        scale = (high - low) / (most - least) * self.random.uniform(0.6, 1.3)
        scale = 2 ** np.round(np.log2(scale)) if self.chance(0.2) else scale
        zero = int(np.clip(least - low / scale, least, most))
        zero = self.pick(*[zero] * 9, least, most, (least + most + 1) // 2)
        return float(np.float32(scale)), 0 if self.dtype == np.int16 else zero

    def run_alone(self, name, operands, quant, options):
        graph = Graph()
        inputs = [x for x in self.values if any(x is operand for operand in operands)]
        copies = {
            x: graph.input(f"x{i}", self.get_shape(x), x.dtype, x.quant)
            for i, x in enumerate(inputs)
        }
        operands = [copies.get(x, x) if isinstance(x, Tensor) else x for x in operands]
        graph.output(y=graph.op(name, operands, Tensor(self.dtype, quant=quant), **options))
        reference = Reference(build(graph, infer_shapes=False))
        return [
            reference.run({copies[x].name: self.values[x][i] for x in inputs})["y"]
            for i in range(len(self.feeds))
        ]

    def add(self, name, operands, quant=None, bound=None, **options):
        """Gives the result `quant`, or else a scale that suits its reals, which `bound` exceeds."""
        try:
            if quant is None:
                coarse = 2 * bound / self.limits.max, (self.limits.min + self.limits.max + 1) // 2
                codes = self.run_alone(name, operands, coarse, options)[0].astype(int)
                reals = (codes - coarse[1]) * coarse[0]
                if len(np.unique(codes)) < 3:
                    return
                quant = self.choose_quant(reals.min(), reals.max())
            values = self.run_alone(name, operands, quant, options)
        except (RuntimeError, ValueError):  # LiteRT has no such layer.
            return
        if len(np.unique(values[0])) > 3 and values[-1].size <= MOST_ELEMENTS:
            y = self.graph.op(name, operands, Tensor(self.dtype, quant=quant), **options)
            self.values[y] = values

    def get_bound(self, x):
        codes = self.values[x][0] if x in self.values else x.data
        return float(np.abs(codes.astype(int) - x.quant[1]).max() * x.quant[0]) + x.quant[0]

    def pick_activation(self):
        return self.pick("NONE", "NONE", "NONE", "RELU", "RELU", "RELU6", "RELU_N1_TO_1")

    def pick_window(self):
        strides = {"stride_h": self.pick(1, 1, 1, 2, 3), "stride_w": self.pick(1, 1, 1, 2, 3)}
        return strides | {"padding": self.pick("SAME", "SAME", "VALID")}

    def make_weights(self, x, shape, axis, may_lack_bias=False):
        """Weights that an earlier layer may have too, their bias, and a bound on the sums."""
        channels = shape[axis]
        earlier = [w for w in self.weights if w.shape == shape and w.quant[2] == axis]
        if earlier and self.chance(0.7):
            weights = self.pick(*earlier)
        else:
            is_legacy = self.dtype == np.uint8
            count = 1 if is_legacy or self.chance(0.25) else channels
            scales = 2.0 ** self.random.integers(-2, 1, count) / 256 / self.get_bound(x)
            scales *= self.pick(1, self.random.uniform(1, 2, count), 0.9)
            scales /= np.sqrt(np.prod(shape) / channels) / 8
            if count > 2 and self.chance(0.3):
                scales[0] *= self.pick(1e-3, 1e-6, 1e-12)  # A channel that training has killed.
            codes = self.draw(shape, np.uint8 if is_legacy else np.int8)
            codes = codes if is_legacy or self.chance(0.2) else codes.clip(-127)
            zero = self.pick(128, 120, 151, 90) if is_legacy else 0
            weights = self.graph.constant(codes, quant=(np.float32(scales), zero, axis))
            self.weights.append(weights)
        steps = weights.quant[0] * np.float32(x.quant[0])
        bound = (
            self.get_bound(x) * 256 * weights.quant[0].max() * np.sqrt(weights.data.size / channels)
        )
        most = int(bound / steps.max() / 20) + 1
        bias_type = np.int64 if self.dtype == np.int16 and self.chance(0.7) else np.int32
        bias = self.random.integers(-most, most, channels).astype(bias_type)
        bias = self.graph.constant(bias, quant=(steps, 0))
        return weights, None if may_lack_bias and self.chance(0.3) else bias, bound

    def slide(self, name, x, shape, axis, **options):
        dilations = {f"dilation_{side}_factor": self.pick(1, 1, 1, 2, 3) for side in "hw"}
        options |= self.pick_window() | dilations | {"activation": self.pick_activation()}
        weights, bias, bound = self.make_weights(x, shape, axis)
        spans = [(n - 1) * d + 1 for n, d in zip(shape[1:3], dilations.values(), strict=True)]
        if np.any(np.greater(spans, self.get_shape(x)[1:3])):
            options["padding"] = "SAME"
        if name == "CONV_2D" and self.dtype == np.int16:
            options["quantized_bias_type"] = bias.dtype
        self.add(name, [x, weights, bias], bound=bound, **options)

    def pick_taps(self):
        return self.pick([1, 1], [1, 1], [3, 3], [3, 3], [1, 3], [4, 1], [2, 2], [5, 5], [3, 7])

    def convolve(self, x):
        depth = self.get_shape(x)[3]
        groups = self.pick(*[1] * 8, *[n for n in (2, 3, 4) if depth % n == 0])
        channels = -(-self.pick(depth, *CHANNELS) // groups) * groups
        shape = [channels, *self.pick_taps(), depth // groups]
        if np.prod(shape) <= MOST_WEIGHTS:
            self.slide("CONV_2D", x, shape, 0)

    def depthwise(self, x):
        copies = self.pick(1, 1, 1, 1, 2, 3, 8)
        taps = self.pick([3, 3], [1, 13], [9, 1], self.pick_taps(), self.pick_taps())
        shape = [1, *taps, self.get_shape(x)[3] * copies]
        self.slide("DEPTHWISE_CONV_2D", x, shape, 3, depth_multiplier=copies)

    def is_fixed(self, x):
        return len({value.shape for value in self.values[x]}) == 1

    def upsample(self, x):
        batch, height, width, depth = self.get_shape(x)
        if not self.is_fixed(x):
            return
        if self.chance(0.4):
            name = "RESIZE_NEAREST_NEIGHBOR"
            name = name if self.dtype == np.uint8 else self.pick(name, "RESIZE_BILINEAR")
            size = [self.pick(2 * height, 5), self.pick(2 * width, 7)]
            self.add(name, [x, size], x.quant, half_pixel_centers=self.chance(0.5))
            return
        window, taps, channels = self.pick_window(), self.pick_taps(), self.pick(*CHANNELS[:11])
        strides = window["stride_h"], window["stride_w"]
        sizes = [
            n * stride + (max(tap - stride, 0) if window["padding"] == "VALID" else 0)
            for n, stride, tap in zip((height, width), strides, taps, strict=True)
        ]
        weights, bias, bound = self.make_weights(x, [channels, *taps, depth], 0, may_lack_bias=True)
        if bias and self.dtype == np.int16:
            window["quantized_bias_type"] = bias.dtype
        operands = [[batch, *sizes, channels], weights, x, *([bias] if bias else [])]
        self.add("TRANSPOSE_CONV", operands, bound=bound, **window)

    def connect(self, x):
        if self.is_fixed(x) and self.chance(0.5):
            count = len(self.values)
            self.add("RESHAPE", [x, [self.get_shape(x)[0], 1, 1, -1]], x.quant)
            x = list(self.values)[-1] if len(self.values) > count else x
        shape = [self.pick(*CHANNELS), self.get_shape(x)[3]]
        weights, bias, bound = self.make_weights(x, shape, 0, may_lack_bias=True)
        options = {"keep_num_dims": True, "activation": self.pick_activation()}
        self.add("FULLY_CONNECTED", [x, weights, bias], bound=bound, **options)

    def pick_partner(self, x, compared=slice(None)):
        def get_shapes(y):
            return [value.shape[compared] for value in self.values[y]]

        return self.pick(*[y for y in self.values if get_shapes(y) == get_shapes(x)])

    def multiply(self, x):
        y, is_left = self.pick_partner(x), self.chance(0.5)
        bound = self.get_bound(x) * self.get_bound(y) * self.get_shape(x)[2 if is_left else 3]
        if len({value.shape[2] for value in self.values[x]}) == 1:
            self.add("BATCH_MATMUL", [x, y], bound=bound, adj_x=is_left, adj_y=not is_left)

    def combine(self, x):
        y = self.pick_partner(x)
        if self.chance(0.2 if y is not x else 0.7):
            codes = self.draw(self.pick([self.get_shape(x)[3]], [1]), self.dtype)
            y = self.graph.constant(codes, quant=self.choose_quant(-1, self.pick(0.5, 3)))
        name = self.pick("ADD", "ADD", "ADD", "SUB", "MUL", "MUL", "SQUARED_DIFFERENCE")
        a, b = self.get_bound(x), self.get_bound(y)
        bound = {"MUL": a * b, "SQUARED_DIFFERENCE": (a + b) ** 2}.get(name, a + b)
        options = {} if name == "SQUARED_DIFFERENCE" else {"activation": self.pick_activation()}
        options |= {"pot_scale_int16": False} if name in ("ADD", "SUB") else {}
        self.add(name, self.pick([x, y], [y, x]), bound=bound, **options)

    def pool(self, x):
        (height, width), options = self.pick_taps(), self.pick_window()
        if np.any(np.greater((height, width), self.get_shape(x)[1:3])):
            options["padding"] = "SAME"
        options |= {"filter_height": height, "filter_width": width}
        name = self.pick("AVERAGE_POOL_2D", "MAX_POOL_2D")
        self.add(name, [x], x.quant, activation=self.pick_activation(), **options)

    def activate(self, x):
        name = self.pick("RELU", "RELU6", "LEAKY_RELU", "HARD_SWISH", "QUANTIZE", "LOGISTIC")
        if name == "LOGISTIC":
            name, is_wide = self.pick(name, "SOFTMAX"), self.dtype == np.int16
            quant = (2**-15, 0) if is_wide else (2**-8, self.limits.min)
            if name == "SOFTMAX" or not is_wide:  # That table differs by 1.
                self.add(name, [x], quant, **({"beta": 1.0} if name == "SOFTMAX" else {}))
        else:
            options = {"alpha": self.pick(0.1, 0.25, -0.5)} if name == "LEAKY_RELU" else {}
            self.add(name, [x], bound=self.get_bound(x), **options)

    def reduce(self, x):
        name, axes = self.pick("MEAN", "SUM", "REDUCE_MAX"), self.pick([1, 2], [1], [2], [0])
        terms = np.prod(np.take(self.get_shape(x), axes)) if name == "SUM" else 1
        quant = x.quant if name == "REDUCE_MAX" else None
        self.add(name, [x, axes], quant, self.get_bound(x) * terms, keep_dims=True)

    def move(self, x):
        name = self.pick("PAD", "PAD", "CONCATENATION", "STRIDED_SLICE", "TRANSPOSE")
        if name == "PAD":
            margins = self.random.integers(0, 3, (4, 2)) * [[0], [1], [1], [self.chance(0.2)]]
            self.add(name, [x, margins.tolist()], x.quant)
        elif name == "CONCATENATION":
            y = self.pick_partner(x, slice(3))
            self.add(
                name, [x, y if y.quant == x.quant or self.dtype == np.uint8 else x], x.quant, axis=3
            )
        elif name == "STRIDED_SLICE":
            begin = [int(n > 2 and self.chance(0.5)) for n in self.get_shape(x)]
            steps = [1, self.pick(1, 2), self.pick(1, 2), self.pick(1, 1, 2)]
            self.add(name, [x, begin, [0] * 4, steps], x.quant, end_mask=15)
        else:
            self.add(
                name,
                [
                    x,
                    [0, 2, 1, 3] if not self.is_fixed(x) else self.pick([0, 2, 1, 3], [0, 3, 1, 2]),
                ],
                x.quant,
            )
