"""Installs a Python from conda-forge into a folder, since Debian has only one version."""

import argparse
import asyncio
from pathlib import Path

import rattler


async def install(version: str, folder: Path) -> None:
    # python-gil rules out the free-threaded builds, which do not have the same stable ABI.
    wanted = [f"python {version}.*"] if version != "newest" else ["python", "python-gil"]
    system = rattler.VirtualPackage.detect()
    packages = await rattler.solve(["conda-forge"], wanted, virtual_packages=system)
    await rattler.install(packages, folder, show_progress=False)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("version", help="such as 3.10, or `newest`")
    parser.add_argument("folder", type=Path)
    arguments = parser.parse_args()
    asyncio.run(install(arguments.version, arguments.folder.absolute()))
