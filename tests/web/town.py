"""Small meshes with known loads, and two workers that serve them from this process, a round at a time.

All of streams.web is real here, and so are the rounds. Only Kafka is left out.

    mill ──20── hill        Own traffic in Mbit/s, down and up: farm 6 and 2, hill 24 and 8, mill 3 and 1.
     │       /   │          The link between gw and hill is a cable of 50 each way, so it is 60% full.
    100    50   100         The link of 20 is a spare. `ghost`, on a link to mill, reports no traffic.
     │   /       │
     gw        farm
"""

import asyncio
import time
from contextlib import closing
from threading import Thread
from types import SimpleNamespace

import msgspec
from aiohttp import web

from streams.batch import Refusal
from streams.web.listener import bind
from streams.web.questions import Responder
from streams.web.relay import Piece, WorkerRelay
from streams.web.server import Site
from tests.links.field import M, Newest, channel, route
from tests.rounds.rig import Rig
from tests.series.driver import T0

# Degrees north and east of gw.
PLACES = {"gw": (0, 0), "farm": (0, 0.02), "mill": (0.02, 0), "hill": (0.02, 0.02), "ghost": (0.02, -0.01)}
# Received and sent. A relay does both with what it passes on.
RATES = {"farm": (6, 2), "hill": (32, 16), "mill": (3, 1), "gw": (44, 44)}
RATES = {name: (rx * M, tx * M) for name, (rx, tx) in RATES.items()}
WINDOWS = 24


def antenna(node_id, **fields):
    return {"kind": "antenna", "timestamp": T0, "node_id": node_id, **fields}


def town():
    return [
        *(
            antenna(name, name=name.title(), latitude=1 + y, longitude=1 + x)
            for name, (y, x) in PLACES.items()
        ),
        *channel("gw", "hill", 50 * M, medium="cable"),
        *channel("hill", "mill", 20 * M),
        *channel("farm", "hill", 100 * M),
        *channel("gw", "mill", 100 * M),
        *channel("ghost", "mill", 100 * M),
        route("gw", ["hill", "mill"]),
        route("hill", ["gw", "mill", "farm"], "gw"),
        route("mill", ["gw", "hill", "ghost"], "gw"),
        route("farm", ["hill"], "hill"),
    ]


def star(rates, capacity_mbps=10):
    """The graph of routers that each have a link to `hub`."""
    links = [record for name in rates for record in channel("hub", name, capacity_mbps * M)]
    return [*links, route("hub", rates), *(route(name, ["hub"], "hub") for name in rates)]


class TownWorker(Rig):
    """Owns one mesh, and stands in for its own Outbox."""

    def __init__(self, workers, mesh, graph, rates, **settings):
        super().__init__(*graph, model=Newest())
        self.workers, self.rates, self.is_away = workers, rates, False
        self.owned.mesh.name, self.has_days = mesh, True
        owner = SimpleNamespace(
            status=self.status, meshes={mesh: self.owned}, partitions={0}, busy=asyncio.Lock()
        )
        self.status.cycled_at_s = time.time()
        outbox = SimpleNamespace(
            settings=self.topics.settings.model_copy(update=settings),
            limit=lambda topic: 10_000,
            add=self.tell,
            flush=self.topics.flush,
        )
        self.relay = WorkerRelay(Responder(owner, lambda: True), outbox)
        for _ in range(WINDOWS - 1):
            self.measure(**rates)
        self.next_round()

    def tell(self, topic, key, value):
        for other in self.workers:
            if not (self.is_away or other.is_away):
                other.relay.receive(msgspec.msgpack.decode(value, type=Piece))

    def next_round(self, without=(), **rates):
        self.round(**{name: bps for name, bps in (self.rates | rates).items() if name not in without})

    def refuse(self, mesh, node_id, reason, at_s):
        self.status.refusals["bad_value"] += 1
        self.status.refused.add(Refusal(0, "bad_value", reason, mesh, node_id), 1, at_s)


class Workers(list):
    """The first one has the port. They run on a thread, which leaves the test's own to the browser."""

    def __init__(self):
        self.loop, self.listener, self.tasks = asyncio.new_event_loop(), bind("127.0.0.1", 0), []
        self.port = self.listener.getsockname()[1]
        self.thread = Thread(target=self.loop.run_forever, daemon=True)
        self.thread.start()

    def call(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def elsewhere(self, function, *arguments, **options):
        """Playwright has an event loop running on the test's thread, where a Rig could not start its own."""
        return self.call(asyncio.to_thread(function, *arguments, **options))

    def start(self, mesh="default", graph=None, rates=RATES, **settings):
        worker = self.elsewhere(TownWorker, self, mesh, town() if graph is None else graph, rates, **settings)
        self.append(worker)
        self.call(self.serve(worker))
        return worker

    async def serve(self, worker):
        self.tasks.append(asyncio.create_task(worker.relay.speak()))
        if worker is self[0]:
            self.runner = web.AppRunner(
                Site(worker.relay, self.listener, "").application(), shutdown_timeout=0.1
            )
            await self.runner.setup()
            await web.SockSite(self.runner, self.listener).start()

    async def stop(self):
        for task in self.tasks:
            task.cancel()
        if self:
            await self.runner.cleanup()

    def close(self):
        with closing(self.loop), closing(self.listener):
            self.call(self.stop())
            self.loop.call_soon_threadsafe(self.loop.stop)
            self.thread.join()
