"""One route from labels to a series: what differs stays apart, and what is one is joined."""

import gzip
import json

import pytest

from streams.errors import MeshcastError
from streams.series.windows import WindowStatus
from tests.ingest import examples as ex
from tests.ingest.reading import T0

POLLS = range(4)
TWO, FOUR = [2_000_000] * 3, [4_000_000] * 3


def snmp(tags, factor=1, polls=POLLS):
    fields = "ifHCInOctets={0}i,ifHCOutOctets={0}i"
    return "".join(f"if,{tags} {fields.format(ex.count(p) * factor)} {T0 + 300 * p}\n" for p in polls)


def samples(name, labels, factor=1, polls=POLLS):
    return "".join(f"{name}{{{labels}}} {ex.count(p) * factor} {T0 + 300 * p}000\n" for p in polls)


def both_ways(labels, factor=1):
    return "".join(
        samples(f"node_network_{way}_bytes_total", labels, factor) for way in ("receive", "transmit")
    )


def table(heading, row, polls=POLLS):
    rows = (row.format(t=T0 + 300 * p, n=ex.count(p), m=2 * ex.count(p)) for p in polls)
    return f"{heading}\n" + "\n".join(rows) + "\n"


def matrix(*series):
    result = [
        {"metric": labels, "values": [[t, str(value)] for t, value in points]} for labels, points in series
    ]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


APART = {
    "one sysName, two agents": (
        snmp("agent_host=10.0.0.1,host=nms,sysName=ap,ifName=e0")
        + snmp("agent_host=10.0.0.2,host=nms,sysName=ap,ifName=e0", 2),
        {"ap (10.0.0.1)": TWO, "ap (10.0.0.2)": FOUR},
    ),
    "one sysName, two agents with other ports": (
        snmp("source=10.0.0.1,host=nms,sysName=ap,ifName=e0")
        + snmp("source=10.0.0.2,host=nms,sysName=ap,ifName=e1", 2),
        {"ap (10.0.0.1)": TWO, "ap (10.0.0.2)": FOUR},
    ),
    "only the poller has a name": (
        snmp("source=10.0.0.1,host=nms,ifName=e0") + snmp("source=10.0.0.2,host=nms,ifName=e0", 2),
        {"10.0.0.1": TWO, "10.0.0.2": FOUR},
    ),
    "a factory's name and a site": (
        snmp("host=OpenWrt,interface=e0,site=a") + snmp("host=OpenWrt,interface=e0,site=b", 2),
        {"OpenWrt (a)": TWO, "OpenWrt (b)": FOUR},
    ),
    "one address in two networks": (
        both_ways('instance="192.168.1.1:9100",device="e0",site="a"')
        + both_ways('instance="192.168.1.1:9100",device="e0",site="b"', 2),
        {"192.168.1.1 (a)": TWO, "192.168.1.1 (b)": FOUR},
    ),
    "a column that no table of names has": (
        table("time,host,town,rx_bytes,tx_bytes", "{t},ap,a,{n},{n}\n{t},ap,b,{m},{m}"),
        {"ap (a)": TWO, "ap (b)": FOUR},
    ),
    "a poller's host beside the router's name": (
        snmp("host=nms,hostname=a,ifName=e0") + snmp("host=nms,hostname=b,ifName=e1", 2),
        {"a": TWO, "b": FOUR},
    ),
    "one exporter for two hosts": (
        both_ways('instance="nms:9273",host="a",device="e0"')
        + both_ways('instance="nms:9273",host="b",device="e1"', 2),
        {"nms:9273 (a)": TWO, "nms:9273 (b)": FOUR},
    ),
    "records with a site": (
        table("timestamp,node_id,site,rx_bytes,tx_bytes", "{t},ap,a,{n},{n}\n{t},ap,b,{m},{m}"),
        {"ap (a)": TWO, "ap (b)": FOUR},
    ),
    "a number for each device": (
        table("time,host,device_id,rx_bytes,tx_bytes", "{t},ap,1,{n},{n}\n{t},ap,2,{m},{m}"),
        {"ap (1)": TWO, "ap (2)": FOUR},
    ),
    "records with two names for a port": (
        table(
            "timestamp,node_id,interface,ifName,rx_bytes,tx_bytes",
            "{t},ap,I211,a,{n},{n}\n{t},ap,I211,b,{m},{m}",
        ),
        {"ap": [6_000_000] * 3},
    ),
    "a port under a tag that no table of names has": (
        snmp("sysName=ap,name=eth0") + snmp("sysName=ap,name=eth1", 2),
        {"ap": [6_000_000] * 3},
    ),
    "two spellings in a long table": (
        table(
            "time,host,metric,value",
            "{t},a,rx_bytes,{n}\n{t},a,tx_bytes,0\n{t},b,bytes_recv,{m}\n{t},b,bytes_sent,0",
        ),
        {"a": TWO, "b": FOUR},
    ),
    "two cards with one chip's name": (
        snmp("sysName=ap,ifDescr=I211,ifName=e0") + snmp("sysName=ap,ifDescr=I211,ifName=e1", 2),
        {"ap": [6_000_000] * 3},
    ),
    "two cards that differ only in their index": (
        table(
            "time,sysName,ifDescr,ifIndex,ifHCInOctets,ifHCOutOctets",
            "{t},ap,I211,1,{n},{n}\n{t},ap,I211,2,{m},{m}",
        ),
        {"ap": [6_000_000] * 3},
    ),
}
JOINED = {
    "two jobs scrape one router": [
        both_ways('instance="ap",device="e0",job="a"') + both_ways('instance="ap",device="e0",job="b"')
    ],
    "two pollers and two addresses": [
        snmp("agent_host=a,host=x,sysName=ap,ifName=e0") + snmp("agent_host=b,host=y,sysName=ap,ifName=e0")
    ],
    "an upgrade changes a tag": [
        snmp("sysName=ap,ifName=e0,os=1", polls=[0, 1]) + snmp("sysName=ap,ifName=e0,os=2", polls=[2, 3])
    ],
    "the name is a field of another point": [
        snmp("agent_host=a,ifName=e0") + f'snmp,agent_host=a sysName="ap",uptime=9i {T0}\n'
    ],
    "a file for each direction": [
        table(f"timestamp,node_id,{way}_bytes", "{t},ap,{n}") for way in ("rx", "tx")
    ],
    "a panel for each direction": [table(f"Time,ap e0 {way}_bytes", "{t},{n}") for way in ("rx", "tx")],
    "a column for the direction": [
        table("Time,node_id,direction,bps", "{t},ap,in,2000000\n{t},ap,out,5", range(3))
    ],
    "32 and 64 bits side by side": [
        samples(f"if{width}{way}Octets", 'instance="ap",ifIndex="2"', factor)
        for width, factor in (("HC", 1), ("", 0))
        for way in ("In", "Out")
    ],
    "a unit beside each metric": [
        table("time,host,metric,unit,value", "{t},ap,rx_bytes,bytes in,{n}\n{t},ap,tx_bytes,bytes out,{n}")
    ],
    "InfluxDB 2's annotated tables": [
        "\n".join(
            "#group,false,false,true,false,false,true,true,true,true\n"
            + table(
                ",result,table,_stop,_time,_value,_field,_measurement,host,interface",
                f",_result,{at},2024-07-01T00:00:00Z,{{t}},{{n}},{field},net,ap,e0",
            )
            for at, field in enumerate(("bytes_recv", "bytes_sent", "err_in"))
        )
    ],
    "yanic's other counters in InfluxDB 2": [
        table(
            "_time,_value,_field,_measurement,nodeid",
            "\n".join(
                f"{{t}},{{{count}}},traffic.{kind}{way}.bytes,node,ap"
                for kind, count in (("", "n"), ("mgmt_", "m"))
                for way in ("rx", "tx")
            ),
        )
    ],
    "a database's rows as JSON": [
        [{"time": T0 + 300 * p, "host": "ap", "bytes_recv": ex.count(p), "bytes_sent": 0} for p in POLLS]
    ],
    "SNMP's names after a table's": [
        "".join(samples(f"ifXTable_ifHC{way}Octets_total", 'agent_host="ap"') for way in ("In", "Out"))
    ],
    "directions that only their pair gives away": [table("Time,ap-in,ap-out", "{t},2 Mb/s,0", range(3))],
    "measurements one after another": [
        table("name,time,cpu,host,usage", "cpu,{t},all,ap,1.5")
        + table("name,time,host,total", "mem,{t},ap,{n}")
        + table("name,time,bytes_recv,bytes_sent,host,interface", "net,{t},{n},{n},ap,e0\nnet,{t},,,ap,all")
    ],
    "a data frame's own index": [
        "index,time,host,rx_bytes,tx_bytes\n"
        + "".join(f"{p},{T0 + 300 * p},ap,{ex.count(p)},0\n" for p in POLLS)
    ],
}


@pytest.mark.parametrize("name", APART)
def test_series_that_any_label_tells_apart_stay_apart(read, name):
    content, rates = APART[name]
    assert read(content).rates() == rates


@pytest.mark.parametrize("name", JOINED)
def test_the_parts_of_one_series_are_joined(read, name):
    result = read(*JOINED[name])
    assert result.rates() == {"ap": TWO}
    assert not result.inputs.refusals + result.inputs.warnings


def test_namesakes_are_pointed_out(read):
    assert "share the name 'ap'" in read(APART["one sysName, two agents"][0]).inputs.warnings[0]


def test_look_alike_exports_are_one_series_only_if_they_agree(read):
    received, sent = (table("Time,roof", f"{{t}},{rate} Mb/s") for rate in (8, 2))
    assert read(received, received).rates("total_bps") == {"roof": [8_000_000] * 4}
    with pytest.raises(MeshcastError, match=r"input-3.*input-4.*'roof' different rates"):
        read(received, sent)


def test_one_direction_alone_is_refused_as_that(read):
    result = read(table("timestamp,node_id,rx_bytes", "{t},ap,{n}"))
    assert not result.records
    assert "no sent traffic" in result.inputs.refusals[0].reason


@pytest.mark.parametrize(
    ("legend", "node_id", "interface"),
    [
        ("roof-1:9100 eth0 {}", "roof-1", "eth0"),
        ("{} eth0 roof-1", "roof-1", "eth0"),
        ("Roof North - wan - {}", "Roof North", "wan"),
        ("roof-1: uplink ({})", "roof-1", "uplink"),
        ("Drive in: Interface ge-0/0/1(to the inn): Bits {}", "Drive in", "ge-0/0/1"),
        ("city-limit eth0 (avg {})", "city-limit", "eth0"),
        ("drive-in {}", "drive-in", None),
        ("roof-1_{}", "roof-1", None),
        ("roof-1.lan {}", "roof-1.lan", None),
        ("roof-1/uplink/{}", "roof-1", "uplink"),
        ("roof-1:9100:eth0:{}", "roof-1", "eth0"),
        ("roof-1-Gi0/1 {}", "roof-1", "Gi0/1"),
        ("uplink on roof-1 {}", "roof-1", "uplink"),
        ("roof-1 \u2013 uplink \u2013 {}", "roof-1", "uplink"),
        ("instance=roof-1, device=uplink, {}", "roof-1", "uplink"),
        ("collectd.roof-1.interface-uplink.if_octets.{}", "roof-1", "uplink"),
        ("roof-1 eth0 {} (Mbit/s)", "roof-1", "eth0"),
        ("roof-1: {} network traffic on eth0", "roof-1", "eth0"),
        ('{{host="roof-1", interface="eth0", direction="{}"}}', "roof-1", "eth0"),
        ("net.{} {{host: roof-1, interface: eth0}}", "roof-1", "eth0"),
    ],
)
def test_a_legend_names_its_router_port_and_direction(read, legend, node_id, interface):
    words = ("bytes_recv", "bytes_sent") if legend.startswith("net.") else ("received", "sent")
    headings = [legend.format(word) for word in (*words, "packets received")]
    quoted = ",".join('"' + heading.replace('"', '""') + '"' for heading in headings)
    (record,) = read(f"Time,{quoted}\n{T0},8 Mb/s,-2 Mb/s,70\n").records
    assert (record["node_id"], record.get("interface")) == (node_id, interface)
    assert (record["rx_bps"], record["tx_bps"]) == (8e6, 2e6)


def test_ports_are_not_taken_for_routers_and_the_advice_is_right(read):
    content = table(
        "Time,recv eth0,trans eth0,recv uplink,trans uplink", "{t},1 Mb/s,0,1 Mb/s,0 b/s", range(3)
    )
    with pytest.raises(MeshcastError, match=r"'recv eth0' names no router.*--node-id"):
        read(content)
    assert read(content, node_id="ap").rates() == {"ap": TWO}
    with pytest.raises(MeshcastError, match="if 'Site' names the router"):
        read(table("Time,Site,rx_bps,tx_bps", "{t},a,1,1\n{t},b,5,5"))


def test_cacti_s_export_gives_its_unit_above_the_headings_and_nan_for_a_gap(read):
    title = '"Title:","ap - Traffic"\n"Vertical Label:","bytes per second"\n"Step:","300"\n""\n'
    rows = table(
        '"Date","Inbound","col2-cdefa","Outbound"', '"{t}","2.5000000000e+05","7","1.0e+02"', range(3)
    )
    result = read(title + rows + f'"{T0 + 900}","NaN","NaN","NaN"\n', node_id="ap")
    assert (result.rates(), result.inputs.refusals) == ({"ap": TWO}, [])


def test_a_repeat_within_the_look_back_is_no_reading_but_a_longer_one_is_an_idle_router(read):
    def times(counts):
        points = [(T0 + 60 * step, count) for step, count in enumerate(counts)]
        names = [f"node_network_{way}_bytes_total" for way in ("receive", "transmit")]
        answer = read(
            matrix(*(({"__name__": name, "instance": "ap", "device": "e0"}, points) for name in names))
        )
        headings = ",".join(f'"{name}{{instance=""ap"",device=""e0""}}"' for name in names)
        panel = read(f"Time,{headings}\n" + "".join(f"{time},{count},{count}\n" for time, count in points))
        assert panel.records == answer.records
        return [(record["timestamp"] // 1000 - T0) // 60 for record in answer.records]

    assert times([1, 2, 2, 2, 2, 2, 2]) == [0, 1]
    assert times([1, 1, 1, 4, 4, 4, 7]) == [0, 3, 6]
    assert times([1, 2, 2, 2, 2, 2, 2, 2]) == list(range(8))


def test_an_omitted_zero_or_an_odd_network_name_loses_no_scrape(read):
    idle = 'node_network_transmit_bytes_total{device="ap0"} 70\n'
    ssid = b'wifi_network_noise_dbm{ssid="Caf\xe9 "A\\"",ifname="ap0"} -90\n'
    result = read(b"".join((ex.scrape(poll) + idle).encode() + ssid for poll in POLLS), node_id="ap")
    assert (result.rates(), result.inputs.refusals) == ({"ap": TWO}, [])
    assert [one["rx_bytes"] for one in result.of("traffic") if one["interface"] == "ap0"] == [0] * 4


def test_a_counter_that_is_missing_in_mid_count_is_no_zero(read):
    labels = 'instance="ap",device="e0"'
    sent = samples("node_network_transmit_bytes_total", labels, polls=[0, 1, 3])
    result = read(samples("node_network_receive_bytes_total", labels) + sent)
    assert result.rates("tx_bps") == {"ap": TWO}
    assert [refusal.code for refusal in result.inputs.refusals] == ["one_direction"]


def test_a_zero_that_yanic_omits_is_a_zero(read):
    reply = ex.statistics(0)
    reply["traffic"] |= {"tx": {}, "forward": {"packets": 0}}
    assert [(one["rx_bytes"], one["tx_bytes"]) for one in read(reply).of("traffic")] == [
        (ex.count(0), 0),
        (0, 0),
    ]


def test_relayed_bytes_that_are_left_out_after_a_restart_cost_no_window(read):
    nodes = [{"lastseen": T0 + 300 * poll, "statistics": ex.statistics(poll)} for poll in range(6)]
    for node in nodes:
        node["statistics"]["traffic"].pop("forward", None)
    nodes[0]["statistics"]["traffic"]["forward"] = nodes[1]["statistics"]["traffic"]["forward"] = {"bytes": 7}
    assert list(read(nodes).rates().values()) == [[2_000_000] * 5]


def test_snmp_exporter_s_names_and_types_may_be_metrics_of_their_own(read):
    port, stamp = 'instance="ap",ifIndex="7"', f"{T0}000"
    content = "".join(samples(f"ifHC{way}Octets", port, polls=[0]) for way in ("In", "Out"))
    content += f'ifName{{{port},ifName="uplink"}} 1 {stamp}\nifType{{{port}}} 209 {stamp}\n'
    (record,) = read(content + f'sysUpTime{{instance="ap"}} 12300 {stamp}\n').records
    assert {"interface": "uplink", "if_index": 7, "if_type": 209, "uptime_s": 123}.items() <= record.items()


@pytest.mark.parametrize("count", [2**53 + 1, 2**64 - 1])
def test_counters_stay_exact_in_every_format(read, count):
    fields = {"bytes_recv": count, "bytes_sent": 1}
    contents = [
        f"net,host=a,interface=e0 bytes_recv={count}u,bytes_sent=1u {T0}\n",
        ex.metric("net", 0, fields, host="a", interface="e0"),
        f"name,time,host,bytes_recv,bytes_sent\nnet,{T0},a,{count},1\n",
        f"time,node_id,rx_bytes,tx_bytes\n{T0},a,{count},1\n",
        json.dumps({"timestamp": T0, "node_id": "a", "rx_bytes": count, "tx_bytes": 1}),
        f'ifHCInOctets{{instance="a"}} {count} {T0}\nifHCOutOctets{{instance="a"}} 1 {T0}\n',
        [ex.value_list(0, [count, 1])] * 2,
        {"node_id": "a", "traffic": {"rx": {"bytes": count}, "tx": {"bytes": 1}}},
    ]
    assert [read(content).of("traffic")[0]["rx_bytes"] for content in contents] == [count] * len(contents)


def test_a_file_that_gives_nothing_is_named(read):
    (warning,) = read(ex.net_line(0), f"cpu,host=a idle=1.5 {T0}\n").inputs.warnings
    assert "input-2: it gave no record" in warning


def test_a_legend_s_words_do_not_turn_rates_into_counters_or_directions_into_routers(read):
    words = table("Time,ap Bytes received,ap Bytes sent", "{t},250000,1", range(3))
    arrows = table("Time,ap down,ap up", "{t},250 kB/s,1 B/s", range(3))
    assert read(words, unit="B/s").rates() == read(arrows).rates() == {"ap": TWO}
    with pytest.raises(MeshcastError, match="'b' is negative"):
        read(table("Time,a,b", "{t},8 Mb/s,-2 Mb/s"))


def test_json_rows_of_one_router_take_its_id(read):
    rows = [{"timestamp": T0 + 300 * p, "rx_bytes": ex.count(p), "tx_bytes": 0} for p in POLLS]
    assert read(rows, node_id="ap").rates() == {"ap": TWO}


def test_a_zone_s_abbreviations_settle_the_hour_that_comes_twice(read):
    rows = "".join(f"2024-11-03 01:30:00 {zone},ap,8\n" for zone in ("EST", "EDT"))
    records = read(f"timestamp,node_id,bps\n{rows}", timezone="America/New_York").records
    assert sorted(one["timestamp"] // 1000 for one in records) == [1_730_611_800, 1_730_615_400]


@pytest.mark.parametrize(
    ("headings", "cells"),
    [
        ("ap rx,ap tx,ap clients,ap: ICMP ping,Limit,Total in,Total out", "2000000,1,12,1,9,2000000,1"),
        ("ap Port 1 in,ap Port 1 out,ap Port 2 in,ap Port 2 out", "500000,1,1500000,1"),
        ("In: ap eth0 (uplink in town),Out: ap eth0 (uplink in town)", "2000000,1"),
        ('"{{host=ap, type=rx}}","{{host=ap, type=tx}}"', "2000000,1"),
        ("host,type,Value", "ap,rx,2000000\n{t},ap,tx,1"),
        ("host,item,value", "ap,Interface e0(): Bits received,2000000\n{t},ap,Interface e0(): Bits sent,1"),
    ],
)
def test_following_the_advice_to_pass_a_unit_makes_no_router_of_a_panel_s_other_series(read, headings, cells):
    content = table(f"Time,{headings}".format(), f"{{t}},{cells}", range(3))
    assert read(content, unit="bit/s").rates() == {"ap": TWO}


def test_two_unnamed_results_of_one_query_are_refused_and_neither_is_dropped(read):
    content = table("Time,net.derivative {host: ap},net.derivative_1 {host: ap}", "{t},8 Mb/s,2 Mb/s")
    with pytest.raises(MeshcastError, match="name the router, the port and the direction"):
        read(content)


@pytest.mark.parametrize("router", ["host", "node_id"])
@pytest.mark.parametrize(
    ("label", "a", "b"),
    [("ip", "10.0.0.1", "10.0.0.2"), ("mac", "02:00:00:00:00:01", "02:00:00:00:00:02"), ("rack", "1", "2")],
)
def test_namesakes_with_no_port_in_common_stay_apart(read, router, label, a, b):
    rows = [f"{{t}},ap,{at},{port},{{n}},0" for at, port in ((a, "e0"), (a, "e1"), (b, "e2"), (b, "e3"))]
    content = table(f"time,{router},{label},interface,rx_bytes,tx_bytes", "\n".join(rows))
    assert read(content).rates() == {f"ap ({a})": FOUR, f"ap ({b})": FOUR}


@pytest.mark.parametrize("label", ["ip", "mac", "shelf"])
def test_a_label_that_may_be_each_port_s_own_splits_no_router_but_is_pointed_out(read, label):
    ports = [snmp(f"sysName=ap,ifName=e{at},{label}=x{at}") for at in range(3)]
    two, three = read("".join(ports[:2])), read("".join(ports))
    assert (two.rates(), three.rates(), three.inputs.warnings) == ({"ap": FOUR}, {"ap": [6_000_000] * 3}, [])
    assert f"ports of 'ap' differ in '{label}'" in two.inputs.warnings[0]


def test_a_router_whose_address_changes_stays_one(read):
    spells = ("10.0.0.1", [0, 1]), ("10.0.0.2", [2, 3])
    lines = (snmp(f"sysName=ap,ifName=e{at},ip={ip}", polls=polls) for ip, polls in spells for at in (0, 1))
    result = read("".join(lines))
    assert (result.rates(), result.inputs.warnings) == ({"ap": FOUR}, [])


def test_rates_that_are_high_and_low_in_turn_are_pointed_out(read):
    rows = "".join(f"{T0 + 150 * at},ap,{8e6 if at % 2 else 2e6}\n" for at in range(24))
    (warning,) = read(f"timestamp,node_id,bps\n{rows}").inputs.warnings
    assert "'ap' are high and low in turn" in warning


@pytest.mark.parametrize("joint", "-_.")
def test_ports_that_are_taken_for_routers_are_pointed_out_and_the_advice_is_right(read, joint):
    def panel(*names, **options):
        headings = ",".join(f"{name} {way}" for name in names for way in ("rx", "tx"))
        return read(table(f"Time,{headings}", "{t}" + ",1 Mb/s" * 4, range(3)), **options)

    assert "as in `ap - west - rx`" in panel(f"ap{joint}east", f"ap{joint}west").inputs.warnings[0]
    assert "--node-id" in panel("uplink", "west").inputs.warnings[0]
    assert not panel(f"ap{joint}1", f"ap{joint}2").inputs.warnings
    assert panel("ap - east -", "ap - west -").rates() == {"ap": TWO}
    assert panel("uplink", "west", node_id="ap").rates() == {"ap": TWO}


def test_totals_under_bare_ports_names_are_pointed_out(read):
    assert "--node-id" in read(table("Time,eth0,eth1", "{t},1 Mb/s,1 Mb/s")).inputs.warnings[0]


@pytest.mark.parametrize("rates", [[5, 3, 6, 2, 7, 1, 4, 3], [2.5] * 4])
@pytest.mark.parametrize(
    ("headings", "router"), [("host,INOCTETS,OUTOCTETS", "ap,"), ("INOCTETS,OUTOCTETS", "")]
)
def test_rates_under_counters_names_are_read_as_rates(read, rates, headings, router):
    rows = "".join(f"{T0 + 300 * at},{router}{rate:e},0\n" for at, rate in enumerate(rates))
    content, truth = f"Date,{headings}\n{rows}", {"ap": [8 * rate for rate in rates]}
    with pytest.raises(MeshcastError, match=r"do not count up.*--unit B/s"):
        read(content, node_id="ap")
    assert read(content, node_id="ap", unit="B/s").rates() == truth
    assert read(f'"Vertical Label:","bytes per second"\n{content}', node_id="ap").rates() == truth


def test_real_counters_stay_counters_beside_a_unit(read):
    assert read(table("Date,host,INOCTETS,OUTOCTETS", "{t},ap,{n},0"), unit="B/s").rates() == {"ap": TWO}


def test_relayed_bytes_that_drop_out_of_line_protocol_cost_no_window(read):
    lines = "".join(
        f"node,nodeid=ap traffic.rx.bytes={ex.count(p)}i,traffic.tx.bytes=0i"
        f"{',traffic.forward.bytes=7i' * (p < 2)} {T0 + 300 * p}\n"
        for p in range(6)
    )
    result = read(lines)
    assert result.rates() == {"ap": [2_000_000] * 5}
    assert set(result.windows["default"].status) == {WindowStatus.OBSERVED}


def test_a_gzipped_file_is_read_and_a_damaged_one_is_named(read, monkeypatch):
    packed = gzip.compress(snmp("sysName=ap,ifName=e0").encode())
    assert read(packed).rates() == {"ap": TWO}
    for damaged in (packed[:-12], packed[:-8] + bytes(8), packed[:10] + b"\xff" * 20):
        with pytest.raises(MeshcastError, match="gzip data is damaged"):
            read(damaged)
    monkeypatch.setattr("streams.ingest.content.MAX_TEXT_BYTES", 1000)
    with pytest.raises(MeshcastError, match="split it"):
        read(gzip.compress(b"x" * 2000))
