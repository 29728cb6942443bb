from contextlib import contextmanager

import pytest
from playwright.sync_api import sync_playwright

from harness.machine import program


@pytest.fixture(scope="module")
def browser():
    """For one module only: while Playwright runs, no other test can start an event loop."""
    executable = program("chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=executable)


@pytest.fixture(scope="module")
def write(terminal, tmp_path_factory):
    """Run a command with `-o html`, and give the file that it printed."""

    def write(*arguments):
        path = tmp_path_factory.mktemp("report") / "report.html"
        path.write_text(terminal(*arguments, "-o", "html"), encoding="utf-8")
        return path

    return write


@pytest.fixture
def view(browser):
    """Open a report, which must log nothing, ask for nothing and open no dialog."""

    @contextmanager
    def view(path, width=1280, **how):
        page = browser.new_page(viewport={"width": width, "height": 900}, offline=True, **how)
        troubles = []
        for event in ("console", "pageerror", "dialog"):
            page.on(event, troubles.append)
        page.on("request", lambda sent: sent.url == path.as_uri() or troubles.append(sent.url))
        page.goto(path.as_uri())
        yield page
        page.close()
        assert troubles == []

    return view
