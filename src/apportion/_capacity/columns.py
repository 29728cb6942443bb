"""NumPy copies of the nodes' free capacity, for questions about many nodes at once."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from apportion._capacity import arrays
from apportion._capacity.arrays import ALL, MOST_PODS, Exact, Floats, Ints, Mask, Rows, divided
from apportion._capacity.node_info import NodeInfo, is_pinned
from apportion._model.devices import extended_resources
from apportion._model.pods import WHOLE_GPU, PodRequirements
from apportion._model.quantities import GPU, PODS


class NodeColumns:
    """One column for each resource, built when first asked for. An overcommitted one reads 0."""

    def __init__(self, rows: list[NodeInfo]) -> None:
        self._rows = rows
        self._free = arrays.FreeColumns(lambda name: [max(r.free.get(name, 0), 0) for r in rows])
        self.free = self._free.column
        self.allocatable = arrays.lru_method(self._read_allocatable, len(rows))
        self._free_shares: Ints = np.zeros((len(rows), 0), np.int64)  # nodes x GPUs, padded with 0
        for row in rows:
            if row.shared:
                self._copy_free_shares(row)

    def update(self, row: NodeInfo) -> None:
        self._free.update(row.index, row.free.get)
        if row.shared or self._free_shares.size:
            self._copy_free_shares(row)

    @cached_property
    def has_gpus(self) -> Mask:
        by_dra = [bool(row.node and row.node.devices and row.node.gpus) for row in self._rows]
        has: Mask = (self.allocatable(GPU) > 0) | np.array(by_dra, np.bool_)
        return has

    @cached_property
    def _names(self) -> Exact:
        return np.array([row.name for row in self._rows], object)

    def fits(self, pod: PodRequirements, rows: Rows) -> Ints:
        """What `NodeInfo.fit` gives for each of these rows."""
        most = np.minimum(self.free(PODS)[rows], MOST_PODS)
        claims = pod.resource_claims
        extended = extended_resources(claims) if claims else ()
        for resource, amount in pod.requests.items():
            if amount and resource != PODS and resource not in extended:
                most = np.minimum(most, divided(self.free(resource)[rows], amount))
        if claims or pod.pinned or pod.gpu_memory or (pod.gpu_share and pod.requests.get(GPU)):
            indices = np.arange(len(self._rows))[rows]
            if claims and self._rows and (name := self._rows[0].device_usage.only_node(claims)):
                most = most * (self._names[rows] == name)
            for at in np.flatnonzero(most).tolist():
                most[at] = self._rows[indices[at]].fit(pod)
        elif pod.gpu_share:
            most = np.minimum(most, self._share_fits(pod.gpu_share, rows))
        return most.astype(np.int64, copy=False)

    def fits_by_resource(self, pod: PodRequirements) -> Iterator[tuple[str, str, Exact]]:
        """Each limit on `fits`: its kind, its resource, and how many pods it alone allows."""
        requests = {name: amount for name, amount in sorted(pod.requests.items()) if amount}
        for resource, amount in (requests | {PODS: 1}).items():
            fits = divided(self.free(resource), amount)
            if pod.resource_claims and resource in extended_resources(pod.resource_claims):
                fits = np.where(self.allocatable(resource) > 0, fits, MOST_PODS)
            yield "resource", resource, fits
        if pod.resource_claims:
            yield from self._fits_by_claims(pod)
        if pod.gpu_memory or (pod.gpu_share and GPU in requests):
            yield "gpu-share", "", arrays.exact([row.share_fit(pod) for row in self._rows])
        elif pod.gpu_share:
            yield "gpu-share", "", self._share_fits(pod.gpu_share, ALL)
        if is_pinned(pod):
            # Cores cost too much to count beyond the first pod that does not fit.
            rows = zip(self._rows, self.fits(pod, ALL).tolist(), strict=True)
            yield "cores", "", arrays.exact([len(row.core_plans(pod, n + 1)) for row, n in rows])

    def usage(self, pod: PodRequirements, rows: Rows) -> tuple[Floats, Floats]:
        """Each node's used fraction and what a pod adds, averaged over what the pod requests."""
        asked = {name: float(n) for name, n in sorted(pod.requests.items()) if n and name != PODS}
        if pod.gpu_share:
            asked[GPU] = asked.get(GPU, 0) + pod.gpu_share / WHOLE_GPU
        usages, rates = [], []
        for resource, amount in (asked or {PODS: 1}).items():
            allocatable = np.maximum(self.allocatable(resource)[rows], 1)
            usages.append(1 - self.unused(resource, rows) / allocatable)
            rates.append(amount / allocatable)
        return np.mean(usages, axis=0), np.mean(rates, axis=0)

    def unused(self, resource: str, rows: Rows) -> Floats:
        """What is free, with the free parts of shared GPUs."""
        free: Floats = self.free(resource)[rows].astype(float)
        return free + self._free_shares[rows].sum(axis=1) / WHOLE_GPU if resource == GPU else free

    def _fits_by_claims(self, pod: PodRequirements) -> Iterator[tuple[str, str, Exact]]:
        """Each node has one limit: where a claim is, which devices it has, or their use."""
        claims, limits = pod.resource_claims, dict[tuple[str, str], Ints]()
        asked = (each for claim in claims for request in claim.spec.requests for each in request)
        classes = " and ".join(sorted({each.device_class for each in asked}))
        for row, fit in zip(self._rows, self.fits(pod, ALL).tolist(), strict=True):
            assert row.node is not None
            if key := next(row.device_usage.unreachable(row.node, claims), ""):
                limit = "claim-elsewhere", key.partition("/")[2]
            elif lacking := row.device_usage.lacking(row.node, claims):
                limit = "no-devices", lacking
            else:
                limit = "devices", classes
            if limit not in limits:
                limits[limit] = np.full(len(self._rows), MOST_PODS, np.int64)
            limits[limit][row.index] = row.claim_fit(pod, fit + 1)
        return ((*limit, fits) for limit, fits in sorted(limits.items()))

    def _share_fits(self, share: int, rows: Rows) -> Exact:
        unused = np.minimum(self.free(GPU)[rows], MOST_PODS) * (WHOLE_GPU // share)
        shares: Exact = unused + (self._free_shares[rows] // share).sum(axis=1)
        return shares

    def _read_allocatable(self, resource: str) -> Floats:
        sizes = [row.node.allocatable.get(resource, 0) for row in self._rows if row.node]
        return np.array(sizes, np.float64)

    def _copy_free_shares(self, row: NodeInfo) -> None:
        shares = row.free_shares()
        padding = self._free_shares.shape[1] - len(shares)
        if padding < 0:
            self._free_shares = np.pad(self._free_shares, ((0, 0), (0, -padding)))
        self._free_shares[row.index] = shares + [0] * padding
