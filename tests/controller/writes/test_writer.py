"""Writes and the store, against a server that follows a script."""

import pytest

from apportion._controller.cache.store import Store, version_of
from apportion._controller.metrics import Metrics
from apportion._controller.writes import writer
from apportion._kube.resources import CONFIG_MAPS
from apportion._manifests import kinds
from tests.kube.faults import refusal, scripted, silence

REF = (*kinds.CONFIG_MAP, "default", "a")


def at(version):
    metadata = {"namespace": "default", "name": "a", "uid": "1", "resourceVersion": str(version)}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata}


@pytest.mark.parametrize(
    ("answers", "methods", "outcome", "version"),
    [
        # It timed out, had not landed, and was sent again.
        ([silence, at(9), at(10)], "PATCH GET PATCH", None, "10"),
        # It timed out, and landed later.
        ([silence, at(9), refusal(409), at(10)], "PATCH GET PATCH GET", writer.StaleObject, "10"),
        # A refusal of the second attempt says nothing about the first.
        ([silence, at(9), refusal(403), at(9), at(10)], "PATCH GET PATCH GET PATCH", None, "10"),
        ([refusal(403)], "PATCH", writer.WriteRefused, "9"),
        # The server accepted it, and changed nothing.
        ([at(9)], "PATCH", writer.WriteRefused, "9"),
    ],
)
async def test_a_write_ends_only_when_its_effect_is_known(
    monkeypatch, answers, methods, outcome, version
):
    monkeypatch.setattr(writer, "_FIRST_TIMEOUT", 1)
    store, raised = Store(), None
    store.watched(REF, at(9))
    async with scripted(*answers) as (client, requests):
        writes = writer.Writer(client, {kinds.CONFIG_MAP: CONFIG_MAPS}, store, Metrics())
        try:
            await writes.patch(store.get(REF), {"data": {"new": "value"}})
        except (writer.StaleObject, writer.WriteRefused) as error:
            raised = type(error)
    assert " ".join(each.method for each in requests) == methods
    assert (raised, version_of(store.get(REF))) == (outcome, version)


def test_an_object_never_goes_back_to_an_earlier_state_or_returns_once_deleted():
    store, seen = Store(), []
    store.on_change = lambda old, new: seen.append(new and version_of(new))
    store.watched(REF, at(8))
    store.answered(at(10))
    for version in (9, 10, 11):
        store.watched(REF, at(version))
    store.answered(at(10))
    store.watched(REF, None)
    store.answered(at(12))
    assert seen == ["8", "10", "11", None]
