import random

import pytest

from apportion._capacity import NodeTable
from apportion._model.journal import Journal
from apportion._model.selectors import NodeClaim, NodeTerm, Requirement, Selector
from tests.pack import plain
from tests.pack.builders import node, pod, template
from tests.pack.fleets import some_node, some_template


def plain_fit(each, table, pods, template):
    residents = [
        plain.Resident(bound.node, bound.template, table.devices(bound.key).device)
        for bound in pods
    ]
    fit = 0
    while plain.is_accepted(each, template.requirements.claim):
        devices = range(5) if template.requirements.gpu_share else [None]
        used = {other.device for other in residents if other.node == each.name}
        for device in sorted(devices, key=lambda device: device not in used):
            trial = [*residents, plain.Resident(each.name, template, device)]
            if not plain.is_overcommitted(each, trial):
                residents, fit = trial, fit + 1
                break
        else:
            break
    return fit


@pytest.mark.parametrize("unit", [1, 2**60, 2**70])
@pytest.mark.parametrize("seed", range(4))
def test_cached_fits_equal_trying_one_pod_after_another(seed, unit):
    chance, table = random.Random(seed), NodeTable(Journal())
    templates = [some_template(chance, unit, pins=False) for _ in range(4)]
    for number in range(25):
        table.put_node(some_node(chance, f"n{number}", unit))
    for _ in range(8):
        # Few changes are counted in plain integers, and many in NumPy.
        for _ in range(chance.choice([1, 3, 40])):
            key, each = f"p{chance.randrange(30)}", chance.choice(templates)
            table.remove_pod(key)
            if (row := chance.choice(table.rows)).fit(each.requirements):
                table.put_pod(pod(key, row.name, each))
        asked = chance.choice(templates)
        pods = [bound for number in range(30) if (bound := table.pod(f"p{number}"))]
        expected = [plain_fit(each, table, pods, asked) for each in table.nodes]
        assert table.fits(asked.requirements).tolist() == expected
        assert table.fit_count(asked.requirements) == sum(expected)


def test_amounts_on_either_side_of_2_to_the_63_are_told_apart():
    table = NodeTable(Journal())
    for name, memory in (("a", 2**63 - 1), ("b", 2**63), ("c", 2**64)):
        table.put_node(node(name, memory=memory))
    assert table.fits(template(memory=2**63).requirements).tolist() == [0, 1, 2]
    assert table.fits(template(memory=2**63 - 1).requirements).tolist() == [1, 1, 2]


def test_pods_may_come_before_their_node_and_count_again_when_it_returns():
    table, requirements = NodeTable(Journal()), template().requirements
    table.put_pod(pod("p", "a", template(3)))
    assert table.fit_count(requirements) == 0
    for _ in range(2):
        table.put_node(node("a", 8))
        assert table.fit_count(requirements) == 5
        table.remove_node("a")
        assert (table.fit_count(requirements), len(table)) == (0, 0)


def test_an_overcommitted_resource_stops_only_the_pods_that_ask_for_it():
    table = NodeTable(Journal())
    table.put_node(node("a", 2, memory=4))
    table.put_pod(pod("p", "a", template(5)))
    assert (
        table.fit_count(template(1).requirements),
        table.fit_count(template(0, 1).requirements),
    ) == (0, 4)


def test_shares_of_unknown_device_leave_the_named_ones_alone_in_any_order():
    pods = [pod("x", "a", template(share=600)), pod("y", "a", template(share=600), device=0)]
    for order in (pods, pods[::-1]):
        table = NodeTable(Journal())
        table.put_node(node("a", gpu=2))
        for each in order:
            table.put_pod(each)
        assert (table.devices("x").device, table.devices("y").device) == (1, 0)


def test_a_reader_that_fell_far_behind_is_brought_up_to_date():
    table, rare, common = (
        NodeTable(Journal()),
        template(2).requirements,
        template(0.001).requirements,
    )
    table.put_node(node("a", 8, pods=10_000))
    assert table.fit_count(rare) == 4
    for _ in range(3000):
        table.reserve("a", common, 1)
        table.fit_count(common)
    assert table.fit_count(rare) == 2


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        (NodeTerm(Selector((Requirement("size", "Gt", ("5",)),))), ["b"]),
        (NodeTerm(Selector((Requirement("size", "NotIn", ("2",)),))), ["b", "c"]),
        (NodeTerm(Selector((Requirement("size", "DoesNotExist"),))), ["c"]),
        (NodeTerm(fields=Selector.of({"metadata.name": "a"})), ["a"]),
        (NodeTerm(), []),
    ],
)
def test_required_node_affinity_selects_as_kubernetes_does(term, expected):
    table = NodeTable(Journal())
    for each in node("a", labels={"size": "2"}), node("b", labels={"size": "10"}), node("c"):
        table.put_node(each)
    mask = table.masks.accepted(NodeClaim(affinity=(term,)))
    assert [each.name for each, ok in zip(table.nodes, mask, strict=True) if ok] == expected
