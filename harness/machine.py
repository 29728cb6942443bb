"""What tests and benchmarks need from the machine: public data and real servers."""

import os
import shutil
import socket
from pathlib import Path
from unittest import SkipTest

ROOT = Path(__file__).resolve().parent.parent


class MissingUnderCI(Exception):
    """A program or a data file is missing under CI, where everything must be installed."""


def unavailable(why):
    """Skip the test or benchmark, or fail it under CI."""
    raise MissingUnderCI(why) if os.environ.get("CI") else SkipTest(why)


def program(name):
    """The path of a program on PATH."""
    return shutil.which(name) or unavailable(f"{name} is not on PATH")


def shared_folder():
    """The folder of other projects' data, which is not part of this project."""
    return Path(os.environ.get("APPORTION_SHARED", ROOT.parent / "shared"))


def shared(relative):
    """A path that exists under the shared folder."""
    path = shared_folder() / relative
    if not path.exists():
        unavailable(f"{path} is missing; set APPORTION_SHARED to the folder that holds {relative}")
    return path


def free_port():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return listener.getsockname()[1]
