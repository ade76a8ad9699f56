"""What a mesh's rounds leave behind for the next ones, as blocks that are saved with the mesh.

state            the version, the verdict on the model, and the alerts
expected         what each router's traffic is held to
hour, day        the scores so far
hour/N, day/N    a forecast that is still being scored
"""

from collections.abc import Mapping
from typing import Any, Literal

import msgspec
import numpy as np
from safetensors.numpy import load, save

from models.context import DAY, HORIZONS, HOUR
from schemas.columns import Ints, Mask, Singles, positions
from streams.rounds.accuracy import Accuracy, Pending
from streams.rounds.alerts import Alerts, Unsent
from streams.rounds.fallback import Verdict, error_ratios
from streams.rounds.mesh import Mesh
from streams.rounds.round import P50, Round
from streams.rounds.silence import find_silences
from streams.rounds.snapshot import Block, Changes
from streams.rounds.unusual import Expectations

PREFIX = "ledger/"


class LedgerState(msgspec.Struct):
    version: Literal[2]
    verdict: Verdict
    alerts: Alerts


class Ledger:
    def __init__(self) -> None:
        self.verdict, self.alerts = Verdict(), Alerts()
        self.accuracy = {horizon: Accuracy(horizon) for horizon in HORIZONS.values()}
        self.expected = Expectations.of(np.empty(0, np.int64), np.empty((0, 4, 1), np.float32))
        self.unsaved = False
        self.obsolete: list[str] = []
        """The blocks of version 1, which the next save removes."""

    def score(self, mesh: Mesh, published: Round, own: Round | None, model: str) -> None:
        """`own` is the round of the model in use, which goes on being scored while last value stands in."""
        accuracy = self.accuracy[published.horizon]
        history, series = mesh.traffic.history, published.routers.series
        origin, self.unsaved = published.origin_s // published.step_s, True
        # Another model, or a clock that went back, starts afresh.
        if model != self.verdict.model or origin < accuracy.scored_until:
            self.verdict = Verdict(model)
            for each in self.accuracy.values():
                each.reset()
        for tallies in accuracy.review(history, origin, series):
            if published.horizon == HOUR:
                self.verdict.judge(tallies)
        if own:
            accuracy.remember(history, origin, series, own.routers.quantiles[:, 0, P50].T)

    def watch(self, mesh: Mesh, round: Round) -> None:
        """Raise and clear alerts, after a round for the hour ahead."""
        alerts, routers, self.unsaved = self.alerts, round.routers, True
        origin, is_new = round.origin_s // mesh.window_s, round.origin_s != alerts.origin_s
        alerts.on_links(round)
        wrong_clocks = mesh.clock.punctuality.wrong_clocks(mesh.traffic.index)
        alerts.on_silences(round, find_silences(mesh, round, alerts.silent, wrong_clocks), is_new)

        is_known = (routers.status == "ok")[:, None, None]
        fresh = Expectations.of(routers.series, np.where(is_known, routers.quantiles[:, 0], np.nan))
        # A router that had no row before takes its row of `fresh`, which comes second here.
        rows = positions(self.expected.series, routers.series)
        rows = np.where(rows < 0, len(self.expected) + np.arange(len(rows)), rows)
        held = Expectations.join([self.expected, fresh])[rows]

        def read(lags: Ints, series: Ints) -> Singles:
            return self.accuracy[HOUR].read(mesh.traffic.history, origin, lags, series)[1]

        held = held.after(read, fresh) if is_new else held.where(held.far + held.near > 0, fresh)
        is_explained = was_rerouted(round) & ~held.is_unusual
        self.expected = held.where((routers.status != "offline") & ~is_explained, fresh)
        alerts.on_traffic(round, self.expected, read(np.array([1]), routers.series)[0])

    def changes(self) -> Changes:
        if not self.unsaved:
            return {}
        changes: Changes = dict.fromkeys(self.obsolete)
        self.unsaved, self.obsolete = False, []
        changes["state"] = msgspec.msgpack.encode(LedgerState(2, self.verdict, self.alerts))
        changes["expected"] = save(self.expected.arrays())
        changes |= self.accuracy[HOUR].changes() | self.accuracy[DAY].changes()
        return {PREFIX + name: block for name, block in changes.items()}

    def restore(self, blocks: Mapping[str, Block]) -> None:
        """Take its own from among all of a mesh's blocks."""
        own = {name.removeprefix(PREFIX): blocks[name] for name in blocks if name.startswith(PREFIX)}
        if "state" in own:
            state = msgspec.msgpack.decode(own["state"], type=LedgerState)
            self.verdict, self.alerts = state.verdict, state.alerts
            self.expected = Expectations(**load(bytes(own["expected"])))
            for accuracy in self.accuracy.values():
                accuracy.restore(own)
        elif own:
            self.migrate(own)

    def migrate(self, blocks: Mapping[str, Block]) -> None:
        """Read version 1, which held routers by their numbers, and alerts by router."""
        verdict: dict[str, Any] = msgspec.msgpack.decode(blocks["verdict"])
        ratios = error_ratios(np.array(verdict["recent"]).reshape(-1, 4).T).tolist()
        self.verdict = Verdict(verdict["model"], ratios, verdict["is_poor"])
        alerts: dict[str, Any] = msgspec.msgpack.decode(blocks["alerts"])
        unsent = [Unsent("alerts", f"{each['mesh']}/{each['node_id']}", each) for each in alerts["unsent"]]
        by_router = dict.fromkeys(alerts["active"], "")
        self.alerts = Alerts(origin_s=alerts["origin_s"], by_router=by_router, unsent=unsent)

        accuracy = self.accuracy[HOUR]
        accuracy.tallies, accuracy.scored_until = load(bytes(blocks["tallies"]))[""], verdict["scored_until"]
        accuracy.series = np.arange(accuracy.tallies.shape[1])
        for name, block in blocks.items():
            if name.startswith("pending/"):
                rows = np.frombuffer(block, np.float32).reshape(HOUR.steps + 1, -1)
                origin = int(name.removeprefix("pending/"))
                accuracy.pending[origin] = Pending(np.arange(rows.shape[1]), rows[:-1], rows[-1:])
        accuracy.unsaved, self.obsolete = set(accuracy.pending), list(blocks)


def was_rerouted(round: Round) -> Mask:
    """Which of the round's routers have lately begun or ceased to relay for another."""
    log, routes = round.graph.route_log, round.view.flows.routes
    is_recent = log.time_ms[1:] >= (round.origin_s - 2 * round.window_s) * 1000
    changes = np.flatnonzero(is_recent & (log.router[1:] == log.router[:-1]))
    if not len(changes):
        return np.zeros(len(round.routers), bool)
    old, new = (routes.on_the_way_from(log.next_hop[rows]) for rows in (changes, changes + 1))
    moved: Mask = np.append(old != new, False)[round.view.in_graph]
    return moved
