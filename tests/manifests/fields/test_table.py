"""The field table against the CRDs, the snapshot and the manual."""

import re
from functools import cache

import pytest
import yaml

from apportion._manifests import kinds
from apportion._manifests.fields import findings
from apportion._manifests.fields.entries import Feature
from apportion._manifests.fields.table import TABLE, features, reasons
from apportion._manifests.fields.table.kubernetes import CONDITION, POD_TEMPLATE
from apportion._manifests.fields.table.metadata import ANNOTATIONS, LABELS
from apportion._manifests.redaction.allow_list import redacted
from harness.machine import ROOT, shared


@cache
def crd_schemas():
    """The group and kind, the version and the schema of each version of each CRD."""
    crds = [
        yaml.load(path.read_text(), yaml.CSafeLoader)["spec"]
        for path in sorted(shared("data/crds").rglob("*.yaml"))
    ]
    return [
        ((crd["group"], crd["names"]["kind"]), each["name"], each["schema"]["openAPIV3Schema"])
        for crd in crds
        for each in crd["versions"]
    ]


def without_entry(schema, entry, path=""):
    """The fields of a schema that the table lacks.

    Within a pod template, a field without effect stands for its parts.
    """
    while "items" in schema:
        schema = schema["items"]
    for name, inner in schema.get("properties", {}).items():
        row = (entry.fields or {}).get(name)
        if row is None:
            yield f"{path}{name}"
        elif row.fields or not (name == "metadata" or ".template.spec." in path):
            yield from without_entry(inner, row, f"{path}{name}.")


def test_every_field_of_the_crds_has_an_entry():
    assert len(crd_schemas()) > 25
    lacking = {
        f"{kind[1]} {version} {field}"
        for kind, version, schema in crd_schemas()
        for field in (without_entry(schema, TABLE[kind]) if kind in TABLE else ["itself"])
    }
    assert not lacking


def test_a_field_that_a_later_crd_adds_is_found():
    schema = {"properties": {"spec": {"properties": {"preemption": {"properties": {"new": {}}}}}}}
    assert list(without_entry(schema, TABLE[kinds.CLUSTER_QUEUE])) == ["spec.preemption.new"]


def sample(schema):
    """A value with every field of the schema set."""
    if "items" in schema:
        return [sample(schema["items"])]
    if "properties" in schema:
        return {name: sample(inner) for name, inner in schema["properties"].items()}
    if isinstance(schema.get("additionalProperties"), dict):
        return {"key": sample(schema["additionalProperties"])}
    plain = {"boolean": True, "integer": 7, "object": {"key": "text"}}
    return schema["enum"][0] if "enum" in schema else plain.get(schema.get("type"), "text")


def leaves(value, kept, entry, path=""):
    """Each row that the value sets, with the value and what a snapshot kept of it."""
    if entry.feature or entry.fields is None or entry is CONDITION:
        yield path, entry, value, kept
    elif isinstance(value, list):
        yield from leaves(value[0], kept[0] if kept else None, entry, path)
    else:
        for name in value.keys() - {"metadata"}:
            yield from leaves(
                value[name], (kept or {}).get(name), entry.fields[name], f"{path}.{name}"
            )


def full_objects():
    for (group, kind), version, schema in crd_schemas():
        head = {"apiVersion": f"{group}/{version}", "kind": kind, "metadata": {"name": "x"}}
        yield sample(schema) | head, TABLE[group, kind]


# A snapshot keeps a digest of an image, and has rules of its own for conditions and volumes.
KEPT_IN_PART = re.compile(r"\.(image|conditions|ephemeral|parameters\.name)$")
# These have no effect on a decision, but say what an object is.
KEPT_ANYWAY = re.compile(r"\.replicaRequirements\.(namespace|priorityClassName)$")


def test_a_snapshot_keeps_what_is_modelled_and_nothing_without_effect():
    for obj, entry in full_objects():
        for path, row, value, kept in leaves(obj, redacted(obj), entry):
            if row.status == "modelled" and not KEPT_IN_PART.search(path):
                assert kept == value, f"{obj['kind']}{path}"
            elif row.status == "no effect" and not KEPT_ANYWAY.search(path):
                assert "text" not in str(kept), f"{obj['kind']}{path}"


def test_a_snapshot_keeps_that_a_field_is_unmodelled_or_unknown():
    count = 0
    for obj, entry in full_objects():
        obj = obj | {"newField": "text"}
        found = list(findings.findings(obj, entry))
        assert list(findings.findings(redacted(obj), entry)) == found
        count += len(found) - 1
    assert count > 10


def test_a_snapshot_keeps_the_annotations_that_are_modelled_or_warned_of():
    given = dict.fromkeys([*ANNOTATIONS, "kueue.x-k8s.io/newer"], "text")
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"annotations": given}}
    kept = redacted(job)["metadata"]["annotations"]
    read = {name for name, row in ANNOTATIONS.items() if row.status != "no effect"}
    assert kept.keys() == read | {"kueue.x-k8s.io/newer"}
    assert {name for name in kept if kept[name] == "text"} <= {
        name for name in read if ANNOTATIONS[name].status == "modelled"
    }


def test_checking_in_bulk_clears_only_what_has_no_finding():
    for obj, entry in full_objects():
        variants = [obj, {"kind": obj["kind"]}, {"spec": None}, {"spec": {"newField": 1}}]
        variants += [
            {part: {name: each}}
            for part in ("spec", "status")
            for name, each in obj.get(part, {}).items()
        ]
        variants *= 20
        suspects = set(findings.suspects(variants, entry))
        assert suspects >= {
            at for at, each in enumerate(variants) if any(findings.findings(each, entry))
        }
        assert 1 not in suspects


def features_in(entry):
    yield entry.feature
    for inner in (entry.fields or {}).values():
        yield from features_in(inner)


def test_the_manual_lists_exactly_what_is_not_modelled():
    by_reason = (reasons.WORKLOAD, reasons.BINDING, reasons.POD)
    rows = [*TABLE.values(), POD_TEMPLATE, *LABELS.values(), *ANNOTATIONS.values()]
    rows += [row for table in by_reason for known in table.values() for row in known.values()]
    used = {each for row in rows for each in features_in(row)} - {None}
    assert used == {each for each in vars(features).values() if isinstance(each, Feature)}
    section = (ROOT / "docs/differences.md").read_text().split("## What is not modelled")[1]
    table = re.search(r"\| Not modelled \|.*\n\|-.*\n((\|.*\n)+)", section)[1]
    listed = {line.split("|")[1].strip().replace("`", "").lower() for line in table.splitlines()}
    assert listed == {each.name.lower() for each in used}


@pytest.mark.parametrize(
    ("given", "meant"),
    [
        ("nominalQouta", "nominalQuota"),
        ("NominalQuota", "nominalQuota"),
        ("nominal_quota", "nominalQuota"),
        ("borrowLimit", "borrowingLimit"),
        ("nmae", "name"),
        ("names", "name"),
        ("maxCount", ""),
        ("minPriorityThreshold", ""),
        ("borrowingLimitTTL", ""),
        ("admissionCurfew", ""),
    ],
)
def test_a_slip_is_told_from_a_newer_field(given, meant):
    known = "admissionChecks borrowingLimit maxPriorityThreshold minCount name nominalQuota"
    assert findings.misspelling_of(given, known.split()) == meant
