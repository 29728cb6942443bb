"""Which requests the API server sends to the webhook, and which of them an outage refuses."""

from collections.abc import Collection, Iterable, Iterator

from msgspec import Struct

from apportion._controller.webhook.settings import CONTROLLER_ACCOUNT, SERVICE
from apportion._files.schema import Raw
from apportion._kube.resources import LEASES, ApiResource
from apportion._manifests import kinds
from apportion._manifests.environment import Environment
from apportion._manifests.kueue import names
from apportion._manifests.kueue.queueing import DEFAULT
from apportion._manifests.kueue.webhooks import queues
from apportion._manifests.kueue.webhooks.defaults import GUARDED, SERVING, is_enabled
from apportion._manifests.objects import GroupKind
from apportion._model.selectors import Requirement

MUTATING, VALIDATING = (
    ApiResource("admissionregistration.k8s.io", "v1", f"{kind.lower()}s", kind, namespaced=False)
    for kind in ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")
)
PROBE = "apportion.dev/probe"  # the label of a Lease whose creation is only tried

_NAMESPACE_NAME = "kubernetes.io/metadata.name"
_SECONDS = {"Fail": 10, "Ignore": 3}
_CREATE, _UPDATE = "CREATE", "UPDATE"
_JOB_PARTS = ("spec", "metadata.?labels", "metadata.?annotations")
_WORKLOAD_PARTS = (
    *("spec.?podSets", "metadata.?annotations"),
    *(f"status.?{name}" for name in ("admission", "admissionChecks", "reclaimablePods")),
    "status.?clusterName",
)
_HAS_PARENT = f'object.metadata.?annotations[?"{names.SUSPENDING_PARENT}"].hasValue()'


def plural_of(kind: GroupKind) -> str:
    """Known without discovery, so that a CRD is guarded from the moment that it is installed."""
    return "topologies" if kind == kinds.TOPOLOGY else f"{kind[1].lower()}s"


def guarded_kinds(env: Environment) -> list[GroupKind]:
    configuration = env.configuration
    return [
        kind
        for kind in GUARDED
        if (configuration.gates_pods if kind == kinds.POD else is_enabled(kind, configuration))
    ]


class Registration(Struct, frozen=True):
    """Every default is spelled out, so that what is stored can be compared with what is wanted."""

    env: Environment
    namespace: str  # the webhook's own
    port: int
    ca_bundle: str

    def webhooks(self, resource: ApiResource) -> list[Raw]:
        if resource == MUTATING:
            own = {"reinvocationPolicy": "IfNeeded"}
            return [each | own | self._client("/mutate") for each in self._mutating()]
        # The controller's work goes on through an outage.
        user = f"system:serviceaccount:{self.namespace}:{CONTROLLER_ACCOUNT}"
        other = _condition("not-the-controller", f'request.userInfo.username != "{user}"')
        return [
            each
            | {"matchConditions": [other, *each["matchConditions"]]}
            | self._client("/validate")
            for each in self._validating()
        ]

    def _mutating(self) -> Iterator[Raw]:
        yield from self._of_jobs(updated=SERVING)
        leases = _rule(LEASES.group, [LEASES.plural], [_CREATE])
        yield _webhook("probe", [leases], objects=[Requirement(PROBE, "Exists")])

    def _validating(self) -> Iterator[Raw]:
        yield from self._of_jobs(updated=GUARDED)
        rules = _rules(queues.CHECKS, queues.CHECKS)
        yield _webhook("queues", rules, conditions=[_changes("spec")])
        rule = _rule(kinds.WORKLOAD[0], ["workloads", "workloads/status"], [_CREATE, _UPDATE])
        yield _webhook("workloads", [rule], conditions=[_changes(*_WORKLOAD_PARTS)])

    def _of_jobs(self, updated: Collection[GroupKind]) -> Iterator[Raw]:
        """Work that names a queue waits for the webhook. No other work does."""
        configuration, guarded = self.env.configuration, guarded_kinds(self.env)
        managed = [
            *configuration.managed_namespaces.requirements,
            Requirement(_NAMESPACE_NAME, "NotIn", (self.namespace,)),
        ]
        queued, unlabelled = ([Requirement(names.QUEUE, how)] for how in ("Exists", "DoesNotExist"))
        changes = _changes(*_JOB_PARTS)
        if guarded:
            yield _webhook("queued", _rules(guarded, updated), managed, queued, [changes])
        if kinds.POD in guarded:
            conditions = [_condition("has-a-queued-parent", _HAS_PARENT), changes]
            yield _webhook("gated", _rules([kinds.POD], updated), managed, unlabelled, conditions)
        defaults = self.env.cluster_objects.of(kinds.LOCAL_QUEUE)
        with_default = tuple(each.namespace for each in defaults if each.name == DEFAULT)
        if not configuration.manages_unlabelled:
            managed.append(Requirement(_NAMESPACE_NAME, "In", with_default))
        enabled = [kind for kind in guarded if is_enabled(kind, configuration)]
        if enabled and (configuration.manages_unlabelled or with_default):
            rules = _rules(enabled, updated)
            yield _webhook("unlabelled", rules, managed, unlabelled, [changes], on_failure="Ignore")

    def _client(self, path: str) -> Raw:
        service = {"namespace": self.namespace, "name": SERVICE, "path": path, "port": self.port}
        return {"clientConfig": {"service": service, "caBundle": self.ca_bundle}}


def _webhook(
    name: str,
    rules: list[Raw],
    namespaces: Iterable[Requirement] = (),
    objects: Iterable[Requirement] = (),
    conditions: list[Raw] | None = None,
    on_failure: str = "Fail",
) -> Raw:
    return {
        "name": f"{name}.apportion.dev",
        "rules": rules,
        "namespaceSelector": _selector(namespaces),
        "objectSelector": _selector(objects),
        **({"matchConditions": conditions} if conditions else {}),
        "matchPolicy": "Equivalent",
        "failurePolicy": on_failure,
        "timeoutSeconds": _SECONDS[on_failure],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }


def _rules(created: Iterable[GroupKind], updated: Collection[GroupKind]) -> list[Raw]:
    return [
        _rule(kind[0], [plural_of(kind)], [_CREATE, _UPDATE] if kind in updated else [_CREATE])
        for kind in created
    ]


def _rule(group: str, resources: list[str], operations: list[str]) -> Raw:
    any_version = {"apiVersions": ["*"], "scope": "*"}
    return {"apiGroups": [group], "resources": resources, "operations": operations, **any_version}


def _selector(requirements: Iterable[Requirement]) -> Raw:
    expressions = [
        {"key": each.key, "operator": each.operator}
        | ({"values": list(each.values)} if each.values else {})
        for each in requirements
    ]
    return {"matchExpressions": expressions} if expressions else {}


def _changes(*parts: str) -> Raw:
    """Other updates, such as the release of a finalizer, do not need the webhook."""
    differences = (f"object.?{part} != oldObject.?{part}" for part in parts)
    return _condition("is-new-or-edited", " || ".join(("oldObject == null", *differences)))


def _condition(name: str, expression: str) -> Raw:
    return {"name": name, "expression": expression}
