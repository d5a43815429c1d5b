"""Large code is compiled in parts, which must add up to the object that one piece would give."""

import json
import os
import subprocess

import numpy as np

from helpers.bundle_calls import OK, compile_bundle
from helpers.large_code import LAYERS, make_layers
from helpers.onnx_models import assert_same, open_reference, run_compiled


def list_symbols(path):
    """The kind, the binding and the name of each."""
    text = subprocess.check_output(["readelf", "--wide", "--syms", path], text=True)
    rows = [line.split() for line in text.splitlines()]
    return [(row[3], row[4], row[7]) for row in rows if len(row) == 8 and row[0][:-1].isdigit()]


def test_parts_make_one_object_whatever_the_threads(cli):
    model, feeds = make_layers()
    expected = open_reference(model)(feeds)
    assert_same(run_compiled(model, feeds), expected, 1e-4, 1e-4)

    bundle = compile_bundle(cli, {"a": model, "b": model}, "--name", "net")
    for entry in "ab":
        bundle["x0"][:] = feeds["x0"]
        bundle[f"x{LAYERS}"][:] = np.nan
        assert bundle.run(entry) == OK
        assert_same([bundle[f"x{LAYERS}"]], expected, 1e-4, 1e-4)

    def compile_into(folder, *flags):
        cli("compile", "a.onnx", "-o", folder, *flags)
        table = json.loads((cli.folder / folder / "a.json").read_text())
        symbols = list_symbols(cli.folder / folder / "a.o")
        exported = {name.split(".")[0] for _, binding, name in symbols if binding != "LOCAL"}
        return table, exported, sum(kind == "FILE" for kind, _, _ in symbols)

    split, whole = compile_into("split"), compile_into("whole", "--emit", "llvm")
    assert split[2] > whole[2] == 1
    assert split[1] == whole[1]
    assert split[0]["memory"]["stack"] >= whole[0]["memory"]["stack"]

    code = (cli.folder / "split" / "a.o").read_bytes()
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [min(cpus)])
    try:
        (cli.folder / "split" / "a.json").unlink()  # The object must be recognised without it.
        assert compile_into("split") == split
        assert (cli.folder / "split" / "a.o").read_bytes() == code
    finally:
        os.sched_setaffinity(0, cpus)
