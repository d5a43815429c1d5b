"""The plugin's files, as bytes that can travel to a worker."""

import platform
import tempfile
from pathlib import Path

from tencast._command import find_command
from tencast.mlgo._common import run_tencast
from tencast.mlgo._compiler import ADVISOR, LOADER, Plugin


def read_bare_plugin() -> Plugin:
    """With no policy: enough to watch the default advisor."""
    folder = find_command().parents[1] / "lib"
    return {name: (folder / name).read_bytes() for name in (LOADER, ADVISOR)}


def export(policy: Path | str, for_cluster: bool) -> Plugin:
    """Compiles a policy's file, or the one that ships for an architecture."""
    step = ["export", str(policy)] if isinstance(policy, Path) else ["flags", "--arch", policy]
    if for_cluster:  # Its machines may be older than this one.
        step += ["--cpu", "x86-64" if platform.machine() == "x86_64" else "generic"]
    with tempfile.TemporaryDirectory(prefix="tencast-") as folder:
        run_tencast("mlgo", *step, "-o", folder)
        return {path.name: path.read_bytes() for path in Path(folder).glob("*/*")}
