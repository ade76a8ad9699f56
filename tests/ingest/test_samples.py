"""Real collectors' files, which belong to others and so live outside the repository."""

import math

import pytest

from streams.ingest.inputs import read_inputs
from tests.ingest.reading import Result
from tests.support.shared import SHARED, needs_shared

SAMPLES = SHARED / "samples"
pytestmark = needs_shared


def sample(pattern):
    return Result(read_inputs(sorted(SAMPLES.glob(pattern))))


def test_every_sample_is_recognised_and_leaks_no_contact():
    for path in SAMPLES.glob("*/*"):
        result = Result(read_inputs([path]))
        assert result.records, path
        assert not result.inputs.refusals, path
        assert "example.org" not in result.text, path


@pytest.mark.parametrize(
    ("pattern", "rx_bps"),
    [
        ("influx/telegraf-net*", 1_240_000),
        ("telegraf-json/net*", 1_240_000),
        ("collectd/write_http*", 1_240_000),
        ("prometheus/openwrt*", 1_240_000),
        ("influx/telegraf-snmp*", 1_000_000),
        ("telegraf-json/snmp*", 1_000_000),
        ("collectd/write_kafka*", 1_000_000),
    ],
)
def test_the_one_router_receives_its_known_rate(pattern, rx_bps):
    (rates,) = sample(pattern).rates().values()
    assert set(rates) == {rx_bps}


@pytest.mark.parametrize(
    ("pattern", "routers", "links"),
    [
        ("meshviewer/bremen*", 330, 634),
        ("meshviewer/leipzig*", 279, 330),
        ("meshviewer/ulm*", 228, 234),
        ("netjson/*ninux*", 147, 191),
        ("netjson/networkgraph-spec*", 2, 1),
        ("olsr/*2-links*", 3, 2),
        ("olsr/*5-links*", 5, 5),
        ("batadv-vis/*", 5, 4),
        ("openwifimap/*", 69, 86),
        ("nodes-json/*", 299, 0),
        ("yanic/*", 54, 22),
        ("respondd/dortmund*", 271, 98),
    ],
)
def test_each_map_has_one_finite_link_a_pair_and_no_phantom_router(pattern, routers, links):
    result = sample(pattern)
    assert (len(result.meshes["default"].links.snapshot().routers), len(result.links)) == (routers, links)
    assert all(0 < link.capacity_bps < math.inf for link in result.links.values())


@pytest.mark.parametrize(
    ("pattern", "fact"),
    [
        ("respondd/bremen*", {"rx_bytes": 57861871176, "tx_bytes": 3669258403, "uptime_s": 138355.13}),
        ("respondd/dortmund*", {"node_id": "0204aa000005", "rx_bytes": 4338134272, "uptime_s": 952597.76}),
        ("nodes-json/*", {"node_id": "0204aa00006c", "rx_bytes": 15553635884}),
        ("yanic/*", {"node_id": "0204aa000001", "rx_bytes": 2950367329}),
        ("prometheus/node_exporter*", {"interface": "eth0", "rx_bytes": 68210035552}),
        ("netjson/devicemonitoring-spec*", {"rx_bytes": 3542783708, "timestamp": 1414305354000}),
        ("netjson/*openwisp*", {"interface": "phy0-ap0", "rx_bytes": 900000000}),
        (
            "openwifimap/*",
            {"source": "node-0001", "target": "node-0003", "phy_rate_bps": 39e6, "signal_dbm": -80},
        ),
        ("influx/yanic*", {"neighbors": [{"node_id": "02ffaa000002", "quality": 0.8}]}),
    ],
)
def test_known_values_come_through(pattern, fact):
    assert any(fact.items() <= record.items() for record in sample(pattern).records)
