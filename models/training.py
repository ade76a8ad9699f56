"""The one training loop, for every network: its budget, its gradients and its checkpoints."""

import math
import time
from collections.abc import Callable, Hashable, Sequence
from copy import deepcopy
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.optim import Optimizer

from models import store
from models.device import mixed_precision
from models.errors import ModelError
from models.network import Network, TrainingBatch

WARM_UP_SHARE = 0.03
MAX_NORM = 1.0


@dataclass(frozen=True)
class TrainingPlan:
    """Training ends at `steps` or after `seconds`, whichever comes first. Validation counts as time."""

    steps: int | None = None
    seconds: float | None = None
    rate: float = 1e-3
    anneal: bool = True
    """Warm the rate up, then lower it to zero at the end of the budget. Otherwise it stays constant."""
    weight_decay: float = 0.0
    checks: int = 10
    """How many times to validate and write the checkpoint, evenly spread over the budget."""
    seed: int = 0
    hurried: bool = False
    """For long runs on batches of few shapes: recorded kernels on a GPU, and bfloat16 on a CPU."""

    def share_done(self, steps: int, seconds: float) -> float:
        spent = [(steps, self.steps), (seconds, self.seconds)]
        shares = [used / limit if limit > 0 else 1.0 for used, limit in spent if limit is not None]
        if not shares:
            raise ModelError("Training needs a budget; give it a number of steps or a time.")
        return min(1.0, max(shares))

    def rate_at(self, done: float) -> float:
        return self.rate * (min(0.02 + done / WARM_UP_SHARE, 1 - done) if self.anneal else 1.0)


@dataclass
class Progress:
    """`done` runs from 0 to 1. Scores are validation's, and `best_step` 0 means the starting weights."""

    step: int = 0
    seconds: float = 0.0
    done: float = 0.0
    loss: float = math.nan
    first_score: float = math.inf
    best_score: float = math.inf
    best_step: int = 0


def fit(
    network: Network,
    draw: Callable[[np.random.Generator], TrainingBatch],
    plan: TrainingPlan,
    *,
    validate: Callable[[Network], float] | None = None,
    report: Callable[[Progress], None] = lambda progress: None,
    checkpoint: Path | None = None,
    optimisers: Sequence[Optimizer] | None = None,
) -> Progress:
    """Train `network` where it lies, and leave it with the weights that `validate` scored lowest.

    The starting weights compete too; without `validate` the last ones stay. `draw` gets a generator seeded
    by the plan and the step, so a run resumed from `checkpoint` sees the batches that it would have seen.
    The optimiser is AdamW unless others are given.
    """
    optimisers = optimisers or [torch.optim.AdamW(network.parameters(), weight_decay=plan.weight_decay)]
    run = _Run(network, optimisers, validate)
    if checkpoint and checkpoint.exists():
        run.restore(checkpoint)
    progress = run.progress
    began = time.monotonic() - progress.seconds
    if not progress.step:
        run.keep_if_best()
        progress.first_score = progress.best_score
    recorded = plan.hurried and network.device.type == "cuda"
    gradients = RecordedGradients(network) if recorded else Gradients(network, plan.hurried)
    progress.done = plan.share_done(progress.step, progress.seconds)
    while (before := progress.done) < 1:
        rng = np.random.default_rng([plan.seed, progress.step])
        torch.default_generator.manual_seed(int(rng.integers(2**62)))
        run.step(gradients(draw(rng)), plan.rate_at(before))
        progress.seconds = time.monotonic() - began
        progress.done = plan.share_done(progress.step, progress.seconds)
        if progress.done == 1 or int(progress.done * plan.checks) > int(before * plan.checks):
            run.keep_if_best()
            if checkpoint:
                run.save(checkpoint)
        report(progress)
    network.load_state_dict(run.best)
    network.eval()
    return progress


class Gradients:
    """Calling it leaves the gradients in the network's parameters and returns the loss."""

    def __init__(self, network: Network, bfloat16_on_cpu: bool = False) -> None:
        self.network, self.precision = network, mixed_precision(network.device, bfloat16_on_cpu)

    def __call__(self, batch: TrainingBatch) -> Tensor:
        # Gradients keep their memory, which a recorded graph writes to.
        self.network.train().zero_grad(set_to_none=False)
        with self.precision:
            loss = self.network.loss(batch)
        torch.autograd.backward(loss)
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), MAX_NORM)
        # One batch that overflows must not ruin the weights.
        for parameter in self.network.parameters():
            if parameter.grad is not None:
                parameter.grad.nan_to_num_(0.0, 0.0, 0.0)
        return loss.detach()


def _tensors(batch: TrainingBatch) -> list[Tensor]:
    return [batch.target, *(value for value in vars(batch.inputs).values() if isinstance(value, Tensor))]


class RecordedGradients(Gradients):
    """A small network spends its time launching kernels, so record them once for each shape of batch."""

    def __init__(self, network: Network) -> None:
        super().__init__(network)
        # Every recording must clear every gradient, also those that its own batch does not reach.
        for parameter in network.parameters():
            parameter.grad = torch.zeros_like(parameter)
        self.recordings: dict[Hashable, tuple[torch.cuda.CUDAGraph, TrainingBatch, Tensor]] = {}
        # One recording runs at a time, so all can use the same working memory.
        self.memory = torch.cuda.graph_pool_handle()

    def __call__(self, batch: TrainingBatch) -> Tensor:
        key = batch.inputs.window_s, *(tensor.shape for tensor in _tensors(batch))
        if key not in self.recordings:
            self.recordings[key] = self._record(deepcopy(batch))
        graph, slots, loss = self.recordings[key]
        for slot, tensor in zip(_tensors(slots), _tensors(batch), strict=True):
            slot.copy_(tensor)
        graph.replay()
        return loss

    def _record(self, slots: TrainingBatch) -> tuple[torch.cuda.CUDAGraph, TrainingBatch, Tensor]:
        # Libraries set themselves up on first use, which must happen before recording and on a side stream.
        stream = torch.Stream(self.network.device)
        torch.cuda.synchronize()
        with stream:
            for _ in range(2):
                super().__call__(slots)
        torch.cuda.synchronize()
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self.memory):
            loss = super().__call__(slots)
        return graph, slots, loss


class _Run:
    """Everything that a checkpoint holds."""

    def __init__(
        self, network: Network, optimisers: Sequence[Optimizer], validate: Callable[[Network], float] | None
    ) -> None:
        self.network, self.optimisers, self.validate = network, optimisers, validate
        self.progress = Progress()
        self.best = self._weights()

    def _weights(self) -> dict[str, Tensor]:
        return {name: value.clone() for name, value in self.network.state_dict().items()}

    def step(self, loss: Tensor, rate: float) -> None:
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate * group.get("rate_factor", 1)
            optimiser.step()
        # Reading the loss makes the CPU wait for a GPU.
        if not loss.is_cuda or self.progress.step % 50 == 0:
            self.progress.loss = float(loss)
        self.progress.step += 1

    def keep_if_best(self) -> None:
        if self.validate:
            with torch.no_grad():
                score = self.validate(self.network.eval())
            if not score < self.progress.best_score:
                return
            self.progress.best_score = score
        self.best, self.progress.best_step = self._weights(), self.progress.step

    def save(self, path: Path) -> None:
        tensors = {f"now/{name}": value for name, value in self.network.state_dict().items()}
        tensors |= {f"best/{name}": value for name, value in self.best.items()}
        for number, optimiser in enumerate(self.optimisers):
            for index, state in optimiser.state_dict()["state"].items():
                tensors |= {f"optimiser{number}/{index}/{name}": value for name, value in state.items()}
        header = {"arch": self.network.arch, "progress": asdict(self.progress)}
        store.write_tensors(path, "checkpoint", tensors, header)

    def restore(self, path: Path) -> None:
        tensors, header = store.read_tensors(path, "checkpoint")

        def under(prefix: str) -> dict[str, Tensor]:
            return {
                name.removeprefix(prefix): value for name, value in tensors.items() if name.startswith(prefix)
            }

        try:
            self.network.load_state_dict(under("now/"))
            self.best, self.progress = under("best/"), Progress(**header["progress"])
        except (KeyError, RuntimeError, TypeError) as error:
            raise ModelError(
                f"{path} is a checkpoint of another network; delete it to start afresh."
            ) from error
        for number, optimiser in enumerate(self.optimisers):
            indices = {name.split("/")[0] for name in under(f"optimiser{number}/")}
            state = {int(index): under(f"optimiser{number}/{index}/") for index in indices}
            optimiser.load_state_dict({**optimiser.state_dict(), "state": state})
