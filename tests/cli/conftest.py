import json
import subprocess
import sys

import pytest

from harness.machine import ROOT


@pytest.fixture
def run():
    """Run the command in the repository's root, and check its exit code."""

    def run(*arguments, code=0, **how):
        command = [sys.executable, "-m", "apportion", *map(str, arguments)]
        done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=ROOT, **how)
        assert "Traceback" not in done.stderr
        assert done.returncode == code, done.stderr
        return done

    return run


@pytest.fixture
def save(tmp_path):
    def save(name, *objects):
        (tmp_path / name).write_text(json.dumps({"kind": "List", "items": objects}))
        return tmp_path / name

    return save
