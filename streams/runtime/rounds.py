"""Forecasts a round off the event loop, and publishes it: first the predictions, then the marker."""

import asyncio
import logging
import time
from collections.abc import Iterable
from dataclasses import replace

import orjson

from models.naive import LastValue
from streams.rounds.accuracy import summary
from streams.rounds.forecast import Forecast, encode, forecast
from streams.rounds.mesh import Step
from streams.rounds.outlook import Outlook, assess
from streams.runtime.kafka.outbox import Outbox
from streams.runtime.models import Models
from streams.runtime.partition import OwnedMesh
from streams.runtime.status import Latest, WorkerStatus
from streams.settings import Settings

log = logging.getLogger(__name__)

# A prediction takes a few kilobytes, so a large mesh's are not all held at once.
ROUTERS_PER_FLUSH = 2_000


class Rounds:
    def __init__(self, settings: Settings, models: Models, outbox: Outbox, status: WorkerStatus) -> None:
        self.settings, self.models, self.outbox, self.status = settings, models, outbox, status

    async def publish(self, owned: OwnedMesh, step: Step, revision: int) -> None:
        name = owned.mesh.name
        for node_id in step.forgotten:
            self.outbox.add("predictions.latest", f"{name}/{node_id}".encode(), None)
        if step.origin_s is None:
            if step.forgotten:
                self.retire(owned, step.forgotten)
            await self.outbox.flush()
            return
        outlook, own = await asyncio.to_thread(self.look_ahead, owned, step.origin_s)
        for first in range(0, len(outlook.routers), ROUTERS_PER_FLUSH):
            await asyncio.to_thread(self.queue, outlook, revision, slice(first, first + ROUTERS_PER_FLUSH))
            await self.outbox.flush()
        self.outbox.add("rounds", name.encode(), orjson.dumps(outlook.forecast.marker(revision)))
        await self.outbox.flush()
        self.status.rounds += 1
        self.status.fallback_rounds += outlook.forecast.fallback is not None
        self.status.latest[name] = await asyncio.to_thread(self.record, owned, outlook, own, revision)
        self.status.expect_round(owned.mesh, any(each != "offline" for each in outlook.forecast.statuses))

    def queue(self, outlook: Outlook, revision: int, nodes: slice) -> None:
        for prediction in outlook.predictions(revision, nodes):
            key, value = f"{prediction['mesh']}/{prediction['node_id']}".encode(), encode(prediction)
            self.outbox.add("predictions", key, value)
            self.outbox.add("predictions.latest", key, value)

    def look_ahead(self, owned: OwnedMesh, origin_s: int) -> tuple[Outlook, Forecast | None]:
        """Return what to publish, and the model's own forecast, which goes on being scored in a fallback."""
        mesh, verdict = owned.mesh, owned.ledger.accuracy.verdict
        context = mesh.context(origin_s)
        try:
            own = self.models.forecast(mesh, context)
        except Exception as error:
            # Allocators are better served by a labelled baseline than by nothing. The next round tries again.
            log.error("The model failed (%r); this round is forecast by last value.", error)
            own = None
        chosen = own
        if chosen is None or (verdict.is_poor and verdict.model == chosen.model):
            chosen = replace(forecast(mesh, context, LastValue()), fallback="inaccurate" if own else "failed")
        return assess(mesh, chosen, self.settings.mesh_interfaces), own

    def record(self, owned: OwnedMesh, outlook: Outlook, own: Forecast | None, revision: int) -> Latest:
        """All that can wait until the marker is out."""
        mesh, ledger = owned.mesh, owned.ledger
        accuracy, history, was_poor = ledger.accuracy, mesh.traffic.history, ledger.accuracy.verdict.is_poor
        origin = outlook.forecast.origin_s // mesh.window_s
        accuracy.review(history, origin, outlook.routers, self.models.current.name)
        if own:
            accuracy.remember(history, own, outlook.routers)
        if accuracy.verdict.is_poor != was_poor:
            change = "is back in use" if was_poor else "has long been worse than last value, which takes over"
            errors = summary(accuracy.tallies.sum(axis=1))
            log.warning("On mesh %r the model %s (%s).", mesh.name, change, errors)
        ledger.alerts.update(outlook)
        ledger.unsaved = owned.unsaved = True
        return Latest.of(outlook, ledger, revision, time.time())

    def recall(self, owned: OwnedMesh) -> Latest:
        """Work the last round out again, unpublished, for a worker that has only just taken the mesh over."""
        clock = owned.mesh.clock
        outlook, _ = self.look_ahead(owned, clock.origin * owned.mesh.window_s)
        return Latest.of(outlook, owned.ledger, 0, clock.sent_at_ms / 1000)

    def retire(self, owned: OwnedMesh, forgotten: list[str]) -> None:
        """The last routers of a mesh are gone, and with them its rounds."""
        owned.ledger.alerts.forget(owned.mesh.name, forgotten)
        owned.ledger.unsaved = owned.unsaved = True
        self.status.latest.pop(owned.mesh.name, None)
        self.status.expect_round(owned.mesh, False)

    async def announce(self, meshes: Iterable[OwnedMesh]) -> None:
        """Publish the alerts that have been saved. A crash before the next save sends them again."""
        for owned in meshes:
            if alerts := owned.ledger.alerts.unsent:
                for alert in alerts:
                    self.outbox.add("alerts", f"{alert['mesh']}/{alert['node_id']}".encode(), encode(alert))
                await self.outbox.flush()
                alerts.clear()
                owned.ledger.unsaved = owned.unsaved = True
