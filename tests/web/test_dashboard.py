"""The page, in Chromium."""

import json
import os
import shutil
from contextlib import closing

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.rounds.rig import M, channel
from tests.series.driver import WINDOW_S, rate
from tests.support.pipeline import PATIENCE_S
from tests.web.site import HOSTILE, wait_until_known

LARGE = 10_000


# No wider than this module: while Playwright runs, no other test can start an event loop.
@pytest.fixture(scope="module")
def browser():
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("Needs Chromium on the PATH.")
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=program)) as one:
        yield one


@pytest.fixture
def visit(browser, cluster):
    """Open a dashboard. The test fails if the page raises, breaks its policy or asks any other server."""
    faults = []

    def open_page(worker=0, fragment="", width=1280):
        address = f"http://127.0.0.1:{cluster.workers[worker].port}/"
        page = context.new_page()
        page.set_viewport_size({"width": width, "height": 800})
        page.on("pageerror", faults.append)
        page.on("console", lambda line: "Content Security" in line.text and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        page.goto(f"{address}#{fragment}")
        page.wait_for_selector("#chart .trace", state="attached")
        return page

    with closing(browser.new_context()) as context:
        context.set_default_timeout(1000 * PATIENCE_S)
        yield open_page
    assert faults == []


def test_page_shows_what_fills_next_with_its_history_and_fan(visit):
    page = visit(fragment="mesh=default&router=full")
    expect(page.locator("#map")).to_have_attribute("data-routers", "3")
    expect(page.locator("#next button").first).to_contain_text("fills now")
    expect(page.locator("#facts")).to_contain_text("Capacity (configured)")
    expect(page.locator("#problems")).to_contain_text("Refused")
    expect(page.locator("#tiles")).to_contain_text("on 2 workers")
    points = page.evaluate("Object.fromEntries(chart.data.map((trace) => [trace.name, trace.x.length]))")
    assert {"interpolated": 1, "p10": 12, "median": 12, "p90": 12, "p99": 12}.items() <= points.items()

    # The page says so when it can no longer be trusted, and recovers.
    page.route("**/api/**", lambda request: request.abort())
    expect(page.locator("#notices")).to_contain_text("out of date")
    page.unroute("**/api/**")
    expect(page.locator("#notices")).to_be_empty()


def test_names_stay_text_and_fit_a_phone(visit):
    page = visit(worker=1, fragment="mesh=default&router=quiet", width=360)
    expect(page.locator("#router-name")).to_contain_text(f"name {HOSTILE}")
    expect(page.locator("#next")).to_contain_text(HOSTILE)
    page.fill("#search", "onerror")
    expect(page.locator("#matches button")).to_have_count(2)
    page.press("#search", "Enter")
    expect(page.locator("#router-name")).to_have_text(HOSTILE)
    assert page.evaluate("[window.ran, document.images.length]") == [None, 1]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360


def test_worker_shows_ten_thousand_routers_that_another_owns(visit, cluster):
    names = [f"r{number:05}" for number in range(LARGE)]
    links = [channel(names[at], names[at // 4], 100 * M, mesh="large") for at in range(1, LARGE)]
    traffic = [rate(WINDOW_S * window, M, name, mesh="large") for window in range(3) for name in names]
    for topic, records in (("channels", links), ("traffic", traffic)):
        cluster.send(topic, [json.dumps(records).encode()])
        cluster.wait_until_committed()
    wait_until_known(cluster, "large", LARGE)
    owns = ['mesh="large"' in worker.get("/metrics") for worker in cluster.workers]
    page = visit(owns.index(False), "mesh=default")
    page.select_option("#mesh", "large")
    expect(page.locator("#map")).to_have_attribute("data-routers", str(LARGE))
    page.fill("#search", names[-1])
    page.press("#search", "Enter")
    expect(page.locator("#router-name")).to_have_text(names[-1])
    assert page.evaluate("document.querySelectorAll('*').length") < LARGE // 10
