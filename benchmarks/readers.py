"""Each reader, from a file to validated batches, with the format recognised from the content."""

import gc
import time
from collections.abc import Iterator

import orjson

from benchmarks.documents import MAPS, TRAFFIC, Neighbors, pairs
from benchmarks.polls import Polls
from benchmarks.report import Row, require
from benchmarks.rig import SEED, Rig
from meshcast.simulator.mesh import build_mesh
from streams.batch import Batch
from streams.ingest.inputs import read_inputs
from streams.rounds.replay import load


def timed_read(rig: Rig, name: str, data: bytes, repeats: int) -> tuple[float, Batch]:
    """The last run's CPU time, so that a small file's leaves the imports out."""
    (path := rig.folder / "input").write_bytes(data)
    gc.collect()
    for _ in range(repeats):
        began_s = time.process_time()
        inputs = read_inputs([path])
        used_s = time.process_time() - began_s
    require(len(inputs.batches) == 1 and not inputs.refusals, f"Records of {name} were refused.")
    return used_s, inputs.batches[0]


def traffic_s(rig: Rig, name: str, polls: Polls, repeats: int = 1) -> float:
    used_s, batch = timed_read(rig, name, TRAFFIC[name](polls), repeats)
    found = sorted(batch.readings.rx.tolist())
    require(found == sorted(polls.counters[..., 0].ravel().tolist()), f"{name} gave other counters.")
    return used_s


def map_s(rig: Rig, name: str, mesh: Neighbors, repeats: int = 1) -> float:
    used_s, batch = timed_read(rig, name, orjson.dumps(MAPS[name](mesh)), repeats)
    links = load([batch], 300)[batch.mesh].links.snapshot()
    require(
        set(zip(*links.routers[links.ends], strict=True)) == set(pairs(mesh)), f"{name} gave other links."
    )
    return used_s


def neighbors(routers: int) -> Neighbors:
    macs = [(0x02 << 40 | number).to_bytes(6).hex(":") for number in range(routers)]
    mesh: Neighbors = {mac: [] for mac in macs}
    for near, far in build_mesh(routers, SEED).links.pairs.T.tolist():
        mesh[macs[near]].append(macs[far])
        mesh[macs[far]].append(macs[near])
    return mesh


def row(name: str, unit: str, small: tuple[int, float], large: tuple[int, float]) -> Row:
    return Row(
        f"Reading {name}: {small[0]:,}; {large[0]:,} {unit}",
        f"{small[1] * 1000:.0f} ms; {large[0] / large[1]:,.0f} {unit} per CPU-second",
    )


def measure(rig: Rig) -> Iterator[Row]:
    few, many = Polls.simulated(10, 60, 100)[:10], Polls.simulated(1_000, 60, 50_000)[: rig.sized(50)]
    for name in TRAFFIC:
        small_s, large_s = traffic_s(rig, name, few, repeats=2), traffic_s(rig, name, many)
        yield row(name, "records", (len(few), small_s), (len(many), large_s))
    village, city = neighbors(20), neighbors(rig.sized(5_000))
    for name in MAPS:
        small_s, large_s = map_s(rig, name, village, repeats=2), map_s(rig, name, city)
        yield row(name, "routers", (len(village), small_s), (len(city), large_s))
