"""The Python calls give what the commands print."""

import json

import pytest

import apportion
from harness.machine import ROOT
from tests import builders as b

FLEET = ROOT / "examples" / "fleet"


def is_flat(rows):
    return rows and not any(isinstance(v, dict | list) for row in rows for v in row.values())


def test_a_plan_takes_members_and_changes(run, save):
    east, more = [b.node("n1", 4), b.node("n2", 4)], b.job("wide", 4, pods=2)
    east_file, more_file = save("east.json", *east), save("more.json", *b.inside("east", more))
    options = f"--cluster=east={east_file}", "--with", more_file, "--without", "node/n2"
    plan = apportion.plan([], clusters={"east": east}, with_=more, without="node/n2")
    assert plan.to_dict() == json.loads(run("plan", *options, "-ojson").stdout)
    [row] = plan.rows()
    assert (row["nodes"], row["packed"], row["unplaced"]) == ("east/n1", 1, 1)


def test_a_plans_rows_have_each_stage():
    rows = {row["key"]: row for row in apportion.plan(FLEET).rows()}
    assert is_flat(rows.values())
    assert rows["lab/job/finetune"]["reason"] == "short-of-quota"
    assert rows["shop/deployment/web"]["clusters"] == "east x2, west x4"


def test_a_simulation_of_jobs(run):
    jobs = [b.job(name, 4, queue="team") for name in "ab"]
    objects = [b.flavor(), *b.queue("team", 4), *jobs]
    found = apportion.simulate(objects, run_time="1h", seed=0, compare="atomic", all=True)
    options = "--run-time=1h", "--seed=0", "--compare=atomic", "--all", "-ojson"
    assert found.to_dict() == json.loads(
        run("simulate", "-", *options, input=json.dumps(objects)).stdout
    )
    assert is_flat(found.rows())
    assert [row["run"] for row in found.rows()] == ["baseline"] * 2 + ["atomic"] * 2


def test_a_simulation_of_requests(run, tmp_path):
    request = {"input_length": 600, "output_length": 4, "hash_ids": [1, 2]}
    trace = tmp_path / "requests.jsonl"
    trace.write_text("".join(json.dumps(request | {"timestamp": at}) + "\n" for at in range(5)))
    found = apportion.simulate(trace=trace, replicas=[2, 3], compare="round-robin")
    options = "--replicas=2,3", "--compare=round-robin", "-ojson"
    assert found.to_dict() == json.loads(run("simulate", "--trace", trace, *options).stdout)
    assert is_flat(found.rows())
    with pytest.raises(apportion.InputError, match="applies to jobs"):
        apportion.simulate(trace=trace, atomic=True)


def test_the_terminals_plan_shows_each_clusters_use(run, save):
    by_summary = b.cluster("west", b.node("w1", 16))[0]
    busy = b.inside("east", b.pod("busy", "e1", 3))
    fleet = save("fleet.json", *b.cluster("east", b.node("e1"), b.node("e2")), by_summary, *busy)
    rows = run("plan", fleet).stdout.partition("Clusters in use")[2].splitlines()[2:]
    assert [row.split()[:5] for row in rows] == [
        ["east", "2", "3", "/", "8"],
        ["west", "summary", "0", "/", "16"],
    ]


def test_an_explanation_is_the_commands_and_needs_no_key_for_an_added_job(run, save):
    new = b.job("new", 2)
    old, added = save("old.json", b.node("n"), b.job("a", 4)), save("new.json", new)
    found = apportion.explain(None, old, with_=new, without="job/a", now=b.time(60))
    options = "--with", added, "--without", "job/a", "--now", b.time(60), "-ojson", "--check"
    assert found.to_dict() == json.loads(run("explain", old, *options).stdout)
    assert found.answer == "If submitted now, default/job/new would start on node n."


def test_an_explanation_takes_a_namespace(run, save):
    dump = save("dump.json", b.job("a", queue="q"))
    found = apportion.explain("a", dump, namespace="default")
    assert found.to_dict() == json.loads(
        run("explain", "a", dump, "-n", "default", "-ojson").stdout
    )
    assert is_flat(found.rows())
