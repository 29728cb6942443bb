"""Giving parts their nodes, and taking them back."""

from collections.abc import Callable

from msgspec.structs import replace

from apportion._engine import pending_pods
from apportion._engine.decisions import Packed
from apportion._engine.scheduling_queue import Want
from apportion._engine.state import Part, State
from apportion._model.outcome import scoped
from apportion._model.packing import Gang, Packing, PendingPods
from apportion._model.reasons import Reason
from apportion._pack import in_cluster

_NOTHING = Packing()


class Seating:
    def __init__(self, state: State) -> None:
        self._state = state
        self.before_packing: Callable[[Part, Gang], None] | None = None

    def applies_to(self, part: Part) -> bool:
        """Propagated work takes nodes even without the pack stage, or estimates would not fall."""
        options = self._state.options
        if not part.site.knows_nodes:
            return False
        is_ours = part.workload is not None and part.workload.managed
        # Atomic admission holds room for another scheduler, but only for work that it starts.
        if not (part.task.work.packs or (options.atomic and is_ours)):
            return False
        if part.site is part.task.home and self._state.is_propagated(part.task):
            return False
        return options.runs("pack") or (part.site is not part.task.home and not options.isolated)

    def waives_strategy(self, part: Part) -> bool:
        """Pods that are admitted one by one cannot be dealt over a number of nodes."""
        work = part.task.work
        if (work.strategy or self._state.options.strategy) not in ("fill", "each"):
            return False
        if part.site is part.task.home:
            return len(work.workloads) > 1
        return part.workload is not None and part.key != scoped(part.site.name, work.key)

    def gang(self, part: Part, pods: tuple[PendingPods, ...], *, whole: bool) -> Gang:
        work = part.task.work
        strategy = work.strategy or self._state.options.strategy
        if self.waives_strategy(part):
            return Gang(pods, "auto")
        partial = work.elastic and strategy is None and not whole
        return Gang(pods, strategy, work.limit, partial)

    def pack(self, part: Part, *, whole: bool = False) -> Reason | None:
        """Seat the pods that neither run nor have a seat. The reason if some are left."""
        if not self.applies_to(part):
            return None
        state, packer = self._state, part.site.packer
        wanted = pending_pods.of_part(part)
        running = packer.running(part.key)
        if running and any(running.get(each.pod_set, 0) > each.count for each in wanted):
            # Pods were bound in place of its seats, or it shrank.
            self.unseat(part)
            running = packer.running(part.key)
        earlier = part.packing or _NOTHING
        pods = pending_pods.missing(wanted, running)
        if not pods:
            state.journal.assign(part, "packing", replace(earlier, unplaced=0, reason=None))
            return None
        gang = self.gang(part, pods, whole=whole)
        if self.before_packing:
            self.before_packing(part, gang)
        packing = packer.pack(part.key, gang)
        if packing.reason and part.site is not part.task.home:
            packing = replace(packing, reason=in_cluster(packing.reason, part.site.name))
        if packing.reservations:
            state.backlog.pods_arrived()
        if "pack" in state.options.stages:
            state.report(Packed(part.task.work.key, part.site.name, part.key, packing))
        if earlier.reservations:
            packing = replace(packing, reservations=earlier.reservations + packing.reservations)
        state.journal.assign(part, "packing", packing)
        return packing.reason

    def want(self, part: Part) -> Want:
        """What a part that failed to pack is waiting for."""
        running = part.site.packer.running(part.key)
        pods = pending_pods.missing(pending_pods.of_part(part), running)
        neighbours = any(each.template.affinity or each.template.spread for each in pods)
        # Strategies count the pods that already run, so work that has some is like no other.
        gang = self.gang(part, pods, whole=False)
        least = tuple(
            (each.template.requirements, 1 if gang.partial else each.count) for each in pods
        )
        if gang.partial and len(pods) > 1:
            least = ()  # room for any one of them will do
        return Want((gang, part.key if running else ""), neighbours, part.site.name, least)

    def unseat(self, part: Part) -> None:
        """Take back the seats that were planned. Bound pods stay."""
        if part.packing and part.packing.reservations:
            part.site.packer.unreserve(part.key)
            self._state.backlog.wake()
        self._state.journal.assign(part, "packing", None)

    def clear(self, part: Part) -> None:
        """Free all of a part's room, that of its bound pods too."""
        part.site.packer.release(part.key)
        self._state.journal.assign(part, "packing", None)
        self._state.backlog.discard(part)
