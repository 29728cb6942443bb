"""Comparing two plans, each made from manifests or read from a saved document."""

from collections.abc import Sequence

from apportion._api.inputs import Edits, Scoped, read, read_members
from apportion._api.plans import make_plan
from apportion._api.progress import Progress
from apportion._engine import Options
from apportion._files import Document
from apportion._manifests import assemble, collect
from apportion._model.errors import InputError, InputWarning
from apportion._report.difference import Difference, compare
from apportion._report.saved import SavedPlan, is_plan, read_plan


def diff(
    old: str,
    new: str | None,
    clusters: Sequence[str],
    edits: Edits,
    options: Options,
    progress: Progress,
) -> tuple[Difference, list[InputWarning]]:
    """The members belong to both sides, and the edits to the new one, which defaults to the old."""
    if new is None and not edits:
        raise InputError("name a second input, or a change with --with or --without")
    members = read_members(clusters)
    notices: set[InputWarning] = set()

    def side(documents: list[Scoped], edits: Edits) -> SavedPlan:
        saved = [document for _, document in documents if is_plan(document.value)]
        if saved and len(documents) == 1:
            if edits:
                problem = "a saved plan cannot be changed by --with or --without; name manifests"
                raise InputError(problem, file=saved[0].file)
            return read_plan(saved[0])
        planned = make_plan(assemble(edits.apply(collect(documents + members))), options, progress)
        notices.update(planned.outcome.notices)
        return read_plan(Document(planned.document()))

    before = read([old])
    after = before if new in (None, old) else read([new or old])
    return compare(side(before, Edits()), side(after, edits)), sorted(notices)
