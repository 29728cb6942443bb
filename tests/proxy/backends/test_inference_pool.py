"""An InferencePool on a real API server, followed with only the rights that `deploy/` grants."""

import asyncio
import secrets

import pytest
import typer.main
import yaml

from apportion._cli.app import app
from apportion._model.errors import InputError
from apportion._proxy.server import Proxy
from apportion._proxy.settings import ExtProcSettings, PoolSettings, ProxySettings
from harness.control_plane import ControlPlane
from harness.gateway import open_channel
from harness.machine import ROOT
from tests.proxy.backend import holds, sized
from tests.proxy.ext_proc.test_ext_proc import health
from tests.proxy.rig import ANY_PORT
from tests.proxy.wire import get, request, until

pytestmark = pytest.mark.server
DEPLOY = ROOT / "deploy/gateway"
LABELS = {"app": "model-server"}
# A stand-in that takes any fields. A group under k8s.io needs the annotation.
POOL_CRD = yaml.safe_load("""
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: inferencepools.inference.networking.k8s.io
  annotations: {api-approved.kubernetes.io: unapproved}
spec:
  group: inference.networking.k8s.io
  scope: Namespaced
  names: {kind: InferencePool, plural: inferencepools}
  versions:
    - name: v1
      served: true
      storage: true
      schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}
""")


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("plane")) as running:
        running.create(POOL_CRD)
        running.install_stand_in("llm-d.ai", "v1alpha2", "InferenceObjective")
        yield running


class Namespace:
    def __init__(self, plane):
        self.plane, self.name = plane, plane.namespace(f"test-{secrets.token_hex(4)}")
        self.pods = f"/api/v1/namespaces/{self.name}/pods"
        pools = f"/apis/inference.networking.k8s.io/v1/namespaces/{self.name}/inferencepools"
        self.pool = f"{pools}/model-servers"
        self.apply("endpoint-picker.yaml")
        kubeconfig = plane.kubeconfig_for(self.name, "apportion-picker")
        self.settings = PoolSettings(self.name, "model-servers", kubeconfig)

    def apply(self, name):
        self.plane.kubectl("apply", "-n", self.name, "-f", DEPLOY / name)

    def set_ports(self, *backends):
        ports = [{"number": each.port} for each in backends]
        self.plane.request("PATCH", self.pool, {"spec": {"targetPorts": ports}})

    def add_pod(self, name, ip, labels=LABELS, ready=True, **metadata):
        spec = {"containers": [{"name": "vllm", "image": "vllm"}], "nodeName": "gpu"}
        pod = {"metadata": {"name": name, "labels": labels, **metadata}, "spec": spec}
        self.plane.request("POST", self.pods, pod)
        self.set_ready(name, ready, podIP=ip, podIPs=[{"ip": ip}])

    def set_ready(self, name, ready, **status):
        conditions = [{"type": "Ready", "status": str(ready)}]
        body = {"status": {"phase": "Running", "conditions": conditions, **status}}
        self.plane.request("PATCH", f"{self.pods}/{name}/status", body)


@pytest.fixture
def namespace(plane):
    return Namespace(plane)


async def expect(rig, **states):
    async def shown():
        endpoints = (await rig.admin(get("/endpoints"))).json
        return {name.replace("-", "_"): each["state"] for name, each in endpoints.items()}

    async def as_expected():
        return await shown() == states

    try:
        await until(as_expected, 30)
    except TimeoutError:
        assert await shown() == states


async def test_ready_pods_come_and_go_and_one_that_is_deleted_drains(rig, namespace):
    first = await rig.backend(holds)
    for host in ("127.0.0.2", "127.0.0.3"):
        await rig.backend(host=host, port=first.port)
    namespace.apply("inference-pool.yaml")
    namespace.set_ports(first)
    namespace.add_pod("a", "127.0.0.1")
    namespace.add_pod("b", "127.0.0.2", ready=False)
    namespace.add_pod("c", "127.0.0.3", labels={"app": "other"})
    await rig.start(pool=namespace.settings)
    assert list((await rig.admin(get("/endpoints"))).json) == ["a-rank-0"]

    wire = await rig.connect(request())
    await until(lambda: first.calls)
    namespace.set_ready("b", True)
    namespace.plane.request("DELETE", f"{namespace.pods}/a")  # it lasts for its grace period
    await expect(rig, a_rank_0="draining", b_rank_0="up")
    first.calls[0].write(sized())
    assert (await wire.reply()).endpoint == "a-rank-0"

    selector = {"selector": {"matchLabels": {"app": "other"}}}
    namespace.plane.request("PATCH", namespace.pool, {"spec": selector})
    await expect(rig, c_rank_0="up")
    assert (await rig.complete()).endpoint == "c-rank-0"
    namespace.plane.request("DELETE", namespace.pool)
    await expect(rig)
    assert (await rig.ask(get("/readyz"))).status == 503


async def test_it_waits_for_its_pool_and_follows_ports_and_objectives(rig, namespace):
    ranks = [await rig.backend() for _ in range(2)]
    await rig.start(pool=namespace.settings, ext_proc=ExtProcSettings(ANY_PORT, tls=False))
    channel = await rig.enter_async_context(open_channel(rig.proxy.gateway.listening.port))
    assert [await health(channel, each) for each in ("liveness", "readiness")] == [
        "SERVING",
        "NOT_SERVING",
    ]
    namespace.apply("inference-pool.yaml")
    namespace.set_ports(*ranks)
    objectives = f"/apis/llm-d.ai/v1alpha2/namespaces/{namespace.name}/inferenceobjectives"
    elsewhere = {"spec": {"poolRef": {"name": "another"}}}
    namespace.plane.request("PATCH", f"{objectives}/batch", elsewhere)
    await until(lambda: rig.proxy._director.priorities == {"interactive": 100})
    namespace.add_pod("a", "127.0.0.1")
    namespace.add_pod(
        "b", "127.0.0.1", annotations={"llm-d.ai/active-ports": f"{ranks[1].port}, 1"}
    )
    await expect(rig, a_rank_0="up", a_rank_1="up", b_rank_1="up")
    assert await health(channel, "readiness") == "SERVING"
    for objective in ("interactive", "batch"):
        await rig.ask(request({}, "/v1/completions", f"x-llm-d-inference-objective: {objective}"))
    assert [each["priority"] for each in (await rig.admin(get("/requests"))).json] == [0, 100]

    await asyncio.to_thread(namespace.plane.stop, "kube-apiserver")
    assert (await rig.complete()).status == 200
    await asyncio.to_thread(namespace.plane.start_api_server)
    namespace.set_ready("a", False)
    await expect(rig, b_rank_1="up")


async def test_missing_rights_are_named_at_the_start(plane):
    settings = PoolSettings("default", "pool", plane.kubeconfig_for("default", "nobody"))
    with pytest.raises(InputError, match=r"--pool: .*forbidden.*endpoint-picker.yaml has the Role"):
        async with Proxy(ProxySettings(listen=ANY_PORT, pool=settings)).running():
            pass


def test_the_manifests_agree_with_each_other_and_with_the_command():
    texts = [path.read_text() for path in sorted(DEPLOY.iterdir())]
    kinds = {each["kind"]: each for text in texts for each in yaml.safe_load_all(text)}
    (container,) = kinds["Deployment"]["spec"]["template"]["spec"]["containers"]
    name, *arguments = container["args"]
    options = typer.main.get_command(app).commands[name].make_context(name, arguments).params
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    (served,), pool = kinds["Service"]["spec"]["ports"], kinds["InferencePool"]
    assert options["pool"] == f"$(POD_NAMESPACE)/{pool['metadata']['name']}"
    assert options["ext_proc"] == f"0.0.0.0:{ports[served['targetPort']]}"
    picker = pool["spec"]["endpointPickerRef"]
    assert picker["name"] == kinds["Service"]["metadata"]["name"]
    assert picker["port"]["number"] == served["port"]
    for probe in ("readiness", "liveness"):
        grpc = container[f"{probe}Probe"]["grpc"]
        assert (options["health_listen"], grpc["service"]) == (f"0.0.0.0:{grpc['port']}", probe)
