"""When rounds go out. The driver's wall clock is the test's own, so nothing here waits."""

from collections import defaultdict

import pytest

from tests.rounds.rig import route
from tests.series.driver import T0, Live, batches, steady
from tests.series.test_rounds import DAY_S, polls, statuses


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


@pytest.mark.parametrize(("rest_s", "waits_s"), [(0, 1), (5, 6)])
def test_the_last_routers_are_waited_for_while_the_input_goes_unread(live, rest_s, waits_s):
    live.mesh.clock.rest_ms = rest_s * 1000
    assert live.send(polls(9300, 9300, "ab")) is None
    assert (live.wait(waits_s - 0.5), live.wait(0.5)) == (None, 31)


def test_most_routers_hold_a_round_for_the_grace_only(live):
    live.wait(298)
    live.send(polls(9300, 9300, "a"))
    assert (live.wait(59), live.wait(2)) == (None, 31)
    assert statuses(live) == {"a": "ok", "b": "imputed", "c": "imputed"}


def test_the_default_grace_is_the_polling_interval_and_thirty_seconds():
    live = Live()
    live.feed(polls(0, 9000, every_s=60))
    live.send(polls(9060, 9240, every_s=60))
    live.wait(60)
    live.send(polls(9300, 9300, "a"))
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
    assert ("c", 30) not in live.windows()
    assert live.wait(1) == 31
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


def test_a_neighbours_late_counters_send_the_round_again(live):
    live.feed(polls(0, 9000, "a", interface="wlan0"))
    live.wait(61)
    live.feed(polls(0, 9000, "a", interface="wlan0", peer="b", bps=1e5))
    assert live.wait(61) == 30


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


def run(routers, every_s=300, windows=8, start_s=DAY_S):
    """Poll a mesh in real time, after an hour of history. Return it, and the (origin, delay) of its rounds.

    A router has a clock that is `ahead_s`, is polled `phase_s` into each interval, takes `transit_s` to
    deliver, and reports from `from_s` to `until_s`. Times count from the start, and origins in windows.
    """
    live, arrivals, rounds = Live(now_ms=(T0 + start_s) * 1000), defaultdict(list), []
    for node_id, router in routers.items():
        for polled_s in range(router.get("from_s", -3600), router.get("until_s", 300 * windows) + 1, every_s):
            polled_s += router.get("phase_s", 0)
            ahead_s = router.get("ahead_s", 0) if polled_s >= router.get("wrong_from_s", -3600) else 0
            (record,) = steady(0, 0, node_id=node_id, base=5e9 + polled_s * 1e5)
            record["timestamp"] += start_s + polled_s + ahead_s
            arrivals[max(polled_s + router.get("transit_s", 0), 0)].append(record)
    ticks = {at_s + after_s for at_s in arrivals for after_s in (0.5, 1.1, 2)}
    for at_s in sorted({*arrivals, *ticks, *range(0, 300 * windows + 300, 10)}):
        live.now_ms = round((T0 + start_s + at_s) * 1000)
        origin = live.send(arrivals[at_s]) if at_s in arrivals else live.wait(0)
        if origin is not None and (number := origin - start_s // 300) > 0:
            rounds.append((number, round(at_s - 300 * number, 1)))
    return live, rounds


def mesh_of(count, **odd):
    return {f"router-{number:03}": {} for number in range(count)} | odd


def wrong_clocks(live):
    return live.mesh.clock.punctuality.wrong_clocks(live.mesh.traffic.index)


ON_TIME = [(origin, 0) for origin in range(1, 9)]


@pytest.mark.parametrize("every_s", [60, 300])
@pytest.mark.parametrize(
    ("count", "ahead_s"), [(1, -600), (1, -1200), (1, 540), (11, -7200), (11, -900), (11, 540), (19, -7200)]
)
def test_wrong_clocks_are_named_and_harm_nobody_else(every_s, count, ahead_s):
    wrong = {f"wrong-{number}": {"ahead_s": ahead_s} for number in range(count)}
    live, rounds = run(mesh_of(20 - count, **wrong), every_s)
    assert rounds == ON_TIME
    assert wrong_clocks(live) == dict.fromkeys(wrong, ahead_s)
    assert {status for name, status in statuses(live).items() if name not in wrong} <= {"ok", "warming"}


def test_a_clock_that_steps_back_is_named():
    live, rounds = run(mesh_of(19, odd={"ahead_s": -1200, "wrong_from_s": 1500}))
    assert [origin for origin, _ in rounds] == list(range(1, 9))
    assert wrong_clocks(live) == {"odd": pytest.approx(-1200, abs=2)}


def test_most_clocks_being_slow_holds_no_replay_back():
    live = Live()
    for at in range(9000, 12_000, 300):
        live.send(polls(at - 7200, at - 7200, "abcdefghijk") + polls(at, at, "lmnopqrst"))
    assert live.origins == list(range(31, 40))


@pytest.mark.parametrize("every_s", [60, 300])
@pytest.mark.parametrize("others", [1, 2, 212])
def test_a_router_that_dies_costs_one_round_a_second(every_s, others):
    live, rounds = run(mesh_of(others, dead={"until_s": 600}), every_s, windows=5)
    assert rounds == [(1, 0), (2, 0), (3, 1.1), (4, 0), (5, 0)]
    assert wrong_clocks(live) == {}


def test_ids_seen_once_delay_nothing():
    once = {f"once-{at_s}": {"from_s": at_s, "until_s": at_s} for at_s in range(300, 2400, 100)}
    assert run(mesh_of(3, **once))[1] == ON_TIME


def test_routers_that_come_one_after_another_in_a_poll_are_all_waited_for():
    _, rounds = run({f"router-{at}": {"transit_s": at / 2} for at in range(30)}, windows=3)
    assert rounds == [(origin, 14.5) for origin in (1, 2, 3)]


def test_a_router_that_always_comes_a_moment_later_is_waited_for():
    assert run(mesh_of(30, later={"transit_s": 6}))[1][1:] == [(origin, 6) for origin in range(2, 9)]


def test_a_small_mesh_waits_for_routers_that_are_polled_in_turn():
    rounds = run({"a": {}, "b": {"phase_s": 20}, "c": {"phase_s": 40}}, every_s=60)[1]
    assert rounds[-7:] == [(origin, 40) for origin in range(2, 9)]


def test_a_router_that_is_always_long_after_the_rest_neither_delays_nor_repeats_rounds():
    rounds = run(mesh_of(30, later={"transit_s": 50}), every_s=60)[1]
    assert [origin for origin, _ in rounds[-7:]] == list(range(2, 9))
    assert max(delay_s for _, delay_s in rounds[-7:]) < 2


def test_a_collector_that_is_slow_to_deliver_makes_no_clock_wrong():
    live, rounds = run({name: {"transit_s": 610} for name in "abc"})
    assert rounds[:5] == [(origin, 610) for origin in range(1, 6)]
    assert wrong_clocks(live) == {}


def test_a_restart_repeats_no_round_and_keeps_an_amendment(live):
    live.save()
    live.crash()
    assert live.wait(5) is None
    live.feed(polls(0, 9000, "d"))
    live.save()
    live.crash()
    assert [live.wait(60), live.wait(60)] == [30, None]


@pytest.fixture
def routed():
    live = Live()
    live.feed([route("a", "bc", "b"), route("b", "ac"), route("c", "ab"), *polls(0, 9000)])
    live.wait(10)
    return live


@pytest.mark.parametrize(
    "changes", [[route("a", "bc", "c", 9010)], [route("b", "a", None, 9010), route("c", "a", None, 9010)]]
)
def test_a_new_next_hop_or_a_lost_link_sends_the_round_again_in_a_second(routed, changes):
    assert [routed.send(changes), routed.wait(1), routed.wait(100)] == [None, 30, None]


def test_a_reroute_outlasts_a_restart(routed):
    routed.mesh.add(*batches([route("a", "bc", "c", 9010)]))
    routed.save()
    routed.crash()
    assert [routed.wait(0), routed.wait(1)] == [None, 30]


def test_jittering_qualities_send_nothing_again(routed):
    for at in range(1, 9):
        routed.send([route("a", [{"node_id": peer, "quality": at / 10} for peer in "bc"], "b", 9010 + at)])
        routed.wait(5)
    assert routed.origins == [30]


def test_flapping_routes_cost_a_few_rounds_in_a_window(routed):
    for at in range(280):
        routed.send([route("a", "bc", "cb"[at % 2], 9010 + at)])
        routed.wait(1)
    assert 4 <= len(routed.origins) <= 9


@pytest.mark.parametrize("count", [5, 11])
def test_many_routers_that_die_at_once_cost_no_origin_its_round(count):
    _, rounds = run(mesh_of(20 - count, **{f"dead-{at}": {"until_s": 600} for at in range(count)}), windows=5)
    assert rounds == [(1, 0), (2, 0), (3, 30), (4, 0), (5, 0)]


def test_routers_that_always_come_after_the_grace_are_not_waited_for():
    _, rounds = run(mesh_of(15, **{f"slow-{at}": {"ahead_s": -130} for at in range(5)}), every_s=60)
    assert rounds[1:] == [(origin, 1.1) for origin in range(2, 9)]


def test_most_clocks_being_fast_sends_no_round_early():
    _, rounds = run(mesh_of(2, **{f"fast-{at}": {"ahead_s": 300} for at in range(18)}))
    assert rounds == ON_TIME
