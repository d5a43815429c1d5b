"""Each way of splitting and of emitting a Fourier transform, on each kind of CPU."""

import json

import numpy as np
import onnx
import pytest
from bench.bundle_runner import Toolchain
from bench.wasm_runner import WasmBundle

import tencast
from helpers.firmware import load_firmware
from helpers.machines import TARGETS
from helpers.spectra import Transform, assert_within_bound, make_transforms

GROUPS = {
    "butterflies": [
        Transform("fft", (length, 3), 0) for length in (1, 2, 3, 4, 5, 7, 8, 9, 12, 15, 16)
    ],
    "primes": [
        Transform("fft", (34, 16), 0),
        Transform("rfft", (16, 17 * 19)),
        Transform("irfft", (43, 16), 0),
    ],
    # The last vector of lines, and the last square, overlap the ones before them.
    "rows": [
        Transform("ifft", (19, 40)),
        Transform("rfft", (18, 36), dtype=np.float64),
        Transform("irfft", (17, 34)),
        Transform("rfft", (16, 2)),
    ],
    "columns": [
        Transform("fft", (2, 300, 16), 1),
        Transform("rfft", (50, 21), 0),
        Transform("irfft", (48, 5), 0, np.float64),
        Transform("irfft", (2, 16), 0),
    ],
    "steps": [Transform("fft", (1000,)), Transform("rfft", (2, 512)), Transform("irfft", (280,))],
    "odd reals": [
        Transform("rfft", (3, 45)),
        Transform("rfft", (375,)),
        Transform("irfft", (225,)),
        Transform("irfft", (21, 2), 0),
        Transform("irfft", (1,)),
    ],
    "chirps": [Transform("fft", (2, 131)), Transform("irfft", (82,), dtype=np.float64)],
}
PORTABLE = [one for name in ("rows", "columns", "steps", "primes") for one in GROUPS[name][:3:2]]


def as_results(exact, transforms):
    return [y.astype(one.dtype) for y, one in zip(exact, transforms, strict=True)]


@pytest.mark.parametrize("name", GROUPS)
def test_each_way(backend, name):
    model, feeds, exact = make_transforms(GROUPS[name])
    assert_within_bound(backend.run(model, feeds), exact, GROUPS[name])


def test_long_lines_have_the_same_bits_on_any_threads_and_small_tables(cli):
    transforms = [Transform("fft", (3 * 2**16,))]
    model, feeds, exact = make_transforms(transforms)
    onnx.save(model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", "out")
    memory = json.loads((cli.folder / "out/net.json").read_text())["memory"]
    assert memory["constants"] < feeds["x0"].nbytes / 4
    alone, shared = (
        tencast.InferenceSession(cli.folder / "out", threads=count).run(None, feeds)
        for count in (1, 3)
    )
    assert_within_bound(alone, exact, transforms)
    np.testing.assert_array_equal(alone[0], shared[0])


@pytest.mark.parametrize(("kind", "axis"), [("rfft", 2), ("ifft", 0)])
def test_any_number_of_lines(compiled_backend, kind, axis):
    def make(count):
        return [Transform(kind, (1, count, 24) if axis else (24, 1, count), axis)]

    model = make_transforms(make(2))[0]
    model.graph.input[0].type.tensor_type.shape.dim[1 if axis else 2].dim_param = "lines"
    session = compiled_backend.open(model)
    for count in (1, 5, 16, 37):
        _, feeds, exact = make_transforms(make(count))
        assert_within_bound(session.run(None, feeds), exact, make(count))
    compiled_backend.assert_compilations(session, 1)


def test_a_line_keeps_its_nan_to_itself_and_its_real_bins_real(compiled_backend):
    model, feeds, _ = make_transforms([Transform("rfft", (20, 32)), Transform("rfft", (2, 2048))])
    for x in feeds.values():
        x[1, 3] = np.nan
    for bins in compiled_backend.run(model, feeds):
        assert np.isnan(bins[1]).any(axis=-1).all()
        others = np.delete(bins, 1, 0)
        assert np.isfinite(others).all()
        # A negative zero would turn a phase of pi into its opposite.
        assert not others[:, [0, -1], 1].view(np.uint32).any()


@pytest.mark.parametrize("target", TARGETS)
def test_other_cpus_between_guard_pages(target, tencast_tool, tmp_path):
    model, feeds, exact = make_transforms(PORTABLE)
    onnx.save(model, tmp_path / "net.onnx")
    toolchain = Toolchain(tencast_tool, TARGETS[target][-1], tmp_path)
    program = toolchain.build(tmp_path / "net.onnx", {}, tmp_path / "out")
    assert_within_bound(program.run({}, feeds, as_results(exact, PORTABLE)), exact, PORTABLE)


def test_webassembly(cli):
    model, feeds, exact = make_transforms(PORTABLE)
    onnx.save(model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", "out", "--target=wasm32-unknown-unknown", "--shared")
    assert_within_bound(WasmBundle(cli.folder / "out", 0).run(feeds), exact, PORTABLE)


def test_a_microcontroller_needs_little_memory(tmp_path):
    transforms = [Transform("rfft", (1024,))]
    model, feeds, exact = make_transforms(transforms)
    firmware = load_firmware("m4", model, tmp_path)
    run = firmware(feeds, as_results(exact, transforms))
    assert_within_bound(run.outputs, exact, transforms)
    assert firmware.table["memory"]["activations"] < 2.1 * feeds["x0"].nbytes
    assert run.stack_bytes < 500
