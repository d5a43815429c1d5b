"""No command writes over what it reads, or over a file that is not its own."""

import json
import os
import shutil

import numpy as np
import onnx
import pytest

import tencast
from helpers.debugging import make_layers
from helpers.small_models import Network, sample, save

COMPILE = ("compile", "model.onnx", "-o", "out")
EVERYTHING = ("--shared", "--static", "--emit=llvm,asm", "--with-pool")
FILES = [
    *(f"model.{end}" for end in ("o", "h", "hpp", "json", "ll", "s", "weights.bin")),
    *("libmodel.so", "libmodel.a", "tencast.h", "tencast_pool.h", "tencast_pool.c"),
]


def read_files(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refuse(shell, *words, tool=None):
    """Gives the error of a command that must change nothing."""
    before = read_files(shell.folder)
    log = (tool or shell)(*words, status=1).stderr
    assert read_files(shell.folder) == before
    return log


def save_with_data(shell, location):
    shell.save(make_layers(), save_as_external_data=True, location=location)


@pytest.mark.parametrize(
    ("data", "line"),
    [
        ("model.weights.bin", "compile model.onnx -o ."),
        ("model.weights.bin", "compile model.onnx -o missing/.."),
        ("net.s", "compile -o . --name net --entry a=model.onnx --emit asm"),
        ("w.d", "compile model.onnx -o out --depfile w.d"),
        ("w.npz", "run model.onnx --input x.npy -o w.npz"),
        ("w.json", "calibrate model.onnx --inputs x.npy -o w.json"),
        ("w.json", "profile model.onnx --trace w.json"),
        ("w.html", "profile model.onnx --html w.html"),
        ("w.onnx", "reduce model.onnx --test true -o w.onnx"),
        ("w.inputs.npz", "reduce model.onnx --test true -o w.onnx"),
        *(
            ("w.mlir", f"{command} --mlir-generate-reproducer=w.mlir")
            for command in ("inspect model.onnx", "bench model.onnx", "explain model.onnx y")
        ),
        ("w.mlir", "check model.onnx --mlir-pass-pipeline-crash-reproducer=w.mlir"),
        ("01_after_simplify.mlir", "inspect model.onnx --mlir-print-ir-tree-dir=."),
    ],
)
def test_external_data_is_not_replaced(shell, data, line):
    save_with_data(shell, data)
    np.save(shell.folder / "x.npy", sample(5, 24))
    assert f"replace {data}" in refuse(shell, *line.split()).replace("the input ", "")


@pytest.mark.parametrize("link", [os.symlink, os.link, None])
@pytest.mark.parametrize(
    "line",
    [
        "run model.onnx --input x=x.npy -o OUT.npy",
        "run model.onnx --const x=x.npy -o OUT.npy",
        "profile model.onnx --quantize x.json --trace OUT.json",
        "profile model.onnx --policy x.json --trace OUT.json",
        "calibrate model.onnx --inputs x.json -o OUT.json",
        "compile model.onnx --entry a --quantize x.json -o . --name OUT",
        "reduce model.onnx --test x.onnx -o OUT.onnx",
    ],
)
def test_an_input_is_known_by_any_name(shell, line, link):
    np.save(shell.folder / "x.npy", sample(5, 24))
    for ending in ("npy", "json", "onnx"):
        path = shell.folder / f"x.{ending}"
        if not path.exists():
            shutil.copy(shell.folder / "x.npy", path)
        if link:
            link(path, path.with_stem("other"))
    assert "would replace x." in refuse(
        shell, *line.replace("OUT", "other" if link else "x").split()
    )


def test_a_tensors_data_and_a_bundles_parts_are_inputs(shell):
    tensor = onnx.numpy_helper.from_array(sample(5, 24), "x")
    (shell.folder / "x.npy").write_bytes(tensor.raw_data)
    onnx.external_data_helper.set_external_data(tensor, "x.npy")
    tensor.ClearField("raw_data")
    onnx.save_tensor(tensor, shell.folder / "x.pb")
    shell(*COMPILE)
    (shell.folder / "y.npy").symlink_to("out/model.weights.bin")
    assert "replace x.npy" in refuse(shell, "run", "out", "--input=x.pb", "-o", "x.npy")
    assert "replace out/model.weights" in refuse(shell, "run", "out", "--input=x.pb", "-o", "y.npy")


@pytest.mark.parametrize(
    "line",
    [
        "profile model.onnx --trace page --html ./page",
        "profile model.onnx --trace page --html link",
        "compile model.onnx -o out --depfile out/model.h",
        "compile model.onnx -o out --mlir-generate-reproducer=out/../out/model.o",
        "run model.onnx -o y.npz --mlir-pass-pipeline-crash-reproducer=y.npz",
    ],
)
def test_two_outputs_cannot_be_one_file(shell, line):
    (shell.folder / "link").symlink_to("page")
    assert "would be one file" in refuse(shell, *line.split())


@pytest.mark.parametrize("file", [*FILES, "model.weights.txt"])
def test_a_bundle_replaces_no_file_of_the_users(shell, file):
    flags = (*EVERYTHING, *["--api=glow-static"] * file.endswith(".txt"))
    (shell.folder / "out").mkdir()
    (shell.folder / "out" / file).write_text("mine")
    assert f"'out/{file}' exists and is not a file of an earlier" in refuse(shell, *COMPILE, *flags)


def test_nor_what_the_user_made_of_a_bundle(shell, c_compiler):
    shell(*COMPILE, *EVERYTHING)
    out = shell.folder / "out"
    (out / "own.c").write_text("int own;")
    shell.run([c_compiler, "-shared", "out/model.o", "out/own.c", "-o", "libmodel.so"], 0)
    for file, content in {
        "libmodel.so": (shell.folder / "libmodel.so").read_bytes(),
        "tencast_pool.c": (out / "tencast_pool.c").read_bytes() + b"/* tuned */",
        "model.weights.bin": (out / "model.weights.bin").read_bytes()[::-1],
        "model.json": shell("inspect", "out", "--json").stdout.encode(),
    }.items():
        (out / file).write_bytes(content)
        assert f"'out/{file}' exists" in refuse(shell, *COMPILE, *EVERYTHING)
        (out / file).unlink()


def test_export_replaces_no_file_of_the_users(tmp_path):
    (tmp_path / "twice.h").write_text("mine")
    with pytest.raises(tencast.Error, match=r"twice\.h' exists"):
        tencast.export(lambda x: 2 * x, sample(3), name="twice", output_dir=tmp_path)
    assert read_files(tmp_path) == {tmp_path / "twice.h": b"mine"}


@pytest.mark.parametrize(
    "flags", [(), ("--api=glow-static",), ("--target=aarch64-linux-android24",)], ids=str
)
def test_what_is_left_of_a_bundle_is_replaced(shell, flags):
    """With its table or without, and with any one file that says how large its weights are."""
    out, old = shell.folder / "out", shell.folder / "old"
    save(Network().model, shell.folder / "model.onnx")
    shell("compile", "model.onnx", "-o", old, *EVERYTHING, *flags)
    save(Network(hidden=9).model, shell.folder / "model.onnx")
    witnesses = {"model.json", "model.o", "model.h", "model.hpp", "libmodel.so", "libmodel.a"}
    witnesses &= {path.name for path in old.iterdir()}
    results = []
    for witness in witnesses:
        shutil.copytree(old, out, ignore=lambda *_, kept=witness: witnesses - {kept})
        shell(*COMPILE, *EVERYTHING, *flags)
        results.append(read_files(out))
        shutil.rmtree(out)
    assert all(result == results[0] for result in results)


def test_an_interrupted_or_cut_bundle_is_replaced(shell):
    out = shell.folder / "out"
    shell(*COMPILE)
    whole = read_files(out)
    save(Network().model, shell.folder / "other.onnx")
    shell("compile", "other.onnx", "--name=model", "-o", "other")
    for damage in (
        lambda: [path.unlink() for path in whole if path.name != "model.weights.bin"],
        lambda: [shutil.copy(shell.folder / "other" / n, out) for n in (FILES[0], FILES[6])],
        lambda: [os.truncate(out / name, 999) for name in ("model.weights.bin", "model.json")],
        lambda: [os.truncate(path, 0) for path in whole],
    ):
        damage()
        shell(*COMPILE)
        assert read_files(out) == whole


def test_the_runtime_of_another_release_is_replaced(shell, repository):
    """The table lists it. Here a header and its digest stand in for it."""
    shell(*COMPILE, "--with-pool")
    out = shell.folder / "out"
    table = json.loads((out / "model.json").read_text())
    table["hashes"]["runtime"]["tencast.h"] = table["hashes"]["files"]["model.h"]
    (out / "model.json").write_text(json.dumps(table))
    shutil.copy(out / "model.h", out / "tencast.h")
    shell(*COMPILE, "--with-pool")
    assert (out / "tencast.h").read_text() == (repository / "runtime" / "tencast.h").read_text()


def test_dumps_replace_only_dumps(shell):
    flag = "--mlir-print-ir-tree-dir=dumps"
    for _ in range(2):
        shell("inspect", "model.onnx", flag)
    dump = min((shell.folder / "dumps" / "main").iterdir())
    assert "could replace the input" in refuse(shell, "inspect", dump, flag)
    dump.write_text("mine")
    assert f"{dump.name}' exists and is not a dump" in refuse(shell, "inspect", "model.onnx", flag)


def test_opt_replaces_neither_its_input_nor_the_files_that_it_names(shell):
    save_with_data(shell, "the data")
    importing = ("/dev/null", "--import=file=model.onnx")
    for _ in range(2):
        shell.opt(*importing, "-o", "graph.mlir")
    for words in (
        (*importing, "-o", "model.onnx"),
        (*importing, "-o", "the data"),
        ("graph.mlir", "-o", "./graph.mlir"),
        ("graph.mlir", "-o", "the data"),
        ("graph.mlir", "--log-actions-to=graph.mlir"),
    ):
        assert "would replace" in refuse(shell, *words, tool=shell.opt)


def test_reduce_replaces_only_its_own_inputs_file(shell):
    command = ("reduce", "model.onnx", "--test", "true", "-o", "small.onnx")
    for _ in range(2):
        shell(*command)
    np.savez(shell.folder / "small.inputs.npz", x=sample(5, 24))
    assert "'small.inputs.npz' exists" in refuse(shell, *command)
