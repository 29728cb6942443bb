"""What tests need from the machine: public data and real servers."""

import os
import shutil
import socket
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent


def unavailable(why):
    """Skip the test, or fail it under CI, where everything must be installed."""
    if os.environ.get("CI"):
        pytest.fail(why)
    pytest.skip(why)


def program(name):
    """The path of a program on PATH."""
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def shared(relative):
    """A path under the folder of other projects' data, which is not part of this project."""
    path = Path(os.environ.get("APPORTION_SHARED", ROOT.parent / "shared")) / relative
    if not path.exists():
        unavailable(f"{path} is missing; set APPORTION_SHARED to the folder that holds {relative}")
    return path


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
