"""Two workers for all of these tests, which therefore change nothing that another reads."""

from contextlib import closing

import pytest

from schemas.times import iso
from tests.series.driver import T0, WINDOW_S
from tests.support.pipeline import Pipeline
from tests.web.site import LISTED_IN_METRICS, WINDOWS, small_mesh, wait_until_known


@pytest.fixture(scope="package")
def cluster(broker, tmp_path_factory):
    with closing(Pipeline(broker, tmp_path_factory.mktemp("web"))) as pipeline:
        pipeline.create_topics()
        workers = [pipeline.start_worker(grace_s=1, metrics_routers=LISTED_IN_METRICS) for _ in range(2)]

        def share_the_partitions():
            held = [worker.get("/metrics").count('.batches"') for worker in workers]
            return all(held) and sum(held) == pipeline.settings().partitions

        pipeline.wait_for(lambda: all("Ready" in worker.output() for worker in workers), "the workers")
        pipeline.wait_for(share_the_partitions, "the rebalance")
        pipeline.send("traffic", [b"not JSON"])
        pipeline.send_records(small_mesh())
        pipeline.wait_until_committed()
        pipeline.wait_for_round(iso(T0 + WINDOW_S * WINDOWS))
        wait_until_known(pipeline, "default", routers=3)
        yield pipeline
