"""Fetches Debian's source packages from the mirror that apt already uses. It needs no root."""

import tempfile
from pathlib import Path

from scripts.mlgo.common import run


def _find_mirror() -> str:
    """The release's own suite, as a line of sources.list: updates carry only a few packages."""
    fields = "$(LABEL)|$(CODENAME)|$(REPO_URI) $(RELEASE) $(COMPONENT)"
    listing = run("apt-get", "indextargets", "--format", fields, quiet=True)
    for line in listing.splitlines():
        label, codename, source = line.split("|")
        if label == "Debian" and "-" not in codename and source.endswith(" main"):
            return source
    raise SystemExit("error: apt knows no Debian mirror; on Debian 12, run apt-get update")


def fetch_source(package: str, folder: Path, *, patched: bool) -> Path:
    """Unpacks a package in `folder`, unless it is there already."""
    folder = folder.absolute()
    if (unpacked := folder / package).exists():
        return unpacked
    if not any(folder.glob(f"{package}_*.dsc")):
        # The system's lists name no sources, so apt gets lists of its own.
        private = folder / "apt"
        settings = {
            "Dir::Etc::sourcelist": private / "sources.list",
            "Dir::Etc::sourceparts": private / "parts",
            "Dir::State::lists": private / "lists",
            "Dir::Cache::pkgcache": "",
            "Dir::Cache::srcpkgcache": "",
            "Dir::Cache::archives": private / "archives",
        }
        apt = ["apt-get", "-qq", *(f"-o{name}={value}" for name, value in settings.items())]
        if not any(private.glob("lists/*Sources*")):
            for name in ("parts", "lists/partial", "archives/partial"):
                (private / name).mkdir(parents=True, exist_ok=True)
            (private / "sources.list").write_text(f"deb-src {_find_mirror()}\n")
            run(*apt, "update", "--error-on=any", quiet=True)
        run(*apt, "source", "--download-only", package, folder=folder, quiet=True)
    description = max(folder.glob(f"{package}_*.dsc"))
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        partial = Path(scratch, package)
        options = ["--no-copy"] if patched else ["--no-copy", "--skip-patches"]
        run("dpkg-source", *options, "-x", description, partial, quiet=True)
        partial.rename(unpacked)
    return unpacked
