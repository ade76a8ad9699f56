"""What a real worker publishes around a round: links, the day ahead, a reroute and an alert."""

from contextlib import closing

import pytest

from schemas.times import iso
from streams.client import rounds
from tests.examples.test_allocator import graph, rates
from tests.rounds.rig import M, route
from tests.series.driver import T0
from tests.support.pipeline import wait_for

WINDOWS = 50


def test_reroute_amends_the_links_at_once_but_only_growth_amends_the_day(pipeline):
    pipeline.create_topics()
    stamps = [{"timestamp": T0 + 300 * window} for window in range(WINDOWS + 1)]
    traffic = [stamp | {"node_id": name, "bps": bps} for stamp in stamps for name, bps in rates().items()]
    pipeline.send_records([*graph(), *traffic])
    pipeline.start_worker()
    with closing(rounds(pipeline.settings(), timeout_s=90)) as source:
        before = next(source)
        wait_for(lambda: pipeline.read("alerts.all"), "the alert")
        pipeline.send_records([route("leaf", ["left", "right"], "right", at_s=300 * WINDOWS + 20)])
        after = next(source)

    def mbps(whole):
        return [whole.links["gateway", relay].total.p50[0] / M for relay in ("left", "right")]

    assert before.origin.timestamp() == after.origin.timestamp() == T0 + 300 * WINDOWS
    assert (mbps(before), mbps(after)) == (
        pytest.approx([45, 5], rel=0.05),
        pytest.approx([15, 35], rel=0.05),
    )
    alert = pipeline.read("alerts.all")[0]
    assert (alert["node_id"], alert["peer"], alert["capacity_bps"]) == ("gateway", "left", 48 * M)
    with closing(rounds(pipeline.settings(), timeout_s=30, horizon="day")) as source:
        day = next(source)
    assert (iso(day.origin.timestamp()), len(day.predictions), len(day.links)) == (iso(T0 + 4 * 3600), 4, 4)
    assert len(pipeline.read("day-ahead")) == 8

    pipeline.send_records(
        [
            route(relay, ["leaf", "gateway", other], "gateway", at_s=300 * WINDOWS + 30)
            for relay, other in (("left", "right"), ("right", "left"))
        ]
    )
    wait_for(lambda: len(pipeline.read("day-ahead")) == 8 + 9, "the day ahead of the grown mesh")
