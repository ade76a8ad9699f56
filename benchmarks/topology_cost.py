"""What a route or channel record costs the whole worker, counted in traffic records.

10,000 routers each report a route, 4 channels and 3 interfaces a minute. Every quality and signal is drawn
anew each time, so every link changes with every report. The worker's CPU time is counted until it has saved
the records. A traffic record is one of the headline workload.
"""

import time
from collections.abc import Iterator
from itertools import chain

import msgspec
import numpy as np
import psutil

from benchmarks.backlog import Backlog
from benchmarks.polls import Message
from benchmarks.report import Row, note, require
from benchmarks.rig import SEED, START_S, Rig, Trial, cpu_s
from benchmarks.throughput import RECORDS, Workload, worker_rate

ROUTERS = 10_000
STEPS = (-7, -1, 1, 7)
Second = dict[str, list[Message]]
"""The messages of one second, by topic."""


def reports(routers: int, minutes: range, is_traffic: bool) -> list[Second]:
    rng, names = np.random.default_rng([SEED, minutes.start]), [f"router-{at:05}" for at in range(routers)]
    seconds: list[Second] = []
    for at_s in range(60 * minutes.start, 60 * minutes.stop):
        seconds.append({topic: [] for topic in (["traffic"] if is_traffic else ["routes", "channels"])})
        for at in range(at_s % 60, routers, 60):
            name, peers = names[at], [names[(at + step) % routers] for step in STEPS]
            for topic, record in traffic(name, at_s) if is_traffic else topology(name, peers, rng):
                value = msgspec.json.encode({"timestamp": START_S + at_s, **record})
                seconds[-1][topic].append((name.encode(), value))
    return seconds


def traffic(name: str, at_s: int) -> Iterator[tuple[str, dict[str, object]]]:
    for port in ("eth0", "eth1", "wlan0"):
        yield (
            "traffic",
            {"node_id": name, "interface": port, "rx_bytes": 90_000 * at_s, "tx_bytes": 700 * at_s},
        )


def topology(
    name: str, peers: list[str], rng: np.random.Generator
) -> Iterator[tuple[str, dict[str, object]]]:
    draws = rng.random(len(peers)).tolist()
    neighbors = [
        {"node_id": peer, "quality": round(1 - draw / 4, 3)} for peer, draw in zip(peers, draws, strict=True)
    ]
    routes = [{"destination": "default", "next_hop": peers[0]}]
    yield "routes", {"node_id": name, "neighbors": neighbors, "routes": routes}
    for peer, draw in zip(peers, draws, strict=True):
        levels = {"signal_dbm": round(-60 - 8 * draw), "noise_dbm": -95, "bandwidth_mhz": 40}
        yield "channels", {"source": name, "target": peer, "medium": "radio", **levels}


def cost_s(trial: Trial, process: psutil.Process, seconds: list[Second], paced: bool) -> float:
    """The worker's CPU time for one record."""
    before_s, began_s = cpu_s(process), time.monotonic()
    if paced:
        producer = trial.producer()
        for tenth in range(10 * len(seconds)):
            time.sleep(max(began_s + tenth / 10 - time.monotonic(), 0))
            for topic, messages in seconds[tenth // 10].items():
                for key, value in messages[tenth % 10 :: 10]:
                    producer.produce(trial.topic(topic), value, key)
            producer.flush()
    else:
        process.suspend()
        for topic in seconds[0]:
            Backlog(chain.from_iterable(second[topic] for second in seconds)).send(trial, topic)
        process.resume()
    trial.wait_until_saved()
    count = sum(len(messages) for second in seconds for messages in second.values())
    note(f"  {count:,} records, {(used_s := cpu_s(process) - before_s):.2f} CPU-s")
    return used_s / count


def measure(rig: Rig) -> Iterator[Row]:
    routers, traffic_s = max(rig.sized(ROUTERS), 60), 1 / worker_rate(rig, Workload(rig.sized(RECORDS)))
    with rig.trial() as trial:
        process = psutil.Process(trial.start_worker().process.pid)
        for is_traffic in (False, True):
            cost_s(trial, process, reports(routers, range(6), is_traffic), paced=False)
        trial.marker_ms(START_S + 300)
        backlog_s = cost_s(trial, process, reports(routers, range(6, 16), False), paced=False)
        paced_s = cost_s(trial, process, reports(routers, range(16, 17), False), paced=True)
        graphs = {graph["router_id"]: graph["links"] for graph in trial.read("topology")}
        require(sum(map(len, graphs.values())) == routers * len(STEPS) // 2, "The topology lacks links.")
        require(not trial.read("dead-letters"), "Records were refused.")
    ratio = backlog_s / traffic_s
    measure = f"A route or channel record, in traffic records: {routers:,} routers, both from a backlog"
    measured = f"{ratio:.1f} ({backlog_s * 1e6:.1f} and {traffic_s * 1e6:.1f} µs)"
    yield Row(measure, measured, "2", "4", ratio <= 2, ratio <= 4)
    yield Row("... sent at its real pace, with the worker's idle time", f"{paced_s * 1e6:.0f} µs a record")
