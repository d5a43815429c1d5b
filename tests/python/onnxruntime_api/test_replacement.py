"""`replace_onnxruntime` and `python -m tencast`, each in a process of its own."""

import os
import subprocess
import sys
import sysconfig
import venv
import zipapp
from pathlib import Path

import pytest

import tencast
from helpers.onnx_models import parse, serialize

pytestmark = pytest.mark.usefixtures("in_tmp_path")

PACKAGES = str(Path(tencast.__file__).parents[1])
LIBRARY = """
import importlib.metadata, importlib.util, os, warnings
warnings.simplefilter("error", UserWarning)
import onnxruntime as ort
import onnxruntime.capi._pybind_state as C
from onnxruntime.capi.onnxruntime_inference_collection import InferenceSession
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument

def check():
    import tencast
    assert ort.InferenceSession is InferenceSession is tencast.InferenceSession
    assert C.InvalidArgument is InvalidArgument is tencast.errors.InvalidArgument
    assert importlib.metadata.version("onnxruntime") == ort.__version__ == ort.get_version_string()
    assert importlib.util.find_spec("onnxruntime")
    assert not importlib.util.find_spec("onnxruntime.training")
    ort.disable_telemetry_events()
    ort.preload_dlls()
    session = InferenceSession("net.onnx", providers=["CPUExecutionProvider"])
    assert session._model_path == "net.onnx"
    assert "onnxruntime/capi" not in open("/proc/self/maps").read()
    print(session.run(None, {"x": [2.0]})[0][0], flush=True)
"""


@pytest.fixture(autouse=True)
def library(in_tmp_path):
    Path("library.py").write_text(LIBRARY)
    Path("net.onnx").write_bytes(serialize(parse("g (float[1] x) => (float[1] y) { y = Neg(x) }")))


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def succeed(*arguments, **options):
    done = python(*arguments, **options)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_child_processes_follow():
    Path("main.py").write_text("""
import multiprocessing, subprocess, sys
if __name__ == "__main__":
    import tencast
    folder = sys.path[0]
    tencast.replace_onnxruntime()
    import library
    path = list(sys.path)
    tencast.replace_onnxruntime()
    assert sys.path == path and path[0] == folder
    library.check()
    for method in "spawn", "forkserver":
        context = multiprocessing.get_context(method)
        context.set_forkserver_preload(["library"])
        child = context.Process(target=library.check)
        child.start()
        child.join()
    subprocess.run([sys.executable, "-c", "import library; library.check()"])
""")
    assert succeed("main.py") == 4 * ["-2.0"]


def test_it_is_too_late_after_the_real_import():
    done = python("-c", "import onnxruntime, tencast; tencast.replace_onnxruntime()")
    assert "tencast.Error: onnxruntime has already been imported" in done.stderr


def link_packages(folder, is_wanted):
    """The environment of a `python -S` that has only some of the installed packages."""
    Path(folder).mkdir()
    for package in Path(sysconfig.get_path("purelib")).iterdir():
        if is_wanted(package.name):
            Path(folder, package.name).symlink_to(package)
    return str(Path(folder).absolute())


def test_without_onnxruntime():
    packages = link_packages("packages", lambda name: not name.startswith("onnxruntime"))
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join([PACKAGES, packages])}
    assert "No module named 'onnxruntime'" in python("-S", "library.py", env=environment).stderr
    code = """
import library, onnxruntime.backend
from onnxruntime.transformers.io_binding_helper import TypeHelper
library.check()
print(TypeHelper.ort_type_to_numpy_type("tensor(double)").__name__)
print(onnxruntime.backend.run("net.onnx", [[3.0]])[0][0])
"""
    assert succeed("-S", "-m", "tencast", "-c", code, env=environment) == [
        "-2.0",
        "float64",
        "-3.0",
    ]


def start_child(executable, code, child_path):
    """What a child prints, which inherits `child_path` and whatever the replacement adds."""
    parent = f"""
import os, subprocess, tencast
os.environ["PYTHONPATH"] = {os.pathsep.join(child_path)!r}
tencast.replace_onnxruntime()
subprocess.run([{executable!r}, "-c", {code!r}], check=True)
"""
    return succeed("-c", parent)


@pytest.mark.parametrize("child_path", [[], [PACKAGES]], ids=["no Tencast", "a Tencast to fail on"])
def test_another_environment_sees_no_change(child_path):
    venv.create("other", symlinks=True)
    Path("tencast").mkdir()  # As a checkout beside the script would.
    code = """
import importlib.metadata as m, importlib.util as u, sys
print(u.find_spec("onnxruntime"), list(m.distributions(name="onnxruntime")))
print(sys.path, sys.modules.get("sitecustomize"))
"""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(child_path)}
    alone = subprocess.check_output(["other/bin/python", "-c", code], env=environment, text=True)
    assert alone.startswith("None []")
    assert start_child("other/bin/python", code, child_path) == alone.split()


def test_a_child_runs_the_user_s_sitecustomize():
    Path("own").mkdir()
    Path("own/sitecustomize.py").write_text("word = 'own'\nprint(word)\n")
    code = "import library, sitecustomize; print(sitecustomize.word); library.check()"
    assert start_child(sys.executable, code, [PACKAGES, "own"]) == ["own", "own", "-2.0"]


def test_installed_tools_run_on_tencast():
    weights = ", ".join(map(str, range(16)))
    text = f"g (float[1,4] x) => (float[1,4] y) <float[4,4] w = {{{weights}}}> {{y = MatMul(x, w)}}"
    Path("dense.onnx").write_bytes(serialize(parse(text)))
    code = """
import logging, numpy as np, onnxruntime as ort, library
from onnxruntime import quantization
import onnxruntime.transformers.fusion_options
logging.disable()
samples = iter([{"x": np.ones((1, 4), "f")}])
class Reader(quantization.CalibrationDataReader):
    def get_next(self):
        return next(samples, None)
quantization.quantize_static("dense.onnx", "small.onnx", Reader())
print(*ort.InferenceSession("small.onnx").run(None, {"x": [[1, 1, 1, 1]]})[0][0].round())
library.check()
"""
    assert succeed("-m", "tencast", "-c", code) == ["24.0", "28.0", "32.0", "36.0", "-2.0"]


PROGRAM = """
import atexit, pickle, sys
class Own: pass
atexit.register(lambda: print(type(pickle.loads(pickle.dumps(Own())))))
print(sys.argv, sys.path[0], __name__, __spec__ and __spec__.name, __package__, sorted(globals()))
print(globals().get("__file__"), vars(sys.modules["__main__"]) is globals())
def fail():
    raise {"error": KeyError(1), "interrupt": KeyboardInterrupt, "exit": SystemExit(3)}[sys.argv[1]]
fail()
"""


@pytest.mark.parametrize(
    "arguments",
    [
        ["app/__main__.py", "error", "-m", "--help"],
        ["app/__main__.py", "interrupt"],
        ["-m", "app", "exit"],
        ["-c", PROGRAM, "error", "-c"],
        ["-", "exit"],
        ["app.pyz", "exit"],
        ["broken.py"],
    ],
    ids=["script", "interrupt", "module", "code", "stdin", "archive", "syntax error"],
)
def test_the_command_is_python_s(arguments):
    Path("app").mkdir()
    Path("app/__main__.py").write_text(PROGRAM)
    Path("broken.py").write_text("x = = 1\n")
    zipapp.create_archive("app", "app.pyz")
    plain, ours = (python(*start, *arguments, input=PROGRAM) for start in ([], ["-m", "tencast"]))
    assert plain.returncode != 0
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )


def test_the_command_explains_itself():
    done = python("-m", "tencast", "compile", "net.onnx")
    assert done.returncode == 2 and "can't open file" in done.stderr and "usage:" in done.stderr
