"""The programs in examples/, and the CMake package."""

import json
import subprocess
import sys

import numpy as np
import pytest
import tokenizers

import tencast
from helpers import forest_example, text_example, voice_example, wavenet_example
from helpers.onnx_models import open_onnxruntime
from helpers.small_models import Network, build, node, sample, save, value
from helpers.voice_example import RATE, STEP


@pytest.fixture
def digit(repository):
    return (repository / "examples" / "demo" / "digit.txt").read_text()


def test_the_c_program(tencast_tool, c_compiler, repository, digit, tmp_path):
    demo = repository / "examples" / "demo"
    subprocess.check_output([tencast_tool, "compile", demo / "digits.onnx", "-o", tmp_path])
    subprocess.check_call([c_compiler, "-I.", demo / "main.c", "digits.o"], cwd=tmp_path)
    command = ["./a.out", "digits.weights.bin"]
    printed = subprocess.check_output(command, cwd=tmp_path, input=digit, text=True)
    assert "The digit is 6 " in printed


def test_the_cmake_program(cmake, repository, digit):
    program = cmake(repository / "examples" / "cmake") / "read_digit"
    assert subprocess.check_output([program], input=digit, text=True) == "The digit is 6.\n"


def test_the_voice_detector(tencast_tool, tmp_path):
    detect = voice_example.build(tencast_tool, tmp_path)
    tone = 0.9 * np.sin(np.arange(20 * STEP))
    events = detect(np.pad(tone, 10 * STEP))
    # Only state can explain the delays. The overlap lengthens the tone by a step.
    assert events == [(11 * STEP / RATE, "speech"), (32 * STEP / RATE, "silence")]


def test_the_forest(tencast_tool, tmp_path):
    model, rows = forest_example.build(tencast_tool, tmp_path)
    text = "".join(",".join(map(str, row)).replace("nan", "") + "\n" for row in rows)
    printed = subprocess.check_output([tmp_path / "forest"], input=text, text=True)
    labels, scores = open_onnxruntime(model).run(None, {"X": rows})
    expected = np.column_stack([labels, scores])
    np.testing.assert_allclose(np.loadtxt(printed.splitlines()), expected, atol=6e-4)
    refusal = subprocess.run([tmp_path / "forest"], input="1,2\n", text=True, capture_output=True)
    assert "needs 13 numbers" in refusal.stderr


def test_both_programs_generate_the_same_text(tencast_tool, tmp_path):
    run = text_example.build(tencast_tool, tmp_path)
    prompt = list(np.random.default_rng(0).integers(0, 50, 70))  # more than one call takes
    session = tencast.InferenceSession(tmp_path / "lm.onnx", weights="int8")
    empty = {p.name: np.zeros((1, 2, 0, 16), "f") for p in session.get_inputs() if "past" in p.name}
    tokens = prompt.copy()
    for _ in range(12):  # with no cache
        places = np.arange(len(tokens))[None]
        feeds = {"input_ids": [tokens], "position_ids": places, "attention_mask": places * 0 + 1}
        tokens.append(session.run(["logits"], feeds | empty)[0][0, -1].argmax())
    expected = [str(token) for token in tokens[len(prompt) :]]
    assert len(set(expected)) > 2
    assert run(12, prompt).stdout.split() == expected
    assert "no such token" in run(1, [50]).stderr
    assert "the cache is full" in run(3000, [1]).stderr

    numbers = tokenizers.Tokenizer(tokenizers.models.WordLevel({str(n): n for n in range(50)}))
    numbers.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    numbers.save(str(tmp_path / "tokenizer.json"))
    for model in (["lm.onnx", "--weights=int8"], ["out"]):
        arguments = [*model, "tokenizer.json", " ".join(map(str, prompt)), "--count=12"]
        assert text_example.run_script(*arguments, cwd=tmp_path).split() == expected


def test_the_wavenet_sounds_the_same_at_every_block_size(tencast_tool, tmp_path):
    wavenet_example.build(tencast_tool, tmp_path)
    dry = np.random.default_rng(0).uniform(-1, 1, 5000).astype(np.float32)
    reference = open_onnxruntime(str(tmp_path / "amp.onnx"))
    silence = {port.name: np.zeros(port.shape, np.float32) for port in reference.get_inputs()[1:]}
    (expected,) = reference.run(["y"], silence | {"x": dry[None, None]})
    assert len(json.loads((tmp_path / "out/amp.json").read_text())["windows"]) == 20
    for block in ("1", "48", "512"):
        wet = subprocess.check_output([tmp_path / "amp", block], input=dry.tobytes())
        np.testing.assert_allclose(np.frombuffer(wet, np.float32), expected.ravel(), atol=2e-5)


def test_the_exported_gradient(repository, run_c, tmp_path):
    example = repository / "examples" / "jax"
    subprocess.check_call([sys.executable, example / "export.py", tmp_path / "out"])
    source = (example / "main.cpp").read_text()
    printed = run_c(source, "out/reach.o", language="c++11", arguments=["1.2", "0.6"]).split()
    directions = np.cumsum([float(angle) for angle in printed[1:3]])
    assert [np.cos(directions).sum(), np.sin(directions).sum()] == pytest.approx([1.2, 0.6], 1e-3)


PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(Two C CXX)
find_package(Tencast 0.1 REQUIRED)
tencast_add_model(first-net "my net.onnx" DIM rows=1..4 WITH_POOL)
tencast_add_model(second MODEL "my net.onnx" NAME other SHAPE x=2x8 WITH_POOL OPTIONS --contiguous)
add_executable(main main.cpp)
target_link_libraries(main PRIVATE first-net second)
target_compile_definitions(main PRIVATE WEIGHTS="$<TARGET_PROPERTY:first-net,TENCAST_WEIGHTS>")
"""
PROGRAM = """
#include "first_net.hpp"
#include "other.hpp"
#include "tencast_pool.h"
int main() {
  first_net_model net;
  net.set_thread_pool(tencast_pool_parallel_for, tencast_pool_create(2));
  net.arg_x(0, 0) = 1;
  if (!net.load_weights(WEIGHTS) || !net.run() || other_model().run())
    return 1;
  std::printf("%g", net.result_y(0, 0));
}
"""


def test_two_models_in_a_project_follow_their_file(cmake, tmp_path):
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    (tmp_path / "main.cpp").write_text(PROGRAM)
    for seed in (1, 2):
        network = Network("rows", seed=seed)
        save(network.model, tmp_path / "my net.onnx")
        printed = subprocess.check_output([cmake(tmp_path) / "main"])
        assert float(printed) == network(np.eye(1, 8))[0, 0]


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_model_follows_every_file_that_it_is_made_from(cmake, tencast_tool, tmp_path, generator):
    (tmp_path / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.20)\nproject(Files C)\nfind_package(Tencast REQUIRED)\n"
        "tencast_add_model(net MODEL a.onnx OPTIONS --entry a --const b=b.npy\n"
        "                  --quantize profile.json --entry other=other.onnx)\n"
    )
    nodes = [node("MatMul", ["u", "w"], ["p"]), node("Add", ["p", "b"], ["v"])]

    def save_model(data):
        ports = [value("u", [1, 32]), value("b", [32])], [value("v", [1, 32])]
        model = build(nodes, *ports, w=np.eye(32, dtype="f"))
        save(model, tmp_path / "a.onnx", save_as_external_data=True, location=data)

    def write_profile(limit):
        layers = [{"node": "p", "weights": 1024, "min": 0, "max": limit}]
        profile = {"format": "tencast-calibration", "version": 1, "layers": layers}
        (tmp_path / "profile.json").write_text(json.dumps(profile))

    def get_state():
        table = cmake(tmp_path, generator=generator) / "net.bundle" / "net.json"
        return table.read_text(), table.stat().st_mtime_ns

    save_model("the weights")
    write_profile(1)
    np.save(tmp_path / "b.npy", sample(32))
    save(Network().model, tmp_path / "other.onnx")
    last = get_state()
    for change in (
        lambda: sample(32, 32).tofile(tmp_path / "the weights"),
        lambda: np.save(tmp_path / "b.npy", sample(32, seed=1)),
        lambda: write_profile(2),
        lambda: save(Network(seed=2).model, tmp_path / "other.onnx"),
        lambda: (save_model("moved"), (tmp_path / "the weights").unlink()),
    ):
        change()
        earlier, last = last, get_state()
        assert last[0] != earlier[0]
    assert get_state() == last
    rule = (tmp_path / "the build" / "net.bundle" / "net.d").read_text()
    assert str(tencast_tool.parents[1] / "lib" / "libtencast.so") in rule
