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
from streams.runtime.partition import OwnedMesh, Partition
from streams.runtime.rounds import Rounds
from streams.runtime.status import WorkerStatus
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
        status: WorkerStatus,
    ) -> None:
        self.settings, self.tables, self.outbox, self.rounds, self.status = (
            settings,
            tables,
            outbox,
            rounds,
            status,
        )
        self.partitions: dict[int, Partition] = {}
        self.busy = asyncio.Lock()
        """Held while the meshes may change; the web server takes it to read one."""

    @property
    def meshes(self) -> dict[str, OwnedMesh]:
        return {
            name: owned for partition in self.partitions.values() for name, owned in partition.meshes.items()
        }

    async def handle(self, delivery: Delivery) -> None:
        async with self.busy:
            await self.cycle(delivery)

    async def cycle(self, delivery: Delivery) -> None:
        if not self.partitions:
            self.partitions = await asyncio.to_thread(
                self.load, {fetch.partition for fetch in delivery.fetches}
            )
            self.status.take_over(owned.mesh for owned in self.meshes.values())
        for fetch in delivery.fetches:
            self.status.lag[fetch.topic, fetch.partition] = fetch.lag or 0
            partition = self.partitions[fetch.partition]
            if not delivery.is_last:
                await self.work(partition, fetch, delivery)
            if delivery.is_last or time.monotonic() >= partition.save_at_s:
                await self.save(partition, fetch, delivery)
        if delivery.is_last:
            # Whatever the next assignment, another worker may have had these partitions in between.
            self.partitions, self.status.latest, self.status.lag = {}, {}, {}
        self.status.cycled_at_s = time.time()

    def load(self, partitions: set[int]) -> dict[int, Partition]:
        for table in self.tables:
            table.keep_only(partitions)
        return {number: Partition(number, *self.tables, self.settings) for number in partitions}

    async def work(self, partition: Partition, fetch: Fetch, delivery: Delivery) -> None:
        if fetch.values:
            await asyncio.to_thread(self.take, partition, fetch)
        partition.offset = fetch.next_offset or partition.offset
        if partition.needs_lease:
            if not await delivery.still_member():
                return
            await partition.lease()
        revision = partition.revision + 1
        steps = (
            await asyncio.to_thread(self.step_all, partition, revision, delivery.backlog)
            if partition.meshes
            else []
        )
        if steps:
            partition.revision = revision
        await self.outbox.flush()
        for owned, step in steps:
            await self.rounds.publish(owned, step, revision)
            if owned.ledger.alerts.unsent:
                partition.save_at_s = 0.0

    def take(self, partition: Partition, fetch: Fetch) -> None:
        now = now_ms()
        for offset, value in zip(fetch.offsets, fetch.values, strict=True):
            try:
                batch, source, behind = unpack(value)
            except ValueError:
                refusal = Refusal(offset, "not_a_batch", "Only workers may write to this topic.")
                send_dead_letters(self.outbox, self.status, Source(fetch.topic, fetch.partition), [refusal])
                continue
            if batch.mesh not in partition.meshes and len(partition.meshes) >= MAX_MESHES:
                send_dead_letters(self.outbox, self.status, source, too_many_meshes(batch))
                continue
            owned = partition.owned(batch.mesh)
            owned.unsaved, owned.stepped_at_ms = True, 0
            if len(batch.readings):
                owned.backlogs[source.partition] = now + BACKLOG_REPORT_MS if behind else 0
            send_dead_letters(self.outbox, self.status, source, owned.mesh.add(batch, now, source.partition))

    def step_all(self, partition: Partition, revision: int, backlog: bool) -> list[tuple[OwnedMesh, Step]]:
        """Queue each mesh's windows and graph, and return the steps that did something."""
        steps, now = [], now_ms()
        for owned in in_turn(partition.meshes.values(), now):
            mesh, owned.stepped_at_ms = owned.mesh, now
            step = mesh.step(now, backlog or now < max(owned.backlogs.values(), default=0))
            if step.windows or step.origin_s is not None or step.forgotten:
                owned.unsaved = True
                self.queue_windows(owned, step, revision)
                steps.append((owned, step))
            if now >= owned.graph_sent_at_ms or step.forgotten:
                self.queue_graph(owned)
            self.status.repairs += mesh.take_repairs()
        return steps

    def queue_windows(self, owned: OwnedMesh, step: Step, revision: int) -> None:
        assert step.windows is not None
        self.status.windows += len(step.windows)
        for lines, offsets in window_lines(owned.mesh, step.windows, revision):
            start = 0
            while start < len(lines):
                end = int(offsets[offsets.searchsorted(start + MAX_VALUE_BYTES, "right") - 1])
                self.outbox.add("windows", owned.mesh.name.encode(), lines[start : end - 1])
                start = end

    def queue_graph(self, owned: OwnedMesh) -> None:
        began, mesh = now_ms(), owned.mesh
        mesh.graph.links()
        for router in mesh.graph.unpublished:
            graph = router_graph(mesh.name, mesh.graph, router)
            value = None if graph is None else orjson.dumps(graph)
            self.outbox.add("topology", f"{mesh.name}/{router}".encode(), value)
        mesh.graph.unpublished = set()
        owned.graph_sent_at_ms = began + max(GRAPH_EVERY_MS, round((now_ms() - began) / TIME_SHARE))

    async def save(self, partition: Partition, fetch: Fetch, delivery: Delivery) -> None:
        began = time.monotonic()
        if partition.unsaved:
            if not await delivery.still_member():
                return
            # What is saved counts as published.
            for owned in partition.meshes.values():
                await asyncio.to_thread(self.queue_graph, owned)
            await self.outbox.flush()
            await partition.save()
            partition.save_at_s = began + max(SAVE_EVERY_S, (time.monotonic() - began) / TIME_SHARE)
        await self.rounds.announce(partition.meshes.values())
        fetch.commit = partition.offset


def in_turn(meshes: Iterable[OwnedMesh], now: int) -> list[OwnedMesh]:
    """The meshes with new input, and a few of the rest, so that a thousand idle ones hold up no other."""
    waiting = sorted(meshes, key=lambda owned: owned.stepped_at_ms)
    fed = sum(not owned.stepped_at_ms for owned in waiting)
    return [
        each for each in waiting[: fed + IDLE_STEPS_PER_CYCLE] if now - each.stepped_at_ms >= IDLE_STEP_MS
    ]


def too_many_meshes(batch: Batch) -> Iterator[Refusal]:
    reason = f"A partition may hold {MAX_MESHES:,} meshes."
    for position in [*batch.readings.position.tolist(), *(position for position, _ in batch.updates)]:
        yield Refusal(position, "too_many_meshes", reason, batch.mesh)
