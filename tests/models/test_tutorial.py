"""Follows docs/tutorial.md as a reader would, from its first step on."""

import re
import subprocess
import sys

FILE = re.compile(r"Save this as `(.+?)`:\n\n```\w+\n(.*?)```", re.DOTALL)
# A block of `text` right after some commands is all that they print.
COMMANDS = re.compile(r"```sh\n([^`]*)```\n(?:\n```text\n([^`]*)```)?")
HEADER_EXCERPT = re.compile(r"Read the header.*?```c\n(.*?)```", re.DOTALL)


def without_sizes(header):
    """They depend on the CPU."""
    return re.sub(r"_SIZE \d+", "_SIZE", header)


def test_the_tutorial(repository, tencast_tool, c_compiler, tmp_path):
    page = (repository / "docs" / "tutorial.md").read_text()
    steps = page[page.index("## 1. ") :]
    for name, source in FILE.findall(steps):
        (tmp_path / name).write_text(source)

    tools = f"""
        python() {{ '{sys.executable}' "$@"; }}
        tencast() {{ '{tencast_tool}' "$@"; }}
        cc() {{ '{c_compiler}' -Wall -Wextra -Werror -pedantic "$@"; }}
    """
    transcript = ""
    for commands, expected in COMMANDS.findall(steps):
        shell = ["bash", "-e", "-o", "pipefail", "-c", tools + commands]
        printed = subprocess.check_output(shell, cwd=tmp_path, text=True)
        if expected:
            assert printed == expected
        transcript += printed
    # The tutorial's own scripts compare the numbers, from Python and from C.
    assert transcript.count("agrees with PyTorch") == 2

    header = without_sizes((tmp_path / "out" / "digits.h").read_text())
    for line in without_sizes(HEADER_EXCERPT.search(steps)[1]).splitlines():
        assert line in header
