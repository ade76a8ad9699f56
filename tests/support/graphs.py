"""A link table's links in a form that is easy to compare."""

from types import SimpleNamespace

from topology.netjson import whole_graph


def links_of(table):
    """Each link's NetJSON properties, by its ends."""
    links = whole_graph("any", table)["links"]
    return {(link["source"], link["target"]): SimpleNamespace(**link["properties"]) for link in links}


def next_hops_of(table):
    """By router: a name, or GATEWAY or NO_ROUTE."""
    links = table.snapshot()
    hops = zip(links.routers, links.next_hop, strict=True)
    return {name: links.routers[hop] if hop >= 0 else hop for name, hop in hops}
