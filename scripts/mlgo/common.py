"""What both scripts need: the compiler's flags for each architecture, and a way to run things."""

import argparse
import shlex
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
MLGO = (sys.executable, "-m", "tencast.mlgo")

EMBED_BITCODE = ("-Xclang", "-fembed-bitcode=all")
ARM_CPU = ("-march=armv8.2-a", "-mcpu=cortex-a55")
ANDROID = ("--target=aarch64-linux-android10000", *ARM_CPU, "-fPIC")


def add_sources_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--sources",
        type=Path,
        default=REPOSITORY / "build" / "mlgo" / "sources",
        metavar="DIR",
        help="where Debian's source packages are kept (default: build/mlgo/sources)",
    )


def run(*command: str | Path, folder: Path | None = None, quiet: bool = False) -> str:
    """Stops the script if the command fails. A quiet one's output is returned, not shown."""
    words = [str(word) for word in command]
    result = subprocess.run(words, cwd=folder, capture_output=quiet, text=True, errors="replace")
    if result.returncode != 0:
        output = result.stdout + result.stderr if quiet else ""
        raise SystemExit(f"{output}error: status {result.returncode} from {shlex.join(words)}")
    return result.stdout if quiet else ""


def has_corpus(folder: Path) -> bool:
    return (folder / "corpus_description.json").exists()
