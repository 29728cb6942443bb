"""The `flowControl` section of a config."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from msgspec import Struct, field

from apportion._files.schema import FieldError, Quantity, Schema
from apportion._model.quantities import parse_quantity
from apportion._route.plugins.interface import Integer, Plugin, seconds
from apportion._route.plugins.queueing import (
    CheapestFirst,
    FairnessPolicy,
    OrderingPolicy,
    TokenFairness,
)
from apportion._route.plugins.saturation import (
    SaturationDetector,
    StaticUsageLimit,
    UsageLimitPolicy,
)

# Gives the plugin of a name and kind, or raises FieldError for the field that names it.
Resolve = Callable[[str, str, type[Plugin]], Any]


class Reference(Schema, frozen=True):
    plugin_ref: str = ""


class _BandSpec(Schema, frozen=True):
    priority: Integer = 0
    max_bytes: Quantity = 0
    max_requests: Quantity = 0
    fairness_policy_ref: str = ""
    ordering_policy_ref: str = ""


class FlowControlSpec(Schema, frozen=True):
    max_bytes: Quantity = 0
    max_requests: Quantity = 0
    default_request_ttl: str = field(default="60s", name="defaultRequestTTL")
    no_endpoint_request_ttl: str = field(default="", name="noEndpointRequestTTL")
    default_priority_band: _BandSpec = _BandSpec()
    default_negative_priority_band: _BandSpec | None = None
    priority_bands: tuple[_BandSpec, ...] = ()
    usage_limit_policy_plugin_ref: str = ""
    saturation_detector: Reference | None = None
    enable_eviction: bool = False


class BandSettings(Struct, frozen=True):
    fairness: FairnessPolicy
    ordering: OrderingPolicy
    max_bytes: float = 10**9
    max_requests: float = 5000


class FlowSettings(Struct, frozen=True):
    """The defaults are our own policy, which has no detector: it looks at each endpoint apart."""

    queues: bool = True
    detector: SaturationDetector | None = None
    usage_limit: UsageLimitPolicy = field(default_factory=StaticUsageLimit)
    max_bytes: float = math.inf
    max_requests: float = math.inf
    ttl: float = 60.0
    no_endpoint_ttl: float = 60.0
    bands: Mapping[int, BandSettings] = field(default_factory=dict)
    default_band: BandSettings = BandSettings(TokenFairness(), CheapestFirst())
    negative_band: BandSettings | None = None

    def band(self, priority: int) -> BandSettings:
        usual = self.negative_band if priority < 0 else None
        return self.bands.get(priority) or usual or self.default_band


def read_flow_settings(
    spec: FlowControlSpec, queues: bool, detector: SaturationDetector, resolve: Resolve
) -> FlowSettings:
    bands: dict[int, BandSettings] = {}
    for number, each in enumerate(spec.priority_bands):
        path = f"flowControl.priorityBands[{number}]"
        if each.priority in bands:
            raise FieldError(f"{path}.priority", f"two bands have priority {each.priority}")
        bands[each.priority] = _band(each, path, resolve)
    usage_limit = resolve(
        "flowControl.usageLimitPolicyPluginRef",
        spec.usage_limit_policy_plugin_ref or "static-usage-limit-policy",
        UsageLimitPolicy,
    )
    no_endpoint_ttl = spec.no_endpoint_request_ttl or spec.default_request_ttl
    negative = spec.default_negative_priority_band
    return FlowSettings(
        queues=queues,
        detector=detector,
        usage_limit=usage_limit,
        max_bytes=_limit(spec.max_bytes, "flowControl.maxBytes") or math.inf,
        max_requests=_limit(spec.max_requests, "flowControl.maxRequests") or math.inf,
        ttl=seconds(spec.default_request_ttl, "flowControl.defaultRequestTTL") or math.inf,
        no_endpoint_ttl=seconds(no_endpoint_ttl, "flowControl.noEndpointRequestTTL") or math.inf,
        bands=bands,
        default_band=_band(spec.default_priority_band, "flowControl.defaultPriorityBand", resolve),
        negative_band=_band(negative, "flowControl.defaultNegativePriorityBand", resolve)
        if negative
        else None,
    )


def _band(spec: _BandSpec, path: str, resolve: Resolve) -> BandSettings:
    fairness = spec.fairness_policy_ref or "global-strict-fairness-policy"
    ordering = spec.ordering_policy_ref or "fcfs-ordering-policy"
    usual = FlowSettings().default_band
    return BandSettings(
        resolve(f"{path}.fairnessPolicyRef", fairness, FairnessPolicy),
        resolve(f"{path}.orderingPolicyRef", ordering, OrderingPolicy),
        _limit(spec.max_bytes, f"{path}.maxBytes") or usual.max_bytes,
        _limit(spec.max_requests, f"{path}.maxRequests") or usual.max_requests,
    )


def _limit(quantity: Quantity, path: str) -> int:
    """A limit, or 0 if none is set."""
    try:
        limit = math.ceil(parse_quantity(str(quantity)))
    except ValueError as error:
        raise FieldError(path, str(error)) from None
    if limit < 0:
        raise FieldError(path, "expected a quantity of 0 or more")
    return limit
