"""Running each search, and the further simulations that show how its answer holds."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from fractions import Fraction
from math import ceil, inf
from typing import Literal, NamedTuple, Protocol

from msgspec import Struct
from msgspec.structs import replace

from apportion._model.errors import InputError
from apportion._model.pods import WHOLE_GPU
from apportion._model.quantities import GPU, format_amount
from apportion._simulation.requests.replay import RequestRun, at_load
from apportion._simulation.requests.replica import MOST_REPLICAS
from apportion._simulation.requests.traces import RequestTrace
from apportion._simulation.scenario import Scenario
from apportion._simulation.settings import SimulationSettings
from apportion._simulation.shared_queue import GPU_THOUSANDTHS
from apportion._simulation.sizing.purchases import Purchases, most_at_once
from apportion._simulation.sizing.quotas import Quotas, read_quotas, with_quotas
from apportion._simulation.sizing.results import LateWork, NewQuota, Point, SizeResult
from apportion._simulation.sizing.search import (
    CheapestSearch,
    Counts,
    Offer,
    Trials,
    in_proportion,
    with_count,
)
from apportion._simulation.sizing.splits import SplitSearch
from apportion._simulation.sizing.targets import Target, Trial
from apportion._simulation.sizing.trials import JobTrials, request_trial

MORE_LOAD = 1.2
_CURVE = (0.5, 1.5)  # further points, as multiples of the answer
_Mode = Literal["may stop", "whole", "more load"]


class Run(NamedTuple):
    amounts: tuple[int, ...]  # a purchase or a split
    mode: _Mode


class Runner(Protocol):
    def result(self, key: Run, likely_next: Iterable[Run] = ()) -> Trial: ...
    def results(self, keys: Sequence[Run]) -> list[Trial]: ...


class Sizer(Struct, frozen=True):
    """`runner` spreads the simulations over processes, and `report` is told of each."""

    targets: Sequence[Target]
    effort: int
    runner: Callable[[Callable[[Run], Trial]], AbstractContextManager[Runner]]
    report: Callable[[str], None]

    def nodes(
        self,
        trials: JobTrials,
        purchases: Purchases,
        offer: Offer,
        usual: Scenario,
        loaded: Scenario,
    ) -> SizeResult:
        def simulate(run: Run) -> Trial:
            scenario = purchases.apply(loaded if run.mode == "more load" else usual, run.amounts)
            return trials.run(scenario, may_stop=run.mode == "may stop")

        def point(counts: Counts, trial: Trial) -> Point:
            buy = {kind.name: n for kind, n in zip(purchases.kinds, counts, strict=True) if n}
            return self._point(trial, offer.cost(counts), buy)

        result, best = self._cheapest(offer, simulate, point, has_today=True)
        quota = _quota_changes(purchases.today, purchases.quotas(best)) if best else ()
        return replace(result, quota=quota)

    def replicas(
        self, trace: RequestTrace, run: RequestRun, settings: SimulationSettings
    ) -> SizeResult:
        usual, loaded = (at_load(trace, settings.load * more) for more in (1, MORE_LOAD))
        model, fewest = run.model, run.model.prefill_replicas + 1

        def simulate(each: Run) -> Trial:
            sized = replace(run, model=replace(model, replicas=fewest + each.amounts[0]))
            requests = loaded if each.mode == "more load" else usual
            may_stop = each.mode == "may stop"
            return request_trial(requests, sized, settings.seed, self.targets, may_stop=may_stop)

        def point(counts: Counts, trial: Trial) -> Point:
            replicas = fewest + counts[0]
            return replace(self._point(trial, Fraction(replicas), {}), replicas=replicas)

        rate, pace = model.prefill_tokens_per_second, model.decode_seconds_per_token
        spans = ((r.arrival, r.prompt_tokens / rate + r.output_tokens * pace, 1) for r in usual)
        ample = min(2 * most_at_once(spans), MOST_REPLICAS - fewest)
        result, _ = self._cheapest(
            Offer((Fraction(1),), (ample,), (1,), (0,)), simulate, point, has_today=False
        )
        return replace(result, sized="replicas")

    def split(self, trials: JobTrials, usual: Scenario, loaded: Scenario) -> SizeResult:
        search = SplitSearch(today := read_quotas(usual.initial_state))

        def simulate(run: Run) -> Trial:
            scenario = loaded if run.mode == "more load" else usual
            quotas = dict(zip(search.keys, run.amounts, strict=True))
            events = [with_quotas(event, quotas) for event in scenario.initial_state]
            return trials.run(replace(scenario, initial_state=events), may_stop=False)

        with self.runner(simulate) as runner:
            done = self._trials(runner, "whole", lambda: "")
            search.run(done)
            best = done.done[search.best]
            at_more = runner.result(Run(search.best, "more load")) if best.meets else None
        first, answer = (
            self._point(done.done[s], Fraction(), {}) for s in (search.today, search.best)
        )
        result = self._result(
            best, answer, first, self._point(at_more, Fraction(), {}) if at_more else None
        )
        return replace(
            result,
            sized="quota",
            proven=search.is_proven,
            simulations=len(done.done) + bool(at_more),
            quota=_quota_changes(today, dict(zip(search.keys, search.best, strict=True))),
        )

    def _cheapest(
        self,
        offer: Offer,
        simulate: Callable[[Run], Trial],
        point: Callable[[Counts, Trial], Point],
        *,
        has_today: bool,
    ) -> tuple[SizeResult, Counts | None]:
        def best_so_far() -> str:
            cost = search.best and point(search.best, trials.done[search.best]).cost
            return f", the cheapest that will do costs {cost:,.10g}" if cost else ""

        with self.runner(simulate) as runner:
            trials = self._trials(runner, "may stop", best_so_far)
            search = CheapestSearch(offer, trials)
            search.run()
            best, nothing = search.best, (0,) * len(offer.prices)
            shown = best or offer.ample
            fewer = (
                [with_count(best, kind, n - 1) for kind, n in enumerate(best) if n] if best else []
            )
            curve = [in_proportion(ceil(sum(best) * each), best) for each in _CURVE] if best else []
            whole = {counts: trial for counts, trial in trials.done.items() if trial.is_complete}
            wanted = dict.fromkeys([*[nothing] * has_today, *curve, shown, *fewer])
            runs = [Run(counts, "whole") for counts in wanted if counts not in whole]
            runs += [Run(best, "more load")] if best else []
            self.report("Simulating the curve, and more load")
            further = dict(zip(runs, runner.results(runs), strict=True))
        at_more = further.pop(Run(shown, "more load"), None)
        whole |= {run.amounts: trial for run, trial in further.items()}
        points = {counts: point(counts, trial) for counts, trial in whole.items()}
        result = self._result(
            whole[shown],
            points[shown],
            points[nothing] if has_today else None,
            point(shown, at_more) if at_more else None,
        )
        return replace(
            result,
            proven=search.is_proven,
            simulations=len(trials.done) + len(runs),
            one_fewer=tuple(points[counts] for counts in fewer),
            curve=tuple(points[counts] for counts in _frontier(offer, whole, shown)),
        ), best

    def _trials(self, runner: Runner, mode: _Mode, note: Callable[[], str]) -> Trials[Counts]:
        def simulate(amounts: Counts, likely_next: Iterable[Counts]) -> Trial:
            self.report(f"Simulation {len(trials.done) + 1:,}{note()}")
            return runner.result(Run(amounts, mode), (Run(each, mode) for each in likely_next))

        trials = Trials(simulate, self.effort)
        return trials

    def _point(self, trial: Trial, cost: Fraction, buy: dict[str, int]) -> Point:
        waits = {each.text: wait for each, wait in zip(self.targets, trial.waits, strict=True)}
        plain = int(cost) if cost.denominator == 1 else float(cost)
        return Point(plain, buy, None, trial.meets, waits, trial.never_started)

    def _result(
        self, trial: Trial, answer: Point, today: Point | None, at_more: Point | None
    ) -> SizeResult:
        for target, count in zip(self.targets, trial.counts, strict=True):
            if not count:
                where = f"in the queue {target.queue}" if target.queue else "after the start"
                raise InputError(f"no work arrives {where}", field="--target")
        late = (LateWork(w.key, None if w.is_endless else w.seconds, w.message) for w in trial.late)
        return SizeResult(
            sized="nodes",
            met=trial.meets,
            cost=answer.cost if trial.meets else 0,
            buy=answer.buy if trial.meets else {},
            replicas=answer.replicas if trial.meets else None,
            proven=False,
            simulations=0,
            targets={each.text: each.limit for each in self.targets},
            today=today,
            answer=answer,
            one_fewer=(),
            more_load=MORE_LOAD,
            at_more_load=at_more,
            curve=(),
            quota=(),
            prevented_by=tuple(late),
            late=trial.late_count,
        )


def _frontier(offer: Offer, trials: dict[Counts, Trial], answer: Counts) -> list[Counts]:
    """The purchases that do better than all that cost no more, up to twice the answer's cost."""
    merits = {counts: (not t.meets, t.never_started, t.excess) for counts, t in trials.items()}
    frontier, best = [], (True, inf, inf)
    for counts in sorted(
        trials, key=lambda each: (offer.cost(each), each != answer, merits[each], each)
    ):
        if counts == answer or (
            merits[counts] < best and offer.cost(counts) <= 2 * offer.cost(answer)
        ):
            frontier.append(counts)
            best = min(best, merits[counts])
    return frontier


def _quota_changes(before: Quotas, after: Quotas) -> tuple[NewQuota, ...]:
    changes = []
    for key in sorted(key for key in after if after[key] != before[key]):
        name, unit = (GPU, WHOLE_GPU) if key.resource == GPU_THOUSANDTHS else (key.resource, 1)
        amounts = (format_amount(name, each[key] // unit) for each in (before, after))
        changes.append(NewQuota(key.kind, key.holder, key.flavor, name, *amounts))
    return tuple(changes)
