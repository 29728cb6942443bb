"""Running another program, such as git, for its output."""

import shutil
import subprocess
from collections.abc import Mapping

from apportion._model.errors import InputError

_LONGEST_COMPLAINT = 1000


def output_of(
    program: str, *arguments: str, given: bytes = b"", env: Mapping[str, str] | None = None
) -> bytes:
    """Its standard output. If it fails, the InputError has what it wrote to standard error."""
    if (path := shutil.which(program)) is None:
        raise InputError(f"this needs {program}, which is not on the PATH")
    done = subprocess.run([path, *arguments], input=given, env=env, capture_output=True)
    if done.returncode:
        complaint = " ".join(done.stderr.decode(errors="replace").split())[-_LONGEST_COMPLAINT:]
        raise InputError(f"{program} failed: {complaint or f'exit code {done.returncode}'}")
    return done.stdout
