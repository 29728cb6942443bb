"""A real Kueue on a `ControlPlane`, with its webhooks, metrics and probes on loopback.

    with ControlPlane(folder) as plane:
        kueue = Kueue(plane, {"fairSharing": {"preemptionStrategies": [...]}})
        kueue.install()  # in place of `plane.install_kueue()`
        kueue.start()

`$APPORTION_KUEUE` names its binary. No package has one, so without it tests skip, even under CI.
It stops with the control plane, and its log is in that one's folder.
"""

import base64
import http.client
import json
import os
import ssl
import subprocess
from datetime import UTC, datetime, timedelta
from ipaddress import ip_address
from pathlib import Path
from unittest import SkipTest

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from prometheus_client.parser import text_string_to_metric_families

from harness.control_plane import wait_until
from harness.machine import free_port, shared

NAMESPACE = "kueue-system"
_GROUP = "kueue.x-k8s.io"
_LWS = "leaderworkerset.x-k8s.io"
_CONVERTED = ("workloads", "clusterqueues", "localqueues", "cohorts", "multikueueclusters")
# The group, version and kind that each framework's webhooks are for.
FRAMEWORKS = {
    "batch/job": ("batch", "v1", "job"),
    "jobset.x-k8s.io/jobset": ("jobset.x-k8s.io", "v1alpha2", "jobset"),
    **{
        f"kubeflow.org/{name}": ("kubeflow.org", "v2beta1" if name == "mpijob" else "v1", name)
        for name in ("jaxjob", "mpijob", "paddlejob", "pytorchjob", "tfjob", "xgboostjob")
    },
    **{f"ray.io/{name}": ("ray.io", "v1", name) for name in ("raycluster", "rayjob", "rayservice")},
    "trainer.kubeflow.org/trainjob": ("trainer.kubeflow.org", "v1alpha1", "trainjob"),
    "workload.codeflare.dev/appwrapper": ("workload.codeflare.dev", "v1beta2", "appwrapper"),
    f"{_LWS}/leaderworkerset": (_LWS, "v1", "leaderworkerset"),
    "pod": ("", "v1", "pod"),
    "deployment": ("apps", "v1", "deployment"),
    "statefulset": ("apps", "v1", "statefulset"),
}
# As Kueue's own manifests have it.
_CONCURRENCY = {
    "Job.batch": 5,
    "Pod": 5,
    f"Workload.{_GROUP}": 10,
    f"LocalQueue.{_GROUP}": 5,
    f"ClusterQueue.{_GROUP}": 5,
}
_DEFAULTED = ("clusterqueue", "resourceflavor", "workload")
_DEFAULTED_ON_UPDATE = ("deployment", "statefulset", "leaderworkerset")


def kueue_binary():
    path = os.environ.get("APPORTION_KUEUE")
    if not path:
        raise SkipTest("set APPORTION_KUEUE to the binary of Kueue's manager")
    return Path(path).resolve(strict=True)


class Kueue:
    """`settings` are top-level fields of its Configuration. Install each framework's CRD first."""

    def __init__(self, plane, settings=(), frameworks=("batch/job",)):
        self._binary = kueue_binary()
        self._plane = plane
        self._frameworks = frameworks
        self._certificates = plane.folder / "kueue-certificates"
        self._webhook_port, self._metrics_port, self._probe_port = (free_port() for _ in range(3))
        self._authority = ""  # base64 of its certificate
        self.configuration = {
            "apiVersion": f"config.{_GROUP}/v1beta2",
            "kind": "Configuration",
            "namespace": NAMESPACE,
            "webhook": {
                "host": "127.0.0.1",
                "port": self._webhook_port,
                "certDir": str(self._certificates),
            },
            "metrics": {"bindAddress": f"127.0.0.1:{self._metrics_port}"},
            "health": {"healthProbeBindAddress": f"127.0.0.1:{self._probe_port}"},
            "leaderElection": {"leaderElect": True, "resourceNamespace": NAMESPACE},
            "controller": {"groupKindConcurrency": _CONCURRENCY},
            "integrations": {"frameworks": list(frameworks)},
            **dict(settings),
        }
        # That server listens on every interface, and keeps its certificates in a fixed folder.
        gates = self.configuration.get("featureGates", {})
        self.configuration["featureGates"] = gates | {"VisibilityOnDemand": False}

    def install(self):
        """Create what Kueue's own manifests would, but for its Deployment and its roles."""
        plane = self._plane
        shared("data/crds/kueue")
        plane.install_kueue()
        plane.namespace(NAMESPACE)
        self._write_certificates()
        data = {"controller_manager_config.yaml": json.dumps(self.configuration)}
        config_map = {"metadata": {"name": "kueue-manager-config"}, "data": data}
        plane.request("POST", f"/api/v1/namespaces/{NAMESPACE}/configmaps", config_map)
        webhook = {"clientConfig": self._client("/convert"), "conversionReviewVersions": ["v1"]}
        for plural in _CONVERTED:
            crd = f"/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{plural}.{_GROUP}"
            conversion = {"strategy": "Webhook", "webhook": webhook}
            plane.request("PATCH", crd, {"spec": {"conversion": conversion}})
        self._create_webhooks("mutating", "mutate", _DEFAULTED)
        self._create_webhooks("validating", "validate", (*_DEFAULTED, "cohort"))

    def start(self):
        """Return once its webhooks answer and its controllers run."""
        plane, config = self._plane, self._plane.folder / "kueue.json"
        config.write_text(json.dumps(self.configuration))
        command = [self._binary, f"--kubeconfig={plane.kubeconfig}", f"--config={config}"]
        with (plane.folder / "kueue.log").open("ab") as log:
            process = plane.processes["kueue"] = subprocess.Popen(command, stdout=log, stderr=log)

        def ready():
            if process.poll() is not None:
                log = (plane.folder / "kueue.log").read_text()
                raise RuntimeError(f"Kueue exited:\n{log[-2000:]}")
            try:
                _get(http.client.HTTPConnection("127.0.0.1", self._probe_port), "/readyz")
                name = "controller_runtime_max_concurrent_reconciles"
                started = {labels["controller"] for labels, _ in self.metrics(name).get(name, ())}
                return "workload_controller" in started
            except OSError:
                return False

        wait_until(ready, "Kueue", seconds=180)

    def stop(self):
        """End it as the kubelet would, which frees its Lease. `plane.stop("kueue")` does not."""
        process = self._plane.processes.pop("kueue")
        process.terminate()
        process.wait()

    def metrics(self, *prefixes):
        """The (labels, value) of each sample, by name: of all, or of those with these prefixes."""
        tls = ssl.create_default_context()
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE  # it signs that one itself
        link = http.client.HTTPSConnection("127.0.0.1", self._metrics_port, context=tls)
        text = _get(link, "/metrics", {"Authorization": f"Bearer {self._plane.token}"})
        kept = "\n".join(line for line in text.splitlines() if line.startswith(prefixes or ""))
        samples = {}
        for family in text_string_to_metric_families(kept):
            for sample in family.samples:
                samples.setdefault(sample.name, []).append((sample.labels, sample.value))
        return samples

    def _client(self, path):
        return {"url": f"https://127.0.0.1:{self._webhook_port}{path}", "caBundle": self._authority}

    def _create_webhooks(self, kind, verb, own_kinds):
        targets = [(_GROUP, "v1beta2", name) for name in own_kinds]
        webhooks = []
        for group, version, name in (*targets, *map(FRAMEWORKS.get, self._frameworks)):
            on_update = verb == "validate" or name in _DEFAULTED_ON_UPDATE
            rule = {
                "apiGroups": [group],
                "apiVersions": [version],
                "operations": ["CREATE", "UPDATE"] if on_update else ["CREATE"],
                "resources": [f"{name}s", *(["workloads/status"] * (name == "workload"))],
            }
            path = f"/{verb}-{group.replace('.', '-')}-{version}-{name}"
            webhooks.append(
                {
                    "name": f"{verb[0]}{name}.kb.io",
                    "clientConfig": self._client(path),
                    "rules": [rule],
                    "admissionReviewVersions": ["v1"],
                    "sideEffects": "None",
                    "timeoutSeconds": 30,
                }
            )
        labels = {"app.kubernetes.io/name": "kueue"}
        metadata = {"name": f"kueue-{kind}-webhook-configuration", "labels": labels}
        body = {"metadata": metadata, "webhooks": webhooks}
        collection = f"/apis/admissionregistration.k8s.io/v1/{kind}webhookconfigurations"
        self._plane.request("POST", collection, body)

    def _write_certificates(self):
        """Kueue keeps those in its Secret only if they have the names that it would give them."""
        authority = _certificate([x509.DNSName("kueue-ca")])
        service = x509.DNSName(f"kueue-webhook-service.{NAMESPACE}.svc")
        serving = _certificate([service, x509.IPAddress(ip_address("127.0.0.1"))], authority)
        files, pem = {}, serialization.Encoding.PEM
        for name, (certificate, key) in (("ca", authority), ("tls", serving)):
            form = serialization.PrivateFormat.TraditionalOpenSSL
            files[f"{name}.crt"] = certificate.public_bytes(pem)
            files[f"{name}.key"] = key.private_bytes(pem, form, serialization.NoEncryption())
        self._certificates.mkdir()
        for name, content in files.items():
            (self._certificates / name).write_bytes(content)
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        self._authority = data["ca.crt"]
        secret = {"metadata": {"name": "kueue-webhook-server-cert"}, "data": data}
        self._plane.request("POST", f"/api/v1/namespaces/{NAMESPACE}/secrets", secret)


def _get(link, path, headers=()):
    try:
        link.request("GET", path, headers=dict(headers))
        response = link.getresponse()
        if response.status != 200:
            raise ConnectionError(f"{path}: HTTP {response.status}")
        return response.read().decode()
    finally:
        link.close()


def _certificate(names, issuer=None):
    """A certificate and its key. Without an issuer it is an authority."""
    key, now = rsa.generate_private_key(65537, 2048), datetime.now(UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, names[0].value)])
    builder = (
        x509.CertificateBuilder()
        .subject_name(subject)
        .issuer_name(issuer[0].subject if issuer else subject)
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(now - timedelta(hours=1))
        .not_valid_after(now + timedelta(days=365))  # Kueue renews them 90 days ahead
        .add_extension(x509.SubjectAlternativeName(names), critical=False)
        .add_extension(x509.BasicConstraints(ca=not issuer, path_length=None), critical=True)
    )
    return builder.sign(issuer[1] if issuer else key, hashes.SHA256()), key
