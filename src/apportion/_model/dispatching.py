"""Why Karmada does not send work to a member that it was placed in."""

from apportion._model.reasons import Reason


class DispatchingSuspended(Reason, frozen=True, tag="dispatching-suspended"):
    HEADING = "dispatching is suspended"
    MESSAGE = "it is placed in {cluster}, but dispatching to that cluster is suspended"
    cluster: str


class NameConflict(Reason, frozen=True, tag="name-conflict"):
    HEADING = "the member has its own object of that name"
    MESSAGE = (
        "{cluster} has its own {kind} of that name, which Karmada leaves alone"
        " unless conflictResolution is Overwrite"
    )
    cluster: str
    kind: str
