"""`apportion diff`, as a process."""

import json
import re

import pytest

from apportion._api.diff_input import DiffInput
from apportion._api.inputs import Edits
from harness.machine import ROOT
from tests.builders import GPU, flavor, job, node, queue, running, workload

EVICTS = {"withinClusterQueue": "LowerPriority"}


@pytest.fixture
def changes(run):
    def changes(*arguments):
        work = json.loads(run("diff", *arguments, "-o", "json").stdout)["work"]
        return [(each["change"], each["key"]) for each in work]

    return changes


def test_equal_inputs_pass_the_check(run):
    assert run("diff", "examples/fleet", "examples/fleet", "--check").stdout == "No difference.\n"


def test_harm_is_listed_first_and_usage_follows(run, save, changes):
    work = [flavor(), *running("z", 4, queue="q", on="n"), workload("a", 2, queue="q", priority=1)]
    old = save("old.json", *queue("q", 4), *work)
    new = save("new.json", *queue("q", 4, preemption=EVICTS), *work)
    assert changes(old, new) == [("preempted", "default/z"), ("starts", "default/a")]
    (usage,) = json.loads(run("diff", old, new, "-o", "json", "--check", code=1).stdout)["usage"]
    assert (usage["resource"], usage["before"], usage["after"]) == (GPU, "4", "2")


def test_an_overlay_needs_only_the_edited_queue(save, changes):
    dump = save("dump.json", flavor(), *queue("q", 4), job("a", 4, queue="q"))
    assert changes(dump, "--with", save("q.json", queue("q", 3)[0])) == [("stops", "default/job/a")]


def test_one_input_is_collected_once_for_both_sides(save):
    path = str(save("dump.json", node("n")))
    with DiffInput([path], [path], None, (), (), Edits()).sides() as (before, after):
        assert before.given is after.given


def test_the_work_of_a_lost_node_is_planned_again(save, changes):
    fleet = [flavor(), *queue("q", 8), *running("z", 4, queue="q", on="m"), node("m")]
    spare, alone = save("spare.json", *fleet, node("n")), save("alone.json", *fleet)
    assert changes(spare, "--without", "node/m") == [("moves", "default/z")]
    assert changes(alone, "--without", "node/m") == [("stops", "default/z")]


def test_a_saved_plan_stands_for_its_input(run, tmp_path, changes):
    saved = tmp_path / "plan.json"
    saved.write_text(run("plan", "examples/fleet", "-o", "json").stdout)
    lost = ("--without", "cluster/west")
    assert changes(saved, "examples/fleet", *lost) == changes("examples/fleet", *lost) != []


def test_a_document_of_version_1_still_opens(save, changes):
    empty = save("empty.json", node("n"))
    assert changes(empty, ROOT / "tests/cli/plan-v1.json") == [
        ("waits", "lab/job/finetune"),
        ("waits", "lab/job/giant"),
        ("waits", "shop/job/rerank"),
        ("starts", "lab/job/pretrain"),
        ("starts", "shop/deployment/web"),
        ("starts", "shop/job/embed"),
    ]


def test_a_document_of_a_later_version_is_refused(run, tmp_path):
    (tmp_path / "plan.json").write_text('{"version": 2, "workloads": {}}')
    assert "version" in run("diff", tmp_path / "plan.json", "examples/fleet", code=2).stderr


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"unplaced": 0', '"unplaced": "x"', ".unplaced: expected a whole number, got 'x'"),
        ('"total": "', '"total": "x', ".flavorsReservation: expected a quantity"),
    ],
)
def test_a_damaged_document_is_refused_with_its_line_and_field(run, tmp_path, old, new, message):
    saved = tmp_path / "plan.json"
    saved.write_text((ROOT / "tests/cli/plan-v1.json").read_text().replace(old, new, 1))
    error = run("diff", saved, "examples/fleet", code=2).stderr
    assert re.search(rf"plan\.json:\d+: \S+{message}", error)


def test_names_stay_text_in_markdown(run, save):
    old, new = save("old.json", node("n")), save("new.json", node("n"), job("`|<b>@team"))
    assert "| `` default/job/`\\|<b>@team `` |" in run("diff", old, new, "-o", "markdown").stdout
