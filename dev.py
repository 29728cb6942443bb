#!/usr/bin/env python3
"""Set apportion up in .venv, then run it or its checks. Needs only Python 3.11 or newer.

python3 dev.py run ARGUMENT...     the apportion command
python3 dev.py test [ARGUMENT...]  the tests; arguments go to pytest
python3 dev.py lint                ruff, mypy and import-linter
"""

import hashlib
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent
VENV = Path(os.environ.get("APPORTION_VENV", ROOT / ".venv"))
BIN = VENV / ("Scripts" if os.name == "nt" else "bin")
PINS = ROOT / "requirements.txt"
LINTERS = (["ruff", "check"], ["ruff", "format", "--check"], ["mypy"], ["lint-imports"])


def prepare(*command):
    """One step of the set-up. It writes to standard error, so that results can be piped."""
    if subprocess.call(command, stdin=subprocess.DEVNULL, stdout=sys.stderr):
        sys.exit(f"error: the set-up failed at: {' '.join(map(str, command))}")


def install(*, tools):
    """Install the pinned packages, unless these very pins are installed."""
    inputs = PINS.read_bytes() + (ROOT / "pyproject.toml").read_bytes() + bytes(ROOT)
    digest = hashlib.sha256(inputs).hexdigest()
    stamp = VENV / "installed.txt"
    installed = stamp.read_text() if stamp.exists() else ""
    if installed == f"{digest} tools" or (installed == digest and not tools):
        return
    print(f"Installing into {VENV}", file=sys.stderr)
    if not any(BIN.glob("python*")):
        prepare(sys.executable, "-m", "venv", "--without-pip", VENV)
    if not any(BIN.glob("pip*")):
        prepare(BIN / "python", "-m", "ensurepip", "--default-pip")
    pip = (BIN / "python", "-m", "pip", "install", "--quiet", "--disable-pip-version-check")
    prepare(*pip, "--requirement" if tools else "--constraint", PINS, "--editable", ROOT)
    prepare(BIN / "python", "-m", "compileall", "-q", ROOT / "src")
    stamp.write_text(f"{digest} tools" if tools else digest)


def call(program, *arguments, cwd=None):
    path = f"{BIN}{os.pathsep}{os.environ.get('PATH', '')}"
    return subprocess.call([BIN / program, *arguments], cwd=cwd, env=os.environ | {"PATH": path})


def main(command="", *arguments):
    if command not in ("run", "test", "lint"):
        print(__doc__, file=sys.stderr)
        return 2
    install(tools=command != "run")
    if command == "run":
        return call("apportion", *arguments)
    if command == "test":
        return call("pytest", *arguments, cwd=ROOT)
    return max(call(*linter, cwd=ROOT) for linter in LINTERS)


if __name__ == "__main__":
    if sys.version_info < (3, 11):  # noqa: UP036 (it is here for older Pythons)
        sys.exit("error: apportion needs Python 3.11 or newer")
    try:
        sys.exit(main(*sys.argv[1:]))
    except KeyboardInterrupt:
        sys.exit(130)
