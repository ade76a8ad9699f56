"""Finds the routes now in force: those that routers report, and for the rest those that fit the counters."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from schemas.columns import Floats, Ints, Mask, Singles, run_starts
from topology.demand import MISSING, Counted
from topology.links import GATEWAY, NO_ROUTE, Links
from topology.ports import IDLE_BPS, PortSurvey, Side, comes_first
from topology.routing import NO_LINK, Routes, converge, find_links, hop_costs
from topology.telemetry import mean_known, newest_known

# The doubt about a guessed next hop that no counter can confirm.
UNCHECKED = 0.5
SETTLED_DOUBT = 0.02
MAX_MOVES = 24
# A link's own counters outweigh any difference in quality.
COUNTER_WEIGHT = 1e3


class RouteEstimate(NamedTuple):
    routes: Routes
    is_guessed: Mask
    """[router]: it has several neighbours, and has never said which of them is its next hop."""
    doubt: Singles
    """[router], from 0 to 1: how much of what it carries may be taking another link."""


def reported_hops(links: Links) -> Ints:
    """Some collectors send an empty table for every router, and that marks none as a gateway."""
    return links.next_hop if (links.next_hop >= 0).any() else np.full(len(links.routers), NO_ROUTE)


def has_lost_hop(links: Links) -> Mask:
    routers = np.arange(len(links.routers))
    lost: Mask = (links.next_hop >= 0) & (find_links(links, routers, links.next_hop) == NO_LINK)
    return lost


def estimate_routes(links: Links, survey: PortSurvey, recent: Counted) -> RouteEstimate:
    wanted = reported_hops(links).copy()
    is_silent = wanted == NO_ROUTE
    wanted[is_silent & survey.has_uplink] = GATEWAY
    wanted[is_silent & is_busiest_around(links, mean_known(recent.carried))] = GATEWAY
    wanted[missing_gateways(links, wanted, survey, recent)] = GATEWAY

    costs, meters = hop_costs(links), survey.meters
    last_bps = np.bincount(meters.link, newest_known(survey.rates.total[meters.counter]), len(costs))
    # Where both ends report their next hops, a link's counters say nothing new.
    tells = np.isin(np.arange(len(costs)), meters.link) & is_silent[links.ends].any(axis=0)
    costs[tells] *= np.where(last_bps[tells] > IDLE_BPS, 1 / COUNTER_WEIGHT, COUNTER_WEIGHT)
    routes = converge(links, wanted, costs)
    # A router whose only good way out runs back through those who route to it is their gateway.
    overruled = wanted[(wanted >= 0) & (routes.next_hop != wanted) & ~has_lost_hop(links)]
    if len(gateways := overruled[wanted[overruled] == NO_ROUTE]):
        wanted[gateways] = GATEWAY
        routes = converge(links, wanted, costs)

    has_choice = np.bincount(links.ends.ravel(), minlength=len(wanted)) > 1
    is_guessed = (wanted == NO_ROUTE) & has_choice & (routes.next_hop >= 0)
    if not is_guessed.any():
        return RouteEstimate(routes, is_guessed, np.zeros(len(wanted), np.float32))
    carried, relayed = recent.carried, recent.carried - recent.own
    relayed[wanted == GATEWAY] = mesh_port_bps(survey)[wanted == GATEWAY]
    is_open = is_guessed & ~np.append(tells & (last_bps > IDLE_BPS), False)[routes.uplink]
    next_hop = routes.next_hop
    # The newest levels show a change of route at once. Routers of like size, which those leave in doubt, are
    # told apart by their ups and downs.
    for aspect in (newest_levels, np.diff, newest_levels):
        is_doubtful = is_open & (doubt_of(next_hop, carried, relayed) > SETTLED_DOUBT)
        next_hop = fit_hops(links, next_hop, is_doubtful, carried, relayed, aspect)
    routes = converge(links, next_hop, costs)
    return RouteEstimate(routes, is_guessed, doubt_of(routes.next_hop, carried, relayed) * is_open)


def is_busiest_around(links: Links, carried_bps: Singles) -> Mask:
    """A router that carries more than any of its neighbours cannot be sending it all to one of them."""
    busiest = np.zeros(len(carried_bps), np.float32)
    np.maximum.at(
        busiest, links.ends.ravel(), np.nan_to_num(carried_bps, nan=np.inf)[links.ends[::-1].ravel()]
    )
    found: Mask = carried_bps > 1.1 * busiest + IDLE_BPS
    return found


def missing_gateways(links: Links, wanted: Ints, survey: PortSurvey, recent: Counted) -> Ints:
    """Traffic goes somewhere, so each part of the graph that has no gateway gets its likeliest router."""
    count = len(wanted)
    graph = csr_array((np.ones(links.ends.shape[1], bool), tuple(links.ends)), (count, count))
    part = connected_components(graph, directed=False)[1]
    bps = np.nan_to_num(mean_known(np.fmin(recent.carried, recent.on_mesh)))
    has_hop = (wanted >= 0) & ~has_lost_hop(links)
    is_dead = (recent.state == MISSING).all(axis=1)
    ranked = np.lexsort([-bps, is_dead, ~survey.has(Side.UPLINK), has_hop, part])
    likeliest = ranked[run_starts(part[ranked])]
    return likeliest[~np.isin(part[likeliest], part[wanted == GATEWAY])]


def mesh_port_bps(survey: PortSurvey) -> Singles:
    """[router, window]: what the mesh ports carried, where every port is placed. For a gateway that is all
    that it relays.
    """
    is_mesh = survey.side == Side.MESH
    columns = survey.rates.total.T
    bps = np.stack([survey.per_router(np.where(is_mesh, column, 0)) for column in columns], axis=1)
    bps[~survey.has(Side.MESH) | (survey.per_router(survey.is_busy & (survey.side == Side.UNKNOWN)) > 0)] = (
        np.nan
    )
    return bps


def unexplained(next_hop: Ints, carried: Singles, relayed: Singles) -> Singles:
    """[router, window]: what each relays beyond what these next hops would bring it; NaN if unknown."""
    rest = relayed.copy()
    np.subtract.at(rest, next_hop[next_hop >= 0], carried[next_hop >= 0])
    return rest


def doubt_of(next_hop: Ints, carried: Singles, relayed: Singles) -> Singles:
    """[router]: what is unexplained at its next hop in the newest window, as a share of what it carries."""
    miss = np.abs(unexplained(next_hop, carried[:, 0], relayed[:, 0]))[next_hop]
    share: Singles = np.nan_to_num(miss / carried[:, 0].clip(IDLE_BPS), nan=UNCHECKED).clip(max=1)
    return share


def newest_levels(rates: Singles) -> Singles:
    return rates[:, :2] * np.array([1, 0.25], np.float32)


def fit_hops(
    links: Links,
    next_hop: Ints,
    is_open: Mask,
    carried: Singles,
    relayed: Singles,
    aspect: Callable[[Singles], Singles],
) -> Ints:
    """Move routers to other neighbours, for as long as that explains this `aspect` of what relays counted."""
    next_hop, (router, peer) = next_hop.copy(), np.concatenate([links.ends, links.ends[::-1]], axis=1)
    # A next hop carries at least as much as each router behind it.
    may_move = is_open[router] & (carried[peer, 0] > carried[router, 0])
    router, peer = router[may_move], peer[may_move]
    carried, relayed = aspect(carried), aspect(relayed)
    moved = carried[router]

    def size(*rates: Singles) -> Floats:
        squares: Floats = np.nansum(np.square(rates, dtype=np.float64), axis=(0, 2))
        return squares

    for _ in range(MAX_MOVES):
        rest, old = unexplained(next_hop, carried, relayed), next_hop[router]
        before = size(rest[old], rest[peer])
        gain = before - size(rest[old] + moved, rest[peer] - moved)
        moves = np.flatnonzero((peer != old) & (gain > before / 10) & (gain > size(moved) / 2))
        if not len(moves):
            break
        moves = moves[np.argsort(-gain[moves], kind="stable")]
        # Two moves that share a relay would each claim the same gain, so only the better one is made.
        moves = moves[comes_first(old[moves], peer[moves])]
        next_hop[router[moves]] = peer[moves]
    return next_hop
