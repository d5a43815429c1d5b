"""Quantised and float layers for small TFLite graphs, and their comparison with LiteRT."""

import numpy as np

from helpers.tflite import Reference, Tensor, build, random_array

# For each form: the activations' type and quantisation, and the types of the weights and the bias.
FORMS = {
    "float": (np.float32, None, np.float32, np.float32),
    "hybrid": (np.float32, None, np.int8, np.float32),
    "int8": (np.int8, (0.047, -19), np.int8, np.int32),
    "uint8": (np.uint8, (0.047, 101), np.uint8, np.int32),
    "int16": (np.int16, (0.00019, 0), np.int8, np.int64),
}


def add_input(g, form, shape, gain=1):
    """An input within about 6 times `gain` of zero, if it is quantised."""
    dtype, quant = FORMS[form][:2]
    return g.input(f"x{len(g.inputs)}", shape, dtype, quant and (quant[0] * gain, quant[1]))


def make_result(form, gain=1):
    dtype, quant = FORMS[form][:2]
    return Tensor(dtype, quant=quant and (quant[0] * gain, quant[1] and quant[1] + 7))


def make_weights(g, form, x, shape, axis=0, per_channel=True, gain=1):
    """Weights whose channels lie along `axis`, and their bias. The sums are about as large as x."""
    random = np.random.default_rng(len(g.operators))
    dtype, bias_type = FORMS[form][2:]
    channels = shape[axis]
    gain = gain / np.sqrt(np.prod(shape) / channels)
    bias = random.standard_normal(channels) * gain
    if form == "float":
        return g.constant(random.standard_normal(shape) * gain, dtype), g.constant(bias, dtype)
    count = channels if per_channel and form != "uint8" else 1
    scales = np.float32(random.uniform(0.5, 1.5, count) * gain / 100)
    values = np.maximum(random_array(shape, dtype, random), np.iinfo(dtype).min + 1)
    weights = g.constant(values, quant=(scales, 121 if form == "uint8" else 0, axis))
    if form == "hybrid":
        return weights, g.constant(bias, bias_type)
    steps = scales * np.float32(x.quant[0])
    return weights, g.constant(bias / steps, bias_type, quant=(steps, 0))


def check(backend, g, feeds=None, steps=0, optimized=False, data=None):
    """Integers are at most `steps` from LiteRT's, and floats agree to rounding."""
    data = data or build(g)
    feeds = feeds or g.random_feeds()
    expected = Reference(data, optimized).run(feeds)
    for index, (got, (name, wanted)) in enumerate(
        zip(backend.run(data, feeds), expected.items(), strict=True)
    ):
        what = f"output {index}, {name}"
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape), what
        assert len(np.unique(wanted)) > 1, f"{what} is constant, and so tests nothing"
        if wanted.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=2e-5, atol=2e-5, err_msg=what)
        else:
            np.testing.assert_allclose(got, wanted.astype(int), rtol=0, atol=steps, err_msg=what)


def make_network(g, form, batch=1):
    """A small keyword spotter, with its input `x0` and its output `y`."""
    x = add_input(g, form, [batch, 9, 6, 2])
    window = {"stride_h": 1, "stride_w": 1, "activation": "RELU"}
    x = g.op("CONV_2D", [x, *make_weights(g, form, x, [8, 3, 3, 2])], make_result(form), **window)
    weights = make_weights(g, form, x, [1, 3, 3, 8], 3)
    x = g.op("DEPTHWISE_CONV_2D", [x, *weights], depth_multiplier=1, **window)
    pool = {"stride_h": 3, "stride_w": 3, "filter_height": 3, "filter_width": 3}
    x = g.op("RESHAPE", [g.op("AVERAGE_POOL_2D", [x], **pool), [-1, 48]])
    x = g.op("FULLY_CONNECTED", [x, *make_weights(g, form, x, [20, 48])])
    x.name = "logits"
    quant = {"int8": (1 / 256, -128), "uint8": (1 / 256, 0), "int16": (2**-15, 0)}.get(form)
    return g.output(y=g.op("SOFTMAX", [x], Tensor(x.dtype, quant=quant), beta=1))
