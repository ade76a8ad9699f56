"""Simulated districts kept in memory, and the training batches that are cut from them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from meshcast.simulator.corpus import District, district
from meshcast.simulator.mesh import DISTRICT_ROUTERS
from models.context import DAY, HISTORY_S, HOUR, PEAK_HISTORY_S
from models.network import Network, NetworkInput, TrainingBatch

WINDOWS_S = {
    HOUR: (300,) * 9 + (600,) * 7 + (900,) * 4 + (1800, 3600),
    DAY: (300, 600, 600, 900, 900, 900, 1800, 1800, 1800, 3600),
}
"""Each entry gets an equal share of the routers and of the batches."""
ALONE_SHARE = {HOUR: 0.6, DAY: 1.0}
"""The share of batches that take one router a district and no links, which makes them far more varied."""
COARSE_SHARE, COARSE_POLLS_S = 0.03, (900, 1800, 3600, 3600)
"""The share of districts that are polled less often than once a window, and how often those are."""


class SimulatedPool:
    """Districts for `network`'s horizon, on its device. `mapper` may simulate them in parallel."""

    def __init__(
        self,
        network: Network,
        routers: int = 1024,
        windows_s: Sequence[int] = (300,),
        seed: int = 0,
        mapper: Callable[..., Iterable[District]] = map,
    ) -> None:
        self.device, self.horizon = network.device, network.horizon
        # The simulator is drawn at lengths that divide its day and that the network is meant for.
        self.windows_s = [
            min(WINDOWS_S[self.horizon], key=lambda usual_s: abs(usual_s - window_s))
            for window_s in windows_s
        ]
        each = max(1, routers // DISTRICT_ROUTERS // len(windows_s))
        self.districts: dict[int, dict[str, Tensor]] = {}
        """For each window length, every field of `District` with a first axis of districts."""
        self.offsets: dict[int, Tensor] = {}
        """For each window length, the rows that a sample takes, counted from its origin."""
        for window_s in sorted(set(self.windows_s)):
            count = each * self.windows_s.count(window_s)
            seeds = np.random.default_rng([seed, window_s]).integers(2**62, size=count).tolist()
            made = mapper(district, seeds, [window_s] * count, [self.horizon] * count)
            self.districts[window_s] = self._stack(made, count)
            self.offsets[window_s] = self._put(
                np.append(-network.lags(window_s), np.arange(self.horizon.steps))
            )

    def _put(self, array: NDArray[Any]) -> Tensor:
        tensor = torch.from_numpy(array)
        # From pinned memory the copy does not wait for the GPU's queue to empty.
        return (
            tensor.pin_memory().to(self.device, non_blocking=True) if self.device.type == "cuda" else tensor
        )

    def _stack(self, districts: Iterable[District], count: int) -> dict[str, Tensor]:
        stacked: dict[str, Tensor] = {}
        for index, made in enumerate(districts):
            for field in fields(made):
                part = torch.from_numpy(getattr(made, field.name))
                if not index:
                    stacked[field.name] = part.new_empty((count, *part.shape), device=self.device)
                stacked[field.name][index] = part
        return stacked

    def draw(
        self, rng: np.random.Generator, routers: int = 256, direction_share: float = 1.0
    ) -> TrainingBatch:
        """Several districts as one mesh, each at its own origin and with its own length of history.

        `direction_share` of the hour ahead's batches hold rx and tx as well as totals.
        """
        nodes = 1 if rng.random() < ALONE_SHARE[self.horizon] else DISTRICT_ROUTERS
        window_s, count = int(rng.choice(self.windows_s)), max(1, routers // nodes)
        districts, offsets, steps = self.districts[window_s], self.offsets[window_s], self.horizon.steps
        step_s, (stored, _, length, _) = self.horizon.step_s or window_s, districts["rates"].shape
        chosen = self._put(rng.integers(stored, size=count))
        first_node = rng.integers(DISTRICT_ROUTERS - nodes + 1, size=(count, 1))
        picked = chosen[:, None], self._put(first_node + np.arange(nodes))
        # The hour ahead's three weeks join up end to start, so that every origin can have a full history.
        first = 1 if self.horizon == HOUR else 7 * DAY.steps
        origin = self._put(rng.integers(first, length - steps, size=count))
        rows = origin[:, None, None] + offsets
        full = (HISTORY_S if self.horizon == HOUR else PEAK_HISTORY_S) // step_s
        known = -offsets <= self._put(_ages(rng, count, nodes, full))[..., None]
        if self.horizon == DAY:
            known &= rows >= 0
        # Gathered as one 32-bit word, rx and tx take half the look-ups.
        words = districts["rates"].view(torch.int32)[..., 0][picked]
        size = torch.where(known, districts["size"][picked][..., None], torch.nan)
        with_sides = self.horizon == HOUR and rng.random() < direction_share

        def read(rows: Tensor) -> Tensor:
            """[feature, district, node, time] of the first districts, at `rows` [district, 1, time]."""
            pairs = words[: len(rows)].gather(2, (rows % length).expand(-1, nodes, -1))
            rx, tx = (side * size[: len(rows)] for side in pairs[..., None].view(torch.float16).unbind(3))
            return torch.stack([rx + tx, rx, tx]) if with_sides else (rx + tx)[None]

        values = read(rows)
        observed = ~values[0].isnan()
        every = int(rng.choice(COARSE_POLLS_S)) // step_s
        if every > 1 and (coarse := int(rng.binomial(count, COARSE_SHARE))):
            seen, measured = _coarsely_polled(read, rows[:coarse], origin[:coarse], every, rng.random() < 0.5)
            values[:, :coarse, :, :-steps] = seen[..., :-steps]
            observed[:coarse] = measured & ~seen[0].isnan()
        values, observed = values.flatten(1, 2).permute(2, 1, 0)[None], observed.flatten(0, 1).T[None]
        linked = slice(count if nodes > 1 else 0)
        graph = _graph(districts, chosen[linked], origin[linked])
        inputs = NetworkInput(values[:, :-steps], observed[:, :-steps], origin[:1] * step_s, step_s, *graph)
        return TrainingBatch(inputs, values[:, -steps:])


def _coarsely_polled(
    read: Callable[[Tensor], Tensor], rows: Tensor, origin: Tensor, every: int, counters: bool
) -> tuple[Tensor, Tensor]:
    """The history at `rows` as it is filled in between polls `every` windows apart, and where it is measured.

    Counters give one mean rate from poll to poll; rates are joined by straight lines. Either way, nothing
    is known after the last poll before the origin.
    """
    late = rows % every
    poll, last_row = rows - late, origin[:, None, None] - 1
    if counters:
        mean = torch.stack([read(poll + step) for step in range(every)]).mean(0)
        return mean.where(poll + every - 1 <= last_row, torch.nan), (late >= 0) & (every <= 2)
    next_poll = poll + every * (late > 0)
    return read(poll).lerp(read(next_poll), late / every).where(next_poll <= last_row, torch.nan), late == 0


def _ages(rng: np.random.Generator, districts: int, nodes: int, full: int) -> NDArray[np.int64]:
    """Steps of history [district, node]: mostly the `full` length, sometimes days, sometimes a first few."""
    shape = districts, nodes + 1
    days, few = rng.uniform(full / 10, full, shape), np.exp(rng.uniform(0, np.log(full / 5), shape))
    choices = np.stack([np.full(shape, full), days, few])
    ages = np.choose(rng.choice(3, shape, p=[0.66, 0.23, 0.11]), choices).astype(np.int64)
    joined_later = rng.random((districts, nodes)) < 0.05
    return np.where(joined_later, np.minimum(ages[:, :1], ages[:, 1:]), ages[:, :1])


def _graph(districts: dict[str, Tensor], chosen: Tensor, origin: Tensor) -> tuple[Tensor, Tensor]:
    """The chosen districts' graphs side by side, without the links that are broken at each origin."""
    edges = districts["edges"][chosen]
    lost = torch.where(districts["failed"][chosen, :, origin - 1], districts["next_hop"][chosen], -1)
    source, target = edges.unbind(1)
    broken = (lost.gather(1, source) == target) | (lost.gather(1, target) == source)
    first = DISTRICT_ROUTERS * torch.arange(len(chosen), device=chosen.device)[:, None, None]
    return (edges + first).transpose(0, 1).flatten(1), (districts["weights"][chosen] * ~broken).flatten()
