"""All that Meshcast overrides or reads in Faust and aiokafka beyond their documented interfaces.

`NAMES` lists it, and a worker refuses to start if one is gone: Python would silently never call an override
of a renamed method, and the worker would then connect without its TLS and SASL settings, or lose records.

| Faust by itself | Here |
| --- | --- |
| dispatches each record, at twenty times the cost of the work on it | agents get whole fetches |
| commits a record even if its agent raised | only what the agents say is safe is committed |
| only logs a changelog write that fails | tables write through an outbox, which insists |
| crashes or hangs if the broker fails during a recovery | the recovery starts again |

One cycle: take what has been fetched, deliver it, wait for the agents, commit. A rebalance or a stop waits
for the cycle under way, so nothing is ever half done when partitions move.
"""

import asyncio
import logging
import mmap
from collections.abc import AsyncIterator, Coroutine
from functools import partial
from time import monotonic
from typing import Any

import cramjam
import faust
from aiokafka import AIOKafkaConsumer
from aiokafka.consumer.fetcher import Fetcher, FetchError, FetchResult, PartitionRecords
from aiokafka.consumer.subscription_state import SubscriptionState, TopicPartitionState
from aiokafka.errors import CorruptRecordException, KafkaError, TopicAuthorizationFailedError
from aiokafka.record._crecords import default_records
from aiokafka.structs import TopicPartition
from faust.tables.manager import TableManager
from faust.tables.recovery import RebalanceAgain, Recovery, ServiceStopped
from faust.transport.drivers import aiokafka as driver
from faust.types import TP, ConsumerMessage, Message
from faust.types._env import WEB_PORT
from isal import igzip

from schemas.limits import MAX_BATCH_BYTES
from streams.errors import MeshcastError
from streams.runtime.delivery import Delivery, Fetch, Pace
from streams.runtime.kafka.connection import read_denied
from streams.runtime.kafka.outbox import Outbox

__all__ = ["WEB_PORT", "AcknowledgedTable", "FetchApp"]

log = logging.getLogger(__name__)

NAMES: dict[Any, str] = {
    faust.App: "_consumer _create_directories _new_transport",
    faust.Table: "on_key_del on_key_set",
    TableManager: "_recovery recovery",
    Recovery: "_wait on_recovery_completed signal_recovery_start",
    driver.Transport: "Consumer",
    driver.Consumer: "_get_active_partitions _getmany _is_changelog_tp _new_consumer_thread _thread "
    "_wait_next_records getmany on_partitions_assigned on_partitions_revoked track_message verify_event_path",
    driver.AIOKafkaConsumerThread: "_create_worker_consumer _ensure_consumer",
    AIOKafkaConsumer: "_fetcher",
    Fetcher: "_create_fetch_waiter _fetch_max_wait_ms _notify _records _subscriptions _wait_consume_future",
    FetchResult: "_partition_records _update_position check_assignment",
    PartitionRecords: "_aborted_producers _consume_aborted_up_to _contains_abort_marker _records "
    "_records_iterator next_fetch_offset",
    SubscriptionState: "fetch_context",
    TopicPartitionState: "has_valid_position lso position",
    default_records: "gzip_decode gzip_encode lz4_decode zstd_decode",
}

# Meshes see time pass at each tick. Ticks come quickly only after input, when a round may be about to go out.
TICK_S, SLOW_TICK_S, QUICK_FOR_S = 0.2, 1.0, 3.0
COMMIT_EVERY_S = 1.0
COMMIT_TIMEOUT_S = 10.0
RETRY_PAUSE_S = 1.0
# A partition whose data waits to be taken is left out of a request, so that must soon return while work goes
# on. With nothing to read, asking that often would be most of the worker's CPU time.
BUSY_WAIT_MS, IDLE_WAIT_MS = 100, 500
FETCH_BYTES = 4 << 20
"""Of one partition. With Kafka's usual 1 MiB, a backlog costs a quarter more."""
DELIVERY_BYTES = 32 << 20
"""Kafka limits a fetch's compressed size only. No more batches are unpacked once a delivery has this much."""
BYTES_PER_MESSAGE = 100
"""What even an empty message takes in memory."""


def require_names() -> None:
    for owner, names in NAMES.items():
        # An instance's attributes show only as names in the code that sets them up.
        setups = [vars(base).get("__init__") for base in getattr(owner, "__mro__", ())]
        assigned = {name for each in setups if hasattr(each, "__code__") for name in each.__code__.co_names}
        for name in names.split():
            if not (hasattr(owner, name) or name in assigned):
                raise MeshcastError(
                    f"The installed Faust or aiokafka has no {owner.__name__}.{name}, "
                    "which the worker needs: install the versions in constraints.txt."
                )


def replace_codecs() -> None:
    """aiokafka unpacks a batch of any size, and its gzip, fixed at level 9, costs more than forecasting."""
    default_records.gzip_encode = partial(igzip.compress, compresslevel=2)
    default_records.gzip_decode = partial(decompress, cramjam.gzip)
    default_records.lz4_decode = partial(decompress, cramjam.lz4)
    default_records.zstd_decode = partial(decompress, cramjam.zstd)


def decompress(codec: Any, data: bytes) -> bytes:
    """Raises DecompressionError past the limit. Only the pages that are written take up memory."""
    with mmap.mmap(-1, MAX_BATCH_BYTES, mmap.MAP_PRIVATE) as room:
        size: int = codec.decompress_into(data, room)
        return room[:size]


class FetchThread(driver.AIOKafkaConsumerThread):
    app: FetchApp

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.paces = {(".traffic",): Pace(rest_s=1), (".antennas", ".channels", ".routes"): Pace(rest_s=3)}
        self.heard_at_s = monotonic()

    def _create_worker_consumer(self, transport: driver.Transport) -> Any:
        """Faust's own has no settings for SCRAM, for the isolation level or for the wait of a fetch."""
        conf = self.app.conf
        return AIOKafkaConsumer(
            **self.app.client_options,
            client_id=conf.broker_client_id,
            group_id=conf.id,
            partition_assignment_strategy=[self.app.assignor],
            enable_auto_commit=False,
            auto_offset_reset="earliest",
            isolation_level="read_committed",
            fetch_max_wait_ms=BUSY_WAIT_MS,
            max_partition_fetch_bytes=FETCH_BYTES,
            # How often the fetcher looks round when nothing wakes it.
            consumer_timeout_ms=1_000,
            # By default, a new partition or a topic that was created again would lie unread for five minutes.
            metadata_max_age_ms=10_000,
            max_poll_interval_ms=round(conf.broker_max_poll_interval * 1000),
            request_timeout_ms=round(conf.broker_request_timeout * 1000),
            session_timeout_ms=round(conf.broker_session_timeout * 1000),
            rebalance_timeout_ms=round(conf.broker_rebalance_timeout * 1000),
            heartbeat_interval_ms=round(conf.broker_heartbeat_interval * 1000),
        )

    def run(self, work: Coroutine[Any, Any, Any]) -> asyncio.Future[Any]:
        return asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self.thread_loop))

    async def take(self, partitions: list[TP]) -> list[Fetch]:
        fetcher = self._ensure_consumer()._fetcher
        fetches = {TopicPartition(*tp): Fetch(*tp) for tp in partitions}
        with fetcher._subscriptions.fetch_context():
            if fetches.keys().isdisjoint(fetcher._records):
                fetcher._fetch_max_wait_ms, waiter = IDLE_WAIT_MS, fetcher._create_fetch_waiter()
                await asyncio.wait([waiter], timeout=self.tick_s())
                if not waiter.cancel():
                    waiter.result()
        room = DELIVERY_BYTES
        for tp in [tp for tp in fetcher._records if tp in fetches]:
            if room <= 0:
                break
            result = fetcher._records.pop(tp)
            fetcher._notify(fetcher._wait_consume_future)
            if isinstance(result, FetchError):
                result.check_raise()
            if result.check_assignment(tp):
                room = unpack(result._partition_records, fetches[tp], room)
                result._update_position()
                # The rest goes to the back of the queue, so that every partition gets its turn.
                if result._partition_records._records.has_next():
                    fetcher._records[tp] = result
        for tp, fetch in fetches.items():
            state = fetcher._subscriptions.subscription.assignment.state_value(tp)
            # What lies past the last stable offset belongs to an open transaction, and cannot be read yet.
            if state is not None and state.has_valid_position and state.lso is not None:
                fetch.lag = max(state.lso - state.position, 0)
        self.keep_pace(fetches)
        if room < DELIVERY_BYTES:
            fetcher._fetch_max_wait_ms, self.heard_at_s = BUSY_WAIT_MS, monotonic()
        return list(fetches.values())

    def tick_s(self) -> float:
        """While traffic rests, no more routers come in, so the next tick may wait for the end of a rest."""
        now_s = monotonic()
        traffic_s, topology_s = (pace.rests_until_s - now_s for pace in self.paces.values())
        usual_s = TICK_S if now_s < self.heard_at_s + QUICK_FOR_S else SLOW_TICK_S
        return min(each for each in (traffic_s if traffic_s > 0 else usual_s, topology_s) if each > 0)

    def keep_pace(self, fetches: dict[TopicPartition, Fetch]) -> None:
        consumer, now_s = self._ensure_consumer(), monotonic()
        for topics, pace in self.paces.items():
            own = [tp for tp in fetches.keys() & consumer.assignment() if tp.topic.endswith(topics)]
            pace.count([fetches[tp] for tp in own], now_s)
            (consumer.pause if now_s < pace.rests_until_s else consumer.resume)(*own)

    async def rewind(self, tp: TP) -> None:
        self._ensure_consumer().seek(TopicPartition(*tp), 0)

    async def commit_offsets(self, offsets: dict[TP, int]) -> bool:
        try:
            async with asyncio.timeout(COMMIT_TIMEOUT_S):
                await self._ensure_consumer().commit({TopicPartition(*tp): at for tp, at in offsets.items()})
        except (KafkaError, TimeoutError) as error:
            log.warning("Could not commit (%s); some records may be read again.", type(error).__name__)
            return False
        return True


def unpack(source: PartitionRecords, fetch: Fetch, room: int) -> int:
    """Take values straight from the batches: aiokafka's object for each costs more than decoding it.

    Return how many bytes of `room` are left.
    """
    # This generator is never run, and refers back to `source`. That cycle would hold each fetch in memory.
    source._records_iterator = None
    values, offsets, first = fetch.values, fetch.offsets, source.next_fetch_offset
    while room > 0 and source._records.has_next():
        batch, before = source._records.next_batch(), len(values)
        if not batch.validate_crc():
            raise CorruptRecordException(f"{fetch.topic} partition {fetch.partition} has a wrong checksum")
        if not (batch.is_transactional and is_void(source, batch)):
            try:
                for record in batch:
                    if (offset := record.offset) >= first:
                        offsets.append(offset)
                        values.append(record.value or b"")
            except cramjam.DecompressionError:
                fetch.oversized.append(batch.base_offset)
                room = 0
        room -= sum(map(len, values[before:])) + BYTES_PER_MESSAGE * (len(values) - before)
        source.next_fetch_offset = fetch.next_offset = max(batch.next_offset, first)
    return room


def is_void(source: PartitionRecords, batch: Any) -> bool:
    """Whether a transaction's batch is only the mark of its end, or holds records that were aborted."""
    source._consume_aborted_up_to(batch.base_offset)
    if batch.is_control_batch and source._contains_abort_marker(iter(batch)):
        source._aborted_producers.discard(batch.producer_id)
    return bool(batch.is_control_batch or batch.producer_id in source._aborted_producers)


class FetchConsumer(driver.Consumer):
    app: FetchApp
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
        try:
            if not self.may_work:
                async for changelog_message in super().getmany(TICK_S):
                    yield changelog_message
                return
            async with self.cycle:
                if self.may_work:
                    self.working = True
                    await self.deliver(await self._thread.run(self._thread.take(self.partitions())))
        except TopicAuthorizationFailedError as error:
            self.give_up(read_denied(error))
        except MeshcastError as error:
            self.give_up(error)

    def give_up(self, error: MeshcastError) -> None:
        self.working = False
        self.stop_flow()
        self.app.refuse(error)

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
        self.app.note_lag(fetches, is_last)
        behind = any(fetch.lag != 0 for fetch in fetches)
        # What one cycle ingests reaches the meshes in the next.
        backlog, self.was_behind = behind or self.was_behind, any(fetch.lag != 0 for fetch in inputs)
        has_input = any(fetch.next_offset is not None for fetch in inputs)
        # Empty fetches of batches are the ticks on which meshes see time pass.
        for some in filter(None, (batches, inputs if has_input else [])):
            delivery = Delivery(some, backlog, self.still_member, is_last)
            tp = TP(some[0].topic, some[0].partition)
            value: Any = delivery
            generation = self.app.consumer_generation_id
            await self.callback(
                ConsumerMessage(*tp, 0, 0.0, 0, None, None, value, None, tp=tp, generation_id=generation)
            )
            await delivery.done
        commits = {TP(f.topic, f.partition): f.commit for f in fetches if f.commit is not None}
        for tp, offset in commits.items():
            if offset == 0 and not is_last:
                await self._thread.run(self._thread.rewind(tp))
        self.safe |= commits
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
        except MeshcastError as error:
            self.give_up(error)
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


class FetchTransport(driver.Transport):
    Consumer = FetchConsumer


class PersistentRecovery(Recovery):
    recovered_generation: int | None = None
    """The generation of the group for which the tables were last read to their ends."""

    async def on_recovery_completed(self, generation_id: int = 0) -> None:
        await super().on_recovery_completed(generation_id)
        self.recovered_generation = generation_id

    async def _wait(self, coro: Any, timeout: Any = None) -> None:
        """Faust crashes on an error here, and takes a timeout for a stop: it would never recover again."""
        try:
            await super()._wait(coro, timeout)
        except ServiceStopped, KafkaError, TimeoutError:
            if self.should_stop:
                raise ServiceStopped from None
            self.log.warning("The broker did not answer during recovery; starting it again.")
            await self.sleep(RETRY_PAUSE_S)
            self.signal_recovery_start.set()
            raise RebalanceAgain from None


class PersistentTables(TableManager):
    @property
    def recovery(self) -> PersistentRecovery:
        if not isinstance(self._recovery, PersistentRecovery):
            self._recovery = PersistentRecovery(self.app, self, beacon=self.beacon, loop=self.loop)
        return self._recovery


class AcknowledgedTable(faust.Table[bytes, Any]):
    """Each key begins with the number of its partition, as in b"3/..."."""

    outbox: Outbox

    def on_key_set(self, key: bytes, value: Any) -> None:
        self.outbox.add(f"{self.name}-changelog", key, value, int(key.partition(b"/")[0]))

    def on_key_del(self, key: bytes) -> None:
        self.on_key_set(key, None)


class FetchApp(faust.App):
    """A Faust application with all of the above. An error that the user can put right becomes `refusal`."""

    def __init__(self, name: str, client_options: dict[str, Any], **settings: Any) -> None:
        require_names()
        replace_codecs()
        self.client_options = client_options
        self.refusal: MeshcastError | None = None
        brokers = [f"kafka://{address}" for address in client_options["bootstrap_servers"]]
        super().__init__(
            name, broker=brokers, Table=AcknowledgedTable, TableManager=PersistentTables, **settings
        )

    def _new_transport(self) -> FetchTransport:
        return FetchTransport(self.conf.broker_consumer, self)

    def _create_directories(self) -> None:
        """All state is in Kafka, so a worker needs no disk."""

    def note_lag(self, fetches: list[Fetch], is_last: bool) -> None:
        """Called before each delivery, with all of the worker's partitions."""

    def refuse(self, error: MeshcastError) -> None:
        if not self.refusal:
            self.refusal = error
            self.stopping = asyncio.ensure_future(self.beacon.root.data.stop())  # type: ignore[union-attr]

    async def finish(self) -> None:
        """Let the agents save and commit, unless they have failed."""
        if isinstance(self._consumer, FetchConsumer) and not (self.refusal or self.crashed):
            await self._consumer.finish()
