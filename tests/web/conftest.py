import socket
from contextlib import ExitStack, closing

import pytest

from schemas.times import iso
from streams.runtime.kafka.child import Child
from tests.series.driver import T0, WINDOW_S, rate
from tests.support.pipeline import Pipeline, wait_for
from tests.web.site import LISTED_IN_METRICS, WINDOWS, installed, small_mesh, wait_until_known
from tests.web.town import Workers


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
