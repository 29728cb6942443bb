"""The fewest replicas to move between member clusters so that each is about as full as the rest."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from math import ceil, inf

from msgspec import Struct
from msgspec.structs import replace

from apportion._engine import Engine, WorkView
from apportion._model.frozen import EMPTY
from apportion._upkeep.defrag.problem import amounts_of
from apportion._upkeep.defrag.program import LinearProgram

_BRANCHES = 500
_ROUNDING = 1e-6


class MemberUse(Struct, frozen=True):
    """GPUs are in thousandths."""

    used: Mapping[str, int]
    has: Mapping[str, int]


class ReplicaMove(Struct, frozen=True):
    work: str
    source: str
    target: str
    replicas: int


class Balance(Struct, frozen=True):
    moves: list[ReplicaMove]
    bound: int  # no fewer replicas leave the members as even
    uneven: list[str]  # the members that one more replica would have brought nearer to the mean
    before: dict[str, float]  # the used fraction of each member
    after: dict[str, float]


class _Replicas(Struct):
    """Replicas of one size, which may go to the same members."""

    size: Mapping[str, int]
    room: dict[str, int]  # by member that may take them
    present: defaultdict[str, Counter[str]]  # by member, then by work


def balance(
    engine: Engine,
    movable: Iterable[WorkView],
    members: Mapping[str, MemberUse],
    resource: str,
    within: float,
    most: int | None,
    refused: Collection[tuple[str, str]],
) -> Balance:
    """First the least distance from the mean beyond `within`, and then the fewest replicas.

    `refused` has pairs of work and member that are known not to go together.
    """
    groups = _grouped(engine, movable, members, resource, refused)
    before = {name: use.used.get(resource, 0) / use.has[resource] for name, use in members.items()}
    used, has = (
        sum(getattr(u, part).get(resource, 0) for u in members.values()) for part in ("used", "has")
    )
    mean = used / has if has else 0
    first = _Model(groups, members, resource, mean, within, most, None).program.solve(_BRANCHES)
    model = _Model(
        groups, members, resource, mean, within, most, first.cost + _ROUNDING if first else 0
    )
    moves, bound = [], 0
    if first and (solution := model.program.solve(_BRANCHES) or first):
        bound = ceil(solution.bound - _ROUNDING) if solution is not first else 0
        for group, changes in zip(groups, model.changes, strict=True):
            net = {name: solution.count(a) - solution.count(r) for name, (a, r) in changes.items()}
            moves += [(move, group.size[resource]) for move in _moves(group, net)]
    after = dict(before)
    for move, size in moves:
        after[move.source] -= move.replicas * size / members[move.source].has[resource]
        after[move.target] += move.replicas * size / members[move.target].has[resource]
    smallest = min((group.size[resource] for group in groups), default=0)
    uneven = [
        name
        for name, use in members.items()
        if abs(after[name] - mean)
        > max(within, smallest / use.has[resource] - 2 * _ROUNDING) + _ROUNDING
    ]
    return Balance([move for move, _ in moves], bound, uneven, before, after)


def _grouped(
    engine: Engine,
    movable: Iterable[WorkView],
    members: Collection[str],
    resource: str,
    refused: Collection[tuple[str, str]],
) -> list[_Replicas]:
    groups: dict[object, _Replicas] = {}
    rooms: dict[object, dict[str, int]] = {}
    for work in movable:
        binding = work.scheduled_binding or work.binding
        assert binding and binding.requirements and work.result
        if resource not in (size := amounts_of(binding.requirements)):
            continue
        as_new = replace(binding, key="", uid="", replicas=1, previous=EMPTY, skip_reason=None)
        as_new = replace(as_new, assumed=EMPTY, observed_affinity=work.result.affinity)
        if as_new not in rooms:
            facts = engine.explain_placement(as_new).clusters
            rooms[as_new] = {f.name: f.available or 0 for f in facts if not f.ruled_out}
        # A member that the placement no longer accepts would lose all its replicas.
        if not rooms[as_new].keys() >= work.result.clusters.keys():
            continue
        room = {
            name: count
            for name, count in sorted(rooms[as_new].items())
            if name in members and (work.key, name) not in refused
        }
        key = binding.requirements, tuple(room.items())
        group = groups.setdefault(key, _Replicas(size, room, defaultdict(Counter)))
        for name, count in work.result.clusters.items():
            group.present[name][work.key] = count
    return list(groups.values())


class _Model:
    """With no `distance`, that is made least. Otherwise it is a limit, and the moves are."""

    def __init__(
        self,
        groups: Sequence[_Replicas],
        members: Mapping[str, MemberUse],
        resource: str,
        mean: float,
        within: float,
        most: int | None,
        distance: float | None,
    ) -> None:
        self.program = program = LinearProgram()
        # For each group and member, the variables that count the added and the removed.
        self.changes: list[dict[str, tuple[int, int]]] = []
        for group in groups:
            changes = {
                name: (
                    program.variable(group.room.get(name, 0), distance is not None),
                    program.variable(group.present[name].total()),
                )
                for name in members
                if name in group.room or group.present[name]
            }
            terms = [term for a, r in changes.values() for term in ((a, 1), (r, -1))]
            program.require(terms, least=0, most=0)
            self.changes.append(changes)
        if most is not None:
            program.require(((a, 1) for c in self.changes for a, _ in c.values()), most=most)
        beyond = []
        for name, use in members.items():
            own = [
                (g.size, c[name]) for g, c in zip(groups, self.changes, strict=True) if name in c
            ]
            for each, has in use.has.items():  # removed replicas stop only as the added ones start
                added = ((pair[0], size.get(each, 0) / has) for size, pair in own)
                program.require(added, most=max(1 - use.used.get(each, 0) / has, 0))
            # In amounts, so that a small member does not count for more than a large one.
            weight = use.has[resource] / max(each.has[resource] for each in members.values())
            excess = program.variable(inf, weight * (distance is None), integer=False)
            beyond.append((excess, weight))
            net = [
                (variable, sign * size[resource] / use.has[resource])
                for size, pair in own
                for variable, sign in zip(pair, (1, -1), strict=True)
            ]
            offset = mean - use.used.get(resource, 0) / use.has[resource]
            program.require([*net, (excess, -1)], most=offset + within)
            program.require([*net, (excess, 1)], least=offset - within)
        if distance is not None:
            program.require(beyond, most=distance)


def _moves(group: _Replicas, net: dict[str, int]) -> Iterator[ReplicaMove]:
    """The work with the most replicas in a member gives first, so that few policies change."""
    wanted = {name: count for name, count in net.items() if count > 0}
    for source, change in net.items():
        for work, present in group.present[source].most_common() if change < 0 else ():
            for target in wanted:
                if count := min(-change, present, wanted[target]):
                    yield ReplicaMove(work, source, target, count)
                    change, present = change + count, present - count
                    wanted[target] -= count
