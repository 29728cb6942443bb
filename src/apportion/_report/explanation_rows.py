"""The document of `explain` as a table."""

from collections.abc import Iterable, Iterator
from typing import Any

from apportion._report.document import Json

_COLUMNS = ("section", "object", "resource", "amount", "since", "message")


def explanation_rows(document: Json) -> list[dict[str, Any]]:
    """The answer, and then each piece of evidence. What a row lacks is None."""
    rows: list[Json] = [{"section": "answer", "object": document["key"]}]
    rows[0]["message"] = document["answer"]
    for workload in document.get("workloads", {}).values():
        rows += _of_quota(workload["quota"])
    rows += _of_work(document) if "remedies" in document else _of_others(document)
    return [{name: row.get(name) for name in _COLUMNS} for row in rows]


def _row(section: str, subject: str, message: str | None = None, **more: object) -> Json:
    return {"section": section, "object": subject, "message": message, **more}


def _of_quota(facts: Json) -> Iterator[Json]:
    for flavor in (each for pod_set in facts["podSets"] for each in pod_set["flavors"]):
        for each in flavor["resources"]:
            name, verdict = each["resource"], flavor["obstacle"] or each["verdict"]
            yield _row("quota", flavor["flavor"], verdict, resource=name, amount=each["needed"])
            for holder in each["holders"] if each["shortfallAmount"] else ():
                amount, since = holder["amount"], holder["since"]
                yield _row("holder", holder["workload"], resource=name, amount=amount, since=since)
    yield from (_row("ahead", each["workload"]) for each in facts["ahead"])
    for group in facts["notPreempted"]:
        yield from (
            _row("notPreempted", e["workload"], group["message"]) for e in group["workloads"]
        )
    for group in facts["leftOutNodes"]:
        yield from (_row("leftOutNode", node, group["cause"]) for node in group["nodes"])


def _of_work(document: Json) -> Iterator[Json]:
    for each in document["policies"]:
        yield _row("policy" if each["applies"] else "otherPolicy", each["name"], each["why"])
    for each in document["clusters"]["clusters"] if document["clusters"] else ():
        yield _row("cluster", each["name"], each["ruledOut"], amount=str(each["replicas"] or 0))
    for facts in document["nodes"]:
        for node in (each for pod_set in facts["podSets"] for each in pod_set["chosen"]):
            yield _row("node", node["node"], node["why"], amount=str(node["pods"]))
        yield from _of_holders(facts["holders"])
    yield from (_row("preempts", each) for each in document["preempts"])
    for number, remedy in enumerate(document["remedies"], 1):
        message = ", and ".join(each["message"] for each in remedy["changes"])
        yield _row("remedy", document["key"], message)
        for effect in ("evicts", "holdsBack"):
            yield from (_row(effect, each, f"under remedy {number}") for each in remedy[effect])


def _of_others(document: Json) -> Iterator[Json]:
    """For a queue, a node, or what one namespace has recorded."""
    yield from _of_holders(document.get("holders", ()))
    for each in document.get("waiting", ()):
        yield _row(
            "waiting", each.get("key", each["work"]), each["message"], since=each.get("since")
        )
    yield from (
        _row(each["source"], each["object"], each["text"]) for each in document.get("evidence", ())
    )


def _of_holders(holders: Iterable[Json]) -> Iterator[Json]:
    for each in holders:
        for resource, amount in each["requests"].items() or [(None, None)]:
            key = each.get("key") or each["work"]
            yield _row("holder", key, resource=resource, amount=amount, since=each["since"])
