"""The round: a forecast for each router and link of one mesh, from one origin."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import batched, compress, repeat
from typing import Any, NamedTuple

import numpy as np
import orjson
from numpy.typing import NDArray

from models.context import DAY, FEATURES, HOUR, QUANTILES, Context, Forecaster, Horizon
from models.errors import ModelError
from models.naive import LastValue
from schemas.columns import Columns, Floats, Ints, Mask, Names, Singles
from schemas.outputs import SCHEMA, FallbackCause
from schemas.times import iso
from streams.errors import MeshcastError
from streams.rounds.headroom import Headroom
from streams.rounds.mesh import Mesh
from streams.rounds.overload import overload_chance, overload_probability
from streams.rounds.uplinks import Uplinks
from streams.rounds.view import MeshView, SeriesReader
from topology.flows import WhatIfError
from topology.links import SOURCES, Links

P10, P50, P90, P99 = range(len(QUANTILES))
LINK_FEATURES = ("total", "forward", "reverse")
# More digits would say nothing, and would make the topics several times larger.
ROUTER_DIGITS, LINK_DIGITS, SHARE_DECIMALS = 5, 4, 3
QUANTILES_JSON = b"{%b}" % ",".join(f'"{name}":[%b]' for name in QUANTILES).encode()
# Indexed by the exponent, which may be negative.
POWERS_OF_TEN = 10.0 ** np.r_[:40, -40:0]
# For each quantile: how far full doubt moves it, as a share of itself; how much of its neighbour's load a
# link that is only thought to be idle may have, and at most how much of its own capacity; and the share of
# the fuller direction where the two cannot be told apart.
DOUBT_SHIFT, STRAY_LOAD, STRAY_CAPACITY, FULLER_SHARE = np.array(
    [[-1, 0, 0.5, 1], [0, 0, 1.5, 3], [0, 0, 0.6, 0.9], [0.6, 0.75, 0.9, 1]], np.float32
)[..., None]


@dataclass
class RouterForecasts(Columns):
    """Sorted by name."""

    node_id: Names
    series: Ints
    status: NDArray[np.str_]
    quantiles: Singles
    """[router, (total, rx, tx), quantile, step]; NaN where unknown, and for a router that is offline."""
    next_hop: Names
    """As reported or inferred; "" for a gateway, and for a router without links."""

    def find(self, node_id: str) -> int:
        """The router's row, or -1."""
        row = bisect_left(self.node_id, node_id)
        return row if node_id in self.node_id[row : row + 1] else -1


@dataclass
class LinkForecasts(Columns):
    """Sorted by source and target. The numbers are NaN for a link of which nothing is known."""

    number: Ints
    """In the round's `graph`."""
    source: Names
    target: Names
    quantiles: Singles
    """[link, (total, forward, reverse), quantile, step]"""
    evidence: Names
    """A `topology.flows.LoadEvidence`."""
    basis: Names
    capacity_bps: Floats
    capacity_source: Names
    is_guess: Mask
    """Whether its utilisation rests on a capacity that is a guess."""
    duplex: Mask
    utilisation: Singles
    """[link, quantile, step]"""
    overload_probability: Singles
    """[link, step]"""
    overload_chance: Singles
    full_at_bps: Floats
    """The total at which its tightest limit is reached: its capacity, unless duplex or sharing a radio."""
    last_bps: Singles
    """What it would have carried in the last window, under the routes now in force."""

    def find(self, one: str, other: str) -> int:
        """The row of the link between these routers, or -1."""
        source, target = sorted([one, other])
        first, end = bisect_left(self.source, source), bisect_right(self.source, source)
        row = bisect_left(self.target, target, first, end)
        return row if row < end and self.target[row] == target else -1

    @property
    def load(self) -> Singles:
        """[link]: the highest median of its utilisation."""
        load: Singles = self.utilisation[:, P50].max(axis=1)
        return load


class ModelOutput(NamedTuple):
    """Quantiles [row, feature, quantile, step], for each router, each of the graph's links and each radio."""

    routers: Singles
    links: Singles
    radios: Singles


@dataclass(frozen=True, eq=False)
class Round:
    view: MeshView = field(repr=False)
    forecaster: Forecaster = field(repr=False)
    output: ModelOutput = field(repr=False)
    mesh: str
    origin_s: int
    window_s: int
    horizon: Horizon
    model: str
    fallback: FallbackCause | None = None

    @property
    def step_s(self) -> int:
        return self.horizon.step_s or self.window_s

    @property
    def graph(self) -> Links:
        return self.view.flows.links

    @property
    def cut_off(self) -> list[str]:
        """The routers that a what-if leaves with no way to a gateway."""
        return list(self.view.flows.cut_off)

    @cached_property
    def routers(self) -> RouterForecasts:
        view, flows = self.view, self.view.flows
        next_hop = np.append(flows.routes.next_hop, -1)[view.in_graph]
        is_offline = (
            np.isnan(self.output.routers[:, 0, 0, 0]) | np.append(flows.has_failed, False)[view.in_graph]
        )
        status = np.where(is_offline, "offline", view.statuses)
        quantiles = significant(self.output.routers, ROUTER_DIGITS)
        quantiles[np.isin(view.in_graph, self.graph.find(flows.cut_off))] *= 0
        quantiles[status == "offline"] = np.nan
        names = np.append(self.graph.routers, "")[next_hop.clip(-1)]
        return RouterForecasts(view.node_ids, view.series, status, quantiles, names)

    @cached_property
    def links(self) -> LinkForecasts:
        """Without those that a what-if has taken down."""
        graph, flows, limits, loads = self.graph, self.view.flows, self.view.limits, self._link_loads()
        own = limits.own(loads, FULLER_SHARE)
        # A radio with one busy link needs no forecast of its own.
        radios = self.output.radios[:, 0]
        summed = limits.airtime @ np.nan_to_num(loads[:, 0]).reshape(
            len(loads), len(QUANTILES) * self.horizon.steps
        )
        utilisation = limits.tightest(own, np.where(np.isnan(radios), summed.reshape(radios.shape), radios))
        probability = overload_probability(utilisation)
        load_bps, used = (each[:, P50].sum(axis=1, dtype=np.float64) for each in (loads[:, 0], utilisation))
        full_at_bps = np.divide(load_bps, used, graph.capacity_bps.copy(), where=(used > 0) & (load_bps > 0))
        everyone = np.arange(len(graph))
        return LinkForecasts(
            everyone,
            graph.routers[graph.ends[0]],
            graph.routers[graph.ends[1]],
            significant(loads, LINK_DIGITS),
            flows.evidence,
            flows.basis,
            graph.capacity_bps,
            np.array(SOURCES, object)[graph.capacity_source],
            limits.rests_on_a_guess(flows.is_busy),
            graph.duplex,
            utilisation.round(SHARE_DECIMALS),
            probability.round(SHARE_DECIMALS),
            overload_chance(probability).round(SHARE_DECIMALS),
            full_at_bps,
            flows.link_history(np.array([1]), everyone)[0][0, :, 0],
        )[flows.is_up]

    @cached_property
    def headroom(self) -> Headroom:
        """The routers' side of the links' forecasts."""
        return Headroom(self)

    def _link_loads(self) -> Singles:
        """The model's quantiles, widened by the doubt about where the traffic runs."""
        graph, flows = self.graph, self.view.flows
        loads: Singles = self.output.links * (1 + flows.doubt[:, None, None, None] * DOUBT_SHIFT)
        loads[~flows.is_busy] = np.nan
        idle = np.flatnonzero(flows.is_idle | ~flows.is_up)
        loads[idle] = 0
        ends = graph.ends[:, idle[~flows.is_metered[idle] & flows.is_up[idle]]]
        uplink_bps = np.nan_to_num(loads[flows.routes.uplink[ends], 0, P50])
        stray_bps = (flows.router_doubt[ends][..., None] * uplink_bps).max(axis=0)
        idle = idle[~flows.is_metered[idle] & flows.is_up[idle]]
        most_bps = graph.capacity_bps[idle, None, None] * STRAY_CAPACITY
        loads[idle] = np.minimum(stray_bps[:, None] * STRAY_LOAD, most_bps)[:, None]
        return loads

    def link_history(self, rows: Ints, lags: Ints) -> Singles:
        """[lag, row, (total, forward, reverse)]: the series that these rows of `links` were forecast from."""
        return self.view.link_history(lags, self.links.number[rows])[0]

    def what_if(
        self,
        fail_links: Iterable[tuple[str, str]] = (),
        fail_routers: Iterable[str] = (),
        routes: Mapping[str, str] | None = None,
    ) -> Round:
        """This round as it would be after these changes. Only the series they touch are forecast again."""
        try:
            view = self.view.with_flows(self.view.flows.rerouted(fail_links, fail_routers, routes))
        except WhatIfError as error:
            raise MeshcastError(str(error)) from None
        flows, before = view.flows, self.view.flows
        output = ModelOutput(*(each.copy() for each in self.output))
        relays = np.flatnonzero(np.append(flows.moved | before.moved, False)[view.in_graph])
        if len(relays):
            output.routers[relays] = predict_alone(self.forecaster, view, view.router_history, relays)
        changed = flows.moved_links | before.moved_links | (flows.is_up != before.is_up)
        predict_links(self.forecaster, view, changed, output)
        predict_radios(self.forecaster, view, changed, output)
        return replace(self, view=view, output=output)

    def header(self, revision: int) -> dict[str, Any]:
        """The fields that all of a round's records share."""
        origin = iso(self.origin_s)
        return {
            "schema": SCHEMA,
            "mesh": self.mesh,
            "origin": origin,
            "window_s": self.window_s,
            "revision": revision,
        }

    def provenance(self) -> dict[str, str]:
        return {"model": self.model, **({"fallback": self.fallback} if self.fallback else {})}

    def marker(self, revision: int) -> dict[str, Any]:
        return {
            **self.header(revision),
            **self.provenance(),
            "routers": len(self.routers),
            "links": len(self.links),
        }

    def router_records(
        self, revision: int, rows: slice = slice(None), as_text: bool = False
    ) -> Iterator[dict[str, Any]]:
        """Yield `Prediction` or `DayAhead` records, with numpy arrays for lists; see `encode`."""
        header, routers = self.header(revision) | self.provenance(), self.routers[rows]
        limits = self.headroom.fields(rows) if self.horizon == HOUR else [{}] * len(routers)
        columns = (
            routers.node_id,
            routers.status.tolist(),
            quantile_fields(routers.quantiles, FEATURES, as_text),
            limits,
        )
        for node_id, status, quantiles, limit in zip(*columns, strict=True):
            yield {**header, "node_id": node_id, "status": status, **quantiles, **limit}

    def link_records(
        self, revision: int, rows: slice | Ints = slice(None), as_text: bool = False
    ) -> Iterator[dict[str, Any]]:
        """Yield `LinkPrediction` or `DayAhead` records, in the same way."""
        header, links = self.header(revision), self.links[rows]
        every = np.concatenate([links.quantiles, links.utilisation[:, None]], axis=1)
        names = "source", "target", "basis", "capacity_bps", "capacity_source"
        columns = zip(*(getattr(links, name).tolist() for name in names), strict=True)
        fields = quantile_fields(every, (*LINK_FEATURES, "utilisation"), as_text)
        for (source, target, basis, bps, told_by), quantiles, probability, chance in zip(
            columns, fields, links.overload_probability, links.overload_chance, strict=True
        ):
            record = {**header, "source": source, "target": target, **quantiles}
            record["basis"], record["capacity_bps"], record["capacity_source"] = basis, bps, told_by
            if quantiles:
                record["overload_probability"], record["overload_chance"] = probability, chance
            yield record


def quantile_fields(quantiles: Singles, names: tuple[str, ...], as_text: bool) -> Iterator[dict[str, Any]]:
    """For each row of [row, feature, quantile, step], the features that are known.

    `as_text` encodes all their numbers in one go, which halves the cost for records that only `encode` reads.
    """
    steps = quantiles.reshape(-1, quantiles.shape[3])
    features: Iterator[Any]
    if as_text and len(steps):
        texts = batched(encode(np.ascontiguousarray(steps))[2:-2].split(b"],["), len(QUANTILES), strict=True)
        features = map(orjson.Fragment, map(QUANTILES_JSON.__mod__, texts))
    else:
        features = map(dict, map(zip, repeat(QUANTILES), batched(steps, len(QUANTILES), strict=True)))
    known = (~np.isnan(quantiles[:, :, 0, 0])).tolist()
    for own, is_known in zip(batched(features, len(names), strict=True), known, strict=True):
        yield dict(compress(zip(names, own, strict=True), is_known))


def encode(record: object) -> bytes:
    return orjson.dumps(record, option=orjson.OPT_SERIALIZE_NUMPY)


def significant(values: Singles, digits: int) -> Singles:
    exponent = np.floor(np.log10(np.fmax(values, 1e-30).clip(max=1e38))).astype(np.int64)
    unit = POWERS_OF_TEN.take(exponent + 1 - digits, mode="wrap")
    rounded: Singles = (np.rint(values / unit) * unit).astype(np.float32, order="C")
    return rounded


def forecast_round(mesh: Mesh, origin_s: int, forecaster: Forecaster, horizon: Horizon = HOUR) -> Round:
    return forecast_view(MeshView(mesh, origin_s, horizon), forecaster)


def forecast_view(view: MeshView, forecaster: Forecaster) -> Round:
    """Raises ModelError if the forecaster has no finite answer for most routers that have just reported."""
    with view.read_whole():
        output = predict_mesh(forecaster, view)
    return Round(
        view, forecaster, output, view.mesh, view.origin_s, view.window_s, view.horizon, forecaster.name
    )


def predict_mesh(forecaster: Forecaster, view: MeshView) -> ModelOutput:
    horizon = view.horizon
    uplinks = Uplinks(view) if horizon == HOUR else None
    quantiles = predict(forecaster, uplinks.context() if uplinks else view.router_context())
    routers = np.ascontiguousarray(quantiles[:, : len(FEATURES)])
    is_unknown = np.isnan(routers[np.isin(view.statuses, ["ok", "warming"]), 0, 0, 0])
    # An hour's peak needs most of that hour, so a new router may have none yet.
    if horizon == HOUR and 2 * is_unknown.sum() > len(is_unknown):
        raise ModelError(
            f"The model {forecaster.name} returned numbers that are not finite; use another model."
        )
    links, radios = (
        np.full((count, *routers.shape[1:]), np.nan, np.float32) for count in view.limits.airtime.shape[::-1]
    )
    output = ModelOutput(routers, links, radios)
    is_due = np.ones(len(links), bool)
    if uplinks:
        settled, loads = uplinks.forecasts(quantiles)
        links[settled], is_due[settled] = loads, False
    predict_links(forecaster, view, is_due, output)
    predict_radios(forecaster, view, np.ones(len(links), bool), output)
    return output


def predict_links(forecaster: Forecaster, view: MeshView, chosen: Mask, output: ModelOutput) -> None:
    """Write the forecasts of the chosen links into `output`."""
    if len(links := np.flatnonzero(chosen & view.flows.is_busy)):
        predict_rows = predict_each_feature if view.horizon == DAY else predict_alone
        output.links[links] = predict_rows(forecaster, view, view.link_history, links)


def predict_radios(forecaster: Forecaster, view: MeshView, chosen: Mask, output: ModelOutput) -> None:
    """The same for the radios that the chosen links share."""
    is_touched = view.limits.airtime.sign() @ chosen.astype(np.float32) > 0
    output.radios[is_touched] = np.nan
    if len(radios := np.flatnonzero(is_touched & view.shared_radios)):
        output.radios[radios] = predict_alone(forecaster, view, view.radio_history, radios)


def predict(forecaster: Forecaster, context: Context) -> Singles:
    """Return ordered quantiles [series, feature, quantile, step], all NaN for a feature unless all finite."""
    raw = forecaster.forecast(context)
    if raw.shape != (context.horizon.steps, len(context.node_ids), context.features, len(QUANTILES)):
        raise ModelError(
            f"The model {forecaster.name} returned numbers of shape {raw.shape}; use another model."
        )
    quantiles: Singles = np.maximum(raw.transpose(1, 2, 3, 0), 0, dtype=np.float32, order="C")
    for level in range(1, len(QUANTILES)):
        np.maximum(quantiles[:, :, level], quantiles[:, :, level - 1], out=quantiles[:, :, level])
    quantiles[~np.isfinite(quantiles).all(axis=(2, 3))] = np.nan
    return quantiles


def predict_alone(forecaster: Forecaster, view: MeshView, read: SeriesReader, rows: Ints) -> Singles:
    context = view.lone_context(read, rows)
    try:
        return predict(forecaster, context)
    except ModelError:
        # The paper's networks know only the routers that they were trained on.
        return predict(LastValue(), context)


def predict_each_feature(forecaster: Forecaster, view: MeshView, read: SeriesReader, rows: Ints) -> Singles:
    """The two directions peak in different windows, so each one's peaks are a series of their own."""
    width = len(FEATURES)

    def read_one(lags: Ints, series: Ints) -> tuple[Singles, Mask]:
        needed, place = np.unique(series // width, return_inverse=True)
        totals = read(lags, rows[needed])[0].T[series % width, place]
        return np.stack([totals, *[np.full_like(totals, np.nan)] * (width - 1)]).T, ~np.isnan(totals.T)

    totals = predict_alone(forecaster, view, read_one, np.arange(width * len(rows)))[:, 0]
    return totals.reshape(len(rows), width, *totals.shape[1:])
