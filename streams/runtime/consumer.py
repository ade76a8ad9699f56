"""Hands Faust's agents whole fetches, and commits only what they say is safe.

Faust's own dispatch costs twenty times the work on a record, and commits a record even if its agent raised.
This is the only file that reaches into the internals of Faust's and aiokafka's consumers. Changelogs are
still read by Faust's own code; see `streams.runtime.recovery`.

One cycle: take what has been fetched, deliver it, wait for the agents, commit. A rebalance or a stop waits
for the cycle under way, so nothing is ever half done when partitions move.
"""

import asyncio
import logging
from collections.abc import AsyncIterator, Coroutine
from time import monotonic
from typing import Any

from aiokafka.consumer.fetcher import FetchResult
from aiokafka.errors import CorruptRecordException, KafkaError
from aiokafka.structs import TopicPartition
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage, Message

from streams.errors import MeshcastError
from streams.runtime.delivery import Delivery, Fetch

log = logging.getLogger(__name__)

TICK_S = 0.2
COMMIT_EVERY_S = 1.0
COMMIT_TIMEOUT_S = 10.0
# A partition whose data has just been taken is left out until the request in flight returns.
FETCH_WAIT_MS = 100


class FetchThread(driver.AIOKafkaConsumerThread):
    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._fetch_max_wait_ms = FETCH_WAIT_MS
        options = self.app.client_options  # type: ignore[attr-defined]
        for name, value in options.items():
            setattr(consumer._client, f"_{name}", value)
        return consumer

    def run(self, work: Coroutine[Any, Any, Any]) -> asyncio.Future[Any]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.thread_loop))

    async def take(self, partitions: list[TP], timeout_s: float) -> list[Fetch]:
        consumer = self._ensure_consumer()
        fetcher, wanted = consumer._fetcher, [TopicPartition(*tp) for tp in partitions]
        with fetcher._subscriptions.fetch_context():
            if not any(tp in fetcher._records for tp in wanted):
                waiter = fetcher._create_fetch_waiter()
                await asyncio.wait([waiter], timeout=timeout_s)
                if not waiter.cancel():
                    waiter.result()
        fetches = [Fetch(*tp) for tp in wanted]
        for tp, fetch in zip(wanted, fetches, strict=True):
            if (result := fetcher._records.pop(tp, None)) is not None:
                fetcher._notify(fetcher._wait_consume_future)
                if not isinstance(result, FetchResult):
                    result.check_raise()
                if result.check_assignment(tp):
                    unpack(result._partition_records, fetch)
                    result._update_position()
            state = fetcher._subscriptions.subscription.assignment.state_value(tp)
            if state is not None and state.has_valid_position and state.highwater is not None:
                fetch.lag = max(state.highwater - state.position, 0)
        return fetches

    async def commit_offsets(self, offsets: dict[TP, int]) -> bool:
        try:
            async with asyncio.timeout(COMMIT_TIMEOUT_S):
                await self._ensure_consumer().commit({TopicPartition(*tp): at for tp, at in offsets.items()})
        except (KafkaError, TimeoutError) as error:
            log.warning("Could not commit (%s); some records may be read again.", type(error).__name__)
            return False
        return True


def unpack(source: Any, fetch: Fetch) -> None:
    """Take values straight from the batches: aiokafka's object for each costs more than decoding it."""
    offsets: list[int] = []
    first = source.next_fetch_offset
    while source._records.has_next():
        batch = source._records.next_batch()
        if not batch.validate_crc():
            raise CorruptRecordException(f"{fetch.topic} partition {fetch.partition} has a wrong checksum")
        if not batch.is_control_batch:
            for record in batch:
                if (offset := record.offset) >= first:
                    offsets.append(offset)
                    fetch.values.append(record.value or b"")
        source.next_fetch_offset = fetch.next_offset = max(batch.next_offset, first)
    fetch.offsets = offsets


class FetchConsumer(driver.Consumer):
    _thread: FetchThread

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.cycle = asyncio.Lock()
        self.safe: dict[TP, int] = {}
        """For each partition worked on since the last rebalance, the offset that may be committed."""
        self.committed: dict[TP, int] = {}
        self.committed_at = 0.0
        self.working = self.was_behind = False
        self.generation: int | None = None
        """Of the group; None from a revocation until the next assignment."""

    def _new_consumer_thread(self) -> FetchThread:
        return FetchThread(self, loop=self.loop, beacon=self.beacon)

    @property
    def may_work(self) -> bool:
        """Faust's own flags will not do: a recovery that a rebalance overtook clears them when it ends."""
        recovered = self.app.tables.recovery.recovered_generation  # type: ignore[attr-defined]
        return self.flow_active and self.generation is not None and self.generation == recovered

    async def getmany(self, timeout: float) -> AsyncIterator[tuple[TP, Message]]:
        if not self.may_work:
            async for changelog_message in super().getmany(TICK_S):
                yield changelog_message
            return
        async with self.cycle:
            if self.may_work:
                self.working = True
                fetches = await self._thread.run(self._thread.take(self.partitions(), TICK_S))
                try:
                    await self.deliver(fetches)
                except MeshcastError as error:
                    self.working = False
                    self.stop_flow()
                    self.app.refuse(error)  # type: ignore[attr-defined]

    async def _getmany(self, active_partitions: set[TP] | None, timeout: float) -> Any:
        """Recovery resumes the other partitions a moment before it seeks them to their commits."""
        if changelogs := set(filter(self._is_changelog_tp, active_partitions or ())):
            return await super()._getmany(changelogs, timeout)
        await asyncio.sleep(0.02)
        return {}

    async def _wait_next_records(self, timeout: float) -> Any:
        if not self.flow_active:
            await self.wait(self.can_resume_flow.wait())
        active = self._get_active_partitions()
        return await self._getmany(active, timeout), active

    def partitions(self) -> list[TP]:
        return sorted(tp for tp in self.assignment() if not self._is_changelog_tp(tp))

    async def deliver(self, fetches: list[Fetch], is_last: bool = False) -> None:
        inputs = [fetch for fetch in fetches if not fetch.topic.endswith(".batches")]
        batches = [fetch for fetch in fetches if fetch.topic.endswith(".batches")]
        behind = any(fetch.lag != 0 for fetch in fetches)
        # What one cycle ingests reaches the meshes in the next.
        backlog, self.was_behind = behind or self.was_behind, any(fetch.lag != 0 for fetch in inputs)
        # Empty fetches are the ticks on which meshes see time pass.
        for some in filter(None, (batches, inputs)):
            delivery = Delivery(some, backlog, self.still_member, is_last)
            tp = TP(some[0].topic, some[0].partition)
            value: Any = delivery
            generation = self.app.consumer_generation_id
            await self.callback(
                ConsumerMessage(*tp, 0, 0.0, 0, None, None, value, None, tp=tp, generation_id=generation)
            )
            await delivery.done
        self.safe |= {TP(f.topic, f.partition): f.commit for f in fetches if f.commit is not None}
        if self.safe != self.committed and (is_last or monotonic() - self.committed_at >= COMMIT_EVERY_S):
            await self.commit_safe()

    async def commit_safe(self) -> bool:
        offsets, self.committed_at = dict(self.safe), monotonic()
        if accepted := await self._thread.run(self._thread.commit_offsets(offsets)):
            self.committed = offsets
        return bool(accepted)

    async def still_member(self) -> bool:
        """The broker refuses the commit of a worker that it has given up for dead."""
        if not self.safe:
            tp = self.partitions()[0]
            self.safe[tp] = (
                await self._thread.run(self._thread._ensure_consumer().committed(TopicPartition(*tp))) or 0
            )
        return await self.commit_safe()

    async def finish(self) -> None:
        """Let the agents save, and commit."""
        async with self.cycle:
            self.stop_flow()
            if self.working:
                self.working = False
                await self.deliver([Fetch(*tp) for tp in self.partitions()], is_last=True)
            self.safe, self.committed = {}, {}

    async def on_partitions_revoked(self, revoked: set[TP]) -> None:
        self.generation = None
        try:
            await self.finish()
        except Exception as error:
            await self.crash(error)
        await super().on_partitions_revoked(revoked)

    async def on_partitions_assigned(self, assigned: set[TP], generation_id: int = 0) -> None:
        self.generation = generation_id
        await super().on_partitions_assigned(assigned, generation_id)

    def track_message(self, message: Message) -> None:
        """Faust's acknowledgements play no part in commits."""

    def verify_event_path(self, now: float, tp: TP) -> None:
        """Faust would take a quiet partition for a stuck one."""
