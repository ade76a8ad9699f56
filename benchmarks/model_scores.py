"""What the graph adds to the bundled model: `python -m benchmarks.model_scores [DATASET...]`."""

import sys
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from meshcast.learning.dataset import Dataset
from meshcast.learning.origins import choose_origins
from meshcast.learning.spans import newest
from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.traffic import SimulatedTraffic, simulate
from models.context import HORIZON_STEPS
from models.forecaster import load_forecaster
from models.metrics import router_sums, scores
from models.panel import Panel
from topology.adjacency import normalised_adjacency

SEED, WINDOW_S, DAY = 7, 300, 288
Case = tuple[Panel, int, NDArray[np.bool_] | bool]
"""A panel with the graph of the moment, an origin, and which routers to score."""


def simulated(routers: int, days: int) -> tuple[Panel, SimulatedTraffic]:
    mesh = build_mesh(routers, SEED)
    traffic = simulate(mesh, 0, days * DAY, WINDOW_S, SEED)
    values = np.dstack([traffic.rates_bps.sum(2), traffic.rates_bps])
    graph = normalised_adjacency(mesh.links.pairs, mesh.links.capacity_bps, routers)
    return Panel(mesh.node_ids, 0, WINDOW_S, values, np.isfinite(values[..., 0]), *graph), traffic


def with_links(panel: Panel, pairs: NDArray[np.int64], capacity_bps: NDArray[np.float64]) -> Panel:
    edges, weights = normalised_adjacency(pairs, capacity_bps, len(panel.node_ids))
    return replace(panel, edges=edges, weights=weights)


def compare(name: str, cases: Iterable[Case]) -> None:
    forecaster, sums = load_forecaster(), np.zeros(())
    for panel, origin, scored in cases:
        actual = panel.rows(origin + np.arange(HORIZON_STEPS))[0][..., 0]
        last = np.where(scored, newest(panel.values[:origin, :, 0]), np.nan)
        pair = panel, with_links(panel, np.zeros((2, 0), np.int64), np.zeros(0))
        forecasts = (forecaster.forecast(each.context(origin))[:, :, 0] for each in pair)
        sums = sums + np.stack([router_sums(forecast, actual, last) for forecast in forecasts])
    linked, alone = map(scores, sums)
    print(
        f"| {name} | {linked.pinball:.4f} | {alone.pinball:.4f} | {linked.pinball / alone.pinball - 1:+.1%} |"
    )


def compare_simulated() -> None:
    panel, traffic = simulated(213, days=21)
    mesh, first, end = traffic.mesh, 14 * DAY, 21 * DAY - HORIZON_STEPS

    def at(origin: int) -> Panel:
        up = traffic.links_up(origin - 1)
        return with_links(panel, mesh.links.pairs[:, up], mesh.links.capacity_bps[up])

    def touched(step: int) -> NDArray[np.bool_]:
        """The routers whose uplink broke in this window, and their old and new next hops."""
        broke = np.flatnonzero(traffic.uplink_failed[step] & ~traffic.uplink_failed[step - 1])
        return np.isin(np.arange(213), [broke, mesh.next_hop[broke], traffic.next_hops(step)[broke]])

    compare("Simulated mesh", ((at(origin), origin, True) for origin in range(first, end, 17)))
    failures = [step for step in range(first, end) if touched(step).any()]
    compare(f"Just after {len(failures)} link failures", ((at(s + 1), s + 1, touched(s)) for s in failures))


def compare_real(folder: Path) -> None:
    panel = Dataset.read([folder]).panel()
    listed = folder / "origins.csv"
    origins_s = choose_origins(listed if listed.exists() else None, panel)
    compare(
        folder.name, ((panel, (origin_s - panel.start_s) // panel.window_s, True) for origin_s in origins_s)
    )


if __name__ == "__main__":
    print("| Data | With the graph | Without | Change |\n| --- | --- | --- | --- |")
    compare_simulated()
    for argument in sys.argv[1:]:
        compare_real(Path(argument))
