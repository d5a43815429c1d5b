"""Programs in the manner of Glow's two APIs."""

import re

import numpy as np
import pytest

from helpers.onnx_models import parse
from helpers.small_models import HOSTILE_NAMES, Network, build, node, save, value

NETWORK = Network()
EXPECTED = NETWORK(np.eye(1, 8))[0, 0]
LANGUAGES = pytest.mark.parametrize("language", ["c99", "c++11"])

DYNAMIC = """
#include "net.h"
#include <stdio.h>
#include <string.h>
static uint8_t regions[3][1 << 16] __attribute__((aligned(64)));
int main(void) {
  const BundleConfig *config = &net_config;
  float *arrays[2];
  size_t size = fread(regions[0], 1, sizeof regions[0], fopen("out/net.weights.bin", "rb"));
  if (size != config->constantWeightVarsMemSize || config->activationsMemSize > sizeof regions[2])
    return 1;
  for (uint64_t i = 0; i < config->numSymbols; ++i) {
    const SymbolTableEntry *entry = &config->symbolTable[i];
    printf("%s:%d:%d ", entry->name, (int)entry->size, entry->kind);
    arrays[i] = (float *)(regions[1] + entry->offset);
  }
  *arrays[0] = 1;
  if (net(regions[0], regions[1], regions[2]) != GLOW_SUCCESS)
    return 2;
  printf("%d %d %g", (int)config->mutableWeightVarsMemSize, (int)config->alignment, *arrays[1]);
}
"""


@LANGUAGES
def test_the_manuals_static_program(cli, run_c, repository, language):
    save(NETWORK.model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", "out", "--api", "glow-static")
    manual = (repository / "docs" / "migrating.md").read_text()
    program = re.search(r"## Moving from Glow.*?```c\n(.*?)```", manual, re.DOTALL)[1]
    assert float(run_c(program, "out/net.o", language=language)) == EXPECTED


@LANGUAGES
def test_the_dynamic_api(cli, run_c, language):
    save(NETWORK.model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", "out", "--api", "glow-dynamic")
    assert run_c(DYNAMIC, "out/net.o", language=language) == f"x:24:1 y:15:1 192 64 {EXPECTED:g}"


@pytest.mark.parametrize("stem", ["NET", "int", "exp", "select", "tencast_call", "glow"])
def test_any_names(cli, run_c, stem):
    function = stem if stem == "NET" else f"model_{stem}"
    name = function if stem == "glow" else stem
    names = [*HOSTILE_NAMES, "gpu_0/data", "a_b"]
    model = build([node("Sum", names, ["1"])], [value(n, [1]) for n in names], [value("1", [1])])
    save(model, cli.folder / f"{stem}.onnx")
    cli("compile", f"{stem}.onnx", "-o", "out", "--api", "glow-static")
    prefix = name.upper()
    header = (cli.folder / "out" / f"{name}.h").read_text("ascii")
    offsets = dict(re.findall(rf'placeholder ".*\n#define {prefix}_(\w+) (\d+)', header))
    assert len(set(offsets.values())) == len(names) + 1
    assert int(offsets["a_b"]) == 64 * names.index("a_b")
    program = f"""
        #include "{name}.h"
        GLOW_MEM_ALIGN({prefix}_MEM_ALIGN) static uint8_t memory[{prefix}_MUTABLE_MEM_SIZE];
        #define AT(offset) *(float *)GLOW_GET_ADDR(memory, offset)
        static uint8_t GLOW_MEM_ALIGN(64) activations[{prefix}_ACTIVATIONS_MEM_SIZE + 1];
        int main(void) {{
          AT({prefix}_gpu_0_data) = 1, AT({prefix}_x) = 2, AT({prefix}_X) = 4;
          return {function}(0, memory, activations) != GLOW_SUCCESS || AT({prefix}_A1) != 7;
        }}
    """
    assert run_c(program, f"out/{name}.o") == ""


def test_entry_points_with_state_and_embedded_weights(cli, run_c):
    for stem, operator in (("up", "Add"), ("down", "Sub")):
        text = f"g (float s) => (float t) <float c = {{2}}> {{ t = {operator}(s, c) }}"
        save(parse(text), cli.folder / f"{stem}.onnx")
    flags = ("--name", "net", "--api", "glow-static", "--alias", "t=s", "--embed-weights")
    cli("compile", "up.onnx", "down.onnx", "-o", "out", *flags)
    program = """
        #include "net.h"
        #include <stdio.h>
        int main(void) {
          static float memory[NET_MUTABLE_MEM_SIZE / sizeof(float)];
          uint8_t *region = (uint8_t *)memory;
          int status = net_up(0, region, 0) | net_up(0, region, 0) | net_down(0, region, 0);
          printf("%d %d %d %g", status, net_up(0, 0, 0), NET_s == NET_t, memory[0]);
        }
    """
    assert run_c(program, "out/net.o") == "0 1 1 2"


def test_what_glow_cannot_express(cli):
    save(Network("rows").model, cli.folder / "net.onnx")
    save(parse("g (float[4] x) => (int64[1,?] y) { y = NonZero(x) }"), cli.folder / "nonzero.onnx")
    for flags, message in [
        (("net.onnx", "--dim=rows=1..2"), "cannot pass the free dimension 'rows'"),
        (("net.onnx", "--dim=rows=1", "--contiguous"), "leave out --contiguous"),
        (("nonzero.onnx",), "cannot report the shape"),
        (("net.onnx", "--dim=rows=1", "--entry", "check"), "would be called 'net_check'"),
    ]:
        assert message in cli("compile", "-o", "out", "--api", "glow-static", *flags, status=1)
    assert not (cli.folder / "out").exists()
