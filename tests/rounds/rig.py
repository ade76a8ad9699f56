"""Drives a worker's rounds with no broker, and with forecasters whose answers are known."""

import asyncio
import json
from collections import defaultdict

import numpy as np

from streams.rounds.mesh import Mesh, Step
from streams.rounds.snapshot import Snapshot
from streams.runtime.models import Models
from streams.runtime.partition import OwnedMesh
from streams.runtime.rounds import Rounds
from streams.runtime.status import WorkerStatus
from streams.settings import Settings
from tests.series.driver import NOW_MS, T0, WINDOW_S, batches

M = 1e6
SPREAD = np.array([0.8, 1, 1.2, 1.5], np.float32)


class Scaled:
    """Forecasts `factor` times the newest value of the last two hours; SPREAD gives the quantiles."""

    def __init__(self, factor=1.0, name="scaled"):
        self.factor, self.name = factor, name

    def forecast(self, context):
        values, _ = context.read(np.arange(1, 25), slice(None))
        newest = np.take_along_axis(values, np.isfinite(values).argmax(0)[None], 0)
        return (self.factor * newest[..., None] * SPREAD).repeat(context.horizon.steps, axis=0)


def channel(source, target, capacity_bps=None, **more):
    ends = {"source": source, "target": target}
    return {"kind": "channel", "timestamp": T0, **ends, "capacity_bps": capacity_bps, **more}


def route(node_id, neighbors, next_hop=None, at_s=0):
    """Without a next hop, a gateway's."""
    routes = [{"destination": "default", "next_hop": next_hop}] if next_hop else []
    return {
        "kind": "route",
        "timestamp": T0 + at_s,
        "node_id": node_id,
        "neighbors": list(neighbors),
        "routes": routes,
    }


class Topics(defaultdict):
    """Stands in for an Outbox."""

    settings = Settings()

    def add(self, topic, key, value):
        self[topic].append(value and json.loads(value))

    async def flush(self):
        pass


class Rig:
    def __init__(self, *graph, model=None, has_days=False, **settings):
        self.has_days = has_days
        self.status, self.topics, self.window, self.blocks = WorkerStatus(), Topics(list), 0, {}
        self.models = Models(lambda: model or Scaled(), None, self.status)
        self.rounds = Rounds(self.models, self.topics, self.status)
        mesh = Mesh("default", WINDOW_S, **settings)
        self.owned = OwnedMesh(mesh, Snapshot(mesh))
        self.add(graph)

    def add(self, records):
        for batch in batches(list(records)):
            assert self.owned.mesh.add(batch, NOW_MS) == []

    def measure(self, **rates):
        """One more window. A router has a total, a pair of rx and tx, or a total for each interface."""
        records = []
        for node_id, given in rates.items():
            for interface, bps in given.items() if isinstance(given, dict) else [(None, given)]:
                fields = {"rx_bps": bps[0], "tx_bps": bps[1]} if isinstance(bps, tuple) else {"bps": bps}
                stamp = {"node_id": node_id, "timestamp": T0 + self.window * WINDOW_S}
                records.append({**stamp, "interface": interface, **fields})
        self.add(records)
        self.window += 1

    def publish(self):
        """Return the predictions of the round that follows the last window, by router."""
        origin_s, revision = T0 + self.window * WINDOW_S, len(self.topics["rounds"]) + 1
        self.owned.mesh.settle(origin_s // WINDOW_S, NOW_MS)

        async def work():
            await self.rounds.publish(self.owned, Step(origin_s=origin_s), revision)
            await self.rounds.announce(self.owned)
            if self.has_days:
                await self.rounds.publish_days()

        asyncio.run(work())
        return {each["node_id"]: each for each in self.topics["predictions"] if each["revision"] == revision}

    def round(self, **rates):
        self.measure(**rates)
        return self.publish()

    def alerts(self, node_id=None):
        return [each["reason"] for each in self.topics["alerts"] if node_id in (None, each["node_id"])]

    def events(self, kind):
        """The router, and `raised` or the reason for clearing, of each record of one kind on `alerts.all`."""
        found = [each for each in self.topics["alerts.all"] if each["kind"] == kind]
        return [(each.get("node_id"), each.get("reason", each["state"])) for each in found]

    def restart(self):
        """Go on from what a save would have stored of the ledger."""
        merged = self.blocks | self.owned.ledger.changes()
        self.blocks = {name: bytes(block) for name, block in merged.items() if block is not None}
        self.owned = OwnedMesh(self.owned.mesh, self.owned.snapshot)
        self.owned.ledger.restore(self.blocks)
