"""Standing in for the kubelets of a real control plane, and evicting its Pods."""

import json
from collections import Counter
from contextlib import suppress

from harness.control_plane import RequestFailed
from tests.builders import manifest

PODS = "/api/v1/namespaces/default/pods"
JOBS = "/apis/batch/v1/namespaces/default/jobs"
BUDGETS = "/apis/policy/v1/namespaces/default/poddisruptionbudgets"
READY = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


def budget(name, selected="", **rule):
    rule["selector"] = {"matchLabels": {"app": selected or name}}
    return manifest("policy/v1", "PodDisruptionBudget", name, spec=rule)


def play_kubelet(plane):
    """Start the Pods that have a node, and stop those that are deleted. Return all as they were."""
    pods = plane.request("GET", PODS)["items"]
    for pod in pods:
        path, phase = f"{PODS}/{pod['metadata']['name']}", pod["status"]["phase"]
        with suppress(RequestFailed):
            if "deletionTimestamp" in pod["metadata"]:
                plane.request("PATCH", f"{path}/status", {"status": {"phase": "Failed"}})
                plane.request("DELETE", path, {"gracePeriodSeconds": 0})
            elif pod["spec"].get("nodeName") and phase == "Pending":
                plane.request("PATCH", f"{path}/status", {"status": READY})
    return pods


def places(plane):
    """The number of Pods by app and node. One that is starting or stopping is on `?`."""

    def node(pod):
        is_up = pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]
        is_unschedulable = "Unschedulable" in json.dumps(pod["status"])
        return pod["spec"]["nodeName"] if is_up else "" if is_unschedulable else "?"

    return Counter((pod["metadata"]["labels"]["app"], node(pod)) for pod in play_kubelet(plane))


def evict(plane, name, **options):
    """Whether the API server allows it."""
    body = manifest("policy/v1", "Eviction", name, deleteOptions=options)
    try:
        plane.request("POST", f"{PODS}/{name}/eviction", body)
    except RequestFailed as refusal:
        if refusal.status not in (429, 500):
            raise
        return False
    return True
