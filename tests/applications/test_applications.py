"""Unchanged scripts give ONNX Runtime's results on Tencast, with ONNX Runtime installed or not."""

import sysconfig
import venv
from functools import cache
from pathlib import Path

import pytest
from bench.applications.catalog import APPLICATIONS, MAIN
from bench.applications.process import get_standard, measure_error, start
from bench.engines import OURS, REFERENCE


@pytest.fixture(scope="session")
def python_without_onnxruntime(tmp_path_factory):
    """That of an environment with every package of this one's but ONNX Runtime."""
    root = tmp_path_factory.mktemp("environment")
    venv.create(root, symlinks=True)
    (packages,) = root.glob("lib/*/site-packages")
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if not entry.name.startswith("onnxruntime"):
            (packages / entry.name).symlink_to(entry)
    return root / "bin" / "python"


@cache
def run_reference(name):
    """The right results, the largest error that passes, and what the script prints."""
    with start(APPLICATIONS[name], REFERENCE) as process:
        _, results = process.run()
        assert process.has_loaded_onnxruntime()
        log = process.read_log()
    return *get_standard(APPLICATIONS[name], results), log


def check(name, cache_dir, **where):
    expected, allowed, usual_log = run_reference(name)
    with start(APPLICATIONS[name], OURS, cache_dir, **where) as process:
        _, results = process.run()
        assert not process.has_loaded_onnxruntime()
        log = process.read_log()
    assert measure_error(results, expected) <= allowed
    assert log.count("Warning") <= usual_log.count("Warning"), log
    # Tencast has compiled each model, and only once for all the sizes of the requests.
    assert len(list(cache_dir.iterdir())) == APPLICATIONS[name].sessions


@pytest.mark.parametrize("name", APPLICATIONS)
def test_beside_onnxruntime(name, cache_dir):
    check(name, cache_dir)


@pytest.mark.parametrize("name", [*MAIN, "fastembed-parallel", "optimum-t5-binding"])
def test_without_onnxruntime(name, cache_dir, python_without_onnxruntime):
    check(name, cache_dir, python=python_without_onnxruntime)


def test_a_script_needs_the_stand_in_there(python_without_onnxruntime):
    with (
        pytest.raises(RuntimeError, match="No module named 'onnxruntime'"),
        start(APPLICATIONS["magika"], REFERENCE, python=python_without_onnxruntime),
    ):
        pass
