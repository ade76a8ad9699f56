"""From a poll to its round's marker, through a real worker, on the broker's clock."""

import re
import time
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import orjson
import psutil

from benchmarks.backlog import Backlog, send_updates
from benchmarks.polls import Polls
from benchmarks.report import Row, note, require
from benchmarks.rig import SEED, START_S, WINDOW_S, Rig, Trial, cpu_s
from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.records import Record, inventory_records, link_rows, route_records
from meshcast.simulator.traffic import SimulatedTraffic, simulate
from streams.series.history import PAGE_WINDOWS, history_windows

HISTORY = history_windows(WINDOW_S)
ROUNDS = 50
LARGE, LARGE_ROUNDS = 100_000, 3
GIB = 2**30


def check_predictions(trial: Trial, routers: int) -> int:
    """Return their size in bytes. `ok` shows that the history was read; no baseline may have stood in."""
    latest = {message.key(): message.value() for message in trial.messages("predictions.latest")}
    good = sum(
        each["status"] == "ok" and each["model"].startswith("meshhstgt") and len(each["total"]["p50"]) == 12
        for each in map(orjson.loads, latest.values())
    )
    require(good == routers, f"{good:,} of {routers:,} routers have a forecast from the model.")
    return sum(map(len, latest.values()))


def latency(rig: Rig) -> Iterator[Row]:
    routers, rounds, rng = 213, rig.sized(ROUNDS), np.random.default_rng(SEED)
    polls = Polls.simulated(routers, WINDOW_S, routers * (HISTORY + rounds))
    story = simulate(build_mesh(routers, SEED), START_S, HISTORY + rounds + 1, WINDOW_S, SEED)
    history, delays_ms = polls[: HISTORY + 1], []
    with rig.trial() as trial:
        send_updates(trial, inventory_records(story.mesh, history.origin_s))
        Backlog(history.as_json()).send(trial)
        trial.start_worker()
        trial.marker_ms(history.origin_s)
        for step in range(HISTORY + 1, HISTORY + rounds + 1):
            send_updates(trial, route_records(story, step - 1))
            # A random pause, so that polls fall at every phase of the worker's own cycles.
            time.sleep(rng.uniform(0.2, 0.5))
            poll = polls[step : step + 1]
            last_sample_ms = max(Backlog(poll.as_json()).send(trial))
            delays_ms.append(trial.marker_ms(poll.origin_s) - last_sample_ms)
        check_predictions(trial, routers)
    note(f"  {delays_ms} ms")
    median_ms = float(np.median(delays_ms))
    yield Row(
        "Last sample to round marker, 213 routers with full history and a graph",
        f"median **{median_ms:.0f} ms**, worst {max(delays_ms)} ms, of {rounds} rounds",
        "100 ms",
        "500 ms",
        median_ms <= 100,
        median_ms <= 500,
    )


@dataclass
class Cost:
    links: int
    wall_s: float
    cpu_s: float
    peak_bytes: int
    idle_bytes: int
    graph_cpu_s: float
    prediction_bytes: int

    def __str__(self) -> str:
        return f"{self.wall_s:.1f} s ({self.cpu_s:.1f} CPU-s), {self.peak_bytes / GIB:.2f} GiB at the peak"


@lru_cache(maxsize=1)
def one_window(routers: int) -> SimulatedTraffic:
    return simulate(build_mesh(routers, SEED), START_S, 1, WINDOW_S, SEED)


def graph_records(story: SimulatedTraffic, more_links: int) -> Iterator[Record]:
    """A channel record for each link and every router's routes, with that many more links drawn at random."""
    routes = {record["node_id"]: record for record in route_records(story, 0)}
    links = link_rows(story.mesh)
    for near, far in np.random.default_rng(SEED).choice(list(routes), (more_links, 2)).tolist():
        if near != far:
            routes[near]["neighbors"].append({"node_id": far})
            routes[far]["neighbors"].append({"node_id": near})
            links.append({"source": near, "target": far, "medium": "radio", "signal_dbm": -70})
    yield from ({"kind": "channel", "timestamp": START_S, **link} for link in links)
    yield from routes.values()


def peak_bytes(process: psutil.Process) -> int:
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())
    assert found
    return int(found[1]) * 1024


def round_cost(rig: Rig, routers: int, link_factor: int = 1, history: int = HISTORY) -> Cost:
    """The median round. Its time runs from a poll's first sample, so it includes reading that poll."""
    story, rng = one_window(routers), np.random.default_rng(SEED)
    links = story.mesh.links.pairs.shape[1]
    times_s = np.repeat(START_S + WINDOW_S * np.arange(1 + LARGE_ROUNDS)[:, None], routers, axis=1)
    counters = rng.integers(10**7, 10**9, (*times_s.shape, 2)).cumsum(0)
    polls, timings = Polls(list(story.mesh.node_ids), times_s, counters), []
    with rig.trial() as trial:
        worker = trial.start_worker(
            "benchmarks.aged_app", bench_routers=routers, bench_pages=history // PAGE_WINDOWS, grace_s=3600
        )
        trial.wait_for(lambda: "Worker]: Ready" in worker.output(), "the worker to start")
        process = psutil.Process(worker.process.pid)
        idle_bytes, idle_s = peak_bytes(process), cpu_s(process)
        send_updates(trial, graph_records(story, (link_factor - 1) * links))
        Backlog(polls[:1].as_json()).send(trial)
        trial.wait_until_saved()
        graph_s = cpu_s(process) - idle_s
        for step in range(1, 1 + LARGE_ROUNDS):
            poll = polls[step : step + 1]
            backlog, before_s = Backlog(poll.as_json()), cpu_s(process)
            first_sample_ms = min(backlog.send(trial))
            wall_s = (trial.marker_ms(poll.origin_s) - first_sample_ms) / 1000
            timings.append((wall_s, cpu_s(process) - before_s))
        note(f"  {routers:,} routers: the graph {graph_s:.0f} CPU-s, rounds {np.round(timings, 1).tolist()}")
        wall_s, used_s = np.median(timings, axis=0).tolist()
        trial.wait_until_saved()
        most_bytes = peak_bytes(process)
        worker.kill()
        sent_bytes = check_predictions(trial, routers)
    cost = Cost(link_factor * links, wall_s, used_s, most_bytes, idle_bytes, graph_s, sent_bytes)
    note(f"  {cost}")
    return cost


def large_row(routers: int, cost: Cost) -> Row:
    return Row(
        f"One round for {routers:,} routers and {cost.links:,} links with full history, on the CPU",
        f"**{cost}**",
        "30 s, 6 GiB",
        "120 s, 12 GiB",
        cost.wall_s <= 30 and cost.peak_bytes <= 6 * GIB,
        cost.wall_s <= 120 and cost.peak_bytes <= 12 * GIB,
    )


def growth_row(label: str, small: Cost, large: Cost) -> Row:
    time_ratio = large.cpu_s / small.cpu_s
    memory_ratio = (large.peak_bytes - large.idle_bytes) / (small.peak_bytes - small.idle_bytes)
    worst = max(time_ratio, memory_ratio)
    measured = f"CPU time {time_ratio:.1f}x, memory {memory_ratio:.1f}x"
    return Row(f"A round at 10x the {label}", measured, "10x", "12x", worst <= 10, worst <= 12)


def one_large(rig: Rig) -> Iterator[Row]:
    yield large_row(rig.sized(LARGE), round_cost(rig, rig.sized(LARGE)))


def size(rig: Rig) -> Iterator[Row]:
    routers = rig.sized(LARGE) // 10
    base, young = round_cost(rig, routers), round_cost(rig, routers, history=HISTORY // 10)
    dense, large = round_cost(rig, routers, link_factor=10), round_cost(rig, 10 * routers)
    rig.costs |= asdict(large) | {"routers": 10 * routers}
    yield large_row(10 * routers, large)
    yield Row(
        "... reading, saving and publishing its whole graph beforehand", f"{large.graph_cpu_s:.0f} CPU-s"
    )
    yield Row(f"... for {routers:,} routers and {base.links:,} links", str(base))
    yield growth_row(f"routers, from {routers:,}", base, large)
    yield growth_row(f"links, from {base.links:,}", base, dense)
    yield growth_row(f"history, from {HISTORY // 10 * WINDOW_S / 3600:.0f} hours", young, base)
