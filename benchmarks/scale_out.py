"""Two workers that share the input partitions and the meshes must publish what one worker does."""

from collections.abc import Iterator
from itertools import chain

import numpy as np
import pandas as pd
import psutil
from confluent_kafka import ConsumerGroupState
from confluent_kafka.admin import AdminClient

from benchmarks.backlog import Backlog, send_updates
from benchmarks.polls import Polls
from benchmarks.report import Row, require
from benchmarks.rig import SEED, START_S, Rig, Trial, cpu_s
from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.records import inventory_records

MESHES = [f"town-{number}" for number in range(8)]
ROUTERS = 125
RECORDS = 1_000_000


def is_shared(trial: Trial) -> bool:
    """Whether every worker holds partitions both of the traffic and of the meshes."""
    admin, name = AdminClient({"bootstrap.servers": trial.address}), trial.topic("workers")
    if not all("Worker]: Ready" in worker.output() for worker in trial.workers):
        return False
    group = admin.describe_consumer_groups([name])[name].result()
    held = [{place.topic for place in member.assignment.topic_partitions} for member in group.members]
    sharing = sum(topics >= {trial.topic("traffic"), trial.topic("batches")} for topics in held)
    return group.state == ConsumerGroupState.STABLE and sharing == len(trial.workers)


def in_mesh(polls: Polls, mesh: str) -> Iterator[tuple[bytes, bytes]]:
    return ((key, b'{"mesh":"%s",%s' % (mesh.encode(), value[1:])) for key, value in polls.as_json())


def results(
    rig: Rig, workers: int, backlog: Backlog, origins_s: dict[str, int]
) -> tuple[pd.DataFrame, pd.DataFrame, list[float]]:
    """The windows, the last round's medians, and the CPU time of each worker."""
    with rig.trial() as trial:
        processes = [psutil.Process(trial.start_worker().process.pid) for _ in range(workers)]
        trial.wait_for(lambda: is_shared(trial), "the workers to share the partitions")
        before_s = list(map(cpu_s, processes))
        graph = list(inventory_records(build_mesh(ROUTERS, SEED), START_S))
        send_updates(trial, (record | {"mesh": mesh} for mesh in MESHES for record in graph))
        backlog.send(trial)
        for mesh, origin_s in origins_s.items():
            trial.marker_ms(origin_s, mesh)
        trial.wait_until_saved()
        used_s = [cpu_s(process) - since_s for process, since_s in zip(processes, before_s, strict=True)]
        latest = {(each["mesh"], each["node_id"]): each["total"]["p50"] for each in trial.read("predictions")}
        windows = trial.windows().drop(columns="revision").set_index(["mesh", "node_id", "start"])
        return windows.sort_index(), pd.DataFrame(latest).T.sort_index(), used_s


def measure(rig: Rig) -> Iterator[Row]:
    # Each mesh has a polling rate, and so a story, of its own.
    polls = {
        mesh: Polls.simulated(ROUTERS, 10 * (1 + number), rig.sized(RECORDS) // len(MESHES))
        for number, mesh in enumerate(MESHES)
    }
    backlog = Backlog(chain.from_iterable(in_mesh(each, mesh) for mesh, each in polls.items()))
    origins_s = {mesh: each.origin_s for mesh, each in polls.items()}
    windows, medians, (alone_s,) = results(rig, 1, backlog, origins_s)
    shared_windows, shared_medians, shares_s = results(rig, 2, backlog, origins_s)
    for mesh, each in polls.items():
        each.check_windows(shared_windows.loc[mesh].reset_index())
    require(windows.equals(shared_windows), "Two workers' windows differ from one worker's.")
    require(len(medians) == len(shared_medians) == ROUTERS * len(MESHES), "Routers lack a forecast.")
    require(np.allclose(medians, shared_medians, rtol=1e-5), "Two workers' medians differ from one worker's.")
    yield Row(
        f"Two workers sharing 4 partitions and {len(MESHES)} meshes, beside one",
        f"all {len(windows):,} windows and {len(medians):,} forecasts equal; "
        f"{shares_s[0]:.1f} + {shares_s[1]:.1f} CPU-s beside {alone_s:.1f}",
        least="equal results",
        meets_least=True,
    )
