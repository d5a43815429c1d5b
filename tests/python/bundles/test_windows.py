"""The files of bundles for Windows, as LLVM's tools see them. tests/platforms runs them."""

import os
import re
import subprocess

import onnx
import pytest

import tencast
from helpers.commands import Command
from helpers.small_models import Network
from helpers.windows import FLAVOURS, make_attention

ALL_FILES = ("--shared", "--static", "--emit=asm", "--emit=llvm", "--with-pool")
FUNCTIONS = {"net_run", "net_check", "net_reset"}
VARIABLES = {"net_descriptor", "net_weights"}


def run(folder, *command):
    return subprocess.check_output(command, cwd=folder, text=True)


def read_files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def add_tags(names, folder):
    """Each name, and the one by which the header calls it."""
    renamed = dict(re.findall(r"#define (net_\w+) (\w+)", (folder / "net.h").read_text()))
    return names | {renamed[name] for name in names}


@pytest.fixture(params=FLAVOURS)
def flavour(request):
    return FLAVOURS[request.param]


@pytest.fixture(scope="module", params=FLAVOURS)
def bundle(request, tencast_tool, tmp_path_factory):
    """A folder with every kind of code, and the names of its files."""
    folder, flavour = tmp_path_factory.mktemp("windows"), FLAVOURS[request.param]
    onnx.save(make_attention()[0], folder / "net.onnx")
    flags = ["--target", flavour.triple, "--cpu=x86-64-v3", "--embed-weights", *ALL_FILES]
    Command(tencast_tool, folder)("compile", "net.onnx", "-o", ".", *flags)
    return folder, flavour


def test_the_object_needs_nothing_of_one_toolchain(bundle):
    folder, files = bundle
    assert set(run(folder, "llvm-nm-22", "-uj", files.object).split()) <= {"memcpy", "memset"}
    defined = set(run(folder, "llvm-nm-22", "-gjU", files.object).split())
    pointers = {f"__imp_{name}" for name in add_tags(VARIABLES, folder)}
    assert defined == add_tags(FUNCTIONS | VARIABLES, folder) | pointers
    sections = run(folder, "llvm-readobj-22", "--sections", files.object)
    assert "COMDAT" not in sections and ".drectve" not in sections
    assert "ALIGN_64BYTES" in sections.split(".rdata")[1].split("}")[0]


def test_frames_are_described_and_large_ones_probed(bundle):
    folder, _ = bundle
    functions = re.findall(
        r"(?ms)^\t\.def\t(.*?);(.*?)(?=^\t\.def\t|\Z)", (folder / "net.s").read_text()
    )
    sizes = []
    for name, code in functions:
        if re.search(r"\t(push|call)|, %rsp", code):
            assert f".seh_proc {name}" in code
        for size in map(int, re.findall(r"\.seh_stackalloc (\d+)", code)):
            assert size < 4096 or "callq\ttencast.probe_stack" in code
            sizes.append(size)
    assert max(sizes) > 4096
    assert any(".seh_savexmm %xmm15" in code for _, code in functions)


def test_the_dll_exports_the_bundle_and_needs_only_windows(bundle):
    folder, files = bundle
    exports = run(folder, "llvm-objdump-22", "-p", files.dll).split("Export Table")[1]
    assert f"DLL name: {files.dll}" in exports
    assert set(re.findall(r"0x\w+ +(\w+)", exports)) == add_tags(FUNCTIONS | VARIABLES, folder)
    imports = run(folder, "llvm-readobj-22", "--coff-imports", files.dll)
    assert re.findall(r"Name: (.*)", imports) == ["msvcrt.dll"]


PROGRAM = """
#include "net.h"
void *memcpy(void *to, const void *from, size_t size) { return from && size ? to : 0; }
void *memset(void *to, int byte, size_t size) { return byte && size ? to : 0; }
int start(void) { return net_check(net_weights, net_descriptor.constants_size) + net_run(0); }
"""


def test_one_header_links_with_each_file_without_a_warning(bundle, tmp_path):
    folder, files = bundle
    (tmp_path / "main.c").write_text(PROGRAM)
    run(tmp_path, "clang-cl-22", "/W4", "/WX", "/GS-", f"/I{folder}", "/c", "main.c")
    link = ["lld-link-22", "/WX", "/nodefaultlib", "/entry:start", "/subsystem:console", "main.obj"]
    for library in (files.object, files.archive, files.imports):
        run(tmp_path, *link, folder / library)
        imports = run(tmp_path, "llvm-readobj-22", "--coff-imports", "main.exe")
        assert (files.dll in imports) == (library == files.imports)


def test_control_flow_guard_knows_the_tasks(bundle):
    folder, _ = bundle
    listed = (folder / "net.s").read_text().split(".gfids$y")[1]
    assert re.search(r"\.symidx\tnet_attention", listed)


def test_compiling_again_gives_the_same_files_even_with_no_table(cli, flavour, monkeypatch):
    onnx.save(Network().model, cli.folder / "net.onnx")
    command = ["compile", "net.onnx", "-o", "out", "--target", flavour.triple, *ALL_FILES]
    cli(*command)
    out = cli.folder / "out"
    first = read_files(out)
    assert set(flavour[1:]) < set(first)

    # The DLL alone vouches for weights of another content.
    for name in ("net.json", "net.h", "net.hpp", flavour.object, flavour.archive):
        (out / name).unlink()
    (out / "net.weights.bin").write_bytes(b"\1" * len(first["net.weights.bin"]))
    (cli.folder / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(cli.folder / "tmp"))
    monkeypatch.setenv("LINK", "/fixed")  # Microsoft's linker takes more flags from here.
    cli(*command)
    assert read_files(out) == first
    assert not os.listdir(cli.folder / "tmp")

    (out / "net.json").unlink()
    cli(*command)
    cli("compile", "net.onnx", "-o", "out", "--target", "x86_64-linux-gnu")
    assert not set(flavour[1:]) & set(os.listdir(out)) - {"net.o"}


def test_a_users_own_files_are_kept(cli, bundle):
    """Even a DLL that holds the bundle, and its import library."""
    folder, files = bundle
    (cli.folder / "main.c").write_text(PROGRAM)
    run(cli.folder, "clang-cl-22", "/GS-", f"/I{folder}", "/c", "main.c")
    exports = [f"/export:{name}" for name in ("start", *FUNCTIONS, "net_descriptor,DATA")]
    link = ["lld-link-22", "/dll", "/noentry", "/nodefaultlib", *exports, "/out:own.dll"]
    run(cli.folder, *link, "main.obj", folder / files.object)
    run(cli.folder, "llvm-lib-22", "/out:both.lib", "main.obj", folder / files.object)
    cut = (folder / files.dll).read_bytes()[:2000]
    own = [
        (cli.folder / name).read_bytes() for name in ("main.obj", "both.lib", "own.dll", "own.lib")
    ]
    for index, (name, content) in enumerate([*zip(files[1:], own, strict=True), (files.dll, cut)]):
        out = cli.folder / f"out{index}"
        out.mkdir()
        (out / name).write_bytes(content)
        flags = ["--target", files.triple, "--shared", "--static"]
        assert name in cli("compile", folder / "net.onnx", "-o", out, *flags, status=1)
        assert read_files(out) == {name: content}


def test_a_dll_needs_a_temporary_folder(cli, monkeypatch):
    onnx.save(Network().model, cli.folder / "net.onnx")
    monkeypatch.setenv("TMPDIR", str(cli.folder / "missing"))
    flags = ["--target=x86_64-windows", "--shared"]
    assert "set TMPDIR" in cli("compile", "net.onnx", "-o", "out", *flags, status=1)
    assert not (cli.folder / "out").exists()


def test_this_machine_inspects_the_bundle_but_does_not_run_it(cli, bundle):
    folder, _ = bundle
    assert "windows" in cli("inspect", folder)
    message = r"it was compiled for x86_64-\w+-windows-\w+, and this machine is"
    for command in ("run", "bench"):
        assert re.search(message, cli(command, folder, status=1))
    with pytest.raises(tencast.Error, match=message):
        tencast.InferenceSession(folder)


@pytest.mark.parametrize(
    ("triple", "code"),
    [("x86_64-windows", "net.obj"), ("x86_64-windows-gnu", "net.o"), ("x86_64-mingw32", "net.o")],
)
def test_other_spellings_of_the_triples(cli, triple, code):
    onnx.save(Network().model, cli.folder / "net.onnx")
    cli("compile", "net.onnx", "-o", ".", "--target", triple)
    assert "COFF-x86-64" in run(cli.folder, "llvm-readobj-22", code)
    flags = ["--target", triple, "--device=cuda"]
    assert "needs 64-bit Linux" in cli("compile", "net.onnx", "-o", "gpu", *flags, status=1)
