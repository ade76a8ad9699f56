"""The stateful stage: batches in; windows, graphs and rounds out; then saves, then commits."""

import asyncio
import time
from collections.abc import Iterable, Sequence
from itertools import groupby
from operator import itemgetter

from schemas.limits import MAX_MESHES
from streams.batch import Batch, Refusal
from streams.errors import MeshcastError
from streams.rounds.mesh import Step
from streams.rounds.window_lines import window_lines
from streams.runtime import archive
from streams.runtime.dead_letters import flush_what_fits, refuse_batch, send_dead_letters
from streams.runtime.delivery import Delivery, Fetch
from streams.runtime.internals import AcknowledgedTable
from streams.runtime.kafka.outbox import MAX_VALUE_BYTES, Outbox, halve_lines
from streams.runtime.kafka.topics import ensure_topics
from streams.runtime.partition import OwnedMesh, Partition
from streams.runtime.rounds import Rounds
from streams.runtime.status import WorkerStatus
from streams.runtime.store import keep_only
from streams.runtime.wire import InputPartition, unpack
from streams.settings import Settings
from topology.records import Topology

SAVE_EVERY_S = 10.0
PROBE_EVERY_S = 10.0
REST_AFTER_FAILURE_MS = 10_000
# However large a mesh, saving it takes no more than about this share of the time.
TIME_SHARE = 0.1
BACKLOG_REPORT_MS = 3_000
IDLE_STEP_MS = 150
IDLE_STEPS_PER_CYCLE = 10


def now_ms() -> int:
    return time.time_ns() // 1_000_000


class Owner:
    def __init__(
        self,
        settings: Settings,
        tables: Sequence[AcknowledgedTable],
        outbox: Outbox,
        rounds: Rounds,
        status: WorkerStatus,
    ) -> None:
        self.settings, self.tables, self.outbox = settings, tables, outbox
        self.rounds, self.status = rounds, status
        self.probe_at_s = 0.0
        self.partitions: dict[int, Partition] = {}
        self.busy = asyncio.Lock()
        """Held while the meshes may change; the web server takes it to read one."""

    @property
    def internal(self) -> Outbox:
        return self.tables[0].outbox

    @property
    def meshes(self) -> dict[str, OwnedMesh]:
        return {
            name: owned for partition in self.partitions.values() for name, owned in partition.meshes.items()
        }

    async def handle(self, delivery: Delivery) -> None:
        async with self.busy:
            if not self.partitions:
                await asyncio.to_thread(self.load, {fetch.partition for fetch in delivery.fetches})
            truncated = self.outbox.truncated | self.internal.truncated
            if truncated or delivery.is_last or time.monotonic() >= self.probe_at_s:
                await self.probe()
            for fetch in delivery.fetches:
                partition = self.partitions[fetch.partition]
                if not delivery.is_last:
                    await self.work(partition, fetch, delivery)
                if delivery.is_last or time.monotonic() >= partition.save_at_s:
                    await self.save(partition, fetch, delivery)
                if ("batches", fetch.partition) in truncated:
                    # The topic is new, and may already have grown past the offset reached in the old one.
                    fetch.commit = partition.offset = 0
            await self.rounds.publish_days()
            if delivery.is_last:
                # Whatever the next assignment, another worker may have had these partitions in between.
                self.partitions, self.status.latest = {}, {}
                self.rounds.drop_days(self.rounds.days)
            self.status.cycled_at_s = time.time()
            self.status.expire_problems(handed_over=delivery.is_last)

    def load(self, numbers: set[int]) -> None:
        if max(numbers) >= self.settings.partitions:
            raise MeshcastError(
                f"{self.settings.topic('batches')} has gained partitions, which would part meshes from their "
                "state: stop every worker and delete that topic, which they then create anew."
            )
        for table in self.tables:
            keep_only(table, numbers)
        self.partitions = {at: Partition(at, self.tables, self.settings, self.status) for at in numbers}
        self.status.take_over(owned.mesh for owned in self.meshes.values())
        self.probe_at_s = 0.0

    async def probe(self) -> None:
        """Notice a changelog that has been deleted, even while nothing is being saved to it."""
        for partition in self.partitions.values():
            partition.state.probe()
            partition.graph.probe()
        await self.internal.flush()
        await self.replace_lost_state()
        self.probe_at_s = time.monotonic() + PROBE_EVERY_S

    async def replace_lost_state(self) -> None:
        stores = [store for each in self.partitions.values() for store in (each.graph, each.state)]
        lost = [store for store in stores if (store.topic, store.partition) in self.internal.truncated]
        if self.outbox.truncated or self.internal.truncated:
            # The broker may have created a deleted topic again, with its own defaults.
            await ensure_topics(self.settings, is_running=True)
            self.outbox.truncated, self.internal.truncated = set(), set()
        for store in lost:
            await store.store_again()
            topic = self.settings.topic(store.topic)
            self.status.report(
                f"/lost/{topic}",
                f"{topic} was deleted or cut short, so this worker has stored its state there again. "
                "To start afresh, stop every worker first.",
            )

    async def work(self, partition: Partition, fetch: Fetch, delivery: Delivery) -> None:
        if fetch.values:
            await asyncio.to_thread(self.take, partition, fetch)
        partition.offset = fetch.next_offset or partition.offset
        if partition.needs_lease:
            if not await delivery.still_member():
                return
            await partition.lease()
        revision, steps = partition.revision + 1, []
        if waiting := in_turn(partition.meshes.values(), now_ms()):
            steps = await asyncio.to_thread(self.step_all, waiting, revision, delivery.backlog)
        if steps:
            partition.revision = revision
        await flush_what_fits(self.outbox, self.status)
        for owned, step in steps:
            with self.status.isolate(owned.mesh.name, "publish its round"):
                await self.rounds.publish(owned, step, revision)
            if owned.ledger.alerts.unsent:
                partition.save_at_s = 0.0

    def take(self, partition: Partition, fetch: Fetch) -> None:
        now = now_ms()
        for offset, value in zip(fetch.offsets, fetch.values, strict=True):
            try:
                batch, source, behind = unpack(value)
            except MeshcastError:
                raise
            except Exception:
                source = InputPartition(fetch.topic, fetch.partition)
                refusals: Iterable[Refusal] = [
                    Refusal(offset, "not_a_batch", "Only workers may write to this topic.")
                ]
            else:
                refusals = self.add(partition, batch, source, behind, now)
            send_dead_letters(self.outbox, self.status, source, refusals)

    def add(
        self, partition: Partition, batch: Batch, source: InputPartition, behind: bool, now: int
    ) -> Iterable[Refusal]:
        if batch.mesh not in partition.meshes and len(partition.meshes) >= MAX_MESHES:
            return refuse_batch(batch, "too_many_meshes", f"A partition may hold {MAX_MESHES:,} meshes.")
        if batch.mesh not in partition.unreadable:
            with self.status.isolate(batch.mesh, "take some records"):
                owned = partition.owned(batch.mesh)
                owned.unsaved, owned.stepped_at_ms = True, 0
                if len(batch.readings):
                    owned.backlogs[source.partition] = now + BACKLOG_REPORT_MS if behind else 0
                    owned.mesh.clock.rest_ms = source.rest_ms
                owned.unarchived += [batch.topology] if len(batch.topology) else []
                return owned.mesh.add(batch, now, source.partition)
        return refuse_batch(batch, "mesh_failed", "The worker failed on this mesh: see its log.")

    def step_all(self, meshes: list[OwnedMesh], revision: int, backlog: bool) -> list[tuple[OwnedMesh, Step]]:
        """Queue each mesh's windows and graph, and return the steps that did something."""
        steps, now = [], now_ms()
        for owned in meshes:
            mesh, owned.stepped_at_ms, owned.paused_until_ms = owned.mesh, now, now + REST_AFTER_FAILURE_MS
            with self.status.isolate(mesh.name, "work out its windows"):
                step = mesh.step(now, backlog or now < max(owned.backlogs.values(), default=0))
                for number, refused in groupby(step.refusals, itemgetter(0)):
                    source = InputPartition(self.settings.topic("traffic"), number)
                    send_dead_letters(self.outbox, self.status, source, map(itemgetter(1), refused))
                if step.windows or step.ports or step.origin_s is not None or step.forgotten:
                    owned.unsaved = True
                    self.queue_windows(owned, step, revision)
                    steps.append((owned, step))
                owned.unsaved |= mesh.is_empty
                self.queue_graph(owned, at_once=bool(step.forgotten))
                if step.origin_s is not None or backlog:
                    self.queue_records(owned)
                self.status.repairs += mesh.take_repairs()
                owned.paused_until_ms = 0
        return steps

    def queue_windows(self, owned: OwnedMesh, step: Step, revision: int) -> None:
        assert step.windows is not None
        self.status.windows += len(step.windows)
        for lines, offsets in window_lines(owned.mesh, step.windows, revision):
            start = 0
            while start < len(lines):
                end = int(offsets[offsets.searchsorted(start + MAX_VALUE_BYTES, "right") - 1])
                self.outbox.add(
                    "windows", owned.mesh.name.encode(), lines[start : end - 1], split=halve_lines
                )
                start = end
        if step.ports:
            self.queue_archive(owned, archive.pack_windows(owned.mesh, step.ports, revision))

    def queue_records(self, owned: OwnedMesh) -> None:
        """Records that are gathered for some seconds take a fraction of the space."""
        records, owned.unarchived = Topology.join(owned.unarchived), []
        with self.status.isolate(owned.mesh.name, "archive its topology"):
            self.queue_archive(owned, archive.pack_topology(owned.mesh.name, records))

    def queue_archive(self, owned: OwnedMesh, values: Iterable[bytes]) -> None:
        for value in values:
            self.outbox.add("archive", owned.mesh.name.encode(), value, split=archive.halve)

    def queue_graph(self, owned: OwnedMesh, at_once: bool = True) -> None:
        with self.status.isolate(owned.mesh.name, "publish its topology"):
            max_bytes = self.outbox.limit("topology")
            for key, value in owned.feed.messages(now_ms(), max_bytes, at_once):
                self.outbox.add("topology", key, value)

    def queue_unpublished(self, partition: Partition) -> None:
        for owned in partition.meshes.values():
            if owned.unsaved:
                self.queue_graph(owned)
                self.queue_records(owned)

    async def save(self, partition: Partition, fetch: Fetch, delivery: Delivery) -> None:
        began = time.monotonic()
        if partition.unsaved:
            if not await delivery.still_member():
                return
            # What is saved counts as published.
            await asyncio.to_thread(self.queue_unpublished, partition)
            await flush_what_fits(self.outbox, self.status)
            await partition.save()
            await self.replace_lost_state()
            partition.save_at_s = began + max(SAVE_EVERY_S, (time.monotonic() - began) / TIME_SHARE)
        for owned in partition.meshes.values():
            if owned.ledger.alerts.unsent:
                with self.status.isolate(owned.mesh.name, "publish its alerts"):
                    await self.rounds.announce(owned)
        if not partition.unsavable:
            fetch.commit = partition.offset


def in_turn(meshes: Iterable[OwnedMesh], now: int) -> list[OwnedMesh]:
    """The meshes with new input, and a few of the rest, so that a thousand idle ones hold up no other."""
    ready = (each for each in meshes if now >= max(each.paused_until_ms, each.stepped_at_ms + IDLE_STEP_MS))
    waiting = sorted(ready, key=lambda owned: owned.stepped_at_ms)
    return waiting[: sum(not owned.stepped_at_ms for owned in waiting) + IDLE_STEPS_PER_CYCLE]
