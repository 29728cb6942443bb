"""Kubernetes objects to the model, and decisions back to their status.

`collect` tells objects apart, `whatif.overlays` edits the collection, `assemble` joins it into
events for the engine, and `writing` turns the outcome back into objects. The readers and writers
that they use take one object at a time, so a controller calls the same ones.
"""

from apportion._manifests.fleet import Fleet, assemble
from apportion._manifests.fleet_objects import FleetObjects, collect

__all__ = ["Fleet", "FleetObjects", "assemble", "collect"]
