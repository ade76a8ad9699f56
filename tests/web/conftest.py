import socket
from contextlib import ExitStack, closing
from urllib.parse import urlencode

import pytest
from playwright.sync_api import expect, sync_playwright

from schemas.times import iso
from streams.runtime.kafka.child import Child
from streams.web import relay
from tests.series.driver import T0, WINDOW_S, rate
from tests.support.pipeline import PATIENCE_S, Pipeline, wait_for
from tests.web.site import LISTED_IN_METRICS, WINDOWS, installed, small_mesh, wait_until_known
from tests.web.town import Workers

CHART_LIBRARY = "**/plotly.min.js"


@pytest.fixture(scope="package")
def cluster(broker, tmp_path_factory):
    """Two real workers that many tests share, which therefore change nothing that another reads."""
    with closing(Pipeline(broker, tmp_path_factory.mktemp("web"))) as pipeline:
        pipeline.create_topics()
        workers = [pipeline.start_worker(grace_s=1, metrics_routers=LISTED_IN_METRICS) for _ in range(2)]

        def share_the_partitions():
            held = [worker.get("/metrics").count('.batches"') for worker in workers]
            return all(held) and sum(held) == pipeline.settings().partitions

        pipeline.wait_for(lambda: all("Ready" in worker.output() for worker in workers), "the workers")
        pipeline.wait_for(share_the_partitions, "the rebalance")
        pipeline.send("traffic", [b"not JSON", rate(0, -1, "full")])
        pipeline.send_records(small_mesh())
        pipeline.wait_until_committed()
        pipeline.wait_for_round(iso(T0 + WINDOW_S * WINDOWS))
        wait_until_known(pipeline, "default", routers=3)
        yield pipeline


@pytest.fixture
def workers():
    with closing(Workers()) as workers:
        yield workers


@pytest.fixture
def run(tmp_path):
    """Run an installed program in `tmp_path` until the test ends, and wait until its port is open."""

    def start(port, name, *arguments):
        child = Child([installed(name), *arguments], tmp_path / f"{name}.log")
        stack.callback(child.kill)

        def listens():
            assert child.running, child.output()
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        wait_for(listens, name)

    with ExitStack() as stack:
        yield start


# While Playwright runs, nothing else can start an event loop. So it is no wider than a module, and tests that
# also need Kafka have a module of their own, whose wider fixtures are then set up first.
@pytest.fixture(scope="module")
def browser():
    program = installed("chromium")
    expect.set_options(timeout=1000 * PATIENCE_S)
    with sync_playwright() as playwright, closing(playwright.chromium.launch(executable_path=program)) as one:
        yield one


@pytest.fixture
def visit(browser, monkeypatch):
    """Open a dashboard, in Berlin. The test fails if the page raises, breaks its policy or asks elsewhere.

    Unless a test needs the chart, its library never arrives. That is quicker, and nothing may wait for it.
    """
    faults, contexts = [], []
    monkeypatch.setattr(relay, "REPORT_EVERY_S", 0.1)

    def open_page(server, chart=False, path="/", options=None, **chosen):
        address = f"http://127.0.0.1:{getattr(server, 'port', server)}{path}"
        contexts.append(browser.new_context(timezone_id="Europe/Berlin", **options or {}))
        page = contexts[-1].new_page()
        page.set_default_timeout(1000 * PATIENCE_S)
        page.on("pageerror", faults.append)
        page.on("console", lambda line: is_fault(line.text) and faults.append(line.text))
        page.on("request", lambda request: request.url.startswith(address) or faults.append(request.url))
        if chart == "fails once":
            page.route(CHART_LIBRARY, lambda request: request.abort(), times=1)
        elif not chart:
            page.route(CHART_LIBRARY, lambda request: None)
        page.goto(f"{address}#{urlencode(chosen, doseq=True)}", wait_until="domcontentloaded")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert faults == []


def is_fault(text):
    return "Content Security" in text or ("Error" in text and "Failed to fetch" not in text)
