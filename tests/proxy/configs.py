"""Configs for the router's tests, and a reading of its metrics."""

import json

from prometheus_client.parser import text_string_to_metric_families

from tests.proxy.wire import get


def config(*plugins, profile=(), **more):
    """Plugins are types or whole entries, and `profile` names those that the one profile runs."""
    entries = [{"type": each} if isinstance(each, str) else each for each in plugins]
    profiles = [{"name": "default", "plugins": [{"pluginRef": each} for each in profile]}]
    head = {"apiVersion": "llm-d.ai/v1", "kind": "EndpointPickerConfig"}
    return head | {"plugins": entries, "schedulingProfiles": profiles} | more


def one_at_a_time(**flow_control):
    """Each endpoint takes one request, and the rest wait in the router."""
    detector = {"type": "concurrency-detector", "parameters": {"maxConcurrency": 1}}
    saturation = {"saturationDetector": {"pluginRef": "concurrency-detector"}}
    band = {"defaultPriorityBand": {"fairnessPolicyRef": "round-robin-fairness-policy"}}
    return config(
        detector,
        "active-request-scorer",
        "round-robin-fairness-policy",
        profile=["active-request-scorer"],
        featureGates=["flowControl"],
        flowControl=saturation | band | flow_control,
    )


def prefill_and_decode():
    deciders = {"deciders": {"prefill": "always-disagg-pd-decider"}}
    profiles = [
        {"name": stage, "plugins": [{"pluginRef": f"{stage}-filter"}]}
        for stage in ("prefill", "decode")
    ]
    return config(
        "always-disagg-pd-decider",
        {"type": "disagg-profile-handler", "parameters": deciders},
        "prefill-filter",
        "decode-filter",
        schedulingProfiles=profiles,
    )


def written(path, value):
    path.write_text(json.dumps(value) + "\n")
    return path


def listing(path, **backends_and_labels):
    """An endpoints file. Each keyword is a name, with a backend and its labels."""
    entries = [
        {"name": name, "url": backend.url, "labels": labels}
        for name, (backend, labels) in backends_and_labels.items()
    ]
    return written(path, {"endpoints": entries})


async def metric(rig, name, **labels):
    """The sum of the router's series that have these labels, or None if it has none."""
    page = (await rig.admin(get("/metrics"))).body.decode()
    values = [
        sample.value
        for family in text_string_to_metric_families(page)
        for sample in family.samples
        if sample.name == f"apportion_route_{name}" and labels.items() <= sample.labels.items()
    ]
    return sum(values) if values else None


def reaches(rig, name, value, **labels):
    """A condition for `until`."""

    async def holds():
        return await metric(rig, name, **labels) == value

    return holds
