import json
from contextlib import chdir

import pytest
from typer.testing import CliRunner

from apportion._cli.app import app
from harness.machine import ROOT


@pytest.fixture(scope="session")
def terminal(tmp_path_factory):
    """Run a command in this process, and give what it prints. A list is a file of objects."""

    def terminal(*arguments):
        folder, words = tmp_path_factory.mktemp("input"), []
        for index, each in enumerate(arguments):
            path = folder / f"{index}.json"
            words.append(str(path if isinstance(each, list) else each))
            if isinstance(each, list):
                path.write_text(json.dumps(each))
        with chdir(ROOT):
            done = CliRunner().invoke(app, words, catch_exceptions=False)
        assert done.exit_code == 0, done.output
        return done.stdout

    return terminal
