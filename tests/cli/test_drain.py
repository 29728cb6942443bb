"""`apportion drain` and `--without`, as commands."""

import json

import pytest

import apportion
from harness.machine import ROOT

EXAMPLE = "examples/running.yaml"


@pytest.mark.parametrize(("option", "value"), [("node", "gpu-2"), ("each", "zone")])
def test_the_json_is_that_of_the_python_call_and_the_check_fails(run, option, value):
    done = run("drain", EXAMPLE, f"--{option}", value, "-ojson", "--check", code=1)
    assert json.loads(done.stdout) == apportion.drain(ROOT / EXAMPLE, **{option: value}).to_dict()
    markdown = run("drain", EXAMPLE, f"--{option}", value, "-o", "markdown").stdout
    assert "| `lab/pod/notebook` |" in markdown


def test_the_check_passes_if_all_work_moves(run):
    run("drain", EXAMPLE, "--node", "gpu-1", "--node", "gpu-4", "--check")
    assert "expected one of --node" in run("drain", EXAMPLE, code=2).stderr


@pytest.mark.parametrize("output", ["table", "html"])
def test_a_plan_shows_the_work_that_a_what_if_loses(run, output):
    done = run("plan", EXAMPLE, "--without", "node/gpu-2", "-o", output, "--check", code=1)
    assert "no controller makes the Pod lab/notebook again" in done.stdout
