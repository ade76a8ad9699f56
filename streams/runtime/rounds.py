"""Forecasts a mesh's rounds off the event loop, and publishes them.

1. the routers' predictions and the links'
2. the marker, once those are stored
3. the scores and the alerts, which are saved before they are announced
4. the day ahead, if its hour is new or the mesh has grown
"""

import asyncio
import logging
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from heapq import nsmallest

import pyarrow as pa

from models.context import DAY, HOUR
from streams.rounds.fallback import round_to_publish
from streams.rounds.mesh import Mesh, Step
from streams.rounds.round import Round, encode
from streams.rounds.view import MeshView
from streams.runtime.dead_letters import flush_what_fits
from streams.runtime.kafka.outbox import Outbox
from streams.runtime.latest import Latest
from streams.runtime.models import Models
from streams.runtime.partition import OwnedMesh
from streams.runtime.status import WorkerStatus

log = logging.getLogger(__name__)

# A record takes a few kilobytes, so a large mesh's are not all held at once.
RECORDS_PER_FLUSH = 2_000
ROUTER_TOPICS = {HOUR: ("predictions", "predictions.latest"), DAY: ("day-ahead",)}
LINK_TOPIC = {HOUR: "links", DAY: "day-ahead"}
MAX_LOGGED_CLOCKS = 20
DAY_GROWTH = 1.1
DAY_PATIENCE_S = 2.0
"""A day ahead that takes longer is left to its thread, while records and rounds go on."""


@dataclass
class PendingDay:
    owned: OwnedMesh
    view: MeshView
    revision: int
    work: Future[tuple[Round, Round | None]] | None = None


class Rounds:
    def __init__(self, models: Models, outbox: Outbox, status: WorkerStatus) -> None:
        self.models, self.outbox, self.status = models, outbox, status
        self.days: dict[str, PendingDay] = {}
        self.day_thread = ThreadPoolExecutor(1)

    async def publish(self, owned: OwnedMesh, step: Step, revision: int) -> None:
        """The hour ahead."""
        name = owned.mesh.name
        for node_id in step.forgotten:
            self.outbox.add("predictions.latest", f"{name}/{node_id}".encode(), None)
        if step.origin_s is None:
            if step.forgotten:
                self.retire(owned)
            await self.outbox.flush()
            return
        view = await asyncio.to_thread(MeshView, owned.mesh, step.origin_s)
        hour, own = await asyncio.to_thread(self.forecast, owned, view)
        await self.send_records(hour, revision)
        self.outbox.add("rounds", name.encode(), encode(hour.marker(revision)))
        await self.outbox.flush()
        self.status.rounds += 1
        self.status.fallback_rounds += hour.fallback is not None
        self.status.latest[name] = latest = await asyncio.to_thread(self.review, owned, hour, own, revision)
        self.status.expect_round(owned.mesh, bool((hour.routers.status != "offline").any()))
        is_sent = latest.day and latest.day_revision and still_stands(latest.day, owned.mesh, hour)
        if not is_sent and name not in self.days and has_day(owned.mesh, hour):
            view = await asyncio.to_thread(MeshView, owned.mesh, whole_hour_s(hour), DAY)
            self.days[name] = PendingDay(owned, view, revision)

    async def publish_days(self) -> None:
        """Begin each day ahead that is due, and publish those that are ready. Call it after the markers."""
        begun = [day for day in self.days.values() if not day.work]
        for day in begun:
            day.work = self.day_thread.submit(self.forecast, day.owned, day.view)
        if works := [asyncio.wrap_future(day.work) for day in begun if day.work]:
            await asyncio.wait(works, timeout=DAY_PATIENCE_S)
        for name, day in list(self.days.items()):
            if day.work and day.work.done():
                del self.days[name]
                with self.status.isolate(name, "publish its day ahead"):
                    await self.publish_day(day.owned, *day.work.result(), day.revision)

    async def publish_day(self, owned: OwnedMesh, day: Round, own: Round | None, revision: int) -> None:
        await self.send_records(day, revision)
        await asyncio.to_thread(owned.ledger.score, owned.mesh, day, own, self.models.current.name)
        owned.unsaved = True
        self.status.latest[day.mesh] = replace(self.status.latest[day.mesh], day=day, day_revision=revision)
        # Nothing else takes as much memory as a day ahead, and the heap would keep all of it.
        await asyncio.to_thread(pa.system_memory_pool().release_unused)

    def drop_days(self, names: Iterable[str]) -> None:
        """These meshes are gone from this worker. Their next owner sends a day ahead with its first round."""
        for name in list(names):
            if (day := self.days.pop(name, None)) and day.work:
                day.work.cancel()

    def forecast(self, owned: OwnedMesh, view: MeshView) -> tuple[Round, Round | None]:
        """Return what to publish, and the model's own round if it has one."""
        own = self.models.forecast(view)
        return round_to_publish(view, own, owned.ledger.verdict), own

    async def send_records(self, round: Round, revision: int) -> None:
        """Some records are encoded while those before them are compressed and stored."""
        count = await asyncio.to_thread(lambda: max(len(round.routers), len(round.links)))
        for first in range(0, count, RECORDS_PER_FLUSH):
            rows = slice(first, first + RECORDS_PER_FLUSH)
            encoding = asyncio.create_task(asyncio.to_thread(list, messages(round, revision, rows)))
            try:
                await self.outbox.flush()
            finally:
                encoded = await encoding
            for topic, key, value in encoded:
                self.outbox.add(topic, key, value)
        await self.outbox.flush()

    def review(self, owned: OwnedMesh, hour: Round, own: Round | None, revision: int) -> Latest:
        """All that can wait until the marker is out."""
        mesh, ledger, was_poor = owned.mesh, owned.ledger, owned.ledger.verdict.is_poor
        ledger.score(mesh, hour, own, self.models.current.name)
        ledger.watch(mesh, hour)
        owned.unsaved = True
        before = self.status.latest.get(mesh.name)
        latest = Latest.of(mesh, ledger, hour, revision, time.time())
        if ledger.verdict.is_poor != was_poor:
            change = "is back in use" if was_poor else "has long been worse than last value, which takes over"
            log.warning("On mesh %r the model %s (%s).", mesh.name, change, latest.accuracy())
        if news := latest.wrong_clocks.keys() - (before.wrong_clocks if before else ()):
            named = {name: latest.wrong_clocks[name] for name in nsmallest(MAX_LOGGED_CLOCKS, news)}
            text = "On mesh %r, %d more routers have a wrong clock, which NTP would mend. Seconds ahead: %r"
            log.warning(text, mesh.name, len(news), named)
        return replace(latest, day=before.day, day_revision=before.day_revision) if before else latest

    def recall(self, owned: OwnedMesh) -> Latest:
        """Work the last rounds out again, unpublished, for a worker that has just taken the mesh over."""
        mesh = owned.mesh
        hour = self.forecast(owned, MeshView(mesh, mesh.clock.origin * mesh.window_s))[0]
        day = (
            self.forecast(owned, MeshView(mesh, whole_hour_s(hour), DAY))[0] if has_day(mesh, hour) else None
        )
        return replace(Latest.of(mesh, owned.ledger, hour, 0, mesh.clock.sent_at_ms / 1000), day=day)

    def retire(self, owned: OwnedMesh) -> None:
        """The last routers of a mesh are gone, and with them its rounds."""
        owned.ledger.alerts.forget_all(owned.mesh.name)
        owned.ledger.unsaved = owned.unsaved = True
        self.status.latest.pop(owned.mesh.name, None)
        self.drop_days([owned.mesh.name])
        self.status.expect_round(owned.mesh, False)

    async def announce(self, owned: OwnedMesh) -> None:
        """Publish the alerts that have been saved. A crash before the next save sends them again."""
        for topic, key, record in owned.ledger.alerts.unsent:
            self.outbox.add(topic, key.encode(), encode(record))
        await flush_what_fits(self.outbox, self.status)
        owned.ledger.alerts.unsent.clear()
        owned.ledger.unsaved = owned.unsaved = True


def messages(round: Round, revision: int, rows: slice) -> Iterator[tuple[str, bytes, bytes]]:
    """The topic, key and value of each record of these routers and these links."""
    # The day ahead has no marker, so each of its records says how many there are.
    size = {"records": len(round.routers) + len(round.links)} if round.horizon == DAY else {}
    for record in round.router_records(revision, rows, as_text=True):
        key, value = f"{round.mesh}/{record['node_id']}".encode(), encode(record | size)
        yield from ((topic, key, value) for topic in ROUTER_TOPICS[round.horizon])
    for record in round.link_records(revision, rows, as_text=True):
        key = f"{round.mesh}/{record['source']}/{record['target']}".encode()
        yield LINK_TOPIC[round.horizon], key, encode(record | size)


def whole_hour_s(round: Round) -> int:
    return round.origin_s // 3600 * 3600


def still_stands(day: Round, mesh: Mesh, hour: Round) -> bool:
    """A day ahead that went out while the mesh was still arriving does not have to do for a whole hour."""
    size = len(mesh.routers(day.origin_s // mesh.window_s)) + len(hour.links)
    return day.origin_s == whole_hour_s(hour) and size <= DAY_GROWTH * (len(day.routers) + len(day.links))


def has_day(mesh: Mesh, hour: Round) -> bool:
    """The day ahead needs windows that divide an hour, and some traffic from before its origin."""
    return not 3600 % mesh.window_s and len(mesh.routers(whole_hour_s(hour) // mesh.window_s)) > 0
