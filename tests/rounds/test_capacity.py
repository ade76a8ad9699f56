import numpy as np
import pytest

from schemas.outputs import MAX_LISTED_LINKS, Prediction
from streams.rounds.outlook import exceedance
from tests.rounds.rig import M, Rig, channel, route

CHAIN = [channel("leaf", "relay", 20 * M), channel("relay", "gateway", 100 * M)]
CHAIN_ROUTES = [
    route("leaf", ["relay"], "relay"),
    route("relay", ["leaf", "gateway"], "gateway"),
    route("gateway", ["relay"]),
]


def link_bps(prediction):
    return {link["peer"]: link["share"] * prediction["total"]["p50"][0] for link in prediction["links"]}


def test_lone_link_gives_capacity_headroom_and_overload():
    found = Rig(channel("a", "b", 12 * M)).round(a=10 * M, b=10 * M)["a"]
    assert (found["capacity_bps"], found["capacity_source"]) == (pytest.approx(12 * M), "configured")
    # The forecast's p90 is 12 Mbit/s.
    assert found["headroom_bps"] == pytest.approx([0] * 12, abs=10)
    assert found["overload_probability"] == pytest.approx([0.1] * 12)


def test_router_without_links_has_no_capacity():
    assert not {"capacity_bps", "headroom_bps", "links"} & Rig().round(a=M)["a"].keys()


def test_routes_apportion_each_total_to_its_links():
    found = Rig(*CHAIN, *CHAIN_ROUTES).round(leaf=10 * M, relay=35 * M, gateway=500 * M)
    assert link_bps(found["relay"]) == pytest.approx({"leaf": 10 * M, "gateway": 25 * M}, rel=1e-4)
    assert [link["uplink"] for link in found["relay"]["links"]] == [False, True]
    assert found["relay"]["capacity_basis"] == "routes"
    # The leaf's link is half full, and the gateway's, whatever its uplink adds, a quarter.
    assert found["relay"]["capacity_bps"] == pytest.approx(2 * 35 * M)
    assert found["gateway"]["capacity_bps"] == pytest.approx(4 * 500 * M)


def test_reroute_moves_the_load():
    links = [channel("a", "g1", 50 * M), channel("a", "g2", 20 * M)]
    rig = Rig(*links, route("a", ["g1", "g2"], "g1"), route("g1", ["a"]), route("g2", ["a"]))
    assert rig.round(a=10 * M, g1=90 * M, g2=90 * M)["a"]["capacity_bps"] == pytest.approx(50 * M)
    rig.add([route("a", ["g1", "g2"], "g2", at_s=300)])
    found = rig.round(a=10 * M, g1=90 * M, g2=90 * M)["a"]
    assert (found["capacity_bps"], link_bps(found)) == (
        pytest.approx(20 * M),
        pytest.approx({"g2": 10 * M, "g1": 0}),
    )


def test_bytes_counted_coming_and_going_cross_the_link_once():
    found = Rig(channel("a", "b", 20 * M)).round(a=(5 * M, 5 * M), b=100 * M)
    assert link_bps(found["a"]) == pytest.approx({"b": 5 * M})


@pytest.mark.parametrize(
    ("ports", "settings"),
    [
        ({"mesh0": 10 * M, "wan": 80 * M, "wlan1": 10 * M}, {}),
        ({"wlan0": 10 * M, "eth0": 90 * M}, {}),
        ({"wlan0": 90 * M, "wlan1": 10 * M}, {"mesh_interfaces": "wlan1"}),
    ],
)
def test_only_mesh_interfaces_count_against_links(ports, settings):
    found = Rig(channel("a", "b", 40 * M), **settings).round(a=ports, b=500 * M)["a"]
    assert (found["capacity_basis"], found["capacity_bps"]) == ("interfaces", pytest.approx(400 * M))


def test_without_routes_no_link_carries_more_than_either_end():
    found = Rig(channel("hub", "a", 100 * M), channel("hub", "b", 100 * M)).round(hub=900 * M, a=M, b=30 * M)
    assert link_bps(found["hub"]) == pytest.approx({"a": M, "b": 30 * M}, rel=1e-3)
    assert found["hub"]["capacity_basis"] == "neighbors"


def test_routing_loop_still_gives_finite_figures():
    links = [channel(a, b, 50 * M) for a, b in ("ab", "bc", "ca")]
    loop = [route("a", "bc", "b"), route("b", "ac", "c"), route("c", "ab", "a")]
    for found in Rig(*links, *loop).round(a=10 * M, b=10 * M, c=10 * M).values():
        assert Prediction.model_validate(found).capacity_bps == pytest.approx(100 * M)


def test_hub_lists_only_its_tightest_links():
    leaves = {f"leaf{n}": (n + 1) * M for n in range(MAX_LISTED_LINKS + 5)}
    found = Rig(*(channel("hub", leaf, 100 * M) for leaf in leaves)).round(hub=9_000 * M, **leaves)
    assert [link["peer"] for link in found["hub"]["links"]] == list(leaves)[::-1][:MAX_LISTED_LINKS]


def test_overload_probability_meets_the_quantiles_and_falls_with_capacity():
    limits = np.array([1, 10, 15, 20, 30, 40, 45, 1e6], np.float32)
    quantiles = np.tile(np.array([10, 20, 30, 40], np.float32)[:, None], (len(limits), 1, 1))
    chances = exceedance(quantiles, limits)[:, 0]
    assert chances[[1, 3, 4, 5, 7]] == pytest.approx([0.9, 0.5, 0.1, 0.01, 0])
    assert (np.diff(chances) < 0).all()


def test_point_forecast_is_certain():
    chances = exceedance(np.full((2, 4, 1), 10, np.float32), np.array([9, 11], np.float32))
    assert chances[:, 0].tolist() == [1, 0]
