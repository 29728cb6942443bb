"""Answers that take more than one plan. It uses only the engine's interface.

`explanation` follows one piece of work through the stages. If the work waits, `candidates` guesses
which `changes` to the input would help, and `search` keeps those that a new plan confirms.
"""

from apportion._analysis.explanation import AdmissionExplanation, Explanation, explain
from apportion._analysis.target import ExplainTarget, find_target
from apportion._analysis.trial import BlockedAt

__all__ = [
    "AdmissionExplanation",
    "BlockedAt",
    "ExplainTarget",
    "Explanation",
    "explain",
    "find_target",
]
