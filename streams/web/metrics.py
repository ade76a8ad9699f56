"""This worker's figures, for Prometheus. Routers, links and alerts are each capped, the most urgent first."""

from collections import Counter
from collections.abc import Callable, Iterator
from heapq import nlargest
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from schemas.outputs import Basis
from streams.rounds.round import LINK_FEATURES, P50, P90, Round
from streams.runtime.latest import Latest
from streams.runtime.status import WorkerStatus
from streams.settings import Settings
from streams.web.views import links_with_alerts, overview

COUNTERS = {
    "records": "Input records accepted.",
    "windows": "Windows published, corrections included.",
    "rounds": "Rounds published.",
    "fallback_rounds": "Rounds in which last value stood in for the model.",
    "model_swaps": "New model files taken up.",
    "model_refusals": "New model files refused.",
}
BY_REASON = {"refusals": "Records sent to the dead letters.", "repairs": "Measurements mended or dropped."}
GAUGES = {
    "healthy": "Whether /healthz passes.",
    "model_info": "The model in use.",
    "lag_messages": "Messages waiting.",
    "last_refusal_timestamp_seconds": "When a record was last refused.",
    "last_round_timestamp_seconds": "When the newest round went out.",
    "origin_timestamp_seconds": "The newest round's origin.",
    "fallback": "Whether last value stands in.",
    "error_bps": "Live mean absolute error.",
    "routers": "Routers in the newest round.",
    "silent_routers": "Routers that have stopped reporting.",
    "wrong_clocks": "Routers whose clock is wrong.",
    "links": "Links in the newest round.",
    "alerts": "Routers at a link with an overload alert.",
    "alerts_raised": "Alerts now raised.",
    "alert_since_timestamp_seconds": "For each alert, when its cause began or is expected.",
    "alerts_unlisted": "Alerts past the limit on listing.",
    "router_forecast_bps": "Total traffic, this many windows ahead.",
    "router_capacity_bps": "The total at which its tightest link is full.",
    "router_overload_probability": "The highest of any step.",
    "router_error_bps": "Live mean absolute error.",
    "routers_unlisted": "Routers offline or past the limit on listing.",
    "link_info": "What its forecast and its capacity rest on.",
    "link_capacity_bps": "The link's own capacity.",
    "link_last_bps": "Both directions in the last window, under the routes now in force.",
    "link_forecast_bps": "The highest of the next twelve windows.",
    "link_utilisation": "The highest of any step, where 1 is full.",
    "link_overload_chance": "That utilisation passes 1 at any step.",
    "links_unlisted": "Links without a forecast or past the limit on listing.",
}
ERRORS = {"model": "model_mae_bps", "last-value": "last_value_mae_bps"}
LEVELS = {"p50": P50, "p90": P90}
ALERT_KINDS = ("silent", "overload", "unusual")
"""The most urgent first."""

Labels = dict[str, Any]
Reading = tuple[str, Labels, Any]
"""The name of one of GAUGES, its labels and its value. None and NaN mean unknown."""
Urgency = tuple[NDArray[Any], ...]
"""Columns to sort by, the decisive one first. A row whose last one is NaN has no forecast."""


class WorkerMetrics(Collector):
    def __init__(self, status: WorkerStatus, healthy: bool, settings: Settings) -> None:
        self.status, self.healthy, self.settings = status, healthy, settings
        self.latest = dict(status.latest)

    def render(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        for name, text in COUNTERS.items():
            yield CounterMetricFamily(f"meshcast_{name}", text, getattr(self.status, name))
        for name, text in BY_REASON.items():
            family = CounterMetricFamily(f"meshcast_{name}", text, labels=["reason"])
            for reason, count in dict(getattr(self.status, name)).items():
                family.add_metric([reason], count)
            yield family
        gauges = {name: GaugeMetricFamily(f"meshcast_{name}", text) for name, text in GAUGES.items()}
        for name, labels, value in self.readings():
            if value is not None and not np.isnan(value):
                texts = {label: str(text) for label, text in labels.items() if text is not None}
                gauges[name].add_sample(gauges[name].name, texts, float(value))
        yield from gauges.values()

    def readings(self) -> Iterator[Reading]:
        yield "healthy", {}, self.healthy
        yield "model_info", {"model": self.status.model}, 1
        for (topic, partition), lag in dict(self.status.lag).items():
            yield "lag_messages", {"topic": topic, "partition": partition}, lag
        oldest_first = sorted(self.status.refused.entries(), key=lambda each: each.last_s)
        for (mesh, reason), last_s in {(each.mesh, each.code): each.last_s for each in oldest_first}.items():
            yield "last_refusal_timestamp_seconds", {"mesh": mesh, "reason": reason}, last_s
        for latest in self.latest.values():
            yield from labelled(mesh_readings(latest), mesh=latest.hour.mesh)
        yield from self.most_urgent("alerts", self.settings.metrics_alerts, alert_urgency, alert_readings)
        yield from self.most_urgent("routers", self.settings.metrics_routers, router_urgency, router_readings)
        yield from self.most_urgent("links", self.settings.metrics_links, link_urgency, link_readings)

    def most_urgent(
        self,
        kind: str,
        limit: int,
        urgency: Callable[[Latest], Urgency],
        readings: Callable[[Latest, int], Iterator[Reading]],
    ) -> Iterator[Reading]:
        """The readings of at most `limit` rows, of all this worker's meshes together."""
        ranked, count = [], 0
        for mesh, latest in self.latest.items():
            keys = np.array(urgency(latest), float)
            rows = np.flatnonzero(~np.isnan(keys[-1]))
            keys, count = np.nan_to_num(keys), count + keys.shape[1]
            rows = rows[np.lexsort(-keys[::-1, rows])[:limit]]
            ranked += [(keys[:, row].tolist(), mesh, row) for row in rows.tolist()]
        chosen = nlargest(limit, ranked)
        yield f"{kind}_unlisted", {}, count - len(chosen)
        for _, mesh, row in chosen:
            yield from labelled(readings(self.latest[mesh], row), mesh=mesh)


def labelled(readings: Iterator[Reading], **more: object) -> Iterator[Reading]:
    return ((name, more | labels, value) for name, labels, value in readings)


def mesh_readings(latest: Latest) -> Iterator[Reading]:
    view, bases = overview(latest), Counter(latest.hour.links.basis)
    yield "last_round_timestamp_seconds", {}, latest.sent_at_s
    yield "origin_timestamp_seconds", {}, latest.hour.origin_s
    yield "fallback", {}, "fallback" in view
    yield "alerts", {}, view["alerts"]
    yield "silent_routers", {}, len(latest.silent)
    yield "wrong_clocks", {}, len(latest.wrong_clocks)
    yield from (("alerts_raised", {"kind": kind}, view["alerts_raised"][kind]) for kind in ALERT_KINDS)
    yield from (("routers", {"status": status}, count) for status, count in view["statuses"].items())
    yield from (("links", {"basis": basis}, bases[basis]) for basis in get_args(Basis))
    yield from (("error_bps", {"forecaster": by}, view["accuracy"][key]) for by, key in ERRORS.items())


def alert_urgency(latest: Latest) -> Urgency:
    """Within a kind the oldest are kept, so that a new alert does not seem to clear one that still holds."""
    kinds = np.array([ALERT_KINDS.index(each.kind) for each in latest.alerts])
    return -kinds, -np.array([each.raised_s for each in latest.alerts])


def alert_readings(latest: Latest, row: int) -> Iterator[Reading]:
    alert = latest.alerts[row]
    labels: Labels = {"kind": alert.kind, "node_id": alert.node_id, "peer": alert.peer}
    yield "alert_since_timestamp_seconds", labels, alert.since_s


def router_urgency(latest: Latest) -> Urgency:
    peak_bps = latest.hour.routers.quantiles[:, 0, P50].max(axis=1)
    return peak_bps / latest.hour.headroom.capacity_bps, peak_bps


def router_readings(latest: Latest, row: int) -> Iterator[Reading]:
    hour, errors = latest.hour, latest.accuracy(row)
    name: Labels = {"node_id": hour.routers.node_id[row]}
    for level, at in LEVELS.items():
        for step in (1, hour.horizon.steps):
            bps = hour.routers.quantiles[row, 0, at, step - 1]
            yield "router_forecast_bps", name | {"level": level, "step": step}, bps
    if (tightest := hour.headroom.bottleneck[row]) >= 0:
        yield "router_capacity_bps", name, hour.headroom.capacity_bps[row]
        yield "router_overload_probability", name, hour.links.overload_probability[tightest].max()
    yield from (("router_error_bps", name | {"forecaster": by}, errors[key]) for by, key in ERRORS.items())


def link_urgency(latest: Latest) -> Urgency:
    return links_with_alerts(latest, latest.hour), ~latest.hour.links.is_guess, latest.hour.links.load


def link_readings(latest: Latest, row: int) -> Iterator[Reading]:
    links = latest.hour.links
    ends: Labels = {"source": links.source[row], "target": links.target[row]}
    yield "link_info", ends | {"basis": links.basis[row], "capacity_source": links.capacity_source[row]}, 1
    yield "link_capacity_bps", ends, links.capacity_bps[row]
    yield "link_last_bps", ends, links.last_bps[row]
    for direction, quantiles in zip(LINK_FEATURES, links.quantiles[row], strict=True):
        for level, at in LEVELS.items():
            yield "link_forecast_bps", ends | {"direction": direction, "level": level}, quantiles[at].max()
    yield from labelled(overload_readings(latest.hour, row), **ends)
    # The day's round is older, and may have other links.
    if latest.day and (row := latest.day.links.find(links.source[row], links.target[row])) >= 0:
        yield from labelled(overload_readings(latest.day, row), **ends)


def overload_readings(forecast: Round, row: int) -> Iterator[Reading]:
    horizon: Labels = {"horizon": forecast.horizon.name}
    yield "link_overload_chance", horizon, forecast.links.overload_chance[row]
    for level, at in LEVELS.items():
        yield "link_utilisation", horizon | {"level": level}, forecast.links.utilisation[row, at].max()
