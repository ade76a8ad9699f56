"""Each command as a user runs it, start-up included, on a small and a large simulated mesh."""

import resource
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.json
import pyarrow.parquet

from benchmarks.polls import Polls
from benchmarks.report import Row, require
from benchmarks.rig import SEED, START_S, Rig
from streams.ingest.dataset import traffic_table
from tests.support.pipeline import environment

MESHCAST = [sys.executable, "-m", "meshcast"]
SIZES = [(20, 2), (1_000, 7)]
"""Routers and days."""
PARQUET_ROWS = [20_000, 5_000_000]


class Timing(NamedTuple):
    cpu_s: float
    wall_s: float


def timed(command: list[str | Path], output: Path, env: Mapping[str, str], repeats: int = 1) -> Timing:
    """The median run."""
    timings = []
    for _ in range(repeats):
        before_s, began_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]), time.monotonic()
        with output.open("wb") as file:
            done = subprocess.run(command, stdout=file, stderr=subprocess.PIPE, env=env, text=True)
        used_s = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before_s
        timings.append(Timing(used_s, time.monotonic() - began_s))
        require(done.returncode == 0, f"{' '.join(map(str, command[1:4]))}: {done.stderr.strip()[-300:]}")
    return sorted(timings)[repeats // 2]


def run_all(rig: Rig, routers: int, days: int) -> Iterator[tuple[str, Timing]]:
    dataset, output = rig.folder / f"dataset-{routers}", rig.folder / "output"
    size = ["--routers", str(routers), "--days", str(days), "--seed", str(SEED)]
    with rig.trial() as trial:
        env = trial.environment()
        yield "simulate", timed([*MESHCAST, "simulate", *size, "--out", dataset], output, env)
        least_lines = {"windows": routers * days * 270, "forecast": routers}
        for name in ("check", "windows", "graph", "forecast", "backtest", "publish"):
            yield name, timed([*MESHCAST, name, dataset], output, env)
            lines = output.read_bytes().count(b"\n")
            require(lines >= least_lines.get(name, 1), f"`meshcast {name}` printed only {lines:,} lines.")


def write_rates(path: Path, rows: int) -> None:
    """Rates, sampled every minute, of as many routers as give each about three days."""
    polls = Polls.simulated(max(rows // 5_000, 2), 60, rows)
    rx_bps, tx_bps = np.diff(polls.counters, axis=0).transpose(2, 0, 1) * 8 / 60
    pyarrow.parquet.write_table(
        traffic_table(START_S, 60, polls.node_ids, rx_bps=rx_bps, tx_bps=tx_bps), path
    )


def beside_pandas(rig: Rig, rows: int, has_goal: bool) -> Row:
    rates, outputs = rig.folder / "rates.parquet", [rig.folder / "ours.jsonl", rig.folder / "pandas.jsonl"]
    write_rates(rates, rows)
    script = Path(__file__).parent / "peers" / "pandas_windows.py"
    ours = timed([*MESHCAST, "windows", rates], outputs[0], environment(), repeats=1 if has_goal else 3)
    theirs = timed([sys.executable, script, rates], outputs[1], environment(), repeats=1 if has_goal else 3)
    found, wanted = (
        pyarrow.json.read_json(path).to_pandas().sort_values(["node_id", "start"], ignore_index=True)
        for path in outputs
    )
    try:
        pd.testing.assert_frame_equal(found[wanted.columns], wanted, check_dtype=False, rtol=1e-5, atol=0.01)
    except AssertionError as error:
        require(False, f"`meshcast windows` and pandas differ: {' '.join(str(error).split())[:200]}")
    ratio = theirs.cpu_s / ours.cpu_s
    measured = f"{ours.cpu_s:.2f} CPU-s beside {theirs.cpu_s:.2f}: **{ratio:.1f}x** as fast"
    row = Row(f"`windows` on {rows:,} Parquet rows, beside a pandas groupby-resample", measured)
    if has_goal:
        row.goal, row.least, row.meets_goal = "2x", "reported", ratio >= 2
    return row


def measure(rig: Rig) -> Iterator[Row]:
    wall_s = timed([*MESHCAST, "--help"], rig.folder / "output", environment(), repeats=5).wall_s
    yield Row("`meshcast --help`", f"{wall_s:.2f} s", "0.2 s", "reported", wall_s <= 0.2)
    yield beside_pandas(rig, PARQUET_ROWS[0], has_goal=False)
    yield beside_pandas(rig, rig.sized(PARQUET_ROWS[1]), has_goal=True)
    sizes = [SIZES[0], (rig.sized(SIZES[1][0]), SIZES[1][1])]
    small, large = (dict(run_all(rig, *size)) for size in sizes)
    described = "; ".join(f"{routers:,} routers for {days} days" for routers, days in sizes)
    for name in small:
        yield Row(f"`{name}`: {described}", f"{small[name].cpu_s:.1f}; {large[name].cpu_s:.1f} CPU-s")
