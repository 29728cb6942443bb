"""The cases that join the stages, and what must hold over every corpus."""

import json

import pytest
from jsonschema import Draft202012Validator

import apportion
from harness.conformance import failures
from harness.machine import ROOT
from tests.conformance.cases import cases

SCHEMA = json.loads((ROOT / "src/apportion/_report/plan.schema.json").read_text())


@pytest.mark.parametrize("case", cases("edges", "founding", "atomic"))
def test_the_case_agrees(case):
    assert failures(case) == []


@pytest.mark.parametrize("corpus", ["admit", "place", "edges"])
def test_all_that_waits_has_a_specific_reason_in_a_valid_document(corpus):
    validator, causes = Draft202012Validator(SCHEMA), set()
    for number, (case,) in enumerate(each.values for each in cases(corpus)):
        if "objects" not in case:
            continue
        plan = apportion.plan(case["objects"], **case.get("options", {})).to_dict()
        if number % 8 == 0:
            validator.validate(plan)
        waiting = [
            *(each for each in plan["workloads"].values() if each["state"] != "admitted"),
            *(each for each in plan["bindings"].values() if "unschedulable" in each),
            *(each for each in plan["packing"].values() if each["unplaced"]),
        ]
        for entry in waiting:
            assert len(entry["message"].split()) >= 4, case["id"]
            assert entry.get("facts") or "policy" in entry or "deactivated" in entry["message"]
            causes.add(entry["reason"])
    assert len(causes) >= 4
