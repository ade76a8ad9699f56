"""olsrd's jsoninfo plugin, asked for its topology and aliases."""

from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import dig, number, objects


def recognises(sample: dict[str, Any]) -> bool:
    topology = sample.get("topology")
    return isinstance(topology, list) and (
        "systemTime" in sample or any("lastHopIP" in e for e in objects(topology))
    )


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    for document in harvest.each(documents):
        time = document.get("systemTime")
        for entry in objects(document.get("mid")):
            main = dig(entry, "main", "ipAddress") or entry.get("ipAddress")
            harvest.addresses(
                main, main, *(alias.get("ipAddress") for alias in objects(entry.get("aliases")))
            )
        for edge in objects(document.get("topology")):
            ends = edge.get("lastHopIP"), edge.get("destinationIP")
            # This product is 1/ETX. tcEdgeCost says the same, on a scale that depends on olsrd's version.
            there, back = number(edge.get("linkQuality")), number(edge.get("neighborLinkQuality"))
            quality = None if there is None or back is None else there * back
            for node_id, peer in (ends, ends[::-1]):
                harvest.neighbors(node_id, time)
                harvest.link(node_id, peer, time, quality)
