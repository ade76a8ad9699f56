"""Publishes a simulated mesh to the input topics."""

import asyncio
import time
from collections.abc import Iterable

import msgspec

from meshcast.simulator.mesh import SimulatedMesh
from meshcast.simulator.records import Record, inventory_records, route_updates, traffic_records
from meshcast.simulator.traffic import SimulatedTraffic, simulate
from schemas.inputs import DEFAULT_MESH, TOPICS
from streams.runtime.kafka.outbox import Outbox

AHEAD_WINDOWS = 30 * 288
AHEAD_ROUTER_WINDOWS = 10_000_000
MESSAGE_WINDOWS = 288
FLUSH_ROUTERS = 1_000


def simulate_ahead(
    mesh: SimulatedMesh, start_s: int, history_windows: int, window_s: int, seed: int = 0
) -> SimulatedTraffic:
    """Each run of the simulator has failures and trends of its own, so one run has to last a long while."""
    ahead = min(AHEAD_WINDOWS, 1 + AHEAD_ROUTER_WINDOWS // len(mesh.node_ids))
    return simulate(mesh, start_s - start_s % window_s, history_windows + ahead, window_s, seed)


class Feed:
    """Sends window after window from `step` on, and never one that the wall clock has yet to reach."""

    def __init__(
        self,
        outbox: Outbox,
        traffic: SimulatedTraffic,
        step: int = 0,
        name: str = DEFAULT_MESH,
        seed: int = 0,
    ) -> None:
        self.outbox, self.traffic, self.step, self.seed = outbox, traffic, step, seed
        self.mesh, self.window_s = traffic.mesh, traffic.window_s
        self.label = {} if name == DEFAULT_MESH else {"mesh": name}
        self.inventory_due_s = 0

    @property
    def next_s(self) -> int:
        """The start of the first window that has not been sent."""
        return self.traffic.start_s + self.step * self.window_s

    async def send(self, windows: int) -> None:
        """Return once the broker has stored that many more."""
        while windows:
            if self.step == len(self.traffic.rates_bps):
                self.traffic = simulate_ahead(self.mesh, self.next_s, 0, self.window_s, self.seed)
                self.step = 0
            count = min(windows, MESSAGE_WINDOWS, len(self.traffic.rates_bps) - self.step)
            while (early_s := self.next_s + (count - 1) * self.window_s - time.time()) > 0:
                await asyncio.sleep(early_s)
            await self.send_steps(range(self.step, self.step + count))
            self.step += count
            windows -= count

    async def send_steps(self, steps: range) -> None:
        # The graph goes first, so that the round which this traffic sets off already uses it.
        if self.next_s >= self.inventory_due_s:
            self.inventory_due_s = self.next_s + MESSAGE_WINDOWS * self.window_s
            await self.send_updates(inventory_records(self.mesh, self.next_s))
        await self.send_updates(route_updates(self.traffic, steps))
        for node, node_id in enumerate(self.mesh.node_ids):
            if records := traffic_records(self.traffic, steps, node):
                value = msgspec.json.encode([record | self.label for record in records])
                self.outbox.add("traffic", node_id.encode(), value)
            if node % FLUSH_ROUTERS == FLUSH_ROUTERS - 1:
                await self.outbox.flush()
        await self.outbox.flush()

    async def send_updates(self, records: Iterable[Record]) -> None:
        for record in records:
            key = record.get("node_id") or record["source"]
            self.outbox.add(TOPICS[record["kind"]], key.encode(), msgspec.json.encode(record | self.label))
        await self.outbox.flush()
