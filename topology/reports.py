"""What routers report, taken apart into facts, and the links that follow from those facts.

    table    key                                      value
    nodes    router, field                            a number, or a name
    pairs    low, high, medium, side, field           the same; `side` is 1 if `high` said it of `low`
    ports    router, interface                        what it faces
    log      router, time                             the next hop (see route_log.py)

Names are numbered in sorted order, from 0 for no name at all. So `low` is a link's source, and of two names
the greater has the greater number.
"""

from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from schemas.columns import Columns, Floats, Ints, Mask, run_starts
from schemas.inputs import Faces
from topology.capacity import GRADES, CapacityEvidence, estimate, first_known
from topology.facts import FIRST, PART, SECOND, Layout, Statements
from topology.links import GATEWAY, NO_ROUTE
from topology.records import ANTENNA_NUMBERS, CHANNEL_NUMBERS, Topology

# Saved keys hold these numbers, so a new field or medium goes at the end.
NODE_FIELDS = ("heard", "listed", "withdrawn", "name", *ANTENNA_NUMBERS)
HEARD, LISTED, WITHDRAWN, LABEL = range(4)
"""When a router last reported, last sent its neighbours and was last in a list that has since dropped it."""
PAIR_FIELDS = ("quality", "gain_dbi", "channel", "interface", "duplex", *CHANNEL_NUMBERS)
QUALITY, GAIN, CHANNEL, INTERFACE = range(4)
MEDIA = (None, "radio", "vpn", "cable")
ANY_MEDIUM, RADIO = range(2)
FACES: tuple[Faces, ...] = get_args(Faces)
FIELD, SIDE, MEDIUM = 0b11111, 5, 6

LAYOUTS = {
    "nodes": Layout((FIRST,), lambda facts: facts.key & FIELD == LABEL),
    "pairs": Layout((FIRST, SECOND), lambda facts: facts.key & FIELD == INTERFACE),
    "ports": Layout((FIRST, SECOND)),
    "log": Layout((FIRST,), lambda facts: facts.value >= 0),
}
NOMINAL_BPS = np.array([20e6, 20e6, 20e6, 100e6])
"""For each of MEDIA."""
UNKNOWN_QUALITY = -1.0
LAPSE_MS = 15 * 60_000


class Mentions(NamedTuple):
    """The names in some records: four for each record, and then those in their lists."""

    router: Ints
    peer: Ints
    interface: Ints
    label: Ints
    neighbor: Ints
    next_hop: Ints


def names_in(topology: Topology) -> list[pa.Array]:
    """The texts for `Mentions`."""
    own = topology.router, topology.peer, topology.column("interface"), topology.column("name")
    listed = (
        topology.entries("neighbors")[1].field("node_id"),
        topology.entries("routes")[1].field("next_hop"),
    )
    return [texts.fill_null("") for texts in (*own, *listed)]


def pair_key(near: Ints, far: Ints) -> Ints:
    return np.minimum(near, far) << FIRST | np.maximum(near, far) << SECOND | (near > far) << SIDE


def choice(texts: pa.Array, choices: tuple[str | None, ...]) -> Floats:
    return np.asarray(pc.index_in(texts, pa.array(choices)).cast(pa.float64()))


def take_apart(topology: Topology, names: Mentions, clock_ms: int) -> dict[str, Statements]:
    """The statements for each table. Routing tables must have been cut short."""
    time_ms, router, zero = topology.time_ms, names.router, np.zeros(len(topology))

    def given(key: Ints, value: Floats, where: Mask | bool = True, at_ms: Ints = time_ms) -> Statements:
        return Statements(key, at_ms, value)[np.flatnonzero(~np.isnan(value) & where)]

    is_channel, is_placed = np.asarray(topology.column("target").is_valid()), has_position(topology)
    counts = {"gain_dbi": names.peer == 0, "latitude": is_placed, "longitude": is_placed}
    node = router << FIRST
    nodes = [
        # Old records count as heard now, so that an inventory is not forgotten for its dates.
        Statements(node | HEARD, np.maximum(time_ms, clock_ms), zero),
        given(node | LISTED, zero, np.asarray(topology.column("neighbors").is_valid())),
        given(node | LABEL, names.label.astype(np.float64), names.label > 0),
        *(
            given(node | NODE_FIELDS.index(name), topology.numbers(name), counts.get(name, True))
            for name in ANTENNA_NUMBERS
        ),
    ]

    # Where a record names no medium, its figures are a radio's, and its port and duplex hold for any medium.
    pair, medium = pair_key(router, names.peer), choice(topology.column("medium"), MEDIA).astype(np.int64)
    named, measured = pair | medium << MEDIUM, pair | np.maximum(medium, RADIO) << MEDIUM
    figures = {
        name: topology.numbers(name) for name in CHANNEL_NUMBERS if name in topology.table.schema.names
    }
    row, neighbors = topology.entries("neighbors")
    quality = np.asarray(neighbors.field("quality").fill_null(UNKNOWN_QUALITY))
    unmeasured = np.all([np.isnan(each) for each in figures.values()], axis=0)
    pairs = [
        given(pair_key(router[row], names.neighbor), quality, router[row] != names.neighbor, time_ms[row]),
        given(pair | GAIN, topology.numbers("gain_dbi"), (names.peer > 0) & (names.peer != router)),
        given(named | CHANNEL, zero, is_channel & unmeasured),
        given(named | INTERFACE, names.interface.astype(np.float64), is_channel & (names.interface > 0)),
        given(named | PAIR_FIELDS.index("duplex"), topology.numbers("duplex")),
        *(given(measured | PAIR_FIELDS.index(name), values) for name, values in figures.items()),
    ]

    routes = np.asarray(pc.list_value_length(topology.column("routes")).fill_null(-1))
    next_hop = np.select([routes == 0, routes > 1], [GATEWAY, NO_ROUTE], np.nan)
    next_hop[routes == 1] = names.next_hop[routes[topology.entries("routes")[0]] == 1]
    faces = choice(topology.column("faces"), FACES)
    return {
        "nodes": Statements.join(nodes),
        "pairs": Statements.join(pairs),
        "ports": given(node | names.interface << SECOND, faces, names.interface > 0),
        "log": given(node | time_ms, next_hop),
    }


def has_position(topology: Topology) -> Mask:
    """A receiver that has lost its fix reports 0, 0."""
    return np.abs(topology.numbers("latitude")) + np.abs(topology.numbers("longitude")) > 0


@dataclass
class LinkRows(Columns):
    """The links that are up, sorted by their ends. Routers and ports are given by their names' numbers."""

    source: Ints
    target: Ints
    forward_bps: Floats
    reverse_bps: Floats
    capacity_source: Ints
    medium: Ints
    duplex: Mask
    quality: Floats
    shannon_bps: Floats
    distance_m: Floats
    source_interface: Ints
    target_interface: Ints


def work_out(facts: Statements, nodes: dict[str, Floats], listed_ms: Ints) -> LinkRows:
    """The links that follow from all the facts of some pairs, and from what is known of each router.

    Arrays are [side, lane], where a lane is one pair on one medium. What holds for any medium is in the
    pair's first lane, which is itself a candidate only if there is no other.
    """
    starts = run_starts(facts.key >> MEDIUM)
    key, lane = facts.key[starts], np.repeat(np.arange(len(starts)), np.diff(starts, append=len(facts)))
    table = np.full((len(PAIR_FIELDS), 2, len(key)), np.nan)
    table[facts.key & FIELD, facts.key >> SIDE & 1, lane] = facts.value
    has_channel = ~np.isnan(table[CHANNEL:]).all(axis=0)

    pair, medium = key >> SECOND, key >> MEDIUM & 0b11
    first = pair.searchsorted(pair)
    lanes = np.flatnonzero((medium != ANY_MEDIUM) | (np.diff(pair, append=-1) != 0))
    general = np.where(medium[first[lanes]] == ANY_MEDIUM, first[lanes], lanes)
    said = dict(zip(PAIR_FIELDS, table.take(lanes, axis=2), strict=True))
    for name in ("quality", "gain_dbi", "interface", "duplex"):
        said[name] = first_known(said[name], table[PAIR_FIELDS.index(name)].take(general, axis=1))
    pair, medium, has_channel = pair[lanes], medium[lanes], has_channel.take(lanes, axis=1)
    medium[(medium == ANY_MEDIUM) & has_channel.any(axis=0)] = RADIO
    ends = np.stack([pair >> SECOND, pair & PART])
    for name in ANTENNA_NUMBERS:
        said[name] = first_known(said.get(name, np.nan), nodes[name][ends])

    list_ms = listed_ms[ends]
    lists = ~np.isnan(said["quality"]) & (list_ms[::-1] - list_ms < LAPSE_MS)
    is_up = lists.any(axis=0) | (has_channel.any(axis=0) & ~list_ms.any(axis=0))
    quality = np.fmin(*np.where(lists & (said["quality"] != UNKNOWN_QUALITY), said["quality"], np.nan))
    is_radio = medium <= RADIO
    found = estimate(
        CapacityEvidence(said, has_channel, lists.any(axis=0), quality, is_radio, NOMINAL_BPS[medium])
    )
    source_port, target_port = first_known(said["interface"], 0).astype(np.int64)
    links = LinkRows(
        source=ends[0],
        target=ends[1],
        forward_bps=found.directed_bps[0],
        reverse_bps=found.directed_bps[1],
        capacity_source=found.source,
        medium=medium,
        duplex=first_known(np.fmin(*said["duplex"]), np.where(is_radio, 0.0, 1.0)) > 0,
        quality=quality,
        shannon_bps=found.shannon_bps,
        distance_m=found.distance_m,
        source_interface=source_port,
        target_interface=target_port,
    )
    # A pair gets its best medium: the one with the best grade of evidence, and then the fastest.
    best = np.lexsort((-medium, -found.directed_bps.min(axis=0), GRADES[found.source], pair))[
        run_starts(pair)
    ]
    return links[best[is_up[best]]]
