"""`apportion simulate`, as a user runs it."""

import json
import os
import subprocess
import sys

import pytest

from apportion import InputError
from apportion._api.variants import baseline
from harness.machine import ROOT
from tests.builders import node
from tests.simulation.fleets import table

REQUESTS = "".join(
    json.dumps(
        {"timestamp": n * 50, "input_length": 1024, "output_length": 9, "hash_ids": [0, n % 3]}
    )
    + "\n"
    for n in range(30)
)


def run(*arguments, code=0, **how):
    command = [sys.executable, "-m", "apportion", "simulate", *arguments]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", cwd=ROOT, **how)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False), done.stderr
    return done


def test_variants_stand_side_by_side_and_check_fails_on_starved_work():
    lines = run("examples/fleet", "--compare", "atomic", "--check", code=1).stdout.splitlines()
    assert lines[1].split() == ["baseline", "atomic"]
    assert "Mean wait, at least 1.09 h 59.2 min" in [" ".join(line.split()) for line in lines]
    assert any("lab/job/giant still waits" in line for line in lines)


def test_more_nodes_are_compared_with_a_trace_from_standard_input(save):
    jobs = table(*((name, 0, 10, 4) for name in "abcd"))
    more = f"name=two nodes,with={save([node('b')], 'more')}"
    done = run(save([node("a")]), "--trace", "-", "--compare", more, "-o", "json", input=jobs)
    document = json.loads(done.stdout)
    assert document["summary"]["finished"] == 4
    assert {each["name"]: each["summary"]["seconds"] for each in document["runs"]} == {
        "baseline": 40,
        "two nodes": 20,
    }


def test_the_output_does_not_depend_on_the_hash_seed():
    options = ("--copies", "9", "--outage", "cluster/east@2h..3h", "--compare", "atomic")
    outputs = {
        run("examples/fleet", *options, "-o", "json", env=os.environ | {"PYTHONHASHSEED": n}).stdout
        for n in "12"
    }
    assert len(outputs) == 1


def test_requests_are_routed_by_each_policy_and_config(save):
    config = {
        "apiVersion": "llm-d.ai/v1alpha1",
        "kind": "EndpointPickerConfig",
        "plugins": [{"type": "queue-scorer"}],
    }
    trace, path = save(REQUESTS), save(json.dumps(config), "config")
    options = ("--compare", "round-robin", "--compare", path, "--replicas", "2")
    document = json.loads(run("--trace", trace, *options, "-o", "json").stdout)
    assert [each["policy"] for each in document["policies"]] == ["default", "round-robin", path]
    assert document["policies"][1]["requestsByReplica"] == [15, 15]
    assert "does not predict real latency" in " ".join(run(trace).stdout.split())


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (REQUESTS, ["--atomic"], "--atomic: applies to jobs, not to requests"),
        (REQUESTS, ["examples/fleet"], "is simulated alone"),
        ("job,start,gpu\na,1,1\n", ["examples/fleet"], "expected a CSV header with the columns"),
    ],
    ids=["option", "mixed", "header"],
)
def test_input_that_does_not_go_together_is_refused(save, content, options, message):
    assert message in run("--trace", save(content), *options, code=2).stderr


def test_a_variant_changes_only_what_it_names():
    first = baseline([("atomic", ""), ("load", "2")])
    other = first.compared("stages=admit,pack,--staged,until=1d,without=node/a")
    assert (other.options.stages, other.options.atomic) == (("admit", "pack"), False)
    assert (other.settings.load, other.settings.until) == (2, 86_400)
    assert other.edits.without == ("node/a",)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("atomc", "did you mean atomic"),
        ("atomic=no", "expected atomic alone"),
        ("strategy", "expected strategy=VALUE"),
        ("strategy=worst", "expected one of auto"),
        ("load=nan", "expected 0.001 to 1,000,000"),
        ("copies=1.5", "expected a whole number"),
        ("queueing=lifo", "expected one of strict, best-effort, backfill"),
    ],
)
def test_a_bad_variant_is_explained(text, message):
    with pytest.raises(InputError, match=f"^--compare {text}: .*{message}"):
        baseline().compared(text)
