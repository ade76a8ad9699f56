"""Small meshes whose true link loads are known, and what each kind of collector reports of them."""

from dataclasses import dataclass

import numpy as np

from models.context import HOUR
from streams.rounds.round import forecast_round
from tests.series.driver import T0, WINDOW_S, batches, replay

M = 1e6
SPREAD = np.array([0.8, 1, 1.2, 1.5], np.float32)


class Newest:
    """Forecasts each series' newest value, with SPREAD for the quantiles."""

    name = "newest"

    def forecast(self, context):
        values, _ = context.read(np.arange(1, 25), slice(None))
        newest = np.take_along_axis(values, np.isfinite(values).argmax(0)[None], 0)
        return (newest[..., None] * SPREAD).repeat(context.horizon.steps, axis=0)


def channel(source, target, capacity_bps=None, **more):
    fields = {"kind": "channel", "timestamp": T0, "capacity_bps": capacity_bps, **more}
    return [{**fields, "source": a, "target": b} for a, b in ((source, target), (target, source))]


def route(node_id, neighbors, next_hop=None, at_s=-1):
    """Without a next hop, a gateway's."""
    routes = [{"destination": "default", "next_hop": next_hop}] if next_hop else []
    fields = {"kind": "route", "timestamp": T0 + at_s, "node_id": node_id}
    return {**fields, "neighbors": list(neighbors), "routes": routes}


def steady(node_id, rx_mbps, tx_mbps=None, windows=range(6), **more):
    rates = {"bps": rx_mbps * M} if tx_mbps is None else {"rx_bps": rx_mbps * M, "tx_bps": tx_mbps * M}
    return [{"node_id": node_id, "timestamp": T0 + at * WINDOW_S, **rates, **more} for at in windows]


def round_of(*records, windows=6, horizon=HOUR, forecaster=None, **settings):
    flat = [one for each in records for one in (each if isinstance(each, list) else [each])]
    (mesh,) = replay(batches(flat), WINDOW_S).values()
    vars(mesh).update(settings)
    return forecast_round(mesh, T0 + windows * WINDOW_S, forecaster or Newest(), horizon)


def by_pair(forecast):
    return {f"{each['source']}-{each['target']}": each for each in forecast.link_records(0)}


def mbps(forecast, feature="total"):
    """The first step's median of each link that has one."""
    found = by_pair(forecast).items()
    return {pair: round(float(each[feature]["p50"][0]) / M, 2) for pair, each in found if feature in each}


@dataclass
class Field:
    """own: [(down, up), window, router]; next_hop: [window, router], -1 for a gateway."""

    names: list
    pairs: list
    own: np.ndarray
    next_hop: np.ndarray

    @classmethod
    def random(cls, seed, routers=14, windows=30, gateways=2, reroutes=4):
        """Each router may route through two or three earlier ones, and some change their minds."""
        rng = np.random.default_rng(seed)
        ways = [rng.choice(at, min(at, rng.integers(1, 4)), False) for at in range(gateways, routers)]
        next_hop = np.tile([-1] * gateways + [each[0] for each in ways], (windows, 1))
        for at in sorted(rng.integers(1, windows, reroutes)):
            router = rng.integers(len(ways))
            next_hop[at:, gateways + router] = rng.choice(ways[router])
        own = rng.uniform(1, 9, (2, 1, routers)) * rng.lognormal(0, 0.3, (2, windows, routers))
        names = [f"r{number:02}" for number in rng.permutation(routers)]
        pairs = [(gateways + at, int(peer)) for at, each in enumerate(ways) for peer in each]
        return cls(names, pairs, own * np.array([M, M / 5])[:, None, None], next_hop)

    def carried(self, next_hop):
        """[(down, up), window, router]"""
        carried, windows = self.own.copy(), np.arange(self.own.shape[1])
        for router in reversed(range(len(self.names))):
            hop = np.broadcast_to(next_hop[..., router], windows.shape)
            carried[:, windows[hop >= 0], hop[hop >= 0]] += carried[:, windows[hop >= 0], router]
        return carried

    def truth(self):
        """By pair, [window, (total, forward, reverse)], had the last routes always held."""
        now = self.next_hop[-1]
        carried, found = self.carried(now), {}
        for near, far in self.pairs:
            down, up = carried[:, :, near] * (now[near] == far)
            a, b = self.names[far], self.names[near]
            found[min(a, b), max(a, b)] = np.stack([down + up, *((down, up) if a < b else (up, down))], 1)
        return found

    def ports(self, style, router):
        """By interface and peer, [(rx, tx), window]."""
        carried, own = self.carried(self.next_hop), self.own[:, :, router]
        relayed, is_gateway = carried[:, :, router] - own, self.next_hop[0, router] < 0
        links = {}
        for peer in self.neighbours(router):
            links[self.names[peer]] = carried[:, :, router] * (self.next_hop[:, router] == peer) + carried[
                ::-1, :, peer
            ] * (self.next_hop[:, peer] == router)
        mesh, wan = sum(links.values(), 0 * own), {("wan", None): carried[:, :, router]} if is_gateway else {}
        named = {("mesh0", None): mesh, ("phy0-ap0", None): own[::-1], **wan}
        return {
            "ports": named,
            "unnamed": {(f"if{at}", None): rates for at, rates in enumerate(named.values())},
            "peers": named | {("mesh0", peer): rates for peer, rates in links.items()},
            "cables": {(f"ether{at}", None): rates for at, rates in enumerate([own[::-1], *links.values()])}
            | wan,
            "totals": {(None, None): sum(named.values())},
            "mesh only": {(None, None): mesh + sum(wan.values())},
            "gluon": {("bat0", None): own, ("bat0.forward", None): np.tile(relayed.sum(0), (2, 1))},
        }[style]

    def neighbours(self, router):
        return [a + b - router for a, b in self.pairs if router in (a, b)]

    def records(self, style, with_routes=True):
        records = []
        for router, name in enumerate(self.names):
            for (interface, peer), rates in self.ports(style, router).items():
                port = {"node_id": name, "interface": interface, "peer": peer}
                for at, (rx, tx) in enumerate(rates.T.tolist()):
                    records.append({**port, "timestamp": T0 + at * WINDOW_S, "rx_bps": rx, "tx_bps": tx})
            neighbours = [self.names[peer] for peer in self.neighbours(router)]
            for at, hop in enumerate(self.next_hop[:, router]):
                report = route(name, neighbours, self.names[hop] if hop >= 0 else None, at * WINDOW_S - 1)
                records.append(report if with_routes else {**report, "routes": None})
        return records
