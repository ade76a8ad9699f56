"""Training on an operator's own data, within a time budget: from scratch, or from a trained model."""

import time
from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from meshcast.learning.pool import SimulatedPool
from meshcast.learning.spans import Holdout, Rows, batch_origins, draw, thin, usable_origins
from meshcast.learning.verdict import STRETCHES, TuningVerdict, judge
from models.context import DAY, HORIZON_STEPS
from models.metrics import Scores
from models.network import Network, TrainingBatch
from models.panel import HOUR_S, Panel
from models.registry import DEFAULT_ARCH
from models.training import Progress, TrainingPlan, fit
from streams.errors import MeshcastError

MIN_ORIGINS = 200
VALIDATION_SHARE = 0.2
MAX_VALIDATION_S = 21 * 86_400
# The day ahead is judged on two weeks, since a gain on one may be that week's alone, and trains on about two.
MIN_DAY_VALIDATION = 14 * DAY.steps
MIN_DAYS = 27
DAY_TIME_SHARE = 0.25
# About a hundredth of one CPU core's time for each pass.
VALIDATION_SERIES_PER_S = {"tuning": 100, "scratch": 15}
SCRATCH_EPOCHS = 200
TUNING_EPOCHS = 3
TUNING_RATE = 3e-4
# Halfway between the two sets of weights, most of what was learnt remains, and less of what was overfitted.
TUNED_SHARE = 0.5
SIMULATED_SHARE = 0.25
SIMULATED_ROUTERS_PER_S, MAX_SIMULATED_ROUTERS = 8, 4096
# The trainer stops after the step that passes its budget, and saving and exiting are still to come.
FINISH_S = 2.0
MIN_TRAINING_S = 1.0


@dataclass(frozen=True)
class Job:
    """`deadline` is on the clock of `time.monotonic`."""

    panel: Panel
    deadline: float
    checkpoint: Path
    seed: int = 0
    report: Callable[[Progress], None] = lambda progress: None

    def seconds_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)


def split(panel: Panel) -> tuple[Rows, Rows]:
    """Origins to train on, and newer ones to validate on. They share no target."""
    steps = panel.horizon.steps
    origins = usable_origins(panel.observed, 0, len(panel.values), steps)
    if len(origins) < MIN_ORIGINS:
        hours = (MIN_ORIGINS + HORIZON_STEPS) * panel.window_s / 3600
        raise MeshcastError(
            f"Too little data to train on: {panel.observed.any(1).sum():,} measured windows of "
            f"{panel.window_s} s; collect at least {hours:.0f} hours, and use the bundled model until then."
        )
    if not _ever_changes(panel):
        raise MeshcastError("No router's traffic ever changes, so there is nothing to learn; check the data.")
    count = max(int(len(origins) * VALIDATION_SHARE), MIN_DAY_VALIDATION if panel.horizon == DAY else 0)
    validation = origins[-min(count, MAX_VALIDATION_S // panel.window_s) :]
    return origins[origins <= validation[0] - steps], validation


def day_job(job: Job) -> Job | None:
    """The part of `job` that goes to the day ahead, or None if its data cannot train and judge that."""
    if HOUR_S % job.panel.window_s:
        return None
    peaks = job.panel.peaks()
    origins = usable_origins(peaks.observed, 0, len(peaks.values), DAY.steps)
    if len(origins) < MIN_DAYS * DAY.steps or not _ever_changes(peaks):
        return None
    deadline = job.deadline - (1 - DAY_TIME_SHARE) * job.seconds_left()
    return replace(
        job, panel=peaks, deadline=deadline, checkpoint=job.checkpoint.with_suffix(".day.checkpoint")
    )


def _ever_changes(panel: Panel) -> bool:
    total = panel.values[..., 0]
    return bool((np.fmax.reduce(total) > np.fmin.reduce(total)).any())


def from_scratch(network: Network, job: Job) -> tuple[Progress, Scores]:
    """Leave `network` with the weights that did best on the newest span."""
    training, validation = split(job.panel)
    holdout = _holdout(network, job, validation, "scratch")

    def validate(network: Network) -> float:
        return holdout.scores(holdout.forecast(network)).pinball

    score, pass_s = _timed(partial(validate, network))
    if np.isnan(score):
        raise MeshcastError(
            "Traffic never changes in the newest span, so it cannot judge a model; end it with --until."
        )
    # The paper keeps its rate constant.
    plan = TrainingPlan(anneal=network.arch == DEFAULT_ARCH)
    progress = _fit(network, job, training, SCRATCH_EPOCHS, plan, 2 * pass_s, validate)
    return progress, holdout.scores(holdout.forecast(network))


def fine_tune(start: Network, job: Job) -> tuple[Network, Progress, TuningVerdict]:
    """Return the model to use: a tuned copy of `start` if that is really better, else `start` itself."""
    training, validation = split(job.panel)
    holdout = _holdout(start, job, validation, "tuning")
    before, pass_s = _timed(partial(holdout.forecast, start))
    tuned = deepcopy(start)
    # The newest span judges once, at the end: picking the best of many checks on it would flatter the result.
    progress = _fit(tuned, job, training, TUNING_EPOCHS, TrainingPlan(rate=TUNING_RATE), pass_s)
    with torch.no_grad():
        for new, old in zip(tuned.parameters(), start.parameters(), strict=True):
            new.lerp_(old, 1 - TUNED_SHARE)
    verdict = judge(holdout, before, holdout.forecast(tuned))
    return tuned if verdict.accepted else start, progress, verdict


def _timed[Result](work: Callable[[], Result]) -> tuple[Result, float]:
    began = time.monotonic()
    return work(), time.monotonic() - began


def _holdout(network: Network, job: Job, origins: Rows, purpose: str) -> Holdout:
    series = (
        VALIDATION_SERIES_PER_S[purpose] * job.seconds_left() * (20 if network.device.type == "cuda" else 1)
    )
    return Holdout.at(job.panel, thin(origins, max(STRETCHES, int(series / len(job.panel.node_ids)))))


def _fit(
    network: Network,
    job: Job,
    origins: Rows,
    epochs: int,
    plan: TrainingPlan,
    reserve_s: float,
    validate: Callable[[Network], float] | None = None,
) -> Progress:
    size = batch_origins(job.panel, network.device)
    batches: Callable[[np.random.Generator], TrainingBatch] = partial(draw, network, job.panel, origins, size)
    if network.arch == DEFAULT_ARCH or network.horizon == DAY:
        batches = _with_simulated(batches, network, job, size * len(job.panel.node_ids))
    # The first optimiser takes seconds to import its parts, which must come out of the budget too.
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.0, fused=True)
    seconds = max(job.seconds_left() - reserve_s - FINISH_S, MIN_TRAINING_S)
    steps, checks = -(-epochs * len(origins) // size), max(plan.checks, int(seconds / 60))
    plan = replace(plan, steps=steps, seconds=seconds, checks=checks, seed=job.seed)
    return fit(
        network,
        batches,
        plan,
        validate=validate,
        report=job.report,
        checkpoint=job.checkpoint,
        optimisers=[optimiser],
    )


def _with_simulated(
    real: Callable[[np.random.Generator], TrainingBatch], network: Network, job: Job, series: int
) -> Callable[[np.random.Generator], TrainingBatch]:
    """Simulated batches keep the model from forgetting whatever this data has not shown yet."""
    routers = min(int(SIMULATED_ROUTERS_PER_S * job.seconds_left()), MAX_SIMULATED_ROUTERS)
    pool = SimulatedPool(network, routers, (job.panel.window_s,), job.seed)
    return lambda rng: pool.draw(rng, series) if rng.random() < SIMULATED_SHARE else real(rng)
