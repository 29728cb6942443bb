"""How a plan compares with the verdicts that the cluster's own schedulers have recorded."""

from msgspec import Struct


class Disagreement(Struct, frozen=True, order=True, rename="camel"):
    key: str  # of the work, or of the queue
    object: str  # that holds the verdict, such as "Pod lab/train-0"
    theirs: str  # quoted
    ours: str

    def __str__(self) -> str:
        return f'{self.object} says "{self.theirs}", but {self.ours}'


class Verdicts(Struct):
    agreed: int = 0
    disagreements: list[Disagreement] = []  # sorted
