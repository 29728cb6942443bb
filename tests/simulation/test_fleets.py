"""Several clusters, and machines that fail."""

import pytest

import apportion
from apportion import InputError
from tests import builders
from tests.builders import cluster, inside, node, policy
from tests.simulation.fleets import PREEMPTS, job, lasting, quota, spans, table, use

HOUR = 3600


def two_clusters():
    return [*cluster("east", node("a")), *cluster("west", node("a")), policy()]


@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"stages": "admit,place"}])
def test_a_traces_jobs_are_placed_by_the_fleets_policies(simulate, options):
    run = simulate(two_clusters(), table(*((name, 0, 10, 4) for name in "abc")), **options)
    assert spans(run) == {"a": (0, 10), "b": (0, 10), "c": (10, 20)}


def test_a_traces_jobs_queue_in_the_member_that_they_are_placed_in(simulate):
    fleet = [*cluster("east", node("a", 8)), *inside("east", *quota(2)), policy()]
    run = simulate(fleet, table(*((name, 0, 10, 2) for name in "abc")))
    assert spans(run) == {"a": (0, 10), "b": (10, 20), "c": (20, 30)}
    assert list(run["waitsByQueue"]) == ["east:main"]


def test_priorities_and_maximum_run_times_reach_a_members_queue(simulate):
    fleet = [*cluster("east", node("a", 8)), *inside("east", *quota(2, **PREEMPTS)), policy()]
    limited = job("low", 2, 0, 100)
    limited["metadata"]["labels"]["kueue.x-k8s.io/max-exec-time-seconds"] = "30"
    rows = [("first", 0, 1, 0, 0), ("high", 5, 10, 2, 7)]
    run = simulate([*fleet, limited], table(*rows, header="name,arrival,run_time,gpu,priority"))
    assert spans(run) == {"first": (0, 1), "high": (5, 15), "low": (0, 40)}
    assert run["work"]["low"]["state"] == "timed-out"


def test_without_nodes_a_clusters_summary_is_its_room(simulate):
    summary, _ = cluster("east", node("a"))
    jobs = [job(name, 3, 0, 10, queue=None) for name in "ab"]
    run = simulate([summary, policy(), *jobs])
    assert spans(run) == {"a": (0, 10), "b": (10, 20)}
    assert use(run, "clusters")["mean"] == 0.75


@pytest.mark.parametrize("options", [{}, {"atomic": True}])
def test_work_on_a_lost_node_starts_over_when_it_returns(simulate, options):
    run = simulate([node("a")], table(("j", 0, "2h", 4)), outage="node/a@1h..3h", **options)
    assert spans(run) == {"j": (0, 5 * HOUR)}
    assert (run["summary"]["interruptions"], run["summary"]["lostGpuHours"]) == (1, 4)
    assert run["work"]["j"]["waited"] == 2 * HOUR
    assert use(run, "nodes")["mean"] == 1


def test_overlapping_outages_end_with_the_last(simulate):
    outages = ["node/a@10..30", "node/a@20..50"]
    assert spans(simulate([node("a")], table(("j", 0, 15, 1)), outage=outages)) == {"j": (0, 65)}


@pytest.mark.parametrize(("outage", "ends"), [("@10", [100, 200]), ("@10..20", [100, 120])])
def test_work_leaves_a_lost_cluster_for_whichever_has_room_first(simulate, outage, ends):
    jobs = table(("a", 0, 100, 4), ("b", 0, 100, 4))
    run = simulate(two_clusters(), jobs, outage=f"cluster/east{outage}")
    assert sorted(end for _, end in spans(run).values()) == ends


def test_a_bound_pod_on_a_lost_node_starts_over_elsewhere(simulate):
    workload, pod = builders.running("old", 4, queue="main", on="a")
    run = simulate(
        [*quota(4), node("a"), node("b"), lasting(100, workload), pod], outage="node/a@40"
    )
    assert spans(run) == {"old": (0, 140)}


def test_work_tied_to_a_lost_node_by_a_topology_is_admitted_anew(simulate):
    levels = {"levels": [{"nodeLabel": "kubernetes.io/hostname"}]}
    fleet = [
        builders.manifest(builders.KUEUE, "Topology", "hosts", spec=levels),
        builders.flavor(topologyName="hosts", nodeLabels={"pool": "x"}),
        *builders.queue("main", 8),
        *(node(name, labels={"pool": "x"}) for name in "ab"),
    ]
    ends = [
        spans(simulate(fleet, table(("j", 0, 100, 4)), outage=f"node/{name}@40"))["j"][1]
        for name in "ab"
    ]
    assert sorted(ends) == [100, 140]


@pytest.mark.parametrize(
    ("outage", "message"),
    [
        ("node/a@1h", "say node/east/a or node/west/a"),
        ("cluster/eats@1h", "did you mean cluster/east"),
        ("node/east/a", "expected node/NAME@FROM..TO"),
        ("node/east/a@2h..1h", "must end after it starts"),
        ("node/east/a@noon", "a duration such as 1h30m"),
    ],
)
def test_a_bad_outage_is_explained(simulate, outage, message):
    with pytest.raises(InputError, match=f"^--outage: .*{message}"):
        simulate(two_clusters(), table(("j", 0, 1, 1)), outage=outage)


def test_an_ignored_strategy_has_one_warning_as_in_a_plan(simulate):
    web = builders.deployment("web", 2, queue="main")
    web["metadata"]["annotations"] = {"apportion.dev/strategy": "fill"}
    fleet = [*quota(4), builders.node("a"), web]
    (warning,) = apportion.plan(fleet).to_dict()["warnings"]
    assert "fill does not apply to pods admitted one by one" in warning
    assert simulate(fleet)["warnings"] == [warning]
