"""The models of opset 6 that PyTorch exported, which the onnx package used to have as tests."""

import subprocess
import sys
import zipfile

import pytest

from helpers.backends import BACKENDS
from helpers.stored_tests import check_stored_test

RELEASE = "onnx==1.18.0"
SUITES = {"pytorch-converted": 82, "pytorch-operator": 35}


@pytest.fixture(scope="module")
def suites(tmp_path_factory):
    folder = tmp_path_factory.mktemp("onnx")
    download = ["pip", "download", "--quiet", "--no-deps", "--only-binary=:all:", RELEASE]
    subprocess.run([sys.executable, "-m", *download], cwd=folder, check=True)
    with zipfile.ZipFile(next(folder.glob("*.whl"))) as wheel:
        wheel.extractall(folder, [name for name in wheel.namelist() if "/data/pytorch-" in name])
    return folder / "onnx" / "backend" / "test" / "data"


@pytest.mark.parametrize("suite", SUITES)
@pytest.mark.parametrize("name", ["interpreter", "cpu"])
def test_every_model_passes(suites, suite, name, subtests):
    folders = sorted((suites / suite).glob("test_*"))
    assert len(folders) == SUITES[suite]
    for folder in folders:
        with subtests.test(folder.name):
            check_stored_test(BACKENDS[name], folder)
