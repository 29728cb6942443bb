"""The report of a difference, in a browser."""

import pytest

from tests.audit.fleets import edited, research, sound
from tests.builders import job

pytestmark = pytest.mark.server


def colour(locator, name="color"):
    return locator.evaluate("(element, name) => getComputedStyle(element)[name]", name)


def test_newly_stranded_work_is_shown_as_harm(view, write):
    fleet = edited(sound(), research(4), job("big", 6, queue="main"))
    with view(write("diff", fleet, "--with", [research(8)])) as page:
        harm, badge = page.locator("#harm ul"), page.locator("#work tbody .badge")
        assert harm.inner_text() == "Work would have quota but be unschedulable (default/job/big)."
        assert badge.inner_text() == "admitted but unschedulable"
        assert colour(badge) == colour(harm, "borderLeftColor")
        assert "another reason" not in page.locator("body").inner_text()


def test_a_change_without_work_is_readable_on_a_phone(view, write):
    change = [research({"<b>" + "a" * 120: 8})]
    with view(write("diff", sound(), "--with", change), width=390) as page:
        assert page.locator("#quota tbody tr .badge").all_inner_texts() == ["harm"]
        assert "<b>aaa" in page.locator("#new-findings").inner_text()
        guaranteed = page.locator("#quota td[data-label=Guaranteed]")
        assert guaranteed.inner_text() == "8 -> 0"
        edges = page.locator(".changes td").evaluate_all(
            "cells => cells.map(cell => cell.getBoundingClientRect().right)"
        )
        assert max(edges) <= 390
