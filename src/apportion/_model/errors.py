"""Errors and warnings about the user's input."""

from msgspec import Struct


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

    def __str__(self) -> str:
        return ": ".join(part for part in (self.subject, self.field, self.message) if part)
