"""The package as its users get it."""

import json
import os
import subprocess
import sys
import sysconfig
import venv
import zipfile

import pytest

from harness.machine import ROOT, unavailable


def pip(*arguments):
    command = [sys.executable, "-m", "pip", *map(str, arguments), "--quiet", "--no-deps"]
    done = subprocess.run(command, capture_output=True, text=True)
    if "No module named pip" in done.stderr:
        unavailable("pip is not installed")
    assert not done.returncode, done.stderr


def installed(requirement, folder):
    """A new environment with the package alone, which borrows this one's libraries."""
    venv.create(folder, symlinks=True)
    pip("--python", folder / "bin/python", "install", requirement)
    (packages,) = folder.glob("lib/*/site-packages")
    (packages / "libraries.pth").write_text(sysconfig.get_path("purelib"))

    def run(program, *arguments):
        command = [folder / "bin" / program, *arguments]
        done = subprocess.run(command, capture_output=True, text=True, cwd=folder.parent)
        assert not done.returncode, done.stderr
        return done.stdout

    assert run("python", "-c", "import apportion; print(apportion.__file__)").startswith(
        str(folder)
    )
    return run


def from_wheel(folder):
    pip("wheel", ROOT, "--wheel-dir", folder)
    (wheel,) = folder.glob("*.whl")
    assert "apportion/py.typed" in zipfile.ZipFile(wheel).namelist()
    return wheel


def from_git(_):
    if not (ROOT / ".git").exists():
        unavailable("this is not a git checkout")
    return f"git+{ROOT.as_uri()}"


@pytest.mark.parametrize("source", [from_wheel, from_git])
def test_an_installed_package_works_outside_the_checkout(source, tmp_path):
    run = installed(source(tmp_path), tmp_path / "env")
    run("apportion", "example", "try")
    assert "lab/job/pretrain" in run("apportion", "plan", "try/fleet", "-o", "html")
    assert "version" in json.loads(run("apportion", "schema"))["properties"]
    assert run("kubectl-apportion", "--version").startswith("apportion 0.")


def test_the_example_is_not_written_over_other_files(run, tmp_path):
    (tmp_path / "mine").write_text("kept")
    assert "not empty" in run("example", tmp_path, code=2).stderr
    assert [each.name for each in tmp_path.iterdir()] == ["mine"]


def test_the_shell_can_complete_commands():
    words = {
        "_APPORTION_COMPLETE": "complete_bash",
        "COMP_WORDS": "apportion ex",
        "COMP_CWORD": "1",
    }
    program = f"{sysconfig.get_path('scripts')}/apportion"
    done = subprocess.run([program], capture_output=True, text=True, env=os.environ | words)
    assert sorted(done.stdout.split()) == ["example", "explain"]
