"""Which links to upgrade: how full each has been, how full it will be, and what one failure would do to it.

The percentile and the busy hours are of what a link really carried. Growth and failures go by what it would
have carried under the routes now in force, so that a reroute does not pass for growth.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from meshcast.results import as_text, as_times, link_columns, with_nulls
from models.context import DAY, PEAK_HISTORY_S, Forecaster
from schemas.columns import Floats, Ints, Names, Singles
from streams.rounds.mesh import Mesh
from streams.rounds.round import P50, forecast_round
from streams.rounds.view import MeshView
from topology.flows import Flows

BUSY = 0.8
PERCENTILE = 0.95
DAY_S, WEEK_S = 86_400, 7 * 86_400
MOST_WINDOWS = PEAK_HISTORY_S // 300
CHUNK_LINKS = 256
# A failure that adds less than this to a link's utilisation does not hurt it.
LEAST_HARM = 0.001

LinkHistory = Callable[[Ints, Ints], Singles]
"""From lags and links to their rates [lag, link, (total, forward, reverse)]."""


class Failure(NamedTuple):
    """Of a link, by its two ends, or of a router."""

    routers: tuple[str, ...]
    cut_off: Names

    def __str__(self) -> str:
        return f"link {' - '.join(self.routers)}" if self.routers[1:] else f"router {self.routers[0]}"


@dataclass(frozen=True)
class Plan:
    """One mesh's."""

    mesh: str
    first_s: int
    end_s: int
    table: pa.Table
    """A row for each link, the most urgent first."""
    cuts: list[Failure]
    """The failures that cut routers off, the worst first."""


def plan_mesh(mesh: Mesh, first_s: int, end_s: int, forecaster: Forecaster) -> Plan:
    lags = np.arange(1, min((end_s - first_s) // mesh.window_s, MOST_WINDOWS) + 1)
    tomorrow = tomorrow_columns(mesh, end_s, forecaster)
    mesh.traffic.history.kept = len(lags)
    view = MeshView(mesh, end_s)
    flows, links = view.flows, view.flows.links
    source, target = links.routers[links.ends]
    p95_bps, p95, hours, growth, usual = np.empty((5, len(links)), np.float32)
    for rows in np.array_split(np.arange(len(links)), 1 + len(links) // CHUNK_LINKS):
        total_bps, utilisation = loads(view, flows.carried_history, lags, rows)
        p95_bps[rows], p95[rows] = percentile(total_bps), percentile(utilisation)
        hours[rows] = (utilisation > BUSY).sum(axis=1) * mesh.window_s / 3600
        total_bps, utilisation = loads(view, rebuilt(flows), lags, rows)
        growth[rows], usual[rows] = weekly_growth(total_bps, mesh.window_s), percentile(utilisation)
    worst, culprit, cuts = try_failures(view, lags, usual)
    cut_counts = {each.routers: len(each.cut_off) for each in cuts}
    columns = {
        **link_columns(links),
        "basis": as_text(each.basis for each in flows.evidence),
        "p95_bps": p95_bps,
        "p95_utilisation": p95,
        "hours_over_80": np.where(np.isnan(p95), np.nan, hours),
        "growth_per_week": growth,
        **tomorrow,
        "worst_failure": pa.array(culprit, pa.string()),
        "failure_utilisation": worst,
        "cuts_off": np.array([cut_counts.get(pair, 0) for pair in zip(source, target, strict=True)], int),
        "source_cuts_off": np.array([cut_counts.get((name,), 0) for name in source], int),
        "target_cuts_off": np.array([cut_counts.get((name,), 0) for name in target], int),
        "mesh": pa.repeat(mesh.name, len(links)),
    }
    table = pa.table({name: with_nulls(column) for name, column in columns.items()})
    urgency = np.fmax(p95, tomorrow["tomorrow_utilisation"])
    order = np.lexsort([-worst, -np.nan_to_num(urgency, nan=-1)])
    return Plan(mesh.name, end_s - len(lags) * mesh.window_s, end_s, table.take(order), cuts)


def loads(view: MeshView, history: LinkHistory, lags: Ints, links: Ints) -> tuple[Singles, Singles]:
    """These links' totals and utilisations [link, lag], with NaN in gaps."""
    needed = view.limits.with_sharers(links)
    rates, wanted = history(lags, needed).transpose(1, 2, 0), np.isin(needed, links)
    return rates[wanted, 0], view.limits.utilisation(rates, needed)[wanted]


def rebuilt(flows: Flows) -> LinkHistory:
    """What links would have carried under these routes. One that has failed carries nothing."""
    return lambda lags, links: flows.link_history(lags, links)[0] * flows.is_up[links, None]


def percentile(values: Singles) -> Singles:
    """Of each row's numbers, as carriers bill it: the highest once the top twentieth has been dropped."""
    rank = np.ceil(PERCENTILE * (~np.isnan(values)).sum(axis=1, keepdims=True)).astype(np.int64) - 1
    return np.take_along_axis(np.sort(values), rank, axis=1)[:, 0]


def weekly_growth(total_bps: Singles, window_s: int) -> Floats:
    """Each window is set against the same one a week earlier, so that no daily or weekly cycle counts."""
    week = WEEK_S // window_s
    later, earlier = total_bps[:, :-week], total_bps[:, week:]
    paired = ~np.isnan(later + earlier)
    now, before = (each.sum(axis=1, dtype=np.float64, where=paired) for each in (later, earlier))
    growth: Floats = now / np.where((before > 0) & (paired.sum(axis=1) * window_s >= DAY_S), before, np.nan)
    return growth - 1


def tomorrow_columns(mesh: Mesh, end_s: int, forecaster: Forecaster) -> dict[str, np.ndarray]:
    """The fullest of the next 24 hours, by the median forecast."""
    ahead = forecast_round(mesh, end_s - end_s % 3600, forecaster, DAY)
    links, rows = ahead.links, np.arange(len(ahead.links))
    hour = np.nan_to_num(links.utilisation[:, P50]).argmax(axis=1)
    peak_bps = links.quantiles[rows, 0, P50, hour]
    return {
        "tomorrow_peak_bps": peak_bps,
        "tomorrow_utilisation": links.utilisation[rows, P50, hour],
        "tomorrow_peak_at": as_times(ahead.origin_s + 3600 * hour, absent=~(peak_bps > 0)),
        "tomorrow_overload_chance": links.overload_chance,
    }


def try_failures(view: MeshView, lags: Ints, usual: Singles) -> tuple[Singles, Names, list[Failure]]:
    """Return the most that one failure makes of each link's percentile, that failure, and the cuts."""
    flows = view.flows
    worst, culprit, cuts = np.nan_to_num(usual), np.full(len(usual), None), []
    for names, after in single_failures(flows):
        failure = Failure(names, after.cut_off[~np.isin(after.cut_off, flows.cut_off)])
        if len(failure.cut_off):
            cuts.append(failure)
        # A link is hurt by what comes to it, or to another link on its radio, whose time all of them share.
        hurt = view.limits.with_sharers(np.flatnonzero(after.moved_links & (after.routes.sender >= 0)))
        hurt = hurt[after.is_up[hurt]]
        now = percentile(loads(view, rebuilt(after), lags, hurt)[1])
        is_worst = now > worst[hurt] + LEAST_HARM
        worst[hurt[is_worst]], culprit[hurt[is_worst]] = now[is_worst], str(failure)
    cuts.sort(key=lambda each: -len(each.cut_off))
    return np.where(culprit.astype(bool), worst, np.nan), culprit, cuts


def single_failures(flows: Flows) -> Iterator[tuple[tuple[str, ...], Flows]]:
    """Each link that a route takes, then each router that is a next hop. No other failure moves traffic."""
    links, next_hop = flows.links, flows.routes.next_hop
    for a, b in links.routers[links.ends[:, flows.routes.sender >= 0]].T:
        yield (a, b), flows.rerouted(fail_links=[(a, b)])
    for name in links.routers[np.unique(next_hop[next_hop >= 0])]:
        yield (name,), flows.rerouted(fail_routers=[name])
