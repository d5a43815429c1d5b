"""Bundles for WebAssembly in Chromium: the example's page, and an AudioWorklet."""

import math
import re
import shlex
import shutil

import numpy as np
import onnx
from bench.browser import open_browser

from helpers.commands import Command
from helpers.onnx_models import make_model, run_interpreted
from helpers.small_models import sample

WAIT_FOR_MODEL = """new Promise(function poll(resolve) {
    document.querySelector("output").value === "Ready." ? resolve() : setTimeout(poll, 10, resolve);
})"""


def trace_ellipse(x, y, width, height):
    angles = np.linspace(0, 2 * math.pi, 13)
    return [(x + width * math.sin(angle), y - height * math.cos(angle)) for angle in angles]


# The strokes of some digits, on the canvas of 256 by 256.
DIGITS = {
    0: [trace_ellipse(128, 128, 55, 95)],
    2: [[(75, 70), (110, 35), (160, 45), (165, 100), (80, 215), (190, 215)]],
    4: [[(130, 30), (70, 150), (190, 150)], [(160, 90), (140, 230)]],
    6: [[(150, 30), (95, 90), (80, 170), (120, 225), (175, 190), (150, 140), (85, 160)]],
    7: [[(70, 40), (185, 40), (110, 225)], [(85, 130), (190, 130)]],
}


def drag(page, element, points):
    box = page.evaluate(f"document.querySelector('{element}').getBoundingClientRect().toJSON()")
    events = [("mousePressed", points[0]), *(("mouseMoved", point) for point in points[1:])]
    for kind, (x, y) in [*events, ("mouseReleased", points[-1])]:
        place = {"x": box["x"] + x, "y": box["y"] + y}
        page.send("Input.dispatchMouseEvent", type=kind, **place, button="left", clickCount=1)


def test_the_example_reads_drawn_digits(repository, tencast_tool, tmp_path):
    for name in ("demo", "web"):
        shutil.copytree(repository / "examples" / name, tmp_path / name)
    readme = (tmp_path / "web" / "README.md").read_text()
    Command(tencast_tool, tmp_path / "web")(
        *shlex.split(re.search("^tencast (.*)", readme, re.M)[1])
    )
    with open_browser(tmp_path / "web") as page:
        page.go("index.html")
        page.evaluate(WAIT_FOR_MODEL)
        for digit, strokes in DIGITS.items():
            for stroke in strokes:
                drag(page, "canvas", stroke)
            assert page.evaluate("document.querySelector('output').value") == f"It is a {digit}."
            drag(page, "button", [(5, 5)])


WORKLET = """
import { Model } from "./net.mjs";

registerProcessor("net", class extends AudioWorkletProcessor {
  constructor({ processorOptions: { wasm, weights } }) {
    super();
    this.model = new Model(wasm, weights);
  }

  process([[input]], [[output]]) {
    this.model.inputs.x.data.set(input);
    this.model.call();
    output.set(this.model.outputs.y.data);
    return true;
  }
});"""

RENDER = """async (samples) => {
  const context = new OfflineAudioContext(1, samples.length, 48000);
  await context.audioWorklet.addModule("worklet.js");
  const read = async (url) => (await fetch(url)).arrayBuffer();
  const processorOptions = { wasm: await read("net.wasm"), weights: await read("net.weights.bin") };
  const buffer = context.createBuffer(1, samples.length, 48000);
  buffer.copyToChannel(Float32Array.from(samples), 0);
  const source = new AudioBufferSourceNode(context, { buffer });
  const filter = new AudioWorkletNode(context, "net", { processorOptions });
  source.connect(filter).connect(context.destination);
  source.start();
  return [...(await context.startRendering()).getChannelData(0)];
}"""


def test_a_filter_with_state_runs_in_an_audio_worklet(cli):
    feeds = {"x": sample(1, 1, 128), "history": sample(1, 1, 300)}
    nodes = """all = Concat<axis=2>(history, x) y = Conv<dilations=[100]>(all, taps)
               next = Slice(all, start, end, axis)"""
    constants = {"taps": sample(1, 1, 4, seed=3), "start": [128], "end": [428], "axis": [2]}
    model = make_model(nodes, feeds, constants, ["y", "next"])
    onnx.save(model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", ".", "--target=wasm32", "--shared", "--alias=next=history")
    (cli.folder / "worklet.js").write_text(WORKLET)

    blocks, history, expected = sample(9, 1, 1, 128), 0 * feeds["history"], []
    for block in blocks:
        y, history = run_interpreted(model, {"x": block, "history": history})
        expected += y.ravel().tolist()
    with open_browser(cli.folder) as page:
        page.go("")
        assert page.evaluate(f"({RENDER})({blocks.ravel().tolist()})") == expected
