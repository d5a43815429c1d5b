"""The plugin in stock clang, llc and lld, and policies in Tencast's own compiler."""

import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
from scripts.mlgo import vector_kernels

import tencast
from helpers.mlgo_programs import (
    MAIN,
    SHIPPED,
    TARGETS,
    change_policy,
    make_function,
    make_random,
    run_program,
    run_tool,
)
from helpers.small_models import build, node, sample, save, value
from tencast.mlgo._common import find_tool
from tencast.mlgo._compiler import Unit, generate
from tencast.mlgo._plugin import export, read_bare_plugin

SOURCES = ["main.c", "first.c", "second.c"]
architectures = pytest.mark.parametrize("architecture", TARGETS)


@pytest.fixture
def clang(tmp_path):
    """Runs beside a program's sources."""
    (tmp_path / "main.c").write_text(MAIN)
    for name in ("first", "second"):
        (tmp_path / f"{name}.c").write_text(make_function(name))
    return lambda *arguments, **options: run_tool("clang", *arguments, folder=tmp_path, **options)


@pytest.fixture
def get_flags(cli, tmp_path):
    def get(architecture, *options, weights=None):
        if weights:
            change_policy(SHIPPED / f"{architecture}.onnx", tmp_path / "changed.onnx", weights)
            options += ("--policy", "changed.onnx")
        return shlex.split(cli("mlgo", "flags", "--arch", architecture, *options))

    return get


@pytest.mark.parametrize(
    ("flags", "registers", "lanes"),
    [
        ([*TARGETS["x86-64"], "-march=x86-64-v3"], 16, 8),
        ([*TARGETS["x86-64"], "-march=x86-64-v4"], 32, 16),
        (["--target=aarch64-linux-android10000", "-mcpu=cortex-a55"], 32, 4),
    ],
)
def test_replaying_the_default_gives_the_same_object(clang, tmp_path, flags, registers, lanes):
    kernels = [next(vector_kernels.generate(f, registers, lanes, 1)) for f in ("fir", "biquads")]
    for text in [make_function("scalars"), *kernels]:
        (tmp_path / "code.c").write_text(text)
        clang(*flags, "-O2", "-w", "-c", "-emit-llvm", "code.c")
        clang(*flags, "-O2", "-c", "-Xclang", "-disable-llvm-passes", "code.bc")
        unit = Unit((*flags, "-O2"), (tmp_path / "code.bc").read_bytes())
        replayed = generate(unit, read_bare_plugin(), {"decider": "replay", "steps": 10**6}, 60)
        assert replayed.code == (tmp_path / "code.o").read_bytes()
        choices = np.concatenate([episode.choices for episode in replayed.episodes])
        # Nearly all went the way that a policy's do, and they were of both kinds.
        assert len(choices) > 0.9 * sum(episode.decisions for episode in replayed.episodes) > 50
        assert choices.min() < 32 == choices.max()
        rows = np.concatenate([episode.observations for episode in replayed.episodes])
        seen = dict(zip(replayed.compiler["features"], rows[rows[..., 0] != 0].T, strict=True))
        assert np.isfinite(rows).all()
        assert (seen["ranges"] >= 1).all()
        assert (seen["overlap_cost"] <= 1.001 * seen["spill_cost"]).all()
        assert 0 < seen["overlap_cost"].mean() < seen["spill_cost"].mean()


@pytest.mark.parametrize(
    ("architecture", "flags", "registers", "lanes"),
    [("x86-64", ["-march=x86-64-v3"], 16, 8), ("aarch64", [], 32, 4)],
)
def test_the_shipped_policies_beat_the_default(
    clang, tmp_path, architecture, flags, registers, lanes
):
    command, plugin = (*TARGETS[architecture], *flags, "-O2"), export(architecture, False)
    ratios = []
    for family in ("fir", "biquads", "small-matrices"):
        (tmp_path / "code.c").write_text(next(vector_kernels.generate(family, registers, lanes, 1)))
        clang(*command, "-w", "-c", "-emit-llvm", "code.c")
        unit = Unit(command, (tmp_path / "code.bc").read_bytes())
        default, learned = (
            np.array([each.score for each in generate(unit, plugin, {"decider": who}, 60).episodes])
            for who in ("default", "policy")
        )
        ratios.extend(learned / default)
    assert np.exp(np.log(ratios).mean()) < 0.97


@architectures
def test_no_policy_changes_what_a_program_does(clang, get_flags, tmp_path, architecture):
    def build_with(flags):
        clang(*TARGETS[architecture], "-O2", "-fuse-ld=lld", *flags, *SOURCES)
        return (tmp_path / "a.out").read_bytes(), run_program(tmp_path / "a.out", architecture)

    default, expected = build_with([])
    # With nothing but NaN to go by, the default decides.
    nan = get_flags(architecture, weights=lambda weights: weights * np.nan)
    assert build_with(nan) == (default, expected)
    for weights in (
        None,
        np.negative,
        np.zeros_like,  # The first legal register, so it evicts whenever it may.
        make_random(0),
        lambda weights: make_random(1)(weights) * 1e30,
    ):
        program, printed = build_with(get_flags(architecture, weights=weights))
        assert printed == expected
        assert program != default or weights not in (None, np.negative)


@architectures
def test_llc_allocates_as_clang_does(clang, get_flags, tmp_path, architecture):
    def run_llc(*flags):
        return run_tool("llc", "-O2", *flags, "first.bc", "-o", "-", folder=tmp_path)

    clang(*TARGETS[architecture], "-O2", "-c", "-emit-llvm", "first.c")
    learned = run_llc(*get_flags(architecture, "--for", "llc"))
    assert learned != run_llc()
    flags = [*TARGETS[architecture], *get_flags(architecture, "--for", "compile"), "-O2", "-S"]
    by_clang = clang(*flags, "-Xclang", "-disable-llvm-passes", "first.bc", "-o", "-")
    assert by_clang.count("Spill") == learned.count("Spill") > 0


@architectures
def test_parallel_thinlto_and_its_cache_follow_the_policy(clang, get_flags, tmp_path, architecture):
    common = [*TARGETS[architecture], "-O2", "-flto=thin"]
    clang(*common, "-c", *SOURCES)

    def link(flags, jobs=2, cache="cache"):
        options = f"-Wl,--thinlto-jobs={jobs},--thinlto-cache-dir={cache}"
        clang(*common, "-fuse-ld=lld", options, *flags, "main.o", "first.o", "second.o")
        return (tmp_path / "a.out").read_bytes(), run_program(tmp_path / "a.out", architecture)

    other = get_flags(architecture, weights=make_random(0))
    programs, printed = zip(link([]), link(get_flags(architecture)), link(other), strict=True)
    assert (len(set(programs)), len(set(printed))) == (3, 1)
    direct = ",".join(["-Wl", *get_flags(architecture, "--for", "lld")])
    assert link([direct], jobs=1, cache="empty")[0] == programs[1]


def test_flags_name_the_policy_by_its_content(cli, get_flags, tmp_path):
    shipped = get_flags("x86-64")
    assert get_flags("x86-64", "--policy", SHIPPED / "x86-64.onnx") == shipped
    assert get_flags("x86-64", weights=np.negative) != shipped
    plugin = Path(cli("mlgo", "export", SHIPPED / "x86-64.onnx", "-o", "out").strip())
    assert plugin.parent.parent == tmp_path / "out"
    assert plugin.parent.name in " ".join(shipped)
    assert "no space or comma" in cli("mlgo", "flags", "--arch", "x86-64", "-o", "a b", status=1)


def test_the_plugin_refuses_another_architecture(clang, get_flags):
    error = clang(*TARGETS["aarch64"], *get_flags("x86-64"), "-O2", "-c", "first.c", status=1)
    assert "the policy is for x86-64, and this code is for aarch64" in error


def test_a_damaged_export_is_refused_and_then_mended(clang, get_flags, cache_dir):
    flags = [*TARGETS["x86-64"], *get_flags("x86-64"), "-O2", "-c", "first.c"]
    (weights,) = cache_dir.glob("policies/*/weights.bin")
    weights.write_bytes(weights.read_bytes()[:-4])
    assert "weights are damaged; export it again" in clang(*flags, status=1)
    get_flags("x86-64")
    assert clang(*flags) == ""


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ("void LLVMGetVersion(unsigned *major) { *major = 21; }", "this one is of LLVM 21"),
        ("", "this one is older than 16, or hides LLVM from plugins"),
    ],
)
def test_the_plugin_refuses_another_llvm(cli, tmp_path, definition, reason):
    plugin = cli("mlgo", "export", SHIPPED / "x86-64.onnx").strip()
    (tmp_path / "host.c").write_text(
        f'#include <dlfcn.h>\n{definition}\nint main(void) {{ dlopen("{plugin}", RTLD_NOW); }}'
    )
    subprocess.check_call([find_tool("clang"), "-rdynamic", "host.c", "-ldl"], cwd=tmp_path)
    result = subprocess.run([tmp_path / "a.out"], capture_output=True, text=True)
    assert result.returncode == 1
    assert f"needs clang, llc or lld of LLVM 22, and {reason}" in result.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"policy_version": "2"}, "format version 2, and this Tencast reads version 1"),
        ({"policy_version": ""}, "not a register allocation policy"),
        ({"llvm_version": "21.1.0"}, "trained with LLVM 21.1.0"),
        ({"features": "mask"}, "takes the features 'mask'"),
        ({"architecture": "aarch64"}, "is for aarch64, not for x86-64"),
        ({"architecture": "riscv64"}, "neither x86-64 nor aarch64"),
        ({"weights": lambda weights: weights[:-1]}, "weights"),
    ],
)
def test_a_bad_policy_is_refused(cli, tmp_path, changes, message):
    change_policy(SHIPPED / "x86-64.onnx", tmp_path / "bad.onnx", **changes)
    error = cli("mlgo", "flags", "--arch", "x86-64", "--policy", "bad.onnx", status=1)
    assert message in error
    assert "bad.onnx" in error


def make_crowded_model():
    """Its one kernel keeps more vectors alive than there are registers."""
    count = 40
    nodes = [node("Add", ["x", f"c{i}"], [f"a{i}"]) for i in range(count)]
    nodes += [node("Abs", [f"a{i}"], [f"b{i}"]) for i in range(count)]
    nodes += [node("Sum", [f"b{i}" for i in range(count)], ["mean"])]
    nodes += [node("Mul", ["mean", f"b{i}"], [f"d{i}"]) for i in range(count)]
    nodes += [node("Max", [f"d{i}" for i in range(count)], ["y"])]
    constants = {f"c{i}": np.float32(i / 8) for i in range(count)}
    return build(nodes, [value("x", [9, 64])], [value("y", [9, 64])], **constants)


@pytest.mark.parametrize("target", [["--cpu", "x86-64-v3"], ["--target", "aarch64-linux-gnu"]])
def test_best_keeps_the_better_allocation(cli, tmp_path, target):
    save(make_crowded_model(), tmp_path / "m.onnx")

    def compile_with(*flags):
        cli("compile", "m.onnx", "-o", "out", "--emit", "asm", *target, *flags)
        return (tmp_path / "out" / "m.s").read_text()

    default = compile_with("--regalloc", "default")
    shipped = SHIPPED / ("x86-64.onnx" if "--cpu" in target else "aarch64.onnx")
    assert compile_with("--regalloc", "learned") == compile_with("--policy", shipped) != default
    perverse = ["--policy", change_policy(shipped, tmp_path / "perverse.onnx", np.negative)]
    stack = "(%rsp)" if "--cpu" in target else "[sp"
    assert compile_with(*perverse).count(stack) > default.count(stack)
    assert compile_with(*perverse, "--regalloc", "best") == default


def test_sessions_give_the_same_bits_with_any_allocation(tmp_path, cache_dir):
    model, x = make_crowded_model().SerializeToString(), sample(9, 64)
    policy = change_policy(SHIPPED / "x86-64.onnx", tmp_path / "p.onnx", make_random(0))
    choices = [{"regalloc": kind} for kind in ("default", "learned", "best")] + [{"policy": policy}]
    expected, *others = (
        tencast.InferenceSession(model, cache=True, **choice).run(None, {"x": x})[0]
        for choice in choices
    )
    np.testing.assert_array_equal(others, [expected] * 3)
    assert len(list(cache_dir.iterdir())) == len(choices)


def test_an_allocation_that_cannot_be_had_is_refused(cli, tmp_path):
    path = save(make_crowded_model(), tmp_path / "m.onnx")

    def refuse(*flags):
        return cli("compile", path, "-o", "out", *flags, status=1)

    assert "only for x86-64 and AArch64" in refuse("--regalloc=best", "--target=riscv64-linux-gnu")
    assert "takes no policy" in refuse("--regalloc=default", "--policy", path)
    assert "not a register allocation policy" in refuse("--policy", path)
    assert "missing.onnx" in refuse("--policy", "missing.onnx")
    with pytest.raises(tencast.Error, match="give default, learned or best"):
        tencast.InferenceSession(path, regalloc="fast")
    cli("compile", path, "-o", "out")
    assert "allocated when it was compiled" in cli("run", "out", "--regalloc=best", status=1)
