"""A plan for a terminal: a summary, then what waits and why, then what changes."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from msgspec import Struct

from apportion._model.outcome import Outcome, PackingOutcome, WorkloadOutcome, node_name, scoped
from apportion._model.quantities import GPU, format_amount, readable_amount
from apportion._model.text import counted
from apportion._report.cluster_use import ClusterUse, main_resources, out_of
from apportion._report.settled import what_follows
from apportion._report.summary import (
    PlanSummary,
    WaitingGroup,
    in_gpus,
    node_notes,
    undecided_keys,
    waiting_groups,
)
from apportion._report.terminal import Page, listed, with_count
from apportion._report.undecided import undecided_entries, write_undecided
from apportion._report.verdicts import agreement, write_disagreements

T = TypeVar("T")
_ROWS, _CAUSES, _NAMES = 15, 10, 3


class PlanTable(Struct):
    page: Page
    outcome: Outcome
    summary: PlanSummary
    clusters: Sequence[ClusterUse]
    everything: bool

    def text(self) -> str:
        self._write_summary()
        undecided = undecided_entries(self.outcome.undecided)
        write_undecided(self.page, undecided, everything=self.everything)
        disagreements = self.outcome.verdicts.disagreements
        write_disagreements(self.page, disagreements, everything=self.everything)
        self._write_loops()
        self._write_waiting()
        self._write_partial_jobs()
        self._write_evictions()
        self._write_preempted_pods()
        self._write_starts()
        self._write_quota()
        self._write_clusters()
        return str(self.page)

    def _write_summary(self) -> None:
        page, summary = self.page, self.summary
        page.heading("Summary")
        if rows := list(self._stage_rows()):
            page.table(None, rows)
        elif not summary.undecided:
            page.text("Nothing to plan: no work here has a queue, a policy or nodes to run on.")
        if summary.undecided:
            work = counted(summary.undecided, "piece")
            page.text(f"Cannot tell for {work} of work, which these figures count by a best guess.")
        if summary.restarted:
            page.text(
                f"{counted(summary.restarted, 'running workload')} evicted and admitted again."
            )
        if summary.stranded:
            holds = "holds quota but fits" if summary.stranded == 1 else "hold quota but fit"
            page.text(f"{counted(summary.stranded, 'admitted workload')} {holds} nowhere.")
        for note in node_notes(summary):
            page.text(note)
        if line := agreement(summary.verdicts_agreeing, summary.verdicts_differing):
            page.text(line)
        used = {"Kueue": self.outcome.workloads, "Karmada": self.outcome.bindings}
        if modelled := [f"{name} {text}" for name, text in summary.modelled.items() if used[name]]:
            others = listed(summary.other_releases, _NAMES)
            other = f" The input shows {others}, which may decide otherwise." if others else ""
            page.text(f"Modelled on {' and '.join(modelled)}.{other}")
        if summary.default_config:
            where = listed([name or "the hub" for name in summary.default_config], _NAMES)
            scope = "" if summary.default_config == [""] else f" in {where}"
            page.text(f"No Kueue Configuration was given{scope}, so its defaults apply.")
        if summary.skipped:
            kinds = [f"{count:,} {kind}" for kind, count in summary.skipped.items()]
            page.text(f"Skipped as unrelated: {listed(kinds, None if self.everything else 6)}.")

    def _stage_rows(self) -> Iterator[tuple[str, str]]:
        outcome, s = self.outcome, self.summary
        if outcome.workloads:
            already = s.admitted - s.newly_admitted
            rest = {"already admitted": already, "waiting": s.pending, "evicted": s.evicted}
            yield "admit", _figures(f"{counted(s.newly_admitted, 'workload')} admitted", rest)
        if outcome.bindings:
            rest = {"left as they are": s.settled, "with no cluster": s.unschedulable}
            yield "place", _figures(f"{counted(s.placed, 'binding')} placed", rest)
        if outcome.packing:
            rest = {"already running": s.pods_running, "with no node": s.pods_unplaced}
            rest["preempted"] = s.pods_preempted
            yield "pack", _figures(f"{counted(s.pods_packed, 'pod')} packed", rest)

    def _write_loops(self) -> None:
        if loops := self.outcome.loops:
            self.page.heading("Preemption loops")
            self.page.text("Kueue would never settle, so none of this work can be said to run.")
            for loop in self._first(loops, _CAUSES):
                self.page.text(str(loop), 2, lead="- ")
            self._write_rest(loops, _CAUSES, "loop")

    def _write_waiting(self) -> None:
        if groups := waiting_groups(self.outcome):
            self.page.heading("Waiting")
        for cause in self._first(groups, _CAUSES):
            self._write_group(cause)
        self._write_rest(groups, _CAUSES, "cause")

    def _write_group(self, cause: WaitingGroup) -> None:
        page = self.page
        page.text(f"{cause.heading} ({len(cause.work):,})", lead=f"{cause.stage:<7}")
        shown = cause.work if self.everything or len(cause.work) <= _NAMES else cause.work[:1]
        for key, reason in shown:
            page.text(f"{key}: {reason}", 9, lead="- ")
        if rest := [key for key, _ in cause.work[len(shown) :]]:
            page.text(listed(rest, _NAMES - 1), 9, lead="- also ")

    def _write_evictions(self) -> None:
        victims = [e for e in self.outcome.workloads.values() if e.eviction or e.restarted_after]
        if victims:
            shown = self._first(victims, _ROWS)
            rows = [
                (e.workload.key, e.eviction or e.restarted_after, what_follows(e)) for e in shown
            ]
            self.page.heading("Evicted")
            self.page.table(("work", "why", "then"), rows)
            self._write_rest(victims, _ROWS, "eviction")

    def _write_partial_jobs(self) -> None:
        if not (jobs := [each for each in self.outcome.packing.items() if each[1].is_partial]):
            return
        jobs.sort(key=lambda each: -each[1].idle_milli_gpus)
        rows = []
        for key, each in self._first(jobs, _ROWS):
            have = each.running + sum(each.nodes.values())
            rows.append(
                (key, f"{have:,} of {have + each.unplaced:,}", f"{in_gpus(each.idle_milli_gpus):,}")
            )
        self.page.heading("Jobs with only some of their pods")
        self.page.table(("work", "pods", "idle GPUs"), rows, right=(1, 2))
        self._write_rest(jobs, _ROWS, "job")

    def _write_preempted_pods(self) -> None:
        packings = self.outcome.packing.items()
        victims = [(*victim, by) for by, each in packings for victim in each.preempted]
        if victims:
            rows = [
                (key + (" (already stopping)" if pod.terminating else ""), node, by, pod.owner)
                for key, node, pod, by in self._first(victims, _ROWS)
            ]
            self.page.heading("Preempted Pods")
            self.page.table(("pod", "node", "by", "part of"), rows)
            self._write_rest(victims, _ROWS, "Pod")

    def _write_starts(self) -> None:
        outcome = self.outcome
        # What a member admits of propagated work is listed with that work.
        admitted = {
            each.work if each.cluster and each.work in outcome.bindings else key: each
            for key, each in outcome.workloads.items()
            if each.is_new and not each.reason
        }
        keys = admitted.keys() | {key for key, each in outcome.bindings.items() if each.is_new}
        # Work that gets no pod at all is listed as waiting, not here.
        keys -= {key for key, each in outcome.bindings.items() if each.division is None}
        keys -= {key for key, each in outcome.packing.items() if each.unplaced}
        keys |= {key for key, each in outcome.packing.items() if each.adds_pods}
        keys -= undecided_keys(outcome).union(*(loop.keys for loop in outcome.loops))
        if not keys:
            return
        ordered = sorted(keys)
        rows = [
            (key, _queue(outcome.workloads.get(key) or admitted.get(key)), self._where(key))
            for key in self._first(ordered, _ROWS)
        ]
        header = ("work", "queue (flavor)", "where")
        used = [index for index in range(len(header)) if any(row[index] for row in rows)]
        self.page.heading("Starting")
        self.page.table([header[i] for i in used], [[row[i] for i in used] for row in rows])
        self._write_rest(ordered, _ROWS, "start")

    def _where(self, key: str) -> str:
        packing, binding = self.outcome.packing.get(key), self.outcome.bindings.get(key)
        places = reservation_labels(packing) if packing else []
        if binding and binding.division:
            packed = {cluster for cluster, _ in packing.packings} if packing else set()
            clusters = binding.division.clusters.items()
            places += [with_count(name, count) for name, count in clusters if name not in packed]
        return listed(places, None if self.everything else 4)

    def _write_quota(self) -> None:
        amount = format_amount if self.everything else readable_amount
        rows = []
        for name, usage in self.outcome.cluster_queues.items():
            for row in usage.rows:
                if row.reserved or self.everything:
                    used, quota = (amount(row.resource, n) for n in (row.reserved, row.nominal))
                    borrowed = usage.borrowed(row.reserved, row)
                    beyond = amount(row.resource, borrowed) if borrowed else ""
                    rows.append((name, row.flavor, row.resource, used, quota, beyond))
        if rows:
            header = ("queue", "flavor", "resource", "used", "quota", "borrowed")
            self.page.heading("Quota in use")
            self.page.table(header, self._first(rows, _ROWS), right=(3, 4, 5))
            self._write_rest(rows, _ROWS, "row")

    def _write_clusters(self) -> None:
        if not (known := [use for use in self.clusters if use.has]):
            return
        resources = main_resources(known)[:_NAMES]
        rows = []
        for use in self._first(known, _ROWS):
            nodes = "summary" if use.nodes is None else f"{len(use.nodes):,}"
            amounts = (
                out_of(r, use.used[r], use.has[r], thousandths=r == GPU) if use.has[r] else ""
                for r in resources
            )
            rows.append((use.name or "this one", nodes, *amounts))
        self.page.heading("Clusters in use")
        self.page.table(("cluster", "nodes", *resources), rows, right=range(1, 2 + _NAMES))
        self._write_rest(known, _ROWS, "cluster")

    def _first(self, items: Sequence[T], most: int) -> Sequence[T]:
        return items if self.everything else items[:most]

    def _write_rest(self, items: Sequence[object], most: int, noun: str) -> None:
        self.page.more(len(items) - len(self._first(items, most)), noun)


def reservation_labels(outcome: PackingOutcome) -> list[str]:
    """Where the new pods go, such as `east/n1 x2` and `east/n2 gpu 3`."""
    counts: dict[str, int] = {}
    for cluster, packing in outcome.packings:
        for reservation in packing.reservations:
            place = node_name(cluster, reservation.node)
            if reservation.device is not None:
                place += f" gpu {reservation.device}"
            if reservation.cores:
                place += f" cores {'+'.join(core for core, _ in reservation.cores)}"
            counts[place] = counts.get(place, 0) + reservation.count
    return [with_count(place, count) for place, count in sorted(counts.items())]


def _queue(outcome: WorkloadOutcome | None) -> str:
    if outcome is None or outcome.admission is None:
        return ""
    flavors = {name for each in outcome.admission.assignments for name in each.flavors.values()}
    name = scoped(outcome.cluster, outcome.cluster_queue)
    return f"{name} ({', '.join(sorted(flavors))})" if flavors else name


def _figures(first: str, rest: dict[str, int]) -> str:
    return ", ".join([first, *(f"{count:,} {label}" for label, count in rest.items() if count)])
