"""The answer of `size`. Times are in seconds."""

from typing import Literal

from msgspec import Struct

from apportion._model.undecided import Undecided


class _Result(Struct, frozen=True, rename="camel"):
    pass


class Point(_Result, frozen=True):
    """One simulation, played to its end."""

    cost: float
    buy: dict[str, int]
    replicas: int | None
    met: bool
    waits: dict[str, float]  # by target
    never_started: int


class NewQuota(_Result, frozen=True):
    kind: str
    name: str
    flavor: str
    resource: str
    before: str
    after: str


class LateWork(_Result, frozen=True):
    key: str
    waited: float | None  # None if it never starts
    message: str


class SizeResult(_Result, frozen=True):
    sized: Literal["nodes", "quota", "replicas"]
    met: bool
    cost: float
    buy: dict[str, int]
    replicas: int | None
    proven: bool  # every cheaper purchase, or every split, is known to be worse
    simulations: int
    targets: dict[str, float]  # the limit of each
    today: Point | None  # None for requests
    answer: Point  # if nothing meets the targets, the attempt that `prevented_by` is about
    one_fewer: tuple[Point, ...]
    more_load: float
    at_more_load: Point | None  # None if the targets are missed even without
    curve: tuple[Point, ...]  # by cost; each has a shorter wait than any that is cheaper
    quota: tuple[NewQuota, ...]
    prevented_by: tuple[LateWork, ...]  # the first of `late`
    late: int
    undecided: dict[str, Undecided] = {}
    warnings: tuple[str, ...] = ()
