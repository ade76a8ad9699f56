"""Works out what each link carries from what each router does.

    leaf ──10── relay ──25── gateway ══ uplink
     10          35            50

Every byte on a link is counted at both of its ends. So the leaf's link carries the leaf's 10, the relay's
the 25 that are left of its 35, and the rest of the gateway's 50 is no mesh traffic at all.
"""

import numpy as np

from schemas.columns import Floats, Mask
from streams.rounds.links import NONE, Links

# How closely rx and tx agree on a router that passes everything on.
BALANCE = 0.05
MAX_HOPS = 255
SHARING_PASSES = 24
# Idle routers keep a share, and routers that report no traffic set no bound.
IDLE_BPS, UNKNOWN_BPS = 1.0, 1e18


def link_loads(links: Links, rates_bps: Floats, mesh_share: Floats) -> Floats:
    """Both directions of each link together.

    rates_bps:  [node, feature], NaN where unknown; a router without a total is offline
    mesh_share: [node], the part of the total on mesh interfaces, NaN where unmeasured
    """
    total, measured = rates_bps[:, 0], ~np.isnan(mesh_share)
    on_mesh = np.maximum(total * np.where(measured, mesh_share, 1), IDLE_BPS)
    on_one_link = np.where(counts_twice(rates_bps, ~measured), on_mesh / 2, on_mesh)
    budget, ceiling = np.full((2, len(links.names)), UNKNOWN_BPS)
    known = np.flatnonzero(~np.isnan(total))
    budget[known], ceiling[known] = on_mesh[known], on_one_link[known]

    most = ceiling[links.ends].min(axis=0)
    load, settled = follow_routes(links, budget, most)
    left = budget - np.bincount(links.ends.ravel(), np.tile(load, 2), len(budget))
    # Unless a route says otherwise, a link to an offline router is dead, and takes none of what is left.
    is_dead = np.isin(links.ends, np.flatnonzero(np.isnan(total)), kind="table").any(axis=0)
    rest = ~settled & ~links.is_spare & ~is_dead & (most < UNKNOWN_BPS)
    if rest.any():
        load[rest] = share_out(links, rest, np.maximum(left, 0), most[rest])
    return load


def counts_twice(rates_bps: Floats, is_whole: Mask) -> Mask:
    """Which of the whole-router totals hold each byte as it comes in and again as it goes out.

    Such a router's rx and tx agree. So do a busy relay's when client ports are not counted, and halving
    that would hide load. A collector treats its routers alike, so the rule holds only if most of them agree.
    """
    total, rx, tx = rates_bps.T
    voters = is_whole & (rx + tx > 0)
    agree = voters & (np.abs(rx - tx) <= BALANCE * total)
    found: Mask = agree & (2 * agree.sum() > voters.sum())
    return found


def follow_routes(links: Links, budget: Floats, most: Floats) -> tuple[Floats, Mask]:
    """From the leaves inwards: an uplink carries what its router's other links do not account for."""
    load, settled = np.zeros(len(most)), np.zeros(len(most), bool)
    senders = np.flatnonzero((links.uplink != NONE) & (budget < UNKNOWN_BPS))
    parent, relayed = np.full(len(budget), NONE), np.zeros(len(budget))
    parent[senders] = links.far_end(links.uplink[senders], senders)
    waiting = np.bincount(parent[senders], minlength=len(budget))
    ready = senders[waiting[senders] == 0]
    # Routers on a loop never become ready, and are left to `share_out`.
    for _ in range(MAX_HOPS):
        if not len(ready):
            break
        link = links.uplink[ready]
        # What came from below also goes up, so the uplink has at least half, whatever the errors below.
        load[link] = np.minimum(np.maximum(budget[ready] - relayed[ready], budget[ready] / 2), most[link])
        settled[link] = True
        np.add.at(relayed, parent[ready], load[link])
        np.subtract.at(waiting, parent[ready], 1)
        above = np.unique(parent[ready])
        ready = above[(waiting[above] == 0) & (parent[above] != NONE)]
    return load, settled


def share_out(links: Links, chosen: Mask, budget: Floats, most: Floats) -> Floats:
    """With no route to go by: start in proportion to capacity, then scale until each link uses up an end."""
    ends, capacity_bps = links.ends[:, chosen], links.capacity_bps[chosen]
    both = ends.ravel()

    def summed(values: Floats) -> Floats:
        return np.bincount(both, np.concatenate([values, values]))[ends].astype(np.float64)

    load: Floats = most * capacity_bps / summed(capacity_bps).min(axis=0)
    room = budget[ends]
    for _ in range(SHARING_PASSES):
        load = np.minimum(load * (room / np.maximum(summed(load), 1e-9)).min(axis=0), most)
    return load
