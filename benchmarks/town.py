"""A simulated mesh of any size whose routers' counters agree with its routes, as a real one's do."""

from collections.abc import Iterator
from functools import cache

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array

from benchmarks.backlog import Backlog
from benchmarks.polls import Message, Polls
from benchmarks.rig import SEED, START_S, WINDOW_S, Trial
from meshcast.simulator.mesh import NO_HOP, build_mesh
from meshcast.simulator.traffic import simulate
from schemas.columns import Ints

INTERFACES = ("mesh0", "phy0-ap0", "eth0")
PATTERN_WINDOWS = 14 * 288
USUAL_OWN_BPS = 1e6
CHANNEL = (
    b'{"source":"%s","target":"%s","timestamp":%d,"medium":"radio","frequency_mhz":%d,"bandwidth_mhz":%d,'
    b'"signal_dbm":%d,"noise_dbm":-95}'
)
ROUTE = b'{"node_id":"%s","timestamp":%d,"neighbors":[%s],"routes":[%s]}'
NEIGHBOUR, DEFAULT_ROUTE = b'{"node_id":"%s","quality":%.2f}', b'{"destination":"default","next_hop":"%s"}'
Timed = tuple[int, bytes, bytes]
"""A message, after the time of its poll."""


@cache
def patterns() -> NDArray[np.float32]:
    """[window, pattern, (down, up)]: two weeks of what users want, which then repeat."""
    rates = np.nan_to_num(simulate(build_mesh(213, SEED), START_S, PATTERN_WINDOWS, WINDOW_S, SEED).rates_bps)
    return (rates * USUAL_OWN_BPS / np.maximum(rates.mean(axis=(0, 2), keepdims=True), 1)).astype(np.float32)


class Town:
    """Each router has about four neighbours, and is polled at a second of the minute that is its own."""

    def __init__(self, routers: int) -> None:
        self.mesh, rng = build_mesh(routers, SEED), np.random.default_rng(SEED)
        self.node_ids, self.next_hop = list(self.mesh.node_ids), self.mesh.next_hop
        self.links = self.mesh.links.pairs.shape[1]
        self.pattern, self.phase_s = (
            rng.integers(patterns().shape[1], size=routers),
            rng.integers(60, size=routers),
        )
        self.level = rng.uniform(0.5, 2, (routers, 1)).astype(np.float32)
        senders = np.flatnonzero(self.next_hop != NO_HOP)
        hop = csr_array(
            (np.ones(len(senders), np.float32), (self.next_hop[senders], senders)), (routers, routers)
        )
        self.behind = further = eye_array(routers, dtype=np.float32, format="csr")
        while (further := hop @ further).nnz:
            self.behind = self.behind + further

    def rates(self, windows: Ints) -> NDArray[np.float32]:
        """[interface, window, router, (rx, tx)] in bit/s. Windows are numbered from the epoch."""
        own = patterns()[(windows - START_S // WINDOW_S) % PATTERN_WINDOWS][:, self.pattern] * self.level
        by_router = own.transpose(1, 0, 2).reshape(len(self.node_ids), -1)
        through = (self.behind @ by_router).reshape(-1, len(windows), 2).transpose(1, 0, 2)
        is_gateway, clients = (self.next_hop == NO_HOP)[:, None], own[..., ::-1]
        radio = through * ~is_gateway + (through - own)[..., ::-1].clip(0)
        # The cable is a gateway's uplink. Elsewhere it serves a fifth of the clients.
        return np.stack(
            [radio, clients * np.where(is_gateway, 1, 0.8), np.where(is_gateway, through, clients / 5)],
            dtype=np.float32,
        )

    def polls(self, polling_s: int, count: int, start_s: int = START_S, summed: bool = False) -> list[Polls]:
        """The counters of each interface, or if `summed` of a single one that stands for all."""
        starts_s = start_s + polling_s * np.arange(count)
        rates = self.rates(starts_s // WINDOW_S - (starts_s % WINDOW_S == 0))
        rates, names = (rates.sum(axis=0, keepdims=True), ["eth0"]) if summed else (rates, INTERFACES)
        counters = (rates * polling_s / 8).astype(np.int64).cumsum(axis=1) + 2**32
        times_s = starts_s[:, None] + self.phase_s % polling_s
        return [Polls(self.node_ids, times_s, each, name) for each, name in zip(counters, names, strict=True)]

    def channels(self, start_s: int) -> Iterator[Timed]:
        """One poll: a record for each neighbour of each router, whose signal wavers by a decibel or two."""
        links, names = self.mesh.links, [name.encode() for name in self.node_ids]
        rng = np.random.default_rng(start_s)
        for near, far in (links.pairs, links.pairs[::-1]):
            signal_dbm = links.signal_dbm + rng.normal(0, 1, self.links)
            columns = (
                near,
                far,
                start_s + self.phase_s[near],
                links.frequency_mhz,
                links.bandwidth_mhz,
                signal_dbm,
            )
            for a, b, time_s, *radio in np.stack(columns, axis=1).round().astype(int).tolist():
                yield time_s, names[a], CHANNEL % (names[a], names[b], time_s, *radio)

    def routes(self, start_s: int) -> Iterator[Timed]:
        """One poll: each router's default route, and its neighbours, whose quality wavers."""
        names, (outer, inner) = [name.encode() for name in self.node_ids], self.mesh.links.pairs.tolist()
        quality = np.random.default_rng(start_s).uniform(0.85, 0.95, 2 * self.links).tolist()
        listed: list[list[bytes]] = [[] for _ in names]
        for near, far, share in zip(outer + inner, inner + outer, quality, strict=True):
            listed[near].append(NEIGHBOUR % (names[far], share))
        for name, neighbours, hop, phase_s in zip(
            names, listed, self.next_hop, self.phase_s.tolist(), strict=True
        ):
            default = b"" if hop == NO_HOP else DEFAULT_ROUTE % names[hop]
            yield start_s + phase_s, name, ROUTE % (name, start_s + phase_s, b",".join(neighbours), default)

    def send_topology(self, trial: Trial, start_s: int) -> None:
        Backlog(untimed(self.channels(start_s))).send(trial, "channels")
        Backlog(untimed(self.routes(start_s))).send(trial, "routes")


def untimed(messages: Iterator[Timed]) -> Iterator[Message]:
    return (each[1:] for each in messages)


def traffic(polls: list[Polls], which: slice) -> Iterator[Message]:
    """These polls of every interface, in the order of their times."""
    for at in range(len(polls[0].times_s))[which]:
        for messages in zip(*(each[at : at + 1].as_json() for each in polls), strict=True):
            yield from messages
