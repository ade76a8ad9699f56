import numpy as np
import pytest

from models.errors import ModelError
from models.naive import LastValue
from streams.rounds.forecast import forecast
from streams.rounds.replay import replay
from tests.series.driver import T0, Live, batches, rate, steady

DAY_S = 86_400


def polls(start_s, stop_s, node_ids="abc", **options):
    records = [
        record for node_id in node_ids for record in steady(start_s, stop_s, node_id=node_id, **options)
    ]
    return sorted(records, key=lambda record: record["timestamp"])


def statuses(live):
    context = live.mesh.context(T0 + live.origins[-1] * 300)
    result = forecast(live.mesh, context, LastValue())
    return dict(zip(result.node_ids, result.statuses, strict=True))


@pytest.fixture
def live():
    """Three routers, whose round for window 30 has gone out."""
    live = Live(grace_s=60)
    assert live.feed(polls(0, 9000)) == 30
    return live


def test_a_round_goes_out_as_soon_as_every_router_has_passed_the_origin(live):
    assert live.send(polls(9300, 9300, "ab")) is None
    assert live.send(polls(9300, 9300, "c")) == 31
    assert statuses(live) == {"a": "ok", "b": "ok", "c": "ok"}


def test_a_silent_router_holds_a_round_for_the_grace_only(live):
    live.send(polls(9300, 9300, "ab"))
    assert (live.wait(59), live.wait(2)) == (None, 31)
    assert statuses(live)["c"] == "imputed"


def test_the_default_grace_is_the_polling_interval_and_thirty_seconds():
    live = Live()
    live.feed(polls(0, 9000, every_s=60))
    live.send(polls(9060, 9300, "ab", every_s=60))
    assert (live.wait(89), live.wait(2)) == (None, 31)


def test_a_round_waits_a_moment_for_a_routers_other_interface():
    live = Live()
    live.feed(polls(0, 900, "a", interface="eth0") + polls(0, 900, "a", interface="eth1"))
    live.wait(2)
    assert live.send(polls(1200, 1200, "a", interface="eth0")) is None
    assert live.send(polls(1200, 1200, "a", interface="eth1")) == 4


def test_when_all_telemetry_stops_rounds_go_on_and_routers_turn_stale_then_offline(live):
    live.wait(60)
    seen = [(live.wait(300), statuses(live)["a"]) for _ in range(12)]
    assert seen == list(zip(range(31, 43), ["imputed", *["stale"] * 10, "offline"], strict=True))


def test_a_silent_routers_incomplete_window_is_published_with_the_round(live):
    live.send(polls(9100, 9100, "c") + polls(9300, 9300, "ab"))
    live.wait(30)
    assert ("c", 30) not in live.windows()
    assert live.wait(31) == 31
    assert live.windows()["c", 30]["coverage"] == pytest.approx(1 / 3)


def test_a_new_router_is_warming(live):
    live.send(polls(9000, 9300, "d") + polls(9300, 9300))
    assert statuses(live)["d"] == "warming"


def test_late_traffic_sends_the_newest_round_again_at_most_once_per_grace(live):
    live.send(polls(9300, 9300, "ab"))
    live.wait(61)
    live.send(polls(9300, 9300, "c"))
    assert [live.wait(30), live.wait(31), live.wait(61)] == [None, 31, None]
    assert statuses(live)["c"] == "ok"


def test_duplicates_send_nothing_again(live):
    published = len(live.published)
    live.feed(polls(0, 9000))
    assert (live.wait(100), len(live.published)) == (None, published)


def test_a_backlog_skips_rounds_but_never_for_longer_than_a_window(live):
    for at in range(9300, 15_000, 300):
        live.send(polls(at, at), backlog=True)
        live.wait(20, backlog=True)
    live.wait(1)
    assert live.origins == [30, 45, 49]


def test_history_sent_router_by_router_gives_one_complete_round():
    live = Live()
    for node_id in "abc":
        live.send(polls(0, 9000, node_id))
        live.wait(0.5)
    live.wait(2)
    assert (live.origins, len(statuses(live))) == ([30], 3)


@pytest.mark.parametrize("offset_s", [-7200, 540, 100 * DAY_S])
def test_a_wrong_clock_moves_no_round(live, offset_s):
    for at in range(9300, 10_201, 300):
        live.send(polls(at + offset_s, at + offset_s, "x") + polls(at, at))
    assert live.origins == [30, 31, 32, 33, 34]


def test_the_clock_returns_to_the_majority_after_following_a_lone_wrong_router():
    live = Live()
    live.feed(polls(100 * DAY_S, 100 * DAY_S + 900, "x"))
    assert live.feed(polls(0, 9000)) == 30


def test_imported_history_does_not_turn_a_live_mesh_back():
    live = Live(now_ms=(T0 + DAY_S) * 1000)
    live.feed(polls(DAY_S - 900, DAY_S))
    live.feed(polls(0, 9000, "uvwxyz"))
    live.wait(300)
    live.send(polls(DAY_S + 300, DAY_S + 300))
    assert live.origins == [288, 289]


def test_a_router_silent_for_the_whole_history_is_forgotten_with_its_links(live):
    live.send([{"kind": "channel", "source": "a", "target": target, "timestamp": T0} for target in "bc"])
    for day in range(15):
        assert live.forgotten == []
        live.feed(polls(9300 + day * DAY_S, 9000 + (day + 1) * DAY_S, "ab"))
    assert (live.forgotten, list(live.mesh.graph.links())) == (["c"], [("a", "b")])


def test_memory_and_saved_state_level_off_over_sixty_days_of_churn():
    live, sizes = Live(), []
    for day in range(60):
        node_ids = [f"router-{number:03}" for number in range(day, day + 6)]
        links = [
            {"kind": "channel", "source": node_ids[0], "target": one, "timestamp": T0} for one in node_ids[1:]
        ]
        live.feed(links + polls(day * DAY_S, (day + 1) * DAY_S - 600, node_ids, every_s=600))
        live.published.clear()
        live.save()
        traffic = live.mesh.traffic
        held = sum(page.nbytes for page in traffic.history.pages.values()), len(traffic.recent)
        sizes.append([sum(map(len, live.blocks.values())), *held, len(live.mesh.graph.peers)])
    assert len(live.forgotten) > 40
    assert (np.max(sizes[45:], axis=0) <= 1.02 * np.max(sizes[30:45], axis=0)).all()


def test_a_model_sees_nothing_from_the_origin_on():
    def seen(later_bps, origin_s):
        records = [rate(at, 1e6) for at in range(0, 3000, 300)] + [rate(3900, later_bps)]
        mesh = replay(batches(records), 300, origin_s=origin_s)["default"]
        return mesh.context(T0 + 3600).read(np.arange(1, 13), slice(None))[0]

    np.testing.assert_array_equal(seen(1, None), seen(9e9, None))
    np.testing.assert_array_equal(seen(1, None), seen(9e9, T0 + 3600))


def test_numbers_that_are_not_finite_never_leave_the_core(live):
    class Broken:
        name = "broken"

        def forecast(self, context):
            return LastValue().forecast(context) + np.inf

    with pytest.raises(ModelError, match="not finite"):
        forecast(live.mesh, live.mesh.context(T0 + 9000), Broken())
