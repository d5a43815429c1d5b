"""Networks from TensorFlow's own converter, in each of its number formats, beside LiteRT."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tencast
from helpers.tflite import Reference

# The rest of the zoo adds minutes, and no operator.
PATTERN = r"^(?!mobilenet_v2|efficientnet)"


@pytest.fixture(scope="module")
def zoo(tmp_path_factory):
    folder = tmp_path_factory.mktemp("zoo")
    script = Path(__file__).with_name("tflite_zoo.py")
    subprocess.check_call([sys.executable, script, folder, PATTERN])
    return folder


def draw_input(port, free, random):
    """A free batch is 1, unless it is the only axis."""
    sizes = [1] + [free] * len(port.shape[1:]) if len(port.shape) > 1 else [10 * free]
    shape = [n if isinstance(n, int) else size for n, size in zip(port.shape, sizes, strict=True)]
    is_float = port.type == "tensor(float)"
    return random.standard_normal(shape, "f") if is_float else random.integers(0, 64, shape, "i")


@pytest.mark.parametrize("form", ["float", "float16", "dynamic", "int8", "int16"])
def test_the_zoo_agrees_with_litert(zoo, form):
    paths = sorted(zoo.glob(f"*.{form}.tflite"))
    assert len(paths) >= 3
    for path in paths:
        random, session = np.random.default_rng(0), tencast.InferenceSession(path, cache=False)
        reference = Reference(path.read_bytes())
        for free in (16, 12):
            if "lstm_of_any_length" in path.name:  # LiteRT does so when a size changes.
                session.reset_variables()
            feeds = {port.name: draw_input(port, free, random) for port in session.get_inputs()}
            expected = reference.run(feeds, "serving_default")
            for port, actual in zip(session.get_outputs(), session.run(None, feeds), strict=True):
                wanted = expected[port.name]
                limit = 1e-4 * np.abs(wanted).max(initial=0)
                np.testing.assert_allclose(actual, wanted, 0, limit, err_msg=path.name, strict=True)
