"""The list of exclusions names only what exists."""

from pathlib import Path

import pytest

from helpers.backends import BACKENDS
from helpers.exclusions import EXCLUSIONS


@pytest.mark.parametrize("exclusion", EXCLUSIONS, ids=lambda each: each.test)
def test_an_exclusion_names_a_test_and_a_backend(exclusion):
    file, test = exclusion.test.split("::")
    assert f"\ndef {test.split('[')[0]}(" in (Path(__file__).parents[1] / file).read_text()
    assert exclusion.backend in BACKENDS
