"""Errors and warnings about the user's input."""

from typing import Literal

from msgspec import Struct

# Why the input cannot settle an outcome. These are the plan document's words, so never change one.
Cause = Literal["not-modelled", "not-dumped", "unknown-size"]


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
    stage: str = ""  # if set, only work for which the plan decides something at this stage
    command: str = ""  # whose output would settle it

    def __str__(self) -> str:
        return ": ".join(part for part in (self.subject, self.field, self.message) if part)
