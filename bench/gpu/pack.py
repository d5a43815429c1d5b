"""Packs the build, its tests and the race into one file, for a machine that has only PyTorch."""

import argparse
import importlib.metadata
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

from bench import BUILD, REPOSITORY
from bench.gpu import SIMULATOR, unpack

PYTHON_VERSION = "3.12"
# A machine that takes 64 MiB must get a checkout as well.
MAX_BYTES = 55 << 20
# What Tencast, the tests and PyTorch's exporter import, in the versions that `make test` uses here.
PACKAGES = (
    *("nanobind-backend", "onnx", "protobuf", "ml_dtypes", "typing_extensions", "onnxruntime"),
    *("pytest", "iniconfig", "packaging", "pluggy", "pygments", "pytest-xdist", "execnet"),
)
SOURCES = ("bench", "examples", "pyproject.toml", "scripts", "tests", ":!tests/simulator")
# ONNX Runtime's module holds a copy of this library, and the rest serves other commands.
UNUSED = (
    f"{unpack.PACKAGES}/onnxruntime/capi/libonnxruntime.so*",
    "build/python/tencast/lib/tencast-*.so",
)
# What a wheel expects of the system, but for the C library.
SPARE_LIBRARIES = r"=> (\S+/lib(?:stdc\+\+|z|crypto)\.so\S*)"


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, cwd=REPOSITORY, stdout=subprocess.PIPE, text=True)
    if done.returncode:
        sys.exit(f"{done.stdout}error: `{' '.join(map(str, command))}` failed")
    return done.stdout.strip()


def _add_sources(root: Path) -> None:
    listing = _run("git", "ls-files", "--cached", "--others", "--exclude-standard", "--", *SOURCES)
    for name in listing.splitlines():
        if (REPOSITORY / name).exists():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, root / name)


def _add_packages(root: Path, version: str) -> None:
    wanted = [f"{name}=={importlib.metadata.version(name)}" for name in PACKAGES]
    flags = ["--quiet", "--no-deps", "--no-compile", "--only-binary=:all:"]
    flags += ["--python-version", version]
    pip = sys.executable, "-m", "pip", "install", "--root-user-action=ignore"
    _run(*pip, *flags, "--target", root / unpack.PACKAGES, *wanted)


def _add_build(root: Path) -> None:
    """Lays it out as in a wheel, with links where the tests look for a build."""
    build = root / "build"
    _run("cmake", "--install", BUILD, "--strip", "--prefix", build / "python")
    for name in ("bin", "lib", "share"):
        (build / name).symlink_to(f"python/tencast/{name}")
    (build / SIMULATOR.name).mkdir()
    shutil.copy(SIMULATOR / "libcuda.so.1", build / SIMULATOR.name)
    (root / unpack.SPARE_LIBRARIES).mkdir()
    for library in re.findall(SPARE_LIBRARIES, _run("ldd", BUILD / "lib" / "libtencast.so")):
        shutil.copy(library, root / unpack.SPARE_LIBRARIES)


def pack(path: Path, version: str, level: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        root, payload = Path(folder, "root"), Path(folder, unpack.PAYLOAD)
        _add_sources(root)
        _add_packages(root, version)
        _add_build(root)
        for unused in [file for pattern in UNUSED for file in root.glob(pattern)]:
            unused.unlink()
        compressor = f"xz --threads=0 --x86 --lzma2=preset={level}"
        _run("tar", "-I", compressor, "-cf", payload, "-C", root, ".")
        path.parent.mkdir(parents=True, exist_ok=True)
        with zipfile.ZipFile(path, "w") as archive:
            archive.comment = version.encode()
            archive.write(unpack.__file__, "__main__.py")
            archive.write(payload, payload.name)
    size = path.stat().st_size
    print(f"Packed {size / 2**20:.1f} MiB. On the GPU's machine, run: python{version} {path.name}")
    if size > MAX_BYTES:
        sys.exit(f"error: that is over {MAX_BYTES >> 20} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.gpu.pack", description=__doc__)
    add = parser.add_argument
    add(
        "-o",
        dest="path",
        type=Path,
        default=REPOSITORY / "dist" / "tencast-gpu.pyz",
        metavar="FILE",
        help="default: dist/tencast-gpu.pyz",
    )
    add("--python-version", default=PYTHON_VERSION, help="that machine's (default: %(default)s)")
    add("--level", type=int, choices=range(10), default=6, help="xz's (default: %(default)s)")
    arguments = parser.parse_args()
    pack(arguments.path, arguments.python_version, arguments.level)


if __name__ == "__main__":
    main()
