"""Finding the smallest changes that let work run, each confirmed by planning the input again."""

from collections.abc import Sequence
from fractions import Fraction
from math import ceil

from msgspec import Struct

from apportion._analysis.candidates import Needs
from apportion._analysis.changes import Change, MoreNodes, Recipe
from apportion._analysis.edited_input import Draft, Original
from apportion._analysis.trial import Reach, Trial
from apportion._engine.engine import Engine
from apportion._model.events import Put

# Effort counts objects loaded and decisions made, not time, so that the answer is repeatable.
_SLIGHT_EFFORT = 20_000  # any search may take this much
_TIMES_THE_PLAN = 2.25
_SET_UP = 50
_AMPLE = 40  # with effort for fewer plans than this, sizes are estimated on the settled state
# A fresh plan packs all work differently, and with few plans a miss costs more than a surplus.
_NODE_MARGIN = 3
_ROUNDS = 24
_MOST_NODES = 10_000


class Remedy(Struct):
    changes: Recipe
    smallest: bool  # the next smaller size of each change was tried, and failed


class _OutOfPlans(Exception):
    pass


class Search:
    def __init__(self, original: Original, first: Trial, plans: int | None) -> None:
        self._original = original
        self._first = first
        self._needs = Needs(original)
        self._most_plans = plans
        self._plan_effort = _effort(first, original.events)
        self._effort_left = max(_SLIGHT_EFFORT, _TIMES_THE_PLAN * self._plan_effort)
        self._estimates = self._effort_left < _AMPLE * self._plan_effort
        self._known: dict[frozenset[Change], bool] = {}
        self.plans = 0
        self.cut_short = False

    def remedies(self) -> list[Remedy]:
        """First one of each kind that works, and then, with the plans left, smaller ones."""
        first, found = self._first, []
        try:
            for start in (*self._needs.own_changes(first), *self._needs.lacking(first)):
                if recipe := self._pursue(start):
                    found.append(Remedy(recipe, smallest=False))
        except _OutOfPlans:
            self.cut_short = True
        for remedy in found:
            try:
                self._shrink(remedy)
            except _OutOfPlans:
                self.cut_short = True
        return _distinct(found)

    def _pursue(self, recipe: Recipe) -> Recipe | None:
        """Add to a change whatever the work then lacks, until it runs."""
        if _is_outsized(recipe):
            return None
        is_supply = all(change.adds_room for change in recipe)
        if is_supply and self._estimates:
            recipe = tuple(
                each.sized(each.size * _NODE_MARGIN) if isinstance(each, MoreNodes) else each
                for each in self._estimate(recipe)
            )
        for _ in range(_ROUNDS):
            trial = self._plan(recipe)
            if trial.reach is Reach.RUNS:
                return recipe
            # A change of its own that got it no further is not worth adding to.
            if recipe[0].is_concession and trial.reach <= self._first.reach:
                return None
            if not (recipe := self._grown(recipe, trial, Fraction(2))):
                return None
        return None

    def _estimate(self, recipe: Recipe) -> Recipe:
        """Add room to the settled plan until the work's turn comes. That costs far less than a
        plan, but earlier decisions stand, so it is only an estimate."""
        engine, applied = self._first.engine, set[Put]()
        with engine.transaction():
            for _ in range(_ROUNDS):
                for event in self._draft(recipe).differences():
                    if event not in applied:
                        applied.add(event)
                        engine.apply(event)
                engine.settle(engine.now)
                grown = self._grown(recipe, self._first, Fraction(3, 2))
                if not grown or not all(change.adds_room for change in grown):
                    return grown or recipe
                recipe = grown
        return recipe

    def _grown(self, recipe: Recipe, trial: Trial, growth: Fraction) -> Recipe:
        """The recipe with what a trial of it lacks, or nothing if there is no more to add."""
        sizes = {change.sized(0): change.size for change in recipe}
        ways = self._needs.lacking(trial)
        # Keep to the flavor or cluster that was begun with.
        ways.sort(key=lambda way: all(change.sized(0) not in sizes for change in way))
        for change in ways[0] if ways else ():
            size = sizes.get(change.sized(0), 0)
            if change.adds_room or not size:
                sizes[change.sized(0)] = max(size + change.size, ceil(size * growth))
        grown = tuple(change.sized(size) for change, size in sizes.items())
        return () if _is_outsized(grown) or grown == recipe else grown

    def _shrink(self, remedy: Remedy) -> None:
        """Leave out or cut down each change in turn. The remedy always holds one that works."""
        for change in reversed(remedy.changes):
            # The first guess is often the smallest, and one plan shows that.
            least, size = (0 if len(remedy.changes) > 1 else 1), change.size
            attempt = size - 1
            while least < size:
                if self._adopt(remedy, change, attempt):
                    size = attempt
                else:
                    least = attempt + 1
                attempt = (least + size) // 2
        remedy.smallest = True

    def _adopt(self, remedy: Remedy, change: Change, size: int) -> bool:
        """Resize one change of a remedy, if the work still runs then."""
        resized = (
            each.sized(size) if each.sized(0) == change.sized(0) else each
            for each in remedy.changes
        )
        recipe = tuple(each for each in resized if each.size)
        if frozenset(recipe) not in self._known:
            self._plan(recipe)
        if works := self._known[frozenset(recipe)]:
            remedy.changes = recipe
        return works

    def _plan(self, recipe: Recipe) -> Trial:
        if self._most_plans is None and self._effort_left < self._plan_effort:
            raise _OutOfPlans
        if self.plans == self._most_plans:
            raise _OutOfPlans
        self.plans += 1
        first = self._first
        engine = Engine(first.engine.state.options)
        trial = Trial(engine, first.target, first.start)
        events = self._draft(recipe).events()
        trial.plan_until_known(events)
        self._effort_left -= _effort(trial, events)
        self._known[frozenset(recipe)] = trial.reach is Reach.RUNS
        return trial

    def _draft(self, recipe: Recipe) -> Draft:
        draft = Draft(self._original)
        for change in recipe:
            change.make(draft)
        return draft


def _effort(trial: Trial, events: Sequence[Put]) -> int:
    return _SET_UP + len(events) // 2 + trial.engine.state.decided


def _is_outsized(recipe: Recipe) -> bool:
    return any(isinstance(each, MoreNodes) and each.size > _MOST_NODES for each in recipe)


def _distinct(remedies: list[Remedy]) -> list[Remedy]:
    """Those that are not another one and more, the simplest first."""
    kept: list[Remedy] = []
    for remedy in sorted(remedies, key=lambda each: len(each.changes)):
        if not any(_includes(remedy.changes, other.changes) for other in kept):
            kept.append(remedy)
    return kept


def _includes(recipe: Recipe, other: Recipe) -> bool:
    sizes = {change.sized(0): change.size for change in recipe}
    return all(sizes.get(change.sized(0), 0) >= change.size for change in other)
