"""What collectors and the inventory say of routes, ports and each link's own counters."""

import pytest

from tests.ingest import examples as ex
from tests.ingest.reading import T0

DEFAULT = [{"destination": "0.0.0.0/0", "next_hop": "mast"}]


def tables(result):
    return {route["node_id"]: route["routes"] for route in result.of("route") if "routes" in route}


def gluon(neighbours=None, **statistics):
    roof = {"nodeinfo": ex.nodeinfo("roof", ex.ROOF_MAC), "statistics": ex.statistics(0) | statistics}
    roof["neighbours"] = {"node_id": "roof", **(neighbours or {})}
    return [{"lastseen": T0, **node} for node in (roof, {"nodeinfo": ex.nodeinfo("mast", ex.MAST_MAC)})]


def test_gluon_s_next_hop_is_a_default_route_and_its_gateway_has_none(read):
    result = read(gluon(ex.NEIGHBOURS, gateway=ex.MAST_MAC, gateway_nexthop=ex.MAST_MAC))
    assert tables(result) == {"roof": DEFAULT, "mast": []}


def test_an_unknown_next_hop_gives_no_table_unless_a_tunnel_leads_to_it(read):
    replies = gluon(ex.NEIGHBOURS, gateway_nexthop=ex.CLIENT_MAC)
    assert tables(read(replies)) == {}
    replies[0]["nodeinfo"]["network"]["mesh"]["bat0"]["interfaces"] = {"tunnel": [ex.ROOF_MAC]}
    del replies[0]["neighbours"]["wifi"]
    assert tables(read(replies)) == {"roof": []}


@pytest.mark.parametrize(
    ("neighbours", "statistics", "medium"),
    [
        ({"batadv": {}}, {"gateway_nexthop": ex.MAST_MAC}, "radio"),
        ({"batadv": {}, "wifi": ex.NEIGHBOURS["wifi"]}, {}, "radio"),
        ({"batadv": {"06:00:00:00:0a:07": []}}, {"gateway_nexthop": ex.MAST_MAC}, "radio"),
        ({"batadv": None, "lldp": {"06:00:00:00:0a:07": [ex.MAST_MAC]}}, {}, "cable"),
        ({"batadv": None, "lldp": {"06:00:00:00:0a:07": {ex.MAST_MAC: {"name": "x"}}}}, {}, "cable"),
    ],
)
def test_an_empty_batadv_table_is_no_list_and_other_evidence_makes_the_link(
    read, neighbours, statistics, medium
):
    result = read(gluon(neighbours, **statistics))
    assert result.links.keys() == {("mast", "roof")}
    assert [channel.get("medium", "radio") for channel in result.of("channel")] == [medium]


@pytest.mark.parametrize(("cost", "qualities"), [(96, [1]), (512, [0.5]), (65_535, [])])
def test_babel_s_cost_gives_the_quality(read, cost, qualities):
    replies = gluon({"babel": {"mesh0": {"ll-addr": "fe80::1", "neighbours": {"fe80::2": {"cost": cost}}}}})
    replies[1]["neighbours"] = {"node_id": "mast", "babel": {"mesh1": {"ll-addr": "fe80::2"}}}
    (route,) = (route for route in read(replies).of("route") if route["node_id"] == "roof")
    assert [neighbor["quality"] for neighbor in route["neighbors"]] == qualities


def test_a_router_that_yanic_s_lines_call_offline_loses_its_links(read):
    alive = gluon(ex.NEIGHBOURS)
    assert read(ex.jsonl(alive)).links
    assert not read(ex.jsonl([*alive, alive[0] | {"online": False}])).links


@pytest.mark.parametrize(
    ("hop", "routes"), [("mast", DEFAULT), (ex.MAST_MAC, DEFAULT), ("-", None), ("", None)]
)
def test_meshviewer_s_next_hop_is_an_id_or_a_mac(read, hop, routes):
    roof, mast = ex.MESHVIEWER["nodes"]
    found = tables(
        read(ex.MESHVIEWER | {"nodes": [roof | {"gateway_nexthop": hop}, mast | {"is_gateway": True}]})
    )
    assert (found.get("roof"), found["mast"]) == (routes, [])


def test_olsrd_gives_its_router_s_default_route_and_ports_and_the_mesh_s_gateways(read):
    dead = {"lastHopIP": "roof", "destinationIP": "barn", "linkQuality": 0, "neighborLinkQuality": 1}
    own = {
        "topology": [*ex.OLSR["topology"], dead],
        "links": [{"localIP": "10.1.0.2", "remoteIP": "10.1.0.9", "ifName": "wlan1"}],
        "routes": [{"destination": to, "genmask": 0, "gateway": "10.1.0.9"} for to in ("mast", "0.0.0.0")],
        "hna": [{"destination": "0.0.0.0", "genmask": 0, "gateway": "mast"}],
        "config": {"mainIp": "roof"},
    }
    result = read(ex.OLSR | own)
    assert tables(result) == {"roof": DEFAULT, "mast": []}
    assert result.links.keys() == {("mast", "roof")}
    assert [(one["source"], one["interface"]) for one in result.of("channel")] == [("roof", "wlan1")]


def test_netjson_s_routes_and_olsrd_s_name_for_etx_are_read(read):
    routes = {
        "type": "NetworkRoutes",
        "router_id": "roof",
        "routes": [{"destination": "::/0", "next": "10.1.0.9"}],
    }
    result = read(
        {"type": "NetworkCollection", "collection": [ex.NETWORK_GRAPH | {"metric": "etx_ff"}, routes]}
    )
    assert (tables(result), result.links["mast", "roof"].quality) == ({"roof": DEFAULT}, pytest.approx(0.8))


def openwrt():
    stations = {ex.MAST_MAC: "mesh0", ex.CLIENT_MAC: "ap0"}
    metrics = {
        "receive_bytes_total": 7,
        "transmit_bytes_total": 9,
        "expected_throughput_kilobits_per_second": 6e3,
    }
    return ex.scrape(0) + "".join(
        f'wifi_station_{metric}{{ifname="{port}",mac="{mac.upper()}"}} {value}\n'
        for mac, port in stations.items()
        for metric, value in metrics.items()
    )


def openwisp():
    reply = ex.device(0)
    reply["interfaces"][0]["name"] = "mesh0"
    for station in reply["interfaces"][0]["wireless"]["clients"]:
        station |= {"rx_bytes": 7, "tx_bytes": 9, "throughput": 6e6, "mesh_plink": "ESTAB"}
    return reply


@pytest.mark.parametrize("content", [openwrt(), openwisp()], ids=["openwrt", "openwisp"])
def test_a_neighbour_s_counters_are_kept_and_a_client_s_are_not(read, content):
    result = read(content, node_id="roof", inventory=f"node_id,aliases\nmast,{ex.MAST_MAC}\n")
    (share,) = (record for record in result.of("traffic") if record["rx_bytes"] == 7)
    assert (share["peer"], share["interface"], share["tx_bytes"]) == ("mast", "mesh0", 9)
    (channel,) = result.of("channel")
    assert (channel["interface"], channel["throughput_bps"]) == ("mesh0", 6e6)


def test_openwisp_s_peers_count_only_when_established_and_at_the_width_that_they_can_use(read):
    reply, inventory = openwisp(), f"node_id,aliases\nmast,{ex.MAST_MAC}\n"
    station = reply["interfaces"][0]["wireless"]["clients"][0]
    station |= {"ht": True, "vht": False}
    assert read(reply, inventory=inventory).of("channel")[0]["bandwidth_mhz"] == 40
    station["mesh_plink"] = "LISTEN"
    assert not read(reply, inventory=inventory).links


@pytest.mark.parametrize(
    "inventory",
    [
        "source,target,interface,target_interface,duplex\nroof,mast,ether1,ether2,yes\n",
        "Source,Source port,Target,Target port,Duplex\nroof,ether1,mast,ether2,Full\n",
        "source,target,interface,duplex\nroof,mast,ether1,TRUE\nmast,roof,ether2,\n",
        "node_id,interface,peer,duplex\nroof,ether1,mast,1\nmast,ether2,roof,1\n",
    ],
)
def test_the_inventory_names_the_port_at_each_end(read, inventory):
    links = read(ex.MESHVIEWER, inventory=inventory).meshes["default"].links.snapshot()
    assert (links.interface[:, 0].tolist(), links.duplex.tolist()) == (["ether2", "ether1"], [True])


def test_a_direction_with_a_row_of_its_own_keeps_its_capacity(read):
    rows = "source,target,capacity_bps,duplex\nmast,roof,75e6,true\nroof,mast,25e6,\n"
    links = read(ex.net_line(0), inventory=rows).meshes["default"].links.snapshot()
    assert links.directed_bps[:, 0].tolist() == [75e6, 25e6]


def test_the_inventory_says_what_a_port_faces(read):
    result = read(ex.net_line(0), inventory="node_id,interface,faces\nroof,wan,Uplink\nroof,ap0,clients\n")
    faces = result.meshes["default"].links.snapshot().faces
    assert dict(faces) == {("roof", "wan"): "uplink", ("roof", "ap0"): "clients"}


def test_the_inventory_s_link_outlives_a_collector_that_lists_no_neighbour_but_not_a_withdrawal(read):
    def links(*contents):
        return list(read(*contents, inventory="source,target\nroof,mast\n").links)

    blind = ex.MESHVIEWER | {"links": []}
    assert links(blind) == [("mast", "roof")]
    assert not links(blind | {"nodes": [node | {"is_online": False} for node in blind["nodes"]]})
    assert not links(ex.MESHVIEWER, blind | {"timestamp": T0 + 600})
