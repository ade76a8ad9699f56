"""`meshcast watch` and the alert feed, on records that the core made and a real broker stored."""

import asyncio
import json
from contextlib import aclosing

import pytest

from streams.client import follow_alerts
from tests.rounds.rig import M, Rig, channel


@pytest.fixture
def published(pipeline):
    """Two links were full, and the one to `[b]` still is."""
    rig = Rig(channel("a", "[b]", 100 * M), channel("c", "d", 100 * M), channel("e", "f"))
    for percent in (95, 10):
        rig.round(
            **{"a": 96 * M, "[b]": 96 * M, "c": percent * M, "d": percent * M, "e": 900 * M, "f": 900 * M}
        )
    pipeline.create_topics()
    for topic in ("predictions.latest", "links", "rounds", "alerts.all"):
        for record in rig.topics[topic]:
            pipeline.send(topic, [record], key="one")
    return rig.topics


def test_watch_shows_the_raised_alerts_and_the_fullest_links(pipeline, published):
    alert, _, _, first, second, third, *_ = pipeline.run("watch", "--rounds", 1).stdout.splitlines()
    assert "ALERT The link between [b] and a is expected to carry 96.0 Mbit/s of its 100.0 Mbit/s" in alert
    assert first.split()[:8] == ["[b]", "-", "a", "96.0", "Mbit/s", "100.0", "Mbit/s", "96%"]
    assert ("c - d" in second, "unknown" in third) == (True, True)


def test_watch_prints_links_or_alerts_as_published(pipeline, published):
    def printed(option):
        return list(
            map(json.loads, pipeline.run("watch", "--json", option, "--rounds", 1).stdout.splitlines())
        )

    assert printed("--links") == published["links"][-3:]
    assert printed("--alerts") == published["alerts.all"][:1]


def test_feed_gives_each_change_once(pipeline, published):
    raised, again, cleared = published["alerts.all"]

    async def follow():
        async with aclosing(follow_alerts(pipeline.settings())) as feed, asyncio.timeout(30):
            seen = [await anext(feed)]
            for record in (raised, cleared, {"no": "alert"}, again, again, cleared):
                pipeline.send("alerts.all", [record], key="one")
            return [*seen, await anext(feed), await anext(feed)]

    found = [[(each.node_id, each.state) for each in news] for news in asyncio.run(follow())]
    assert found == [[("[b]", "raised")], [("c", "raised")], [("c", "cleared")]]
