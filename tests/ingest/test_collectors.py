import json
import random
import zlib

import pytest

from streams.errors import MeshcastError
from streams.ingest.collectors.registry import JSON_FORMATS, TEXT_FORMATS
from streams.ingest.options import FORMATS
from tests.ingest import examples as ex
from tests.ingest.reading import T0

TWO_WINDOWS = {"roof": [2_000_000, 2_000_000]}


@pytest.mark.parametrize("name", ex.TRAFFIC)
def test_every_collector_gives_the_same_rates(read, name):
    result = read(*ex.TRAFFIC[name])
    assert result.inputs.files[0].format == name
    assert result.rates() == TWO_WINDOWS
    assert result.rates("tx_bps") == {"roof": [1_000_000, 1_000_000]}
    assert not result.inputs.refusals
    assert read(*ex.TRAFFIC[name], format=name).rates() == TWO_WINDOWS


@pytest.mark.parametrize("name", ex.MAPS)
def test_every_map_gives_one_link_on_one_quality_scale(read, name):
    result = read(ex.MAPS[name])
    assert result.inputs.files[0].format == name
    assert [link.quality for link in result.links.values()] == [pytest.approx(0.8)]


def test_every_reader_can_be_chosen_and_has_an_example():
    readers = JSON_FORMATS.keys() | TEXT_FORMATS.keys()
    assert readers == set(FORMATS) - {"json", "jsonl", "csv", "parquet"} == ex.TRAFFIC.keys() | ex.MAPS.keys()


def test_contacts_and_clients_appear_nowhere(read):
    broken = json.dumps({"nodeinfo": ex.nodeinfo("mast", ex.MAST_MAC)})[:-9]
    bad_sample = f'wifi_station_signal_dbm{{mac="{ex.CLIENT_MAC}}} -40\n'
    files = [content for contents in ex.TRAFFIC.values() for content in contents]
    result = read(*files, *ex.MAPS.values(), ex.jsonl(ex.RESPONDD) + broken, ex.scrape(0) + bad_sample)
    assert {refusal.code for refusal in result.inputs.refusals} == {"bad_json", "bad_line"}
    assert ex.CONTACT not in result.text
    assert ex.CLIENT_MAC not in result.text.lower()


def test_addresses_are_resolved_across_inputs(read):
    result = read(ex.scrape(0), ex.scrape(1), ex.BATADV_VIS, ex.MESHVIEWER)
    assert result.rates() == {"roof": [2_000_000]}
    assert result.links.keys() == {("mast", "roof")}
    radio = {"signal_dbm": -58, "noise_dbm": -91, "frequency_mhz": 5200, "phy_rate_bps": 86_700_000}
    assert any(radio.items() <= channel.items() for channel in result.of("channel"))


def test_an_address_that_two_routers_claim_identifies_neither(read):
    result = read([*ex.RESPONDD, {"nodeinfo": ex.nodeinfo("clone", ex.MAST_MAC)}])
    assert not result.links


def test_unnamed_scrapes_are_one_router_only_if_they_show_it(read):
    other = ex.scrape(0, mac=ex.MAST_MAC, peer=ex.ROOF_MAC)
    result = read(ex.scrape(0), other, ex.scrape(1))
    assert result.rates() == {ex.ROOF_MAC: [2_000_000]}
    assert result.links.keys() == {(ex.ROOF_MAC, ex.MAST_MAC)}
    assert "--node-id" in result.inputs.warnings[0]
    assert read(ex.scrape(0), ex.scrape(1), node_id="attic").rates() == {"attic": [2_000_000]}


def test_factory_host_names_do_not_merge_routers(read):
    named = 'node_uname_info{nodename="OpenWrt"} 1\n'
    result = read(named + ex.scrape(0), named + ex.scrape(0, mac=ex.MAST_MAC))
    assert {record["node_id"] for record in result.of("traffic")} == {ex.ROOF_MAC, ex.MAST_MAC}


def test_respondd_replies_are_spaced_by_their_uptime_and_count_relayed_bytes(read):
    result = read(ex.jsonl({"statistics": ex.statistics(poll, forwarded=37_500_000)} for poll in range(5)))
    assert set(result.rates()["roof"]) == {3_000_000}
    assert set(result.rates("tx_bps")["roof"]) == {2_000_000}
    assert "no time is given" in result.inputs.warnings[0]


def test_a_deflated_datagram_is_read(read):
    packer = zlib.compressobj(wbits=-15)
    datagram = packer.compress(json.dumps(ex.statistics(0)).encode()) + packer.flush()
    assert read(datagram).of("traffic")[0]["rx_bytes"] == ex.count(0)


def test_unsigned_noise_and_link_signal_come_from_respondd(read):
    (channel,) = read(ex.RESPONDD).of("channel")
    assert (channel["medium"], channel["signal_dbm"], channel["noise_dbm"]) == ("radio", -58, -91)


def test_an_offline_router_is_silent_rather_than_idle_and_loses_its_links(read):
    result = read(ex.yanic(0), ex.yanic(1), ex.yanic(2, seen=1), ex.yanic(3, seen=1))
    assert result.rates() == {"roof": [2_000_000]}
    assert not result.links


def test_nodes_json_version_1_is_an_object_of_nodes(read):
    maps = [{"version": 1, "nodes": {"roof": ex.yanic(poll)["nodes"][0]}} for poll in ex.POLLS]
    assert read(*maps).rates() == TWO_WINDOWS


def test_openwisp_access_points_are_turned_back_round(read):
    result = read(*(ex.device(poll, mode="access_point") for poll in ex.POLLS))
    assert result.rates("tx_bps") == TWO_WINDOWS


def test_openwisp_radio_settings_reach_the_link(read):
    result = read(ex.device(0), inventory=f"node_id,aliases\nmast,{ex.MAST_MAC}\n")
    (channel,) = result.of("channel")
    assert (channel["target"], channel["bandwidth_mhz"], channel["noise_dbm"]) == ("mast", 80, -91)


def test_geojson_coordinates_are_longitude_first(read):
    (antenna,) = read(ex.OPENWIFIMAP).of("antenna")
    assert (antenna["latitude"], antenna["longitude"]) == (48.1, 11.5)


def test_a_map_with_no_time_holds_from_the_start_of_the_traffic(read):
    result = read(ex.NETWORK_GRAPH, *ex.TRAFFIC["influx"])
    assert max(route["timestamp"] for route in result.of("route")) <= T0 * 1000


@pytest.mark.parametrize("ticks", [1, 100])
def test_snmp_uptime_is_joined_in_seconds_or_ticks(read, ticks):
    tags = {"host": "poller", "agent_host": "10.1.0.1", "sysName": "roof"}
    metrics = [ex.metric("snmp", poll, {"uptime": (5000 + 300 * poll) * ticks}, **tags) for poll in ex.POLLS]
    for poll in ex.POLLS:
        wrapped = {"ifInOctets": (ex.count(poll) + 1_550_000_000) % 2**32, "ifOutOctets": 1}
        metrics.append(ex.metric("ports", poll, wrapped, ifDescr="ether 1", **tags))
    result = read({"metrics": metrics})
    assert [record["uptime_s"] for record in result.of("traffic")] == [5000, 5300, 5600]
    assert result.rates() == TWO_WINDOWS


def test_a_radio_that_names_no_peer_informs_its_only_link(read):
    link = f"link,source.id=roof,target.id=mast,type=wifi tq=80 {T0}\n"
    radio = f"wireless,host=roof,interface=mesh0 level=-58i,noise=-256i {T0}\n"
    (channel,) = read(link + radio).of("channel")
    assert (channel["signal_dbm"], channel.get("noise_dbm")) == (-58, None)
    crowded = read(link + link.replace("mast", "barn") + radio)
    assert not any("signal_dbm" in channel for channel in crowded.of("channel"))


@pytest.mark.parametrize(
    ("messages", "rx_bps"),
    [
        ([[None, None], [250_000, 1], [250_000, 1]], 2_000_000),
        ([[None, None], [25_000_000, 1], [25_000_000, 1]], 200_000_000),
        ([[250_000.001, 0.5]] * 3, 2_000_000),
        ([[75_000_000 * poll, 0] for poll in ex.POLLS], 2_000_000),
    ],
)
def test_collectd_rates_are_told_from_counters(read, messages, rx_bps):
    result = read(ex.jsonl([ex.value_list(poll, values)] for poll, values in enumerate(messages)))
    assert set(result.rates()["roof"]) == {rx_bps}


def test_an_unknown_format_gets_the_list_of_known_ones(read):
    for content in (
        "<html><body>Log in</body></html>",
        {"hello": "world"},
        [1, 2],
        b"\x89PNG\r\n\xff",
        "a,b\n1,2",
    ):
        with pytest.raises(MeshcastError, match=r"csv, parquet, influx.*meshviewer"):
            read(content)


def damaged(value, dice):
    if dice.random() < 0.06:
        return dice.choice(
            [None, True, -1, 1e300, 10**400, float("nan"), "", "\0", "x", [], [[]], {}, {"x": 1}]
        )
    if isinstance(value, dict):
        return {key: damaged(entry, dice) for key, entry in value.items()}
    if isinstance(value, list):
        return [damaged(entry, dice) for entry in value]
    if isinstance(value, str) and "\n" in value:
        return "".join(dice.choice('{}",= \\\n9e-') if dice.random() < 0.01 else sign for sign in value)
    return value


@pytest.mark.parametrize("name", sorted(ex.TRAFFIC.keys() | ex.MAPS.keys()))
def test_damaged_output_is_read_or_refused_but_never_crashes(read, name):
    original = ex.MAPS.get(name) or ([ex.net_metric(0)] if name == "telegraf" else ex.TRAFFIC[name][0])
    dice, usable = random.Random(name), 0
    for _ in range(60):
        try:
            usable += bool(read(damaged(original, dice)).records)
        except MeshcastError:
            continue
    assert usable
