"""Pack, Unpack and DequantizePacked, against ONNX's reference implementation."""

import numpy as np
import pytest

from helpers.onnx_models import make_model, open_reference

# The elements and the bytes in a block.
FORMATS = {
    **{"q1_0": (128, 18), "q2_0": (64, 18), "q4_0": (32, 18), "q4_1": (32, 20), "q5_0": (32, 22)},
    **{"q5_1": (32, 24), "q8_0": (32, 34), "q8_1": (32, 36), "q2_k": (256, 84), "q3_k": (256, 110)},
    **{"q4_k": (256, 144), "q5_k": (256, 176), "q6_k": (256, 210), "q8_k": (256, 292)},
    **{"iq4_nl": (32, 18), "iq4_xs": (256, 136), "tq1_0": (256, 54), "tq2_0": (256, 66)},
    **{"mxfp4": (32, 17), "nvfp4": (64, 36)},
}


@pytest.mark.parametrize("word", [2, 12])
@pytest.mark.parametrize(("radix", "group"), [(2, 1), (128, 1), (3, 5), (5, 9), (3, 39), (256, 7)])
def test_packing_a_free_length(backend, radix, group, word):
    generator = np.random.default_rng(0)
    feed_sets = [{"x": generator.integers(0, radix, (n, 2), np.uint8)} for n in (83, 1, 32)]
    layout = f"radix={radix}, group_size={group}, axis=0"
    nodes = f"""p = Pack<{layout}, output_type={word}>(x)
        shape = Shape(x) count = Gather(shape, zero) y = Unpack<{layout}>(p, count)"""
    model = make_model(nodes, feed_sets[0], {"zero": 0}, "py", opset=29, free=True)
    backend.check_session(model, *feed_sets, reference=open_reference(model), rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")  # Random scales overflow.
@pytest.mark.parametrize("name", FORMATS)
def test_block_formats(backend, name):
    elements, size = FORMATS[name]
    x = np.random.default_rng(0).integers(0, 256, (12, size), np.uint8)
    x[:5, :4] = np.array([0, 1, 127, 128, 255])[:, None]
    node = f'y = DequantizePacked<format="gguf:{name}", shape=[4, {3 * elements}]>(x)'
    feeds = {"x": x.ravel()}
    model = make_model(node, feeds, opset=29)
    backend.check_session(model, feeds, reference=open_reference(model), rtol=0, atol=0)


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Pack(x)", "either 'bits', or both"),
        ("Pack<bits=9>(x)", "do not fit in 8 bits"),
        ("Pack<radix=2, group_size=63>(x)", "does not fit in 63 bits"),
        ("Unpack<bits=4>(x, five)", r"for a count of 5, the input has the shape \[18\]"),
        ('DequantizePacked<format="gguf:q4_0", shape=[64]>(x)', r"but needs \[36\]"),
        ('DequantizePacked<format="gguf:q4_0", shape=[2, 16]>(x)', "do not fill whole blocks"),
        ('DequantizePacked<format="gguf:iq1_s", shape=[256]>(x)', "'gguf:iq1_s' is not supported"),
    ],
)
def test_refusals(backend, node, message):
    feeds = {"x": np.zeros(18, np.uint8)}
    backend.check_refused(make_model(f"y = {node}", feeds, {"five": 5}, opset=29), feeds, message)
