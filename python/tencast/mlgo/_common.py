"""What every step needs: its error, the programs that it runs, and files that survive a kill."""

import functools
import os
import re
import secrets
import shutil
import stat
import subprocess
from pathlib import Path

from tencast._command import find_command

LLVM_VERSION = 22
# How the name of a file starts while it is being written.
PARTIAL_PREFIX = ".tencast-partial-"


class MlgoError(Exception):
    """Bad input, or a missing tool. The command prints it, and exits with 1."""


@functools.cache
def find_tool(name: str) -> str:
    """One of LLVM's programs, in the version that the plugin needs."""
    folder = os.environ.get("TENCAST_LLVM_BIN")
    others = []
    for candidate in (f"{name}-{LLVM_VERSION}", name):
        if path := shutil.which(candidate, path=folder):
            text = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
            version = re.search(r"(?:version|LLD) (\d+)\.", text)
            if version and int(version[1]) == LLVM_VERSION:
                return path
            others.append(
                f"; {path} is " + (f"version {version[1]}" if version else "something else")
            )
    raise MlgoError(
        f"{name} of LLVM {LLVM_VERSION} is not {f'in {folder}' if folder else 'on the PATH'}"
        f"{''.join(others)}. Install it, or name its folder in TENCAST_LLVM_BIN"
    )


def run_tencast(*arguments: str) -> str:
    """What the native command prints."""
    result = subprocess.run([find_command(), *arguments], capture_output=True, text=True)
    if result.returncode:
        raise MlgoError(result.stderr.strip().removeprefix("error: "))
    return result.stdout


def write_atomically(path: Path, data: bytes) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL_PREFIX}{secrets.token_hex(8)}")
    mode = stat.S_IMODE(path.stat().st_mode) if path.exists() else None
    # A file that is replaced keeps its mode, and its new content is never more open than that.
    descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode or 0o666)
    try:
        with open(descriptor, "wb") as file:
            file.write(data)
        if mode is not None:
            partial.chmod(mode)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
