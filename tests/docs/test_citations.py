"""The files and names that the manual cites exist."""

import ast
import re
import tomllib
from functools import cache

import pytest

from harness.machine import ROOT

SOURCE = ROOT / "src/apportion"
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PATH = re.compile(
    r"((?:_[a-z]+|\.ci|benchmarks|deploy|docs|examples|harness|src|tests)/[\w./-]*)(?::([\w.]+))?"
)
EXAMPLE_NAMES = {"east", "research", "standard"}  # of objects in examples/fleet


def cited(page):
    """What the page sets as code within its text."""
    text = re.sub(r"^```.*?^```", "", page.read_text(), flags=re.DOTALL | re.MULTILINE)
    return re.findall(r"`([^`]+)`", text)


def defined(body):
    """The names that statements define, with those of a class's members as `Class.member`."""
    for node in body:
        match node:
            case ast.ClassDef():
                yield node.name
                yield from (f"{node.name}.{member}" for member in defined(node.body))
            case ast.FunctionDef() | ast.AsyncFunctionDef():
                yield node.name
            case ast.Assign(targets=[ast.Name(name)]) | ast.AnnAssign(target=ast.Name(name)):
                yield name


@cache
def names_in(path):
    return set(defined(ast.parse(path.read_text(encoding="utf-8")).body))


def exists(path, name=None):
    file = (SOURCE if path.startswith("_") else ROOT) / path
    return file.exists() and (not name or name in names_in(file))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_cited_files_exist_and_define_the_names_cited_in_them(page):
    spans = [re.sub(r"^benchmarks\.([a-z_]+).*", r"benchmarks/\1.py", each) for each in cited(page)]
    paths = filter(None, map(PATH.fullmatch, spans))
    assert [each[0] for each in paths if not exists(*each.groups())] == []


@pytest.mark.parametrize("page", ["architecture.md", "glossary.md"])
def test_names_cited_without_a_file_are_in_the_source(page):
    modules = {each.stem for each in SOURCE.iterdir()}
    known = {name for file in SOURCE.rglob("*.py") for name in names_in(file)}
    known |= modules | {f"apportion.{each}" for each in modules} | EXAMPLE_NAMES
    names = {each for each in cited(ROOT / "docs" / page) if re.fullmatch(r"\w+(\.\w+)*", each)}
    assert names
    assert names - known == set()


def test_the_table_of_layers_is_the_one_that_is_enforced():
    settings = tomllib.loads((ROOT / "pyproject.toml").read_text())
    contracts = settings["tool"]["importlinter"]["contracts"]
    (layers,) = [each["layers"] for each in contracts if each.get("containers") == ["apportion"]]
    section = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("##")[0]
    rows = re.findall(r"^\| (`.*?) \|", section, re.MULTILINE)
    shown = [set(re.findall(r"\w+", row)) for row in rows]
    assert shown == [set(re.findall(r"\w+", layer)) for layer in reversed(layers)]
