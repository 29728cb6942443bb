"""Judging other schedulers' decisions, without writing anything.

Each is compared with what the engine would do in the state just before it. That trial is undone,
and the real outcome is adopted, so one difference does not cause more.
"""

import asyncio
import logging
import time
from typing import NoReturn

from apportion._controller.cache.sync import EngineSync
from apportion._controller.cache.waiting_pods import why_unbindable
from apportion._controller.metrics import Metrics
from apportion._controller.unsupported import warn_of_unsupported
from apportion._engine import Admitted, Decision, Evicted
from apportion._files.schema import Raw
from apportion._kube.client import KubeClient
from apportion._kube.tasks import first_of, run_in_slices, until
from apportion._manifests import karmada, kinds
from apportion._manifests.conditions import condition, is_condition_true, status_of
from apportion._manifests.kueue.workloads import read_workload
from apportion._manifests.objects import Object, Ref
from apportion._model.clusters import ScheduleResult
from apportion._model.errors import InputError
from apportion._model.workloads import Admission

log = logging.getLogger(__name__)

AGREED, DIFFERED, NOT_COMPARED = VERDICTS = ("agreed", "differed", "not_compared")
_DECISIONS = {"admit": ("admission", "eviction"), "place": ("placement",), "pack": ("pod",)}
_QUEUE_STOPS = ("ClusterQueueStopped", "LocalQueueStopped")
_ENGINES_EVICTIONS = ("Preempted", "Deactivated", "AdmissionCheck", *_QUEUE_STOPS)
_UNSEEN = (NOT_COMPARED, "the state just before it was not seen")

Verdict = tuple[str, str]  # and what to say about it


class DryRun:
    def __init__(self, client: KubeClient, sync: EngineSync, metrics: Metrics) -> None:
        self.stages = sync.watched.stages
        self._sync, self._engine, self._hub = sync, sync.engine, sync.engine.hub
        self._metrics = metrics
        self._counts = dict.fromkeys(VERDICTS, 0)
        # Changes wait their turn, since judging one may take many pauses.
        self._watched: asyncio.Queue[tuple[Ref, Raw | None, bool]] = asyncio.Queue()
        self._informers = sync.watched.informers(client, self._on_watched)
        self._changes: list[tuple[Object | None, Object | None]] = []
        sync.store.on_change = lambda old, new: self._changes.append((old, new))
        self._has_begun = False
        for decision in (each for stage in self.stages for each in _DECISIONS[stage]):
            for verdict in VERDICTS:
                metrics.verdicts.labels(decision, verdict)

    @property
    def is_ready(self) -> bool:
        return self._has_begun and self._is_current()

    async def run(self) -> None:
        try:
            await first_of(self._follow(), *(each.run() for each in self._informers))
        finally:
            log.info("the dry run has ended", extra=self._counts)

    def _is_current(self) -> bool:
        return all(each.current for each in self._informers)

    def _on_watched(self, ref: Ref, raw: Raw | None) -> None:
        self._watched.put_nowait((ref, raw, self._is_current()))

    async def _follow(self) -> NoReturn:
        await until(self._is_current)
        for _ in range(self._watched.qsize()):
            await self._take_change()
        await self._sync_engine()
        warn_of_unsupported(self._sync)
        self._has_begun = True
        log.info("watching, and writing nothing", extra={"stages": ",".join(self.stages)})
        while True:
            await self._take_change()
            if self._watched.empty():
                await self._sync_engine()

    async def _take_change(self) -> None:
        await asyncio.sleep(0)
        ref, raw, is_current = await self._watched.get()
        try:
            self._sync.store.watched(ref, raw)
            for old, new in self._changes:
                if new and self._has_begun and (decision := self._decision_in(old, new)):
                    verdict = await self._judge(decision, old, new) if old and is_current else None
                    self._count(decision, new, *(verdict or _UNSEEN))
        except Exception:  # One object must not stop the others.
            log.exception("cannot judge a change", extra={"object": "/".join(ref[1:])})
        while self._changes:
            self._sync.changed(*self._changes.pop(0))

    async def _sync_engine(self) -> None:
        await self._sync.sync(lambda: True)
        self._engine.take_decisions()

    async def _settle(self) -> list[Decision]:
        await run_in_slices(self._engine.steps(int(time.time())))
        return self._engine.take_decisions()

    def _decision_in(self, old: Object | None, new: Object) -> str:
        kind = new.group_kind
        if kind == kinds.WORKLOAD and "admission" in status_of(new):
            if not (old and "admission" in status_of(old)):
                return "admission"
            is_new = is_condition_true(new, "Evicted") and not is_condition_true(old, "Evicted")
            return "eviction" if is_new else ""
        if kind in kinds.BINDINGS:
            return "placement" if _clusters_of(old) != _clusters_of(new) else ""
        if kind == kinds.POD and "pack" in self.stages and old:
            return "pod" if _node_of(new) and not _node_of(old) else ""
        return ""

    async def _judge(self, decision: str, old: Object, new: Object) -> Verdict:
        await self._sync_engine()
        try:
            with self._engine.transaction():
                if decision == "placement":
                    return self._judge_placement(old, new)
                if decision == "pod":
                    return self._judge_pod(new)
                if decision == "admission":
                    return await self._judge_admission(new)
                return await self._judge_eviction(new)
        except InputError as error:
            return NOT_COMPARED, str(error)

    async def _judge_admission(self, new: Object) -> Verdict:
        env = self._sync.config.env
        workload = read_workload(new, env)
        if workload is None or workload.admission is None or new.key not in self._hub.units:
            return _UNSEEN
        decisions = await self._settle()
        ours = (d.admission for d in decisions if isinstance(d, Admitted) and d.workload == new.key)
        theirs = _outline(workload.admission)
        if (admission := next(ours, None)) is None:
            verdict = (
                f"it got {theirs}; apportion would have it wait: {self._hub.admitter.why(new.key)}"
            )
        elif _outline(admission) != theirs:
            verdict = f"it got {theirs}; apportion would give it {_outline(admission)}"
        else:
            return AGREED, ""
        if env.warnings:
            return NOT_COMPARED, str(env.warnings[0])
        return DIFFERED, verdict

    async def _judge_eviction(self, new: Object) -> Verdict:
        reason = condition(new, "Evicted").get("reason", "")
        if reason not in _ENGINES_EVICTIONS:
            return NOT_COMPARED, f"{reason} is no scheduling decision"
        decisions = await self._settle()
        victims = sorted(each.eviction.victim for each in decisions if isinstance(each, Evicted))
        if new.key in victims:
            return AGREED, ""
        instead = ", ".join(victims) or "nothing"
        return DIFFERED, f"it was evicted ({reason}); apportion would evict {instead}"

    def _judge_placement(self, old: Object, new: Object) -> Verdict:
        binding, theirs = karmada.read_binding(old, old.key), karmada.read_binding(new, new.key)
        is_same = binding.replicas == theirs.replicas and binding.placement == theirs.placement
        if not is_same or (ours := self._engine.try_place(binding)) is None:
            return NOT_COMPARED, "its clusters were not changed by scheduling"
        clusters = ours.clusters if isinstance(ours, ScheduleResult) else {}
        if clusters == theirs.previous:
            return AGREED, ""
        if warnings := karmada.warnings_for(old):
            return NOT_COMPARED, str(warnings[0])
        act = f"choose {dict(clusters)}" if isinstance(ours, ScheduleResult) else f"refuse: {ours}"
        return DIFFERED, f"it went to {dict(theirs.previous)}; apportion would {act}"

    def _judge_pod(self, new: Object) -> Verdict:
        """A Pod that names its node accepts no other, so packing it tests that very node."""
        template = self._sync.config.env.templates.read(new, "", new.raw).pod
        if why := why_unbindable(template):
            return NOT_COMPARED, why
        if self._sync.store.get((*kinds.NODE, "", _node_of(new))) is None:
            return _UNSEEN
        packing = self._engine.try_pack(template)
        if packing.unplaced:
            return DIFFERED, f"it went to {_node_of(new)}, where it does not fit: {packing.reason}"
        return AGREED, ""

    def _count(self, decision: str, obj: Object, verdict: str, message: str) -> None:
        self._counts[verdict] += 1
        self._metrics.verdicts.labels(decision, verdict).inc()
        level = logging.WARNING if verdict == DIFFERED else logging.INFO
        details = {"decision": decision, "verdict": verdict, "object": obj.subject}
        log.log(level, message or "apportion would do the same", extra=details)


def _clusters_of(binding: Object | None) -> dict[str, int]:
    clusters = binding.raw["spec"].get("clusters") if binding else None
    return {each["name"]: each.get("replicas", 0) for each in clusters or ()}


def _node_of(pod: Object) -> str:
    return str(pod.raw["spec"].get("nodeName", ""))


def _outline(admission: Admission) -> str:
    sets = sorted((s.pod_set, s.count, sorted(s.flavors.items())) for s in admission.assignments)
    words = (f"{name}: {count} on {dict(flavors)}" for name, count, flavors in sets)
    return f"{admission.cluster_queue} ({'; '.join(words)})"
