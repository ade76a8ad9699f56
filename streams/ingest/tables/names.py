"""Which field a column's heading means, and in what unit."""

import re
from typing import NamedTuple

from schemas.inputs import RECORDS

FIELDS = {"kind"} | {
    field.alias or name for model in RECORDS.values() for name, field in model.model_fields.items()
}
# Earlier spellings win where a table has several.
SYNONYMS = {
    "timestamp": "time datetime ts epoch unixtime timeutc timestamputc start date",
    "node_id": "node routerid router host hostname instance sysname",
    "interface": "iface ifname ifdescr device",
    "rx_bytes": "bytesrecv bytesreceived receivedbytes receivebytes bytesin inbytes"
    " ifhcinoctets ifinoctets inoctets nodenetworkreceivebytestotal",
    "tx_bytes": "bytessent sentbytes transmitbytes bytesout outbytes"
    " ifhcoutoctets ifoutoctets outoctets nodenetworktransmitbytestotal",
    "bps": "traffic totalbps",
    "uptime_s": "uptime",
    "latitude": "lat",
    "longitude": "lon lng long",
    "neighbors": "neighbours",
    "aliases": "alias",
    "metric": "",
    "value": "",
}
SPELLINGS = {field.replace("_", ""): field for field in sorted(FIELDS | SYNONYMS.keys())} | {
    spelling: field for field, spellings in SYNONYMS.items() for spelling in spellings.split()
}
OWN_SPELLINGS = {field.replace("_", "") for field in FIELDS} | {"neighbours"}
RANK = {spelling: rank for rank, spelling in enumerate(SPELLINGS)}
QUANTITIES = {
    "rx_bps": "rx in inbound received receive recv download",
    "tx_bps": "tx out outbound sent transmit transmitted upload",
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
"""Headings that need a unit, beside them or in their cells."""
QUANTITY = {word: field for field, words in QUANTITIES.items() for word in words.split()}
PREFIXES = {"": 1.0, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "ki": 2.0**10, "mi": 2.0**20, "gi": 2.0**30}
RATE_UNIT = re.compile(r"(?i:([kmgt]i?)?)((?i:bits?|bytes?)|b|B)((?i:/s|/sec|ps|_s|_per_second))")
UNITS = {
    "mhz": {"khz": 1e-3, "mhz": 1.0, "ghz": 1e3},
    "m": {"m": 1.0, "km": 1e3},
    "dbi": {"dbi": 1.0},
    "dbm": {"dbm": 1.0},
    "s": {"s": 1.0},
}
BYTES_A_SECOND = re.compile(r"^[a-z]+[_ ]Bps$|[(\[]Bps")
"""Here the capital is meant, which it is not in `Rx Bps`."""
WITH_UNIT = re.compile(r"(.+?)[\s_(\[]+([^\s(\[]+?)[)\]]?")


class Meaning(NamedTuple):
    field: str
    scale: float | None = 1.0
    """None where the heading gives no unit."""
    rank: int = len(RANK)


def fold(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading).lower()


def is_field(key: str) -> bool:
    """Whether a JSON key is a field's own name, in any case. Other keys are ignored, as on the topics."""
    return fold(key) in OWN_SPELLINGS


def scale_of(unit: str, field: str) -> float | None:
    """What turns a number in `unit` into `field`'s own unit, if it measures the same thing."""
    if not field.endswith("bps"):
        return UNITS.get(field.rpartition("_")[2], {}).get(unit.lower())
    rate = RATE_UNIT.fullmatch(unit)
    if not rate or (prefix := PREFIXES.get((rate[1] or "").lower())) is None:
        return None
    # In MBPS the capital B says nothing.
    return prefix * (8 if rate[2].lower().startswith("byte") or (rate[2] == "B" and rate[3].islower()) else 1)


def meaning(heading: str) -> Meaning | None:
    folded = fold(heading)
    if folded in SPELLINGS and not BYTES_A_SECOND.search(heading):
        return Meaning(SPELLINGS[folded], 1.0, RANK[folded])
    if folded in QUANTITY:
        return Meaning(QUANTITY[folded], None, len(RANK) + 1)
    parts = WITH_UNIT.fullmatch(heading.strip()) if len(heading) < 100 else None
    if parts and (field := QUANTITY.get(fold(parts[1]))) and (scale := scale_of(parts[2], field)):
        return Meaning(field, scale)
    return Meaning("bps", scale) if (scale := scale_of(heading.strip(), "bps")) else None
