"""yanic's raw output and state file, and nodes.json versions 1 and 2: respondd replies, with times."""

from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import dig, objects
from streams.ingest.collectors.respondd import SIGNS, media_of, read_reply


def nodes_of(document: dict[str, Any]) -> list[dict[str, Any]]:
    nodes = document.get("nodes")
    return objects(list(nodes.values()) if isinstance(nodes, dict) else nodes)


def recognises(sample: dict[str, Any]) -> bool:
    return sample.get("format") == "raw-nodes-jsonl" or any(node.keys() & SIGNS for node in nodes_of(sample))


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    for document in harvest.each(documents):
        nodes = nodes_of(document)
        media = {mac: medium for node in nodes for mac, medium in media_of(node.get("nodeinfo")).items()}
        written = document.get("updated_at") or document.get("timestamp")
        for node in nodes:
            node_id = next(filter(None, (dig(node, part, "node_id") for part in SIGNS)), None)
            if node.get("online", dig(node, "flags", "online")) is False and node.get("neighbours"):
                node = node | {"neighbours": None}
                harvest.neighbors(node_id, written)
            # An offline router keeps its last counters. Dated by the file, they would read as no traffic.
            read_reply(node_id, node.get("lastseen") or written, node, media, harvest)
