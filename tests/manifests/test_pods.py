import pytest
from hypothesis import given
from hypothesis import strategies as st

from apportion._manifests.values import amount_of
from apportion._model.nodes import CORDON, Node
from apportion._model.pods import HostPort, Pod
from apportion._model.quantities import parse_amount
from apportion._model.work import Work
from tests.builders import job, manifest, node, pod
from tests.manifests.fleets import (
    annotated,
    container,
    edited,
    job_with,
    one,
    plan,
    read,
    values,
    warnings,
    work_of,
)

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def pod_set(*others, **spec):
    return work_of(job_with(**spec), *others).pod_sets[0]


def limit_range(**item):
    return manifest("v1", "LimitRange", "l", spec={"limits": [{"type": "Container", **item}]})


def test_a_limit_stands_in_for_a_missing_request_and_zeros_are_only_charged():
    found = pod_set(containers=[container({"cpu": 1, "x": 0}, {"cpu": 4, "memory": "1Ki"})])
    assert found.charge == {"cpu": 1000, "memory": 1024, "x": 0}
    assert found.template.requirements.requests == {"cpu": 1000, "memory": 1024}


@pytest.mark.parametrize(("order", "cpu"), [((0, 1), 7250), ((1, 0), 5250)])
def test_an_init_container_runs_beside_the_sidecars_before_it(order, cpu):
    init = [container({"cpu": 2}, restartPolicy="Always"), container({"cpu": 5})]
    found = pod_set(
        containers=[container({"cpu": 1})],
        initContainers=[init[index] for index in order],
        overhead={"cpu": "250m"},
    )
    assert found.charge == {"cpu": cpu}


def test_pod_level_requests_replace_the_containers_sum():
    found = pod_set(containers=[container({"cpu": 1, "x": 2})], resources={"requests": {"cpu": 3}})
    assert found.template.requirements.requests == {"cpu": 3000, "x": 2}


def test_a_limit_range_fills_in_missing_requests():
    defaults = limit_range(defaultRequest={"cpu": 1}, max={"memory": "2Ki"})
    found = pod_set(defaults, containers=[container(), container({"cpu": 3})])
    assert found.charge == found.template.requirements.requests == {"cpu": 4000, "memory": 4096}


def test_a_containers_own_limit_comes_before_a_default_request():
    found = pod_set(limit_range(default={"cpu": 1}), containers=[container(limits={"cpu": 2})])
    assert (found.charge["cpu"], found.template.requirements.requests["cpu"]) == (2000, 2000)


def test_a_limit_range_applies_only_in_its_namespace():
    here = job_with(containers=[container()])
    there = edited(here, "metadata.namespace", "other")
    found = values(read(here, there, limit_range(default={"cpu": 1})), Work)
    assert [work.pod_sets[0].charge for work in found] == [{"cpu": 1000}, {}]


def test_a_request_that_a_limit_range_forbids_is_refused():
    found = pod_set(limit_range(max={"cpu": 2}), containers=[container({"cpu": 9}, {"cpu": 9})])
    assert found.invalid == found.template.refusal.problem
    assert "at most 2 of cpu, and it has 9" in found.invalid


def test_a_runtime_class_adds_overhead_and_a_selector():
    runtime = manifest(
        "node.k8s.io/v1",
        "RuntimeClass",
        "kata",
        overhead={"podFixed": {"cpu": "250m"}},
        scheduling={"nodeSelector": {"vm": "yes"}},
    )
    found = pod_set(runtime, containers=[container({"cpu": 1})], runtimeClassName="kata")
    assert (found.charge, found.template.requirements.claim.selector) == (
        {"cpu": 1250},
        {"vm": "yes"},
    )


def test_under_host_networking_every_port_is_a_host_port():
    ports = [{"containerPort": 80}, {"containerPort": 53, "protocol": "UDP"}]
    assert not pod_set(containers=[container(ports=ports)]).template.host_ports
    found = pod_set(containers=[container(ports=ports)], hostNetwork=True).template.host_ports
    assert found == (HostPort(80), HostPort(53, "UDP"))


def test_affinity_terms_take_the_pods_own_namespace_and_labels():
    term = {"topologyKey": "zone", "labelSelector": {}, "matchLabelKeys": ["run", "absent"]}
    soft = {"topologyKey": "zone", "whenUnsatisfiable": "ScheduleAnyway"}
    given = job_with(
        affinity={"podAntiAffinity": {REQUIRED: [term]}}, topologySpreadConstraints=[soft]
    )
    template = work_of(edited(given, "spec.template.metadata.labels.run", "7")).pod_sets[0].template
    (found,) = template.anti_affinity
    assert (str(found.selector), found.namespaces, template.spread) == ("run=7", ("default",), ())


def test_a_bound_claim_keeps_a_pod_to_the_nodes_of_its_volume():
    term = {"matchExpressions": [{"key": "zone", "operator": "In", "values": ["b"]}]}
    affinity = {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    volumes = [{"configMap": {"name": "c"}}, {"persistentVolumeClaim": {"claimName": "data"}}]
    found = plan(
        job("j", volumes=volumes),
        manifest("v1", "PersistentVolumeClaim", "data", spec={"volumeName": "disk"}),
        manifest("v1", "PersistentVolume", "disk", spec=affinity),
        node("a", 1, labels={"zone": "a"}),
        node("b", 8, labels={"zone": "b"}),
    )
    assert (found["packing"]["default/job/j"]["nodes"], found["warnings"]) == ({"b": 1}, [])


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"volumes": [{"ephemeral": {}}]}, "spec.volumes[0].ephemeral"),
        (
            {"volumes": [{"persistentVolumeClaim": {"claimName": "c"}}]},
            "spec.volumes[0].persistentVolumeClaim",
        ),
    ],
)
def test_a_constraint_that_is_not_modelled_is_recorded_and_warned_about(spec, field):
    spec = spec | {"containers": [container()]}
    assert pod_set(**spec).template.unmodelled == (field,)
    assert warnings(job_with(**spec))[0].startswith(f"Job default/j: spec.template.{field}: ")


def test_a_gpu_share_is_read_exactly():
    given = edited(job("j", 0), "spec.template.metadata.annotations.gpu-fraction", "0.29")
    assert work_of(given).pod_sets[0].template.requirements.gpu_share == 290


def test_a_running_pod_says_where_its_share_and_cores_lie():
    found = one(Pod, annotated(pod("p", "n"), gpu_device="3", pinned_cores="0-1,4=50"))
    assert (found.device, found.cores) == (3, (("0", 100), ("1", 100), ("4", 50)))


def test_a_node_lists_its_cores_and_zones():
    given = annotated(
        node("n"), cores="0-2,3=5", numa="0-1=a,2-3=b", numa_memory="a=1Ki", share_base="10"
    )
    cpus = one(Node, given).cpus
    assert cpus.cores == {"0": 10, "1": 10, "2": 10, "3": 5}
    assert (cpus.numa["2"], cpus.numa_memory, cpus.max_share) == ("b", {"a": 1024}, -1)


def test_a_job_is_pinned_to_the_cores_of_its_node():
    given = edited(job("j"), "spec.template.spec.containers", [container({"cpu": "1500m"})])
    found = plan(annotated(given, pin_cores="true"), annotated(node("n"), cores="4-5"))
    assert sorted(found["packing"]["default/job/j"]["pods"][0]["cores"].values()) == [50, 100]


def test_a_node_has_110_pod_slots_unless_it_says_and_a_cordon_is_a_taint():
    status = {"allocatable": {"cpu": 1}}
    found = one(Node, manifest("v1", "Node", "n", spec={"unschedulable": True}, status=status))
    assert (found.allocatable["pods"], found.taints, found.ready) == (110, (CORDON,), False)


def test_equal_templates_are_one_object():
    first, second = values(read(job("a"), job("b")), Work)
    assert first.pod_sets[0] is second.pod_sets[0]


@given(
    st.sampled_from(["cpu", "memory"]),
    st.from_regex(r"[-+ ]?[0-9٣]{0,22}\.?(m|Mi|M|Gi|)", fullmatch=True),
)
def test_the_short_cut_for_amounts_agrees_with_the_parser(resource, text):
    def outcome(parse):
        try:
            return parse(resource, text)
        except ValueError as error:
            return str(error)

    assert outcome(amount_of) == outcome(parse_amount)


def test_a_template_with_no_containers_is_warned_about():
    assert "spec.template.spec.containers: missing" in warnings(job_with())[0]
