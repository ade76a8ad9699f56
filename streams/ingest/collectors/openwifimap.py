"""OpenWiFiMap's view of all nodes."""

from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import dbm, dig, listed, mapping, moment_ms, number, objects


def rows_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    return objects(document.get("rows") or dig(document, "JSON", "rows"))


def recognises(sample: dict[str, Any]) -> bool:
    return any(mapping(row.get("value")).keys() & {"latlng", "links"} for row in rows_of(sample))


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    for document in harvest.each(documents):
        rows = rows_of(document)
        # The map is one snapshot, and has no time of its own. A row with a wrong clock must not date it.
        times = (moment_ms(dig(row, "value", "mtime")) for row in rows)
        time = max((one for one in times if one and one <= harvest.intake.now_ms), default=None)
        for row in rows:
            node_id, node = row.get("id"), mapping(row.get("value"))
            place = listed(node.get("latlng")) or listed(dig(row, "geometry", "coordinates"))[1::-1]
            position = dict(zip(("latitude", "longitude"), place, strict=False))
            harvest.router(node_id, time, node.get("hostname"), **position)
            harvest.neighbors(node_id, time)
            for link in objects(node.get("links")):
                harvest.addresses(node_id, link.get("sourceAddr4"))
                harvest.link(node_id, link.get("id"), time, number(link.get("quality")), **radio(link))


def radio(link: dict[str, Any]) -> dict[str, Any]:
    wifi = mapping(link.get("wifi"))
    return wifi and {
        "medium": "radio",
        "signal_dbm": dbm(wifi.get("signal")),
        "noise_dbm": dbm(wifi.get("noise")),
        "bandwidth_mhz": wifi.get("tx_mhz"),
        "phy_rate_bps": number(wifi.get("tx_rate"), 1e3) or None,
    }
