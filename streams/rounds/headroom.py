"""The routers' side of the links' forecasts: at what total each router's tightest link is full.

leaf ───10─── relay          The link carries 10 of its 20, and the relay 35 in all. So the link's share
 10    of 20    35           of the relay's total is 10/35, and the relay's capacity is 70.
"""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from schemas.columns import run_starts
from schemas.outputs import MAX_LISTED_LINKS

if TYPE_CHECKING:
    from streams.rounds.round import Round

P50, P90, P99 = 1, 2, 3
NO_LINK = -1
# A link with less of a router's total than this is idle. The floor keeps the router's capacity finite.
LEAST_SHARE = 1e-6


class Headroom:
    """bottleneck:   [router], the row in the round's `links` of the one that fills first, or NO_LINK
    capacity_bps: [router], NaN for one that is offline or has no link
    """

    def __init__(self, forecast: Round) -> None:
        self.routers, self.links, view = forecast.routers, forecast.links, forecast.view
        total = self.routers.quantiles[:, 0]
        total_bps = np.maximum(total[:, P50].mean(axis=1, dtype=np.float64), 1)
        row = np.full(len(forecast.graph.routers) + 1, -1)
        row[view.in_graph] = np.where(np.isnan(total_bps), -1, np.arange(len(total_bps)))

        # Each link is listed at each of its ends that has a forecast.
        ends = forecast.graph.ends[:, self.links.number]
        end, link = np.nonzero(row[ends] >= 0)
        router = row[ends[end, link]]
        load_bps = np.nan_to_num(self.links.quantiles[:, 0, P50].mean(axis=1, dtype=np.float64))[link]
        share = np.minimum(load_bps / total_bps[router], 1)
        is_used = share >= LEAST_SHARE
        fills_at_bps = self.links.full_at_bps[link] / np.maximum(share, LEAST_SHARE)
        # A guessed capacity must not hide a known link that may fill.
        at_risk = (
            is_used & ~self.links.is_guess[link] & (fills_at_bps / 2 <= total[:, P99].max(axis=1)[router])
        )
        order = np.lexsort([link, np.where(is_used, fills_at_bps, -fills_at_bps), ~at_risk, ~is_used, router])
        self.router, self.link, self.share = router[order], link[order], share[order].round(6)
        self.peer = forecast.graph.routers[ends[1 - end, link]][order]
        tightest = order[run_starts(self.router)]
        self.bottleneck, self.capacity_bps = np.full(len(total), NO_LINK), np.full(len(total), np.nan)
        self.bottleneck[router[tightest]] = link[tightest]
        self.capacity_bps[router[tightest]] = fills_at_bps[tightest].astype(np.float32)
        self.probability = np.nan_to_num(self.links.overload_probability)
        self.has_table = np.append(view.flows.has_table, False)[view.in_graph]
        self.has_ports = np.append(view.flows.accounts.knows_own, False)[view.in_graph]

    def fields(self, rows: slice) -> Iterator[dict[str, Any]]:
        """What the `Prediction` of each of these routers says of capacity."""
        links, span = self.links, range(len(self.routers))[rows]
        bounds = np.searchsorted(self.router, np.arange(span.start, span.stop + 1))
        ends = slice(bounds[0], bounds[-1])
        link, peer = self.link[ends], self.peer[ends]
        is_uplink = (peer == self.routers.next_hop[self.router[ends]]) & self.has_table[self.router[ends]]
        columns = peer, links.capacity_bps[link], links.capacity_source[link], self.share[ends], is_uplink
        listed = [
            {"peer": peer, "capacity_bps": bps, "capacity_source": source, "share": share, "uplink": uplink}
            for peer, bps, source, share, uplink in zip(*(column.tolist() for column in columns), strict=True)
        ]
        firsts = (bounds - bounds[0]).tolist()
        spare_bps = self.capacity_bps[rows, None].astype(np.float32) - self.routers.quantiles[rows, 0, P90]
        for at, router in enumerate(span):
            if not (own := listed[firsts[at] : min(firsts[at + 1], firsts[at] + MAX_LISTED_LINKS)]):
                yield {}
                continue
            tightest = self.bottleneck[router]
            by_ports = self.has_ports[router] or links.basis[tightest] == "measured"
            yield {
                "capacity_bps": float(self.capacity_bps[router]),
                "capacity_source": own[0]["capacity_source"],
                "capacity_basis": "routes"
                if self.has_table[router]
                else "interfaces"
                if by_ports
                else "neighbors",
                "headroom_bps": spare_bps[at],
                "overload_probability": self.probability[tightest],
                "links": own,
            }
