"""collectd's JSON, from write_http or write_kafka.

With StoreRates, which write_kafka has on by default, `if_octets` holds rates, and nothing says so.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import dig, listed, moment_ms, number, text

LARGEST_WHOLE_RATE = 12_500_000
"""In bytes a second. collectd divides by a nanosecond clock, so its rates are hardly ever whole numbers."""


def recognises(sample: dict[str, Any]) -> bool:
    return "values" in sample and "plugin" in sample


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    octets: dict[str, list[tuple[int, dict[str, Any], Any, Any]]] = defaultdict(list)
    batched = any(len(listed(document)) > 1 for _, document in documents)
    for entry in harvest.each(documents):
        host, kind, values = text(entry.get("host")), entry.get("type"), listed(entry.get("values"))
        if kind == "if_octets" and entry.get("plugin") in ("interface", "snmp"):
            named = dict(zip(map(text, listed(entry.get("dsnames")) or ("rx", "tx")), values, strict=False))
            if named.keys() >= {"rx", "tx"}:
                octets[host].append((harvest.position, entry, named["rx"], named["tx"]))
            else:
                harvest.refuse("bad_record", "if_octets needs the values rx and tx.")
        elif kind == "uptime" and entry.get("plugin") == "uptime" and values:
            harvest.uptime(host, entry.get("time"), values[0])
        elif kind in ("signal_power", "signal_noise") and values:
            level = {"signal" if kind == "signal_power" else "noise": values[0]}
            harvest.radio(host, entry.get("plugin_instance"), **level)
    for host, readings in octets.items():
        rates = are_rates([value for reading in readings for value in reading[2:]], batched)
        for harvest.position, entry, rx, tx in readings:
            interface = entry.get("plugin_instance") or entry.get("type_instance")
            if not rates or dig(entry, "meta", "meshcast") == "counters":
                harvest.counters(host, entry.get("time"), interface, rx, tx)
            elif rx is not None and tx is not None:
                rate = {"rx_bps": number(rx, 8), "tx_bps": number(tx, 8)}
                harvest.add({"node_id": host, "timestamp": midpoint(entry), "interface": interface, **rate})


def are_rates(values: list[Any], batched: bool) -> bool:
    """Only a rate is null or has a fraction. Small whole numbers follow their plugin's default.

    write_http sends counters, in batches; write_kafka sends rates, one to a message.
    """
    counts = [number(value) or 0.0 for value in values]
    if None in values or not all(count.is_integer() for count in counts):
        return True
    return not batched and max(counts) <= LARGEST_WHOLE_RATE


def midpoint(entry: dict[str, Any]) -> Any:
    """A rate describes the interval that ends at its time."""
    time_ms = moment_ms(entry.get("time"))
    return time_ms and time_ms - (number(entry.get("interval"), 1000) or 0) / 2
