"""collectd's JSON, from write_http or write_kafka.

With StoreRates, which write_kafka has on by default, `if_octets` holds rates, and nothing says so.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from streams.ingest.labels import Labels
from streams.ingest.loose import dig, listed, moment_ms, number, text
from streams.ingest.names import BOTH_COUNTERS, Meaning
from streams.ingest.telemetry import Document, Telemetry

LARGEST_WHOLE_RATE = 12_500_000
"""In bytes a second. collectd divides by a nanosecond clock, so its rates are hardly ever whole numbers."""
RATES = Meaning("rx_bps", 8), Meaning("tx_bps", 8)
ORDERS = (["rx", "tx"], ["tx", "rx"])
LEVELS = {"signal_power": "signal_dbm", "signal_noise": "noise_dbm"}

Reading = tuple[int, dict[str, Any], list[Any]]
"""A position, the value list there, and its received and sent values."""


def is_collectd(sample: dict[str, Any]) -> bool:
    return "values" in sample and "plugin" in sample


def read_collectd(documents: Sequence[Document], telemetry: Telemetry) -> None:
    octets: dict[str, list[Reading]] = defaultdict(list)
    batched, add = any(len(listed(document)) > 1 for _, document in documents), telemetry.points.add_point
    for entry in telemetry.each(documents):
        host, kind, values = text(entry.get("host")), text(entry.get("type")), listed(entry.get("values"))
        if kind == "if_octets" and entry.get("plugin") in ("interface", "snmp"):
            names = entry.get("dsnames") or ORDERS[0]
            if len(values) == 2 and names in ORDERS:
                octets[host].append((telemetry.position, entry, values if names[0] == "rx" else values[::-1]))
            else:
                telemetry.refuse("bad_record", "if_octets needs the values rx and tx.")
        elif kind == "uptime" and entry.get("plugin") == "uptime" and values:
            add(Labels(host), (Meaning("uptime_s"),), entry.get("time"), values[:1], telemetry.position)
        elif kind in LEVELS and values:
            telemetry.sightings.radio(host, entry.get("plugin_instance"), **{LEVELS[kind]: values[0]})
    for host, readings in octets.items():
        rates = are_rates([value for _, _, values in readings for value in values], batched)
        ports: dict[str, Labels] = {}
        for position, entry, (rx, tx) in readings:
            name = text(entry.get("plugin_instance") or entry.get("type_instance"))
            series = ports.get(name) or ports.setdefault(name, Labels(host, name))
            is_rate = rates and dig(entry, "meta", "meshcast") != "counters"
            time, metrics = (midpoint(entry), RATES) if is_rate else (entry.get("time"), BOTH_COUNTERS)
            if rx is not None and tx is not None:
                add(series, metrics, time, (rx, tx), position)


def are_rates(values: list[Any], batched: bool) -> bool:
    """Only a rate is null or has a fraction. Small whole numbers follow their plugin's default.

    write_http sends counters, in batches; write_kafka sends rates, one to a message.
    """
    if None in values or not all(value.is_integer() for value in values if type(value) is float):
        return True
    return not batched and all((number(value) or 0) <= LARGEST_WHOLE_RATE for value in values)


def midpoint(entry: dict[str, Any]) -> Any:
    """A rate describes the interval that ends at its time."""
    time_ms = moment_ms(entry.get("time"))
    return time_ms and time_ms - (number(entry.get("interval"), 1000) or 0) / 2
