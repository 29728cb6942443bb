"""Errors and warnings about the user's input."""

from typing import Literal

from msgspec import Struct

# Why the input cannot settle an outcome. These are the plan document's words, so never change one.
Cause = Literal["not-modelled", "not-dumped", "unknown-size"]
# Which of the work in a warning's scope it leaves undecided.
Stage = Literal[
    "",  # all of it
    "admit",  # that for which the plan decides something at this stage
    "place",
    "pack",
    "pods",  # all of it, though only its nodes are in question
    "any",  # at any stage
    "order",  # at admission, where some work finds too little quota
    "topology",  # at admission, in a queue that has a topology
    "unready",  # at admission, while the pods of admitted work are not ready
    "over-quota",  # that which a FederatedResourceQuota turns away
    "claimed",  # that which the policy selects, but one of lower priority has
    "none",
]


class InputError(ValueError):
    """Input that cannot be read: says where it is and what was expected."""

    def __init__(
        self, problem: str, *, file: str = "", line: int = 0, subject: str = "", field: str = ""
    ) -> None:
        super().__init__(problem)
        self.problem = problem
        self.file = file
        self.line = line
        self.subject = subject
        self.field = field

    def __str__(self) -> str:
        place = f"{self.file}:{self.line}" if self.file and self.line else self.file
        return ": ".join(part for part in (place, self.subject, self.field, self.problem) if part)


class InputWarning(Struct, frozen=True, order=True):
    """A warning. It names no file, so that a plan does not depend on its input's paths."""

    subject: str  # such as "Job lab/train"
    field: str
    message: str
    # With a cause, the work that depends on `scope` is undecided. See `Object.undecided`.
    cause: Cause | Literal[""] = ""
    # A cluster, group, kind, namespace and name. With no kind, the name is a key of the plan.
    scope: tuple[str, ...] = ()
    stage: Stage = ""
    command: str = ""  # whose output would settle it

    def __str__(self) -> str:
        return ": ".join(part for part in (self.subject, self.field, self.message) if part)
