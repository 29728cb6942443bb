"""Each report, opened in Chromium and used as a reader would."""

import pytest

from tests import builders
from tests.simulation.fleets import job, quota

pytestmark = pytest.mark.server

HOSTILE = '</script><img src=x onerror=alert(1)>"{{7*7}}<!--&amp;'
# For each report: what to search for, the row that is found, and what that row holds once opened.
SEARCHES = {
    "plan": ("finetune", "lab/job/finetune", "it needs 4 nvidia.com/gpu"),
    "diff": ("RERANK", "shop/job/rerank", "short-of-quota"),
    "jobs": ("giant atomic", "lab/job/giant", "Why it waits"),
    "requests": ('round-robin "replica 3"', "replica 3", "12.5%"),
}


def request_trace(folder):
    lines = (f"2023-11-16 18:00:{n:02},{500 + 90 * n},20" for n in range(48))
    (folder / "requests.csv").write_text(
        "\n".join(["TIMESTAMP,ContextTokens,GeneratedTokens", *lines])
    )
    return folder / "requests.csv"


@pytest.fixture(scope="module")
def reports(write, tmp_path_factory):
    return {
        "plan": write("plan", "examples/fleet"),
        "diff": write("diff", "examples/fleet", "--with", "examples/changes"),
        "jobs": write("simulate", "examples/fleet", "--compare", "atomic"),
        "requests": write("simulate", request_trace(tmp_path_factory.mktemp("trace"))),
    }


def names(page):
    return page.locator(".opener").all_text_contents()


@pytest.mark.parametrize("kind", SEARCHES)
def test_a_row_is_found_and_opened_by_keyboard(view, reports, kind):
    search, name, reason = SEARCHES[kind]
    with view(reports[kind]) as page:
        assert len(names(page)) > 1
        page.keyboard.press("/")
        page.keyboard.type(search)
        assert names(page) == [name]
        for _ in range(15):
            if not page.locator(".opener:focus").count():
                page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert reason in page.locator(".opened").inner_text()
        page.keyboard.press("Space")
        assert page.locator(".opened").count() == 0


@pytest.mark.parametrize("kind", SEARCHES)
def test_it_fits_a_phone_and_is_dark_when_asked(view, reports, kind):
    with view(reports[kind], 360, color_scheme="dark") as page:
        page.locator(".opener").first.click()
        assert page.evaluate("document.documentElement.scrollWidth") == 360

        def brightness():
            colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
            return int(colour.removeprefix("rgb(").split(",")[0])

        assert brightness() < 40
        page.get_by_role("button", name="Dark").click()
        assert brightness() > 215


def test_a_plan_shows_quota_causes_and_nodes_and_leads_from_each_to_its_work(view, reports):
    with view(reports["plan"]) as page:
        assert page.locator(".tile .figure").all_text_contents() == ["3", "2", "1", "0", "10"]
        assert page.locator(".branch b").all_text_contents() == ["company", "product", "research"]
        assert "14 / 14" in page.locator(".branch").last.inner_text()
        page.get_by_role("button", name="List the work").first.click()
        assert names(page) == ["lab/job/finetune", "shop/job/rerank"]

        assert page.locator(".cluster h3").all_text_contents() == ["east", "west"]
        west = page.locator(".heat").last

        def shades():
            return [cell.get_attribute("class").split()[0] for cell in west.locator("i").all()]

        assert shades() == ["absent", "h1", "h1"]
        page.locator("#heat-resource").select_option("cpu")
        assert shades() == ["h1", "h1", "h1"]
        west.press("ArrowRight")
        assert "gpu-1: nvidia.com/gpu 1 / 4" in page.locator(".readout").last.inner_text()
        west.press("Enter")
        assert names(page) == ["shop/deployment/web", "shop/job/embed"]


def test_a_simulations_charts_have_units_and_can_be_read_by_keyboard(view, reports):
    with view(reports["jobs"]) as page:
        chart = page.locator(".chart", has_text="GPU in use on nodes")
        assert chart.locator(".x-title").inner_text() == "Time since the first arrival (hours)"
        assert chart.locator(".y-title").inner_text() == "Share of capacity (%)"
        chart.press("PageUp")
        # About four hours in, only the eight GPUs of `pretrain` are in use.
        assert chart.locator(".reading").all_text_contents() == ["50%", "50%"]
        mean_wait = page.locator("#figures tr", has_text="Mean wait").first
        assert mean_wait.locator(".amount").all_text_contents() == ["1.09 h", "59.2 min (best)"]
        assert names(page)[:3] == ["lab/job/giant", "lab/job/giant", "lab/job/finetune"]


def test_names_stay_text(view, write, tmp_path):
    name = f"{HOSTILE}\x1b\u202e"
    fleet = [
        builders.flavor(name),
        *builders.queue(name, {name: 4}, cohortName=name, **{HOSTILE: 1}),
        *builders.cluster(name, builders.node(name, taints=[HOSTILE]), builders.node("plain")),
        builders.policy(),
    ]
    work = [job(name, 4, 0, 9, queue=name), job(f"2{name}", 9, 1, 9, queue=name)]
    before, after = fleet, fleet + work
    config = tmp_path / "<img src=x>"
    config.write_text("{apiVersion: llm-d.ai/v1alpha1, kind: EndpointPickerConfig, plugins: []}")
    for arguments, expected in [
        (("plan", after), f"{HOSTILE}\\x1b\\u202e"),
        (("diff", before, after), f"{HOSTILE}\\x1b\\u202e"),
        (("simulate", after, "--compare", f"name={HOSTILE}"), f"{HOSTILE}\\x1b\\u202e"),
        (("simulate", request_trace(tmp_path), "--compare", config), "<img src=x>"),
    ]:
        with view(write(*arguments)) as page:
            for row in page.locator(".opener").all()[:4]:
                row.click()
            text = page.locator("body").inner_text()
            assert expected in page.locator("#listing table").inner_text()
            assert not {"\x1b", "\u202e"} & set(text)
            assert page.locator("img").count() == 0


@pytest.mark.parametrize("width", [390, 1280])
def test_long_names_never_push_figures_out_of_view(view, write, tmp_path, width):
    name = "x" * 200
    fleet = [builders.flavor(name), builders.node(name, 6), *builders.queue(name, {name: 8})]
    fleet += [job(f"{name}{n}", 2, n, 4000, queue=name, pods=2) for n in range(4)]
    runs = [word for n in range(5) for word in ("--compare", f"name={name}{n}")]
    for arguments in [
        ("plan", fleet),
        ("diff", fleet, "--with", builders.queue(name, {name: 4})),
        ("simulate", fleet, *runs),
        ("simulate", request_trace(tmp_path)),
    ]:
        with view(write(*arguments), width) as page:
            page.locator(".opener").first.click()
            assert page.locator(".number:visible, .amount:visible").count() > 1
            overflowing = page.locator("html, .card, .card td").evaluate_all(
                "all => all.filter(e => e.scrollWidth > e.clientWidth + 4).map(e => e.innerText)"
            )
            assert overflowing == []


def test_ten_thousand_workloads_are_all_searched_but_few_are_drawn(view, write):
    work = [builders.workload(f"w{n}", queue="main", at=n) for n in range(10_000)]
    with view(write("plan", quota(100) + work)) as page:
        status = page.locator("#listing [role=status]")
        assert status.inner_text() == "10,000 pieces of work; the first 50 are shown"
        page.get_by_role("button", name="Show more").click()
        assert len(names(page)) == 250
        page.get_by_role("combobox", name="State").select_option("starts (100)")
        assert status.inner_text().startswith("100 of 10,000 pieces")
        page.get_by_role("combobox", name="State").select_option("Any state")
        page.get_by_role("searchbox", name="Search").fill("w9999")
        assert names(page) == ["default/w9999"]


def test_an_empty_plan_and_no_difference_say_so(view, write):
    empty = [builders.flavor()]
    for arguments, words in [(("plan",), "Nothing to plan"), (("diff", empty), "No difference")]:
        with view(write(*arguments, empty)) as page:
            assert words in page.locator(".lead").inner_text()
