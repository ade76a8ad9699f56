"""Small outputs of each collector, about the routers `roof` and `mast`."""

import json

from tests.ingest.reading import T0

ROOF_MAC, MAST_MAC, CLIENT_MAC = "06:00:00:00:0a:01", "06:00:00:00:0b:01", "06:00:00:00:0c:99"
CONTACT = "someone@example.org"


def count(poll):
    """A counter that grows by 2 Mbit/s, polled every five minutes."""
    return 7_000_000_000 + 75_000_000 * poll


def jsonl(values):
    return "".join(json.dumps(value, separators=(",", ":")) + "\n" for value in values)


def net_line(poll, host="roof", interface="wan"):
    fields = f"bytes_recv={count(poll)}i,bytes_sent={count(poll) // 2}i,err_in=0i"
    return f"net,host={host},interface={interface} {fields} {T0 + 300 * poll}000000000\n"


def metric(name, poll, fields, **tags):
    return {"fields": fields, "name": name, "tags": tags, "timestamp": T0 + 300 * poll}


def net_metric(poll):
    fields = {"bytes_recv": count(poll), "bytes_sent": count(poll) // 2}
    return metric("net", poll, fields, host="roof", interface="wan")


def value_list(poll, values, plugin="interface", kind="if_octets", **more):
    names = {"host": "roof", "plugin": plugin, "plugin_instance": "wan", "type": kind, "type_instance": ""}
    return {
        "values": values,
        "dsnames": ["rx", "tx"],
        "time": T0 + 300 * poll,
        "interval": 300,
        **names,
        **more,
    }


def scrape(poll, mac=ROOF_MAC, peer=MAST_MAC):
    radio = f'bssid="{mac}",mode="Mesh Point",ifname="mesh0",frequency="5200",device="radio0"'
    return f"""# TYPE node_time_seconds gauge
node_time_seconds {T0 + 300 * poll}
node_boot_time_seconds {T0 - 5000}
node_load1 0.2
node_network_receive_bytes_total{{device="wan"}} {count(poll):e}
node_network_transmit_bytes_total{{device="wan"}} {count(poll) // 2}
wifi_network_noise_dbm{{{radio}}} -91
wifi_station_signal_dbm{{ifname="mesh0",mac="{peer.upper()}"}} -58
wifi_station_signal_dbm{{ifname="ap0",mac="{CLIENT_MAC}"}} -40
wifi_station_transmit_kilobits_per_second{{ifname="mesh0",mac="{peer.upper()}"}} 86700
"""


def nodeinfo(node_id, mac):
    return {
        "node_id": node_id,
        "hostname": f"{node_id} of {CONTACT}" if node_id == "mast" else "The roof",
        "owner": {"contact": CONTACT},
        "location": {"latitude": 48.1, "longitude": 11.5},
        "network": {"mesh": {"bat0": {"interfaces": {"wireless": [mac]}}}},
    }


def statistics(poll, forwarded=0):
    traffic = {"rx": count(poll), "tx": count(poll) / 2, "forward": forwarded * poll}
    counters = {name: {"bytes": value} for name, value in traffic.items()}
    return {"node_id": "roof", "uptime": 5000.5 + 300 * poll, "traffic": counters}


NEIGHBOURS = {
    "node_id": "roof",
    "batadv": {
        ROOF_MAC: {"neighbours": {MAST_MAC: {"tq": 204}, CLIENT_MAC: {"tq": 9}}},
        "06:00:00:00:0a:02": [],
    },
    "wifi": {ROOF_MAC: {"neighbours": {MAST_MAC: {"signal": -58, "noise": 165}}}},
}


def yanic(poll, seen=None):
    seen = poll if seen is None else seen
    roof = {"nodeinfo": nodeinfo("roof", ROOF_MAC), "statistics": statistics(seen), "neighbours": NEIGHBOURS}
    mast = {"nodeinfo": nodeinfo("mast", MAST_MAC), "statistics": None}
    nodes = [{"lastseen": T0 + 300 * seen, "online": seen == poll, **node} for node in (roof, mast)]
    return {"version": "1.0.0", "updated_at": T0 + 300 * poll + 20, "nodes": nodes}


def device(poll, mode="802.11s"):
    stations = [{"mac": MAST_MAC, "signal": -58}, {"mac": CLIENT_MAC, "signal": -40}]
    radio = {
        "mode": mode,
        "frequency": 5200,
        "htmode": "VHT80",
        "noise": -91,
        "tx_power": 17,
        "clients": stations,
    }
    counters = {"rx_bytes": count(poll), "tx_bytes": count(poll) // 2}
    return {
        "type": "DeviceMonitoring",
        "general": {"hostname": "roof", "local_time": T0 + 300 * poll, "uptime": 5000 + 300 * poll},
        "interfaces": [{"name": "wlan0", "mac": ROOF_MAC, "statistics": counters, "wireless": radio}],
    }


def matrix(polls):
    def series(direction, scale):
        labels = {
            "__name__": f"node_network_{direction}_bytes_total",
            "instance": "roof:9100",
            "device": "wan",
        }
        return {"metric": labels, "values": [[T0 + 300 * poll, str(count(poll) * scale)] for poll in polls]}

    result = [series("receive", 1), series("transmit", 0.5)]
    return {"status": "success", "data": {"resultType": "matrix", "result": result}}


def influx_answer(polls):
    rows = [[T0 + 300 * poll, count(poll), count(poll) // 2] for poll in polls]
    series = {"name": "net", "tags": {"host": "roof", "interface": "wan"}, "values": rows}
    return {
        "results": [
            {"statement_id": 0, "series": [series | {"columns": ["time", "bytes_recv", "bytes_sent"]}]}
        ]
    }


ENDS = {"source": "roof", "target": "mast"}
MESHVIEWER = {
    "timestamp": "2024-06-01T02:00:00+0200",
    "nodes": [
        {"node_id": "roof", "mac": ROOF_MAC, "owner": CONTACT, "location": {}},
        {"node_id": "mast", "mac": MAST_MAC, "location": {"latitude": 48.1, "longitude": 11.5}},
    ],
    "links": [
        {**ENDS, "type": "wifi", "source_tq": 0.8, "target_tq": 0},
        {**ENDS, "type": "other", "source_tq": 0.3, "target_tq": 0},
    ],
}
NETWORK_GRAPH = {
    "type": "NetworkGraph",
    "metric": "ETX",
    "nodes": [{"id": "roof"}, {"id": "mast", "local_addresses": ["10.1.0.9"]}],
    "links": [{"source": "roof", "target": "10.1.0.9", "cost": 1.25}],
}
OLSR = {
    "systemTime": T0,
    "topology": [
        {"lastHopIP": "roof", "destinationIP": "10.1.0.9", "linkQuality": 1, "neighborLinkQuality": 0.8}
    ],
    "mid": [{"ipAddress": "mast", "aliases": [{"ipAddress": "10.1.0.9"}]}],
}
BATADV_VIS = {
    "vis": [
        {
            "primary": ROOF_MAC,
            "neighbors": [{"router": ROOF_MAC, "neighbor": "06:00:00:00:0B:02", "metric": "1.250"}],
            "clients": [CLIENT_MAC],
        },
        {"primary": MAST_MAC, "secondary": ["06:00:00:00:0b:02"]},
    ]
}
WIFI = {"signal": -58, "noise": -91, "tx_mhz": 40, "tx_rate": 86700}
OPENWIFIMAP = {
    "rows": [
        {
            "id": "roof",
            "geometry": {"coordinates": [11.5, 48.1]},
            "value": {
                "mtime": "2024-06-01T00:00:00Z",
                "links": [{"id": "mast", "quality": "0.8", "wifi": WIFI}],
            },
        }
    ]
}

POLLS = range(3)
TRAFFIC = {
    "influx": ["".join(map(net_line, POLLS))],
    "telegraf": [jsonl(map(net_metric, POLLS))],
    "collectd": [[value_list(poll, [count(poll), count(poll) // 2]) for poll in POLLS]],
    "prometheus": ["".join(f'node_uname_info{{nodename="roof"}} 1\n{scrape(poll)}' for poll in POLLS)],
    "prometheus-range": [matrix(POLLS)],
    "influx-json": [influx_answer(POLLS)],
    "yanic": list(map(yanic, POLLS)),
    "devicemonitoring": list(map(device, POLLS)),
}
"""In each, `roof` receives 2 Mbit/s and sends 1 Mbit/s for two windows."""
RESPONDD = [
    {"neighbours": NEIGHBOURS},
    {"nodeinfo": nodeinfo("roof", ROOF_MAC)},
    {"nodeinfo": nodeinfo("mast", MAST_MAC)},
]
MAPS = {
    "meshviewer": MESHVIEWER,
    "networkgraph": NETWORK_GRAPH,
    "olsr": OLSR,
    "batadv-vis": BATADV_VIS,
    "openwifimap": OPENWIFIMAP,
    "respondd": RESPONDD,
    "yanic": yanic(0),
}
"""Each has one link, of quality 0.8."""
