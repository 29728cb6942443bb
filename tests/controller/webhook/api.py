"""Requests in a namespace of their own, and jobs as people submit them."""

import json
import secrets
from contextlib import contextmanager

from apportion._manifests.jobs.registry import INTEGRATIONS
from harness.control_plane import RequestFailed, wait_until
from tests import builders
from tests.builders import manifest
from tests.controller.objects import kueue_config

NAMESPACE = "scheduling"
K = "kueue.x-k8s.io/"
QUEUE, PRIORITY = f"{K}queue-name", f"{K}priority-class"
FRAMEWORKS = sorted({each.framework for each in INTEGRATIONS.values()})
_CLUSTER_SCOPED = ("ClusterQueue", "Cohort", "ResourceFlavor", "WorkloadPriorityClass")


class Api:
    def __init__(self, plane):
        self.plane = plane
        self.namespace = plane.namespace(f"team-{secrets.token_hex(4)}")

    def collection(self, obj):
        version, kind = obj["apiVersion"], obj["kind"]
        scope = "" if kind in _CLUSTER_SCOPED else f"/namespaces/{self.namespace}"
        plural = kind.lower() + ("es" if kind.endswith("s") else "s")
        return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural}"

    def path(self, obj):
        return f"{self.collection(obj)}/{obj['metadata']['name']}"

    def create(self, obj):
        made = self.plane.request("POST", self.collection(obj), obj)
        if "status" in obj:
            changes = {"status": obj["status"]}
            made = self.plane.request("PATCH", f"{self.path(obj)}/status", changes)
        return made

    @contextmanager
    def having(self, obj):
        self.create(obj)
        try:
            yield
        finally:
            self.plane.request("DELETE", self.path(obj))

    def tried(self, obj):
        """The object as it would be stored."""
        return self.plane.request("POST", f"{self.collection(obj)}?dryRun=All", obj)

    def refusal(self, obj, changes=None):
        """The error that the creation would get, or else these changes. Empty if none."""
        try:
            if changes is None:
                self.tried(obj)
            else:
                part = "/status" if "status" in changes else ""
                self.plane.request("PATCH", f"{self.path(obj)}{part}?dryRun=All", changes)
        except RequestFailed as error:
            return str(error)
        return ""


@contextmanager
def configured(api, **settings):
    """With these in Kueue's ConfigMap. A deleted one stays in force, so it ends enabling all."""

    def write(fields):
        text = "".join(f"{name}: {json.dumps(value)}\n" for name, value in fields.items())
        body = json.dumps(kueue_config(text))
        api.plane.kubectl("apply", "--namespace=kueue-system", "-f", "-", stdin=body)

    write(settings)
    try:
        yield
    finally:
        write({"integrations": {"frameworks": FRAMEWORKS}})
        fresh = Api(api.plane)
        wait_until(lambda: gates_of(fresh.tried(pod())), "Pods to be gated again", seconds=60)
        wait_until(lambda: "denied" in fresh.refusal(pod("Bad_Name")), seconds=60)


def marked(obj, labels=None, annotations=None, **spec):
    """With labels and annotations whose names lack Kueue's prefix, and more of a spec."""
    for part, values in ("labels", labels), ("annotations", annotations):
        if values:
            obj["metadata"].setdefault(part, {}).update({K + k: v for k, v in values.items()})
    if spec:
        obj.setdefault("spec", {}).update(spec)
    return obj


def job(queue="team", *, topology=None, **options):
    made = builders.job("work", pods=4, queue=queue)
    made["spec"]["suspend"] = False
    made["spec"]["template"]["metadata"] = marked({"metadata": {}}, None, topology)["metadata"]
    return marked(made, **options)


def pod(queue="team", **options):
    labels = {"labels": {QUEUE: queue} if queue else {}}
    return marked(
        manifest("v1", "Pod", "work", metadata=labels, spec=builders.pod_spec(1)), **options
    )


def serving(kind, queue="team", *, replicas=2, ready=0, **options):
    made = builders.deployment("work", replicas, queue=queue) | {"kind": kind}
    status = {"status": {"replicas": ready, "readyReplicas": ready}} if ready else {}
    return marked(made, **options) | status


def owned(obj, owner):
    reference = builders.owned_by(owner)[0] | {"uid": owner["metadata"]["uid"]}
    obj["metadata"]["ownerReferences"] = [reference]
    return obj


def gates_of(made):
    return [each["name"].removeprefix(K) for each in made["spec"].get("schedulingGates", ())]
