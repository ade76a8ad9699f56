import asyncio

import pytest

from streams.errors import MeshcastError
from streams.runtime.kafka.embedded import embedded_broker
from streams.runtime.kafka.topics import INTERNAL, ensure_topics
from streams.settings import Settings
from tests.support.pipeline import wait_for

pytestmark = pytest.mark.usefixtures("real_broker")
DAY_MS = 86_400_000


def test_workers_starting_together_create_every_topic(pipeline):
    async def race():
        await asyncio.gather(*(ensure_topics(pipeline.settings(partitions=2)) for _ in range(4)))

    asyncio.run(race())
    names = [name.partition(".")[2] for name in pipeline.topics() if name.startswith(pipeline.prefix)]
    policies = {name: pipeline.config(name)["cleanup.policy"] for name in names}
    deleting = ["traffic", "antennas", "channels", "routes", "windows", "predictions", "alerts"]
    compacted = ["predictions.latest", "rounds", "topology", "state-changelog", "graph-changelog"]
    assert policies == {
        **dict.fromkeys([*deleting, "dead-letters", "batches", "archive", "dashboard"], "delete"),
        **dict.fromkeys(compacted, "compact"),
        **dict.fromkeys(["links", "day-ahead", "alerts.all"], "compact,delete"),
    }


@pytest.mark.parametrize("config", [{}, {"cleanup.policy": "compact,delete"}])
def test_changelog_that_would_lose_state_is_mended(pipeline, config):
    pipeline.create_by_hand("state-changelog", 3, **config)
    pipeline.create_topics()
    wait_for(lambda: pipeline.config("state-changelog")["cleanup.policy"] == "compact")
    topics = pipeline.topics()
    assert {len(topics[pipeline.topic(name)].partitions) for name in INTERNAL} == {3}


def test_operators_own_retention_is_kept(pipeline):
    pipeline.create_by_hand("windows", 1, retention_ms=-1)
    pipeline.create_by_hand("traffic", 1)
    before = pipeline.config("traffic")
    pipeline.create_topics()
    assert pipeline.config("windows")["retention.ms"] == "-1"
    assert pipeline.config("traffic") == before


def test_topic_made_by_hand_gets_every_setting_that_its_maker_left_out(pipeline):
    pipeline.create_by_hand("windows", cleanup_policy="delete", min_insync_replicas=1)
    pipeline.create_by_hand("predictions.latest", cleanup_policy="compact", segment_ms=DAY_MS)
    pipeline.create_topics()
    wait_for(lambda: pipeline.config("windows")["retention.ms"] == str(90 * DAY_MS))
    wait_for(lambda: pipeline.config("predictions.latest")["min.compaction.lag.ms"] == "900000")
    assert pipeline.config("predictions.latest")["segment.ms"] == str(DAY_MS)


def test_unequal_internal_partition_counts_are_refused(pipeline):
    pipeline.create_by_hand("batches", 2)
    pipeline.create_by_hand("state-changelog", 3)
    with pytest.raises(MeshcastError, match=r"batches has 2, .*state-changelog has 3"):
        pipeline.create_topics()


def test_more_replicas_than_brokers_are_refused(pipeline):
    with pytest.raises(MeshcastError, match="MESHCAST_REPLICATION_FACTOR"):
        pipeline.create_topics(replication_factor=9)


def test_embedded_broker_needs_no_preparing():
    with embedded_broker() as address:
        assert asyncio.run(ensure_topics(Settings(broker=address))) == 4
