import asyncio
import time

import pytest
from aiohttp import web

from apportion._kube import errors
from apportion._kube.client import Selection, connect
from apportion._kube.connection import Connection
from apportion._kube.credentials import Stored
from apportion._kube.kubeconfig import find_connection
from apportion._kube.resources import CONFIG_MAPS, LEASES, PODS, Key, key_of
from harness.machine import free_port
from tests.kube.faults import config_map, eventually, refusal, scripted, silence

pytestmark = pytest.mark.server

KEY = Key("default", "a")


def pod(namespace):
    containers = [{"name": "main", "image": "none"}]
    return {"metadata": {"namespace": namespace, "name": "p"}, "spec": {"containers": containers}}


async def test_an_object_is_created_updated_patched_and_deleted(client, namespace):
    created = await client.create(CONFIG_MAPS, config_map("a", namespace, x="1", y="2"))
    key = key_of(created)
    await client.update(CONFIG_MAPS, created | {"data": {"x": "3", "y": "2"}})
    await client.patch(CONFIG_MAPS, key, {"data": {"y": None}})
    found = await client.get(CONFIG_MAPS, key)
    assert found["data"] == {"x": "3"}
    assert "managedFields" not in found["metadata"]
    await client.delete(CONFIG_MAPS, key)
    with pytest.raises(errors.NotFound):
        await client.get(CONFIG_MAPS, key)


async def test_each_refusal_has_its_own_type(client, plane, namespace):
    first = await client.create(CONFIG_MAPS, config_map("a", namespace))
    await client.patch(CONFIG_MAPS, key_of(first), {"data": {"x": "1"}})
    with pytest.raises(errors.Conflict, match="already exists"):
        await client.create(CONFIG_MAPS, config_map("a", namespace))
    with pytest.raises(errors.Conflict):
        await client.update(CONFIG_MAPS, first)
    with pytest.raises(errors.Conflict):
        await client.apply(CONFIG_MAPS, first, manager="test")
    with pytest.raises(errors.Conflict):
        await client.delete(CONFIG_MAPS, key_of(first), uid="another")
    with pytest.raises(errors.Invalid, match=r"metadata\.name"):
        await client.create(CONFIG_MAPS, config_map("Not A Name", namespace))
    with pytest.raises(errors.Invalid, match="needs a name"):
        await client.delete(CONFIG_MAPS, Key(namespace, ""))
    async with connect(find_connection(plane.kubeconfig_for(namespace, "nobody"))) as powerless:
        with pytest.raises(errors.Forbidden, match="cannot list"):
            await powerless.list_all(PODS)


async def test_apply_drops_only_what_its_own_manager_left_out(client, namespace):
    await client.apply(CONFIG_MAPS, config_map("a", namespace, ours="1"), manager="us")
    await client.apply(CONFIG_MAPS, config_map("a", namespace, theirs="1", z="1"), manager="them")
    applied = await client.apply(CONFIG_MAPS, config_map("a", namespace, z="2"), manager="us")
    assert applied["data"] == {"theirs": "1", "z": "2"}


async def test_a_pod_is_bound_once_and_finished_through_its_status(client, namespace):
    created = await client.create(PODS, pod(namespace))
    key = key_of(created)
    assert created["spec"]["volumes"][0]["name"].startswith("kube-api-access")
    with pytest.raises(errors.Conflict):
        await client.bind(key, "n1", uid="another")
    await client.bind(key, "n1", uid=created["metadata"]["uid"])
    with pytest.raises(errors.Conflict):
        await client.bind(key, "n2")
    change = {"metadata": key._asdict(), "status": {"phase": "Succeeded"}}
    done = await client.apply(PODS, change, manager="kubelet", subresource="status")
    assert (done["spec"]["nodeName"], done["status"]["phase"]) == ("n1", "Succeeded")


async def test_a_list_joins_its_pages_and_gives_each_item_its_kind(client, namespace):
    for name in "abcde":
        await client.create(CONFIG_MAPS, config_map(name, namespace))
    selection = Selection(namespace, fields="metadata.name!=c")
    listing = await client.list_all(CONFIG_MAPS, selection, page_size=2)
    assert [(item["kind"], key_of(item).name) for item in listing.objects] == [
        ("ConfigMap", name) for name in "abde"
    ]
    assert client.transport.answers["GET", 200] > 1


async def test_discovery_finds_kinds_in_whichever_version_serves_them(client, plane):
    plane.install_stand_in("two.example", "v1", "Old")
    plane.install_stand_in("two.example", "v2beta1", "New")
    served = await client.discover({"", "coordination.k8s.io", "two.example", "absent.example"})
    assert served["", "Pod"] == PODS
    assert served["coordination.k8s.io", "Lease"] == LEASES
    assert served["two.example", "Old"].version == "v1"
    assert served["two.example", "New"].version == "v2beta1"
    assert {group for group, _ in served} == {"", "coordination.k8s.io", "two.example"}
    assert await client.served("absent.example", "v1") == []


async def test_an_expired_continue_token_starts_the_list_again_in_one_page():
    first = {"metadata": {"continue": "next"}, "items": [config_map("stale")]}
    whole = {"metadata": {"resourceVersion": "9"}, "items": [config_map("fresh")]}
    async with scripted(first, refusal(410), whole) as (client, requests):
        listing = await client.list_all(CONFIG_MAPS)
    assert [key_of(item).name for item in listing.objects] == ["fresh"]
    assert [dict(r.query) for r in requests[1:]] == [{"limit": "500", "continue": "next"}, {}]


async def test_a_throttled_write_waits_as_long_as_the_server_asks():
    async with scripted(refusal(429, {"Retry-After": "1"}), {"done": True}) as (client, _):
        started = time.monotonic()
        assert await client.create(CONFIG_MAPS, config_map("a")) == {"done": True}
    assert time.monotonic() - started >= 1


async def test_throttling_beyond_our_patience_is_an_error():
    async with scripted(refusal(429, {"Retry-After": "600"})) as (client, _):
        with pytest.raises(errors.Throttled):
            await client.get(CONFIG_MAPS, KEY)


async def test_a_read_is_tried_again_after_a_server_error_or_a_timeout():
    answers = web.Response(status=502, text="<html>"), silence, {"done": True}
    async with scripted(*answers, timeout=0.3) as (client, _):
        assert await client.get(CONFIG_MAPS, KEY) == {"done": True}


async def hang_up(request):
    request.transport.abort()
    return web.Response()


@pytest.mark.parametrize("fault", ["error", "silence", "hang up", "not JSON"])
async def test_a_write_that_may_have_landed_says_so_and_is_not_repeated(fault):
    answer = {
        "error": refusal(500),
        "silence": silence,
        "hang up": hang_up,
        "not JSON": web.Response(text="<html>"),
    }[fault]
    async with scripted({}, answer, {}, timeout=0.3) as (client, requests):
        await client.get(CONFIG_MAPS, KEY)  # so that the write finds an open connection
        with pytest.raises(errors.KubeError) as raised:
            await client.update(CONFIG_MAPS, config_map("a"))
    assert raised.value.maybe_applied
    assert len(requests) == 2


async def test_a_write_to_a_closed_port_surely_had_no_effect():
    connection = Connection(f"http://127.0.0.1:{free_port()}", Stored())
    async with connect(connection, patience=0.2) as client:
        with pytest.raises(errors.Unreachable) as raised:
            await client.create(CONFIG_MAPS, config_map("a"))
    assert not raised.value.maybe_applied


async def test_a_redirect_is_not_followed():
    async with scripted(refusal(302, {"Location": "/elsewhere"}), {}) as (client, requests):
        with pytest.raises(errors.ApiError, match="302"):
            await client.get(CONFIG_MAPS, KEY)
    assert len(requests) == 1


async def test_writes_in_flight_are_bounded_and_those_that_wait_obey_the_gate():
    release = asyncio.Event()

    async def held(_):
        await release.wait()
        return {}

    async with scripted(*[held] * 3, {"read": True}, max_writes=3) as (client, requests):
        writes = [client.create(CONFIG_MAPS, config_map("a")) for _ in range(10)]
        results = asyncio.gather(*writes, return_exceptions=True)
        await eventually(lambda: len(requests) == 3)
        client.gate.close("dry run")
        assert await client.get(CONFIG_MAPS, KEY) == {"read": True}
        release.set()
        assert [type(result) for result in await results] == [dict] * 3 + [errors.WritesClosed] * 7


async def test_the_gate_closes_by_itself_and_stops_a_retry():
    async with scripted(refusal(429, {"Retry-After": "1"}), {}) as (client, requests):
        client.gate.open("not the leader", until=time.monotonic() + 0.9)
        client.gate.open("another reason")
        with pytest.raises(errors.WritesClosed, match=r"not the leader$"):
            await client.create(CONFIG_MAPS, config_map("a"))
    assert len(requests) == 1


async def test_discovery_gives_a_wanted_version_if_it_is_served(client):
    kind = ("autoscaling", "HorizontalPodAutoscaler")
    found = [await client.discover({"autoscaling"}, {kind: each}) for each in ("v1", "v9")]
    assert [each[kind].version for each in found] == ["v1", "v2"]
