"""Where the native `tencast` command is."""

from pathlib import Path

from tencast import _native


def find_command() -> Path:
    """In the package if that is installed, and otherwise in the build tree."""
    package = Path(_native.__file__).parent
    installed = package / "bin" / "tencast"
    return installed if installed.exists() else package.parents[1] / "bin" / "tencast"
