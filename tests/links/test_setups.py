"""Set-ups that operators have, each with loads that are known."""

import json

import numpy as np
import pytest

from schemas.outputs import MAX_LISTED_LINKS, LinkPrediction, Prediction
from streams.errors import MeshcastError
from streams.rounds.round import encode
from tests.links.field import M, by_pair, channel, mbps, round_of, route, steady

# leaf routes through a, and b has a spare way through a.
DIAMOND = [
    *(one for pair in ("a gw", "b gw", "a leaf") for one in channel(*pair.split(), 100 * M)),
    *channel("a", "b", 20 * M),
    route("gw", ["a", "b"]),
    route("a", ["gw", "b", "leaf"], "gw"),
    route("b", ["gw", "a"], "gw"),
    route("leaf", ["a"], "a"),
]
USERS = [*steady("leaf", 8, 2), *steady("a", 22, 13), *steady("b", 24, 6), *steady("gw", 55, 55)]


def routers(forecast):
    return {
        each["node_id"]: Prediction.model_validate_json(encode(each)) for each in forecast.router_records(0)
    }


def test_links_carry_the_routers_behind_them_and_a_spare_one_nothing():
    forecast = round_of(DIAMOND, USERS)
    assert mbps(forecast) == {"a-b": 0, "a-gw": 25, "a-leaf": 10, "b-gw": 30}
    assert mbps(forecast, "reverse")["a-gw"] == 20
    records = [LinkPrediction.model_validate_json(encode(each)) for each in forecast.link_records(0)]
    assert {each.basis for each in records} == {"routed"}
    assert records[0].overload_chance == 0


def test_routing_update_changes_the_forecast_before_any_traffic_shows_it():
    forecast = round_of(DIAMOND, USERS, route("b", ["gw", "a"], "a", at_s=6 * 300))
    assert mbps(forecast) == {"a-b": 30, "a-gw": 55, "a-leaf": 10, "b-gw": 0}
    assert routers(forecast)["a"].total.p50[0] == 35 * M + 2 * 30 * M


def test_route_that_changes_inside_a_window_is_not_counted_twice():
    before = [each for each in USERS if each["node_id"] != "a"] + steady("a", 22, 13, range(5))
    # For half of the last window, a also took in and sent on b's 30.
    forecast = round_of(
        DIAMOND, before, steady("a", 37, 28, [5]), route("b", ["gw", "a"], "a", 5 * 300 + 170)
    )
    assert mbps(forecast)["a-gw"] == 55


def test_failed_link_sends_its_routers_the_cheapest_way():
    after = round_of(DIAMOND, USERS).what_if(fail_links=[("gw", "b")])
    assert mbps(after) == {"a-b": 30, "a-gw": 55, "a-leaf": 10}
    assert by_pair(after)["a-b"]["overload_chance"] > 0.95
    assert (routers(after)["a"].total.p50[0], after.cut_off) == (95 * M, [])


def test_failed_router_cuts_off_those_with_no_other_way():
    after = round_of(DIAMOND, USERS).what_if(fail_routers=["a"])
    assert (mbps(after), after.cut_off) == ({"b-gw": 30}, ["leaf"])
    assert routers(after)["a"].status == "offline"
    assert routers(after)["leaf"].total.p99[0] == 0


def test_router_turns_round_when_the_only_way_out_is_through_it():
    ring = [
        route("gw", "ac"),
        route("a", ["gw", "b"], "gw"),
        route("b", "ac", "a"),
        route("c", ["b", "gw"], "gw"),
    ]
    traffic = steady("a", 11), steady("b", 5), steady("c", 2)
    assert mbps(round_of(ring, *traffic).what_if([("a", "gw")])) == {"a-b": 1, "b-c": 6, "c-gw": 8}


def test_what_if_leaves_the_round_as_it_was_and_can_be_taken_further():
    forecast = round_of(DIAMOND, USERS)
    back = forecast.what_if(routes={"b": "a"}).what_if(routes={"b": "gw"})
    assert mbps(back) == mbps(forecast) == {"a-b": 0, "a-gw": 25, "a-leaf": 10, "b-gw": 30}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"fail_routers": ["nobody"]}, "'nobody'"),
        ({"fail_links": [("leaf", "gw")]}, "no link between 'leaf' and 'gw'"),
        ({"fail_links": ("a", "b")}, "pair of routers"),
        ({"routes": {"a": "leaf"}}, "loop"),
        ({"routes": {"b": "a"}, "fail_routers": ["a"]}, "link that fails"),
    ],
)
def test_impossible_what_if_names_its_cause(change, cause):
    with pytest.raises(MeshcastError, match=cause):
        round_of(DIAMOND, USERS).what_if(**change)


def test_dead_routers_traffic_leaves_the_links_once_its_neighbours_drop_it():
    traffic = [each for each in USERS if each["node_id"] in ("b", "gw")]
    traffic += (
        steady("leaf", 8, 2, range(3)) + steady("a", 22, 13, range(3)) + steady("a", 12, 3, range(3, 6))
    )
    forecast = round_of(DIAMOND, traffic, route("a", ["gw", "b"], "gw", at_s=1_000))
    assert mbps(forecast) == {"a-b": 0, "a-gw": 15, "b-gw": 30}


def test_relay_that_reports_nothing_still_carries_those_behind_it():
    found = by_pair(round_of(DIAMOND, [each for each in USERS if each["node_id"] != "a"]))
    assert (found["a-leaf"]["basis"], found["a-gw"]["basis"]) == ("routed", "estimated")
    assert found["a-gw"]["total"]["p50"][0] == 10 * M
    assert found["a-gw"]["total"]["p99"][0] > found["a-leaf"]["total"]["p99"][0]


def test_link_of_which_nothing_is_known_gets_no_numbers():
    found = by_pair(round_of(channel("x", "y", M), steady("a", 1)))["x-y"]
    assert (
        not {"total", "utilisation", "overload_chance"}
        & LinkPrediction.model_validate(found).model_fields_set
    )


def test_reported_loop_is_broken_by_the_cheapest_ways():
    loop = [route("gw", "a"), route("a", ["gw", "b"], "b"), route("b", "a", "a")]
    found = mbps(round_of(loop, steady("a", 12), steady("b", 5)))
    assert found.keys() == {"a-b", "a-gw"}
    assert found["a-gw"] >= 6


def test_traffic_between_routers_shows_in_the_links_own_counters():
    sideways = steady("a", 7, 1, interface="mesh0", peer="b")
    found = by_pair(round_of(DIAMOND, USERS, sideways))["a-b"]
    assert (found["basis"], found["reverse"]["p50"][0], found["forward"]["p50"][0]) == ("measured", 7 * M, M)


def test_port_that_the_inventory_gives_to_a_link_measures_it():
    link = channel("a", "switch", 50 * M, medium="cable", interface="ether2")[0]
    found = by_pair(
        round_of(link, steady("a", 48, 3, interface="ether2"), steady("a", 1, 2, interface="wlan1"))
    )
    assert found["a-switch"]["basis"] == "measured"
    assert found["a-switch"]["utilisation"]["p50"][0] == pytest.approx(0.96)


def test_cable_is_as_full_as_its_fuller_direction():
    traffic = steady("site", 60, 40, interface="mesh0"), steady("gw", 400, 400)
    found = by_pair(round_of(channel("gw", "site", 100 * M, medium="cable"), *traffic))["gw-site"]
    assert (found["total"]["p50"][0], found["utilisation"]["p50"][0]) == (100 * M, pytest.approx(0.6))


@pytest.mark.parametrize(
    ("capacity", "utilisation"), [({"phy_rate_bps": 100 * M}, 1.25), ({"capacity_bps": 60 * M}, 25 / 60)]
)
def test_stations_share_their_radios_time_unless_capacity_is_configured(capacity, utilisation):
    links = [
        one for name in "abc" for one in channel("hub", name, medium="radio", interface="wlan0", **capacity)
    ]
    traffic = [one for name in "abc" for one in steady(name, 20, 5)]
    found = round_of(links, traffic, steady("hub", 15, 60)).links
    np.testing.assert_allclose(found.utilisation[:, 1, 0], utilisation, atol=1e-3)


def test_guessed_routes_widen_the_intervals_and_leave_a_spare_link_unalarming():
    blind = [each for each in DIAMOND if each["kind"] == "channel"]
    guessed, known = by_pair(round_of(blind, USERS)), by_pair(round_of(DIAMOND, USERS))
    assert (guessed["b-gw"]["basis"], guessed["b-gw"]["total"]["p50"][0]) == ("estimated", 30 * M)
    assert guessed["b-gw"]["total"]["p10"][0] < known["b-gw"]["total"]["p10"][0]
    assert guessed["a-b"]["total"]["p50"][0] == 0 < guessed["a-b"]["total"]["p90"][0]
    assert guessed["a-b"]["overload_chance"] < 0.05


def test_operator_can_say_which_ports_carry_links():
    ports = steady("a", 10, interface="wlan1") + steady("a", 90, interface="wlan0")
    graph = route("a", ["gw"], "gw"), route("gw", ["a"])
    assert mbps(round_of(*graph, ports, mesh_interfaces="wlan1")) == {"a-gw": 10}


def test_routers_capacity_is_the_total_at_which_its_tightest_link_is_full():
    found = routers(round_of(DIAMOND, USERS))
    assert [(link.peer, link.uplink) for link in found["a"].links] == [
        ("gw", True),
        ("leaf", False),
        ("b", False),
    ]
    assert found["a"].links[0].share == pytest.approx(25 / 35, abs=1e-5)
    assert (found["a"].capacity_bps, found["a"].capacity_basis) == (pytest.approx(4 * 35 * M), "routes")
    assert found["a"].headroom_bps[0] == pytest.approx((4 - 1.2) * 35 * M)


def test_router_without_links_has_no_capacity():
    (record,) = round_of(steady("a", 1)).router_records(0)
    assert not {"capacity_bps", "headroom_bps", "links"} & json.loads(encode(record)).keys()


def test_hub_lists_only_its_tightest_links():
    leaves = [f"leaf{number}" for number in range(MAX_LISTED_LINKS + 5)]
    records = [channel("hub", leaf, 100 * M) + steady(leaf, at + 1) for at, leaf in enumerate(leaves)]
    found = routers(round_of(*records, steady("hub", 9_000)))["hub"]
    assert [link.peer for link in found.links] == leaves[::-1][:MAX_LISTED_LINKS]


def test_bytes_counted_coming_and_going_cross_the_link_once():
    assert mbps(round_of(channel("a", "b", 20 * M), steady("a", 5, 5), steady("b", 100))) == {"a-b": 5}


def test_router_takes_its_chance_of_overload_from_its_tightest_link():
    found = routers(round_of(channel("a", "b", 12 * M), steady("a", 10), steady("b", 10)))["a"]
    # The forecast's p90 is 12 Mbit/s.
    assert found.headroom_bps == pytest.approx([0] * 12, abs=10)
    assert found.overload_probability == pytest.approx([0.1] * 12)


def test_records_that_are_made_as_text_encode_to_the_same_bytes():
    forecast = round_of(DIAMOND, USERS, channel("x", "y", M))
    for records in (forecast.router_records, forecast.link_records):
        assert list(map(encode, records(0, as_text=True))) == list(map(encode, records(0))) != []
