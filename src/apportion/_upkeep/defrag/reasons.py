"""Why `defrag` leaves a Pod where it is, beside the causes that `drain` has."""

from apportion._model.reasons import Reason


class Protected(Reason, frozen=True, tag="protected"):
    HEADING = "it is protected"
    MESSAGE = "it is protected by {by}"

    by: str


class Unmovable(Reason, frozen=True, tag="unmovable"):
    HEADING = "it cannot be moved"
    MESSAGE = "{why}"

    why: str


class MayBeMovable(Reason, frozen=True, tag="may-be-movable"):
    HEADING = "cannot tell whether it can be moved"
    MESSAGE = "cannot tell {what}"

    what: str


class NoRoomElsewhere(Reason, frozen=True, tag="no-room-elsewhere"):
    HEADING = "no room is left for it elsewhere"
