"""`graph-block.msgpack` holds the reports that commit 42535cf kept of these records, in its block format."""

from pathlib import Path

from tests.support.graphs import links_of, next_hops_of
from tests.topology.reporting import antenna, build, channel, route
from topology.journal import Journal
from topology.links import GATEWAY, NO_ROUTE
from topology.netjson import whole_graph
from topology.table import LinkTable

ROUTES = [{"destination": "x", "next_hop": "b"}, {"destination": "::/0", "next_hop": "c"}]
RECORDS = [
    antenna("a", name="Roof", latitude=48.0, longitude=9.0, gain_dbi=3, tx_power_dbm=17),
    antenna("a", peer="b", gain_dbi=10),
    antenna("b", latitude=48 + 100 / 111_195, longitude=9.0),
    antenna("lone"),
    channel("a", "b", noise_dbm=-90),
    channel("a", "c", medium="vpn"),
    channel("b", "c", 60, capacity_bps=5e6),
    route("a", "", routes=ROUTES) | {"neighbors": [{"node_id": "b"}, {"node_id": "c", "quality": 0.5}]},
    route("c", "b", routes=[]),
]


def test_every_kind_of_report_is_migrated_with_its_time_and_saved_anew():
    migrated, reopened = Journal(LinkTable()), Journal(LinkTable())
    migrated.restore({"graph/7": Path(__file__).with_name("graph-block.msgpack").read_bytes()})
    changes = migrated.changes()
    assert changes.pop("graph/7") is None
    reopened.restore(changes)
    table = build(channel("b", "c", 30, capacity_bps=9e6), table=reopened.table)
    assert whole_graph("m", table) == whole_graph("m", build(*RECORDS))
    assert [link.capacity_bps for link in links_of(table).values()][1:] == [10e6, 5e6]
    assert next_hops_of(table) == {"a": "c", "b": NO_ROUTE, "c": GATEWAY, "lone": NO_ROUTE}
