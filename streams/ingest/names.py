"""The one table of names: what a heading, a label or a metric means in any format, and in what unit."""

import re
import unicodedata
from functools import lru_cache
from typing import NamedTuple

from schemas.inputs import RECORDS


class Meaning(NamedTuple):
    field: str
    scale: float | None = 1.0
    """What turns a value into the field's own unit, or None where the name gives no unit."""
    bits: int = 0
    """A counter's width, where its name declares one."""
    port: str = ""
    """The interface, where the metric's name stands for one."""


FIELDS = {"kind"} | {
    field.alias or name for model in RECORDS.values() for name, field in model.model_fields.items()
}
RATES = {"rx_bps", "tx_bps", "bps"}
COUNTERS = {"rx_bytes", "tx_bytes", "forward_bytes"}
TRAFFIC = RATES | COUNTERS
BOTH_COUNTERS = Meaning("rx_bytes"), Meaning("tx_bytes")

# What collectors call their measurements. Only these are read from a stream of metrics, where a field
# called `total` or `rx_bytes` may be about memory or a container.
METRICS = {
    Meaning("rx_bytes", bits=64): "ifHCInOctets",
    Meaning("tx_bytes", bits=64): "ifHCOutOctets",
    Meaning("rx_bytes"): "bytes_recv bytes-in in_octets network_receive_bytes_total network_receive_bytes"
    " wifi_station_receive_bytes_total",
    Meaning("tx_bytes"): "bytes_sent bytes-out out_octets network_transmit_bytes_total network_transmit_bytes"
    " wifi_station_transmit_bytes_total",
    Meaning("rx_bytes", bits=32): "ifInOctets",
    Meaning("tx_bytes", bits=32): "ifOutOctets",
    Meaning("rx_bytes", port="bat0"): "traffic.rx.bytes",
    Meaning("tx_bytes", port="bat0"): "traffic.tx.bytes",
    Meaning("forward_bytes", port="bat0.forward"): "traffic.forward.bytes",
    Meaning("uptime_s"): "time.up system.uptime",
    # Operators may or may not convert SNMP's hundredths of a second, so these two scales are only likely.
    Meaning("uptime"): "uptime",
    Meaning("uptime", 0.01): "sysUpTime sysUpTimeInstance",
    Meaning("boot_s"): "boot_time_seconds boot_time",
    Meaning("if_type"): "ifType",
    Meaning("clock_s"): "time_seconds node_time",
    Meaning("labels"): "sysName ifName ifDescr ifType_info network_info wifi_network_info uname_info",
    Meaning("signal_dbm"): "wifi_station_signal_dbm wireless.level",
    Meaning("noise_dbm"): "wifi_network_noise_dbm wireless.noise",
    Meaning("frequency_mhz", 1e-6): "wifi_interface_frequency_hertz",
    Meaning("phy_rate_bps"): "wifi_station_transmit_bits_per_second",
    Meaning("phy_rate_bps", 1e3): "wifi_station_transmit_kilobits_per_second",
    Meaning("throughput_bps"): "wifi_station_expected_throughput_bits_per_second",
    Meaning("throughput_bps", 1e3): "wifi_station_expected_throughput_kilobits_per_second",
    Meaning("quality", 0.01): "tq",
}
METRIC = {name.lower(): sense for sense, names in METRICS.items() for name in names.split()}
AFFIXES = re.compile(
    r"^[\w.:-]+[_.:](?=if(hc)?(in|out)octets)|(?<=octets)_total$"
    r"|^((last|first|max|mean)_)?(node_|(net|system|snmp|interface|node)[._])?"
)
"""Exporters and queries put an aggregate or the measurement before a metric's name. SNMP's names are safe to
know after any prefix."""

# What labels and columns are called, without case or punctuation. Earlier spellings win. A `site` is whatever
# tells two routers of one name apart.
SYNONYMS = {
    "timestamp": "time datetime ts epoch unixtime timeutc timestamputc start date clock",
    "node_id": "node routerid router sysname host hostname nodename routername devicename",
    "agent": "agenthost exportedinstance instance url",
    "site": "location datacenter dc region deviceid hostid machineid serial serialnumber uuid rack"
    " room building campus town city siteid sitename mgmtip managementip deviceip hostip routerip",
    "address": "ip ipaddress ipaddr addr ipv4 ipv6",
    "interface": "iface ifname interfacename portname intf nic ifdescr device ifalias port",
    "if_index": "index",
    "source": "sourceid",
    "target": "targetid",
    "source_interface": "sourceport",
    "target_interface": "targetport peerinterface",
    "mac": "macaddress macaddr hwaddr",
    "direction": "",
    "rx_bytes": "bytesreceived receivedbytes receivebytes inbytes inoctets",
    "tx_bytes": "sentbytes transmitbytes outbytes outoctets",
    "rx_bps": "bitsreceived bitsin",
    "tx_bps": "bitssent bitsout",
    "bps": "traffic totalbps",
    "latitude": "lat",
    "longitude": "lon lng long",
    "neighbors": "neighbours",
    "aliases": "alias",
    "metric": "field series item itemname legend",
    "value": "",
}
SPELLINGS = {field.replace("_", ""): Meaning(field) for field in sorted(FIELDS | SYNONYMS.keys())}
SPELLINGS |= {name: Meaning(field) for field, names in SYNONYMS.items() for name in names.split()}
SPELLINGS |= {
    spelling: sense
    for name, sense in METRIC.items()
    if sense.field in COUNTERS or name in ("uptime", "time.up")
    for spelling in (re.sub(r"[._-]", "", name), re.sub(r"[._]", "", f"node{name}"))
}
RANK = {spelling: rank for rank, spelling in enumerate(SPELLINGS)}

# Headings that need a unit, beside them or in their cells.
QUANTITIES = {
    "rx_bps": "rx in inbound incoming ingress received receive receiving recv download"
    " rcvd inbits trafficin netifin",
    "tx_bps": "tx out outbound outgoing egress sent transmit transmitted trans upload trafficout netifout"
    " sending xmit outbits",
    "bps": "total traffic rate throughput",
    "capacity_bps": "capacity",
    "phy_rate_bps": "phyrate",
    "bandwidth_mhz": "bandwidth width",
    "frequency_mhz": "frequency",
    "distance_m": "distance",
    "gain_dbi": "gain",
    "tx_power_dbm": "txpower",
    "signal_dbm": "signal",
    "noise_dbm": "noise",
}
QUANTITY = {word: field for field, words in QUANTITIES.items() for word in words.split()}
PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30}
RATE_UNIT = re.compile(
    r"(?i:([kmgt]i?)?)((?i:bits?|bytes?)|b|B)((?i:/s|/sec|ps|[_ ]per[_ ]second|_s)|(?<=B)s)"
)
UNITS = {
    "mhz": {"khz": 1e-3, "mhz": 1.0, "ghz": 1e3},
    "m": {"m": 1.0, "km": 1e3},
    "dbi": {"dbi": 1.0},
    "dbm": {"dbm": 1.0},
    "s": {"s": 1.0},
}
BYTES_A_SECOND = re.compile(r"^[a-z]+[_ ]Bps$|[(\[]Bps")
"""Here the capital is meant, which it is not in `Rx Bps`."""
WITH_UNIT = re.compile(r"(.+?)[\s_(\[]+([^\s(\[]+?(?: per second)?)[)\]]?")

PORT = re.compile(
    r"(?:eth|ether|en[ops]|wlan|wl[ops]|phy|ath|sfp|vlan|bond|bat|br|wg|tun|gi|te)\d\S*"
    r"|(?:br|ge|xe|sfp|pppoe)-\S+"
    r"|[lw]an\d*|lo|mesh0|port ?\d+|\w*ethernet\d\S*",
    re.IGNORECASE,
)
"""The names that systems give their ports."""

IF_TYPES = {
    6: "ethernetcsmacd ethernet",
    23: "ppp",
    24: "softwareloopback loopback",
    53: "propvirtual virtual",
    71: "ieee80211 wireless",
    131: "tunnel",
    135: "l2vlan",
    136: "l3ipvlan",
    161: "ieee8023adlag",
    209: "bridge",
}
"""IANA's numbers, with the names that SNMP and NetJSON give them."""
IF_TYPE = {name: number for number, names in IF_TYPES.items() for name in names.split()}


@lru_cache(maxsize=4096)
def fold(heading: str) -> str:
    return re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", heading)).lower()


def rank(heading: str) -> int:
    """Lower for the heading to prefer, of several with one meaning."""
    sense = meaning(heading)
    return RANK.get(fold(heading), len(RANK) + (sense is None or sense.scale is None))


@lru_cache(maxsize=4096)
def metric_named(name: str) -> Meaning | None:
    return METRIC.get(name.lower()) or METRIC.get(AFFIXES.sub("", name.lower()))


@lru_cache(maxsize=4096)
def meaning(heading: str) -> Meaning | None:
    """What a table's heading or a label's name means."""
    heading, folded = unicodedata.normalize("NFKC", heading).strip(), fold(heading)
    if folded in SPELLINGS and not BYTES_A_SECOND.search(heading):
        return SPELLINGS[folded]
    if folded in QUANTITY:
        return Meaning(QUANTITY[folded], None)
    parts = WITH_UNIT.fullmatch(heading) if len(heading) < 100 else None
    if parts and (field := QUANTITY.get(fold(parts[1]))) and (scale := scale_of(parts[2], field)):
        return Meaning(field, scale)
    return Meaning("bps", scale) if (scale := scale_of(heading, "bps")) else metric_named(heading)


def field_of(heading: str) -> str:
    sense = meaning(heading)
    return sense.field if sense else ""


def is_direction(word: str) -> bool:
    return QUANTITY.get(word.strip().lower()) in ("rx_bps", "tx_bps")


def scale_of(unit: str, field: str) -> float | None:
    """What turns a number in `unit` into `field`'s own unit, if it measures the same thing."""
    if not field.endswith("bps"):
        return UNITS.get(field.rpartition("_")[2], {}).get(unit.lower())
    rate = RATE_UNIT.fullmatch(unit)
    if not rate or (prefix := PREFIXES.get((rate[1] or "").lower())) is None:
        return None
    # In MBPS the capital B says nothing.
    return prefix * (8 if rate[2].lower().startswith("byte") or (rate[2] == "B" and rate[3].islower()) else 1)


def if_type_of(name: str) -> int | None:
    """Read `6`, `ethernetCsmacd` or `ethernetCsmacd(6)`."""
    digits = re.search(r"(?:^|\()(\d{1,3})(?:\.0|\))?$", name)
    return int(digits[1]) or None if digits else IF_TYPE.get(name.lower())
