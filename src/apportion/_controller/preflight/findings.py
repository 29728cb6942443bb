"""One thing that the preflight finds."""

from typing import Literal, NamedTuple

# Users alert on these names.
Check = Literal[
    "stage",
    "rights",
    "webhook",
    "kueue-lease",
    "kueue-configuration",
    "stored-version",
    "kind",
    "admission-check",
    "not-modelled",
    "malformed",
    "not-driven",
    "outside-quota",
]


class PreflightFinding(NamedTuple):
    check: Check
    subject: str
    message: str
