import random
from collections import Counter

import pytest

from apportion import pack
from apportion._model.frozen import FrozenMap
from apportion._model.nodes import CpuLayout
from tests.pack.builders import gang, node, packer_of, pod, template

FOUR = FrozenMap(dict.fromkeys("0123", 100))
ZONES = FrozenMap({"0": "a", "1": "a", "2": "b", "3": "b"})


@pytest.mark.parametrize(("cpu", "shares"), [(1.15, 115), (0.29, 29), ("0.57", 57), (0.001, 1)])
def test_shares_are_exact_and_never_zero(cpu, shares):
    assert sum(pack.CpuPool(FOUR, 0).plans(cpu=cpu)[0].cores.values()) == shares


def test_cores_that_are_split_beyond_the_cap_stay_usable():
    pool = pack.CpuPool({"0": 50, "1": 50, "2": 100}, 0, max_share=1)
    assert [plan.cores for plan in pool.plans(cpu=0.5)] == [{"0": 50}, {"1": 50}]


def test_plans_keep_to_a_zone_and_then_cross_zones():
    pool = pack.CpuPool(FOUR, 9, {"0": "a", "1": "a", "2": "a", "3": "b"}, {"a": 5, "b": 4})
    assert [(plan.cores, plan.zone) for plan in pool.plans(cpu=2, memory=1)] == [
        ({"0": 100, "1": 100}, "a"),
        ({"2": 100, "3": 100}, ""),
    ]


@pytest.mark.parametrize("seed", range(100))
def test_plans_overcommit_no_core_zone_or_memory(seed):
    chance = random.Random(seed)
    cores = {
        str(n): chance.choice([0, 30, 100, 100, 150, 300]) for n in range(chance.randint(1, 9))
    }
    numa = {core: chance.choice("ab") for core in cores} if seed % 2 else {}
    zones, memory = {zone: chance.randrange(9) for zone in "ab"}, chance.randrange(20)
    shares, each = chance.choice([20, 100, 130, 200, 250]), chance.randrange(3)
    pool = pack.CpuPool(cores, memory, numa, zones, 100, chance.choice([-1, 1, 2]))
    plans, used = pool.plans(cpu=shares / 100, memory=each), Counter()
    for plan in plans:
        assert sum(plan.cores.values()) == shares
        assert not plan.zone or {numa[core] for core in plan.cores} == {plan.zone}
        used.update(plan.cores)
    assert all(used[core] <= cores[core] for core in used)
    assert len(plans) * each <= memory
    assert all(sum(p.zone == zone for p in plans) * each <= zones[zone] for zone in zones)
    assert pool.plans(cpu=shares / 100, memory=each) == plans


def test_reservations_name_the_cores_that_bound_pods_leave():
    pinned = template(2, pinned=True)
    packer = packer_of(
        node("a", 8, cpus=CpuLayout(FOUR, ZONES)),
        node("unpinnable", 64),
        pod("old", "a", pinned, cores=(("0", 100), ("1", 100))),
    )
    (reserved,) = packer.pack("new", gang(1, pinned)).reservations
    assert (reserved.node, reserved.cores, reserved.zone) == ("a", (("2", 100), ("3", 100)), "b")
    refusal = packer.pack("more", gang(1, pinned)).reason
    assert str(refusal) == "0 of 1 pod would fit; of 2 nodes: 2 short of cores to pin"


@pytest.mark.parametrize(
    ("cpu", "memory", "cores", "zone"),
    [
        (1, 2, {"2": 100}, "b"),
        (0.5, 2, {"2": 50}, "b"),
        (2, 4, {"2": 100, "3": 100}, "b"),
        (2, 5, {"0": 100, "1": 100}, "a"),  # its own zone lacks the memory
        (2.5, 2, {"2": 100, "1": 100, "0": 50}, ""),
    ],
)
def test_a_resized_instance_keeps_the_zone_and_cores_that_it_can(cpu, memory, cores, zone):
    pool = pack.CpuPool(FOUR | {"2": 0}, 7, ZONES, {"a": 5, "b": 2})
    plan = pool.realloc({"2": 100}, zone="b", old_memory=2, cpu=cpu, memory=memory)
    assert (plan.cores, plan.zone) == (cores, zone)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"cpu": 5}, pack.InsufficientCapacity, "no cores for 5 CPUs"),
        ({"memory": 10}, pack.InsufficientCapacity, "no memory for 10 bytes"),
        ({"cores": {"7": 100}}, ValueError, "cores: the pool has no core 7"),
        ({"zone": "a"}, ValueError, "zone: not all of its cores"),
        ({"cpu": 0}, ValueError, "cpu: expected a number above zero"),
    ],
)
def test_a_resize_that_cannot_be_made_says_why(change, error, message):
    pool = pack.CpuPool(FOUR | {"2": 0}, 7, ZONES, {"a": 5, "b": 2})
    with pytest.raises(error, match=message):
        pool.realloc(**{"cores": {"2": 100}, "zone": "b", "old_memory": 2, "cpu": 1} | change)
