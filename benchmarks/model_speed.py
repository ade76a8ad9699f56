"""The model's CPU time beside Chronos-2's: `python -m benchmarks.model_speed [CHRONOS_PYTHON]`."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from benchmarks.environments import python_with
from benchmarks.model_scores import simulated
from benchmarks.report import Row, at_least, require
from models.forecaster import load_forecaster
from models.panel import Panel

ROUTERS, CHRONOS_SERIES, CHRONOS_CONTEXT, ROUNDS = 213, 24, 2048, 25
HERE = Path(__file__).parent


def ours_s(panel: Panel) -> float:
    """CPU seconds per series on one thread, from the stored history to quantiles: the median round."""
    forecaster, threads, times = load_forecaster(device="cpu"), torch.get_num_threads(), []
    torch.set_num_threads(1)
    for origin in range(len(panel.values) - ROUNDS, len(panel.values)):
        began = time.process_time()
        forecast = forecaster.forecast(panel.context(origin))
        times.append((time.process_time() - began) / np.isfinite(forecast[0, :, :, 0]).sum())
    torch.set_num_threads(threads)
    return float(np.median(times))


def chronos_s(panel: Panel, python: Path) -> float:
    with tempfile.NamedTemporaryFile(suffix=".npy") as file:
        np.save(file.name, panel.values[-CHRONOS_CONTEXT:, :CHRONOS_SERIES, 0].T)
        done = subprocess.run([python, HERE / "chronos_peer.py", file.name], capture_output=True, text=True)
    require(not done.returncode, f"Chronos-2 did not run: {done.stderr.strip().splitlines()[-1:]}")
    return float(done.stdout.split()[-1])


def measure(rig: object = None, python: Path | None = None) -> Iterator[Row]:
    panel, _ = simulated(ROUTERS, days=15)
    totals = replace(panel, values=panel.values * np.array([1, np.nan, np.nan], np.float32))
    theirs = chronos_s(panel, python or python_with(HERE / "chronos.txt"))
    for name, each in ("totals only", totals), ("total, rx and tx", panel):
        ours = ours_s(each)
        ratio = theirs / ours
        measured = f"{ours * 1e3:.3f} ms; Chronos-2 {theirs * 1e3:.0f} ms: 1/{ratio:,.0f}"
        yield Row(
            f"The model's CPU time for a series, {name}",
            measured,
            "",
            "1/4,000",
            "1/1,500",
            at_least(ratio, 4000, 1500),
        )


if __name__ == "__main__":
    print(*measure(python=Path(sys.argv[1]) if sys.argv[1:] else None), sep="\n")
