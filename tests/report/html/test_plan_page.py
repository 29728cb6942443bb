"""The report of a plan, in a browser."""

import pytest

from tests.builders import (
    KUEUE,
    cluster,
    deployment,
    flavor,
    inside,
    job,
    manifest,
    node,
    pod,
    policy,
    queue,
    running,
)
from tests.engine.test_victims import looping
from tests.report.fleets import NOTEWORTHY, queued_in_members
from tests.simulation.fleets import PREEMPTS, quota

pytestmark = pytest.mark.server


def names(page):
    return page.locator(".opener").all_text_contents()


def column(page, title):
    at = page.locator("#listing th").all_text_contents().index(title)
    return page.locator(f"#listing .row td:nth-child({at + 1})").all_text_contents()


def tile(page, label):
    return page.locator(".tile", has_text=label).first.locator("dd").all_text_contents()


def shades(page):
    return page.locator(".heat > i").evaluate_all("all => all.map(each => each.classList[0])")


def test_a_job_that_queues_in_a_member_is_one_row_under_that_members_queue(view, write):
    with view(write("plan", queued_in_members())) as page:
        assert page.locator(".lead").inner_text().startswith("4 jobs.")
        assert (tile(page, "Starts")[0], tile(page, "Waits")[0]) == ("2", "2")
        assert column(page, "State") == ["waits", "waits", "starts", "starts"]
        assert sorted(column(page, "Queue")) == ["east:team"] * 2 + ["west:team"] * 2
        page.get_by_role("combobox", name="Queue").select_option("west:team (2)")
        assert column(page, "Queue") == ["west:team"] * 2


@pytest.mark.parametrize(("gpus", "state"), [(0, "waits"), (4, "runs in part"), (6, "starts")])
def test_a_deployment_is_one_row_though_each_pod_is_a_workload(view, write, gpus, state):
    fleet = [*quota(gpus), node("n", 8), deployment("serve", 6, queue="main")]
    with view(write("plan", fleet)) as page:
        assert (names(page), column(page, "State")) == (["default/deployment/serve"], [state])
        assert page.locator(".causes .figure").all_text_contents() == ["1"] * (gpus < 6)


def test_a_node_lists_all_that_is_on_it_and_no_more(view, write):
    odd = 'n1 "big", one'
    fleet = [
        *quota(12, **PREEMPTS),
        *(node(name) for name in (odd, "n2", "n3")),
        *running("train", 4, queue="main", on=odd),
        *running("tune", 3, queue="main", on="n2"),
        *running("victim", 4, queue="main", on="n3", priority=-1),
        pod(
            "static", "n2", 0, ownerReferences=[{"apiVersion": "v1", "kind": "Node", "name": "n2"}]
        ),
        job('new "big", one', 4, queue="main", nodeSelector={"kubernetes.io/hostname": "n3"}),
    ]
    with view(write("plan", fleet)) as page:
        cells = page.locator(".heat > i")
        for at, work in enumerate(["default/train", "default/tune", 'default/job/new "big", one']):
            cells.nth(at).dblclick()
            assert names(page) == [work]
            assert ("default/pod/static" in page.locator(".only").inner_text()) == (at == 1)
        page.get_by_role("button", name="Show all").click()
        assert len(names(page)) == 4


def test_without_the_pack_stage_nodes_are_as_in_the_input(view, write):
    fleet = [*cluster("east", node("a"), node("b")), *inside("east", pod("p", "a", 2)), policy()]
    for stages, expected in ("admit", ["h2", "h0"]), ("admit,place,pack", ["h2", "h5"]):
        work = [*quota(4), job("j", 4, queue="main")]
        with view(write("plan", fleet + work, "--stages", stages)) as page:
            assert shades(page) == expected
            assert page.locator(".as-given").count() == (stages == "admit")


def test_controls_and_view_agree_after_back(view, write):
    with view(write("plan", "examples/fleet")) as page:
        page.locator("#heat-resource").select_option("cpu")
        page.get_by_role("combobox", name="Queue").select_option("product (2)")
        page.get_by_role("button", name="GPUs").click()
        before = shades(page), names(page)
        page.goto("about:blank")
        page.go_back()
        assert page.locator("#heat-resource").input_value() == "cpu"
        assert page.locator("[aria-label=Queue] :checked").inner_text() == "product (2)"
        assert (shades(page), names(page)) == before
        assert column(page, "Queue") == ["product"] * 2


def test_a_name_in_quotes_matches_a_whole_part_of_a_key(view, write):
    fleet = [node("n"), *(job(name, 0) for name in ("giant", "giant-2", "giant.b", "a-giant"))]
    with view(write("plan", fleet)) as page:
        for search, count in ('"giant"', 1), ("“giant”", 1), ('"job/giant"', 1), ('"gia', 4):
            page.get_by_role("searchbox", name="Search").fill(search)
            assert len(names(page)) == count
            assert "default/job/giant" in names(page)


def test_work_that_has_quota_is_said_to_wait_for_its_check(view, write):
    active = {"conditions": [{"type": "Active", "status": "True"}]}
    check = manifest(KUEUE, "AdmissionCheck", "prov", spec={"controllerName": "x/y"}, status=active)
    queues = quota(4, admissionChecksStrategy={"admissionChecks": [{"name": "prov"}]})
    with view(write("plan", [check, *queues, job("a", queue="main")])) as page:
        assert column(page, "State") == ["waits for a check"]
        assert "check" in tile(page, "Waits")[1]
        assert "1 waiting for a check" in page.locator(".branch").inner_text()


def test_a_node_that_is_nearly_full_is_not_shown_as_full(view, write):
    most = pod("p", "n", 0)
    most["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "127600m"}}
    with view(write("plan", [node("n", 0, cpu=128), most])) as page:
        assert page.locator(".cluster .amount").inner_text() == "127.6 / 128"
        assert shades(page) == ["h4"]


@pytest.mark.parametrize("width", [390, 1280])
def test_nodes_with_long_names_can_be_told_apart(view, write, width):
    ends = ["a100-3f9c2a7b-x7k2", "a100-3f9c2a7b-m9qd", "h100-3f9c2a7b-x7k2"]
    with view(write("plan", [node(f"gke-prod-us-east1-{end}") for end in ends]), width) as page:
        labels = page.locator(".heat > i b")
        assert labels.all_text_contents() == [f"…{end}" for end in sorted(ends)]
        assert page.locator(".heat .start").inner_text() == "gke-prod-us-east1-…"
        assert labels.evaluate_all("all => all.every(b => b.scrollWidth <= b.clientWidth)")


def test_right_to_left_names_do_not_reorder_a_sentence(view, write):
    fleet = [flavor(), *queue("מחקר", 9), node("צומת"), job("אימון", 5, queue="מחקר")]
    fleet += [job("שני", 5, queue="מחקר", at=1), job("تدريب", 2, pods=2, queue="מחקר", at=2)]
    # The left edge of each word that has no punctuation, line by line.
    in_order = """element => {
        const walker = document.createTreeWalker(element, NodeFilter.SHOW_TEXT), edges = [];
        const words = /[\\p{L}\\d]+/gu;
        while (walker.nextNode()) for (const word of walker.currentNode.data.matchAll(words)) {
            const range = new Range();
            range.setStart(walker.currentNode, word.index);
            range.setEnd(walker.currentNode, word.index + word[0].length);
            edges.push(range.getBoundingClientRect().left);
        }
        return edges.length > 3 && edges.every((left, at) => !at || left > edges[at - 1]);
    }"""
    with view(write("plan", fleet), 2400) as page:
        page.add_style_tag(content="p { white-space: nowrap }")
        page.locator(".heat > i").hover()
        sentences = [*page.locator(".causes p").all(), page.locator(".readout")]
        assert [each.evaluate(in_order) for each in sentences] == [True] * 3


def test_nodes_are_found_by_name_and_grouped_by_a_label(view, write):
    nodes = [node(f"n{n}", labels={"rack": f"r{n % 3 * 5}"} if n else {}) for n in range(40)]
    with view(write("plan", [*nodes, *quota(4), *running("w", 4, queue="main", on="n37")])) as page:
        menu = page.locator("#heat-label")
        assert menu.locator("option").all_text_contents() == ["Not grouped", "Group by rack"]
        menu.select_option("rack")
        assert page.locator(".heat .group").all_text_contents() == [
            "r0 13 nodes, 0% in use",
            "r5 13 nodes, 8% in use",
            "r10 13 nodes, 0% in use",
            "without the label 1 node, 0% in use",
        ]
        page.locator(".heat").press("ArrowDown")
        assert page.locator(".readout").inner_text().startswith("n1:")
        page.get_by_role("searchbox", name="Find a node").fill("N37")
        assert page.locator(".heat > i").all_inner_texts() == ["n37\n4 / 4"]
        assert "On it: default/w." in page.locator(".readout").inner_text()
        page.keyboard.press("Enter")
        assert "node n37" in page.locator(".only").inner_text()


def test_work_is_sorted_by_gpus_and_by_age_on_a_phone_too(view, write):
    sizes = {"a": (1, 9, 7200), "b": (2, 5, 0), "c": (4, 1, 7080)}
    work = [
        job(name, gpus, pods=pods, at=at, queue="main") for name, (gpus, pods, at) in sizes.items()
    ]
    report = write("plan", quota(0) + work)
    with view(report) as page:
        page.get_by_role("button", name="GPUs").click()
        assert column(page, "GPUs") == ["10", "9", "4"]
        page.get_by_role("button", name="GPUs").click()
        assert column(page, "GPUs") == ["4", "9", "10"]
    with view(report, 390) as page:
        page.get_by_role("combobox", name="Order").select_option("Age, highest first")
        assert page.locator(".row .number:visible").all_text_contents() == ["2 h", "2 min", "0 s"]


@pytest.mark.parametrize("case", NOTEWORTHY)
def test_the_page_says_what_the_terminal_says(view, write, terminal, case):
    fleet, *phrases = NOTEWORTHY[case]
    said = " ".join(terminal("plan", fleet).split())
    with view(write("plan", fleet), 390) as page:
        shown = " ".join(page.locator("main").inner_text().split())
        for phrase in phrases:
            assert phrase in said
            assert phrase in shown
        notes = page.locator("#notes li").all_inner_texts()
        assert notes
        assert " ".join(notes) in said


def test_a_loop_is_a_section_of_its_own(view, write):
    with view(write("plan", looping())) as page:
        loops = page.get_by_role("list", name="Preemption loops")
        assert "default/wide preempts default/urgent" in loops.inner_text()


def test_it_prints_on_white_with_its_colours_and_nothing_folded(view, write):
    fleet = [each for n in range(9) for each in cluster(f"c{n}", node("n"))]
    with view(write("plan", [*fleet, policy(), job("j", 4)]), color_scheme="dark") as page:
        page.emulate_media(media="print")
        page.evaluate("dispatchEvent(new Event('beforeprint'))")
        style = "(each, name) => getComputedStyle(each)[name]"
        assert page.locator(".h5").last.evaluate(style, "printColorAdjust") == "exact"
        assert page.locator("body").evaluate(style, "backgroundColor") == "rgb(255, 255, 255)"
        assert page.locator(".cluster:visible").count() == 9
