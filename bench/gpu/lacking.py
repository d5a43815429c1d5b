"""A plugin for pytest, which skips the tests that need what neither pack nor machine has."""

import shutil
import sys

import pytest

UNPACKED_MODULES = ("ai_edge_litert", "flatbuffers", "hypothesis", "jax")


class _LastFinder:
    """Python asks it only for a module that no other has found."""

    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in UNPACKED_MODULES:
            pytest.skip(f"This machine lacks {name}.", allow_module_level=True)


def pytest_configure() -> None:
    sys.meta_path.append(_LastFinder())


def pytest_runtest_setup(item: pytest.Item) -> None:
    if "c_compiler" in getattr(item, "fixturenames", ()) and not shutil.which("clang"):
        pytest.skip("This machine lacks clang.")
