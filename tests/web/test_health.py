"""The real routes over a worker's status, on a clock of the test's own."""

import asyncio
import time
from contextlib import closing

import pytest
from aiohttp.test_utils import TestClient, TestServer

from streams.runtime.owner import Owner
from streams.web.listener import bind
from streams.web.questions import STUCK_AFTER_S, Responder
from streams.web.relay import WorkerRelay
from streams.web.server import BROKER_PATIENCE_S, Site
from tests.rounds.rig import M, Rig
from tests.series.driver import WINDOW_S


class ClockedWorker(Rig):
    has_duty = True

    def __init__(self, monkeypatch):
        super().__init__()
        self.now_s = time.time()
        monkeypatch.setattr(time, "time", lambda: self.now_s)
        owner = Owner(self.topics.settings, (), self.topics, self.rounds, self.status)
        self.relay = WorkerRelay(Responder(owner, lambda: self.has_duty), self.topics)

    def wait(self, seconds, cycling=True):
        self.now_s += seconds
        if cycling:
            self.status.cycled_at_s = self.now_s

    def health(self):
        async def ask():
            with closing(bind("127.0.0.1", 0)) as listener:
                async with TestClient(TestServer(Site(self.relay, listener, "").application())) as client:
                    response = await client.get("/healthz")
                    return response.status, " ".join((await response.json())["problems"])

        return asyncio.run(ask())


@pytest.fixture
def worker(monkeypatch):
    return ClockedWorker(monkeypatch)


def test_health_fails_when_rounds_stop_and_passes_when_they_resume(worker):
    worker.round(a=M)
    worker.wait(2 * WINDOW_S)
    assert worker.health() == (200, "")
    worker.wait(2 * WINDOW_S)
    assert worker.health() == (503, "The rounds of mesh 'default' have stopped.")
    worker.round(a=M)
    assert worker.health() == (200, "")


def test_worker_that_has_had_no_traffic_is_healthy(worker):
    worker.wait(86_400)
    assert worker.health() == (200, "")


def test_worker_that_handed_its_meshes_over_is_healthy(worker):
    worker.round(a=M)
    worker.has_duty = False
    worker.wait(86_400, cycling=False)
    assert worker.health() == (200, "")


def test_health_fails_when_the_agents_hang(worker):
    worker.wait(STUCK_AFTER_S + 1, cycling=False)
    assert worker.health() == (503, "The worker has stopped working on its partitions.")


def test_health_names_the_cause_that_the_worker_recorded(worker):
    worker.status.problems["mesh.links"] = "Kafka refuses what is sent to mesh.links."
    assert worker.health() == (503, "Kafka refuses what is sent to mesh.links.")


def test_health_fails_when_the_broker_stores_nothing(worker):
    worker.relay.stored_at_s -= BROKER_PATIENCE_S + 1
    status, problem = worker.health()
    assert (status, problem.split()[0]) == (503, "Kafka")
