import pytest
from commands import Command
from debugging import Shell, make_layers


@pytest.fixture
def cli(tencast_tool, tmp_path):
    """Runs `tencast` in the test's own folder."""
    return Command(tencast_tool, tmp_path)


@pytest.fixture
def shell(tencast_tool, tmp_path):
    """Runs either command in the test's own folder, which holds `make_layers` as model.onnx."""
    shell = Shell(tencast_tool.parent, tmp_path)
    shell.save(make_layers())
    return shell
