"""The report of a simulation of jobs, in a browser."""

import pytest

from tests.simulation.fleets import job, quota, table

pytestmark = pytest.mark.server
DAY = 86_400


@pytest.fixture
def simulated(write, tmp_path):
    def simulated(gpus, *rows):
        (tmp_path / "trace.csv").write_text(table(*rows))
        return write("simulate", quota(gpus), "--trace", tmp_path / "trace.csv")

    return simulated


def test_a_short_peak_of_the_queue_is_drawn_and_reached_by_keyboard(view, simulated):
    burst = [(f"b{n}", 11.4 * DAY, 10, 1) for n in range(114)]
    backlog = [(f"s{n}", 23 * DAY, 7200, 1) for n in range(28)]
    with view(simulated(1, ("a", 0, 1, 1), *burst, *backlog, ("z", 30 * DAY, 1, 1))) as page:
        chart = page.locator(".chart", has_text="Queue length")
        assert "The mean of each" in page.locator(".chart figcaption").first.inner_text()
        chart.press("Tab")
        assert page.locator(":focus").inner_text() == "Peak of 113 at 11.4 d"
        assert chart.locator(".legend").inner_text().split() == ["113", "at", "11.4", "d"]
        # An arrow key moves by one step of the line, so that it skips none.
        readings = []
        for key in "ArrowLeft", "ArrowRight", "ArrowRight":
            page.keyboard.press(key)
            readings.append(chart.locator(".reading").inner_text())
        assert readings == ["0", "113", "0"]


def test_several_runs_are_listed_by_the_longest_wait_and_named_on_a_phone(view, write):
    fleet = [*quota(1), *(job(f"j{n}", 1, n * 40, 60) for n in range(3))]
    with view(write("simulate", fleet, "--compare", "name=busy,load=2"), 390) as page:
        rows = [row.split() for row in page.locator(".row").all_inner_texts()]
        assert [row[-2] for row in rows] == ["80", "40", "40", "20", "0", "0"]
        assert [row[1] == "busy" for row in rows[:4:3]] == [True, False]


def test_no_wait_is_shown_where_nothing_starts(view, simulated):
    with view(simulated(1, ("a", 0, 60, 2), ("b", 0, 60, 2))) as page:
        assert "Never started\n2" in page.locator(".tiles").inner_text()
        for part in ".tiles", "#waits", "#figures div:has-text('wait')", ".row td:last-child":
            assert "0 s" not in " ".join(page.locator(part).all_inner_texts())
        assert page.locator("#waits .chart").count() == 0


def test_charts_that_stop_early_say_how_many_still_wait(view, simulated):
    short = [(f"b{n}", 0, 1, 1) for n in range(300)]
    report = simulated(2, ("long", 0, "30d", 1), *short, ("big1", 1, 9, 3), ("big2", 1, 9, 3))
    with view(report) as page:
        note = page.locator("#over-time .head").inner_text()
        assert "of 30 d: by then all work has arrived, and 2 still wait." in note


def test_the_page_has_the_terminals_note(view, simulated):
    with view(simulated(1, ("a", 0, 60, 1))) as page:
        assert page.locator("#notes").inner_text().startswith("Nothing waited.")


def test_work_is_sorted_by_its_gpus_even_if_it_never_starts(view, simulated):
    with view(simulated(4, ("a", 0, 60, 2), ("b", 1, 60, 10), ("c", 2, 60, 3))) as page:
        page.get_by_role("button", name="GPUs").click()
        assert [name[-1] for name in page.locator(".opener").all_text_contents()] == list("bca")
