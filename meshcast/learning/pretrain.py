"""The recipe behind the bundled weights: `python -m meshcast.learning.pretrain --out FILE`.

It sees simulated traffic only, and needs nothing but torch, numpy and safetensors.
"""

import argparse
import os
import sys
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from meshcast.simulator.corpus import District, district
from meshcast.simulator.mesh import DISTRICT_ROUTERS
from models import store
from models.context import HISTORY_S, HORIZON_STEPS
from models.device import choose_device
from models.meshhstgt.network import MeshHSTGT
from models.muon import Muon
from models.network import Batch, Inputs, Network
from models.training import Plan, Progress, fit

WINDOWS_S = (300,) * 7 + (600,) * 7 + (900,) * 5 + (1800,)
"""Each entry gets an equal share of the routers and of the batches."""
DIRECTION_SHARE = 0.15
"""The share of batches that hold rx and tx as well as totals."""
Mapper = Callable[..., Iterable[District]]


class SimulatedPool:
    """Simulated districts, kept on the network's device, and training batches cut from them."""

    def __init__(
        self,
        network: Network,
        routers: int = 1024,
        windows_s: Sequence[int] = (300,),
        seed: int = 0,
        mapper: Mapper = map,
        congested_share: float = 0.0,
    ) -> None:
        # The simulator is drawn at lengths that divide its day and that the network is meant for.
        self.windows_s = [
            min(WINDOWS_S, key=lambda usual_s: abs(usual_s - window_s)) for window_s in windows_s
        ]
        self.device, each = network.device, max(1, routers // DISTRICT_ROUTERS // len(windows_s))
        self.shelves: dict[int, dict[str, Tensor]] = {}
        self.offsets: dict[int, Tensor] = {}
        for window_s in sorted(set(self.windows_s)):
            count = each * self.windows_s.count(window_s)
            seeds = np.random.default_rng([seed, window_s]).integers(2**62, size=count).tolist()
            made = mapper(district, seeds, [window_s] * count, [congested_share] * count)
            self.shelves[window_s] = self._stack(made, count)
            self.offsets[window_s] = self._put(np.append(-network.lags(window_s), np.arange(HORIZON_STEPS)))

    def _put(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        # From pinned memory the copy does not wait for the GPU's queue to empty.
        return (
            tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
        )

    def _stack(self, districts: Iterable[District], count: int) -> dict[str, Tensor]:
        shelf: dict[str, Tensor] = {}
        for index, made in enumerate(districts):
            for field in fields(made):
                part = torch.from_numpy(getattr(made, field.name))
                if not index:
                    shelf[field.name] = part.new_empty((count, *part.shape), device=self.device)
                shelf[field.name][index] = part
        return shelf

    def draw(self, rng: np.random.Generator, routers: int = 256, direction_share: float = 1.0) -> Batch:
        """Several districts as one mesh, each at its own origin and with its own length of history."""
        window_s, count = int(rng.choice(self.windows_s)), max(1, routers // DISTRICT_ROUTERS)
        shelf, offsets = self.shelves[window_s], self.offsets[window_s]
        districts, _, steps, _ = shelf["rates"].shape
        chosen = self._put(rng.integers(districts, size=count))
        origin = self._put(rng.integers(1, steps - HORIZON_STEPS, size=count))
        # Three whole weeks join up end to start, so every origin has a full history.
        rows = (origin[:, None, None] + offsets) % steps
        # Gathered as one 32-bit word, rx and tx take half the look-ups.
        words = shelf["rates"].view(torch.int32)[..., 0].index_select(0, chosen)
        words = words.gather(2, rows.expand(-1, DISTRICT_ROUTERS, -1))
        born = -offsets <= self._put(_ages(rng, count, window_s))[..., None]
        size = torch.where(born, shelf["size"][chosen][..., None], torch.nan)
        rx, tx = (side * size for side in words[..., None].view(torch.float16).unbind(3))
        sides = [rx, tx] if rng.random() < direction_share else []
        values = torch.stack([rx + tx, *sides]).flatten(1, 2).permute(2, 1, 0)[None]
        history, target = values[:, :-HORIZON_STEPS], values[:, -HORIZON_STEPS:]
        graph = _graph(shelf, chosen, origin)
        return Batch(
            Inputs(history, ~history[..., 0].isnan(), origin[:1] * window_s, window_s, *graph), target
        )


def _ages(rng: np.random.Generator, districts: int, window_s: int) -> NDArray[np.int64]:
    """Windows of history [district, node]: mostly all, sometimes days, sometimes a first few."""
    full, shape = HISTORY_S // window_s, (districts, DISTRICT_ROUTERS + 1)
    days, few = rng.uniform(full / 10, full, shape), np.exp(rng.uniform(0, np.log(full / 5), shape))
    choices = np.stack([np.full(shape, full), days, few])
    ages = np.choose(rng.choice(3, shape, p=[0.62, 0.26, 0.12]), choices).astype(np.int64)
    joined_later = rng.random((districts, DISTRICT_ROUTERS)) < 0.05
    return np.where(joined_later, np.minimum(ages[:, :1], ages[:, 1:]), ages[:, :1])


def _graph(shelf: dict[str, Tensor], chosen: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    """The districts' graphs side by side, without the links that are broken at each origin."""
    edges = shelf["edges"][chosen]
    lost = torch.where(shelf["failed"][chosen, :, origin - 1], shelf["next_hop"][chosen], -1)
    source, target = edges.unbind(1)
    broken = (lost.gather(1, source) == target) | (lost.gather(1, target) == source)
    first = DISTRICT_ROUTERS * torch.arange(len(chosen), device=chosen.device)[:, None, None]
    return (edges + first).transpose(0, 1).flatten(1), (shelf["weights"][chosen] * ~broken).flatten()


def optimisers(network: Network, weight_decay: float) -> list[torch.optim.Optimizer]:
    """Muon for the large hidden matrices, which it trains in far fewer steps; AdamW for the rest."""
    named = dict(network.named_parameters())
    large = [
        name
        for name, value in named.items()
        if value.dim() == 2 and min(value.shape) > 40 and "head" not in name
    ]
    matrices = [named.pop(name) for name in large]
    return [
        Muon(matrices, weight_decay),
        torch.optim.AdamW(named.values(), betas=(0.9, 0.98), weight_decay=0.01, fused=True),
    ]


def _report(progress: Progress) -> None:
    if progress.step % 250 == 0:
        print(f"step {progress.step}, {progress.seconds:.0f} s, loss {progress.loss:.4f}", file=sys.stderr)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True, help="the model file to write")
    parser.add_argument("--start", type=Path, help="go on from this model, in place of random weights")
    parser.add_argument("--congested", type=float, default=0.0, help="the share of congested districts")
    parser.add_argument("--routers", type=int, default=80_000, help="routers to simulate, 18 kB each")
    parser.add_argument("--steps", type=int, default=15_000)
    parser.add_argument("--batch", type=int, default=1024, help="routers a step")
    parser.add_argument("--rate", type=float, default=1.5e-3)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    torch.manual_seed(args.seed)
    network = (store.load(args.start) if args.start else MeshHSTGT()).to(choose_device())
    with ProcessPoolExecutor(os.cpu_count()) as workers:
        pool = SimulatedPool(network, args.routers, WINDOWS_S, args.seed, workers.map, args.congested)
    plan = Plan(steps=args.steps, rate=args.rate, seed=args.seed, hurried=True)
    chosen = optimisers(network, 0.05)
    fit(
        network,
        lambda rng: pool.draw(rng, args.batch, DIRECTION_SHARE),
        plan,
        report=_report,
        checkpoint=args.out.with_suffix(".checkpoint"),
        optimisers=chosen,
    )
    recipe = {name: value for name, value in vars(args).items() if not isinstance(value, Path)}
    store.save(network, args.out, {"pretrained": recipe}, half=True)


if __name__ == "__main__":
    main()
