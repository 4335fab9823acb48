import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test may touch the memory of whoever runs it."""
    monkeypatch.setenv("FIRSTSIGHT_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture(scope="session")
def data():
    if not os.environ.get("FIRSTSIGHT_DATA"):
        pytest.skip("FIRSTSIGHT_DATA does not name the folder of real recordings")
    return Path(os.environ["FIRSTSIGHT_DATA"])


class Command:
    """The installed command, in a process of its own."""

    def run(self, *arguments, **options):
        program = Path(sys.executable).with_name("firstsight")
        return subprocess.run(
            [program, *map(str, arguments)], capture_output=True, text=True, timeout=600, **options
        )

    def json(self, *arguments):
        result = self.run(*arguments, "--json")
        assert result.returncode == 0, result.stderr
        return [json.loads(line) for line in result.stdout.splitlines()]

    def refuses(self, *arguments, **options):
        """The one line that a failure prints."""
        result = self.run(*arguments, **options)
        assert result.returncode != 0, result.stdout
        (line,) = result.stderr.splitlines()
        assert line.startswith("error: ") and "; " in line
        return line


@pytest.fixture(scope="session")
def firstsight():
    return Command()
