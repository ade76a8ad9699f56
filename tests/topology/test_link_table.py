import random

import pytest

from tests.support.graphs import links_of, next_hops_of
from tests.topology.reporting import DAY_S, T0, antenna, build, channel, decoded, route, via
from topology import route_log
from topology import table as table_module
from topology.journal import Journal
from topology.links import GATEWAY, NO_ROUTE
from topology.netjson import whole_graph
from topology.table import LinkTable

HISTORY_MS = 14 * DAY_S * 1000


def changes_of(table, router="a"):
    """Each change of next hop: seconds from T0, and a name or a code."""
    links = table.snapshot()
    log = links.route_log[links.routers[links.route_log.router] == router]
    hops = [links.routers[hop] if hop >= 0 else hop for hop in log.next_hop]
    return list(zip((log.time_ms // 1000 - T0).tolist(), hops, strict=True))


def everything(table):
    links = table.snapshot()
    return whole_graph("m", table), links.faces, {name: changes_of(table, name) for name in links.routers}


def tidy(table, day, gone=(), active=()):
    table.tidy((T0 + day * DAY_S) * 1000, HISTORY_MS, gone, active)


@pytest.mark.parametrize(
    ("records", "is_up"),
    [
        ([channel()], True),
        ([channel(), route("a", "")], False),
        ([route("a", "b"), route("b", "", 899)], True),
        ([route("a", "b"), route("b", "", 900)], False),
        ([route("a", "", 600), route("a", "b", 300)], False),
        ([route("a", "b"), via("a", "b", 3_000)], True),
        ([channel(), via("a", "b")], True),
        ([antenna("a", peer="b", gain_dbi=3)], False),
        ([route("a", "a")], False),
    ],
)
def test_a_link_is_up_while_a_current_list_names_it(records, is_up):
    assert bool(links_of(build(*records))) == is_up


def test_a_lost_position_does_not_replace_a_good_one():
    table = build(antenna("b", latitude=48, longitude=9), antenna("b", 60, latitude=0, longitude=0))
    assert table.snapshot().position.tolist() == [[48, 9]]
    assert table.repairs == {"unusable_position": 1}


def test_each_field_keeps_its_newest_value():
    table = build(antenna("a", 60, name="New"), antenna("a", name="Old", interface="wan", faces="clients"))
    links = build(antenna("a", 30, interface="wan", faces="Uplink"), table=table).snapshot()
    assert (links.label.tolist(), links.faces) == (["New"], {("a", "wan"): "uplink"})


def test_a_snapshot_stays_as_it_was():
    table = build(route("b", "c", quality=1), via("b", "c"))
    before = table.snapshot()
    assert table.snapshot() is before
    build(route("b", "a", 60, quality=0.5), via("b", "a", 60), table=table).snapshot()
    assert before.routers[before.ends].tolist() == [["b"], ["c"]]
    assert (before.quality.tolist(), before.next_hop.tolist()) == ([1], [1, NO_ROUTE])


@pytest.mark.parametrize(
    ("routes", "next_hop"),
    [
        ({"10.0.0.0/8": "b", "::/0": "c", "0.0.0.0/0": "d"}, "d"),
        ({"x": "b", "y": "b"}, "b"),
        ({"x": "b", "y": "c", "z": "b"}, NO_ROUTE),
        ({}, GATEWAY),
        ({"default": "192.0.2.1", "x": "b"}, GATEWAY),
        ({"default": "a"}, GATEWAY),
        (None, NO_ROUTE),
    ],
)
def test_the_next_hop_is_that_of_the_default_route_or_the_only_one(routes, next_hop):
    listed = None if routes is None else [{"destination": to, "next_hop": hop} for to, hop in routes.items()]
    table = build(via("b", "c"), route("a", "bcd", routes=listed), via("c", "d"))
    assert next_hops_of(table) == {"a": next_hop, "b": "c", "c": "d", "d": NO_ROUTE}


def test_a_route_through_a_former_neighbour_stays_in_the_log():
    table = build(route("a", "b"), via("a", "b"), route("a", "c", 60), via("a", "c", 60))
    assert changes_of(table) == [(0, "b"), (60, "c")]


def test_a_late_report_splits_a_run_of_repeats():
    table = build(route("a", "bc"), *(via("a", "b", at_s) for at_s in range(0, 600, 60)))
    assert changes_of(table) == [(0, "b")]
    assert changes_of(build(via("a", "c", 90), table=table)) == [(0, "b"), (90, "c"), (120, "b")]


def test_a_large_log_keeps_changes_and_recent_repeats_only(monkeypatch):
    monkeypatch.setattr(route_log, "ROOM_FOR_REPEATS", 10)
    table = build(route("a", "bc"))
    for hour in (2, 0, 1, 3, 0):
        build(*(via("a", "bc"[hour == 1], 3600 * hour + at_s) for at_s in range(0, 3600, 60)), table=table)
    build(via("a", "c", 14_130), via("a", "c", 90), table=table)
    assert changes_of(table) == [(0, "b"), (3_600, "c"), (7_200, "b"), (14_130, "c"), (14_160, "b")]
    assert len(table.facts["log"]) < 30


def test_a_router_that_flaps_loses_only_its_own_oldest_changes(monkeypatch):
    monkeypatch.setattr(route_log, "ROOM_FOR_REPEATS", 10)
    monkeypatch.setattr(route_log, "MAX_ROUTE_CHANGES", 40)
    flaps = (via("a", "bc"[minute % 2], 60 * minute) for minute in range(100))
    table = build(route("a", "bc"), via("b", "c"), via("b", "a", 60), *flaps)
    assert changes_of(table) == [(60 * minute, "bc"[minute % 2]) for minute in range(80, 100)]
    assert changes_of(table, "b") == [(0, "c"), (60, "a")]


def test_the_log_keeps_the_route_that_held_when_the_history_began():
    table = build(route("a", "bc"), *(via("a", hop, day * DAY_S) for day, hop in enumerate("bcbc")))
    tidy(table, 16.5, active="a")
    assert changes_of(table) == [(2 * DAY_S, "b"), (3 * DAY_S, "c")]


def story(rng):
    for _ in range(40):
        (a, b, c), at_s = rng.sample("abcdefg", 3), rng.randrange(6) * 400
        yield antenna(
            a, at_s, gain_dbi=rng.randrange(9), latitude=48 + rng.random() / 99, longitude=9, name=c
        )
        yield antenna(a, at_s, interface=f"eth-{c}", faces=rng.choice(["mesh", "uplink"]))
        medium, signal_dbm = rng.choice([None, "vpn", "radio"]), rng.choice([None, -60, -80])
        yield channel(a, b, at_s, signal_dbm=signal_dbm, medium=medium, interface=f"eth-{c}")
        yield route(a, rng.sample("abcdefghi", 2), at_s, rng.random())
        yield via(a, rng.choice("abchiz"), at_s)


@pytest.mark.parametrize("seed", range(8))
def test_order_repeats_batching_and_restarts_leave_no_trace(seed):
    rng = random.Random(seed)
    records = list(story(rng))
    shuffled, journal, blocks = rng.sample(records * 2, 2 * len(records)), Journal(LinkTable()), {}
    for start in range(0, len(shuffled), 9):
        build(*shuffled[start : start + 9], table=journal.table).snapshot()
        blocks = {name: block for name, block in (blocks | journal.changes()).items() if block}
        if rng.random() < 0.2:
            journal = Journal(LinkTable())
            journal.restore(blocks)
    assert everything(journal.table) == everything(build(*records))


@pytest.mark.parametrize("seed", range(8))
def test_links_and_routes_are_what_the_newest_records_say(seed):
    rng, lists, hops, table = random.Random(seed), {}, {name: [] for name in "abcdef"}, LinkTable()
    build(*(antenna(name) for name in hops), table=table)
    for at_s in range(0, 6_000, 150):
        name, *neighbors = rng.sample("abcdef", 3)
        lists[name] = at_s, dict.fromkeys(neighbors, quality := rng.random())
        if [hop for _, hop in hops[name][-1:]] != neighbors[:1]:
            hops[name].append((at_s, neighbors[0]))
        build(route(name, neighbors, at_s, quality), via(name, neighbors[0], at_s), table=table)
        expected = {}
        for near, (listed_s, qualities) in lists.items():
            for far, quality in qualities.items():
                if lists.get(far, [0])[0] - listed_s < 900:
                    pair = min(near, far), max(near, far)
                    expected[pair] = min(quality, expected.get(pair, 1))
        assert {pair: link.quality for pair, link in links_of(table).items()} == expected
    assert {name: changes_of(table, name) for name in hops} == hops


def test_a_save_holds_only_what_changed_and_saves_do_not_pile_up():
    ring = [(f"r{at}", f"r{(at + 1) % 500}") for at in range(500)]
    journal = Journal(table := build(*(channel(*ends, signal_dbm=-60) for ends in ring)))
    blocks = journal.changes()
    whole = len(blocks["links/0"])
    build(channel(*ring[0], signal_dbm=-60), table=table)
    assert journal.changes() == {}
    build(channel(*ring[0], 1, signal_dbm=-70), table=table)
    blocks |= (small := journal.changes())
    assert sum(map(len, small.values())) < whole / 50
    for minute in range(1, 12):
        build(*(channel(*ends, 60 * minute, signal_dbm=-60) for ends in ring), table=table)
        blocks |= journal.changes()
        assert sum(len(block or b"") for block in blocks.values()) < 3.5 * whole


def test_a_forgotten_router_stays_forgotten_after_a_restart():
    journal = Journal(
        table := build(route("a", "bc"), via("a", "c"), channel("c", "b"), antenna("c", name="C"))
    )
    blocks = journal.changes()
    tidy(table, 1, gone=["c"])
    restored = Journal(LinkTable())
    restored.restore({name: block for name, block in (blocks | journal.changes()).items() if block})
    for each in (table, restored.table):
        assert (list(links_of(each)), next_hops_of(each)) == ([("a", "b")], {"a": NO_ROUTE, "b": NO_ROUTE})


def test_a_router_without_traffic_is_forgotten_after_a_history_of_silence_whatever_its_records_dates():
    table = build(antenna("switch", -900 * DAY_S), antenna("busy", -900 * DAY_S))
    tidy(table, 0)
    tidy(table, 10)
    build(antenna("late", -900 * DAY_S), table=table)
    tidy(table, 15, active=["busy"])
    assert table.snapshot().routers.tolist() == ["busy", "late"]


@pytest.mark.parametrize(
    ("limit", "value", "extra"),
    [
        ("MAX_LINKS", 3, [channel("b", "c"), channel("a", "d")]),
        ("MAX_ROUTERS", 4, [antenna("d"), route("a", "bce")]),
        ("MAX_NAMES", 5, [antenna("a", name="A"), via("a", "elsewhere")]),
        ("MAX_INTERFACES", 1, [antenna("a", interface=port, faces="mesh") for port in "bc"]),
    ],
)
def test_only_the_records_past_a_limit_are_refused(monkeypatch, limit, value, extra):
    monkeypatch.setattr(table_module, limit, value)
    table = build(route("a", "bc"))
    records = decoded([*extra, channel("a", "b", capacity_bps=5), extra[0]])
    for _ in range(2):
        assert table.apply(records[records.position.argsort()]).position.tolist() == [1]
    assert links_of(table)["a", "b"].capacity_bps == 5


def test_records_are_cut_by_time():
    records = decoded([via("a", "b", 120), channel(at_s=60), antenna("a", 180), antenna("a")])
    assert records.between(T0 * 1000, (T0 + 120) * 1000).position.tolist() == [1, 0]
    assert not records.between(0, 1)


def test_a_large_shuffled_file_gives_every_change_of_route(monkeypatch):
    monkeypatch.setattr(table_module, "SLICE_RECORDS", 50)
    monkeypatch.setattr(table_module, "MAX_ROUTERS", 10)
    monkeypatch.setattr(route_log, "ROOM_FOR_REPEATS", 10)
    reports = [via("a", "bc"[minute % 50 == 7], 60 * minute) for minute in range(300)]
    table = build(route("a", "bc"), *random.Random(1).sample(reports, len(reports)))
    episodes = [(60 * (minute + at), hop) for minute in range(7, 300, 50) for at, hop in enumerate("cb")]
    assert changes_of(table) == [(0, "b"), *episodes]
