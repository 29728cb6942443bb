"""The findings in how Kueue and our webhook are installed. They take requests of their own."""

from collections.abc import AsyncIterator

from apportion._controller.other_schedulers import KUEUES_LEASE
from apportion._controller.preflight.findings import PreflightFinding
from apportion._controller.settings import ControllerSettings
from apportion._controller.webhook.registration import (
    MUTATING,
    PROBE,
    VALIDATING,
    Registration,
    guarded_kinds,
)
from apportion._controller.webhook.settings import CONFIGURATION
from apportion._files import Document
from apportion._files.schema import Raw
from apportion._kube.client import KubeClient, Selection, only
from apportion._kube.errors import ApiError, Forbidden, NotFound
from apportion._kube.resources import LEASES, ApiResource, Key
from apportion._manifests.environment import Environment
from apportion._manifests.kueue import names
from apportion._manifests.kueue.installation import CONFIG_MAP_NAME
from apportion._manifests.kueue.webhooks.defaults import SERVING, suspending_parent
from apportion._manifests.objects import KUEUE, Object

_CRDS = ApiResource(
    "apiextensions.k8s.io", "v1", "customresourcedefinitions", "CustomResourceDefinition", False
)
_CONVERTED = ("clusterqueues", "cohorts", "localqueues", "workloads")
_VERSION = "v1beta2"
_OUR_WEBHOOK = f"webhook {CONFIGURATION}"


class Installation:
    """A dry run has only the right to read, so it leaves out what needs a Lease."""

    def __init__(self, client: KubeClient, settings: ControllerSettings, env: Environment) -> None:
        self._client, self._settings, self._env = client.independent(), settings, env

    async def findings(self) -> AsyncIterator[PreflightFinding]:
        """Raises KubeError."""
        for check in (self._webhook, self._kueue, self._stored_versions, self._serving_kinds):
            try:
                async for finding in check():
                    yield finding
            except Forbidden as error:
                subject = check.__name__.strip("_").replace("_", " ")
                yield PreflightFinding("rights", subject, f"cannot be checked: {error}")

    async def _webhook(self) -> AsyncIterator[PreflightFinding]:
        if problem := await self._why_not_registered() or await self._why_not_answering():
            yield PreflightFinding("webhook", _OUR_WEBHOOK, problem)

    async def _why_not_registered(self) -> str:
        unguarded = "so new work is not stopped until its admission, nor checked"
        for resource in (MUTATING, VALIDATING):
            try:
                stored = (await self._client.get(resource, Key("", CONFIGURATION))).get("webhooks")
            except NotFound:
                return f"it is not installed, {unguarded}; apply deploy/webhook.yaml"
            if not stored:
                return f"it has never started, {unguarded}; see the log of its Pods"
            namespace = stored[0]["clientConfig"].get("service", {}).get("namespace", "")
            wanted = Registration(self._env, namespace, 0, "").webhooks(resource)
            if list(map(_scope, stored)) != list(map(_scope, wanted)):
                return (
                    "it is not registered for the kinds and namespaces that the controller queues; "
                    "check that it runs, with the same version and the same options for Kueue"
                )
        return ""

    async def _why_not_answering(self) -> str:
        """Only a request through the API server shows that it can reach and trust the webhook."""
        if self._settings.dry_run:
            return ""
        probe = {"generateName": "apportion-", "namespace": "kube-system", "labels": {PROBE: ""}}
        try:
            await self._client.create(LEASES, {"metadata": probe}, dry_run=True)
        except ApiError as error:
            if "failed calling webhook" not in error.message:
                raise
            return f"it does not answer, so work that names a queue is refused: {error.message}"
        return ""

    async def _kueue(self) -> AsyncIterator[PreflightFinding]:
        configurations = (await self._client.list_all(MUTATING)).objects
        if self._settings.dry_run or not any(map(_is_kueues, configurations)):
            return
        namespace = self._settings.kueue_namespace
        if not self._env.configured_by:
            message = "it is missing, so Kueue's settings would be lost; give --kueue-config"
            yield PreflightFinding(
                "kueue-configuration", f"ConfigMap {namespace}/{CONFIG_MAP_NAME}", message
            )
        lease = Key(namespace, KUEUES_LEASE)
        if not (await self._client.list_all(LEASES, only(lease))).objects:
            message = (
                "it is missing, but Kueue's webhooks are registered. If Kueue runs, both would "
                "admit: give --kueue-namespace, or turn on its leader election. If not, remove them"
            )
            yield PreflightFinding("kueue-lease", f"Lease {lease}", message)

    async def _stored_versions(self) -> AsyncIterator[PreflightFinding]:
        for name in (f"{plural}.{KUEUE}" for plural in _CONVERTED):
            for crd in (await self._client.list_all(_CRDS, only(Key("", name)))).objects:
                is_converted = crd["spec"].get("conversion", {}).get("strategy") == "Webhook"
                if is_converted and (older := set(crd["status"]["storedVersions"]) - {_VERSION}):
                    message = (
                        f"objects may be stored as {', '.join(sorted(older))}, and only Kueue "
                        f"converts them; migrate them all to {_VERSION}"
                    )
                    yield PreflightFinding("stored-version", f"{_CRDS.kind} {name}", message)

    async def _serving_kinds(self) -> AsyncIterator[PreflightFinding]:
        """Their Pods show no sign of a queue unless a webhook has marked their templates."""
        enabled = [kind for kind in guarded_kinds(self._env) if kind in SERVING]
        served = await self._client.discover({group for group, _ in enabled})
        for kind in filter(served.__contains__, enabled):
            listing = await self._client.list_all(served[kind], Selection(labels=names.QUEUE))
            for obj in map(Object.of, map(Document, listing.objects)):
                is_own = self._env.manages(obj.namespace) and not obj.meta.owner_references
                if is_own and not suspending_parent(obj):
                    message = "it was created without the webhook, so its Pods are not gated"
                    yield PreflightFinding("outside-quota", obj.subject, f"{message}; restart it")


def _is_kueues(configuration: Raw) -> bool:
    rules = (rule for each in configuration.get("webhooks", ()) for rule in each.get("rules", ()))
    is_named = "kueue" in configuration["metadata"]["name"]
    return is_named and any(KUEUE in rule["apiGroups"] for rule in rules)


def _scope(webhook: Raw) -> Raw:
    return {name: value for name, value in webhook.items() if name != "clientConfig"}
