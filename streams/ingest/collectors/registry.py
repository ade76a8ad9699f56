"""The collectors' formats: how each is recognised, and what reads it."""

from collections.abc import Callable
from typing import Any, NamedTuple

from streams.ingest.collectors import collectd, gluon, influx, maps, openwisp, prometheus
from streams.ingest.telemetry import Telemetry


class Format(NamedTuple):
    recognises: Callable[[Any], bool]
    """Judges by one JSON object, or by a text's first lines."""
    read: Callable[[Any, Telemetry], None]
    """Takes decoded JSON values of any shape, or pieces of text, each with its position."""


JSON_FORMATS = {
    "telegraf": Format(influx.is_telegraf, influx.read_telegraf),
    "collectd": Format(collectd.is_collectd, collectd.read_collectd),
    "networkgraph": Format(maps.is_netjson, maps.read_netjson),
    "devicemonitoring": Format(openwisp.is_device_monitoring, openwisp.read_device_monitoring),
    "yanic": Format(gluon.is_yanic, gluon.read_yanic),
    "respondd": Format(gluon.is_respondd, gluon.read_respondd),
    "meshviewer": Format(maps.is_meshviewer, maps.read_meshviewer),
    "olsr": Format(maps.is_olsr, maps.read_olsr),
    "batadv-vis": Format(maps.is_batadv_vis, maps.read_batadv_vis),
    "openwifimap": Format(maps.is_openwifimap, maps.read_openwifimap),
    "prometheus-range": Format(prometheus.is_prometheus_answer, prometheus.read_prometheus_answer),
    "influx-json": Format(influx.is_influx_answer, influx.read_influx_answer),
}
TEXT_FORMATS = {
    "prometheus": Format(prometheus.is_exposition, prometheus.read_exposition),
    "influx": Format(influx.is_line_protocol, influx.read_line_protocol),
}


def json_format(document: Any, likely: str | None = None) -> str | None:
    """The collector that wrote an object, or an array of them."""
    sample = document[0] if type(document) is list and document else document
    if type(sample) is not dict:
        return None
    if likely and JSON_FORMATS[likely].recognises(sample):
        return likely
    return next((name for name, reader in JSON_FORMATS.items() if reader.recognises(sample)), None)
