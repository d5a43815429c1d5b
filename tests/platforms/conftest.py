"""The fixtures of the slow tests, which run bundles on other platforms."""

import os
import subprocess

import pytest

# With these off, Wine offers no download of .NET or of a browser, adds nothing to the desktop's
# menus, and ends a program that crashes instead of debugging it.
WINE_PARTS_OFF = "mscoree,mshtml,winemenubuilder.exe,winedbg.exe="


@pytest.fixture(scope="session")
def wine(tmp_path_factory):
    """The words that start a Windows program, in an installation of Wine's that is ours alone."""
    prefix = tmp_path_factory.mktemp("wine")
    settings = [f"WINEPREFIX={prefix}", f"WINEDLLOVERRIDES={WINE_PARTS_OFF}", "WINEDEBUG=fixme-all"]
    env = ("env", "-u", "DISPLAY", "-u", "WAYLAND_DISPLAY", *settings)
    # Wine's own processes start here, where they inherit no pipe that a test would wait for.
    with open(os.devnull, "w") as nowhere:
        subprocess.run([*env, "wineserver", "-p"], stdout=nowhere, stderr=nowhere, check=True)
        try:
            boot = [*env, "wine", "wineboot", "--init"]
            subprocess.run(boot, stdout=nowhere, stderr=nowhere, check=True, timeout=600)
            yield (*env, "wine")
        finally:
            subprocess.run([*env, "wineserver", "-k"], check=True)
