"""scripts/compare_builds.py, on builds that wrap the real command and change what it is asked."""

import subprocess
import sys

import pytest

from helpers.small_models import Network, save


@pytest.fixture
def make_build(tencast_tool, tmp_path):
    """A build that notes each call in its file `calls`. `last` is the line that compiles."""

    def make(name, last='$tencast "$@"'):
        folder = tmp_path / name
        for part in "bin", "lib":
            (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / "lib" / "libtencast.so").touch()
        command = folder / "bin" / "tencast"
        command.write_text(f"""#!/bin/bash
            unset LD_LIBRARY_PATH
            echo "$@" >> '{folder}/calls'
            tencast='{tencast_tool}'
            {last}""")
        command.chmod(0o755)
        return folder

    return make


@pytest.fixture
def compare(repository, tmp_path):
    """Runs the script beside net.onnx, checks its exit status, and gives its report."""
    save(Network().model, tmp_path / "net.onnx")

    def run(*arguments, status):
        command = [sys.executable, repository / "scripts" / "compare_builds.py", *arguments]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert (result.returncode, result.stderr) == (status, ""), result.stdout
        return result.stdout

    return run


def count_calls(build):
    return len((build / "calls").read_text().splitlines())


def test_a_build_equals_itself(compare, tencast_tool):
    build = tencast_tool.parents[1]
    assert compare(build, build, "net.onnx", status=0) == "3 compilations: 3 equal\n"


def test_other_code_is_traced_to_its_cpu_and_function(compare, make_build, tmp_path):
    other = Network().model
    other.graph.node[1].op_type = "Abs"
    (tmp_path / "other").mkdir()
    save(other, tmp_path / "other" / "net.onnx")
    new = make_build("new", '[[ $* == *cortex-a76* ]] && cd other; $tencast "$@"')
    report = compare(make_build("old"), new, "net.onnx", "--keep=kept", status=1)
    assert report.startswith("net.onnx on cortex-a76\n")
    assert "  net.o differs in net_dot_0\n" in report
    assert "weights" not in report
    assert report.endswith("3 compilations: 2 equal, 1 different\n")
    before, after = (path.read_text() for path in tmp_path.glob("kept/*/*/net.disassembly"))
    assert ("fabs" in before) != ("fabs" in after)


@pytest.mark.parametrize(
    ("last", "finding"),
    [
        ('$tencast "$@"; echo >> "${!#}/net.weights.bin"', "net.weights.bin differs"),
        ('$tencast "$@" --static', "only the new build writes libnet.a"),
        ('$tencast "$@" --dim n=1', "the new build exits with 1\n    error: "),
        ('$tencast "$@"; echo warning: slow >&2', "the new build exits with 0\n    warning: slow"),
        ("kill -KILL $$", "the new build exits with -9"),
    ],
)
def test_any_other_change_is_a_difference(compare, make_build, last, finding):
    builds = make_build("old"), make_build("new", last)
    assert finding in compare(*builds, "net.onnx", "--cpu=x86_64-linux-gnu:x86-64", status=1)


def test_a_model_that_neither_build_compiles_is_no_success(compare, make_build):
    builds = make_build("old"), make_build("new")
    assert "3 failed" in compare(*builds, "net.onnx", "--flags=--dim n=1", status=1)


def test_digests_serve_until_the_build_the_model_or_the_flags_change(compare, make_build, tmp_path):
    old, new = make_build("old"), make_build("new")
    (tmp_path / "list").write_text("# One CPU.\nnet.onnx --cpu native\n")
    arguments = old, new, "--list=list", "--digests=digests"
    assert "1 recorded" in compare(*arguments, "--only-old", status=0)
    assert "1 equal" in compare(*arguments, status=0)
    assert (count_calls(old), count_calls(new)) == (1, 1)

    compare(*arguments, "--flags=--contiguous", "--only-old", status=0)
    save(Network(seed=2).model, tmp_path / "net.onnx")
    compare(*arguments, "--only-old", status=0)
    assert count_calls(old) == 3
    make_build("old", '$tencast "$@" --static')
    assert "only the old build" in compare(*arguments, status=1)


def test_node_tests_get_the_constants_that_they_need(compare, make_build):
    old, new = make_build("old"), make_build("new")
    tests = "--node-tests=^test_(add|unsqueeze_axis_0|string_concat)$"
    report = compare(old, new, tests, "--cpu=native", status=0)
    assert report == "3 compilations: 2 equal, 1 refused alike\n"
    assert "--const=axes=" in (new / "calls").read_text()
