"""Commands that read a live cluster: as its admin, for a whole fleet, and under one Role."""

import asyncio
import json
import ssl
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import pytest

import apportion
from harness.control_plane import ControlPlane, wait_until
from tests import builders as b

pytestmark = pytest.mark.server
RBAC = "rbac.authorization.k8s.io"
VISIBILITY = "visibility.kueue.x-k8s.io"
SHORT = "couldn't assign flavors to pod set main: insufficient unused quota for nvidia.com/gpu"
AHEAD = 1200  # more than one page of the visibility API


def run(*arguments, code=0):
    command = [sys.executable, "-m", "apportion", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == code, done.stderr
    return done


def within(namespace, obj):
    obj["metadata"]["namespace"] = namespace
    return obj


def create(plane, obj):
    made = json.loads(plane.kubectl("create", "-ojson", "-f-", stdin=json.dumps(obj)))
    if "status" in obj:
        patch = "--subresource=status", "--type=merge", "-p", json.dumps({"status": obj["status"]})
        plane.kubectl("patch", "-f-", *patch, stdin=json.dumps(obj))
    return made


def with_conditions(workload, **conditions):
    said = [
        {"type": kind, "status": status, "reason": "Pending", "message": SHORT}
        | {"lastTransitionTime": b.time(0)}
        for kind, status in conditions.items()
    ]
    workload.setdefault("status", {})["conditions"] = said
    return workload


def grant(plane, name, *rules):
    """A kubeconfig with these rules in the namespace `lab`, and no others."""
    subject = {"kind": "ServiceAccount", "name": name, "namespace": "lab"}
    role = {"apiGroup": RBAC, "kind": "Role", "name": name}
    plane.create(
        within("lab", b.manifest(f"{RBAC}/v1", "Role", name, rules=rules)),
        within(
            "lab", b.manifest(f"{RBAC}/v1", "RoleBinding", name, roleRef=role, subjects=[subject])
        ),
    )
    user = f"--as=system:serviceaccount:lab:{name}"
    wait_until(lambda: "jobs" in plane.kubectl("auth", "can-i", "--list", "-nlab", user), "RBAC")
    return plane.kubeconfig_for("lab", name)


def may(verb, group, *resources):
    return {"apiGroups": [group], "resources": resources, "verbs": [verb]}


READS = (
    may("list", "", "pods", "events"),
    may("list", "batch", "jobs"),
    may("list", "kueue.x-k8s.io", "workloads", "localqueues"),
)


@pytest.fixture(scope="module")
def plane(tmp_path_factory):
    """Another team holds the quota. In `lab`, one Job lacks it, one a node, and one is refused."""
    with ControlPlane(tmp_path_factory.mktemp("cluster"), scheduler=True) as plane:
        plane.start_controller_manager("resourcequota")
        plane.install_kueue()
        for name in ("lab", "other"):
            plane.namespace(name)
        cluster_queue, local_queue = b.queue("team", 4)
        hard = {"hard": {f"requests.{b.GPU}": 9}}
        limit = within("lab", b.manifest("v1", "ResourceQuota", "gpus", spec=hard))
        plane.create(b.node("n1"), b.flavor(), cluster_queue, within("lab", local_queue), limit)
        holder, _ = b.running("hidden-project", 4, queue="team", on="n1")
        for each in holder["status"]["conditions"]:
            each["message"] = ""
        create(plane, within("other", holder))
        train = create(plane, within("lab", b.job("train", 2, queue="team")))
        workload = with_conditions(b.workload("job-train", 2, queue="team"), QuotaReserved="False")
        owner = b.owned_by(train)[0] | {"uid": train["metadata"]["uid"]}
        workload["metadata"]["ownerReferences"] = [owner]
        create(plane, within("lab", workload))
        wait_until(lambda: "used" in plane.kubectl("get", "quota", "-nlab", "-ojson"), "the quota")
        plane.create(within("lab", b.job("wide", 8)), within("lab", b.job("over", 10)))
        event = {"reason": "Failed", "message": "token=hunter2", "type": "Warning"}
        event["involvedObject"] = {"kind": "Job", "name": "wide", "namespace": "lab"}
        plane.create(within("lab", b.manifest("v1", "Event", "pull", **event)))

        def reported():
            events = plane.kubectl("get", "events", "-nlab")
            return "FailedScheduling" in events and "exceeded quota" in events

        wait_until(reported, "the Events", seconds=90)
        yield plane


@pytest.fixture(scope="module")
def user(plane):
    return grant(plane, "user", *READS)


@pytest.fixture(scope="module")
def own(user, tmp_path_factory):
    path = tmp_path_factory.mktemp("own") / "lab.json"
    run("snapshot", path, "--kubeconfig", user, "--namespace", "lab")
    return path


def explain(name, *arguments):
    return json.loads(run("explain", name, *arguments, "-o", "json").stdout)


def test_a_user_of_one_namespace_is_told_to_name_it(user):
    assert "--namespace" in run("snapshot", "--kubeconfig", user, code=2).stderr
    refused = run("snapshot", "--kubeconfig", user, "-n", "other", code=2)
    assert "you may list nothing in the namespace 'other'" in refused.stderr


def test_their_snapshot_has_no_other_teams_work_and_no_unknown_message(own):
    text = own.read_text()
    assert "job-train" in text
    assert "hidden-project" not in text
    assert "hunter2" not in text


def test_they_learn_what_kueue_says_and_what_only_an_admin_could_tell(user, own):
    found = explain("train", "--kubeconfig", user, "--namespace", "lab")
    assert found == explain("train", own)
    assert found["state"] == "waiting"
    assert SHORT in found["answer"]
    assert "How many Workloads are ahead of it." in found["forAnAdmin"]
    text = run("explain", "train", own, "--check", code=1).stdout
    assert text.startswith("lab/job/train waits for quota in the LocalQueue team")
    assert "does not exist" not in text


def test_they_learn_what_the_scheduler_and_the_job_controller_say(own):
    assert f"1 Insufficient {b.GPU}" in explain("wide", own)["answer"]
    assert "exceeded quota: gpus" in explain("job/over", own)["answer"]


def test_a_plan_of_one_namespace_does_not_take_the_quota_to_be_free(plane):
    """The admin may list the ClusterQueue, but not asked for the Workload that fills it."""
    taken = apportion.snapshot(kubeconfig=plane.kubeconfig, namespace="lab")
    assert {"lab/job/train", "lab/job/wide"} <= apportion.plan(taken.to_dict()).to_dict()[
        "undecided"
    ].keys()


class Visibility(BaseHTTPRequestHandler):
    """Stands in for Kueue's visibility server, behind the real API server's RBAC."""

    def do_GET(self):
        url = urlsplit(self.path)
        answer = {
            "kind": "APIResourceList",
            "groupVersion": f"{VISIBILITY}/v1beta2",
            "resources": [],
        }
        if url.path.endswith("/namespaces/lab/localqueues/team/pendingworkloads"):
            start, limit = (int(parse_qs(url.query)[name][0]) for name in ("offset", "limit"))
            names = [*(f"earlier-{number}" for number in range(AHEAD)), "job-train"]
            items = [
                {
                    "metadata": {"name": name},
                    "positionInClusterQueue": at + 5,
                    "positionInLocalQueue": at,
                }
                for at, name in enumerate(names)
            ]
            answer = {"items": items[start : start + limit]}
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(answer).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def visibility(plane):
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    plane.authority.issue_cert("127.0.0.1").configure_cert(tls)
    with ThreadingHTTPServer(("127.0.0.1", 0), Visibility) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        service = {"name": "visibility", "namespace": "other", "port": server.server_port}
        spec = {"group": VISIBILITY, "version": "v1beta2", "service": service}
        spec |= {"insecureSkipTLSVerify": True, "groupPriorityMinimum": 100, "versionPriority": 100}
        address = {"type": "ExternalName", "externalName": "localhost"}
        name = f"v1beta2.{VISIBILITY}"
        plane.create(
            within("other", b.manifest("v1", "Service", "visibility", spec=address)),
            b.manifest("apiregistration.k8s.io/v1", "APIService", name, spec=spec),
        )
        plane.kubectl("wait", "--for=condition=Available", f"apiservice/{name}", "--timeout=60s")
        yield
        plane.kubectl("delete", f"apiservice/{name}")
        server.shutdown()


@pytest.mark.usefixtures("visibility")
def test_the_place_in_line_comes_from_the_visibility_api_where_it_is_open(plane, user):
    viewer = grant(plane, "viewer", *READS, may("get", VISIBILITY, "localqueues/pendingworkloads"))
    found = explain("train", "--kubeconfig", viewer, "-n", "lab")
    assert "has 1,205 Workloads ahead, 1,200 from this LocalQueue" in found["answer"]
    assert "ahead" not in explain("train", "--kubeconfig", user, "-n", "lab")["answer"]


def test_a_live_cluster_stands_in_for_a_path(plane, tmp_path):
    live, saved = ("--kubeconfig", plane.kubeconfig), tmp_path / "all.json"
    run("snapshot", saved, *live)
    more = tmp_path / "more.json"
    more.write_text(json.dumps(b.queue("team", 6)[0]))
    for command in (["plan"], ["audit"], ["explain", "train"], ["pack", "--request=cpu=1"]):
        assert run(*command, *live, "-ojson").stdout == run(*command, saved, "-ojson").stdout
    expected = run("diff", saved, "--with", more).stdout
    assert "lab/job/train" in expected
    assert run("diff", more, *live).stdout == run("diff", "--with", more, *live).stdout == expected


def test_one_file_holds_the_hub_and_its_members(plane, tmp_path):
    config = json.loads(plane.kubeconfig.read_text())
    config["contexts"].append(config["contexts"][0] | {"name": "second"})
    (kubeconfig := tmp_path / "config").write_text(json.dumps(config))
    fleet, alone = tmp_path / "fleet.yaml", tmp_path / "alone.json"
    members = "--member=east=admin", "--member=west=second"
    run("snapshot", fleet, "--kubeconfig", kubeconfig, *members)
    run("snapshot", alone, "--kubeconfig", kubeconfig)
    apart = run(
        "plan", alone, f"--cluster=east={alone}", f"--cluster=west={alone}", "-ojson"
    ).stdout
    assert run("plan", fleet, "-ojson").stdout == apart
    assert json.loads(apart)["workloads"]["west:lab/job/train"]["state"] == "pending"

    failed = run(
        "snapshot", tmp_path / "no.json", "--kubeconfig", kubeconfig, "--member=a=b", code=2
    )
    assert "'b'" in failed.stderr
    assert not (tmp_path / "no.json").exists()


def test_a_notebook_takes_a_snapshot_inside_its_own_event_loop(plane):
    async def cell():
        return apportion.snapshot(kubeconfig=plane.kubeconfig, members={"east": "admin"})

    node = {"member": "east", "kind": "Node", "namespace": "", "name": "n1"}
    assert node in asyncio.run(cell()).rows()
