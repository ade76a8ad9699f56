"""One round: a forecaster's numbers, checked, with each router's status."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import orjson
from numpy.typing import NDArray

from models.context import FEATURES, HORIZON_STEPS, QUANTILES, Context, Forecaster
from models.errors import ModelError
from schemas.outputs import SCHEMA, FallbackCause
from schemas.times import iso
from streams.rounds.mesh import Mesh
from streams.series.windows import Status

# A router is warming while it has fewer usable windows than this, among three times as many.
WARM_WINDOWS = 24
# So few routers' windows stay in the cache while they are read.
CHUNK_ROUTERS = 1_024


@dataclass
class Forecast:
    mesh: str
    origin_s: int
    window_s: int
    model: str
    node_ids: Sequence[str]
    statuses: list[str]
    quantiles: NDArray[np.float32]
    """[node, feature, quantile, time], so that each list of a record is contiguous; NaN where unknown."""
    fallback: FallbackCause | None = None

    def header(self, revision: int) -> dict[str, Any]:
        """The fields that a round's predictions and its marker share."""
        return {
            "schema": SCHEMA,
            "mesh": self.mesh,
            "origin": iso(self.origin_s),
            "window_s": self.window_s,
            "revision": revision,
            "model": self.model,
            **({"fallback": self.fallback} if self.fallback else {}),
        }

    def marker(self, revision: int) -> dict[str, Any]:
        return {**self.header(revision), "routers": len(self.node_ids)}

    def predictions(self, revision: int, nodes: slice = slice(None)) -> Iterator[dict[str, Any]]:
        """Yield `schemas.outputs.Prediction` records, with numpy arrays for lists; see `encode`."""
        header, known = self.header(revision), (~np.isnan(self.quantiles[nodes, :, 0, 0])).tolist()
        for node_id, status, features, has in zip(
            self.node_ids[nodes], self.statuses[nodes], self.quantiles[nodes], known, strict=True
        ):
            record = {**header, "node_id": node_id, "status": status}
            for at, feature in enumerate(FEATURES):
                if has[at]:
                    record[feature] = dict(zip(QUANTILES, features[at], strict=True))
            yield record


def encode(record: dict[str, Any]) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)


def forecast(mesh: Mesh, context: Context, forecaster: Forecaster) -> Forecast:
    """Raises ModelError if the forecaster has no finite answer for a router that has just reported."""
    raw = forecaster.forecast(context)
    if raw.shape != (HORIZON_STEPS, len(context.node_ids), len(FEATURES), len(QUANTILES)):
        raise ModelError(
            f"The model {forecaster.name} returned numbers of shape {raw.shape}; use another model."
        )
    quantiles = np.maximum(raw.transpose(1, 2, 3, 0), 0, dtype=np.float32, order="C")
    for level in range(1, len(QUANTILES)):
        np.maximum(quantiles[:, :, level], quantiles[:, :, level - 1], out=quantiles[:, :, level])
    unknown = np.asarray(~np.isfinite(quantiles).all(axis=(2, 3)))
    statuses = router_statuses(mesh, context)
    if (unknown[:, 0] & np.isin(statuses, ["ok", "warming"])).any():
        raise ModelError(
            f"The model {forecaster.name} returned numbers that are not finite; use another model."
        )
    statuses[unknown[:, 0]] = "offline"
    quantiles[unknown | (statuses == "offline")[:, None]] = np.nan
    return Forecast(
        mesh.name,
        context.origin_s,
        context.window_s,
        forecaster.name,
        context.node_ids,
        statuses.tolist(),
        quantiles,
    )


def router_statuses(mesh: Mesh, context: Context) -> NDArray[np.str_]:
    origin, hour = context.origin_s // context.window_s, np.arange(1, max(3600 // context.window_s, 2) + 1)
    state = mesh.traffic.history.cells(origin - hour, mesh.routers(origin))["state"]
    heard = ((state != Status.EMPTY) & (state >> 2 < hour[:, None])).any(axis=0)
    lags = np.arange(1, 3 * WARM_WINDOWS + 1)
    usable = np.empty((len(lags), len(heard)), bool)
    for nodes in (slice(first, first + CHUNK_ROUTERS) for first in range(0, len(heard), CHUNK_ROUTERS)):
        usable[:, nodes] = ~np.isnan(context.read(lags, nodes)[0][..., 0])
    return np.select(
        [~heard, ~usable[:2].any(axis=0), ~usable[0], usable.sum(axis=0) < WARM_WINDOWS],
        ["offline", "stale", "imputed", "warming"],
        "ok",
    )
