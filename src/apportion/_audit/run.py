"""Reading a fleet for an audit, and applying every rule."""

from collections.abc import Sequence

from msgspec.structs import replace

from apportion._audit import hardware, policies, queues, references, refusals, spelling, work
from apportion._audit.findings import Finding, in_order, silenced
from apportion._audit.setup import FleetSetup, kinds_in
from apportion._manifests import FleetObjects, assemble
from apportion._manifests.fleet_objects import by_cluster
from apportion._manifests.objects import Object
from apportion._model.errors import InputError
from apportion._model.outcome import Outcome


def read_setup(
    given: FleetObjects, *, before: FleetObjects | None = None, after: FleetObjects | None = None
) -> FleetSetup:
    """Assemble a fleet, alone or as one side of a change.

    An object that its webhook refuses may be unreadable too. As in a cluster, it is then left
    out, or stays as it was `before`. A kind that either side has is known to both.
    """
    found = list(refusals.find(given))
    refused = {each.object for each in found if each.rule == "refused-by-webhook"}
    known, kept = kinds_in(*filter(None, (given, before, after))), given
    while True:
        try:
            return FleetSetup(assemble(kept), given, found, known, is_whole=kept is given)
        except InputError as error:
            if error.subject not in refused:
                raise
            refused.remove(error.subject)
            objects = (
                _earlier(obj, given, before) if obj.subject == error.subject else obj
                for obj in kept
            )
            kept = replace(kept, clusters=by_cluster(filter(None, objects)))


def _earlier(obj: Object, given: FleetObjects, before: FleetObjects | None) -> Object | None:
    return (
        before.get(obj.cluster, obj.ref) if before else given.replaced.get((obj.cluster, obj.ref))
    )


def find_all(
    fleet: FleetSetup, outcome: Outcome, stranded: set[str], ignore: Sequence[str] = ()
) -> tuple[list[Finding], int]:
    """The findings, the most severe first, and how many more were silenced."""
    quiet = silenced(fleet.given, ignore)
    found = in_order(
        (
            *fleet.refusals,
            *refusals.of_joined_work(fleet),
            *references.find(fleet),
            *queues.find(fleet),
            *spelling.find(fleet),
            *hardware.find(fleet),
            *policies.find(fleet),
            *work.stuck_rollouts(fleet, outcome),
            *work.stranded_work(fleet, outcome, stranded),
        )
    )
    kept = [f for f in found if quiet.isdisjoint([(f.rule, ""), (f.rule, f.object.lower())])]
    return kept, len(found) - len(kept)
