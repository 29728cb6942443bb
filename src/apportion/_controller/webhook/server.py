"""The webhook as a process: following Kueue's settings, serving, and keeping itself registered."""

import asyncio
import logging
import ssl
from contextlib import suppress
from datetime import UTC, datetime
from functools import partial
from typing import NoReturn

import msgspec
from aiohttp import web

from apportion._controller.kueue_config import ConfigMapWatch, read_configuration_file
from apportion._controller.logs import log_as_json
from apportion._controller.monitoring import serve
from apportion._controller.webhook import certificates, reviews
from apportion._controller.webhook.registration import MUTATING, VALIDATING, Registration
from apportion._controller.webhook.settings import CONFIGURATION, SECRET, WebhookSettings
from apportion._files import Document
from apportion._files.schema import Raw
from apportion._kube.client import KubeClient, connect, only
from apportion._kube.connection import load_key_pair
from apportion._kube.errors import Conflict, KubeError, NotFound
from apportion._kube.informer import Informer
from apportion._kube.kubeconfig import find_connection
from apportion._kube.resources import Key
from apportion._kube.tasks import first_of, until, until_signalled
from apportion._manifests import kinds
from apportion._manifests.cluster_objects import ClusterObjects
from apportion._manifests.environment import Environment
from apportion._manifests.kueue.queueing import DEFAULT
from apportion._manifests.objects import KUEUE, GroupKind, Object
from apportion._model.errors import InputError

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 2  # the API server waits for an answer meanwhile
_CHECK_SECONDS = 5
_DRAIN_SECONDS = 10
_LARGEST_REVIEW = 8 << 20  # two versions of the largest object


class _Review(msgspec.Struct):
    request: reviews.AdmissionRequest


def run(settings: WebhookSettings) -> None:
    """Run until SIGTERM or SIGINT."""
    log_as_json()
    asyncio.run(_run(settings))


async def _run(settings: WebhookSettings) -> None:
    file = read_configuration_file(settings.kueue_config) if settings.kueue_config else None
    connection = find_connection(settings.kubeconfig, settings.context)
    async with connect(connection, patience=_PATIENCE_SECONDS) as client:
        try:
            await first_of(_Webhook(client, settings, file).run(), until_signalled())
        except KubeError as error:
            raise InputError(f"cannot start: {error}; see deploy/webhook.yaml") from None


class _Webhook:
    def __init__(self, client: KubeClient, settings: WebhookSettings, file: Object | None) -> None:
        self._client, self._settings, self._file = client, settings, file
        self._config_map = ConfigMapWatch(client, settings.kueue_namespace)
        self._defaults: dict[tuple[GroupKind, Key], Object] = {}
        self._env: Environment | None = None
        self._tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self._served: certificates.IssuedCertificate | None = None

    async def run(self) -> None:
        informers = await self._informers()
        for informer in informers:
            await informer.sync()
        await first_of(self._serve(), *(each.run() for each in informers))

    async def _informers(self) -> list[Informer]:
        while kinds.LOCAL_QUEUE not in (served := await self._client.discover({KUEUE})):
            log.warning("waiting for Kueue's CRDs")
            await asyncio.sleep(_CHECK_SECONDS)
        named = only(Key("", DEFAULT))
        return [
            Informer(self._client, served[kind], partial(self._observe, kind), named)
            for kind in (kinds.LOCAL_QUEUE, kinds.WORKLOAD_PRIORITY_CLASS)
            if kind in served
        ] + ([] if self._file else [self._config_map.informer])

    def _observe(self, kind: GroupKind, key: Key, raw: Raw | None) -> None:
        if raw:
            self._defaults[kind, key] = Object.of(Document(raw))
        else:
            del self._defaults[kind, key]
        self._env = None

    def _environment(self) -> Environment:
        source = self._file or self._config_map.last_good
        if self._env is None or self._env.configured_by is not source:
            objects = ClusterObjects(self._defaults.values())
            self._env = Environment(objects, [], configured_by=source)
        return self._env

    async def _serve(self) -> NoReturn:
        await until(lambda: not self._config_map.problem)
        ca_bundle = await self._renew_certificates()
        app = web.Application(client_max_size=_LARGEST_REVIEW)
        app.add_routes([web.post("/{verb:mutate|validate}", self._review)])
        app.add_routes([web.get("/readyz", _ready)])
        host, port = self._settings.listen
        async with serve(app, host, port, self._tls, _DRAIN_SECONDS) as port:
            with suppress(Conflict):
                await self._register(port, ca_bundle)
            log.info("serving the webhook", extra={"host": host, "port": port})
            await self._stay_registered(port)

    async def _stay_registered(self, port: int) -> NoReturn:
        registered = None
        while True:
            await until(partial(self._has_changed, registered), _CHECK_SECONDS)
            registered = self._environment()
            try:
                await self._register(port, await self._renew_certificates())
            except Conflict:
                registered = None  # another replica wrote first, perhaps with older settings
            except KubeError as error:
                log.error("cannot keep the webhook registered", extra={"error": str(error)})

    def _has_changed(self, since: Environment | None) -> bool:
        return self._environment() is not since

    async def _renew_certificates(self) -> str:
        """Serve the right one, and give all for the API server to trust."""
        key, now = Key(self._settings.namespace, SECRET), datetime.now(UTC)
        renew = partial(certificates.renewed, self._client, key, self._settings.host, now)
        try:
            in_force = await renew()
        except Conflict:
            in_force = await renew()
        if (chosen := certificates.to_serve(in_force, now)) != self._served:
            load_key_pair(self._tls, chosen.with_key)
            self._served = chosen
            log.info("serving a certificate", extra={"expires": chosen.expires})
        return certificates.ca_bundle(in_force)

    async def _register(self, port: int, ca_bundle: str) -> None:
        """Fill in the two configurations. Whoever deletes those turns the webhook off."""
        wanted = Registration(self._environment(), self._settings.namespace, port, ca_bundle)
        for resource in (MUTATING, VALIDATING):
            with suppress(NotFound):
                stored = await self._client.get(resource, Key("", CONFIGURATION))
                if stored.get("webhooks") != (webhooks := wanted.webhooks(resource)):
                    await self._client.update(resource, stored | {"webhooks": webhooks})
                    log.info("registered", extra={"in": resource.kind})

    async def _review(self, http: web.Request) -> web.Response:
        """An error status leaves the outcome to the failure policy."""
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
            if http.match_info["verb"] == "mutate":
                response = await reviews.mutate(request, self._environment(), self._client)
            else:
                response = await reviews.validate(request, self._environment(), self._client)
        except (msgspec.DecodeError, InputError) as error:
            return web.Response(status=400, text=f"cannot read the review: {error}")
        except KubeError as error:
            log.warning("cannot read an owner", extra={"error": str(error)})
            return web.Response(status=503, text=f"cannot read an owner: {error}")
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
        body = msgspec.json.encode(review | {"response": response | {"uid": request.uid}})
        return web.Response(body=body, content_type="application/json")


async def _ready(_: web.Request) -> web.Response:
    return web.Response(text="ok\n")
