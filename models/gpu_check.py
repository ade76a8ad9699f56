"""Check CUDA against the CPU and time whole rounds: `python -m models.gpu_check [MODEL]`.

Needs only torch, numpy and safetensors. Exits with 1 if the two disagree or there is no GPU.
"""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from models.context import HORIZONS, Context, Horizon
from models.errors import ModelError
from models.forecaster import load_forecaster
from models.network import Network, NetworkInput

SIZES = 213, 10_000, 100_000
WINDOW_S = 300
MAX_MEAN_GAP, MAX_RARE_GAP = 0.002, 0.02
"""Allowed relative differences: on average, and for the worst value in a thousand."""


def sample_context(network: Network, routers: int) -> Context:
    """A ring of routers with a daily rhythm, noise and gaps, holding only the windows `network` reads."""
    step_s = network.horizon.step_s or WINDOW_S
    rng, lags = np.random.default_rng(0), network.lags(step_s)
    kinds = min(routers, 1000)
    phase = 2 * np.pi * lags[:, None, None] * step_s / 86_400 + rng.normal(0, 0.3, (kinds, 1))
    noise = rng.normal(0, 0.2, (lags.max() + 1, kinds, 2))[lags]
    rates = np.exp(np.sin(phase) + noise + rng.normal(14, 2, (kinds, 2))).astype(np.float32)
    rates[rng.random(rates.shape[:2]) < 0.02] = np.nan
    values = np.concatenate([rates.sum(2, keepdims=True), rates], 2).take(np.arange(routers) % kinds, 1)
    observed = np.isfinite(values[..., 0])
    source = np.tile(np.arange(routers), 5)
    edges = np.stack([source, (source + np.repeat(np.arange(-2, 3), routers)) % routers])

    def read(_: NDArray[np.int64], nodes: slice) -> tuple[NDArray[np.float32], NDArray[np.bool_]]:
        return values[:, nodes].copy(), observed[:, nodes].copy()

    weights = np.full(len(source), 0.2, np.float32)
    return Context([str(n) for n in range(routers)], 0, step_s, read, edges, weights, network.horizon)


def median_ms(work: Callable[[], object], repeats: int = 5) -> float:
    times = []
    for _ in range(1 + repeats):
        torch.cuda.synchronize()
        began = time.perf_counter()
        work()
        torch.cuda.synchronize()
        times.append(time.perf_counter() - began)
    return 1000 * float(np.median(times[1:]))


def resident_ms(network: Network, context: Context) -> float:
    """A round whose input is already on the GPU, and whose output stays there."""
    routers = len(context.node_ids)
    arrays = (
        *context.read(network.lags(context.window_s), slice(None)),
        np.zeros(1, np.int64),
        context.edges,
        context.weights,
    )
    history, observed, origin_s, edges, weights = (torch.as_tensor(array, device="cuda") for array in arrays)
    whole = NetworkInput(history[None], observed[None], origin_s, context.window_s, edges, weights)

    def read(nodes: slice) -> NetworkInput:
        return replace(whole, history=whole.history[:, :, nodes], observed=whole.observed[:, :, nodes])

    with torch.inference_mode():
        return median_ms(lambda: network.predict(read, routers))


def check(path: Path | None, horizon: Horizon, routers: int) -> bool:
    cpu, gpu = (load_forecaster(path, device) for device in ("cpu", "cuda"))
    network = gpu.network_for(horizon)
    context = sample_context(network, routers)
    torch.cuda.reset_peak_memory_stats()
    expected, found = cpu.forecast(context), gpu.forecast(context)
    memory_gib = torch.cuda.max_memory_allocated() / 2**30
    # The day ahead leaves rx and tx empty. Any other NaN makes the gap NaN, which fails the check.
    gap = (np.abs(found - expected) / (expected + expected[..., 1:2] * 0.1 + 1))[np.isfinite(expected)]
    mean_gap, rare_gap = gap.mean(), np.quantile(gap, 0.999)
    repeats = np.array_equal(found, gpu.forecast(context), equal_nan=True)
    print(
        f"{horizon.name:>4}, {routers:>6} routers: {resident_ms(network, context):.1f} ms on the GPU, "
        f"{median_ms(lambda: gpu.forecast(context), 3):.1f} ms from and to host memory, "
        f"{memory_gib:.2f} GiB; gap to CPU {mean_gap:.3%} mean, {rare_gap:.3%} at p99.9; "
        f"repeats exactly: {repeats}"
    )
    return bool(mean_gap < MAX_MEAN_GAP and rare_gap < MAX_RARE_GAP and repeats)


def main() -> None:
    if not torch.cuda.is_available():
        sys.exit("There is no CUDA device here; run this on a machine with an NVIDIA GPU.")
    path = Path(sys.argv[1]) if sys.argv[1:] else None
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    try:
        passed = [check(path, horizon, routers) for horizon in HORIZONS.values() for routers in SIZES]
    except ModelError as error:
        sys.exit(str(error))
    if not all(passed):
        sys.exit("CUDA and the CPU disagree; set MESHCAST_DEVICE=cpu on this machine.")


if __name__ == "__main__":
    main()
