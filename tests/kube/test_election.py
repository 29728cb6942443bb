import asyncio
import sys
import time
from contextlib import AsyncExitStack

import pytest
from msgspec.structs import replace

from apportion._kube.client import Selection, connect
from apportion._kube.election import Election, LeadershipLost, Timing
from apportion._kube.errors import Forbidden, WritesClosed
from apportion._kube.kubeconfig import find_connection
from apportion._kube.resources import CONFIG_MAPS, LEASES, Key
from tests.kube.faults import Relay, config_map, eventually, running

pytestmark = pytest.mark.server

QUICK = Timing(lease=3, renew_deadline=2, period=0.3)
LEADER = """
import asyncio, pathlib, sys
from apportion._kube.client import connect
from apportion._kube.election import Election
from apportion._kube.kubeconfig import find_connection
from apportion._kube.resources import Key

async def work():
    print("leading", flush=True)
    await asyncio.sleep(120)

async def main():
    async with connect(find_connection(pathlib.Path(sys.argv[1]))) as client:
        await Election(client, Key(sys.argv[2], "lease")).lead(work)

asyncio.run(main())
"""


async def forever():
    await asyncio.Event().wait()


@pytest.fixture
def lease(namespace):
    return Key(namespace, "lease")


@pytest.fixture
async def other(plane):
    async with connect(find_connection(plane.kubeconfig)) as connected:
        yield connected


async def test_only_the_leader_writes_and_it_hands_over_as_it_stops(client, other, lease):
    first = Election(client, lease, timing=QUICK)
    second = Election(other, lease, timing=QUICK, identity="second")
    async with running(first.lead(forever)) as leading:
        await eventually(lambda: first.leading)
        async with running(second.lead(forever)):
            await asyncio.sleep(QUICK.lease + 1)
            await client.create(CONFIG_MAPS, config_map("a", lease.namespace))
            with pytest.raises(WritesClosed):
                await other.create(CONFIG_MAPS, config_map("b", lease.namespace))
            leading.cancel()
            await asyncio.wait([leading])
            assert client.gate.reasons
            assert (await client.get(LEASES, lease))["spec"]["holderIdentity"] in ("", "second")
            await eventually(lambda: second.leading)
            spec = (await client.get(LEASES, lease))["spec"]
    assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("second", 1)


async def test_of_many_that_start_together_one_leads(client, lease):
    elections = [Election(client.independent(), lease) for _ in range(5)]
    async with AsyncExitStack() as stack:
        for election in elections:
            await stack.enter_async_context(running(election.lead(forever)))
        await eventually(lambda: sum(client.transport.answers.values()) >= 10)
        await eventually(lambda: any(election.leading for election in elections))
        assert sum(election.leading for election in elections) == 1


async def test_a_standby_leads_within_20_seconds_of_a_kill(client, plane, lease):
    command = sys.executable, "-c", LEADER, plane.kubeconfig, lease.namespace
    leader = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    standby = Election(client, lease)
    try:
        assert await asyncio.wait_for(leader.stdout.readline(), 60) == b"leading\n"
    finally:
        leader.kill()
        await leader.wait()
    killed = time.monotonic()
    async with running(standby.lead(forever)):
        await eventually(lambda: standby.leading, seconds=20)
    assert time.monotonic() - killed > Timing().renew_deadline


async def test_a_leader_that_is_cut_off_stops_before_the_standby_starts(other, plane, lease):
    async with Relay(plane.port) as relay:
        connection = replace(find_connection(plane.kubeconfig), server=relay.url)
        async with connect(connection) as distant:
            first = Election(distant, lease, timing=QUICK)
            stopped = asyncio.Event()

            async def work():
                try:
                    await forever()
                finally:
                    stopped.set()

            async def state_of_the_first():
                return stopped.is_set(), bool(distant.gate.reasons)

            async with running(first.lead(work)) as leading:
                await eventually(lambda: first.leading)
                relay.cut = True
                second = Election(other, lease, timing=QUICK)
                assert await second.lead(state_of_the_first) == (True, True)
                with pytest.raises(LeadershipLost):
                    await leading


async def test_a_leader_that_was_paused_cannot_write_on_waking(client, lease):
    async def work():
        time.sleep(QUICK.renew_deadline)
        await client.create(CONFIG_MAPS, config_map("late", lease.namespace))

    with pytest.raises(LeadershipLost, match="no renewal was in time"):
        await Election(client, lease, timing=QUICK).lead(work)
    assert (await client.list_all(CONFIG_MAPS, Selection(lease.namespace))).objects == []


async def test_a_leader_survives_an_edit_of_its_lease_but_not_a_new_holder(client, other, lease):
    election = Election(client, lease, timing=QUICK)
    async with running(election.lead(forever)) as leading:
        await eventually(lambda: election.leading)
        await other.patch(LEASES, lease, {"metadata": {"labels": {"a": "b"}}})
        await eventually(lambda: client.transport.answers["PUT", 200] > 2)
        await other.patch(LEASES, lease, {"spec": {"holderIdentity": "usurper"}})
        with pytest.raises(LeadershipLost, match="held by usurper"):
            await leading
    assert (await other.get(LEASES, lease))["spec"]["holderIdentity"] == "usurper"


async def test_no_right_to_the_lease_is_an_error_and_not_a_wait(plane, lease):
    async with connect(find_connection(plane.kubeconfig_for(lease.namespace, "nobody"))) as client:
        with pytest.raises(Forbidden):
            await Election(client, lease).lead(forever)
