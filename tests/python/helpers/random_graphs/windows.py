"""Steps on images of one, two or three dimensions: convolutions, pools and their companions."""

import math

from .builder import derive, is_fixed, require, smallest


def channels_of(x):
    require(3 <= x.rank <= 5 and is_fixed(x.shape[1]))
    return x.shape[1]


def window_count(extent, span, stride, padding, rounding=math.floor):
    require(smallest(extent) + padding >= span)
    return derive(lambda n: rounding((n + padding - span) / stride) + 1, extent)


def window(g, x, op):
    """The attributes of a sliding window over `x`, and the extents of its result."""
    extents = x.shape[2:]
    count = len(extents)
    if g.chance(0.5):  # what real networks use, and so what has fast paths
        size, stride = g.pick(
            (1, 1), (1, 1), (1, 2), (3, 1), (3, 1), (3, 1), (3, 2), (5, 1), (7, 2)
        )
        kernel, strides, dilations = [size] * count, [stride] * count, [1] * count
        pads = [g.pick(size // 2, size // 2, 0)] * (2 * count)
    else:
        kernel = [g.pick(1, 2, 3, 3, 4, 5) for _ in extents]
        strides = [g.pick(1, 1, 2, 3) for _ in extents]
        dilations = [g.pick(1, 1, 1, 2, 3) if op != "AveragePool" else 1 for _ in extents]
        # Only a convolution may have windows that hold nothing but padding.
        pads = [g.random.randrange(size + (op == "Conv")) for size in kernel * 2]
        require(
            op == "Conv" or all(smallest(e) >= d for e, d in zip(extents, dilations, strict=True))
        )
    attributes = {"kernel_shape": kernel, "strides": strides}

    if max(dilations) > 1:
        attributes["dilations"] = dilations
    elif max(strides) <= min(kernel) and g.chance(0.1):
        attributes["auto_pad"] = g.pick("SAME_UPPER", "SAME_LOWER")
        return attributes, [window_count(e, 1, s, 0) for e, s in zip(extents, strides, strict=True)]

    # Opsets disagree on a last window that starts in the padding; these pads allow none.
    round_up = op != "Conv" and max(pads) + max(strides) <= min(kernel) and g.chance(0.5)
    attributes |= {"pads": pads, "ceil_mode": 1 if round_up else None}
    return attributes, [
        window_count(
            extent,
            (kernel[i] - 1) * dilations[i] + 1,
            strides[i],
            pads[i] + pads[i + count],
            math.ceil if round_up else math.floor,
        )
        for i, extent in enumerate(extents)
    ]


def convolve(g, x, groups, filters):
    attributes, extents = window(g, x, "Conv")
    kernel = (channels_of(x) // groups, *attributes["kernel_shape"])
    shape = (x.shape[0], filters, *extents)
    g.require_affordable(shape, math.prod(kernel))
    weights = g.operand((filters, *kernel), math.prod(kernel) ** -0.5, constant_chance=0.9)
    bias = g.operand((filters,), constant_chance=0.9) if g.chance(0.6) else None
    y = g.node("Conv", [x, weights, bias], shape, group=groups, **attributes)
    if g.chance(0.25):
        g.results.append(y)  # A second user must keep the batch norm from being folded into it.
        return batch_norm(g, y)
    return y


def conv(g, x):
    return convolve(g, x, 1, g.pick(channels_of(x), g.extent(70, 200), g.extent(70, 200)))


def grouped_conv(g, x):
    channels = channels_of(x)
    divisors = [n for n in range(2, channels) if channels % n == 0]
    require(divisors)
    groups = g.pick(*divisors)
    return convolve(g, x, groups, groups * g.extent(17, 33))


def depthwise_conv(g, x):
    return convolve(g, x, channels_of(x), channels_of(x) * g.pick(1, 1, 1, 2, 3))


def batch_norm(g, x):
    channels = channels_of(x)
    scale, bias, mean = (g.operand((channels,), constant_chance=0.95) for _ in range(3))
    variance = g.constant(g.numbers.uniform(0.5, 2, channels))
    return g.node("BatchNormalization", [x, scale, bias, mean, variance], epsilon=g.pick(None, 0.1))


def pool(g, x):
    op, channels = g.pick("MaxPool", "AveragePool"), channels_of(x)
    attributes, extents = window(g, x, op)
    if op == "AveragePool" and not attributes.get("ceil_mode"):
        attributes["count_include_pad"] = g.pick(0, 1)
    return g.node(op, [x], (x.shape[0], channels, *extents), **attributes)


def global_pool(g, x):
    channels = channels_of(x)
    shape = (x.shape[0], channels, *(1,) * (x.rank - 2))
    return g.node(g.pick("GlobalAveragePool", "GlobalAveragePool", "GlobalMaxPool"), [x], shape)


def squeeze_and_excite(g, x):
    pooled, channels = global_pool(g, x), channels_of(x)
    weights = g.weights((channels, *pooled.shape[1:]), channels**-0.5)
    return g.node("Mul", [x, g.node("Sigmoid", [g.node("Conv", [pooled, weights])])])


STEPS = {
    conv: 10,
    grouped_conv: 3,
    depthwise_conv: 4,
    batch_norm: 1,
    pool: 4,
    global_pool: 0.5,
    squeeze_and_excite: 0.5,
}
