"""Runs the example allocator in a closed loop on simulated meshes, beside a reactive one and none.

    python -m examples.evaluate_allocator [--seeds N] [--routers N] [--days D] [--model M]

Every allocator meets the same demand, decides from the windows before the origin, and has its moves applied
at once. They differ only in what they expect of the next windows. Nothing fails in these meshes.
"""

import argparse
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from examples.allocator import LOOK_AHEAD_STEPS, TOO_FULL, Move, Plan
from meshcast.cli.progress import progress
from meshcast.simulator.demand import demand
from meshcast.simulator.mesh import DISTRICT_ROUTERS, NO_HOP, build_mesh
from meshcast.simulator.records import inventory_records
from meshcast.simulator.sampler import Sampler
from meshcast.simulator.traffic import places_m
from models.context import Context, Forecaster
from models.naive import LastValue
from schemas.outputs import LinkPrediction, Prediction
from streams.ingest.decoder import Intake
from streams.rounds.mesh import Mesh
from streams.rounds.round import P90, Round, encode, forecast_round

WINDOW_S, DAY_WINDOWS = 300, 288
START_S = 1_746_403_200  # a Monday
# Under its first routes, each district's busiest link is asked for more than it has in this share of windows.
OVERLOADED_SHARE = 0.1
Floats = NDArray[np.float64]


class Reactive(LastValue):
    """Expects the last window again, with no margin."""

    def forecast(self, context: Context) -> NDArray[np.float32]:
        return np.repeat(super().forecast(context)[..., 1:2], 4, axis=-1)


@dataclass(frozen=True)
class Result:
    overloaded_minutes: int = 0
    """Summed over links."""
    moves: int = 0


class World:
    """A mesh whose routes an allocator may change."""

    def __init__(self, routers: int, windows: int, seed: int) -> None:
        self.mesh = mesh = build_mesh(routers, seed)
        self.next_hop = mesh.next_hop
        self.capacity_bps = np.full((routers, routers + 1), np.inf)
        for a, b in (mesh.links.pairs, mesh.links.pairs[::-1]):
            self.capacity_bps[a, b] = mesh.links.capacity_bps
        districts = [slice(at, at + DISTRICT_ROUTERS) for at in range(0, routers, DISTRICT_ROUTERS)]
        rng = np.random.default_rng([seed, 2])
        samplers = (
            Sampler(rng, places_m(mesh, each), START_S, windows, WINDOW_S, varied=False) for each in districts
        )
        self.wanted_bps: Floats = np.concatenate([demand(each) for each in samplers], axis=1).astype(
            np.float64
        )
        """[download and upload, node, time]"""
        strain = np.quantile(self.loads(slice(None)), 1 - OVERLOADED_SHARE, axis=1)
        for each in districts:
            self.wanted_bps[:, each] /= strain[each].max() or 1

    def crossings(self) -> Floats:
        """[router, source]: 1 where the source's traffic passes the router on its way to the gateway."""
        crosses = np.zeros((len(self.next_hop),) * 2)
        at = source = np.arange(len(self.next_hop))
        while len(at):
            crosses[at, source] = 1
            goes_on = self.next_hop[at] != NO_HOP
            at, source = self.next_hop[at[goes_on]], source[goes_on]
        return crosses

    def loads(self, windows: slice) -> Floats:
        """[node, time]: what is asked of each uplink, over its capacity."""
        uplink_bps = self.capacity_bps[np.arange(len(self.next_hop)), self.next_hop]
        loads: Floats = self.crossings() @ self.wanted_bps[..., windows].sum(axis=0) / uplink_bps[:, None]
        return loads

    def records(self, window: int) -> list[dict[str, Any]]:
        """What the routers measure: a full link holds back all who cross it."""
        crosses, ids = self.crossings(), self.mesh.node_ids
        own = self.wanted_bps[..., window] / (crosses * self.loads(slice(window, window + 1))).max(0).clip(1)
        through = own @ crosses.T
        rates = (through + (through - own)[::-1]).T.tolist()
        stamp = {"timestamp": START_S + window * WINDOW_S}
        return [stamp | {"node_id": ids[at], "rx_bps": rx, "tx_bps": tx} for at, (rx, tx) in enumerate(rates)]

    def routes(self, window: int) -> list[dict[str, Any]]:
        ids = self.mesh.node_ids
        return [
            {
                "kind": "route",
                "timestamp": START_S + window * WINDOW_S,
                "node_id": ids[node],
                "neighbors": [ids[peer] for peer in np.flatnonzero(np.isfinite(self.capacity_bps[node]))],
                "routes": [] if hop == NO_HOP else [{"destination": "default", "next_hop": ids[hop]}],
            }
            for node, hop in enumerate(self.next_hop)
        ]


def feed(mesh: Mesh, records: list[dict[str, Any]]) -> None:
    intake = Intake(now_ms=2 * START_S * 1000)
    intake.add_records(records, range(len(records)))
    for batch in intake.batches():
        mesh.add(batch)


def propose(round: Round) -> list[Move]:
    """Give the allocator the records that a worker would publish, and the answers that it would give."""

    def parsed(records: Iterable[dict[str, Any]]) -> list[LinkPrediction]:
        return [LinkPrediction.model_validate_json(encode(record)) for record in records]

    def what_if(routes: dict[str, str]) -> list[LinkPrediction]:
        other = round.what_if(routes=routes)
        before, after = (np.nan_to_num(each.links.utilisation) for each in (round, other))
        return parsed(compress(other.link_records(0), (before != after).any(axis=(1, 2))))

    # Making the records takes longer than the round, and with no full link there is nothing to do.
    if not (round.links.utilisation[:, P90, :LOOK_AHEAD_STEPS] >= TOO_FULL).any():
        return []
    links = parsed(round.link_records(0))
    predictions = {
        each["node_id"]: Prediction.model_validate_json(encode(each)) for each in round.router_records(0)
    }
    return list(Plan(predictions, links).relieve(what_if))


def run(forecaster: Forecaster | None, routers: int, history: int, windows: int, seed: int) -> Result:
    world, mesh, result = World(routers, history + windows, seed), Mesh("default", WINDOW_S), Result()
    ids = world.mesh.node_ids
    if forecaster:
        feed(mesh, [*inventory_records(world.mesh, START_S), *world.routes(0)])
        feed(mesh, [record for window in range(history - 1) for record in world.records(window)])
    measured = world.records(history - 1)
    for window in range(history, history + windows):
        if forecaster:
            origin_s = START_S + window * WINDOW_S
            feed(mesh, measured)
            mesh.settle(origin_s // WINDOW_S, 0)
            moves = propose(forecast_round(mesh, origin_s, forecaster))
            for move in moves:
                world.next_hop[ids.index(move.node_id)] = ids.index(move.new_next_hop)
            feed(mesh, world.routes(window) if moves else [])
            measured, result = world.records(window), replace(result, moves=result.moves + len(moves))
        minutes = int((world.loads(slice(window, window + 1)) > 1).sum()) * WINDOW_S // 60
        result = replace(result, overloaded_minutes=result.overloaded_minutes + minutes)
    return result


def main() -> None:
    from models.forecaster import load_forecaster

    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--seeds", type=int, default=4, help="how many meshes (default: 4)")
    parser.add_argument("--routers", type=int, default=96, help="default: 96")
    parser.add_argument("--days", type=float, default=2, help="after a week of history (default: 2)")
    parser.add_argument("--model", type=Path, metavar="M", help="default: the bundled one")
    args = parser.parse_args()
    model = load_forecaster(args.model)
    allocators: dict[str, Forecaster | None] = {
        "None": None,
        "Reactive: the last window": Reactive(),
        "Reactive with a margin: last value's p90": LastValue(),
        f"Forecast: the p90 of {model.name}": model,
    }
    print("| Allocator | Overloaded link-minutes | By mesh | Moves |\n| --- | ---: | --- | ---: |")
    for name, forecaster in allocators.items():
        results = []
        with progress(name) as advance:
            for seed in range(args.seeds):
                results.append(
                    run(forecaster, args.routers, 7 * DAY_WINDOWS, round(args.days * DAY_WINDOWS), seed)
                )
                advance(len(results) / args.seeds)
        minutes, moves = [each.overloaded_minutes for each in results], sum(each.moves for each in results)
        print(f"| {name} | {sum(minutes):,} | {', '.join(map(str, minutes))} | {moves:,} |", flush=True)


if __name__ == "__main__":
    main()
