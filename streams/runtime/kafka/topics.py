"""The topics, and the retention and compaction that each needs."""

import asyncio
import logging
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewPartitions, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import (
    ClusterAuthorizationFailedError,
    KafkaError,
    TopicAlreadyExistsError,
    TopicAuthorizationFailedError,
    for_code,
)

from schemas.inputs import TOPICS
from schemas.limits import MAX_MESSAGE_BYTES
from streams.errors import MeshcastError
from streams.runtime.kafka.connection import client_options
from streams.settings import Settings

log = logging.getLogger(__name__)

Config = dict[str, object]
MINUTE_MS = 60_000
HOUR_MS = 60 * MINUTE_MS
DAY_MS = 24 * HOUR_MS
TIMEOUT_S = 60
SET_ON_TOPIC = 1  # Kafka's code for a value that is no broker default.


def kept(days: int) -> Config:
    return {"cleanup.policy": "delete", "retention.ms": days * DAY_MS, "segment.ms": DAY_MS}


def compacted(whole_for_ms: int) -> Config:
    """The open segment is never compacted, so short segments are what keeps a cold start quick."""
    return {
        "cleanup.policy": "compact",
        "segment.ms": 10 * MINUTE_MS,
        "segment.bytes": 64 << 20,
        "min.cleanable.dirty.ratio": 0.1,
        "min.compaction.lag.ms": whole_for_ms,
    }


# Retention goes by a message's timestamp: history stamped with its own time would be deleted unread.
COMMON: Config = {"message.timestamp.type": "LogAppendTime", "max.message.bytes": MAX_MESSAGE_BYTES}
INPUTS = {name: kept(days=7) for name in TOPICS.values()}
# The last record of a link that is gone needs no tombstone: it expires.
LATEST_FORECASTS = {
    **compacted(whole_for_ms=15 * MINUTE_MS),
    "cleanup.policy": "compact,delete",
    "retention.ms": 30 * DAY_MS,
}
OUTPUTS = {
    "windows": kept(days=90),
    "archive": kept(days=30),
    "predictions": kept(days=2),
    # The last announced round stays whole while the next one is being written over it.
    "predictions.latest": compacted(whole_for_ms=15 * MINUTE_MS),
    "links": LATEST_FORECASTS,
    "day-ahead": LATEST_FORECASTS,
    "rounds": compacted(whole_for_ms=2 * DAY_MS),
    "topology": compacted(whole_for_ms=0),
    "alerts": kept(days=30),
    "alerts.all": {**LATEST_FORECASTS, "min.compaction.lag.ms": 7 * DAY_MS},
    "dead-letters": kept(days=14),
    # Workers answer each other's dashboard requests here.
    "dashboard": {"cleanup.policy": "delete", "retention.ms": 10 * MINUTE_MS, "segment.ms": 10 * MINUTE_MS},
}
# Every save leaves tombstones, which a recovery has to read. One that it misses costs only some garbage.
CHANGELOG = {**compacted(whole_for_ms=0), "delete.retention.ms": 30 * MINUTE_MS}
INTERNAL = {
    "batches": kept(days=7),
    "state-changelog": CHANGELOG,
    "graph-changelog": CHANGELOG,
}


@asynccontextmanager
async def admin_of(settings: Settings) -> AsyncIterator[AIOKafkaAdminClient]:
    admin = AIOKafkaAdminClient(**client_options(settings))
    try:
        async with asyncio.timeout(TIMEOUT_S):
            await admin.start()
            yield admin
    except (KafkaError, TimeoutError) as error:
        raise MeshcastError(
            f"Cannot prepare the topics at {settings.broker} ({type(error).__name__}): check Kafka's health."
        ) from None
    finally:
        await admin.close()


async def ensure_topics(settings: Settings, is_running: bool = False) -> int:
    """For a worker: create what is missing, and mend what others created. Many may do so at once.

    Return the partition count of the workers' own topics. A worker that `is_running` has that count in its
    settings. So one that has fewer by now was deleted, and created again by the broker with its defaults.
    """
    async with admin_of(settings) as admin:
        if (created := await create(admin, settings, INPUTS | OUTPUTS | INTERNAL)) is None:
            return settings.partitions
        counts, refusals = created
        if refusals:
            raise next(iter(refusals.values()))
        counts = {topic: counts[topic] for topic in map(settings.topic, INTERNAL)}
        if is_running and (short := [topic for topic in counts if counts[topic] < settings.partitions]):
            await admin.create_partitions(dict.fromkeys(short, NewPartitions(settings.partitions)))
            counts |= dict.fromkeys(short, settings.partitions)
        require_equal_partitions(counts)
        # Input topics that exist may be shared with other programs, so they stay as they are.
        own = OUTPUTS | INTERNAL
        await mend(admin, {settings.topic(name): COMMON | config for name, config in own.items()})
        return max(counts.values())


async def ensure_inputs(settings: Settings) -> None:
    """For a command that publishes. Its login may well have no other right than to write what it sends."""
    async with admin_of(settings) as admin:
        _, refusals = await create(admin, settings, INPUTS) or ({}, {})
    for code, error in refusals.items():
        if code not in (TopicAuthorizationFailedError.errno, ClusterAuthorizationFailedError.errno):
            raise error


async def create(
    admin: AIOKafkaAdminClient, settings: Settings, wanted: Mapping[str, Config]
) -> tuple[dict[str, int], dict[int, MeshcastError]] | None:
    """Return every topic's partition count and, by Kafka's error code, why some could not be created."""
    cluster = await admin.describe_cluster()
    # The embedded broker has no admin API, and creates each topic on first use.
    if (cluster["cluster_id"] or "").startswith("mockCluster"):
        return None
    found, internal = await partition_counts(admin), list(map(settings.topic, INTERNAL))
    shared_count = next((found[topic] for topic in internal if topic in found), settings.partitions)
    replicas = settings.replication_factor or min(3, len(cluster["brokers"]))
    common = COMMON | {"min.insync.replicas": 2 if replicas >= 3 else 1}
    missing = {
        topic: NewTopic(
            topic,
            shared_count if topic in internal else settings.partitions,
            replicas,
            topic_configs=as_text(common | config),
        )
        for name, config in wanted.items()
        if (topic := settings.topic(name)) not in found
    }
    refusals: dict[int, MeshcastError] = {}
    if missing:
        for topic, code, *detail in (await admin.create_topics(list(missing.values()))).topic_errors:
            if code not in (0, TopicAlreadyExistsError.errno):
                fix = "create it yourself, or check MESHCAST_REPLICATION_FACTOR and this login's rights on it"
                refusals.setdefault(
                    code, refusal(f"create {topic}", code, detail[0] if detail else None, fix)
                )
                del missing[topic]
    while not missing.keys() <= found.keys():
        await asyncio.sleep(0.05)
        found = await partition_counts(admin)
    if missing:
        await wait_for_leaders(settings, {topic: found[topic] for topic in missing})
    return found, refusals


async def largest_batch(settings: Settings, topic: str) -> int | None:
    """The topic's max.message.bytes, unless this login may not ask."""
    async with admin_of(settings) as admin:
        entries = (await describe(admin, [topic])).get(topic, [])
    return next((int(value) for name, value, *_ in entries if name == "max.message.bytes"), None)


async def describe(admin: AIOKafkaAdminClient, topics: Iterable[str]) -> dict[str, list[Any]]:
    """Leaves out a topic that this login may not ask about, or that is too new for this broker to know."""
    (found,) = await admin.describe_configs(
        [ConfigResource(ConfigResourceType.TOPIC, each) for each in topics]
    )
    return {topic: entries for code, _, _, topic, entries in found.resources if not code}


async def partition_counts(admin: AIOKafkaAdminClient) -> dict[str, int]:
    """Asking for every topic, since asking for one by name would create it with the broker's defaults."""
    return {each["topic"]: len(each["partitions"]) for each in await admin.describe_topics()}


async def wait_for_leaders(settings: Settings, counts: Mapping[str, int]) -> None:
    """A new partition is listed before it is served, and a client that is too early logs errors."""
    async with AIOKafkaConsumer(**client_options(settings)) as consumer:
        await consumer.end_offsets(
            [TopicPartition(topic, number) for topic, count in counts.items() for number in range(count)]
        )


async def wait_for_group(settings: Settings) -> None:
    """Kafka creates its topic of commits when a group first asks for it, and turns workers away meanwhile."""
    group = settings.topic("workers")
    try:
        async with (
            asyncio.timeout(TIMEOUT_S),
            AIOKafkaConsumer(
                **client_options(settings), group_id=group, enable_auto_commit=False
            ) as consumer,
        ):
            await consumer.committed(TopicPartition(settings.topic("batches"), 0))
    except (KafkaError, TimeoutError) as error:
        raise MeshcastError(
            f"Kafka does not serve the group {group} ({type(error).__name__}): check this user's rights, "
            "and that the broker's offsets.topic.replication.factor is at most the number of brokers."
        ) from None


def require_equal_partitions(counts: Mapping[str, int]) -> None:
    """A mesh's state lies in the partition of the same number as its batches."""
    if len(set(counts.values())) > 1:
        listed = ", ".join(f"{topic} has {count}" for topic, count in counts.items())
        raise MeshcastError(
            f"The workers' topics need equal partition counts, but {listed}: "
            "delete all three to start afresh, or choose another MESHCAST_TOPIC_PREFIX."
        )


async def mend(admin: AIOKafkaAdminClient, wanted: Mapping[str, Config]) -> None:
    """Replace the broker's defaults. What an operator has set on a topic holds, except its cleanup policy."""
    for topic, entries in (await describe(admin, wanted)).items():
        held = {name: value for name, value, *_ in entries}
        own = {name: value for name, value, _, source, *_ in entries if source == SET_ON_TOPIC}
        policy = str(wanted[topic]["cleanup.policy"])
        config = as_text(wanted[topic] | own | {"cleanup.policy": policy})
        if not (wrong := {name: value for name, value in config.items() if held.get(name, value) != value}):
            continue
        (altered,) = await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, config)])
        code, detail, *_ = altered.resources[0]
        if code:
            listed = ", ".join(f"{name}={value}" for name, value in wrong.items())
            error = refusal(f"configure {topic}", code, detail, f"set {listed} yourself")
            # Under another policy, Kafka would drop the state, or all but each mesh's last windows.
            if not set(held["cleanup.policy"].split(",")) <= set(policy.split(",")):
                raise error
            log.warning("%s", error)


def as_text(config: Config) -> dict[str, str]:
    return {name: str(value) for name, value in config.items()}


def refusal(action: str, code: int, detail: str | None, fix: str) -> MeshcastError:
    cause = (detail or for_code(code).__name__).rstrip(".")
    return MeshcastError(f"Kafka refused to {action} ({cause}): {fix}.")
