"""Dirty telemetry in which every good record matters, and what a pipeline must make of it."""

import json
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pytest

from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.records import inventory_records
from schemas.inputs import TOPICS
from schemas.times import iso, to_ms
from tests.support.pipeline import meshcast

ORIGIN_S = 1_750_000_200
# These land on different partitions of the workers' internal topic.
MESHES = ("east", "west", "north", "south")
MALFORMED = (
    b"{not json",
    b'{"node_id": "router-000", "bps": 1}',
    b'{"node_id": "x", "timestamp": 5, "bps": 1}',
)


def poll_times(rng, start_s, every_s):
    """The last poll falls just after the origin, which completes the round."""
    times = np.arange(ORIGIN_S + 20, start_s, -every_s)[::-1]
    return times + rng.integers(-10, 10, len(times))


def counter_records(rng, start_s, bits):
    """Polled so seldom that each sample moves a window's edge. One restart, and one gap of 20 minutes."""
    times = poll_times(rng, start_s, 200)
    counts = rng.integers(10**7, 10**8, (len(times), 2)).cumsum(axis=0)
    restart, gap = rng.choice(np.arange(10, len(times) - 20, 10), 2, replace=False)
    counts[restart:] -= counts[restart] - 1_000
    booted = np.where(np.arange(len(times)) < restart, start_s - 86_400, times[restart] - 30)
    for at, (time_s, (rx, tx)) in enumerate(zip(times.tolist(), counts.tolist(), strict=True)):
        if not gap <= at < gap + 5:
            counters = {"rx_bytes": rx % 2**bits, "tx_bytes": tx % 2**bits, "counter_bits": bits}
            yield {"timestamp": time_s, "uptime_s": time_s - int(booted[at]), **counters}


def rate_records(rng, start_s):
    for time_s in poll_times(rng, start_s, 100).tolist():
        yield {"timestamp": time_s, "rx_bps": int(rng.integers(10**6)), "tx_bps": int(rng.integers(10**6))}


def route_records(rng, mesh, start_s):
    """Every router's next hop, and later another for the last router."""
    ids, pairs = mesh.node_ids, mesh.links.pairs.T.tolist()
    for at, hop in enumerate(mesh.next_hop.tolist()):
        neighbors = [ids[a + b - at] for a, b in pairs if at in (a, b)]
        routes = [{"destination": "default", "next_hop": ids[hop]}] if hop >= 0 else []
        record = {"kind": "route", "node_id": ids[at], "neighbors": neighbors, "routes": routes}
        yield record | {"timestamp": start_s}
    other = next(each for each in ids if each not in (ids[-1], ids[hop]))
    routes = [{"destination": "default", "next_hop": other}]
    time_s = int(rng.integers(start_s + 3600, ORIGIN_S - 600))
    yield record | {"timestamp": time_s, "neighbors": [*neighbors, other], "routes": routes}


def mesh_records(rng, routers, start_s):
    mesh = build_mesh(routers, seed=int(rng.integers(1000)))
    inventory = list(inventory_records(mesh, start_s))
    yield from inventory
    for channel in (record for record in inventory if record["kind"] == "channel"):
        time_s = int(rng.integers(start_s + 1, ORIGIN_S - 3600))
        yield channel | {"timestamp": time_s, "signal_dbm": int(rng.integers(-85, -60))}
    yield from route_records(rng, mesh, start_s)
    for at, node_id in enumerate(mesh.node_ids):
        ports = {"wlan0": counter_records(rng, start_s, 32), "eth0": counter_records(rng, start_s, 64)}
        for interface, records in ({"eth0": rate_records(rng, start_s)} if at % 3 == 2 else ports).items():
            yield from ({"kind": "traffic", "node_id": node_id, "interface": interface, **r} for r in records)


def last_round(records):
    """Of each mesh, the records at the last origin that have the highest revision."""
    records = [each for each in records if each["origin"] == iso(ORIGIN_S)]
    highest = dict(sorted((each["mesh"], each["revision"]) for each in records))
    return [each for each in records if each["revision"] == highest[each["mesh"]]]


@dataclass
class Outcome:
    windows: dict
    medians: dict
    links: dict
    capacities: dict

    @classmethod
    def of(cls, windows, predictions, links, graphs):
        final = {}
        for window in sorted(windows, key=lambda window: window["revision"]):
            if to_ms(window["start"]) < ORIGIN_S * 1000:
                final[window["mesh"], window["node_id"], window["start"]] = window | {"revision": None}
        return cls(
            final,
            {
                (each["mesh"], each["node_id"]): (
                    each["model"],
                    each["status"],
                    each.get("total", {}).get("p50"),
                )
                for each in last_round(predictions)
            },
            {
                (each["mesh"], each["source"], each["target"]): each | {"revision": None}
                for each in last_round(links)
            },
            {
                (graph["mesh"], *sorted((link["source"], link["target"]))): link["properties"]["capacity_bps"]
                for graph in graphs
                for link in graph["links"]
            },
        )

    @classmethod
    def published(cls, pipeline):
        graphs = {message.key(): message.value() for message in pipeline.messages("topology")}
        announced = {(marker["mesh"], marker["revision"]) for marker in pipeline.read("rounds")}
        predictions, links = (
            [each for each in pipeline.read(topic) if (each["mesh"], each["revision"]) in announced]
            for topic in ("predictions", "links")
        )
        graphs = map(json.loads, filter(None, graphs.values()))
        return cls.of(pipeline.read("windows"), predictions, links, graphs)

    def differences(self, other):
        """(key, ours, theirs) for whatever is not exactly the same."""
        return [
            (key, ours.get(key), theirs.get(key))
            for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True)
            for key in sorted(ours.keys() | theirs.keys())
            if ours.get(key) != theirs.get(key)
        ]


def offline(*arguments):
    done = meshcast(*arguments)
    assert done.returncode == 0, done.stderr
    return [json.loads(line) for line in done.stdout.splitlines()]


class Story:
    def __init__(self, folder, hours, routers=6, meshes=MESHES, seed=0):
        rng, start_s = np.random.default_rng(seed), ORIGIN_S - hours * 3600
        records = [
            record | {"mesh": mesh} for mesh in meshes for record in mesh_records(rng, routers, start_s)
        ]
        self.records = sorted(records, key=lambda record: record["timestamp"])
        self.file = folder / "story.jsonl"
        self.file.write_text("".join(json.dumps(record) + "\n" for record in self.records))

    @cached_property
    def expected(self):
        """By the commands that need no broker."""
        windows, graphs = offline("windows", self.file), offline("graph", self.file)
        routers, links = (
            offline("forecast", self.file, "--origin", ORIGIN_S, *more) for more in ([], ["--links"])
        )
        outcome = Outcome.of(windows, routers, links, graphs)
        assert all(vars(outcome).values())
        return outcome

    def tell(self, pipeline, start=0.0, end=1.0):
        """Send that share of the records, some of them twice, and a few malformed messages."""
        some = self.records[round(start * len(self.records)) : round(end * len(self.records))]
        pipeline.send_records(
            record for at, each in enumerate(some) for record in [each] * (1 + (at % 17 == 0))
        )
        pipeline.send("traffic", MALFORMED, key=b"noise")

    def check(self, pipeline):
        """Wait until the pipeline has committed all its input and published what is expected."""
        expected = self.expected
        try:
            pipeline.wait_until_committed()
            pipeline.wait_for(lambda: Outcome.published(pipeline) == expected, timeout_s=30)
        except TimeoutError as error:
            found = Outcome.published(pipeline).differences(expected)
            pytest.fail(f"{error}; {len(found)} differences:\n" + "\n".join(map(str, found[:3] + found[-3:])))
        check_dead_letters(pipeline)
        check_revisions(pipeline)


def check_dead_letters(pipeline):
    messages = (message for name in TOPICS.values() for message in pipeline.messages(name))
    malformed = {(m.topic(), m.partition(), m.offset()) for m in messages if m.value() in MALFORMED}
    letters = pipeline.read("dead-letters")
    assert {(letter["topic"], letter["partition"], letter["offset"]) for letter in letters} == malformed


def check_revisions(pipeline):
    """One revision never stands for two values, and each marker's round is complete."""
    seen = {}
    for window in pipeline.read("windows"):
        key = window["mesh"], window["node_id"], window["start"], window["revision"]
        assert seen.setdefault(key, window) == window
    for topic, count in (("predictions", "routers"), ("links", "links")):
        keys = defaultdict(set)
        for message in pipeline.messages(topic):
            each = json.loads(message.value())
            keys[each["mesh"], each["revision"]].add(message.key())
        for marker in pipeline.read("rounds"):
            assert len(keys[marker["mesh"], marker["revision"]]) == marker[count]
