"""The readers, and the interface that they share."""

from collections.abc import Sequence
from typing import Any, Protocol

from streams.ingest.collectors import (
    batadv_vis,
    collectd,
    device_monitoring,
    influx,
    meshviewer,
    network_graph,
    olsr,
    openwifimap,
    prometheus,
    prometheus_range,
    respondd,
    telegraf,
    yanic,
)
from streams.ingest.collectors.harvest import Document, Harvest


class Reader(Protocol):
    """A module. Its documents are decoded JSON values or, for a text format, lines as bytes."""

    def recognises(self, sample: Any, /) -> bool:
        """Judge by one JSON object, or by a text's first lines."""

    def read(self, documents: Sequence[Document], harvest: Harvest, /) -> None:
        """Tell `harvest` what the documents say, whatever their shape, without raising."""


JSON_READERS: dict[str, Reader] = {
    "telegraf": telegraf,
    "collectd": collectd,
    "networkgraph": network_graph,
    "devicemonitoring": device_monitoring,
    "yanic": yanic,
    "respondd": respondd,
    "meshviewer": meshviewer,
    "olsr": olsr,
    "batadv-vis": batadv_vis,
    "openwifimap": openwifimap,
    "prometheus-range": prometheus_range,
}
TEXT_READERS: dict[str, Reader] = {"prometheus": prometheus, "influx": influx}


def json_format(document: Any) -> str | None:
    """The collector that wrote an object, or an array of them."""
    sample = document[0] if isinstance(document, list) and document else document
    if not isinstance(sample, dict):
        return None
    return next((name for name, reader in JSON_READERS.items() if reader.recognises(sample)), None)
