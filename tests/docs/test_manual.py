"""The manual's commands and examples, run as they are shown."""

import importlib
import os
import re
import shlex
import shutil
import subprocess
import sysconfig

import pytest
from typer.main import get_command

from apportion._cli.app import app
from harness.machine import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def pages_with(language):
    pages = [page for page in PAGES if blocks(page, language)]
    return pytest.mark.parametrize("page", pages, ids=lambda page: page.name)


def as_pattern(shown):
    """A line of three dots stands for any lines."""
    lines = shown.splitlines(keepends=True)
    return "".join(r"(?:.*\n)*?" if line == "...\n" else re.escape(line) for line in lines)


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    shutil.copytree(ROOT / "examples", tmp_path / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", sysconfig.get_path("scripts"), prepend=os.pathsep)


@pages_with("console")
def test_commands_print_what_is_shown(page, workspace):
    for block in blocks(page, "console"):
        for step in re.split(r"^\$ ", block, flags=re.MULTILINE)[1:]:
            command, _, shown = step.replace("\\\n", "").partition("\n")
            done = subprocess.run(["bash", "-c", command], capture_output=True, encoding="utf-8")
            assert not done.returncode, done.stderr
            assert re.fullmatch(as_pattern(shown), done.stdout), f"$ {command}\n{done.stdout}"


@pages_with("python")
def test_python_examples_print_what_is_shown(page, workspace, capsys):
    example = r"```python\n(.*?)```(?:\s+```text\n(.*?)```)?"
    for code, shown in re.findall(example, page.read_text(), re.DOTALL):
        exec(code, {})
        assert capsys.readouterr().out == shown


@pages_with("sh")
def test_commands_that_need_your_own_servers_or_files_name_real_options(page):
    commands = get_command(app).commands
    for block in blocks(page, "sh"):
        lines = block.replace("\\\n", "")
        for call in re.findall(r"(?:(?:^|\| )apportion|dev\.py run) ([^|>#\n]*)", lines, re.M):
            name, *arguments = shlex.split(call)
            known = {option for each in commands[name].params for option in each.opts}
            assert {word for word in arguments if re.match(r"--?\w", word)} <= known, call


@every_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("module", ["apportion", "apportion.pack", "apportion.route"])
def test_the_public_api_is_listed(module):
    (row,) = re.findall(rf"^\| `{module}` \|(.*?)\|", (ROOT / "docs/api.md").read_text(), re.M)
    assert set(re.findall(r"`(\w+)`", row)) == set(importlib.import_module(module).__all__)
