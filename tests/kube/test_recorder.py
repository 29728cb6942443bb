"""Writing Events."""

import asyncio
import time

import pytest

from apportion._kube.recorder import Recorder
from apportion._kube.resources import CONFIG_MAPS
from tests.kube.faults import config_map, eventually, refusal, running, scripted

pytestmark = pytest.mark.server

SUBJECT = {"apiVersion": "v1", "kind": "ConfigMap", **config_map("a")}


def events(plane, namespace):
    # The API server writes Events of its own to the default namespace.
    ours = f"/api/v1/namespaces/{namespace}/events?fieldSelector=source%3Dapportion"
    found = plane.request("GET", ours)["items"]
    return [(event["reason"], event["type"], event["count"]) for event in found]


async def test_repeats_of_an_event_become_a_count(client, plane, namespace):
    subject = await client.create(CONFIG_MAPS, config_map("a" * 253, namespace))
    recorder = Recorder(client, repeat_seconds=0)
    for _ in range(3):
        recorder.record(subject, "Pending", "no quota " * 500, warning=True)
    async with running(recorder.run()):
        await eventually(lambda: events(plane, namespace) == [("Pending", "Warning", 3)])
        recorder.record(subject, "Pending", "no quota " * 500, warning=True)
        await eventually(lambda: events(plane, namespace) == [("Pending", "Warning", 4)])
        plane.request("DELETE", f"/api/v1/namespaces/{namespace}/events")
        recorder.record(subject, "Pending", "no quota " * 500, warning=True)
        await eventually(lambda: events(plane, namespace))
    assert events(plane, namespace) == [("Pending", "Warning", 5)]


async def test_an_event_about_a_cluster_wide_object_goes_to_the_default_namespace(client, plane):
    recorder = Recorder(client)
    recorder.record({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}}, "Full", "")
    async with running(recorder.run()):
        await eventually(lambda: client.transport.answers["POST", 201])
    assert ("Full", "Normal", 1) in events(plane, "default")


async def test_a_flood_is_paced_and_loses_its_oldest_and_a_quick_repeat_is_not_written():
    async with scripted(*[config_map("event")] * 9) as (client, requests):
        recorder = Recorder(client, capacity=3)
        for number in range(10):
            recorder.record(SUBJECT, "Pending", str(number))
        started = time.monotonic()
        async with running(recorder.run()):
            await eventually(lambda: len(requests) == 3)
            assert time.monotonic() - started >= 0.2
            recorder.record(SUBJECT, "Pending", "9")
            await asyncio.sleep(0.3)
        assert [(await request.json())["message"] for request in requests] == ["7", "8", "9"]


async def test_a_refused_event_does_not_stop_the_next():
    async with scripted(refusal(403), config_map("event")) as (client, requests):
        recorder = Recorder(client)
        recorder.record(SUBJECT, "First", "")
        recorder.record(SUBJECT, "Second", "")
        async with running(recorder.run()):
            await eventually(lambda: len(requests) == 2)
    assert (await requests[1].json())["reason"] == "Second"
