"""Runs `tencast` as a user would."""

import subprocess


class Command:
    def __init__(self, tool, folder):
        self.tool, self.folder = tool, folder

    def __call__(self, *arguments, status=0, **options):
        """Checks the exit status. Returns the output, or the error if one is expected."""
        result = subprocess.run(
            [self.tool, *arguments], cwd=self.folder, capture_output=True, text=True, **options
        )
        assert result.returncode == status, result.stderr
        if status == 0:
            assert result.stderr == ""
            return result.stdout
        assert result.stdout == ""
        assert result.stderr.startswith("error: ")
        return result.stderr
