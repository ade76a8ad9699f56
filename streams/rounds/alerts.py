"""Raises and clears a mesh's alerts, from one round to the next.

    kind       about      raised when                                  cleared when
    overload   a link     it is likely to overflow, or nearly full     it is well below both
    silent     a router   it is still silent a round after two polls   it reports again
    unusual    a router   its traffic stays far outside its forecast   it is back, or has settled there

Each change goes to `alerts.all`. The `alerts` topic has the overloads alone, by router: one is raised for as
long as any of its links is.
"""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec
import numpy as np
from msgspec.structs import asdict, replace

from schemas.columns import Mask, Singles
from schemas.outputs import MAX_LISTED_BEHIND, SCHEMA, AlertKind, CapacitySource, ClearedBecause, Direction
from schemas.times import iso
from schemas.units import rate
from streams.rounds.round import P50, Round
from streams.rounds.silence import Silence
from streams.rounds.unusual import RAISE_WINDOWS, Expectations

# An alert clears lower down than it is raised, so that a link near the threshold does not flap.
RAISE_CHANCE, CLEAR_CHANCE = 0.27, 0.2
# A full link throttles its traffic, so what is measured on it, and a forecast of that, may never pass 100%.
RAISE_LOAD, CLEAR_LOAD = 0.9, 0.8
STEADY_CHANCE = 0.05
DIRECTIONS: tuple[Direction, ...] = ("both", "forward", "reverse")
OPPOSITE = {"both": "both", "forward": "reverse", "reverse": "forward"}

Key = tuple[str, str]
"""An alert's router and peer, with "" for one that it does not have."""
WHOLE_MESH = ("", "")


class RaisedAlert(msgspec.Struct, frozen=True, omit_defaults=True):
    """As of the newest round. `schemas.outputs.AlertEvent` describes the fields."""

    kind: AlertKind
    node_id: str | None
    raised_s: int
    since_s: int
    """For an overload, when it is expected."""
    message: str
    peer: str | None = None
    direction: Direction | None = None
    forecast_bps: float | None = None
    observed_bps: float | None = None
    capacity_bps: float | None = None
    capacity_source: CapacitySource | None = None
    load: float | None = None
    overload_probability: float | None = None
    chance: float | None = None
    behind: tuple[str, ...] = ()

    def details(self) -> dict[str, Any]:
        """The fields of its record."""
        fields = asdict(self)
        fields["raised_at"], fields["overload_chance"] = iso(fields.pop("raised_s")), fields.pop("chance")
        fields["expected_at" if self.kind == "overload" else "since"] = iso(fields.pop("since_s"))
        return {name: value for name, value in fields.items() if value not in (None, ())}


class Unsent(NamedTuple):
    topic: str
    key: str
    record: dict[str, Any]


class Alerts(msgspec.Struct):
    """The worker saves this before it publishes `unsent`, so that no alert is left hanging by a crash."""

    mesh: str = ""
    origin_s: int = 0
    raised: dict[AlertKind, dict[Key, RaisedAlert]] = {}
    silent: dict[str, Silence] = {}
    suspects: set[Key] = set()
    """The silences that the next round will raise an alert for, if they last."""
    by_router: dict[str, str] = {}
    """The routers that are raised on the `alerts` topic, each with the peer that its record names."""
    unsent: list[Unsent] = []

    def all(self) -> tuple[RaisedAlert, ...]:
        every = (alert for alerts in self.raised.values() for alert in alerts.values())
        return tuple(sorted(every, key=lambda alert: alert.raised_s))

    def on_links(self, round: Round) -> Mask:
        """Take the next round, and return which of its links now have an alert."""
        self.mesh, self.origin_s = round.mesh, round.origin_s
        links, load = round.links, round.links.load
        is_judged = ~links.is_guess & ~np.isnan(load)
        is_raised: Mask = is_judged & ((links.overload_chance >= RAISE_CHANCE) | (load >= RAISE_LOAD))
        is_calm = (links.overload_chance < CLEAR_CHANCE) & (load < CLEAR_LOAD)

        reasons: dict[Key, ClearedBecause] = {}
        for key in self.raised.get("overload", ()):
            if (row := links.find(*key)) < 0:
                reasons[key] = "link_down"
            elif not is_judged[row]:
                reasons[key] = "offline" if np.isnan(load[row]) else "capacity_unknown"
            elif is_calm[row]:
                reasons[key] = "load_fell"
            else:
                is_raised[row] = True
        rows = np.flatnonzero(is_raised).tolist()
        overloads = {(links.source[row], links.target[row]): overload(round, row) for row in rows}
        self.change("overload", overloads, reasons.__getitem__)
        self.tell_routers(reasons)
        return is_raised

    def on_silences(self, round: Round, silent: dict[str, Silence], is_new: bool) -> None:
        behind: dict[str, list[str]] = defaultdict(list)
        for name, each in silent.items():
            behind[each.behind or name].append(name)
        alerts = {
            (name, ""): silence(round, name, silent[name].since_s, names) for name, names in behind.items()
        }
        raised = self.raised.get("silent", {})
        # When nobody is heard the fault is likely the collector's, and is worth one alert.
        is_many = len(alerts.keys() - raised.keys()) > 1 or WHOLE_MESH in self.suspects
        if is_many and len(silent) > 1 and np.isin(round.routers.status, ["stale", "offline"]).all():
            since_s = max(each.since_s for each in silent.values())
            alerts = {key: alerts[key] for key in alerts.keys() & raised.keys()}
            alerts[WHOLE_MESH] = RaisedAlert(
                "silent", None, round.origin_s, since_s, "No router is reporting."
            )

        def reason(key: Key) -> ClearedBecause:
            if key[0] in silent:
                return "behind_another"
            return "forgotten" if key[0] and round.routers.find(key[0]) < 0 else "reporting"

        lasting = {
            key: each for key, each in alerts.items() if key in raised or (is_new and key in self.suspects)
        }
        self.silent, self.suspects = silent, set(alerts)
        self.change("silent", lasting, reason)

    def on_traffic(self, round: Round, expected: Expectations, last_bps: Singles) -> None:
        """`expected` and `last_bps` have a row for each of the round's routers."""
        rows = np.flatnonzero(expected.is_unusual).tolist()
        alerts = {(round.routers.node_id[row], ""): unusual(round, row, expected, last_bps) for row in rows}

        def reason(key: Key) -> ClearedBecause:
            if (row := round.routers.find(key[0])) < 0:
                return "forgotten"
            return "offline" if round.routers.status[row] == "offline" else "usual"

        self.change("unusual", alerts, reason)

    def forget_all(self, mesh: str) -> None:
        """The mesh has no routers left, and so will have no more rounds."""
        self.mesh = mesh
        for kind in list(self.raised):
            self.change(kind, {}, lambda key: "forgotten")
        self.tell_routers({}, "forgotten")
        self.silent, self.suspects = {}, set()

    def change(
        self, kind: AlertKind, now: dict[Key, RaisedAlert], reason: Callable[[Key], ClearedBecause]
    ) -> None:
        """Make `now` the raised alerts of this kind, and queue a record for each one that came or went."""
        before = self.raised.get(kind, {})
        for key in sorted(before.keys() - now.keys()):
            names = {"node_id": before[key].node_id, "peer": before[key].peer}
            fields = {name: value for name, value in names.items() if value}
            self.send("alerts.all", (kind, *key), "cleared", kind=kind, reason=reason(key), **fields)
        for key, alert in now.items():
            if key in before:
                since_s = before[key].since_s if kind == "unusual" else alert.since_s
                alert = now[key] = replace(alert, raised_s=before[key].raised_s, since_s=since_s)
            if key not in before or alert.behind != before[key].behind:
                self.send("alerts.all", (kind, *key), "raised", **alert.details())
        self.raised[kind] = now

    def tell_routers(self, reasons: Mapping[Key, ClearedBecause], otherwise: str = "load_fell") -> None:
        """Keep the `alerts` topic in step. A router's record names the likeliest of its links to overflow."""
        peers: dict[str, dict[str, RaisedAlert]] = defaultdict(dict)
        overloads = self.raised.get("overload", {})
        for (source, target), alert in sorted(overloads.items(), key=lambda item: -(item[1].chance or 0)):
            peers[source][target] = peers[target][source] = alert
        for name in sorted(self.by_router.keys() - peers.keys()):
            peer = self.by_router.pop(name)
            reason = reasons.get((min(name, peer), max(name, peer)), otherwise)
            # Its readers know a fixed set of reasons.
            reason = "capacity_unknown" if reason == "link_down" else reason
            self.send("alerts", (name,), "cleared", node_id=name, reason=reason)
        for name, alerts in peers.items():
            if (told := self.by_router.get(name)) not in alerts:
                peer, alert = next(iter(alerts.items()))
                self.by_router[name], fields = peer, alert.details() | {"node_id": name, "peer": peer}
                del fields["kind"], fields["raised_at"]
                if name > peer:
                    fields["direction"] = OPPOSITE[fields["direction"]]
                # State of version 1 does not say which link its alert was for.
                if told != "":
                    self.send("alerts", (name,), "raised", reason="overload_expected", **fields)

    def send(self, topic: str, key: tuple[str, ...], state: str, **fields: object) -> None:
        header = {"schema": SCHEMA, "mesh": self.mesh, "origin": iso(self.origin_s), "state": state}
        self.unsent.append(Unsent(topic, "/".join([self.mesh, *filter(None, key)]), header | fields))


def overload(round: Round, row: int) -> RaisedAlert:
    links = round.links
    source, target, chance = links.source[row], links.target[row], float(links.overload_chance[row])
    load, probability = links.utilisation[row, P50], links.overload_probability[row]
    medians_bps = links.quantiles[row, :, P50, load.argmax()]
    feature, capacity_bps, name = 0, links.capacity_bps[row], f"between {source} and {target}"
    if links.duplex[row] and not np.isnan(medians_bps).any():
        directed_bps = round.graph.directed_bps[:, links.number[row]]
        feature = 1 + int((medians_bps[1:] / directed_bps).argmax())
        capacity_bps = directed_bps[feature - 1]
        name = f"from {source} to {target}" if feature == 1 else f"from {target} to {source}"
    forecast_bps = float(medians_bps[feature])
    is_shared = load.max() > 1.05 * forecast_bps / capacity_bps + 0.01
    limit = f"of its {rate(capacity_bps)}"
    if links.duplex[row] and not feature:
        limit = f"in all, with room for {rate(capacity_bps)} each way"
    elif not links.duplex[row] and is_shared:
        limit += f", on a shared radio that is {load.max():.0%} full"
    is_at_risk = load >= RAISE_LOAD if load.max() >= RAISE_LOAD else probability >= probability.max() / 2
    return RaisedAlert(
        "overload",
        source,
        round.origin_s,
        round.origin_s + int(is_at_risk.argmax()) * round.step_s,
        f"The link {name} is expected to carry {rate(forecast_bps)} {limit}. {risk_in_words(chance)}",
        peer=target,
        direction=DIRECTIONS[feature],
        forecast_bps=forecast_bps,
        capacity_bps=float(capacity_bps),
        capacity_source=links.capacity_source[row],
        load=three_places(load.max()),
        overload_probability=three_places(probability.max()),
        chance=three_places(chance),
    )


def risk_in_words(chance: float) -> str:
    """Beside an alert, a chance of nothing would read as a contradiction. No forecast is ever certain."""
    if chance < STEADY_CHANCE:
        return "It is nearly full, but steady."
    return f"The chance of overload is {'over 99%' if chance > 0.99 else f'{chance:.0%}'}."


def three_places(share: float) -> float:
    return round(float(share), 3)


def silence(round: Round, name: str, since_s: int, group: list[str]) -> RaisedAlert:
    behind = [other for other in group if other != name]
    others = f", and so have {len(behind):,} routers behind it" if len(behind) > 1 else ""
    others = f", and so has {behind[0]} behind it" if len(behind) == 1 else others
    message = f"{name} has fallen silent{others}."
    return RaisedAlert(
        "silent", name, round.origin_s, since_s, message, behind=tuple(behind[:MAX_LISTED_BEHIND])
    )


def unusual(round: Round, row: int, expected: Expectations, last_bps: Singles) -> RaisedAlert:
    name, forecast_bps = round.routers.node_id[row], float(expected.median_bps[row])
    observed_bps = None if np.isnan(last_bps[row]) else float(last_bps[row])
    message = f"The traffic of {name} has stayed far from the {rate(forecast_bps)} that was forecast"
    message += "." if observed_bps is None else f"; it carries {rate(observed_bps)}."
    since_s = round.origin_s - RAISE_WINDOWS * round.window_s
    return RaisedAlert(
        "unusual",
        name,
        round.origin_s,
        since_s,
        message,
        forecast_bps=forecast_bps,
        observed_bps=observed_bps,
    )
