"""Runs the commands that an example's README gives."""

import re
import shutil
import subprocess
from pathlib import Path

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"


def build_example(name, tencast, folder, flags=""):
    """Runs those from `tencast` up to the program's own line, in `folder`. `flags` go to `cc`."""
    for source in (EXAMPLES / name).glob("main.c*"):
        shutil.copy(source, folder)
    readme = (EXAMPLES / name / "README.md").read_text()
    script = re.search(r"```sh\n(tencast .*?)^\./", readme, re.DOTALL | re.MULTILINE)[1]
    clang = shutil.which("clang-22") or "clang"
    commands = f"""
        tencast() {{ '{Path(tencast).resolve()}' "$@"; }}
        cc() {{ {clang} -std=c99 -Wall -Werror {flags} "$@"; }}
        cxx() {{ {clang} --driver-mode=g++ -std=c++11 -Wall -Werror "$@"; }}
        {script.replace("c++ ", "cxx ")}"""
    subprocess.check_output(["sh", "-ec", commands], cwd=folder)
