"""The page, in Chromium, on real workers."""

import json

from playwright.sync_api import expect

from tests.rounds.rig import M, channel
from tests.series.driver import WINDOW_S, rate
from tests.web.site import wait_until_known

LARGE = 10_000


def test_real_worker_shows_ten_thousand_routers_that_another_owns(cluster, visit):
    names = [f"r{number:05}" for number in range(LARGE)]
    links = [channel(names[at], names[at // 4], 100 * M, mesh="large") for at in range(1, LARGE)]
    traffic = [rate(WINDOW_S * window, M, name, mesh="large") for window in range(3) for name in names]
    for topic, records in (("channels", links), ("traffic", traffic)):
        cluster.send(topic, [json.dumps(records).encode()])
        cluster.wait_until_committed()
    wait_until_known(cluster, "large", LARGE)
    owns = ['mesh="large"' in worker.get("/metrics") for worker in cluster.workers]
    page = visit(cluster.workers[owns.index(False)], mesh="default")
    expect(page.locator("#workers")).to_contain_text("2 workers")
    page.select_option("#mesh", "large")
    expect(page.locator("#map")).to_have_attribute("data-routers", str(LARGE))
    page.get_by_placeholder("Find a router").click()
    page.keyboard.type(f"{names[-1]}\n")
    expect(page.locator("#title")).to_have_text(names[-1])
    assert page.evaluate("document.querySelectorAll('*').length") < LARGE // 10
