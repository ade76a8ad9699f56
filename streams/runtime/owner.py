"""The stateful stage: batches in; windows, graphs and rounds out; then saves, then commits."""

import asyncio
import time
from collections.abc import Iterable, Iterator

import orjson

from schemas.limits import MAX_MESHES
from streams.batch import Batch, Refusal
from streams.rounds.mesh import Step
from streams.rounds.window_lines import window_lines
from streams.runtime.dead_letters import send_dead_letters
from streams.runtime.delivery import Delivery, Fetch
from streams.runtime.kafka.outbox import MAX_VALUE_BYTES, Outbox
from streams.runtime.rounds import Rounds
from streams.runtime.shard import Shard, Tenant
from streams.runtime.status import Status
from streams.runtime.store import AcknowledgedTable
from streams.runtime.wire import Source, unpack
from streams.settings import Settings
from topology.netjson import router_graph

SAVE_EVERY_S = 10.0
# However large a mesh, saving it or redrawing its graph takes no more than about this share of the time.
TIME_SHARE = 0.1
BACKLOG_REPORT_MS = 3_000
GRAPH_EVERY_MS = 1_000
IDLE_STEP_MS = 150
IDLE_STEPS_PER_CYCLE = 10


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Owner:
    def __init__(
        self,
        settings: Settings,
        tables: tuple[AcknowledgedTable, AcknowledgedTable],
        outbox: Outbox,
        rounds: Rounds,
        status: Status,
    ) -> None:
        self.settings, self.tables, self.outbox, self.rounds, self.status = (
            settings,
            tables,
            outbox,
            rounds,
            status,
        )
        self.shards: dict[int, Shard] = {}
        self.busy = asyncio.Lock()
        """Held while the meshes may change; the web server takes it to read one."""

    @property
    def tenants(self) -> dict[str, Tenant]:
        return {name: tenant for shard in self.shards.values() for name, tenant in shard.tenants.items()}

    async def handle(self, delivery: Delivery) -> None:
        async with self.busy:
            await self.cycle(delivery)

    async def cycle(self, delivery: Delivery) -> None:
        if not self.shards:
            self.shards = await asyncio.to_thread(self.load, {fetch.partition for fetch in delivery.fetches})
            self.status.take_over(tenant.mesh for tenant in self.tenants.values())
        for fetch in delivery.fetches:
            self.status.lag[fetch.topic, fetch.partition] = fetch.lag or 0
            shard = self.shards[fetch.partition]
            if not delivery.is_last:
                await self.work(shard, fetch, delivery)
            if delivery.is_last or time.monotonic() >= shard.save_at_s:
                await self.save(shard, fetch, delivery)
        if delivery.is_last:
            # Whatever the next assignment, another worker may have had these partitions in between.
            self.shards, self.status.latest, self.status.lag = {}, {}, {}
        self.status.cycled_at_s = time.time()

    def load(self, partitions: set[int]) -> dict[int, Shard]:
        for table in self.tables:
            table.keep_only(partitions)
        return {partition: Shard(partition, *self.tables, self.settings) for partition in partitions}

    async def work(self, shard: Shard, fetch: Fetch, delivery: Delivery) -> None:
        if fetch.values:
            await asyncio.to_thread(self.take, shard, fetch)
        shard.offset = fetch.next_offset or shard.offset
        if shard.needs_lease:
            if not await delivery.still_member():
                return
            await shard.lease()
        revision = shard.revision + 1
        steps = (
            await asyncio.to_thread(self.step_all, shard, revision, delivery.backlog) if shard.tenants else []
        )
        if steps:
            shard.revision = revision
        await self.outbox.flush()
        for tenant, step in steps:
            await self.rounds.publish(tenant, step, revision)
            if tenant.ledger.alerts.unsent:
                shard.save_at_s = 0.0

    def take(self, shard: Shard, fetch: Fetch) -> None:
        now = now_ms()
        for offset, value in zip(fetch.offsets, fetch.values, strict=True):
            try:
                batch, source, behind = unpack(value)
            except ValueError:
                refusal = Refusal(offset, "not_a_batch", "Only workers may write to this topic.")
                send_dead_letters(self.outbox, self.status, Source(fetch.topic, fetch.partition), [refusal])
                continue
            if batch.mesh not in shard.tenants and len(shard.tenants) >= MAX_MESHES:
                send_dead_letters(self.outbox, self.status, source, too_many_meshes(batch))
                continue
            tenant = shard.tenant(batch.mesh)
            tenant.unsaved, tenant.stepped_at_ms = True, 0
            if len(batch.readings):
                tenant.backlogs[source.partition] = now + BACKLOG_REPORT_MS if behind else 0
            send_dead_letters(self.outbox, self.status, source, tenant.mesh.add(batch, now, source.partition))

    def step_all(self, shard: Shard, revision: int, backlog: bool) -> list[tuple[Tenant, Step]]:
        """Queue each mesh's windows and graph, and return the steps that did something."""
        steps, now = [], now_ms()
        for tenant in in_turn(shard.tenants.values(), now):
            mesh, tenant.stepped_at_ms = tenant.mesh, now
            step = mesh.step(now, backlog or now < max(tenant.backlogs.values(), default=0))
            if step.windows or step.origin_s is not None or step.forgotten:
                tenant.unsaved = True
                self.queue_windows(tenant, step, revision)
                steps.append((tenant, step))
            if now >= tenant.graph_sent_at_ms or step.forgotten:
                self.queue_graph(tenant)
            self.status.repairs += mesh.take_repairs()
        return steps

    def queue_windows(self, tenant: Tenant, step: Step, revision: int) -> None:
        assert step.windows is not None
        self.status.windows += len(step.windows)
        for lines, offsets in window_lines(tenant.mesh, step.windows, revision):
            start = 0
            while start < len(lines):
                end = int(offsets[offsets.searchsorted(start + MAX_VALUE_BYTES, "right") - 1])
                self.outbox.add("windows", tenant.mesh.name.encode(), lines[start : end - 1])
                start = end

    def queue_graph(self, tenant: Tenant) -> None:
        began, mesh = now_ms(), tenant.mesh
        mesh.graph.links()
        for router in mesh.graph.unpublished:
            graph = router_graph(mesh.name, mesh.graph, router)
            value = None if graph is None else orjson.dumps(graph)
            self.outbox.add("topology", f"{mesh.name}/{router}".encode(), value)
        mesh.graph.unpublished = set()
        tenant.graph_sent_at_ms = began + max(GRAPH_EVERY_MS, round((now_ms() - began) / TIME_SHARE))

    async def save(self, shard: Shard, fetch: Fetch, delivery: Delivery) -> None:
        began = time.monotonic()
        if shard.unsaved:
            if not await delivery.still_member():
                return
            # What is saved counts as published.
            for tenant in shard.tenants.values():
                await asyncio.to_thread(self.queue_graph, tenant)
            await self.outbox.flush()
            await shard.save()
            shard.save_at_s = began + max(SAVE_EVERY_S, (time.monotonic() - began) / TIME_SHARE)
        await self.rounds.announce(shard.tenants.values())
        fetch.commit = shard.offset


def in_turn(tenants: Iterable[Tenant], now: int) -> list[Tenant]:
    """The meshes with new input, and a few of the rest, so that a thousand idle ones hold up no other."""
    waiting = sorted(tenants, key=lambda tenant: tenant.stepped_at_ms)
    fed = sum(not tenant.stepped_at_ms for tenant in waiting)
    return [
        each for each in waiting[: fed + IDLE_STEPS_PER_CYCLE] if now - each.stepped_at_ms >= IDLE_STEP_MS
    ]


def too_many_meshes(batch: Batch) -> Iterator[Refusal]:
    reason = f"A partition may hold {MAX_MESHES:,} meshes."
    for position in [*batch.readings.position.tolist(), *(position for position, _ in batch.updates)]:
        yield Refusal(position, "too_many_meshes", reason, batch.mesh)
