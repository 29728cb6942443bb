"""Work whose outcome the input cannot settle."""

from msgspec import Struct

from apportion._model.errors import InputWarning


class Undecided(Struct, frozen=True):
    """Why the plan's entries for one piece of work are only a best guess."""

    causes: tuple[InputWarning, ...]  # sorted
    competitor: str = ""  # set if the causes are those of this other work
    shared: str = ""  # what the two compete for: quota, clusters or nodes

    def __str__(self) -> str:
        first, rest = self.causes[0], len(self.causes) - 1
        text = f"{first} (and {rest:,} more)" if rest else str(first)
        return (
            f"it competes for {self.shared} with {self.competitor}: {text}" if self.shared else text
        )

    @property
    def commands(self) -> list[str]:
        """The commands whose output would settle it."""
        return sorted({each.command for each in self.causes if each.command})
