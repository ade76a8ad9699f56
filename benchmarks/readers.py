"""Each reader, from a file to validated batches, with the format recognised from the content."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import orjson

from benchmarks.documents import MAPS, TRAFFIC, Neighbors, pairs
from benchmarks.environments import CURRENT, Version, released
from benchmarks.polls import Polls
from benchmarks.report import Row, at_least, require
from benchmarks.rig import SEED, Rig
from meshcast.inputs import read_graphs
from meshcast.simulator.mesh import build_mesh
from streams.ingest.inputs import read_inputs

ROUTERS, POLLS = 5_000, 50
# Each file is read twice, and the quicker time leaves the imports out.
TIMER = """
import sys, time, timeit
from {} import read_inputs
def seconds(path):
    timer = timeit.Timer(lambda: read_inputs([path]), "import gc; gc.enable()", time.process_time)
    return min(timer.repeat(2, 1))
print(list(map(seconds, sys.argv[1:])))
"""


def read_times_s(version: Version, paths: list[Path]) -> list[float]:
    command = version.python("-c", TIMER.format(version.inputs_module), *paths)
    times_s: list[float] = json.loads(subprocess.check_output(command, env=version.environment()))
    return times_s


def traffic_file(rig: Rig, name: str, polls: Polls) -> Path:
    (path := rig.folder / name).write_bytes(TRAFFIC[name](polls))
    (batch,) = read_inputs([path]).batches
    found, wanted = batch.readings.rx.tolist(), polls.counters[..., 0].ravel().tolist()
    require(sorted(found) == sorted(wanted), f"{name} gave other counters.")
    return path


def map_file(rig: Rig, name: str, mesh: Neighbors) -> Path:
    (path := rig.folder / name).write_bytes(orjson.dumps(MAPS[name](mesh)))
    (links,) = (each.links.snapshot() for each in read_graphs([path]))
    found = set(zip(*links.routers[links.ends], strict=True))
    require(found == set(pairs(mesh)), f"{name} gave other links.")
    return path


def neighbors(routers: int) -> Neighbors:
    macs = [(0x02 << 40 | number).to_bytes(6).hex(":") for number in range(routers)]
    mesh: Neighbors = {mac: [] for mac in macs}
    for near, far in build_mesh(routers, SEED).links.pairs.T.tolist():
        mesh[macs[near]].append(macs[far])
        mesh[macs[far]].append(macs[near])
    return mesh


def measure(rig: Rig) -> Iterator[Row]:
    polls, city = Polls.simulated(1_000, 60, 1_000 * POLLS)[: rig.sized(POLLS)], neighbors(rig.sized(ROUTERS))
    sizes = {map_file(rig, name, city): (len(city), "routers") for name in MAPS}
    sizes |= {traffic_file(rig, name, polls): (len(polls), "records") for name in TRAFFIC}
    now_s, then_s = (
        dict(zip(sizes, read_times_s(each, list(sizes)), strict=True)) for each in (CURRENT, released())
    )
    gains = {path.name: then_s[path] / now_s[path] for path in sizes}
    least = min(MAPS, key=gains.__getitem__)
    yield Row(
        "Collectors' readers of maps, beside commit 42535cf's: the least gain",
        f"{gains[least]:.1f} times, for {least}",
        *("", "4 times", "2 times", at_least(gains[least], 4, 2)),
    )
    for path, (count, unit) in sizes.items():
        rates = (f"{count / each[path]:,.0f}" for each in (now_s, then_s))
        yield Row(f"Reading {path.name}: {unit} a CPU-second, of {count:,}", *rates)
