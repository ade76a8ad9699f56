"""How much of a router's total crosses its mesh interfaces, rather than its uplink and client ports."""

import re
from enum import IntEnum
from functools import lru_cache

import numpy as np

from schemas.columns import Floats, Ints, Mask, ranges
from streams.series.interfaces import Tier, tier
from streams.series.samples import keys
from streams.series.traffic import Traffic
from streams.series.windows import router_windows

RECENT_MS = 900_000
MESH = re.compile(r".*(mesh|ibss|adhoc|wds|backhaul|ptp).*|bat\d.*")
EDGE = re.compile(r"(.*[^a-z])?(w?wan|ap|owe|ppp|pppoe|dsl|lte)([^a-z].*)?|.*(uplink|client|guest|hotspot).*")
WIRED = re.compile(r"(eth|en[ospx\d]|em\d|igb|lan|sfp|gig|fastether|[gx]e-|ether).*")


class Role(IntEnum):
    """Of a router's interfaces, those with the lowest role are taken to carry its mesh links."""

    CHOSEN = 0
    MESH = 1
    OTHER = 2
    WIRED = 3
    EDGE = 4
    UNNAMED = 5


@lru_cache(maxsize=4096)
def role(interface: str, chosen: str | None = None) -> Role:
    """`chosen` holds the operator's glob patterns, separated by commas."""
    if not interface:
        return Role.UNNAMED
    if tier(interface, chosen) == Tier.CHOSEN:
        return Role.CHOSEN
    patterns = (MESH, Role.MESH), (EDGE, Role.EDGE), (WIRED, Role.WIRED)
    return next((found for pattern, found in patterns if pattern.fullmatch(interface.lower())), Role.OTHER)


def mesh_shares(traffic: Traffic, origin_ms: int, routers: Ints, cabled: Mask, chosen: str | None) -> Floats:
    """The measured share for each of `routers`, or NaN where its interfaces do not tell.

    `cabled` marks the routers with a cable or VPN link, which a wired port may be carrying.
    """
    ports, width = traffic.roster.ports, len(traffic.roster.routers.names)
    roles = np.array([role(name[1] if name else "", chosen) for name in ports.names], np.int64)
    if (roles == Role.UNNAMED).all():
        return np.full(len(routers), np.nan)
    port, rate_bps = recent_rates(traffic, origin_ms)
    counted = is_lowest(ports["tier"][port], ports["router"][port], width)
    port, rate_bps = port[counted], rate_bps[counted]
    router, roles = ports["router"][port], roles[port]

    is_cabled = np.zeros(width, bool)
    is_cabled[routers] = cabled
    is_cabled[router[roles == Role.CHOSEN]] = False
    carries = is_lowest(roles, router, width) | (is_cabled[router] & (roles == Role.WIRED))
    carries &= roles < Role.EDGE

    def summed(values: Floats | Mask) -> Floats:
        return np.bincount(router, values, width)[routers].astype(np.float64)

    # Several ports that all might be the mesh's tell nothing: a client's bytes could be on two of them.
    carriers, total_bps = summed(carries), summed(rate_bps)
    told = (summed(roles <= Role.MESH) > 0) | (summed(~carries) > 0) | (carriers == 1)
    told &= (carriers > 0) & (total_bps > 0)
    return summed(rate_bps * carries) / np.where(told, total_bps, np.nan)


def is_lowest(rank: Ints, router: Ints, width: int) -> Mask:
    lowest = np.full(width, np.iinfo(np.int64).max)
    np.minimum.at(lowest, router, rank.astype(np.int64))
    found: Mask = rank == lowest[router]
    return found


def recent_rates(traffic: Traffic, origin_ms: int) -> tuple[Ints, Floats]:
    """The ports that reported shortly before the origin, and their mean rates."""
    samples, count = traffic.recent.samples, len(traffic.roster.ports.names)
    series = np.arange(2 * count)
    since_ms = origin_ms - max(RECENT_MS, 3 * traffic.window_ms)
    first, start, end = (
        np.searchsorted(samples.key, keys(series, np.full_like(series, time_ms)))
        for time_ms in (0, since_ms, origin_ms)
    )
    # A counter needs the reading before, too.
    start = np.where(end > start, np.maximum(start - 1, first), start)
    if not (end > start).any():
        return np.empty(0, np.int64), np.empty(0)
    each_alone = np.arange(count), np.zeros(count, np.uint8)
    windows, _ = router_windows(samples[ranges(start, end - start)], *each_alone, traffic.window_ms)
    seen = np.bincount(windows.owner, minlength=count)
    port = np.flatnonzero(seen)
    return port, np.bincount(windows.owner, windows.total_bps, count)[port] / seen[port]
