"""NetJSON NetworkGraph."""

from collections.abc import Sequence
from typing import Any

from streams.ingest.collectors.harvest import Document, Harvest
from streams.ingest.collectors.loose import dig, inverse, listed, mapping, objects, text

ONE_AT_BEST = {"etx", "tq"}
"""Metrics whose cost is the inverse of a delivery ratio. Others say nothing of quality."""


def recognises(sample: dict[str, Any]) -> bool:
    return "NetworkGraph" in (
        sample.get("type"),
        *(one.get("type") for one in objects(sample.get("collection"))),
    )


def read(documents: Sequence[Document], harvest: Harvest) -> None:
    for document in harvest.each(documents):
        for graph in objects(document.get("collection", document)):
            for node in objects(graph.get("nodes")):
                read_node(node, harvest)
            read_links(objects(graph.get("links")), text(graph.get("metric")).lower() in ONE_AT_BEST, harvest)


def read_node(node: dict[str, Any], harvest: Harvest) -> None:
    node_id, place = node.get("id"), mapping(dig(node, "properties", "location"))
    name = node.get("label") or dig(node, "properties", "hostname")
    harvest.router(node_id, None, name, latitude=place.get("lat"), longitude=place.get("lng"))
    harvest.addresses(node_id, node_id, *listed(node.get("local_addresses")))
    harvest.neighbors(node_id, None)


def read_links(links: list[dict[str, Any]], rated: bool, harvest: Harvest) -> None:
    costs = {
        (text(link.get("source")), text(link.get("target"))): link.get("cost")
        for link in links
        if dig(link, "properties", "status") != "down"
    }
    # Most graphs list a pair once, although its cost is that of one direction.
    for (source, target), cost in ({ends[::-1]: cost for ends, cost in costs.items()} | costs).items():
        harvest.neighbors(source, None)
        harvest.link(source, target, None, inverse(cost) if rated else None)
