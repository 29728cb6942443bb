"""The filters on PersistentVolumeClaims that depend on other pods."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from apportion._capacity import NodeTable
from apportion._capacity.arrays import Mask
from apportion._capacity.masks import NodeMasks
from apportion._model.pods import Claim
from apportion._model.selectors import NodeClaim

# Live, a claim is read anew as it is bound and as nodes come and go, so its key must identify it.
_Identity = str | Claim


class ClaimIndex:
    """Which claims the pods on each node use. The caller records the inverse of each change."""

    def __init__(self) -> None:
        self._users: dict[_Identity, Counter[str]] = {}  # pods by node
        self._attached: dict[str, Counter[str]] = {}  # by driver, volumes by node
        self._choosing: dict[_Identity, Claim] = {}  # those in use that take an existing volume
        self._reach: dict[Claim, Mask] = {}  # candidates x nodes
        self._masks: NodeMasks | None = None  # what `_reach` was made from

    def add(self, claims: Sequence[Claim], node: str, count: int) -> None:
        for claim in claims:
            users = self._users.setdefault(identity := claim.key or claim, Counter())
            before = users.pop(node, 0)
            if after := before + count:
                users[node] = after
            if claim.limits:
                volumes = bool(after) - bool(before) if claim.key else count
                self._attached.setdefault(claim.driver, Counter())[node] += volumes
            if not users:
                del self._users[identity]
                self._choosing.pop(identity, None)
            elif claim.candidates:
                self._choosing[identity] = claim

    def rejections(
        self, table: NodeTable, claims: Sequence[Claim]
    ) -> Iterator[tuple[str, str, Mask]]:
        """Each filter that a pod with these claims meets, its subject, and the nodes that fail."""
        for claim in claims:
            users, name = self._users.get(claim.key), claim.key.partition("/")[2]
            if users and claim.single_pod:
                yield "claim-in-use", name, np.ones(len(table), np.bool_)
            elif users and claim.topology_keys is not None:
                yield "volume", "", ~_beside(table, min(users), claim.topology_keys)
        for driver in sorted({claim.driver for claim in claims if claim.limits}):
            own = [claim for claim in claims if claim.limits and claim.driver == driver]
            yield "volume-limit", driver, table.column(self._at_limit(driver, own)) > 0
        if choosing := [claim for claim in claims if claim.candidates]:
            yield "no-free-volume", "", ~self._with_volumes(table, choosing)

    def _at_limit(self, driver: str, claims: Sequence[Claim]) -> dict[str, int]:
        attached = self._attached.get(driver, Counter())
        present = Counter(node for each in claims for node in self._users.get(each.key, ()))
        return {
            node: 1
            for node, limit in claims[0].limits.items()
            if (new := len(claims) - present.get(node, 0)) and attached.get(node, 0) + new > limit
        }

    def _with_volumes(self, table: NodeTable, claims: Sequence[Claim]) -> Mask:
        """The nodes where each of the claims finds a volume of its own."""
        taken, allowed = self._taken(table), np.ones(len(table), np.bool_)
        earlier: list[set[str]] = []
        for claim in sorted(claims, key=_fewest_candidates):
            names, reach = [name for name, _ in claim.candidates], self._reach_of(table, claim)
            if claim.key and (
                own := [n for n, name in enumerate(names) if taken.get(name) == claim.key]
            ):
                allowed &= reach[own[0]]
                continue
            free = reach[np.array([name not in taken for name in names])].sum(axis=0)
            allowed &= free > sum(each.issubset(names) for each in earlier)
            earlier.append(set(names))
        return allowed

    def _taken(self, table: NodeTable) -> dict[str, str]:
        """By volume, the key of its claim. Each takes the smallest that its node can reach."""
        taken: dict[str, str] = {}
        for claim in sorted(self._choosing.values(), key=_fewest_candidates):
            users, reach = self._users[claim.key or claim], self._reach_of(table, claim)
            for node in [min(users)] if claim.key else sorted(users.elements()):
                row = table.row(node)
                within = np.flatnonzero(reach[:, row.index]).tolist() if row else []
                names = (claim.candidates[index][0] for index in within)
                if name := next((each for each in names if each not in taken), None):
                    taken[name] = claim.key
        return taken

    def _reach_of(self, table: NodeTable, claim: Claim) -> Mask:
        if self._masks is not table.masks:
            self._masks, self._reach = table.masks, {}
        if claim not in self._reach:
            each = (NodeClaim(volumes=(terms,)) for _, terms in claim.candidates)
            self._reach[claim] = np.array(list(map(table.masks.mountable, each)))
        return self._reach[claim]


def share_anything(claims: Sequence[Claim], others: Sequence[Claim]) -> bool:
    """Whether the pods of some claims can keep those of the others from a node."""
    return any(
        (one.key or one) == (other.key or other)
        or (one.limits and one.driver == other.driver)
        or (one.candidates and other.candidates)
        for one in claims
        for other in others
    )


def _fewest_candidates(claim: Claim) -> tuple[int, str, str]:
    return len(claim.candidates), claim.key, claim.candidates[0][0]


def _beside(table: NodeTable, node: str, keys: Sequence[str]) -> Mask:
    """The nodes with one node's values of some labels. With no labels, that node alone."""
    row = table.row(node)
    if not (row and row.node and keys):
        return table.column({node: 1}) > 0
    labels = row.node.labels
    same: Mask = np.logical_and.reduce([table.masks.label(k).among([labels.get(k)]) for k in keys])
    return same
