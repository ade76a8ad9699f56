"""Wrote model.safetensors and model_forecasts.npz. Run it with commit 42535cf on the path, never a later one.

The network is narrow, to keep the file small, and trained a little, so that every layer shapes its forecasts.
"""

from pathlib import Path

import numpy as np
import torch

from models import store
from models.forecaster import load_forecaster
from models.meshhstgt.network import MeshHSTGT
from models.panel import Panel

MODEL, FORECASTS = (Path(__file__).with_name(name) for name in ("model.safetensors", "model_forecasts.npz"))
ORIGINS = 3, 100, 700, 2100


def panel():
    """Fifteen days of a chain of three routers and an idle one: with gaps, an hourly job and a huge burst."""
    time = np.arange(2160)[:, None, None]
    rates = 1e6 * np.exp(np.sin(2 * np.pi * time / 144 + np.arange(8).reshape(4, 2)) + 0.1 * np.sin(time**2))
    rates[::6, 1] += 5e6
    rates[690, 2], rates[::11, 0], rates[:, 3] = 1e13, np.nan, 0
    values = np.dstack([rates.sum(2), rates]).astype(np.float32)
    edges = np.array([[0, 1, 2, 3, 0, 1, 1, 2], [0, 1, 2, 3, 1, 0, 2, 1]])
    weights = np.linspace(0.6, 0.2, 8, dtype=np.float32)
    return Panel(list("abcd"), 0, 600, values, np.isfinite(values[..., 0]), edges, weights)


def forecasts(forecaster):
    return np.stack([forecaster.forecast(panel().context(origin)) for origin in ORIGINS])


if __name__ == "__main__":
    from models.training import Plan, fit

    torch.manual_seed(0)
    network, data = MeshHSTGT(width=16, hidden=8, blocks=(1, 1)), panel()
    fit(network, lambda rng: data.batch(network, rng.integers(1, 2100, 8)), Plan(steps=40, rate=3e-3))
    store.save(network, MODEL, half=True)
    written = load_forecaster(MODEL, "cpu")
    np.savez(FORECASTS, name=written.name, quantiles=forecasts(written))
