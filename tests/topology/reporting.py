"""Records of a made-up mesh, and link tables that have taken them."""

from streams.ingest.decoder import Intake
from tests.support.graphs import links_of
from topology.records import Topology
from topology.table import LinkTable

T0 = 1_767_225_600
DAY_S = 86_400


def antenna(node_id, at_s=0, **fields):
    return {"kind": "antenna", "node_id": node_id, "timestamp": T0 + at_s, **fields}


def channel(source="a", target="b", at_s=0, **fields):
    return {"kind": "channel", "source": source, "target": target, "timestamp": T0 + at_s, **fields}


def route(node_id, neighbors, at_s=0, quality=None, **fields):
    listed = None if neighbors is None else [{"node_id": name, "quality": quality} for name in neighbors]
    return {"kind": "route", "node_id": node_id, "timestamp": T0 + at_s, "neighbors": listed, **fields}


def via(node_id, next_hop, at_s=0):
    return route(node_id, None, at_s, routes=[{"destination": "default", "next_hop": next_hop}])


def decoded(records):
    intake = Intake((T0 + 100 * DAY_S) * 1000)
    intake.add_records(records, range(len(records)))
    batches = intake.batches()
    assert not intake.refusals
    return Topology.join(batch.topology for batch in batches)


def build(*records, table=None):
    table = table or LinkTable()
    assert not table.apply(decoded(records))
    table.update()
    return table


def link(*records):
    (only,) = links_of(build(*records)).values()
    return only
