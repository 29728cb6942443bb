"""Why work waits, as data. Each stage defines its own causes."""

from typing import Any, ClassVar

from msgspec import Struct, to_builtins
from msgspec.structs import asdict


class Reason(Struct, frozen=True, tag_field="cause", rename="camel"):
    """A cause and its facts. Fields appear in the plan document, so amounts are quantities.

    Each subclass gives its `tag=`, which is the document's `reason` and so never changes.
    """

    # The methods return these unless they are overridden.
    HEADING: ClassVar[str]
    MESSAGE: ClassVar[str] = ""  # may name fields, as `{cluster_queue}`

    def heading(self) -> str:
        """A short phrase shared by all work with the same cause, for grouping."""
        return self.HEADING

    def __str__(self) -> str:
        """One sentence in the user's own terms, with this work's figures."""
        return self.MESSAGE.format_map(asdict(self)) or self.heading()

    def to_dict(self) -> dict[str, Any]:
        facts = to_builtins(self)
        return {"reason": facts.pop("cause"), "message": str(self), "facts": facts}
