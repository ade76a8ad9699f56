"""A simulated mesh's byte counters, as a poller would read them, and the windows that they imply."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import cycle

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from benchmarks.report import require
from benchmarks.rig import SEED, START_S, WINDOW_S
from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.traffic import simulate

Message = tuple[bytes, bytes]
JSON = b'{"node_id":"%s","timestamp":%d,"interface":"eth0","rx_bytes":%d,"tx_bytes":%d}'
BAD = [
    b'{"node_id":"%s","timestamp":%d,"interface":"eth0","rx_bytes":%d,"tx_by%d',
    b'{"router":"%s","timestamp":%d,"interface":"eth0","rx_bytes":%d,"tx_bytes":%d}',
    b'{"node_id":"%s","timestamp":%d,"interface":"eth0","rx_bytes":"%d B","tx_bytes":%d}',
    b'{"node_id":"%s","timestamp":86400,"uptime_s":%d,"rx_bytes":%d,"tx_bytes":%d}',
]
"""Cut short, without a router, with an unreadable counter, and with a clock in 1970."""


@dataclass
class Polls:
    node_ids: list[str]
    times_s: NDArray[np.int64]
    """[poll, node]; each router is read at a phase of its own."""
    counters: NDArray[np.int64]
    """[poll, node, direction]"""
    interface: str = "eth0"

    @classmethod
    def simulated(cls, routers: int, polling_s: int, records: int) -> Polls:
        """At least that many records, ending with each router's first poll after a window's edge."""
        windows = -(-records * polling_s // (routers * WINDOW_S))
        mesh = build_mesh(routers, SEED)
        rates_bps = np.nan_to_num(simulate(mesh, START_S, windows + 2, WINDOW_S, SEED).rates_bps)
        rng = np.random.default_rng(SEED)
        polls = np.arange(windows * WINDOW_S // polling_s + 1)[:, None]
        times_s = START_S + polls * polling_s + rng.integers(polling_s, size=routers)
        usual = rates_bps[(times_s - START_S) // WINDOW_S, np.arange(routers)] * polling_s / 8
        counters = (usual * rng.uniform(0.5, 1.5, usual.shape)).astype(np.int64).cumsum(axis=0)
        return cls(list(mesh.node_ids), times_s, counters + 2**32)

    def __getitem__(self, polls: slice) -> Polls:
        return Polls(self.node_ids, self.times_s[polls], self.counters[polls], self.interface)

    def __len__(self) -> int:
        return self.times_s.size

    @property
    def origin_s(self) -> int:
        """The newest window edge that every router has passed."""
        return int(self.times_s[-1].min()) // WINDOW_S * WINDOW_S

    def rows(self) -> Iterator[tuple[bytes, int, int, int]]:
        names = [node_id.encode() for node_id in self.node_ids]
        for times_s, counters in zip(self.times_s, self.counters, strict=True):
            yield from zip(names, times_s.tolist(), *counters.T.tolist(), strict=True)

    def as_json(self) -> Iterator[Message]:
        template = JSON.replace(b"eth0", self.interface.encode())
        return ((row[0], template % row) for row in self.rows())

    def as_arrays(self, size: int = 500) -> Iterator[Message]:
        """Each message is one poller's reading of `size` routers."""
        values = [value for _, value in self.as_json()]
        for at in range(0, len(values), size):
            yield b"poller-%d" % (at % len(self.node_ids)), b"[%s]" % b",".join(values[at : at + size])

    def as_line_protocol(self) -> Iterator[Message]:
        line = b"net,host=%s,interface=eth0 bytes_recv=%di,bytes_sent=%di %d000000000"
        return ((name, line % (name, rx, tx, time_s)) for name, time_s, rx, tx in self.rows())

    def with_bad_records(self) -> Iterator[Message]:
        faults = cycle(BAD)
        for at, row in enumerate(self.rows(), 1):
            yield row[0], JSON % row
            if at % 100 == 0:
                yield row[0], next(faults) % row

    def maxima(self) -> set[tuple[str, int, int]]:
        """What the peers work out: each router's highest rx_bytes in each closed window."""
        newest = {(name, time_s // WINDOW_S * WINDOW_S): rx for name, time_s, rx, _ in self.rows()}
        return {(name.decode(), start, rx) for (name, start), rx in newest.items() if start < self.origin_s}

    def check_windows(self, windows: pd.DataFrame) -> None:
        """Compare all whole windows with the counters, interpolated at the edges."""
        edges_s = np.arange(START_S + WINDOW_S, self.origin_s + 1, WINDOW_S)
        last = windows.assign(
            start=pd.to_datetime(windows["start"], utc=True).dt.as_unit("s").astype("int64")
        )
        for direction, column in enumerate(["rx_bps", "tx_bps"]):
            found = last.pivot(index="node_id", columns="start", values=column)
            at_edges = [
                np.interp(edges_s, self.times_s[:, node], self.counters[:, node, direction])
                for node in range(len(self.node_ids))
            ]
            found_bps = found.reindex(index=self.node_ids, columns=edges_s[:-1]).to_numpy(float)
            wrong = ~np.isclose(found_bps, np.diff(at_edges) * 8 / WINDOW_S, rtol=1e-4, atol=1)
            require(not wrong.any(), f"{wrong.sum():,} of {wrong.size:,} windows have a wrong {column}.")
