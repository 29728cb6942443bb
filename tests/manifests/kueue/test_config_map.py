"""Which ConfigMap of an input is Kueue's."""

import pytest

from apportion import plan
from apportion._model.errors import InputError
from tests.builders import GPU, deployment, flavor, job, manifest, queue

USUAL = "kueue-manager-config"
NO_QUOTA = f"""
apiVersion: config.kueue.x-k8s.io/v1beta2
kind: Configuration
resources: {{excludeResourcePrefixes: [{GPU}]}}
"""


def config_map(namespace, name=USUAL, text=NO_QUOTA, key="controller_manager_config.yaml"):
    return manifest("v1", "ConfigMap", name, metadata={"namespace": namespace}, data={key: text})


def mounting(namespace, *names, app="kueue"):
    made = deployment("manager", 1, 0)
    made["metadata"] |= {"namespace": namespace, "labels": {"app.kubernetes.io/name": app}}
    volumes = [{"name": name, "configMap": {"name": name}} for name in names]
    made["spec"]["template"]["spec"]["volumes"] = [{"name": "tmp", "emptyDir": {}}, *volumes]
    return made


def is_obeyed(objects):
    document = plan([flavor(), *queue("q", 1), job("large", 2, queue="q"), *objects]).to_dict()
    return document["workloads"]["default/job/large"]["state"] == "admitted"


@pytest.mark.parametrize(
    "objects",
    [
        [config_map("kueue-system")],
        [config_map("")],
        [config_map("kueue-system"), config_map("a-team", text="[")],
        [config_map("batch"), mounting("batch", USUAL), config_map("kueue-system", text="[")],
        [
            config_map("batch", "ca", "certificates", key="ca.crt"),
            config_map("batch", "renamed"),
            mounting("batch", "ca", "renamed"),
        ],
    ],
)
def test_kueues_own_is_obeyed(objects):
    assert is_obeyed(objects)


@pytest.mark.parametrize(
    "objects",
    [
        [config_map("lab")],
        [config_map("default")],
        [config_map("lab", text="[")],
        [config_map("lab"), mounting("kueue-system", USUAL)],
        [config_map("lab"), mounting("lab", USUAL, app="web")],
    ],
)
def test_a_teams_namesake_is_ignored(objects):
    assert not is_obeyed(objects)


def test_other_yaml_is_not_taken_for_the_defaults():
    with pytest.raises(InputError, match="expected one Kueue Configuration"):
        is_obeyed([config_map("kueue-system", text="replicas: 2")])
