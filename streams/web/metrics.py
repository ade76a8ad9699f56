"""This worker's figures, for Prometheus."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from heapq import nlargest

import numpy as np
from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from models.context import QUANTILES
from streams.rounds.accuracy import summary
from streams.rounds.outlook import P50, P90
from streams.runtime.status import Latest, WorkerStatus
from streams.web.views import overview

COUNTERS = {
    "records": "Input records accepted.",
    "windows": "Windows published, corrections included.",
    "rounds": "Rounds published.",
    "fallback_rounds": "Rounds in which last value stood in for the model.",
    "model_swaps": "New model files taken up.",
    "model_refusals": "New model files refused.",
}
BY_REASON = {"refusals": "Records sent to the dead letters.", "repairs": "Measurements mended or dropped."}
ERRORS = {"model": "model_mae_bps", "last-value": "last_value_mae_bps"}
Rows = Iterable[tuple[Sequence[object], float | None]]


def gauge(name: str, text: str, labels: Sequence[str], rows: Rows) -> Metric:
    """What is unknown is left out."""
    family = GaugeMetricFamily(f"meshcast_{name}", text, labels=labels)
    for values, value in rows:
        if value is not None and not np.isnan(value):
            family.add_metric(list(map(str, values)), float(value))
    return family


class Figures(Collector):
    def __init__(self, status: WorkerStatus, healthy: bool, router_limit: int) -> None:
        self.status, self.healthy, self.router_limit = status, healthy, router_limit
        self.latest = dict(status.latest)

    def render(self) -> bytes:
        registry = CollectorRegistry()
        registry.register(self)
        ProcessCollector(registry=registry)
        return generate_latest(registry)

    def collect(self) -> Iterator[Metric]:
        yield from self.pipeline()
        yield from self.meshes()
        yield from self.routers()

    def pipeline(self) -> Iterator[Metric]:
        status = self.status
        for name, text in COUNTERS.items():
            yield CounterMetricFamily(f"meshcast_{name}", text, getattr(status, name))
        for name, text in BY_REASON.items():
            family = CounterMetricFamily(f"meshcast_{name}", text, labels=["reason"])
            for reason, count in dict(getattr(status, name)).items():
                family.add_metric([reason], count)
            yield family
        yield gauge("healthy", "Whether /healthz passes.", [], [([], self.healthy)])
        yield gauge("model_info", "The model in use.", ["model"], [([status.model], 1)])
        yield gauge("lag_messages", "Messages waiting.", ["topic", "partition"], dict(status.lag).items())

    def meshes(self) -> Iterator[Metric]:
        views = {mesh: overview(latest) for mesh, latest in self.latest.items()}
        figures: dict[tuple[str, str], Mapping[str, float]] = {
            ("last_round_timestamp_seconds", "When the newest round went out."): {
                mesh: latest.sent_at_s for mesh, latest in self.latest.items()
            },
            ("origin_timestamp_seconds", "The newest round's origin."): {
                mesh: latest.outlook.forecast.origin_s for mesh, latest in self.latest.items()
            },
            ("alerts", "Routers with an alert raised."): {m: view["alerts"] for m, view in views.items()},
            ("fallback", "Whether last value stands in."): {m: "fallback" in v for m, v in views.items()},
        }
        for (name, text), values in figures.items():
            yield gauge(name, text, ["mesh"], (([mesh], value) for mesh, value in values.items()))
        counts = (([m, status], count) for m, v in views.items() for status, count in v["statuses"].items())
        yield gauge("routers", "Routers in the newest round.", ["mesh", "status"], counts)
        errors = (([m, by], v["accuracy"][key]) for m, v in views.items() for by, key in ERRORS.items())
        yield gauge("error_bps", "Live mean absolute error.", ["mesh", "forecaster"], errors)

    def routers(self) -> Iterator[Metric]:
        ranked = (
            (*rank, mesh)
            for mesh, latest in self.latest.items()
            for rank in fullest(latest, self.router_limit)
        )
        chosen = [(mesh, self.latest[mesh], node) for *_, node, mesh in nlargest(self.router_limit, ranked)]
        unlisted = sum(len(latest.outlook.routers) for latest in self.latest.values()) - len(chosen)
        yield gauge("routers_unlisted", "Routers offline or past the limit on listing.", [], [([], unlisted)])
        families: dict[tuple[str, ...], list[tuple[Sequence[object], float | None]]] = {}
        for mesh, latest, node in chosen:
            for family, more, value in router_figures(latest, node):
                labels = [mesh, latest.outlook.forecast.node_ids[node], *more]
                families.setdefault(family, []).append((labels, value))
        for (name, text, *more_labels), rows in families.items():
            yield gauge(f"router_{name}", text, ["mesh", "node_id", *more_labels], rows)


def fullest(latest: Latest, count: int) -> list[tuple[float, float, int]]:
    """The load, peak and index of the routers nearest their capacity, and then of the busiest."""
    peak_bps = latest.outlook.forecast.quantiles[:, 0, P50].max(axis=1)
    load = np.nan_to_num(peak_bps / latest.outlook.capacity_bps)
    order = np.lexsort([-peak_bps, -load])
    order = order[~np.isnan(peak_bps[order])][:count]
    return list(zip(load[order].tolist(), peak_bps[order].tolist(), order.tolist(), strict=True))


def router_figures(latest: Latest, node: int) -> Iterator[tuple[tuple[str, ...], list[object], float | None]]:
    outlook, errors = latest.outlook, summary(latest.tallies[:, node])
    total, levels = outlook.forecast.quantiles[node, 0], list(QUANTILES)
    for level in (P50, P90):
        for step in (1, total.shape[1]):
            family = "forecast_bps", "Total traffic, this many windows ahead.", "level", "step"
            yield family, [levels[level], step], total[level, step - 1]
    yield ("capacity_bps", "The total at which its tightest link is full."), [], outlook.capacity_bps[node]
    yield ("overload_probability", "The highest of any step."), [], outlook.overload[node].max()
    for forecaster, key in ERRORS.items():
        yield ("error_bps", "Live mean absolute error.", "forecaster"), [forecaster], errors[key]
