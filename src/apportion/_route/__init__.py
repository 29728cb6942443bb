"""Chooses the replica for a request. No I/O and no clock: the caller reports what happens."""
