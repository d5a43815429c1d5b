"""The files that `compile` can write, and NAME_check."""

import subprocess

import numpy as np
import pytest

import tencast
from helpers.bundle_calls import BAD_CALL, BAD_WEIGHTS, OK, allocate, compile_bundle
from helpers.onnx_models import assert_same
from helpers.small_models import Network, identity, sample, save

NETWORK = Network()
EVERYTHING = ("--shared", "--static", "--emit", "llvm,asm")
PROGRAM = """
#include "net.h"
#include <stdio.h>
static char memory[NET_BLOCK_SIZE] __attribute__((aligned(TENCAST_ALIGNMENT)));
int main(void) {
  void *placeholders[NET_PLACEHOLDER_COUNT];
  tencast_call call = {.size = sizeof call, .activations = memory + NET_ACTIVATIONS_OFFSET,
                       .placeholders = placeholders};
  net_place(placeholders, memory);
  *(float *)(memory + NET_INPUT_X_OFFSET) = 1;
  if (net_check(NULL, 0) || net_check(net_weights, NET_CONSTANTS_SIZE) || net_run(&call))
    return 1;
  printf("%g", *(float *)placeholders[NET_OUTPUT_Y_INDEX]);
}
"""


def list_files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


@pytest.mark.parametrize(
    "code",
    [
        ["out/net.o"],
        ["out/net.s"],
        ["out/net.ll", "-Wno-override-module"],
        ["out/libnet.a"],
        ["-Lout", "-lnet", "-Wl,-rpath,out"],
    ],
    ids=lambda code: code[0],
)
def test_each_form_of_the_code_runs(cli, run_c, code):
    save(NETWORK.model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", "out", "--embed-weights", "--contiguous", *EVERYTHING)
    assert float(run_c(PROGRAM, *code)) == NETWORK(np.eye(1, 8))[0, 0]


def test_embedded_weights_are_read_only_data_and_need_no_file(cli):
    bundle = compile_bundle(cli, {"net": NETWORK.model}, "--embed-weights")
    assert not list(bundle.folder.glob("*.weights.*"))
    assert b" R net_weights\n" in subprocess.check_output(["llvm-nm-22", bundle.folder / "net.o"])
    x = bundle["x"][:] = sample(3, 8)
    assert bundle.run() == OK
    assert_same([bundle["y"]], [NETWORK(x)])
    assert bundle.library.net_run(None) == BAD_CALL
    NETWORK.check(tencast.InferenceSession(bundle.folder))


def test_weights_may_be_mapped_from_their_file(cli):
    bundle = compile_bundle(cli, {"net": NETWORK.model})
    bundle.regions["constant"] = np.memmap(bundle.folder / "net.weights.bin", mode="r")
    x = bundle["x"][:] = sample(3, 8)
    assert (bundle.check(bundle.regions["constant"]), bundle.run()) == (OK, OK)
    assert_same([bundle["y"]], [NETWORK(x)])


def test_check_refuses_other_weights(cli):
    bundle = compile_bundle(cli, {"net": NETWORK.model})
    other = compile_bundle(cli, {"net": Network(seed=2).model})
    weights = bundle.regions["constant"]
    assert other.regions["constant"].size == weights.size
    for wrong in (other.regions["constant"], weights[:-64], None):
        assert bundle.check(wrong) == BAD_WEIGHTS
    for position in range(weights.size):
        weights[position] ^= 1 << position % 8
        assert bundle.check(weights) == BAD_WEIGHTS
        weights[position] ^= 1 << position % 8
    assert bundle.check(weights) == OK
    misaligned = allocate(weights.size + 1)[1:]
    misaligned[:] = weights
    assert bundle.check(misaligned) == BAD_CALL


@pytest.mark.parametrize("flags", [(), ("--embed-weights",)])
def test_a_model_with_no_weights(cli, flags):
    bundle = compile_bundle(cli, {"net": identity([2])}, *flags)
    assert (bundle.check(None), bundle.check(allocate(64))) == (OK, BAD_WEIGHTS)
    assert (bundle.run(), bundle.reset()) == (OK, OK)


def test_the_same_input_gives_the_same_bytes(cli, repository):
    model = (repository / "examples" / "demo" / "digits.onnx").read_bytes()
    for folder in (cli.folder / "a", cli.folder / "longer" / "b"):
        folder.mkdir(parents=True)
        (folder / "net.onnx").write_bytes(model)
        cli("compile", folder / "net.onnx", "-o", folder, *EVERYTHING)
    assert list_files(cli.folder / "a") == list_files(cli.folder / "longer" / "b")


def test_no_file_of_an_older_bundle_stays_unless_it_was_changed(cli):
    save(NETWORK.model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", "out", *EVERYTHING)
    (cli.folder / "out" / "net.s").write_text("notes")
    cli("compile", "net.onnx", "-o", "out", "--embed-weights")
    assert set(list_files(cli.folder / "out")) == {"net.o", "net.h", "net.hpp", "net.json", "net.s"}


def test_the_header_describes_entry_points_and_state(cli, run_c):
    save(identity(["n"], name="input_x"), cli.folder / "a.onnx")
    save(identity(["n"]), cli.folder / "b.onnx")
    entries = ("--entry", "a=a.onnx", "--dim=n=1..7", "--entry", "a_input=b.onnx", "--dim=n=2")
    cli("compile", "-o", "out", "--name", "net", *entries, "--alias", "y=x")
    program = """
        #include "net.h"
        #include <stdio.h>
        int main(void) {
          printf("%d %d %d %d %d %d", NET_PLACEHOLDER_COUNT, NET_A_DIM_N_MAX,
                 NET_A_INPUT_INPUT_X_INDEX, NET_A_INPUT_INPUT_X_2_INDEX, NET_A_OUTPUT_Y_INDEX,
                 NET_A_INPUT_INPUT_X_2_STATE * NET_A_INPUT_INPUT_X_2_ELEMENTS);
          return net_a_run(NULL) != net_a_input_run(NULL) || net_a_descriptor.dim_count != 1;
        }
    """
    assert run_c(program, "out/net.o") == "2 7 0 1 1 7"
