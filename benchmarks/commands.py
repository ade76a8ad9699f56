"""Each command and API call as a user runs it, start-up included, on a small and a large simulated mesh."""

import subprocess
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import pyarrow.parquet as pq

from benchmarks.backlog import Backlog
from benchmarks.environments import CURRENT, Version, released
from benchmarks.report import Row, at_most, note, require
from benchmarks.rig import SEED, Rig

SIZES = [(20, 2), (2_500, 14)]
"""Routers and days."""
LINES_A_MESSAGE = 500
JUDGED = ("check", "windows", "forecast", "publish", "export", "meshcast.forecast", "meshcast.windows")
# A child starts with its parent's peak memory, so each run gets a small parent of its own.
METER = """
import resource, subprocess, sys
status, used = subprocess.call(sys.argv[1:]), resource.getrusage(resource.RUSAGE_CHILDREN)
print(used.ru_utime + used.ru_stime, used.ru_maxrss * 1024, file=sys.stderr)
sys.exit(status)
"""
CALL = (
    "import meshcast, sys; result = meshcast.{}(sys.argv[1]); print(len(getattr(result, 'routers', result)))"
)


class Cost(NamedTuple):
    cpu_s: float
    peak_bytes: float


def metered(command: list[str | Path], output: Path, env: Mapping[str, str]) -> Cost:
    with output.open("wb") as file:
        done = subprocess.run(
            [sys.executable, "-S", "-c", METER, *command],
            stdout=file,
            stderr=subprocess.PIPE,
            env=env,
            text=True,
        )
    require(done.returncode == 0, f"{' '.join(map(str, command[2:5]))}: {done.stderr.strip()[-300:]}")
    return Cost(*map(float, done.stderr.split()[-2:]))


def lines_in(path: Path) -> int:
    with path.open("rb") as file:
        return sum(block.count(b"\n") for block in iter(lambda: file.read(1 << 24), b""))


def run_all(rig: Rig, version: Version, dataset: Path, routers: int, rows: int) -> dict[str, Cost]:
    costs, output = {}, rig.folder / "output"
    least_lines = {"forecast": routers, "windows": rows * 0.9}
    with rig.trial(version) as trial:
        for name in ("check", "graph", "forecast", "publish", "windows"):
            costs[name] = metered(version.command(name, dataset), output, trial.environment())
            require(lines_in(output) >= least_lines.get(name, 1), f"`meshcast {name}` printed too little.")
        # What `windows` has just printed is what a worker would have put on the topic.
        with output.open("rb") as file:
            while lines := file.readlines(50 << 20):
                starts = range(0, len(lines), LINES_A_MESSAGE)
                Backlog((b"%d" % at, b"".join(lines[at : at + LINES_A_MESSAGE])) for at in starts).send(
                    trial, "windows"
                )
        export = version.command("export", "--replace", "--out", rig.folder / "export")
        costs["export"] = metered(export, output, trial.environment())
        require(
            pq.read_metadata(rig.folder / "export/traffic.parquet").num_rows >= rows * 0.9, "Rows were lost."
        )
    for name in ("forecast", "windows") * (version == CURRENT):
        costs[f"meshcast.{name}"] = metered(
            version.python("-c", CALL.format(name), dataset), output, version.environment()
        )
        require(int(output.read_text()) >= least_lines[name], f"meshcast.{name} returned too little.")
    note(f"  {routers:,} routers: { ({name: round(cost.cpu_s, 1) for name, cost in costs.items()}) }")
    return costs


def measure(rig: Rig) -> Iterator[Row]:
    runs, rows = [], []
    for routers, days in (SIZES[0], (max(rig.sized(SIZES[1][0]), 40), SIZES[1][1])):
        dataset, size = rig.folder / f"dataset-{days}", ["--routers", routers, "--days", days, "--seed", SEED]
        # Both versions read the released one's data sets.
        metered(
            released().command("simulate", *map(str, size), "--out", dataset),
            rig.folder / "output",
            released().environment(),
        )
        rows.append(pq.read_metadata(dataset / "traffic.parquet").num_rows)
        runs.append([run_all(rig, version, dataset, routers, rows[-1]) for version in (CURRENT, released())])

    def row_bytes(name: str, version: int) -> float:
        small, large = (run[version][name].peak_bytes for run in runs)
        return (large - small) / (rows[1] - rows[0])

    def shown(name: str, version: int) -> str:
        if name not in runs[0][version]:
            return ""
        small, large = (run[version][name].cpu_s for run in runs)
        return f"{small:.1f} s; {large:.1f} s and {row_bytes(name, version):.0f} bytes a row"

    now, then = ({name: row_bytes(name, at) for name in JUDGED if name in runs[0][at]} for at in (0, 1))
    yield Row(
        f"Memory for a row of input, in the hungriest command or API call, at {rows[1]:,} rows",
        f"**{max(now.values()):.0f} bytes**, in `{max(now, key=now.__getitem__)}`",
        f"{max(then.values()):.0f} bytes",
        *("30", "60", at_most(max(now.values()), 30, 60)),
        leads=True,
    )
    for name in runs[0][0]:
        yield Row(f"`{name}` on {rows[0]:,} rows; on {rows[1]:,}", shown(name, 0), shown(name, 1))
