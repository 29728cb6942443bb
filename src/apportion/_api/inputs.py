"""Reading the paths and values that the user gives, with `--with` and `--without` applied."""

import os
import sys
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from msgspec import Struct

from apportion._files import Document, read_documents, unpack
from apportion._manifests import Fleet, FleetObjects, assemble, collect
from apportion._manifests.fleet_objects import new_flaws
from apportion._model.errors import InputError
from apportion._model.events import HUB
from apportion._model.text import printable

Source = str | os.PathLike[str] | Mapping[str, Any]
Sources = Source | Iterable[Source]
Members = Iterable[str] | Mapping[str, Sources]  # each NAME=PATH, or the objects by name
ClusterDocument = tuple[str, Document]  # with the member cluster that it was read under
_EMPTY = "holds no objects; did the command that wrote it fail?"


class Edits(Struct, frozen=True):
    """The `--with` and `--without` options: objects to change, and nodes or clusters to remove."""

    overlays: Sequence[Source] = ()  # a path may be NAME=PATH
    without: Sequence[str] = ()

    def __bool__(self) -> bool:
        return bool(self.overlays or self.without)

    def apply(self, fleet_objects: FleetObjects) -> FleetObjects:
        if not self:
            return fleet_objects
        from apportion._manifests.whatif.overlays import overlay
        from apportion._upkeep.drain.budgets import take_down

        documents = [each for path in self.overlays for each in _read_overlay(path)]
        return overlay(fleet_objects, documents, self.without, take_down)


def as_sources(objects: Sources) -> list[Source]:
    return [objects] if isinstance(objects, str | os.PathLike | Mapping) else list(objects)


def read(sources: Iterable[Source], cluster: str = HUB) -> list[ClusterDocument]:
    """The objects in the sources, each paired with `cluster`."""
    flaws = new_flaws()
    documents = [
        (cluster, document)
        for each in sources
        for document in (
            read_documents(each, flaws) if isinstance(each, str | os.PathLike) else unpack(each)
        )
    ]
    errors = [*flaws.found, *(InputError(_EMPTY, file=file) for file in flaws.empty_files)]
    if errors and not documents:
        raise errors[0]
    for error in errors:  # they name files, which a result may not
        print(f"warning: {printable(str(error))}", file=sys.stderr)
    return documents


def split_named(argument: str, what: str, option: str) -> tuple[str, str]:
    """The two parts of an option's `NAME=WHAT`."""
    name, _, value = argument.partition("=")
    if not name or not value:
        raise InputError(f"expected NAME={what}, got {argument!r}", field=option)
    return name, value


def read_members(clusters: Members) -> list[ClusterDocument]:
    if isinstance(clusters, Mapping):
        return [each for name, given in clusters.items() for each in read(as_sources(given), name)]
    documents = []
    for argument in clusters:
        name, path = split_named(argument, "PATH", "--cluster")
        documents += read([path], name)
    return documents


def read_inventory(sources: Iterable[Source], clusters: Members = ()) -> FleetObjects:
    return collect(read(sources) + read_members(clusters))


def read_fleet(sources: Iterable[Source], clusters: Members, edits: Edits) -> Fleet:
    return assemble(edits.apply(read_inventory(sources, clusters)))


def _read_overlay(argument: Source) -> list[ClusterDocument]:
    if isinstance(argument, str) and "=" in argument and not os.path.lexists(argument):
        return read_members([argument])
    return read([argument])
