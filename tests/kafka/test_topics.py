import asyncio

import pytest
from confluent_kafka.admin import AdminClient, ConfigResource, NewTopic

from streams.errors import MeshcastError
from streams.runtime.kafka.embedded import embedded_broker
from streams.runtime.kafka.topics import INTERNAL, ensure_topics
from streams.settings import Settings
from tests.support.pipeline import wait_for


@pytest.fixture
def admin(real_broker):
    return AdminClient({"bootstrap.servers": real_broker})


def create(admin, topic, partitions, config=None):
    admin.create_topics([NewTopic(topic, partitions, 1, config=config or {})])[topic].result()
    wait_for(lambda: topic in admin.list_topics().topics, "the broker to hear of it")


def config_of(admin, topic):
    (described,) = admin.describe_configs([ConfigResource("topic", topic)]).values()
    return {name: entry.value for name, entry in described.result().items()}


def test_workers_starting_together_create_every_topic(pipeline, admin):
    async def race():
        await asyncio.gather(*(ensure_topics(pipeline.settings(partitions=2)) for _ in range(4)))

    asyncio.run(race())
    names = [name for name in admin.list_topics().topics if name.startswith(pipeline.prefix)]
    policies = {name.partition(".")[2]: config_of(admin, name)["cleanup.policy"] for name in names}
    deleting = ["traffic", "antennas", "channels", "routes", "windows", "predictions", "alerts"]
    compacted = ["predictions.latest", "rounds", "topology", "state-changelog", "graph-changelog"]
    assert policies == dict.fromkeys(
        [*deleting, "dead-letters", "batches", "dashboard"], "delete"
    ) | dict.fromkeys(compacted, "compact") | dict.fromkeys(["links", "day-ahead"], "compact,delete")


@pytest.mark.parametrize("config", [{}, {"cleanup.policy": "compact,delete"}])
def test_changelog_that_would_lose_state_is_mended(pipeline, admin, config):
    topic = pipeline.topic("state-changelog")
    create(admin, topic, 3, config)
    pipeline.create_topics()
    wait_for(lambda: config_of(admin, topic)["cleanup.policy"] == "compact")
    topics = admin.list_topics().topics
    assert {len(topics[pipeline.topic(name)].partitions) for name in INTERNAL} == {3}


def test_operators_own_retention_is_kept(pipeline, admin):
    create(admin, pipeline.topic("windows"), 1, {"retention.ms": "-1"})
    create(admin, pipeline.topic("traffic"), 1)
    before = config_of(admin, pipeline.topic("traffic"))
    pipeline.create_topics()
    assert config_of(admin, pipeline.topic("windows"))["retention.ms"] == "-1"
    assert config_of(admin, pipeline.topic("traffic")) == before


def test_unequal_internal_partition_counts_are_refused(pipeline, admin):
    create(admin, pipeline.topic("batches"), 2)
    create(admin, pipeline.topic("state-changelog"), 3)
    with pytest.raises(MeshcastError, match=r"batches has 2, .*state-changelog has 3"):
        pipeline.create_topics()


def test_more_replicas_than_brokers_are_refused(pipeline, real_broker):
    with pytest.raises(MeshcastError, match="MESHCAST_REPLICATION_FACTOR"):
        pipeline.create_topics(replication_factor=9)


def test_embedded_broker_needs_no_preparing():
    with embedded_broker() as address:
        assert asyncio.run(ensure_topics(Settings(broker=address))) is None
