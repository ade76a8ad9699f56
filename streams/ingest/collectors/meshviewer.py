"""meshviewer.json: a Freifunk community's map, with links but no traffic."""

from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.links import MEDIA
from streams.ingest.collectors.loose import dig, mapping, moment_ms, number, objects, text


def recognises(sample: dict[str, Any]) -> bool:
    return isinstance(sample.get("links"), list) and any(
        "node_id" in node for node in objects(sample.get("nodes"))
    )


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    for document in harvest.each(documents):
        time = document.get("timestamp") or dig(document, "meta", "timestamp")
        if (moment_ms(time) or 0) > harvest.intake.now_ms:
            time = harvest.intake.now_ms  # Some maps give local time, with no offset.
        for node in objects(document.get("nodes")):
            node_id, place = node.get("node_id"), mapping(node.get("location"))
            position = {name: place.get(name) for name in ("latitude", "longitude")}
            harvest.router(node_id, time, node.get("hostname"), **position)
            harvest.addresses(node_id, node.get("mac"))
            harvest.neighbors(node_id, time)
        for link in objects(document.get("links")):
            medium = MEDIA.get(text(link.get("type")))
            for near, far in (("source", "target"), ("target", "source")):
                harvest.addresses(link.get(near), link.get(f"{near}_addr"))
                harvest.neighbors(link.get(near), time)
                # A direction that nobody reported has a TQ of 0.
                quality = number(link.get(f"{near}_tq")) or None
                harvest.link(link.get(near), link.get(far), time, quality, medium=medium)
