"""Each link's history as it would have been under the routes now in force, or under any others.

A reroute changes what a link carries, but not what each router's own users want. So a link's history is
rebuilt as the sum over the routers that are behind it now, and a forecast of that series is not surprised.

                        yesterday        now            the history that is forecast
    a ── gw             a                a + b          a + b, yesterday too
    b ── gw             b                (down)
    a ── b              idle             b              b

A link's own counters are the only truth where traffic does not run to a gateway. Where they disagree with
the sum they are used instead, plus the traffic that has since been moved to the link, less what has left it.
"""

from collections.abc import Iterable, Mapping
from copy import copy
from enum import Enum
from functools import cache, cached_property, partial
from threading import Lock
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from schemas.columns import Ints, Mask, Names, Singles
from schemas.outputs import Basis
from topology.demand import MISSING, OBSERVED, Accounts, Demand, PastRoutes
from topology.inference import estimate_routes, has_lost_hop, reported_hops
from topology.links import GATEWAY, NO_ROUTE, Links
from topology.ports import PortSurvey
from topology.routing import NO_LINK, Routes, converge, find_links, hop_costs, on_a_loop
from topology.telemetry import RECENT_LAGS, MeshSeries, Rates, mean_known

AGREEMENT, AGREEMENT_WINDOWS = 0.03, np.arange(1, 3)
# A router that reports no traffic may be adding any amount of its own.
SILENT_DOUBT = 0.5
TO_MEASURE = "send counters for each neighbour (`peer`), or name its ports in the inventory"


class LoadEvidence(Enum):
    """What a link's forecast rests on, and what would improve it."""

    PEER = "measured", "counters for each neighbour", None
    PORT = "measured", "the counters of a port that carries it alone", None
    MIRROR = "measured", "two ports whose counters mirror each other", None
    ROUTES = "routed", "routers' own traffic along their routes", TO_MEASURE
    PATHS = "estimated", "the cheapest paths, checked against the counters", f"send routes, or {TO_MEASURE}"
    SILENT = "estimated", "an end that reports no traffic", f"send that router's traffic, or {TO_MEASURE}"

    def __init__(self, basis: Basis, rests_on: str, remedy: str | None) -> None:
        self.basis, self.rests_on, self.remedy = basis, rests_on, remedy


class WhatIfError(ValueError):
    """A change that cannot be made to this mesh."""


class Flows:
    """One mesh at one origin. Routers and links are numbered as in `links`."""

    def __init__(self, links: Links, telemetry: MeshSeries) -> None:
        self.links, self.telemetry = links, telemetry
        totals = telemetry.rates(RECENT_LAGS, telemetry.totals)
        self.total_bps = mean_known(totals.total)
        self.is_live = ~np.isnan(self.total_bps)
        self.survey = PortSurvey(links, telemetry, totals)
        self.accounts = Accounts(telemetry, self.survey, has_lost_hop(links))
        self.present, self.is_guessed, self.router_doubt = estimate_routes(
            links, self.survey, self.accounts.recent
        )
        self.routes = self.present
        """Those that the histories are rebuilt for, which differ from `present` in a what-if."""
        self.has_table = reported_hops(links) != NO_ROUTE
        self.is_up = np.ones(len(links), bool)
        self.has_failed = np.zeros(len(links.routers), bool)
        self._past = cache(partial(PastRoutes, self.present, telemetry))
        self._demands = [self.accounts.demand(self._past(len(RECENT_LAGS)), RECENT_LAGS)]
        self._lock = Lock()
        """Threads that read other links at the same time must not each work the same demand out."""

        meters = self.survey.meters
        self.is_metered = np.isin(np.arange(len(links)), meters.link)
        everyone = np.flatnonzero(self.is_metered)
        counted, routed = (
            self._metered(AGREEMENT_WINDOWS, everyone),
            self._summed(AGREEMENT_WINDOWS, everyone, self.present),
        )
        then = self._routed_then(AGREEMENT_WINDOWS, everyone)
        apart = np.abs(counted.total - then) + np.abs(counted.net - routed.net) * (then == routed.total)
        self.goes_by_meter = self.is_metered.copy()
        """[link]: its counters tell another story than the sum of the routers behind it."""
        self.goes_by_meter[everyone] = ~((apart <= AGREEMENT * counted.total) & routed.observed).all(axis=1)

    def rerouted(
        self,
        fail_links: Iterable[tuple[str, str]] = (),
        fail_routers: Iterable[str] = (),
        routes: Mapping[str, str] | None = None,
    ) -> Self:
        """The same mesh after these failures, and with these routers sent to other next hops."""
        other, wanted = copy(self), self.routes.next_hop.copy()
        other.has_failed = self.has_failed.copy()
        other.has_failed[self._find_routers(fail_routers)] = True
        other.is_up = self.is_up & ~other.has_failed[self.links.ends].any(axis=0)
        other.is_up[self._find_links(fail_links)] = False
        if routes:
            if not other.is_up[self._find_links(routes.items())].all():
                raise WhatIfError("A router cannot take a next hop over a link that fails.")
            wanted[self._find_routers(routes)] = self._find_routers(routes.values())
            if (looped := on_a_loop(wanted)).any():
                names = ", ".join(map(repr, self.links.routers[looped][:5]))
                raise WhatIfError(f"The routes of {names} would form a loop: move one more of them.")
        wanted[other.has_failed] = NO_ROUTE
        other.routes = converge(self.links, wanted, np.where(other.is_up, hop_costs(self.links), np.inf))
        for name in ("moved", "evidence", "witness"):
            vars(other).pop(name, None)
        return other

    def _find_routers(self, names: Iterable[str]) -> Ints:
        wanted = np.array([str(name) for name in names], object)
        if ((found := self.links.find(wanted)) < 0).any():
            raise WhatIfError(f"No link of this mesh ends at a router called {wanted[found < 0][0]!r}.")
        return found

    def _find_links(self, pairs: Iterable[tuple[str, str]]) -> Ints:
        pairs = list(pairs)
        if any(isinstance(pair, str) or len(pair) != 2 for pair in pairs):
            raise WhatIfError("Give each link as a pair of routers, such as [('a', 'b')].")
        found = find_links(self.links, *(self._find_routers(pair[end] for pair in pairs) for end in (0, 1)))
        if (found == NO_LINK).any():
            a, b = pairs[int(np.argmax(found == NO_LINK))]
            raise WhatIfError(f"There is no link between {a!r} and {b!r}.")
        return found

    @property
    def cut_off(self) -> Names:
        """The routers that are left with no way to a gateway."""
        return self.links.routers[np.flatnonzero((self.routes.next_hop == NO_ROUTE) & ~self.has_failed)]

    @cached_property
    def moved(self) -> Mask:
        """[router]: a what-if has given it another next hop, or other routers to relay for."""
        turned = np.flatnonzero(self.routes.next_hop != self.present.next_hop)
        return self.routes.on_the_way_from(turned) | self.present.on_the_way_from(turned)

    @property
    def moved_links(self) -> Mask:
        """[link]: a what-if has changed what it carries."""
        moved = np.append(self.moved, [False, False])
        return moved[self.routes.sender] | moved[self.present.sender]

    @cached_property
    def witness(self) -> Ints:
        """[link]: the router whose gaps are the link's; NO_ROUTE where nobody behind it reports."""
        witness = np.where(self.is_live, np.arange(len(self.is_live)), NO_ROUTE)
        if len(silent := np.flatnonzero(~self.is_live & (self.routes.next_hop >= 0))):
            behind = csr_array(self.routes.behind[silent].multiply(np.nan_to_num(self.total_bps + 1)))
            witness[silent] = np.where(behind.sum(axis=1) > 0, behind.argmax(axis=1), NO_ROUTE)
        return np.where(self.routes.sender >= 0, witness[self.routes.sender], NO_ROUTE)

    @property
    def is_idle(self) -> Mask:
        """[link]: no route takes it and no counter says otherwise, so there is nothing to forecast."""
        return (self.routes.sender < 0) & ~self.goes_by_meter & self.is_live[self.links.ends].any(axis=0)

    @property
    def is_busy(self) -> Mask:
        """[link]: it has a history to forecast. Of a link that is neither busy nor idle, nothing is known."""
        return self.is_up & (self.goes_by_meter | (self.witness >= 0))

    @cached_property
    def evidence(self) -> Names:
        """[link]: an `LoadEvidence`."""
        sender, ends = self.routes.sender, self.links.ends
        is_guessed = np.where(sender >= 0, self.is_guessed[sender], self.is_guessed[ends].any(axis=0))
        # A guessed router may be sending over a link that a better path would have left idle, or the reverse.
        is_guessed |= (sender >= 0) & (self.routes.behind @ self.is_guessed.astype(np.float32) > 0)[sender]
        is_silent = np.where(sender >= 0, ~self.is_live[sender], ~self.is_idle)
        evidence = np.full(len(sender), LoadEvidence.ROUTES, object)
        evidence[is_guessed], evidence[is_silent] = LoadEvidence.PATHS, LoadEvidence.SILENT
        metered = np.array([LoadEvidence.PEER, LoadEvidence.PORT, LoadEvidence.MIRROR])
        evidence[self.survey.meters.link] = metered[self.survey.meters.metering]
        return evidence

    @property
    def basis(self) -> Names:
        """[link]: `measured`, `routed` or `estimated`."""
        basis = np.full(len(self.links), "", object)
        for evidence in LoadEvidence:
            basis[self.evidence == evidence] = evidence.basis
        return basis

    @property
    def doubt(self) -> Singles:
        """[link], from 0 to 1: the share of its forecast that may really be elsewhere, or missing from it."""
        sender = self.routes.sender
        doubt = np.maximum(self.router_doubt, SILENT_DOUBT * ~self.is_live, dtype=np.float32)[sender]
        of_links: Singles = np.where((sender >= 0) & ~self.is_metered, doubt, 0)
        return of_links

    def link_history(self, lags: Ints, links: Ints) -> tuple[Singles, Mask]:
        """Return values [lag, link, (total, forward, reverse)] with NaN in gaps, and which were observed."""
        total, net, observed = self._summed(lags, links, self.routes)
        if len(rows := np.flatnonzero(self.goes_by_meter[links])):
            counted, then = self._metered(lags, links[rows]), self._routed_then(lags, links[rows])
            now = self._summed(lags, links[rows], self.routes, with_gaps=False)
            gone, come = (then - now.total).clip(0), (now.total - then).clip(0)
            stayed = (counted.total - gone).clip(0)
            skew, new_skew = (each.net / np.maximum(each.total, 1e-9) for each in (counted, now))
            is_counted = ~np.isnan(counted.total)
            total[rows] = np.where(is_counted, stayed + come, total[rows])
            both = stayed * skew + come * np.where(np.isnan(new_skew), skew, new_skew)
            net[rows], observed[rows] = (
                np.where(is_counted, both, net[rows]),
                counted.observed | observed[rows],
            )
            # Before its counters began, a link that no route explains carried an unknown amount.
            total[rows] = np.where(is_counted | (now.total > 0), total[rows], np.nan)
        return by_direction(total, net), (observed & ~np.isnan(total)).T

    def carried_history(self, lags: Ints, links: Ints) -> Singles:
        """[lag, link, (total, forward, reverse)]: what they really carried, under each window's routes."""
        now, then = self._summed(lags, links, self.present), self._routed_then(lags, links)
        total = np.where(np.isnan(now.total), np.nan, then)
        # A detour's two directions are taken to be in the same ratio as the link's present load.
        net = np.where(then > 0, now.net * then / np.where(now.total > 0, now.total, np.nan), 0)
        if len(rows := np.flatnonzero(self.is_metered[links])):
            counted = self._metered(lags, links[rows])
            is_counted = ~np.isnan(counted.total) | self.goes_by_meter[links[rows], None]
            total[rows] = np.where(is_counted, counted.total, total[rows])
            net[rows] = np.where(is_counted, counted.net, net[rows])
        return by_direction(total, net)

    def relays_otherwise(self, depth: int) -> Mask:
        """[router]: in the last `depth` windows it may have relayed for other routers than it is to now.

        One more place at the end stands for a router that the graph does not know.
        """
        found = np.append(self.moved, False)
        found[self._past(depth).rerouted] = True
        return found

    def relay_change(self, lags: Ints, routers: Ints) -> Singles:
        """[lag, router]: what their totals would have gained, had the routes always been as they are now."""
        demand, columns = self._demand(lags)
        change = carry(self.routes, routers, demand)[:, 0] - self._carried(routers, demand)
        # Relayed bytes are counted coming in and going out, except by a gateway whose uplink is not reported.
        relayed_bps = mean_known(self._carried(routers, self._demands[0]) - self._demands[0].own[routers, 0])
        is_once = (self.present.next_hop[routers] == GATEWAY) & (self.total_bps[routers] < 1.5 * relayed_bps)
        gained: Singles = change[:, columns].T * np.where(is_once, 1, 2).astype(np.float32)
        return gained

    def release(self) -> None:
        """Free the routers' own traffic, which takes 10 kB a router. It is worked out again if need be."""
        del self._demands[1:]

    def _demand(self, lags: Ints) -> tuple[Demand, Ints]:
        """Own traffic over at least these lags, and the column of each."""
        with self._lock:
            demand = next((each for each in self._demands if np.isin(lags, each.lags).all()), None)
            if demand is None:
                needed = np.union1d(lags, RECENT_LAGS)
                demand = self.accounts.demand(self._past(int(needed[-1])), needed)
                self._demands.append(demand)
        return demand, np.searchsorted(demand.lags, lags)

    def _summed(self, lags: Ints, links: Ints, routes: Routes, with_gaps: bool = True) -> Rates:
        """The own traffic of the routers behind each link."""
        (demand, columns), sender = self._demand(lags), routes.sender[links]
        total, net = np.moveaxis(carry(routes, sender, demand)[:, :, columns], 1, 0)
        # Downloads run towards the sender, which is forward where the sender is the target.
        net *= np.where(sender == self.links.ends[1, links], 1, -1).astype(np.float32)[:, None]
        witness = self.witness[links]
        state = np.where(witness[:, None] >= 0, demand.state[witness][:, columns], MISSING)
        state[(sender < 0) & self.is_live[self.links.ends[:, links]].any(axis=0)] = OBSERVED
        return Rates(np.where(with_gaps & (state == MISSING), np.nan, total), net, state == OBSERVED)

    def _metered(self, lags: Ints, links: Ints) -> Rates:
        meters = self.survey.meters[np.isin(self.survey.meters.link, links)]
        total, net, observed = self.telemetry.rates(lags, self.telemetry.counters.series[meters.counter])
        cells, shape = (meters.link, np.arange(len(meters))), (len(self.links), len(meters))
        add = csr_array((np.ones(len(meters), np.float32), cells), shape)[links]
        # What the target receives has run forward.
        forward = np.where(meters.end == 1, 1, -1).astype(np.float32)[:, None]
        return Rates(add @ total, add @ (net * forward), add @ (~observed).astype(np.float32) == 0)

    def _carried(self, routers: Ints, demand: Demand) -> Singles:
        """[router, demand's lag]: what their uplinks really carried, under the routes of each window."""
        carried = carry(self.present, routers, demand)[:, 0]
        rows = np.flatnonzero(np.isin(routers, demand.rerouted))
        carried[rows] = demand.carried[np.searchsorted(demand.rerouted, routers[rows])]
        return carried

    def _routed_then(self, lags: Ints, links: Ints) -> Singles:
        """[link, lag]: what the routes of each window sent over each link."""
        (demand, columns), ends = self._demand(lags), self.links.ends[:, links]
        routers, place = np.unique(ends, return_inverse=True)
        next_hop = np.repeat(self.present.next_hop[routers, None], len(demand.lags), axis=1)
        router, column, hop = self._past(int(demand.lags[-1])).detour_cells(demand.lags)
        is_end = np.isin(router, routers)
        next_hop[np.searchsorted(routers, router[is_end]), column[is_end]] = hop[is_end]
        place = place.reshape(ends.shape)
        sent = self._carried(routers, demand)[place] * (next_hop[place] == ends[::-1, :, None])
        load: Singles = sent.sum(axis=0)[:, columns]
        return load


def by_direction(total: Singles, net: Singles) -> Singles:
    """From two arrays [link, lag] to one [lag, link, (total, forward, reverse)]."""
    total = total.clip(0)
    forward = ((total + net) / 2).clip(0, total)
    return np.stack([total, forward, total - forward]).T


def carry(routes: Routes, routers: Ints, demand: Demand) -> Singles:
    """[router, (total, net), demand's lag]: the own traffic of each and of all behind it; 0 for NO_ROUTE."""
    sums: Singles = routes.behind[routers.clip(0)] @ demand.own.reshape(len(demand.own), 2 * len(demand.lags))
    sums[routers < 0] = 0
    return sums.reshape(len(routers), 2, len(demand.lags))
