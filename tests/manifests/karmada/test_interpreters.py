"""Which kinds Karmada counts, how, and what follows for their bindings and Pods."""

import pytest

from apportion._manifests.jobs.third_party import THIRD_PARTY
from apportion._model.errors import InputError
from apportion._model.work import Work
from tests.builders import BY_ROOM, GPU, ONE_CLUSTER, inside, manifest, owned_by
from tests.manifests.fleets import applied, edited, plan, read, values, warnings, what_if, written

GI = 2**30
KRUISE = "apps.kruise.io/v1alpha1"


def template(selector=None, **requests):
    spec = {"containers": [{"name": "main", "resources": {"requests": requests}}]}
    return {"spec": spec | ({"nodeSelector": selector} if selector else {})}


def kind(api, name, **spec):
    return manifest(api, name, "app", spec=spec)


def flink(**spec):
    base = {
        "flinkConfiguration": {"taskmanager.numberOfTaskSlots": "2"},
        "jobManager": {"resource": {"cpu": 0.5, "memory": "3Gi"}},
        "taskManager": {"resource": {"cpu": 2, "memory": "1Gi"}},
        "job": {"parallelism": 5},
    }
    return kind("flink.apache.org/v1beta1", "FlinkDeployment", **base | spec)


def ray_service(head, *groups):
    workers = [{"groupName": f"g{index}", **each} for index, each in enumerate(groups)]
    config = {"headGroupSpec": {"template": head}, "workerGroupSpecs": workers}
    return kind("ray.io/v1", "RayService", rayClusterConfig=config)


def propagated(obj, placement=ONE_CLUSTER, **cpus):
    """The object, a policy for it, and clusters of one node each."""
    selector = {"apiVersion": obj["apiVersion"], "kind": obj["kind"]}
    spec = {"resourceSelectors": [selector], "placement": placement}
    objects = [
        obj,
        manifest("policy.karmada.io/v1alpha1", "ClusterPropagationPolicy", "p", spec=spec),
    ]
    apis = [{"groupVersion": obj["apiVersion"], "resources": [{"kind": obj["kind"]}]}]
    for name, cpu in (cpus or {"ash": 64}).items():
        size = {"allocatable": {"cpu": cpu, "memory": "256Gi", "pods": 110}}
        status = {"apiEnablements": apis, "resourceSummary": size}
        objects.append(manifest("cluster.karmada.io/v1alpha1", "Cluster", name, status=status))
        objects += inside(name, manifest("v1", "Node", "n", status=size))
    return objects


def bound(obj, replicas, cpu, on=None):
    spec = {
        "resource": {"apiVersion": obj["apiVersion"], "kind": obj["kind"], "name": "app"},
        "replicas": replicas,
        "replicaRequirements": {"resourceRequest": {"cpu": cpu}},
        "placement": ONE_CLUSTER,
        "clusters": [{"name": on, "replicas": replicas}] if on else [],
    }
    return manifest("work.karmada.io/v1alpha2", "ResourceBinding", "app-binding", spec=spec)


def binding_of(*objects):
    (work,) = values(read(*objects), Work)
    return work.binding


def figures(*objects):
    binding = binding_of(*objects)
    return binding.replicas, binding.requirements and dict(binding.requirements.requests)


def sole(section):
    (entry,) = section.values()
    return entry


ONE = template(cpu=1)
CLONE_SET = kind(KRUISE, "CloneSet", replicas=3, template=ONE)
UNITED = kind(
    KRUISE,
    "UnitedDeployment",
    replicas=3,
    template={"cloneSetTemplate": {"spec": {"template": ONE}}},
)
WORKFLOW = kind("argoproj.io/v1alpha1", "Workflow", parallelism=4, nodeSelector={"pool": "a"})
NOTEBOOK = kind("kubeflow.org/v1", "Notebook", template=ONE)
TORCH = kind(
    "kubeflow.org/v1",
    "PyTorchJob",
    pytorchReplicaSpecs={"Master": {"template": ONE}, "Worker": {"replicas": 3, "template": ONE}},
)
RAY_SERVICE = ray_service(
    template(cpu=1, memory="2Gi"),
    {"replicas": 2, "numOfHosts": 2, "template": template(cpu=3, **{GPU: 1})},
    {"template": template(memory="1Gi")},
)
COUNTED = [
    (kind("apps/v1", "ReplicaSet", replicas=2, template=ONE), 2, {"cpu": 1000}),
    (kind("batch/v1", "Job", parallelism=5, completions=2, template=ONE), 2, {"cpu": 1000}),
    (kind("apps/v1", "Deployment", template=template()), 1, None),
    (CLONE_SET, 3, {"cpu": 1000}),
    (kind("apps.kruise.io/v1beta1", "StatefulSet", replicas=2, template=ONE), 2, {"cpu": 1000}),
    (kind(KRUISE, "BroadcastJob", template=ONE), 1, {"cpu": 1000}),
    (kind(KRUISE, "BroadcastJob", parallelism=4, template=ONE), 4, {"cpu": 1000}),
    (kind(KRUISE, "SidecarSet", replicas=2), 0, None),
    (UNITED, 3, None),
    (WORKFLOW, 4, {}),
    (kind("argoproj.io/v1alpha1", "Workflow"), 1, None),
    (NOTEBOOK, 1, {"cpu": 1000}),
    (RAY_SERVICE, 3, {"cpu": 3000, "memory": 2 * GI}),
    (ray_service(template(), {"replicas": 2, "template": ONE}), 3, None),
    (flink(), 4, {"cpu": 2000, "memory": 3 * GI}),
    (flink(taskManager={"replicas": 7}), 8, {"cpu": 500, "memory": 3 * GI}),
    (flink(jobManager={"replicas": 2}, flinkConfiguration={}), 3, {"cpu": 2000, "memory": GI}),
    (flink(jobManager=None, taskManager=None, job=None), 2, {}),
]
NOT_COUNTED = [
    TORCH,
    kind("ray.io/v1", "RayCluster", headGroupSpec={"template": ONE}),
    kind("batch/v1", "CronJob", jobTemplate={"spec": {"template": ONE}}),
    kind("apps/v1", "DaemonSet", template=ONE),
    kind(KRUISE, "StatefulSet", replicas=2, template=ONE),
    edited(NOTEBOOK, "apiVersion", "kubeflow.org/v1beta1"),
    edited(CLONE_SET, "apiVersion", "example.com/v1alpha1"),
]


@pytest.mark.parametrize(("obj", "replicas", "requests"), COUNTED)
def test_a_new_binding_has_karmadas_figures(obj, replicas, requests):
    assert figures(*propagated(obj)) == (replicas, requests)


@pytest.mark.parametrize(("obj", "replicas", "requests"), COUNTED[:7] + COUNTED[8:])
def test_a_binding_follows_its_object(obj, replicas, requests):
    assert figures(obj, bound(obj, 9, 9)) == (replicas, requests)


@pytest.mark.parametrize("obj", NOT_COUNTED)
def test_other_kinds_and_versions_have_no_replicas_unless_their_binding_has(obj):
    assert figures(*propagated(obj)) == (0, None)
    assert figures(obj, bound(obj, 9, 9)) == (9, {"cpu": 9000})


def test_without_its_object_a_bindings_figures_stand():
    assert figures(bound(flink(), 9, 9)) == (9, {"cpu": 9000})


def test_an_edit_does_not_resize_the_binding_of_a_kind_that_is_not_counted():
    more = edited(TORCH, "spec.pytorchReplicaSpecs.Worker.replicas", 7)
    result = what_if([*propagated(TORCH), bound(TORCH, 2, 1)], [more])
    assert sole(result["bindings"])["clusters"] == {"ash": 2}


SCRIPT = kind(
    "config.karmada.io/v1alpha1",
    "ResourceInterpreterCustomization",
    target={"apiVersion": KRUISE, "kind": "CloneSet"},
    customizations={"replicaResource": {}},
)
RULE = {"operations": ["*"], "apiGroups": ["*"], "apiVersions": ["v1alpha1"], "kinds": ["CloneSet"]}
WEBHOOK = manifest(
    "config.karmada.io/v1alpha1",
    "ResourceInterpreterWebhookConfiguration",
    "app",
    webhooks=[{"rules": [RULE]}],
)


@pytest.mark.parametrize("custom", [SCRIPT, WEBHOOK])
def test_a_custom_interpreter_takes_the_place_of_the_built_in_one(custom):
    assert figures(custom, CLONE_SET, bound(CLONE_SET, 9, 9))[0] == 9
    assert figures(custom, NOTEBOOK, bound(NOTEBOOK, 9, 9))[0] == 1
    assert f"{custom['kind']} app" in warnings(custom, *propagated(CLONE_SET))[0]


def test_requirements_come_from_the_template_alone():
    sidecar = {"restartPolicy": "Always", "resources": {"limits": {"cpu": 2}}}
    web = edited(
        kind("apps/v1", "Deployment", template=ONE), "spec.template.spec.initContainers", [sidecar]
    )
    limits = [{"type": "Container", "defaultRequest": {"memory": "1Gi"}}]
    assert figures(*propagated(web)) == (1, {"cpu": 2000})
    assert figures(*propagated(COUNTED[0][0]), kind("v1", "LimitRange", limits=limits))[1] == {
        "cpu": 1000
    }


def test_only_flinks_common_template_chooses_clusters_but_each_managers_own_chooses_nodes():
    own = {"podTemplate": template({"disk": "ssd"}, cpu=1), "resource": {"cpu": 2}}
    obj = flink(podTemplate={"spec": {"nodeSelector": {"pool": "a"}}}, taskManager=own)
    (work,) = values(read(*propagated(obj)), Work)
    assert work.binding.requirements.claim.selector == {"pool": "a"}
    shape = work.pod_sets[1].template.requirements
    assert (shape.claim.selector, shape.requests) == ({"pool": "a", "disk": "ssd"}, {"cpu": 3000})


def test_flinks_megabytes_count_on_nodes_though_karmada_misreads_them():
    objects = propagated(flink(jobManager={}, taskManager={"resource": {"memory": "102400m"}}))
    assert figures(*objects) == (4, {"memory": 103})
    assert "write 102400Mi" in warnings(*objects)[0]
    assert sole(plan(*objects)["packing"])["unplaced"] > 0


@pytest.mark.parametrize(
    ("obj", "field"),
    [
        (flink(job={"parallelism": -1}), "spec.job.parallelism"),
        (flink(taskManager={"replicas": "many"}), "spec.taskManager.replicas"),
        (flink(flinkConfiguration={"taskmanager.numberOfTaskSlots": "x"}), "numberOfTaskSlots"),
        (flink(jobManager={"resource": {"cpu": "a lot"}}), "spec.jobManager.resource.cpu"),
        (flink(jobManager={"resource": {"memory": "2g"}}), "spec.jobManager.resource.memory"),
        (flink(podTemplate=template(cpu=-1)), "spec.podTemplate.spec.containers"),
        (flink(podTemplate=[]), "spec.podTemplate"),
        (kind(KRUISE, "CloneSet", template=ONE), "spec.replicas"),
        (kind(KRUISE, "BroadcastJob", parallelism="50%", template=ONE), "spec.parallelism"),
        (kind("kubeflow.org/v1", "Notebook"), "spec.template"),
        (edited(WORKFLOW, "spec.tolerations", "all"), "spec.tolerations"),
    ],
)
def test_a_bad_field_is_named_if_the_object_is_propagated(obj, field):
    with pytest.raises(InputError, match=f"{obj['kind']} default/app: .*{field}"):
        read(*propagated(obj))
    assert read(obj).skipped == {obj["kind"]: 1}


def test_a_binding_stands_if_karmada_fails_on_a_valid_object():
    obj = flink(jobManager={"resource": {"memory": "2g"}})
    assert figures(obj, bound(obj, 9, 9))[0] == 9
    assert "spec.jobManager.resource.memory" in warnings(obj, bound(obj, 9, 9))[0]


def test_a_small_job_manager_counts_as_much_as_a_task_manager():
    assert sole(plan(*propagated(flink(), ash=7))["bindings"])["unschedulable"]
    assert sole(plan(*propagated(flink(), ash=8))["packing"])["nodes"] == {"ash/n": 4}


def test_a_divided_flink_deployment_runs_whole_in_each_cluster():
    result = plan(*propagated(flink(), BY_ROOM, ash=16, birch=16))
    assert sole(result["bindings"])["clusters"] == {"ash": 2, "birch": 2}
    assert sole(result["packing"])["nodes"] == {"ash/n": 4, "birch/n": 4}
    assert "each of its clusters runs all of it" in str(result["warnings"])


def test_a_divided_ray_service_has_a_head_in_each_cluster():
    obj = ray_service(template(cpu=1), {"replicas": 3, "numOfHosts": 2, "template": ONE})
    result = plan(*propagated(obj, BY_ROOM, ash=16, birch=16))
    assert sole(result["bindings"])["clusters"] == {"ash": 2, "birch": 2}
    assert sole(result["packing"])["nodes"] == {"ash/n": 3, "birch/n": 3}


def test_work_without_replicas_uses_up_the_summary_all_the_same():
    web = kind("apps/v1", "Deployment", replicas=3, template=ONE)
    head = propagated(TORCH, ash=6)[2]
    head["status"]["apiEnablements"] += propagated(web)[2]["status"]["apiEnablements"]
    first = edited(TORCH, "metadata.name", "a")
    early = edited(first, "metadata.creationTimestamp", "2026-01-01T00:00:00Z")
    rule = edited(propagated(web)[1], "metadata.name", "q")
    result = plan(early, propagated(TORCH)[1], head, web, rule)
    assert result["bindings"]["default/pytorchjob/a"]["clusters"] == {"ash": 0}
    assert result["bindings"]["default/deployment/app"]["unschedulable"]


@pytest.mark.parametrize(
    "obj",
    [
        edited(flink(), "spec.job.state", "suspended"),
        edited(NOTEBOOK, "metadata.annotations.kubeflow-resource-stopped", "2026-01-01"),
        edited(WORKFLOW, "status.phase", "Succeeded"),
    ],
)
def test_what_is_stopped_needs_no_nodes(obj):
    assert not any(each["nodes"] for each in plan(*propagated(obj))["packing"].values())


def running_pod(name, owner, cpu, **labels):
    metadata = {"ownerReferences": owned_by(owner), "labels": labels}
    spec = template(cpu=cpu)["spec"] | {"nodeName": "n"}
    return manifest("v1", "Pod", name, metadata=metadata, spec=spec, status={"phase": "Running"})


def running_flink():
    child = kind("apps/v1", "Deployment", template=ONE, selector={"matchLabels": {"app": "app"}})
    child["metadata"]["ownerReferences"] = owned_by(flink())
    replica_set = manifest("apps/v1", "ReplicaSet", "app-5d")
    pods = [running_pod("jm", replica_set, 0.5, app="app", component="jobmanager")]
    pods += [running_pod(f"tm{n}", child, 2, app="app", component="taskmanager") for n in range(3)]
    return inside("ash", flink(), child, *pods)


@pytest.mark.parametrize(
    "absent", [(), ("FlinkDeployment",), ("Deployment",), ("FlinkDeployment", "Deployment")]
)
def test_a_members_copy_and_its_pods_are_counted_once(absent):
    member = [each for each in running_flink() if each["kind"] not in absent]
    dump = [*propagated(flink(), ash=16, birch=12), bound(flink(), 4, 2, on="ash"), *member]
    assert len(values(read(*dump), Work)) == 1
    assert not any(each["nodes"] or each["unplaced"] for each in plan(*dump)["packing"].values())
    grown = what_if(dump, [flink(job={"parallelism": 9})])
    assert sole(grown["bindings"])["clusters"] == {"ash": 6}
    assert sole(grown["packing"])["nodes"] == {"ash/n": 2}
    assert sole(what_if(dump, without=["cluster/ash"])["packing"])["nodes"] == {"birch/n": 4}


def test_a_united_deployment_owns_the_pods_of_its_subsets():
    subset = edited(CLONE_SET, "metadata", {"name": "app-a", "ownerReferences": owned_by(UNITED)})
    pods = [running_pod(f"p{n}", subset, 1) for n in range(2)]
    member = inside("ash", edited(UNITED, "status", {}), subset, *pods)
    result = plan(*propagated(UNITED), bound(UNITED, 3, 1, on="ash"), *member)
    assert sole(result["packing"])["nodes"] == {"ash/n": 1}


def test_a_workflows_pending_pod_is_planned_at_its_own_size():
    step = edited(running_pod("step", WORKFLOW, 99), "spec.nodeName", None)
    member = inside("ash", edited(WORKFLOW, "status", {}), edited(step, "status.phase", "Pending"))
    result = plan(*propagated(WORKFLOW), bound(WORKFLOW, 4, 1, on="ash"), *member)
    assert result["packing"]["ash:default/pod/step"]["unplaced"] == 1


def test_the_written_binding_has_the_figures_and_reads_back_as_settled():
    objects = propagated(flink())
    (binding,) = written(*objects)
    assert binding["spec"]["clusters"] == [{"name": "ash", "replicas": 4}]
    assert binding["spec"]["replicaRequirements"] == {
        "resourceRequest": {"cpu": "2", "memory": "3Gi"}
    }
    assert written(*applied(objects, [binding])) == [binding]


def only(obj, paths):
    """A copy with its identity and these fields."""
    kept = {name: obj[name] for name in ("apiVersion", "kind", "metadata")}
    for path in paths:
        value = obj
        for step in path.split("."):
            value = (value or {}).get(step.replace("~", "."))
        kept = kept if value is None else edited(kept, path, value)
    return kept


def test_the_listed_fields_are_all_that_a_plan_needs():
    by_kind = {(obj["apiVersion"].split("/")[0], obj["kind"]): obj for obj, *_ in COUNTED[::-1]}
    for group_kind, integration in THIRD_PARTY.items():
        paths = integration.fields
        obj = by_kind[group_kind]
        assert read(*propagated(only(obj, paths))).events == read(*propagated(obj)).events
