"""Defrags of random clusters, replayed in a plain model and compared with a search of all moves."""

import random
from itertools import product

import pytest

import apportion
from harness.evictions import PlainCluster, random_running_cluster
from tests import builders as b
from tests.upkeep.builders import owned

GPUS, CPUS = 8, 16


def free_nodes(cluster):
    return {name for name in cluster.nodes if not cluster.work_on(name)}


def replayed(objects, document):
    cluster = PlainCluster(objects)
    for move in document["moves"]:
        cluster.move(move["pod"], move["from"], move["to"])
        assert not cluster.doomed()
    assert len({move["pod"] for move in document["moves"]}) == len(document["moves"])
    return cluster


@pytest.mark.parametrize("seed", range(60))
def test_each_move_fits_and_the_nodes_end_up_free(seed):
    objects = random_running_cluster(seed)
    wanted = len(free_nodes(PlainCluster(objects))) + 1 + seed % 3
    document = apportion.defrag(objects, free_nodes=wanted).to_dict()
    if not document["met"]:
        assert document["moves"] == document["steps"] == []
        if not (wanted := document["nearest"]["reached"]):
            return
        document = apportion.defrag(objects, free_nodes=wanted).to_dict()
    assert document["met"] and document["bound"] <= len(document["moves"])
    assert len(document["freed"]) == wanted
    assert free_nodes(replayed(objects, document)) >= set(document["freed"])
    shuffled = random.Random(seed).sample(objects, len(objects))
    assert apportion.defrag(shuffled, free_nodes=wanted).to_dict() == document


def tiny_cluster(seed):
    """Four nodes, and Pods as (node, GPUs, CPUs, whether it has an owner)."""
    draw, pods = random.Random(seed), []
    for _ in range(9):
        pod = (
            draw.randrange(4),
            draw.choice([1, 2, 3, 4, 5]),
            draw.randint(1, 8),
            draw.random() < 0.9,
        )
        if has_room(pods, [each[0] for each in pods], pod[0], pod):
            pods.append(pod)
    objects = [b.node(f"n{n}", GPUS, cpu=CPUS) for n in range(4)]
    for number, (node, gpus, cpu, has_owner) in enumerate(pods):
        objects += owned(f"w{number}", f"n{node}", gpus=gpus, cpu=cpu)[not has_owner :]
        if not has_owner:
            del objects[-1]["metadata"]["ownerReferences"]
    return pods, objects


def has_room(pods, places, node, new):
    there = [new, *(pod for pod, at in zip(pods, places, strict=True) if at == node)]
    return sum(pod[1] for pod in there) <= GPUS and sum(pod[2] for pod in there) <= CPUS


def fewest_moves(pods, is_goal):
    """Breadth first over all orders of moves, each Pod moving at most once. None if none do."""
    states = {tuple(pod[0] for pod in pods)}
    for count in range(len(pods) + 1):
        if any(map(is_goal, states)):
            return count
        states = {
            (*places[:at], node, *places[at + 1 :])
            for places, (at, pod), node in product(states, enumerate(pods), range(4))
            if pod[3] and node != places[at] == pod[0] and has_room(pods, places, node, pod)
        }
    return None


def check_against(fewest, document):
    assert (len(document["moves"]) if document["met"] else None) == fewest
    assert fewest is None or (document["bound"] <= fewest and not document["impossible"])


@pytest.mark.parametrize("seed", range(40))
def test_no_order_of_moves_frees_the_nodes_with_fewer(seed):
    pods, objects = tiny_cluster(seed)
    wanted = 1 + (seed % 4 == 0)
    fewest = fewest_moves(pods, lambda places: len(set(places)) <= 4 - wanted)
    check_against(fewest, apportion.defrag(objects, free_nodes=wanted).to_dict())


@pytest.mark.parametrize("seed", range(40, 70))
def test_no_order_of_moves_starts_the_job_with_fewer(seed):
    pods, objects = tiny_cluster(seed)
    gpus = 6 + seed % 3
    wanted = None, gpus, 0
    fewest = fewest_moves(pods, lambda at: any(has_room(pods, at, n, wanted) for n in range(4)))
    check_against(fewest, apportion.defrag([*objects, b.job("big", gpus)], for_="big").to_dict())
