"""Telegraf's JSON, and the metrics of both its encodings: net, system, wireless, snmp and yanic's."""

from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.links import MEDIA
from streams.ingest.collectors.loose import mapping, number, objects, text
from streams.ingest.collectors.respondd import read_traffic

SNMP_COUNTERS = (("ifHCInOctets", "ifHCOutOctets", 64), ("ifInOctets", "ifOutOctets", 32))
# On SNMP metrics `host` is the machine that runs Telegraf.
SNMP_ROUTER = ("sysName", "hostname", "agent_host", "source")
SNMP_INTERFACE = ("ifDescr", "ifName", "ifIndex", "index")
SNMP_UPTIME = ("uptime", "sysUpTime", "sysUpTimeInstance")


def recognises(sample: dict[str, Any]) -> bool:
    return any("name" in metric and isinstance(metric.get("fields"), dict) for metric in metrics_of(sample))


def metrics_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(document.get("metrics", document))


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    for document in harvest.each(documents):
        for metric in metrics_of(document):
            tags, fields = mapping(metric.get("tags")), mapping(metric.get("fields"))
            read_metric(metric.get("name"), tags, fields, metric.get("timestamp"), harvest)


def read_metric(name: Any, tags: dict[str, Any], fields: dict[str, Any], time: Any, harvest: Harvest) -> None:
    host, harvest.mesh = tags.get("host"), text(tags.get("mesh")) or None
    # The net input is known by its fields, since operators rename measurements.
    if "bytes_recv" in fields and tags.get("interface", "all") != "all":
        harvest.counters(host, time, tags["interface"], fields["bytes_recv"], fields.get("bytes_sent"))
    elif name == "system":
        harvest.uptime(host, time, fields.get("uptime"))
    elif name == "wireless":
        harvest.radio(host, tags.get("interface"), fields.get("level"), fields.get("noise"))
    elif name == "node" and "nodeid" in tags:
        counters = [fields.get(f"traffic.{counter}.bytes") for counter in ("rx", "tx", "forward")]
        read_traffic(tags["nodeid"], time, counters, fields.get("time.up"), harvest)
        harvest.router(tags["nodeid"], time, tags.get("hostname"))
    elif name == "link" and "source.id" in tags:
        read_yanic_link(tags, number(fields.get("tq")), time, harvest)
    else:
        read_snmp(fields | tags, time, harvest)
    harvest.mesh = None


def read_yanic_link(tags: dict[str, Any], tq_percent: float | None, time: Any, harvest: Harvest) -> None:
    for end in ("source", "target"):
        harvest.addresses(tags.get(f"{end}.id"), tags.get(f"{end}.addr"))
    harvest.neighbors(tags["source.id"], time)
    quality, medium = tq_percent and tq_percent / 100, MEDIA.get(text(tags.get("type")))
    harvest.link(tags["source.id"], tags.get("target.id"), time, quality, medium=medium)


def read_snmp(values: dict[str, Any], time: Any, harvest: Harvest) -> None:
    """The operator names SNMP's measurements, and chooses what is a tag and what a field."""
    node_id = first(values, SNMP_ROUTER)
    for rx, tx, bits in SNMP_COUNTERS:
        if rx in values:
            interface = first(values, SNMP_INTERFACE)
            harvest.counters(node_id, time, interface, values[rx], values.get(tx), counter_bits=bits)
            break
    if node_id and (uptime := first(values, SNMP_UPTIME)):
        for name in filter(None, map(values.get, SNMP_ROUTER)):
            harvest.uptime(name, time, uptime)
        harvest.addresses(node_id, values.get("agent_host"), values.get("source"))


def first(values: dict[str, Any], names: tuple[str, ...]) -> Any:
    return next(filter(None, map(values.get, names)), None)
