"""Builds examples/wavenet as its README says. As a script, it does so for the linters."""

import subprocess
import sys
from pathlib import Path

from helpers.readme_commands import EXAMPLES, build_example


def build(tencast, folder):
    """Leaves amp.onnx and the program `amp` in the folder."""
    folder.mkdir(parents=True, exist_ok=True)
    subprocess.check_call([sys.executable, EXAMPLES / "wavenet/make_model.py", folder / "amp.onnx"])
    build_example("wavenet", tencast, folder)


if __name__ == "__main__":
    build(sys.argv[1], Path(sys.argv[2]))
