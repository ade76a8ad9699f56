"""Drives the core as the offline commands do, and as a worker does, with a clock of the test's own."""

import json
from collections import Counter

from meshcast.inputs import Recording
from schemas.times import to_ms
from streams.ingest.decoder import Intake
from streams.ingest.inputs import File, Inputs
from streams.rounds.mesh import Mesh
from streams.rounds.snapshot import Snapshot
from streams.rounds.window_lines import window_lines
from streams.settings import Settings

T0 = 1_767_225_600
WINDOW_S = 300
NOW_MS = (T0 + 400 * 86_400) * 1000


def counter(at_s, rx_bytes, node_id="a", **more):
    return {"node_id": node_id, "timestamp": T0 + at_s, "rx_bytes": rx_bytes, "tx_bytes": 0, **more}


def rate(at_s, rx_bps, node_id="a", **more):
    return {"node_id": node_id, "timestamp": T0 + at_s, "rx_bps": rx_bps, "tx_bps": 0, **more}


def steady(start_s, stop_s, every_s=300, bps=1e6, base=5e9, **more):
    """Counter samples from start to stop inclusive."""
    return [counter(at, base + at * bps / 8, **more) for at in range(start_s, stop_s + 1, every_s)]


def batches(records, now_ms=NOW_MS):
    intake = Intake(now_ms)
    intake.add_records(records, range(len(records)))
    return intake.batches()


def load(batches, window_s, interfaces=None, refused=lambda refusals: None):
    """Each mesh with its samples and links, but no history yet."""
    meshes = {}
    for batch in batches:
        refused(meshes.setdefault(batch.mesh, Mesh(batch.mesh, window_s, interfaces)).add(batch))
    return dict(sorted(meshes.items()))


def replay(batches, window_s, interfaces=None, origin_s=None):
    """Each mesh with its history, as the commands load it."""
    settings = Settings(window_s=window_s, interfaces=interfaces)
    return Recording(Inputs(batches, [], Counter(), files=[File("records")]), settings).meshes(origin_s)


def decoded(mesh, windows, revision=0):
    blocks = window_lines(mesh, windows, revision)
    return [json.loads(line) for lines, _ in blocks for line in bytes(lines).splitlines()]


def by_key(rows):
    """The last revision of each window, by router and number of windows since T0."""
    return {
        (row["node_id"], (to_ms(row["start"]) // 1000 - T0) // row["window_s"]): {**row, "revision": None}
        for row in rows
    }


def offline(records, interfaces=None, window_s=WINDOW_S):
    mesh, (batch,) = Mesh("default", window_s, interfaces), batches(records)
    return by_key([row for windows in mesh.load(batch) for row in decoded(mesh, windows)])


def rx_of(windows, node_id="a"):
    """One router's rates from its first window to its last, with None in gaps."""
    own = {at: row["rx_bps"] for (name, at), row in windows.items() if name == node_id}
    return [own.get(at) for at in range(min(own), max(own) + 1)]


class Live:
    def __init__(self, grace_s=None, now_ms=NOW_MS, window_s=WINDOW_S):
        self.now_ms, self.blocks = now_ms, {}
        self.new_mesh = lambda: Mesh("default", window_s, grace_s=grace_s)
        self.mesh = self.new_mesh()
        self.snapshot = Snapshot(self.mesh)
        self.published, self.origins, self.refusals, self.forgotten = [], [], [], []

    def send(self, records, source=0, backlog=False):
        for batch in batches(records, self.now_ms):
            self.refusals += self.mesh.add(batch, self.now_ms, source)
        return self.wait(0.001, backlog)

    def wait(self, seconds, backlog=False):
        """Return the origin of the round that went out, in windows since T0."""
        self.now_ms += round(seconds * 1000)
        step = self.mesh.step(self.now_ms, backlog)
        if step.windows is not None:
            self.published += decoded(self.mesh, step.windows)
        self.forgotten += step.forgotten
        self.refusals += [refusal for _, refusal in step.refusals]
        if step.origin_s is None:
            return None
        self.origins.append((step.origin_s - T0) // self.mesh.window_s)
        return self.origins[-1]

    def feed(self, records):
        """Send history, and wait for the lull after it."""
        self.send(records)
        return self.wait(2)

    def save(self):
        changes = self.snapshot.traffic_changes() | self.snapshot.graph_changes()
        merged = self.blocks | {name: block and bytes(block) for name, block in changes.items()}
        self.blocks = {name: block for name, block in merged.items() if block is not None}

    def crash(self):
        self.mesh = self.new_mesh()
        self.snapshot = Snapshot(self.mesh)
        self.snapshot.restore(self.blocks)

    def windows(self):
        return by_key(self.published)

    def final_windows(self):
        for _ in range(3):
            self.wait(3600)
        return self.windows()
