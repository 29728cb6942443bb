"""Small random fleets, crowded enough that every filter rejects some nodes."""

from apportion._model.frozen import FrozenMap
from apportion._model.nodes import CORDON, CpuLayout
from apportion._model.packing import Gang, PendingPods
from apportion._model.pods import HostPort
from apportion._model.selectors import (
    HOSTNAME,
    NodeClaim,
    NodeTerm,
    Requirement,
    Selector,
    Taint,
    Toleration,
)
from apportion._model.work import STRATEGIES
from tests.pack.builders import ZONE, node, spread, template, term

NOT_Y = NodeTerm(Selector((Requirement(ZONE, "NotIn", ("y",)),)))
CLAIMS = [
    *[NodeClaim()] * 4,
    NodeClaim(selector=FrozenMap({ZONE: "x"})),
    NodeClaim(affinity=(NOT_Y,), tolerations=(Toleration("gpu", "Exists"),)),
    NodeClaim(volumes=((NOT_Y,),)),
]
PORTS = [HostPort(80), HostPort(80, "UDP"), HostPort(80, address="a"), HostPort(80, address="b")]


def some_node(chance, name, unit=1):
    cpu = chance.choice([2, 4, 8])
    cores = [str(core) for core in range(cpu)]
    layout = CpuLayout(
        FrozenMap(dict.fromkeys(cores, 100)), FrozenMap({c: str(int(c) % 2) for c in cores})
    )
    return node(
        name,
        cpu,
        chance.choice([4, 7, 8, 9]) * unit,
        chance.choice([0, 1, 2, 4]),
        chance.choice([3, 110]),
        chance.choice(["x", "x", "y", "y", "z", None]),
        taints=chance.choice([(), (), (), (), (Taint("gpu"),), (CORDON,)]),
        cpus=chance.choice([None, layout]),
    )


def some_nodes(chance, unit=1, most=7):
    return [some_node(chance, f"n{number}", unit) for number in range(chance.randint(1, most))]


def some_template(chance, unit=1, *, pins=True, related=True):
    def sometimes(make):
        return tuple(make() for _ in range(chance.choice([0, 0, 0, 0, 1, 1, 2]) * related))

    def app_and_key():
        return chance.choice("ab"), chance.choice([HOSTNAME, ZONE])

    def some_spread():
        return spread(
            *app_and_key(),
            max_skew=chance.randint(1, 2),
            min_domains=chance.choice([1, 1, 3]),
            honor_affinity=chance.random() < 0.5,
            honor_taints=chance.random() < 0.5,
        )

    gpu, share = chance.choice(
        [(0, 0), (0, 0), (0, 0), (1, 0), (2, 0), (0, 300), (0, 650), (1, 300)]
    )
    return template(
        chance.choice([0.5, 1, 1.5]),
        chance.choice([0, 1, 1, 2, 8]) * unit,
        gpu,
        share,
        pins and chance.random() < 0.15,
        chance.choice(CLAIMS),
        chance.choice(["a", "b", None]),
        namespace=chance.choice(["default"] * 5 + ["other"]),
        host_ports=sometimes(lambda: chance.choice(PORTS))[:1],
        affinity=sometimes(lambda: term(*app_and_key())) if chance.random() < 0.5 else (),
        anti_affinity=sometimes(lambda: term(*app_and_key())),
        spread=sometimes(some_spread),
    )


def some_gang(chance, unit=1, most_sets=3, **options):
    pod_sets = tuple(
        PendingPods(f"set{number}", chance.randint(1, 4), some_template(chance, unit, **options))
        for number in range(min(chance.choice([1, 1, 1, 2, 3]), most_sets))
    )
    strategy = chance.choice(STRATEGIES)
    return Gang(pod_sets, strategy, chance.choice([0, 0, 1, 2]), chance.random() < 0.3)
