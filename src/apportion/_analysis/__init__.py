"""One piece of work followed through the stages, and the changes that would let it run.

`story` asks each stage for its own facts. `needs` guesses from them what would help, and `search`
keeps only the guesses that a fresh plan confirms.
"""

from apportion._analysis.explanation import Explanation, explain
from apportion._analysis.target import Target, find_target

__all__ = ["Explanation", "Target", "explain", "find_target"]
