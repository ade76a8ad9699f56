"""Records per CPU-second from a backlog: the whole worker and its peers.

Each program starts, and works off ten minutes of polls. It is then suspended while the backlog is written,
and its CPU time is counted from when it resumes until its last result is on Kafka.
"""

import time
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import median

import orjson
import psutil

from benchmarks.backlog import Backlog
from benchmarks.environments import CURRENT, Version, python_with, released
from benchmarks.polls import Message, Polls
from benchmarks.report import Row, at_least, note, require
from benchmarks.rig import TIMEOUT_S, WINDOW_S, Rig, Trial, cpu_s
from streams.runtime.kafka.child import Child

ROUTERS = 1_000
RECORDS = 2_000_000
REPEATS = 3
PEERS = Path(__file__).parent / "peers"
Encoding = Callable[[Polls], Iterator[Message]]


class Workload:
    def __init__(self, records: int, polling_s: int = 10, encode: Encoding = Polls.as_json) -> None:
        warm_up = 2 * WINDOW_S // polling_s + 1
        self.whole = Polls.simulated(ROUTERS, polling_s, records + (warm_up - 1) * ROUTERS)
        self.first, self.rest = self.whole[:warm_up], self.whole[warm_up:]
        self.warm_up, self.backlog = Backlog(encode(self.first)), Backlog(encode(self.rest))
        self.bad_records = len(self.whole) // 100 if encode is Polls.with_bad_records else 0

    def rate(self, trial: Trial, program: Child, wait_until_done: Callable[[Polls], object]) -> float:
        self.warm_up.send(trial)
        wait_until_done(self.first)
        process = psutil.Process(program.process.pid)
        process.suspend()
        self.backlog.send(trial)
        before_s, began_s = cpu_s(process), time.monotonic()
        process.resume()
        wait_until_done(self.whole)
        used_s = cpu_s(process) - before_s
        note(f"  {len(self.rest):,} records, {used_s:.2f} CPU-s, {time.monotonic() - began_s:.1f} s")
        return len(self.rest) / used_s


def worker_rate(rig: Rig, workload: Workload, version: Version = CURRENT) -> float:
    with rig.trial(version) as trial:

        def wait_until_done(polls: Polls) -> None:
            trial.marker_ms(polls.origin_s)
            trial.wait_until_saved()

        worker = trial.start_worker()
        rate = workload.rate(trial, worker, wait_until_done)
        worker.kill()
        workload.whole.check_windows(trial.windows())
        require(trial.read("rounds")[-1]["routers"] == ROUTERS, "The closing round lacks routers.")
        letters = len({(each["partition"], each["offset"]) for each in trial.read("dead-letters")})
        require(letters == workload.bad_records, f"{letters} dead letters for {workload.bad_records} faults.")
        return rate


def peer_rate(rig: Rig, workload: Workload, name: str) -> float:
    python = python_with(PEERS / f"{name}.txt")
    with rig.trial() as trial:
        topics = [trial.topic("traffic"), trial.topic("windows")]
        command = [python, PEERS / f"{name}_windows.py", trial.address, *topics]
        peer = Child(command, trial.folder / "peer.log", trial.environment())
        trial.workers.append(peer)
        wanted = {id(polls): polls.maxima() for polls in (workload.first, workload.whole)}
        seen: set[tuple[int, int]] = set()

        def has_published(missing: set[tuple[str, int, int]]) -> bool:
            for message in trial.messages("windows"):
                if (place := (message.partition(), message.offset())) not in seen:
                    seen.add(place)
                    window = orjson.loads(message.value())
                    for each in wanted.values():
                        each.discard((window["node_id"], window["start"], window["rx_bytes"]))
            return not missing

        def wait_until_done(polls: Polls) -> None:
            trial.wait_for(lambda: has_published(wanted[id(polls)]), f"{name}'s right windows", TIMEOUT_S)

        return workload.rate(trial, peer, wait_until_done)


def peers(rig: Rig) -> Iterator[Row]:
    workload, fewer = Workload(rig.sized(RECORDS)), Workload(rig.sized(RECORDS) // 4)
    # Taking turns spreads any change in the machine's speed over both.
    turns = [(worker_rate(rig, workload), peer_rate(rig, workload, "pathway")) for _ in range(REPEATS)]
    ours, pathway = map(median, zip(*turns, strict=True))
    rates = {"Pathway": pathway, "Bytewax": peer_rate(rig, fewer, "bytewax")}
    rates["Quix Streams"] = peer_rate(rig, fewer, "quix")
    best, before = max(rates, key=rates.__getitem__), worker_rate(rig, workload, released())
    yield Row(
        "Traffic records a CPU-second from a backlog, one JSON record a message",
        f"**{ours:,.0f}**: {ours / rates[best]:.1f} times {best}'s",
        f"{before:,.0f}: {before / rates[best]:.1f} times",
        *("4 times the best peer's", "2.5 times", at_least(ours / rates[best], 4, 2.5)),
        leads=True,
    )
    for name, rate in rates.items():
        yield Row(f"Traffic records a CPU-second: {name}, which only takes 5-minute maxima", f"{rate:,.0f}")


def variants(rig: Rig) -> Iterator[Row]:
    choices: dict[str, tuple[int, Encoding]] = {
        "polled every 60 s": (60, Polls.as_json),
        "polled every 300 s": (300, Polls.as_json),
        "500 records a message": (10, Polls.as_arrays),
        "line protocol": (10, Polls.as_line_protocol),
        "1% bad records": (10, Polls.with_bad_records),
    }
    for label, choice in choices.items():
        rate = worker_rate(rig, Workload(rig.sized(RECORDS) // 2, *choice))
        yield Row(f"Traffic records a CPU-second: {label}", f"{rate:,.0f}")
