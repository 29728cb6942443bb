import asyncio
import base64
import json
import os
import sys

import pytest
import trustme
from msgspec.structs import replace

from apportion._kube import credentials, errors, kubeconfig
from apportion._kube.client import connect
from apportion._kube.kubeconfig import find_connection
from apportion._kube.resources import ApiResource
from apportion._model.errors import InputError

pytestmark = pytest.mark.server

REVIEWS = ApiResource(
    "authentication.k8s.io", "v1", "selfsubjectreviews", "SelfSubjectReview", False
)
EXEC_VERSION = "client.authentication.k8s.io/v1"
PLUGIN = """
import json, os, pathlib, sys
with open(sys.argv[1] + ".calls", "a") as calls:
    print(os.environ["KUBERNETES_EXEC_INFO"], file=calls)
status = json.loads(pathlib.Path(sys.argv[1]).read_text())
print(json.dumps({"apiVersion": os.environ["VERSION"], "kind": "ExecCredential", "status": status}))
"""


@pytest.fixture(autouse=True)
def no_ambient_cluster(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name.startswith("KUBE") or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


async def user_of(client):
    review = await client.create(REVIEWS, {"metadata": {}})
    return review["status"]["userInfo"]["username"].rpartition(":")[2]


async def user_for(connection):
    async with connect(connection, patience=0) as client:
        return await user_of(client)


def certificate(plane, name):
    issued = plane.authority.issue_cert(f"{name}.invalid", common_name=name)
    return issued.cert_chain_pems[0].bytes(), issued.private_key_pem.bytes()


def exec_user(plane, answer):
    plugin = {
        "apiVersion": EXEC_VERSION,
        "command": sys.executable,
        "args": ["-c", PLUGIN, str(answer)],
        "env": [{"name": "VERSION", "value": EXEC_VERSION}],
        "provideClusterInfo": True,
        "installHint": None,  # as some tools write what they leave out
        "interactiveMode": None,
    }
    return find_connection(plane.write_kubeconfig("exec", {"exec": plugin}))


def write_config(path, cluster=None, user=None):
    config = {
        "current-context": "x",
        "contexts": [{"name": "x", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": {"server": "https://127.0.0.1:1"} | (cluster or {})}],
        "users": [{"name": "u", "user": user}],
    }
    path.write_text(json.dumps(config))
    return path


async def test_a_client_certificate_works_in_place_or_from_relative_paths(plane):
    pem, key = certificate(plane, "carol")
    (plane.folder / "carol.crt").write_bytes(pem)
    (plane.folder / "carol.key").write_bytes(key)
    in_place = {
        "client-certificate-data": base64.b64encode(pem).decode(),
        "client-key-data": base64.b64encode(key).decode(),
    }
    for user in in_place, {"client-certificate": "carol.crt", "client-key": "carol.key"}:
        assert await user_for(find_connection(plane.write_kubeconfig("carol", user))) == "carol"


async def test_a_refused_token_is_read_again_from_its_file(plane, tmp_path):
    token = tmp_path / "token"
    token.write_text("expired")
    config = plane.write_kubeconfig("file", {"tokenFile": str(token)})
    async with connect(find_connection(config)) as client:
        with pytest.raises(errors.Unauthorized):
            await user_of(client)
        token.write_text(f"{plane.token}\n")
        assert await user_of(client) == "admin"


async def test_in_a_pod_the_rotated_token_is_picked_up(plane, namespace, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(plane.port))
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setattr(credentials, "_REREAD_SECONDS", 0)
    plane.authority.cert_pem.write_to_path(tmp_path / "ca.crt")
    (tmp_path / "token").write_text(plane.token_for(namespace, "first"))
    connection = find_connection()
    async with connect(connection) as client:
        assert await user_of(client) == "first"
        (tmp_path / "token").write_text(plane.token_for(namespace, "second"))
        assert await user_of(client) == "second"
        (tmp_path / "token").unlink()
        assert await user_of(client) == "second"


async def test_an_exec_plugin_runs_once_for_many_requests(plane, tmp_path):
    (tmp_path / "answer").write_text(json.dumps({"token": plane.token, "clientKeyData": None}))
    async with connect(exec_user(plane, tmp_path / "answer")) as client:
        assert await asyncio.gather(*(user_of(client) for _ in range(5))) == ["admin"] * 5
    (call,) = (tmp_path / "answer.calls").read_text().splitlines()
    assert json.loads(call)["spec"]["cluster"]["server"] == plane.server


async def test_an_exec_plugins_expired_certificate_is_replaced(plane, tmp_path):
    def answer_as(name):
        pem, key = certificate(plane, name)
        status = {"clientCertificateData": pem.decode(), "clientKeyData": key.decode()}
        status["expirationTimestamp"] = "2000-01-01T00:00:00Z"
        (tmp_path / "answer").write_text(json.dumps(status))

    answer_as("before")
    async with connect(exec_user(plane, tmp_path / "answer")) as client:
        assert await user_of(client) == "before"
        answer_as("after")
        await asyncio.sleep(1.1)
        assert await user_of(client) == "after"


@pytest.mark.parametrize(
    ("plugin", "expected"),
    [
        ({"command": "./absent", "installHint": "Install it."}, "cannot be run.*Install it"),
        ({"command": sys.executable, "args": ["-c", "exit(3)"]}, "exited with code 3"),
        ({"command": sys.executable, "args": ["-c", "print(1)"]}, "not print an ExecCredential"),
    ],
)
async def test_a_failing_exec_plugin_is_explained(tmp_path, plugin, expected):
    path = write_config(tmp_path / "config", user={"exec": plugin | {"apiVersion": EXEC_VERSION}})
    with pytest.raises(errors.CredentialsFailed, match=expected):
        await user_for(find_connection(path))


async def test_impersonation_is_honoured(plane):
    user = {"token": plane.token, "as": "dana", "as-groups": ["a", "b"]}
    assert await user_for(find_connection(plane.write_kubeconfig("as", user))) == "dana"


async def test_the_servers_certificate_and_name_are_verified(plane):
    connection = find_connection(plane.kubeconfig)
    stranger = trustme.CA().cert_pem.bytes()
    for change in {"authority": stranger}, {"authority": b""}, {"server_name": "other.invalid"}:
        with pytest.raises(errors.Untrusted):
            await user_for(replace(connection, **change))
    assert await user_for(replace(connection, server_name="testbed.invalid")) == "admin"
    assert await user_for(replace(connection, authority=b"", verify=False)) == "admin"


async def test_no_token_is_sent_without_tls(tmp_path):
    path = write_config(tmp_path / "config", {"server": "http://127.0.0.1:1"}, {"token": "secret"})
    assert (await find_connection(path).credentials.fetch()).token == ""


def test_the_first_file_to_name_a_thing_wins(tmp_path, monkeypatch):
    (tmp_path / "a").write_text(
        "current-context: mine\nclusters: null\n"
        "contexts: [{name: mine, context: {cluster: d, namespace: lab}}]"
    )
    write_config(tmp_path / "b", {"server": "https://127.0.0.1:2/prefix/"})
    write_config(tmp_path / "c")
    (tmp_path / "d").write_text("clusters: [{name: d, cluster: {server: 'https://127.0.0.1:3'}}]")
    paths = [str(tmp_path / name) for name in ("absent", "a", "b", "c", "d")]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    assert find_connection().server == "https://127.0.0.1:3"
    assert find_connection(context="x").server == "https://127.0.0.1:2/prefix"
    assert find_connection(tmp_path / "c").server == "https://127.0.0.1:1"
    with pytest.raises(InputError, match="no context is named 'typo'; found mine, x"):
        find_connection(context="typo")


def test_without_any_kubeconfig_the_error_says_where_we_looked():
    with pytest.raises(InputError, match=r"no kubeconfig at .*\.kube/config"):
        find_connection()


@pytest.mark.parametrize(
    ("cluster", "user", "expected"),
    [
        ({"server": "https://127.0.0.1:port"}, {}, "cluster c: server: expected an address"),
        ({"server": 5}, {}, "cluster c: server: expected text$"),
        ({}, {"token": 123456}, "user u: token: expected text$"),
        ({}, {"exec": {"command": "x"}}, "user u: exec.apiVersion: missing"),
        ({"certificate-authority-data": "x"}, {}, "certificate-authority-data: expected base64"),
        ({"certificate-authority-data": "eA==", "insecure-skip-tls-verify": True}, {}, "insecure"),
        ({"proxy-url": "socks4://127.0.0.1:1"}, {}, "proxy-url: expected a proxy"),
        ({"proxy-url": "socks5://127.0.0.1:port"}, {}, "proxy-url: expected a proxy"),
        ({}, {"client-certificate": "a.crt"}, "user u: client-key"),
        ({}, {"auth-provider": {"name": "oidc"}}, "auth-provider: is not supported"),
    ],
)
def test_a_bad_kubeconfig_names_the_entry_and_field(tmp_path, cluster, user, expected):
    with pytest.raises(InputError, match=expected):
        find_connection(write_config(tmp_path / "config", cluster, user))
