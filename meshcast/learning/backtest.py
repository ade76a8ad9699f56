"""Forecasts at past origins, from the very input that the worker would have had.

The whole history is loaded once, since a round reads nothing of it from its origin on. The link table keeps
only the present, so it is started afresh and given its records as the origins pass them.
"""

from collections.abc import Iterator
from datetime import tzinfo

import numpy as np
import pyarrow as pa

from meshcast.learning.dataset import Dataset
from meshcast.learning.origins import Origins, choose_origins
from meshcast.learning.spans import newest
from meshcast.results import StepRows
from models.context import DAY, QUANTILES, Forecaster, Horizon
from models.metrics import Floats, Scores, router_sums, scores
from models.naive import PRIOR_FACTORS, LastValue, SameTimeYesterday
from schemas.columns import Mask, Singles
from streams.rounds.alerts import Alerts
from streams.rounds.replay import links_as_of
from streams.rounds.round import Round, forecast_round

VERSION = {"meshcast.backtest": "1"}
BASELINES: tuple[Forecaster, ...] = (LastValue(), SameTimeYesterday())


class Backtester:
    def __init__(
        self, dataset: Dataset, origins: Origins, model: Forecaster, horizon: Horizon, zone: tzinfo
    ) -> None:
        self.dataset, self.model, self.horizon = dataset, model, horizon
        self.panel = dataset.panel().peaks() if horizon == DAY else dataset.panel()
        """Gives the targets, the last values and the baselines' input. The model never sees it."""
        self.node_ids = np.array(self.panel.node_ids, object)
        self.origins_s = choose_origins(origins, self.panel, zone)
        self._sums: dict[str, Floats] = {each.name: np.zeros(()) for each in (model, *BASELINES)}

    def run(self) -> Iterator[tuple[pa.Table, pa.Table]]:
        """Yield each origin's rows for routers and for links, and add its errors to the scores."""
        panel, mesh, alerts = self.panel, self.dataset.mesh, Alerts()
        last: Floats = np.full(len(self.node_ids), np.nan, np.float32)
        seen = 0
        for origin_s in links_as_of(mesh, self.dataset.topology, self.origins_s):
            row = (origin_s - panel.start_s) // panel.window_s
            last, seen = newest(np.concatenate([last[None], self._measured(np.arange(seen, row))])), row
            actual = self._measured(row + np.arange(self.horizon.steps))
            round = forecast_round(mesh, origin_s, self.model, self.horizon)
            total = np.full((*actual.shape, len(QUANTILES)), np.nan, np.float32)
            columns = np.searchsorted(self.node_ids, round.routers.node_id)
            total[:, columns] = round.routers.quantiles[:, 0].transpose(2, 0, 1)
            forecasts = {each.name: each.forecast(panel.context(row))[:, :, 0] for each in BASELINES}
            held = np.isnan(total[0, :, 0])
            for name, each in (forecasts | {self.model.name: total}).items():
                hold_last(each, last)
                self._sums[name] = self._sums[name] + router_sums(each, actual, last)
            # The worker raises no alerts on the day ahead.
            alert = alerts.on_links(round) if self.horizon != DAY else np.zeros(len(round.links), bool)
            alerts.unsent.clear()
            yield self._router_rows(round, total, held), link_rows(round, alert)

    def scores(self) -> dict[str, Scores]:
        """Of the model and then of each baseline, over the origins that have been run."""
        return {name: scores(sums) for name, sums in self._sums.items()}

    def _measured(self, rows: np.ndarray) -> Floats:
        values, observed = self.panel.rows(rows)
        return np.where(observed, values[..., 0], np.nan)

    def _router_rows(self, round: Round, total: Singles, held: Mask) -> pa.Table:
        """Each router that was seen before the origin, from `total` [step, router, quantile]."""
        seen = np.isfinite(total[0, :, 0])
        rows = StepRows(round, int(seen.sum()))
        columns = {"origin": rows.origin, "node_id": rows.text(self.node_ids[seen]), "step": rows.step}
        columns |= rows.quantiles(total[:, seen].transpose(1, 2, 0))
        return pa.table(columns | {"held": rows.numbers(held[seen]), "time": rows.time}, metadata=VERSION)


def hold_last(total: Floats, last: Floats) -> None:
    """Give the routers that have no forecast in `total` [step, router, quantile] their last value."""
    missing = ~np.isfinite(total).all(axis=(0, 2))
    total[:, missing] = last[missing, None] * PRIOR_FACTORS


def link_rows(round: Round, alert: Mask) -> pa.Table:
    links, rows = round.links, StepRows(round, len(round.links))
    return pa.table(
        {"origin": rows.origin, "source": rows.text(links.source), "target": rows.text(links.target)}
        | {"step": rows.step}
        | rows.quantiles(links.quantiles[:, 0])
        | {"overload_chance": rows.numbers(links.overload_chance), "alert": rows.numbers(alert)}
        | {"basis": rows.text(links.basis), "time": rows.time},
        metadata=VERSION,
    )
