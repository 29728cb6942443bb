import asyncio

import pytest
from aiohttp import web
from msgspec.structs import replace

from apportion._kube.client import Selection, connect
from apportion._kube.errors import Forbidden
from apportion._kube.informer import Informer
from apportion._kube.kubeconfig import find_connection
from apportion._kube.resources import CONFIG_MAPS, Key
from tests.kube.faults import Relay, config_map, eventually, refusal, running, scripted, watch_body

pytestmark = pytest.mark.server


def following(client, namespace="", **options):
    """An informer, and the list to which it adds (name, data or None)."""
    changes = []

    def on_change(key, obj):
        changes.append((key.name, obj and obj.get("data", {})))

    return Informer(client, CONFIG_MAPS, on_change, Selection(namespace), **options), changes


def item(name, version, uid="u"):
    metadata = {"name": name, "uid": uid, "resourceVersion": version}
    return {"metadata": metadata, "data": {"v": version}}


def page(version, *items):
    return {"metadata": {"resourceVersion": version}, "items": items}


async def test_what_exists_comes_first_and_then_each_change(client, namespace):
    await client.create(CONFIG_MAPS, config_map("old", namespace, v="1"))
    informer, changes = following(client, namespace)
    await informer.sync()
    assert changes == [("old", {"v": "1"})]
    large = "x" * 900_000  # spans many reads
    await client.create(CONFIG_MAPS, config_map("new", namespace, v=large))
    async with running(informer.run()):
        await client.patch(CONFIG_MAPS, Key(namespace, "old"), {"data": {"v": "2"}})
        await client.delete(CONFIG_MAPS, Key(namespace, "new"))
        await eventually(lambda: len(changes) == 4)
    assert changes[1:] == [("new", {"v": large}), ("old", {"v": "2"}), ("new", None)]


async def test_an_api_server_restart_loses_and_repeats_nothing(client, plane, namespace):
    for name in "kept", "deleted":
        await client.create(CONFIG_MAPS, config_map(name, namespace))
    informer, changes = following(client, namespace)
    async with running(informer.run()):
        await eventually(lambda: informer.current)
        plane.stop("kube-apiserver")
        try:
            await eventually(lambda: not informer.current)
        finally:
            await asyncio.to_thread(plane.start_api_server)
        await client.create(CONFIG_MAPS, config_map("added", namespace))
        await client.delete(CONFIG_MAPS, Key(namespace, "deleted"))
        await eventually(lambda: len(changes) >= 4 and informer.current)
    assert changes == [("deleted", {}), ("kept", {}), ("added", {}), ("deleted", None)]


async def test_a_connection_that_died_in_silence_is_replaced(client, plane, namespace):
    async with Relay(plane.port) as relay:
        connection = replace(find_connection(plane.kubeconfig), server=relay.url)
        async with connect(connection, timeout=1) as distant:
            informer, changes = following(distant, namespace, watch_seconds=1)
            async with running(informer.run()):
                await eventually(lambda: informer.current)
                relay.cut = True
                await client.create(CONFIG_MAPS, config_map("missed", namespace))
                await eventually(lambda: not informer.current)
                assert changes == []
                relay.cut = False
                assert await eventually(lambda: changes) == [("missed", {})]


@pytest.mark.parametrize("how", ["event", "status", "version ahead"])
async def test_a_relist_reports_exactly_what_differs(how):
    ahead = {"causes": [{"reason": "ResourceVersionTooLarge"}]}
    expiry = {
        "event": watch_body(("ERROR", {"code": 410, "reason": "Expired"})),
        "status": refusal(410),
        "version ahead": refusal(504, details=ahead),
    }[how]
    before = page("4", item("same", "1"), item("edit", "2"), item("gone", "3"), item("twin", "4"))
    after = page(
        "9", item("same", "1"), item("edit", "5"), item("twin", "6", "w"), item("new", "7")
    )
    async with scripted(before, expiry, after) as (client, requests):
        informer, changes = following(client)
        async with running(informer.run()):
            await eventually(lambda: len(requests) == 4)
    assert changes[4:] == [
        ("edit", {"v": "5"}),
        ("twin", None),
        ("twin", {"v": "6"}),
        ("new", {"v": "7"}),
        ("gone", None),
    ]
    assert requests[3].query["resourceVersion"] == "9"


async def test_the_next_watch_starts_from_the_last_bookmark():
    bookmark = ("BOOKMARK", {"metadata": {"resourceVersion": "70"}})
    answers = page("1"), watch_body(("ADDED", item("a", "2")), bookmark)
    async with scripted(*answers) as (client, requests):
        informer, changes = following(client)
        async with running(informer.run()):
            await eventually(lambda: len(requests) == 3)
    assert changes == [("a", {"v": "2"})]
    assert [request.query["resourceVersion"] for request in requests[1:]] == ["1", "70"]


@pytest.mark.parametrize("junk", ["<html>\n", '{"type": "ADDED", "object": {}}\n'])
async def test_a_watch_that_talks_nonsense_is_followed_by_a_list(junk):
    answers = page("1"), web.Response(text=junk), page("2", item("a", "2"))
    async with scripted(*answers) as (client, _):
        informer, changes = following(client)
        async with running(informer.run()):
            assert await eventually(lambda: changes, seconds=5) == [("a", {"v": "2"})]


async def test_a_callback_that_fails_on_one_object_still_gets_the_rest(caplog):
    sizes = []
    async with scripted(page("2", {"metadata": {"name": "bad"}}, item("good", "2"))) as (client, _):
        await Informer(client, CONFIG_MAPS, lambda _, obj: sizes.append(len(obj["data"]))).sync()
    assert sizes == [1]
    assert [record.object for record in caplog.records] == ["bad"]


async def test_missing_rights_show_at_start_up():
    async with scripted(refusal(403)) as (client, _):
        with pytest.raises(Forbidden):
            await following(client)[0].sync()
