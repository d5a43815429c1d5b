"""`tencast mlgo corpus`, and reading what it and ml-compiler-opt write."""

import json
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from scripts.mlgo import vector_kernels

from helpers.small_models import Network, save
from tencast.mlgo.__main__ import main
from tencast.mlgo._common import MlgoError, find_tool
from tencast.mlgo._corpus import get_clang_arguments, read_corpus

SOURCES = {
    "main.c": """
        int mix(int, int);
        int main(int n, char **words) {
          int sum = 0;
          for (int i = 0; i < n; ++i) sum += mix(sum, words[i][0]);
          return sum;
        }""",
    "mix.c": "int mix(int a, int b) { return a * 31 + (b ^ a >> 3); }",
    "forced.h": "",
}
EMBED = ["-Xclang", "-fembed-bitcode=all"]
LINK = ["-O2", "-flto=thin", "-fuse-ld=lld", "-nostdlib", "-Wl,-e,main"]
ANDROID = "--target=aarch64-linux-android10000 -march=armv8.2-a -mcpu=cortex-a55 -fPIC -O2"


def clang(folder, *arguments):
    result = subprocess.run(
        [find_tool("clang"), *arguments], cwd=folder, capture_output=True, text=True
    )
    assert (result.returncode, result.stderr) == (0, "")


def build(folder, objects):
    """Compiles each object from the source of its stem, and writes compile_commands.json."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in SOURCES.items():
        (folder / name).write_text(text)
    entries = []
    for output, flags in objects.items():
        (folder / output).parent.mkdir(parents=True, exist_ok=True)
        source = f"{Path(output).stem}.c"
        arguments = [*flags, "-c", source, "-o", output]
        clang(folder, *arguments)
        entries.append({"directory": str(folder), "file": source, "arguments": ["cc", *arguments]})
    return write_json(folder / "compile_commands.json", entries)


def write_json(path, value):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value))
    return path


def compile_module(module, folder, stages=("all",)):
    """Compiles as a worker does, with only the module's own files."""
    folder.mkdir()
    name = shutil.copy(module.bitcode, folder / "module.bc").name
    index = module.index and shutil.copy(module.index, folder / "index.bc").name
    for stage in stages:
        clang(folder, *get_clang_arguments(module.command, name, index, stage, stage=stage))
        name = stage
    assert {path.name for path in folder.iterdir()} <= {"module.bc", "index.bc", *stages}
    return folder / name


def disassemble(path):
    text = subprocess.check_output([find_tool("llvm-objdump"), "-dr", path], text=True)
    return text[text.index("file format") :]


def check_stages(module, folder):
    whole = disassemble(compile_module(module, folder / "whole"))
    assert whole == disassemble(compile_module(module, folder / "split", ("optimize", "generate")))
    return whole


def get_names(folder):
    return [module.name for module in read_corpus(folder)]


@pytest.fixture
def corpus(tmp_path, monkeypatch, capsys):
    """Runs the command in this process, to save starting Python. Gives its output or its error."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments, output="corpus", status=0):
        monkeypatch.setattr(sys, "argv", ["mlgo", "corpus", *map(str, arguments), "-o", output])
        if status == 0:
            main()
            return "".join(capsys.readouterr())
        with pytest.raises(SystemExit, match=r"^error: ") as stop:
            main()
        return stop.value.code

    return run


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    objects = {
        "fast/main.o": ["-O3", *EMBED],
        "fast/mix.o": ["-O2", *EMBED],
        "small/mix.o": ["-Os", *EMBED],
        "bare/mix.o": ["-O2"],
    }
    return build(tmp_path_factory.mktemp("plain") / "hash" / "build", objects)


@pytest.fixture(scope="module")
def thin(tmp_path_factory):
    """Linked by lld for both of Android's architectures, with mix.o in an archive."""
    folder = tmp_path_factory.mktemp("thin") / "aosp"
    targets = {"android_arm64": "aarch64-linux-android", "android_arm": "armv7a-linux-androideabi"}
    objects = {
        f"{name}/{stem}.o": [f"--target={target}", level, "-flto=thin"]
        for name, target in targets.items()
        for stem, level in (("main", "-O2"), ("mix", "-O1"))
    }
    build(folder, objects)
    for name, target in targets.items():
        subprocess.check_call([find_tool("llvm-ar"), "rc", "libmix.a", "mix.o"], cwd=folder / name)
        flags = [f"--target={target}", "-Wl,--save-temps=import,--thinlto-emit-index-files"]
        clang(folder / name, *LINK, *flags, "main.o", "libmix.a")
    return folder


def test_a_module_compiles_as_its_build_did_after_the_build_is_gone(corpus, tmp_path):
    flags = ["-O2", "-g", "-gsplit-dwarf", "-MD", "-MF", "deps/main.d", "-include", "forced.h"]
    (tmp_path / "hash" / "deps").mkdir(parents=True)
    corpus(build(tmp_path / "hash", {"main.o": [*flags, *EMBED]}))
    expected = disassemble(tmp_path / "hash" / "main.o")
    shutil.rmtree(tmp_path / "hash")
    (module,) = read_corpus(tmp_path / "corpus")
    assert (module.name, module.group, module.model) == ("hash/main.o", "hash", None)
    assert check_stages(module, tmp_path) == expected


def test_the_layout_is_that_of_ml_compiler_opt(cli, plain, tmp_path):
    output = cli("mlgo", "corpus", plain.parent, "-o", "corpus")
    assert "Skipped 1 file (bare/mix.o) with no embedded bitcode" in output
    assert "Wrote 3 modules" in output
    description = json.loads((tmp_path / "corpus" / "corpus_description.json").read_text())
    assert description.pop("tencast")["format_version"] == 1
    names = ["hash/fast/main.o", "hash/fast/mix.o", "hash/small/mix.o"]
    assert description == {"has_thinlto": False, "modules": names}
    assert (tmp_path / "corpus" / f"{names[0]}.cmd").read_bytes().startswith(b"-cc1\0-triple\0")
    assert (tmp_path / "corpus" / f"{names[0]}.bc").read_bytes().startswith(b"BC")


def test_filters(corpus, plain, tmp_path):
    corpus(plain, "--cmd-filter", "^-O2|-O3", "--path-filter", "mix", "--group", "g")
    assert get_names(tmp_path / "corpus") == ["g/fast/mix.o"]
    error = corpus(plain, "--cmd-filter", "^-O1", "--path-exclude", "^small", output="x", status=1)
    assert "2 files (fast/main.o, ...) with no argument that --cmd-filter matches" in error
    assert "1 file (small/mix.o) matched by --path-exclude" in error
    assert "-Xclang -fembed-bitcode=all" in error
    assert not (tmp_path / "x").exists()


def test_every_form_of_entry_and_objects_outside_the_build(corpus, plain, tmp_path):
    folder = tmp_path / "deep" / "er" / "project"
    folder.mkdir(parents=True)
    good = plain.parent / "fast" / "mix.o"
    for name in ("a b.o", "../../up.o", "up.o", "given.o", "joined.o", "implied.o"):
        shutil.copy(good, folder / name)
    (folder / "cut.o").write_bytes(good.read_bytes()[:200])
    entries = [
        {"command": shlex.join(["cc", "-o", "a b.o"])},
        {"arguments": ["cc", "-o", "../../up.o"]},
        {"arguments": ["cc", "-o", "up.o"]},
        {"arguments": ["cc"], "output": "given.o"},
        {"command": "cc -ojoined.o"},
        {"command": "cc -c src/implied.c"},
        {"arguments": ["cc", "-o", str(good)]},
        *({"arguments": ["cc", "-o", name]} for name in ("cut.o", "gone.o", "gone2.o")),
    ]
    common = {"directory": str(folder), "file": "src/implied.c"}
    database = write_json(folder / "compile_commands.json", [common | entry for entry in entries])
    before = set(tmp_path.rglob("*"))
    output = corpus(database)
    assert "2 files (gone.o, ...) missing" in output
    assert "1 file (cut.o) damaged" in output
    assert len({module.bitcode for module in read_corpus(tmp_path / "corpus")}) == 7
    assert all(
        path.is_relative_to(tmp_path / "corpus") for path in set(tmp_path.rglob("*")) - before
    )


def test_androids_recipe(corpus, thin, tmp_path):
    filters = ["--cmd-filter", "^-O2|-O3", "--path-filter", "android_arm64"]
    assert "warning" not in corpus(thin, *filters, f"--command={ANDROID}")
    (module,) = read_corpus(tmp_path / "corpus")
    assert module.name == "aosp/android_arm64/main.o"
    assert module.command == (*ANDROID.split(), "-c")
    code = check_stages(module, tmp_path)
    assert "aarch64" in code
    assert "mix" not in code  # It was imported from the archive, and inlined.


def test_lld_records_no_commands(corpus, thin, tmp_path):
    assert "replace <UNSPECIFIED>" in corpus(thin / "compile_commands.json")
    with pytest.raises(MlgoError, match="Replace <UNSPECIFIED> in 'global_command_override'"):
        read_corpus(tmp_path / "corpus")
    path = tmp_path / "corpus" / "corpus_description.json"
    path.write_text(path.read_text().replace("<UNSPECIFIED>", "-O2"))
    modules = read_corpus(tmp_path / "corpus")
    assert [module.command for module in modules if module.index] == [("-O2",)] * 4
    assert sum("libmix.a(mix.o at " in module.name for module in modules) == 2
    output = corpus(thin / "android_arm", "--cmd-filter=-O3", "--command=-O2", output="blind")
    assert "--cmd-filter kept 2 modules unseen" in output


def test_distributed_thinlto(corpus, tmp_path):
    folder, flags = tmp_path / "far", ["-O2", "-flto=thin"]
    database = build(folder, {"main.o": flags, "mix.o": flags, "plain/mix.o": ["-O2", *EMBED]})
    error = corpus(database, "--path-exclude", "plain", status=1)
    assert "--save-temps=import,--thinlto-emit-index-files" in error
    clang(folder, *LINK, "-Wl,--thinlto-index-only", "main.o", "mix.o")
    flags = ["-fthinlto-index=main.o.thinlto.bc", "-mllvm", "-lto-embed-bitcode=post-merge-pre-opt"]
    clang(folder, "-O2", "-x", "ir", "main.o", *flags, "-c", "-o", "native.o")
    assert "(plain/mix.o) compiled without ThinLTO" in corpus(folder)
    expected = disassemble(folder / "native.o")
    shutil.rmtree(folder)
    (module,) = read_corpus(tmp_path / "corpus")
    assert not any(word.startswith(("-fthinlto", "-lto-embed")) for word in module.command)
    assert check_stages(module, tmp_path) == expected


def test_models(corpus, tmp_path):
    path = save(Network(rows="rows").model, tmp_path / "net.onnx")
    assert "--dim rows=" in corpus("net.onnx", status=1)
    target = ["--dim", "rows=3", "--target", "aarch64-linux-gnu"]
    corpus("net.onnx", *target, "--cpu", "cortex-a55", "--cpu", "neoverse-n1")
    first, second = read_corpus(tmp_path / "corpus")
    assert (first.name, second.name) == ("net/net-cortex-a55", "net/net-neoverse-n1")
    assert first.model == (str(path), "--cpu", "cortex-a55", *target)
    assert "-disable-llvm-passes" in first.command
    assert "fmla" in check_stages(first, tmp_path)


def test_nothing_is_overwritten(corpus, plain, thin, tmp_path):
    corpus(plain)
    assert "already holds a corpus" in corpus(plain, "--path-filter", "main", status=1)
    assert "is not empty" in corpus(plain, output=".", status=1)
    assert len(get_names(tmp_path / "corpus")) == 3
    (tmp_path / "empty").mkdir()
    assert "cannot mix" in corpus(plain, thin, output="empty", status=1)
    assert not any((tmp_path / "empty").iterdir())


@pytest.mark.parametrize(
    ("database", "arguments", "message"),
    [
        ("[]", ["nowhere"], "nowhere does not exist"),
        ("[]", [], "has no objects"),
        ("[", [], "is not JSON"),
        ("{}", [], "is not a compilation database"),
        ('[{"file": "a.c"}]', [], "entry 1 needs"),
        ("[]", ["--group", "../up"], "--group must be a name"),
        ("[]", ["--cpu", "znver4"], "--cpu is for models"),
        ("[]", ["--command=clang -O2"], "without its name"),
    ],
)
def test_bad_input(corpus, tmp_path, database, arguments, message):
    (tmp_path / "c.json").write_text(database)
    assert message in corpus("c.json", *arguments, status=1)
    assert not (tmp_path / "corpus").exists()


def write_corpus(folder, description, command=b"-cc1\0-O2\0"):
    write_json(folder / "corpus_description.json", description)
    for name in description["modules"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        for suffix, data in {".bc": b"", ".thinlto.bc": b"", ".cmd": command}.items():
            (folder / f"{name}{suffix}").write_bytes(data)


def test_foreign_corpora_below_one_folder(tmp_path):
    description = {"has_thinlto": False, "modules": ["base/a.o", "b.o"]}
    command = b"-O2\0-MD\0-MF\0a.d\0-Xclang\0-load\0-Xclang\0x.so\0-mllvm\0-x\0-fplugin=y.so\0-c"
    write_corpus(tmp_path / "chrome", description, command)
    write_corpus(tmp_path / "more" / "fuchsia", description | {"has_thinlto": True})
    modules = read_corpus(tmp_path)
    assert [module.group for module in modules] == ["base", "chrome", "base", "fuchsia"]
    assert len({module.name for module in modules}) == 4
    assert modules[0].command == ("-O2", "-mllvm", "-x", "-c")
    assert modules[3].index == tmp_path / "more" / "fuchsia" / "b.o.thinlto.bc"
    (tmp_path / "chrome" / "b.o.cmd").unlink()
    with pytest.raises(MlgoError, match=r"b\.o\.cmd is missing"):
        read_corpus(tmp_path)


# Corpora like this exist, so it never changes.
FORMAT_1 = {
    "has_thinlto": False,
    "modules": ["net/net-znver4", "zlib/inflate.o"],
    "tencast": {
        "format_version": 1,
        "modules": {
            "net/net-znver4": {"group": "net", "model": ["/net.onnx", "--cpu", "znver4"]},
            "zlib/inflate.o": {"group": "zlib"},
        },
    },
}


def test_format_1(tmp_path):
    write_corpus(tmp_path, FORMAT_1)
    assert [(m.name, m.group, m.command, m.model) for m in read_corpus(tmp_path)] == [
        ("net/net-znver4", "net", ("-cc1", "-O2"), ("/net.onnx", "--cpu", "znver4")),
        ("zlib/inflate.o", "zlib", ("-cc1", "-O2"), None),
    ]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"tencast": {"format_version": 2}, "modules": 0}, "version 2.*Upgrade Tencast"),
        ({"tencast": []}, "no 'format_version'"),
        ({"tencast": {"format_version": 1, "modules": {"a": 1}}}, "a 'group'"),
        ({"modules": "a.o"}, "list of paths"),
        ({"modules": []}, "lists no modules"),
        ({"has_thinlto": None}, "true or false"),
        ({"global_command_override": "-O2"}, "list of clang's arguments"),
    ],
)
def test_bad_descriptions(tmp_path, change, message):
    with pytest.raises(MlgoError, match=r"no corpus_description\.json in or below"):
        read_corpus(tmp_path)
    write_json(tmp_path / "corpus_description.json", FORMAT_1 | change)
    with pytest.raises(MlgoError, match=message):
        read_corpus(tmp_path)


@pytest.mark.parametrize("command", [("-O2",), ("-cc1", "-O2")])
def test_flags_for_cc1_reach_it_in_either_style(tmp_path, command):
    (tmp_path / "f.ll").write_text("define void @f() { ret void }")
    flags = ["-mllvm", "-print-after=greedy"]
    arguments = get_clang_arguments(command, "f.ll", None, "f.o", stage="generate", cc1_flags=flags)
    result = subprocess.run([find_tool("clang"), *arguments], cwd=tmp_path, capture_output=True)
    assert b"Greedy Register Allocator" in result.stderr


def test_every_family_of_vector_kernels_is_c(tmp_path):
    texts = [next(vector_kernels.generate(name, 16, 4, 1)) for name in vector_kernels.FAMILIES]
    (tmp_path / "all.c").write_text("".join(texts))
    clang(tmp_path, "-fsyntax-only", "-Wuninitialized", "all.c")
