"""The `deviceClassMappings` of Kueue's Configuration."""

from typing import Any

from apportion._files.schema import Schema
from apportion._manifests.values import DeviceSelector


class CounterSource(Schema, frozen=True):
    name: str
    driver: str
    device_selector: DeviceSelector


class _Source(Schema, frozen=True):
    counter: CounterSource | None = None
    capacity: Any = None


class DeviceClassMapping(Schema, frozen=True):
    name: str  # of the resource in quotas
    device_class_names: tuple[str, ...] = ()
    sources: tuple[_Source, ...] = ()  # with none, each device counts as one
