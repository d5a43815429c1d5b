"""Converts small networks with TensorFlow's own converter: `tflite_zoo.py FOLDER [PATTERN]`.

The weights are random. A file is called NETWORK.FORM.tflite.
"""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf
import tf_keras as keras  # Only Keras 2's recurrent layers become TFLite's fused operators.
from tf_keras import layers

FORMS = ("float", "float16", "dynamic", "int8", "int16")
NETWORKS = {}
random = np.random.default_rng(0)


def network(*forms):
    return lambda make: NETWORKS.update({make.__name__: (make, forms or FORMS)})


def weights(*shape):
    return tf.constant(random.standard_normal(shape, "f") / np.float32(shape[0]) ** 0.5)


def stack(shape, *parts):
    return keras.Sequential([keras.Input(shape[1:], shape[0]), *parts])


def function(body, *shapes, **signatures):
    """A module whose signatures are `body`, which takes floats of `shapes`, and any others."""
    module = tf.Module()
    specs = [x if isinstance(x, tf.TensorSpec) else tf.TensorSpec(x) for x in shapes]
    signatures = {"serving_default": tf.function(body, input_signature=specs), **signatures}
    module.functions = {key: f.get_concrete_function() for key, f in signatures.items()}
    module.kept = [v for f in module.functions.values() for v in f.variables]
    return module


def application(make, **options):
    """Its batch norms learn one batch's statistics, or else the activations would fade away."""
    model = make(input_shape=(32, 32, 3), weights=None, classes=10, **options)
    for layer in model.layers:
        if isinstance(layer, layers.BatchNormalization):
            layer.momentum = 0.0
    model(random.standard_normal((16, 32, 32, 3), "f"), training=True)
    return model


@network("float", "int8")
def mobilenet_v2():
    return application(keras.applications.MobileNetV2, alpha=0.35)


@network("float", "int8")
def mobilenet_v3():
    return application(keras.applications.MobileNetV3Small, include_preprocessing=False)


@network("int8")
def efficientnet():
    return application(keras.applications.EfficientNetB0)


def make_unet(side):
    x = image = keras.Input((side, side, 3), 1 if side else None)
    skips = []
    for width in (4, 8):
        x = tf.pad(x, [[0, 0], [1, 1], [1, 1], [0, 0]], "REFLECT")
        skips.append(layers.LeakyReLU()(layers.Conv2D(width, 3)(x)))
        x = layers.MaxPool2D()(skips[-1])
    x = layers.Conv2D(8, 3, padding="same", dilation_rate=2, activation="relu")(x)
    x = layers.Concatenate()([layers.UpSampling2D(interpolation="bilinear")(x), skips[1]])
    x = layers.Concatenate()([layers.Conv2DTranspose(4, 2, 2)(x), skips[0]])
    x = tf.nn.depth_to_space(layers.Conv2D(12, 1)(x), 2)
    return keras.Model(image, [x, tf.argmax(x, -1)])


@network()
def unet():
    return make_unet(16)


@network("float", "int8")
def unet_of_any_size():
    return make_unet(None)


@network("float", "int8", "int16")
def yolo():
    image = keras.Input((16, 16, 3), 1)
    fine = layers.Conv2D(8, 3, activation="swish")(layers.ZeroPadding2D()(image))
    left, right = tf.split(layers.Conv2D(8, 3, 2, "same", activation="swish")(fine), 2, -1)
    coarse = tf.concat([left, layers.MaxPool2D(5, 1, "same")(right)], -1)
    heads = []
    for x in (coarse, tf.concat([layers.UpSampling2D()(coarse), fine], -1)):
        side = x.shape[1]
        x = tf.reshape(layers.Conv2D(14, 1)(x), [1, side * side, 2, 7])
        grid = np.indices((side, side), "f").reshape(2, -1).T[:, None]
        middle, size = (tf.sigmoid(x[..., :2]) + grid) / side, tf.exp(x[..., 2:4] / 4)
        heads.append(tf.reshape(tf.concat([middle, size, tf.sigmoid(x[..., 4:])], -1), [1, -1, 7]))
    return keras.Model(image, tf.concat(heads, 1))


@network("float")
def detector():
    def detect(corners, logits):
        boxes = tf.concat([corners, corners + 1.5], -1)
        scores, classes = tf.reduce_max(tf.sigmoid(logits), -1), tf.argmax(logits, -1, tf.int32)
        best, order = tf.math.top_k(scores, 30)
        boxes = tf.gather(boxes, order)
        kept = tf.image.non_max_suppression(boxes, best, 10, 0.3, 0.5)
        soft, faded = tf.image.non_max_suppression_with_scores(boxes, best, 8, 0.9, 0.2, 0.5)
        sure = tf.boolean_mask(classes, scores > 0.8)
        return tf.gather(boxes, kept), tf.gather(tf.gather(classes, order), kept), soft, faded, sure

    return function(detect, [50, 2], [50, 3])


def make_transformer(batch, length):
    tokens = keras.Input((length,), batch, dtype="int32")
    x = layers.Embedding(64, 32)(tokens) * 20
    x += tf.gather(weights(16, 32), tf.range(tf.shape(tokens)[1]))
    x = layers.LayerNormalization()(
        x + layers.MultiHeadAttention(2, 16)(x, x, use_causal_mask=True)
    )
    x = layers.LayerNormalization()(x + layers.Dense(32)(layers.Dense(64, "gelu")(x)))
    return keras.Model(tokens, layers.Dense(5)(x[:, -1]))


@network("float", "float16", "dynamic", "int8")  # LiteRT aborts on int16.
def transformer():
    return make_transformer(1, 6)


@network("float", "dynamic")
def transformer_of_any_length():
    return make_transformer(None, None)


@network("float", "float16", "dynamic")
def lstm():
    return stack(
        (1, 6, 16), layers.LSTM(64, return_sequences=True), layers.LSTM(8), layers.Dense(3)
    )


@network("float", "int8")
def lstm_unrolled():
    return stack((2, 3, 4), layers.LSTM(8, unroll=True))


@network("float")
def lstm_stateful():
    return stack((1, 3, 4), layers.LSTM(8, stateful=True, return_sequences=True))


@network("float", "dynamic", "int8")
def lstm_bidirectional():
    return stack((2, 5, 32), layers.Bidirectional(layers.LSTM(32, return_sequences=True)))


@network("float")
def lstm_of_any_length():
    return stack((1, None, 4), layers.LSTM(8, return_sequences=True))


@network("float", "dynamic")
def gru():
    return stack((1, 5, 32), layers.GRU(32, return_sequences=True), layers.SimpleRNN(4))


@network("float")
def gru_of_any_length():
    return stack((1, None, 4), layers.GRU(8, return_sequences=True))


@network("float")
def keras3_lstm():
    import keras as keras3

    recurrent = keras3.layers.Bidirectional(keras3.layers.LSTM(8, return_sequences=True))
    model = keras3.Sequential([keras3.Input((5, 4), 1), recurrent, keras3.layers.GRU(4)])
    return function(lambda x: model(x), [1, 5, 4])


def make_tcn(batch, length):
    sound = keras.Input((length, 1), batch)
    x = layers.Conv1D(8, 1)(sound)
    for rate in (1, 2, 4):
        filters, gates = tf.split(layers.Conv1D(16, 3, 1, "causal", dilation_rate=rate)(x), 2, -1)
        x += tf.tanh(filters) * tf.sigmoid(gates)
    return keras.Model(sound, layers.Conv1D(1, 1)(x))


@network()
def tcn():
    return make_tcn(1, 30)


@network("float", "int8")
def tcn_of_any_length():
    return make_tcn(None, None)


def get_log_mel(sound):
    spectrum = tf.signal.stft(sound, 48, 16, 64)
    mel = tf.abs(spectrum) @ tf.signal.linear_to_mel_weight_matrix(10, 33)
    return tf.math.log(mel + 0.01), tf.math.real(spectrum), tf.math.imag(spectrum)


@network("float", "int8")
def log_mel():
    return function(get_log_mel, [1, 200])


@network("float")
def log_mel_of_any_length():
    return function(get_log_mel, [None])


@network("float", "int8")
def stream():
    history, kernel = tf.Variable(weights(1, 4, 3)), weights(5, 3, 4)

    def step(x):
        window = tf.concat([history, x], 1)
        history.assign(window[:, -4:])
        return tf.nn.relu(tf.nn.conv1d(window, kernel, 1, "VALID"))

    return function(step, [1, 2, 3])


@network("float")
def signatures():
    total, count = tf.Variable(tf.ones(3)), tf.Variable(2)

    def add(x):
        count.assign_add(1)
        return total.assign_add(x)

    @tf.function(input_signature=[tf.TensorSpec([3])])
    def centre(x):
        return x - total / tf.cast(count, tf.float32)

    return function(add, [3], centre=centre)


@network("float")
def control():
    matrix, calls = weights(4, 4), tf.Variable(0)

    def run(x):
        x = tf.cond(tf.reduce_sum(x) > 0, lambda: tf.tanh(x @ matrix), lambda: tf.abs(x) + 1)
        steps = 0
        while tf.reduce_max(tf.abs(x)) < 50:
            x, steps = x * 1.5, steps + 1
            if steps % 2 == 0:
                calls.assign_add(1)
        powers = tf.TensorArray(tf.float32, 3, element_shape=[2, 4])
        for i in tf.range(3):
            powers = powers.write(i, x * tf.cast(i, tf.float32))
        return x, steps, powers.stack(), calls + 0

    return function(run, [2, 4])


def draw_feeds(specs):
    def draw(spec):
        shape = [n or (1 if axis == 0 else 16) for axis, n in enumerate(spec.shape)]
        floats = spec.dtype == tf.float32
        return random.standard_normal(shape, "f") if floats else random.integers(0, 64, shape, "i")

    return lambda: ({name: draw(spec) for name, spec in specs.items()} for _ in range(16))


def convert(folder, form, specs):
    converter = tf.lite.TFLiteConverter.from_saved_model(folder)
    converter.optimizations = [] if form == "float" else [tf.lite.Optimize.DEFAULT]
    if form == "float16":
        converter.target_spec.supported_types = [tf.float16]
    if form in ("int8", "int16"):
        converter.representative_dataset = draw_feeds(specs)
        converter._experimental_variable_quantization = True
    if form == "int16":
        wide = tf.lite.OpsSet.EXPERIMENTAL_TFLITE_BUILTINS_ACTIVATIONS_INT16_WEIGHTS_INT8
        converter.target_spec.supported_ops = [wide, tf.lite.OpsSet.TFLITE_BUILTINS]
    return converter.convert()


def main(folder, pattern=""):
    keras.utils.set_random_seed(0)
    for name, (make, forms) in NETWORKS.items():
        forms = [form for form in forms if re.search(pattern, f"{name}.{form}")]
        if not forms:
            continue
        with tempfile.TemporaryDirectory() as saved:
            model = make()
            if isinstance(model, keras.Model):
                model = function(model, tf.TensorSpec(model.input.shape, model.input.dtype, "x"))
            tf.saved_model.save(model, saved, model.functions)
            specs = tf.saved_model.load(saved).signatures["serving_default"]
            specs = specs.structured_input_signature[1]
            for form in forms:
                Path(folder, f"{name}.{form}.tflite").write_bytes(convert(saved, form, specs))


if __name__ == "__main__":
    main(*sys.argv[1:])
