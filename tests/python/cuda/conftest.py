"""What the tests that call the GPU's driver themselves share."""

import pytest

from helpers.cuda_driver import Device


@pytest.fixture
def device():
    with Device() as entered:
        yield entered
