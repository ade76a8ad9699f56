"""The topics, and the retention and compaction that each needs."""

import asyncio
from collections.abc import Mapping
from typing import Any

from aiokafka import AIOKafkaConsumer, TopicPartition
from aiokafka.admin import AIOKafkaAdminClient, NewTopic
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType
from aiokafka.errors import KafkaError, TopicAlreadyExistsError, for_code

from schemas.inputs import TOPICS
from schemas.limits import MAX_MESSAGE_BYTES
from streams.errors import MeshcastError
from streams.runtime.kafka.connection import client_options
from streams.settings import Settings

Config = Mapping[str, object]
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


async def ensure_topics(settings: Settings) -> None:
    """Create what is missing, and mend what the broker created by itself. Safe to run from many processes."""
    admin = AIOKafkaAdminClient(**client_options(settings))
    try:
        async with asyncio.timeout(TIMEOUT_S):
            await admin.start()
            cluster = await admin.describe_cluster()
            # The embedded broker has no admin API, and creates each topic on first use.
            if not (cluster["cluster_id"] or "").startswith("mockCluster"):
                await reconcile(admin, settings, len(cluster["brokers"]))
    except (KafkaError, TimeoutError) as error:
        raise MeshcastError(
            f"Cannot prepare the topics at {settings.broker} ({type(error).__name__}): check Kafka's health."
        ) from None
    finally:
        await admin.close()


async def reconcile(admin: AIOKafkaAdminClient, settings: Settings, brokers: int) -> None:
    def named(configs: Mapping[str, Config]) -> dict[str, Config]:
        return {settings.topic(name): {**COMMON, **config} for name, config in configs.items()}

    public, internal = named(INPUTS | OUTPUTS), named(INTERNAL)
    found = await partition_counts(admin)
    shared_count = next((found[topic] for topic in internal if topic in found), settings.partitions)
    counts = dict.fromkeys(public, settings.partitions) | dict.fromkeys(internal, shared_count)
    replicas = settings.replication_factor or min(3, brokers)
    in_sync = {"min.insync.replicas": 2 if replicas >= 3 else 1}
    missing = [
        NewTopic(topic, counts[topic], replicas, topic_configs=as_text({**config, **in_sync}))
        for topic, config in (public | internal).items()
        if topic not in found
    ]
    if missing:
        for topic, code, *detail in (await admin.create_topics(missing)).topic_errors:
            if code not in (0, TopicAlreadyExistsError.errno):
                fix = "create it yourself, or check MESHCAST_REPLICATION_FACTOR and this user's rights"
                raise refusal(f"create {topic}", code, detail[0] if detail else None, fix)
    while not counts.keys() <= found.keys():
        await asyncio.sleep(0.05)
        found = await partition_counts(admin)
    if missing:
        await wait_for_leaders(settings, {topic.name: found[topic.name] for topic in missing})
    require_equal_partitions({topic: found[topic] for topic in internal})
    # Input topics that exist may be shared with other programs, so they stay as they are.
    await mend(admin, named(OUTPUTS | INTERNAL))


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
    resources = [ConfigResource(ConfigResourceType.TOPIC, topic) for topic in wanted]
    (described,) = await admin.describe_configs(resources)
    for code, _, _, topic, entries in described.resources:
        # A topic that this broker has yet to hear of was only just created, with the right settings.
        if code or (config := mended(entries, wanted[topic])) is None:
            continue
        (altered,) = await admin.alter_configs([ConfigResource(ConfigResourceType.TOPIC, topic, config)])
        code, detail, *_ = altered.resources[0]
        if code:
            fix = f"set its cleanup.policy to {config['cleanup.policy']} yourself"
            raise refusal(f"configure {topic}", code, detail, fix)


def mended(entries: list[Any], wanted: Config) -> dict[str, str] | None:
    """The topic's whole new configuration, if it needs one.

    An operator's own values hold, except for a cleanup policy that would lose data or keep it for ever.
    """
    own = {name: value for name, value, _, source, *_ in entries if source == SET_ON_TOPIC}
    policy = next(value for name, value, *_ in entries if name == "cleanup.policy")
    if own and policy == wanted["cleanup.policy"]:
        return None
    return as_text({**wanted, **own, "cleanup.policy": wanted["cleanup.policy"]})


def as_text(config: Config) -> dict[str, str]:
    return {name: str(value) for name, value in config.items()}


def refusal(action: str, code: int, detail: str | None, fix: str) -> MeshcastError:
    cause = (detail or for_code(code).__name__).rstrip(".")
    return MeshcastError(f"Kafka refused to {action} ({cause}): {fix}.")
