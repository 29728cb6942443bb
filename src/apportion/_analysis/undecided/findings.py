"""The undecided work that has been found so far."""

from apportion._model.errors import InputWarning
from apportion._model.undecided import Undecided

ADMIT, PLACE, PACK = range(3)
_SHARED = ("quota", "clusters", "nodes")


class Findings:
    def __init__(self, *, over_time: bool) -> None:
        self.over_time = over_time  # whether a later or sooner start is another outcome
        self.undecided: dict[str, Undecided] = {}
        self.since: dict[str, int] = {}  # the first stage at which each may go another way
        self.unsized: set[str] = set()  # the work that may take any amount

    def add(self, key: str, causes: list[InputWarning], *, is_atomic: bool) -> None:
        """Work that is in the scope of these warnings."""
        self.undecided[key] = Undecided(tuple(causes))
        stages = {"place": PLACE, "claimed": PLACE, "over-quota": PLACE, "pack": PACK, "pods": PACK}
        first = min(stages.get(each.stage, ADMIT) for each in causes)
        self.since[key] = ADMIT if is_atomic else first
        if any(each.cause == "unknown-size" for each in causes):
            self.unsized.add(key)

    def is_undecided_by(self, key: str, stage: int) -> bool:
        return self.since.get(key, PACK + 1) <= stage

    def through(self, rival: str, stage: int) -> Undecided:
        """The cause of work that competes with `rival` at a stage."""
        own = self.undecided[rival]
        return own if own.shared else Undecided(own.causes, rival, _SHARED[stage])

    def add_competitor(self, key: str, cause: Undecided, stage: int) -> None:
        self.undecided.setdefault(key, cause)
        self.since[key] = min(stage, self.since.get(key, stage))
