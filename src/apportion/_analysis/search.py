"""Finding small changes that let work run, each confirmed by planning the input again."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from fractions import Fraction
from math import ceil

from msgspec import Struct

from apportion._analysis.candidates import Candidates
from apportion._analysis.changes import ChangeSet, InputChange, MoreNodes
from apportion._analysis.edited_input import EditedInput, IndexedInput
from apportion._analysis.side_effects import Baseline, SideEffects
from apportion._analysis.trial import BlockedAt, TrialPlan
from apportion._engine import Engine
from apportion._model.events import Put

# Effort counts objects loaded and decisions made, not time, so that the answer is repeatable.
_LEAST_BUDGET = 20_000
_BUDGET_IN_PLANS = 2.25
_SETUP_EFFORT = 50
_ESTIMATE_BELOW = 40  # with a budget of fewer plans, sizes are estimated on the settled engine
# Estimates of nodes are multiplied by this: a new plan packs all work differently, and when few
# plans are allowed, one that fails for lack of nodes is costly.
_NODE_MARGIN = 3
_MOST_ROUNDS = 24
_MOST_NODES = 10_000
_MOST_SIZES = 128  # of one change, that are all tried to show that none smaller works


class Remedy(Struct):
    """Changes that together let the work run."""

    changes: ChangeSet
    trial: TrialPlan  # the plan with them
    smallest: bool = False  # every smaller size of each change was tried, and failed
    effects: SideEffects = SideEffects()


class _OutOfPlans(Exception):
    pass


class RemedySearch:
    """`first` is the plan of the unchanged input. `plans`, if given, replaces the budget."""

    def __init__(self, original: IndexedInput, first: TrialPlan, plans: int | None) -> None:
        self._original = original
        self._first = first
        self._candidates = Candidates(original)
        self._most_plans = plans
        self._plan_effort = _effort(first, original.events)
        self._budget = max(_LEAST_BUDGET, _BUDGET_IN_PLANS * self._plan_effort)
        self._estimates = self._budget < _ESTIMATE_BELOW * self._plan_effort
        self._failed: set[frozenset[InputChange]] = set()
        self.plans = 0
        self.cut_short = False

    def remedies(self) -> list[Remedy]:
        """Find one remedy of each kind, and then shrink them with the plans that are left."""
        first, candidates, found = self._first, self._candidates, []
        with suppress(_OutOfPlans):
            for start in (*candidates.fallbacks(first), *candidates.for_blocker(first)):
                if remedy := self._complete(start):
                    found.append(remedy)
        for shrink in (self._bisect, self._try_every_size):
            for remedy in found:
                with suppress(_OutOfPlans):
                    shrink(remedy)
        found = _distinct(found)
        baseline = Baseline(first.target.work, first.engine)
        for remedy in found:
            remedy.trial.finish()
            remedy.effects = baseline.side_effects(remedy.trial.engine)
        return [each for each in found if each.trial.blocked_at is BlockedAt.NOTHING]

    def _complete(self, changes: ChangeSet) -> Remedy | None:
        """Add to the changes whatever the work then lacks, until it runs. None if it never does."""
        if _is_too_large(changes):
            return None
        if self._estimates and all(change.adds_capacity for change in changes):
            changes = tuple(
                each.sized(each.size * _NODE_MARGIN) if isinstance(each, MoreNodes) else each
                for each in self._estimate(changes)
            )
        for _ in range(_MOST_ROUNDS):
            trial = self._plan(changes)
            if trial.blocked_at is BlockedAt.NOTHING:
                # Its plan will be finished, to find what it costs other work.
                self._budget -= max(self._plan_effort - _effort(trial, self._original.events), 0)
                return Remedy(changes, trial)
            # A fallback that got the work no further is not worth adding to.
            if changes[0].is_fallback and trial.blocked_at <= self._first.blocked_at:
                return None
            if not (changes := self._grown(changes, trial, Fraction(2))):
                return None
        return None

    def _estimate(self, changes: ChangeSet) -> ChangeSet:
        """Add capacity to the settled engine until the work runs.

        That costs far less than a plan, but earlier decisions stand, so it is only an estimate.
        """
        engine, applied = self._first.engine, set[Put]()
        with engine.transaction():
            for _ in range(_MOST_ROUNDS):
                for event in self._edited(changes).differences():
                    if event not in applied:
                        applied.add(event)
                        engine.apply(event)
                engine.settle(engine.now)
                grown = self._grown(changes, self._first, Fraction(3, 2))
                if not grown or not all(change.adds_capacity for change in grown):
                    return grown or changes
                changes = grown
        return changes

    def _grown(self, changes: ChangeSet, trial: TrialPlan, growth: Fraction) -> ChangeSet:
        """The changes, enlarged by what the work still lacked with them; empty if nothing helps."""
        sizes = _sizes(changes)
        candidates = self._candidates.for_blocker(trial)
        # Keep to the flavor or cluster that the changes began with.
        candidates.sort(key=lambda each: all(change.sized(0) not in sizes for change in each))
        for change in candidates[0] if candidates else ():
            size = sizes[change.sized(0)]
            if change.adds_capacity or not size:
                sizes[change.sized(0)] = max(size + change.size, ceil(size * growth))
        grown = tuple(change.sized(size) for change, size in sizes.items())
        return () if _is_too_large(grown) or grown == changes else grown

    def _bisect(self, remedy: Remedy) -> None:
        """Bisect the size of each change in turn. The remedy works at every point."""
        for change in reversed(remedy.changes):
            # The first guess is often the smallest, and one plan shows that.
            least, size = (0 if len(remedy.changes) > 1 else 1), change.size
            attempt = size - 1
            while least < size:
                if self._try_size(remedy, change, attempt):
                    size = attempt
                else:
                    least = attempt + 1
                attempt = (least + size) // 2

    def _try_every_size(self, remedy: Remedy) -> None:
        """Bisection can miss a size that works, since other work may take a larger one."""
        before = None
        while before != remedy.changes:
            before, least = remedy.changes, (0 if len(remedy.changes) > 1 else 1)
            for change in before:
                sizes = range(least, change.size if change.size <= _MOST_SIZES else 0)
                if any(self._try_size(remedy, change, size) for size in sizes):
                    break
        remedy.smallest = all(c.size <= _MOST_SIZES and not c.skips_sizes for c in remedy.changes)

    def _try_size(self, remedy: Remedy, change: InputChange, size: int) -> bool:
        """Resize one change of a remedy, if the work still runs then."""
        sizes = {**_sizes(remedy.changes), change.sized(0): size}
        changes = tuple(each.sized(size) for each, size in sizes.items() if size)
        trial = None if frozenset(changes) in self._failed else self._plan(changes)
        if trial is None or trial.blocked_at is not BlockedAt.NOTHING:
            return False
        remedy.changes, remedy.trial = changes, trial
        return True

    def _plan(self, changes: ChangeSet) -> TrialPlan:
        is_spent = self._most_plans is None and self._budget < self._plan_effort
        if is_spent or self.plans == self._most_plans:
            self.cut_short = True
            raise _OutOfPlans
        self.plans += 1
        first = self._first
        trial = TrialPlan(Engine(first.engine.options), first.target, first.start)
        events = self._edited(changes).events()
        trial.plan_until_known(events)
        self._budget -= _effort(trial, events)
        if trial.blocked_at is not BlockedAt.NOTHING:
            self._failed.add(frozenset(changes))
        return trial

    def _edited(self, changes: ChangeSet) -> EditedInput:
        edited = EditedInput(self._original)
        for change in changes:
            change.apply(edited)
        return edited


def _effort(trial: TrialPlan, events: Sequence[Put]) -> int:
    return _SETUP_EFFORT + len(events) // 2 + trial.engine.decision_count


def _is_too_large(changes: ChangeSet) -> bool:
    return any(isinstance(each, MoreNodes) and each.size > _MOST_NODES for each in changes)


def _distinct(remedies: list[Remedy]) -> list[Remedy]:
    """The remedies that do not include another, the simplest first."""
    kept: list[Remedy] = []
    for remedy in sorted(remedies, key=lambda each: len(each.changes)):
        if not any(_sizes(remedy.changes) >= _sizes(other.changes) for other in kept):
            kept.append(remedy)
    return kept


def _sizes(changes: ChangeSet) -> Counter[InputChange]:
    """The size of each change, keyed by the same change at size 0."""
    return Counter({change.sized(0): change.size for change in changes})
