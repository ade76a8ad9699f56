import json
from pathlib import Path

import jsonschema
import pytest

from examples.evaluate_allocator import Reactive
from schemas.outputs import AlertEvent
from schemas.times import iso
from tests.rounds.rig import M, Rig, channel, route
from tests.series.driver import T0

RAISED, FELL = "overload_expected", "load_fell"


@pytest.fixture
def rig():
    return Rig(channel("a", "b", 100 * M))


def carry(rig, *percents):
    for percent in percents:
        rig.round(a=percent * M, b=percent * M)
    return rig.alerts("a")


def test_alert_speaks_in_the_links_own_figures(rig):
    assert carry(rig, 70) == []
    assert carry(rig, 95) == [RAISED]
    expected = {"state": "raised", "node_id": "a", "peer": "b", "load": 0.95, "expected_at": iso(T0 + 600)}
    expected |= {"forecast_bps": 95 * M, "capacity_bps": 100 * M, "direction": "both"}
    assert expected.items() <= rig.topics["alerts"][0].items()
    assert expected.items() <= rig.topics["alerts.all"][0].items()
    assert "95.0 Mbit/s of its 100.0 Mbit/s" in rig.topics["alerts.all"][0]["message"]


def test_alert_on_a_steady_link_does_not_say_that_there_is_no_risk():
    rig = Rig(channel("a", "b", 100 * M), model=Reactive())
    carry(rig, 91)
    assert rig.topics["alerts.all"][0]["message"].endswith("100.0 Mbit/s. It is nearly full, but steady.")


def test_likely_overload_is_raised_although_the_median_fits(rig):
    assert carry(rig, 85) == [RAISED]


def test_alert_on_a_cable_names_the_full_direction():
    rig = Rig(channel("a", "b", 100 * M, medium="cable"), route("a", "b", "b"), route("b", "a"))
    rig.round(a=(60 * M, 40 * M), b=(500 * M, 300 * M))
    assert rig.alerts() == []
    rig.round(a=(96 * M, 10 * M), b=(500 * M, 300 * M))
    (event,) = rig.topics["alerts.all"]
    assert (event["direction"], event["forecast_bps"]) == ("reverse", 96 * M)
    assert "from b to a" in event["message"]
    assert {each["node_id"]: each["direction"] for each in rig.topics["alerts"]} == {
        "a": "reverse",
        "b": "forward",
    }


def test_alert_on_a_cable_says_so_when_the_directions_are_unknown():
    rig = Rig(channel("a", "b", 100 * M, medium="cable"))
    rig.round(a=150 * M, b=150 * M)
    assert (
        "150.0 Mbit/s in all, with room for 100.0 Mbit/s each way" in rig.topics["alerts.all"][0]["message"]
    )


def test_router_stays_raised_while_any_of_its_links_is():
    links = [channel("hub", leaf, 100 * M) for leaf in "ab"]
    rig = Rig(*links, route("hub", "ab"), route("a", ["hub"], "hub"), route("b", ["hub"], "hub"))
    for a, b in [(99, 95), *[(10, 95)] * 4, *[(10, 10)] * 4]:
        rig.round(a=a * M, b=b * M, hub=900 * M)
    told = [(each["state"], each.get("peer")) for each in rig.topics["alerts"] if each["node_id"] == "hub"]
    assert told == [("raised", "a"), ("raised", "b"), ("cleared", None)]


def test_load_that_hovers_at_the_threshold_raises_once(rig):
    assert carry(rig, *[81, 78, 77] * 4) == [RAISED]


def test_alert_outlasts_the_chance_that_raised_it_and_then_clears(rig):
    assert carry(rig, 95, 78) == [RAISED]
    assert carry(rig, 10) == [RAISED, FELL]
    assert carry(rig, 78) == [RAISED, FELL]


def test_restart_neither_repeats_an_alert_nor_leaves_it_hanging(rig):
    for percent in (95, 95, 10, 10, 10):
        carry(rig, percent)
        rig.restart()
    assert rig.alerts("a") == [RAISED, FELL]


def test_alert_clears_when_its_router_goes_offline(rig):
    carry(rig, 95)
    for _ in range(13):
        rig.round(b=M)
    assert rig.alerts("a")[0] == RAISED
    assert rig.topics["alerts"][-1]["state"] == "cleared"
    assert [each.kind for each in rig.status.latest["default"].alerts] == []


def test_alert_clears_when_its_link_goes_down(rig):
    carry(rig, 95)
    rig.add([route("a", [], at_s=300), route("b", [], at_s=300)])
    assert carry(rig, 95) == [RAISED, "capacity_unknown"]
    assert rig.events("overload") == [("a", "raised"), ("a", "link_down")]


@pytest.mark.parametrize(
    ("graph", "source"),
    [(channel("a", "b"), "default"), (route("a", [{"node_id": "b", "quality": 0.9}]), "quality")],
)
def test_guessed_capacity_never_raises(graph, source):
    rig = Rig(graph)
    found = rig.round(a=90_000 * M, b=90_000 * M)["a"]
    assert (found["capacity_source"], found["overload_probability"][0]) == (source, 1)
    assert rig.alerts() == []


def test_guessed_link_does_not_hide_a_known_one_that_fills():
    rig = Rig(channel("hub", "guessed"), channel("hub", "known", 100 * M))
    rig.round(hub=9_095 * M, guessed=9_000 * M, known=95 * M)
    raised = {each["node_id"]: each["peer"] for each in rig.topics["alerts"]}
    assert raised == {"hub": "known", "known": "hub"}


@pytest.mark.parametrize(
    "rates",
    [{"a": 500 * M, "b": 0}, {"a": 500 * M, "b": M}, {"a": {"mesh0": 0, "wan": 500 * M}, "b": 500 * M}],
)
def test_traffic_that_is_not_on_the_link_raises_nothing(rig, rates):
    assert max(rig.round(**rates)["a"]["overload_probability"]) < 0.01
    assert rig.alerts() == []


def test_neighbour_going_offline_does_not_put_the_uplink_traffic_on_its_link(rig):
    rig.round(a=500 * M, b=M)
    for _ in range(14):
        found = rig.round(a=500 * M)
    assert found["b"]["status"] == "offline"
    assert rig.alerts() == []


def chain(routes):
    """gateway - relay - leaf - twig, and gateway - other"""
    hops = {"relay": "gateway", "leaf": "relay", "twig": "leaf", "other": "gateway"}
    graph = [channel(*pair, 100 * M) for pair in hops.items()]
    for name in ["gateway", *hops] if routes else ():
        graph.append(
            route(name, [a if b == name else b for a, b in hops.items() if name in (a, b)], hops.get(name))
        )
    return Rig(*graph)


def report(rig, rounds, silent=(), **rates):
    for _ in range(rounds):
        names = {"gateway", "relay", "leaf", "twig", "other"} - set(silent)
        rig.round(**dict.fromkeys(sorted(names), M) | rates)
        rig.restart()


@pytest.mark.parametrize("routes", [True, False])
def test_routers_behind_a_dead_one_are_reported_under_it(routes):
    rig = chain(routes)
    report(rig, 4)
    report(rig, 15, silent=["relay", "leaf", "twig"])
    (event,) = rig.topics["alerts.all"]
    assert (event["node_id"], event["behind"], event["since"]) == ("relay", ["leaf", "twig"], iso(T0 + 900))
    silent = rig.status.latest["default"].silent
    assert {name: each.behind for name, each in silent.items()} == {
        "relay": None,
        "leaf": "relay",
        "twig": "relay",
    }
    report(rig, 3, silent=["twig"])
    assert rig.events("silent") == [("relay", "raised"), ("relay", "reporting"), ("twig", "raised")]
    assert rig.topics["alerts"] == []


def test_routers_that_stay_away_after_everyone_was_silent_are_reported_under_the_nearest():
    rig = chain(routes=False)
    report(rig, 4)
    report(rig, 5, silent=["gateway", "relay", "leaf", "twig", "other"])
    report(rig, 3, silent=["relay", "leaf", "twig"])
    assert rig.events("silent") == [(None, "raised"), (None, "reporting"), ("relay", "raised")]


def test_router_that_died_first_keeps_its_own_alert():
    rig = chain(routes=True)
    report(rig, 4)
    report(rig, 5, silent=["twig"])
    report(rig, 5, silent=["twig", "leaf"])
    assert rig.events("silent") == [("twig", "raised"), ("leaf", "raised")]


def test_missed_poll_an_id_seen_once_and_a_rarely_polled_router_are_no_silence():
    rig = Rig()
    for window in range(30):
        rig.round(
            a=M,
            b=M,
            **{"rare": M} if window % 4 == 0 else {},
            **{"lossy": M} if window % 5 else {"once": M} if window == 0 else {},
        )
    assert [event for event in rig.events("silent") if event[0] != "rare"] == []
    assert rig.events("silent").count(("rare", "raised")) <= 1


def test_silence_of_everyone_is_one_alert():
    rig = Rig()
    report(rig, 4)
    for _ in range(15):
        rig.round()
    report(rig, 2)
    assert rig.events("silent") == [(None, "raised"), (None, "reporting")]


@pytest.mark.parametrize("odd_bps", [0, 30 * M])
def test_traffic_that_stays_far_from_its_forecast_is_reported_until_it_returns(odd_bps):
    rig = Rig()
    report(rig, 25)
    report(rig, 5, leaf=odd_bps)
    assert rig.events("unusual") == []
    report(rig, 5, leaf=odd_bps)
    (event,) = rig.topics["alerts.all"]
    assert (event["observed_bps"], event["forecast_bps"], event["since"]) == (odd_bps, M, iso(T0 + 25 * 300))
    report(rig, 3)
    assert rig.events("unusual") == [("leaf", "raised"), ("leaf", "usual")]


def test_missed_poll_does_not_hide_unusual_traffic():
    rig = Rig()
    for bps in [M] * 25 + [9 * M] * 3 + [None] + [9 * M] * 3:
        rig.round(b=M, **{"a": bps} if bps else {})
    assert rig.events("unusual") == [("a", "raised")]


def test_level_that_a_router_often_has_is_not_unusual():
    rig = Rig()
    for bps in (0, 0, M, M, 0):
        for _ in range(10):
            rig.round(a=bps)
    assert rig.events("unusual") == []


def test_relay_that_takes_over_a_routers_traffic_is_not_unusual():
    links = [channel(*pair, 1000 * M) for pair in [("g", "a"), ("g", "b"), ("a", "leaf"), ("b", "leaf")]]
    rig = Rig(
        *links,
        route("g", "ab"),
        *(route(name, ["g", "leaf"], "g") for name in "ab"),
        route("leaf", "ab", "a"),
    )
    for _ in range(25):
        rig.round(g=500 * M, a=101 * M, b=M, leaf=50 * M)
    rig.add([route("leaf", "ab", "b", at_s=25 * 300)])
    for _ in range(8):
        rig.round(g=500 * M, a=M, b=101 * M, leaf=50 * M)
    assert rig.events("unusual") == []


def test_records_fit_their_schemas_and_the_released_one(rig):
    carry(rig, *[95] * 25, *[1] * 8, 95)
    rig.add([route("a", [], at_s=300), route("b", [], at_s=300)])
    for _ in range(4):
        rig.round(b=M)
    assert {each["kind"] for each in rig.topics["alerts.all"]} == {"overload", "silent", "unusual"}
    for record in rig.topics["alerts.all"]:
        assert AlertEvent.model_validate(record).model_dump(by_alias=True).keys() >= record.keys()
    released = json.loads((Path(__file__).parents[1] / "released" / "alerts.schema.json").read_text())
    assert rig.alerts("a") == [RAISED, FELL, RAISED, "capacity_unknown"]
    for record in rig.topics["alerts"]:
        jsonschema.validate(record, released)
