"""The recipe behind the bundled weights: `python -m meshcast.learning.pretrain --out FILE`.

It sees simulated traffic only, and needs nothing but torch, numpy and safetensors.
"""

import argparse
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

from meshcast.learning.pool import WINDOWS_S, SimulatedPool
from models import store
from models.context import HORIZONS, HOUR
from models.device import choose_device
from models.meshhstgt.day import DayNetwork
from models.meshhstgt.network import MeshHSTGT
from models.muon import Muon
from models.network import Network
from models.training import Progress, TrainingPlan, fit

DIRECTION_SHARE = 0.15
"""The share of batches that hold rx and tx as well as totals."""


def optimisers(network: Network, weight_decay: float) -> list[torch.optim.Optimizer]:
    """Muon for the large hidden matrices, which it trains in far fewer steps; AdamW for the rest."""
    named = dict(network.named_parameters())
    large = [
        name
        for name, value in named.items()
        if value.dim() == 2 and min(value.shape) > 40 and "head" not in name
    ]
    matrices = [named.pop(name) for name in large]
    # The layers that weigh days and sources must reach large logits before they can pick one alone.
    gates = [named.pop(name) for name in [*named] if "mixer" in name or "weigh_" in name]
    groups: list[dict[str, Any]] = [{"params": list(named.values())}, {"params": gates, "rate_factor": 3}]
    return [
        Muon(matrices, weight_decay),
        torch.optim.AdamW(groups, betas=(0.9, 0.98), weight_decay=0.01, fused=True),
    ]


def _report(progress: Progress) -> None:
    if progress.step % 250 == 0:
        print(f"step {progress.step}, {progress.seconds:.0f} s, loss {progress.loss:.4f}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the model file to write")
    parser.add_argument("--horizon", choices=HORIZONS, default=HOUR.name, help="which network to train")
    parser.add_argument("--start", type=Path, help="go on from this model, and keep its other network")
    parser.add_argument("--routers", type=int, default=80_000, help="routers to simulate, up to 20 kB each")
    parser.add_argument("--steps", type=int, default=15_000)
    parser.add_argument("--minutes", type=float, help="end after this long, simulation included, if sooner")
    parser.add_argument("--batch", type=int, default=1024, help="routers a step")
    parser.add_argument("--rate", type=float, default=1.5e-3)
    parser.add_argument("--seed", type=int, default=0)
    args, began_s = parser.parse_args(), time.monotonic()
    for_hour = args.horizon == HOUR.name
    if not for_hour and not args.start:
        parser.error("a model file needs a network for the hour ahead too; name one with --start")
    torch.manual_seed(args.seed)
    # Numbers next to zero, as the weights of unlike days are, would slow a CPU down many times.
    torch.set_flush_denormal(True)
    hour, day = store.load_horizons(args.start) if args.start else (MeshHSTGT(), None)
    if for_hour:
        network = hour = hour.grown() if isinstance(hour, MeshHSTGT) else hour
    else:
        network = day = day or DayNetwork()
    network.to(choose_device())
    with ProcessPoolExecutor() as workers:
        pool = SimulatedPool(network, args.routers, WINDOWS_S[network.horizon], args.seed, workers.map)
    left_s = args.minutes and 60 * args.minutes - (time.monotonic() - began_s)
    progress = fit(
        network,
        lambda rng: pool.draw(rng, args.batch, DIRECTION_SHARE),
        TrainingPlan(steps=args.steps, seconds=left_s, rate=args.rate, seed=args.seed, hurried=True),
        report=_report,
        checkpoint=args.out.with_suffix(".checkpoint"),
        optimisers=optimisers(network, 0.05),
    )
    recipe = {name: value for name, value in vars(args).items() if not isinstance(value, Path)}
    store.save(hour, args.out, {"pretrained": recipe | {"steps": progress.step}}, day=day, half=True)
    args.out.with_suffix(".checkpoint").unlink()


if __name__ == "__main__":
    main()
