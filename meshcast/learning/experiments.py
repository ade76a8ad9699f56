"""The paper's comparison and ablations. Needs only torch, numpy and safetensors, as a GPU host may have."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Literal, Self

import numpy as np
import torch

from meshcast.learning.spans import Holdout, Rows, draw, thin, usable_origins
from models.context import HORIZON_STEPS, Forecaster
from models.metrics import MAPE_FLOOR, P50, Floats, point_errors
from models.network import Network
from models.panel import Panel
from models.paper import graphs
from models.registry import network_class
from models.training import Progress, TrainingPlan, fit
from streams.errors import MeshcastError
from topology.adjacency import normalised_adjacency

TRAINING_TENTHS, VALIDATION_TENTHS = 7, 1
CHECK_STEPS = 64
FULL = "MeshHSTGT (paper)"
LAST_VALUE, YESTERDAY, BUNDLED = "Last value", "Same time yesterday", "Bundled, zero-shot"


@dataclass(frozen=True)
class Variant:
    arch: str = "paper"
    options: Mapping[str, str] = field(default_factory=dict)
    graph: Literal["capacity", "distance", "similarity"] = "capacity"


BASELINES = {
    "FNN": Variant("fnn"),
    "FC-LSTM": Variant("fc-lstm"),
    "Graph WaveNet": Variant("gwn"),
    "ST-ChebNet": Variant("st-chebnet"),
    "STSGCN": Variant("stsgcn"),
    "STFGNN": Variant("stfgnn"),
    "TSGAN": Variant("tsgan"),
}
ABLATIONS = {
    "TimesNet only": Variant(options={"layout": "timesnet"}),
    "Graph branch only": Variant(options={"layout": "graph"}),
    "Cascade": Variant(options={"layout": "cascade"}),
    "Distance graph": Variant(graph="distance"),
    "DTW-similarity graph": Variant(graph="similarity"),
    "Concatenation fusion": Variant(options={"fusion": "concatenation"}),
    "Sum fusion": Variant(options={"fusion": "sum"}),
}
VARIANTS = {FULL: Variant(), **BASELINES, **ABLATIONS}


@dataclass(frozen=True)
class Budget:
    """What each network gets. `batch` counts origins, each with all its routers."""

    plan: TrainingPlan
    batch: int
    validation_origins: int

    @classmethod
    def in_steps(cls, steps: int, batch: int, seed: int, checks: int | None = None) -> Self:
        checks = checks or max(1, steps // CHECK_STEPS)
        # One origin is validated for every seven trained on, which after an epoch is all of them.
        origins = math.ceil(steps / checks * batch * VALIDATION_TENTHS / TRAINING_TENTHS)
        return cls(TrainingPlan(steps=steps, anneal=False, checks=checks, seed=seed), batch, origins)

    @classmethod
    def in_seconds(cls, seconds: float, batch: int, seed: int) -> Self:
        return cls(
            TrainingPlan(seconds=seconds, anneal=False, checks=3, seed=seed),
            batch,
            math.ceil(seconds * batch / 2),
        )

    def __str__(self) -> str:
        amount = f"{self.plan.steps:,} steps" if self.plan.steps else f"{self.plan.seconds:.1f} s"
        return f"Each network trained for {amount}, with batch size {self.batch} and seed {self.plan.seed}"


@dataclass(frozen=True)
class Result:
    """`errors` holds each metric for each step ahead. The rest is zero for what was not trained here."""

    errors: dict[str, list[float]]
    steps: int = 0
    best_step: int = 0
    parameters: int = 0


@dataclass(frozen=True)
class Study:
    """One data set, split 7:1:2 in time. No target is in two parts, though a history may reach back."""

    panel: Panel
    degrees: Floats
    """[node, (latitude, longitude)], NaN where unknown."""
    training: Rows
    validation: Rows
    test: Holdout
    mape_floor: float

    @classmethod
    def split(
        cls, panel: Panel, degrees: Floats, test_origins: int | None = None, mape_floor: float = MAPE_FLOOR
    ) -> Self:
        rows = len(panel.values)
        cuts = 0, rows * TRAINING_TENTHS // 10, rows * (TRAINING_TENTHS + VALIDATION_TENTHS) // 10, rows
        parts = []
        for name, first, end in zip(("training", "validation", "test"), cuts, cuts[1:], strict=False):
            parts.append(usable_origins(panel.observed, first, end))
            if not len(parts[-1]):
                raise MeshcastError(
                    f"Split 7:1:2, the data set's {rows} windows leave no {HORIZON_STEPS} measured ones "
                    f"for {name}; give it a longer span, or one with fewer gaps."
                )
        training, validation, test = parts
        holdout = Holdout.at(panel, thin(test, test_origins or rows))
        return cls(panel, degrees, training, validation, holdout, mape_floor)

    def can_run(self, variant: Variant) -> bool:
        return variant.graph != "distance" or int(np.isfinite(self.degrees).all(1).sum()) > 1

    def _seen(self, panel: Panel) -> Panel:
        return panel.until(int(self.training[-1]) + HORIZON_STEPS)

    def _panel_for(self, variant: Variant) -> Panel:
        if variant.graph == "distance":
            return _with_graph(self.panel, graphs.distance_graph(torch.tensor(self.degrees)))
        if variant.graph == "similarity":
            return _with_graph(self.panel, graphs.similarity_graph(self._seen(self.panel)))
        return self.panel

    def score(self, model: Network | Forecaster, panel: Panel | None = None) -> Result:
        test = replace(self.test, panel=panel or self.panel)
        median = test.forecast(model)[..., P50]
        steps = [point_errors(median[:, n], test.actual[:, n], self.mape_floor) for n in range(HORIZON_STEPS)]
        return Result({metric: [step[metric] for step in steps] for metric in steps[0]})

    def run(
        self,
        variant: Variant,
        budget: Budget,
        device: torch.device,
        report: Callable[[Progress], None] = lambda progress: None,
    ) -> Result:
        """Train one network from scratch, and test the weights with the lowest MAE on validation."""
        panel = self._panel_for(variant)
        torch.manual_seed(budget.plan.seed)
        network = network_class(variant.arch).for_panel(self._seen(panel), **variant.options).to(device)
        validation = Holdout.at(panel, thin(self.validation, budget.validation_origins))
        progress = fit(
            network,
            partial(draw, network, panel, self.training, budget.batch),
            budget.plan,
            validate=lambda now: point_errors(validation.forecast(now)[..., P50], validation.actual)["MAE"],
            report=report,
        )
        parameters = sum(weight.numel() for weight in network.parameters())
        return Result(self.score(network, panel).errors, progress.step, progress.best_step, parameters)


def _with_graph(panel: Panel, affinity: torch.Tensor) -> Panel:
    """The same traffic, with a symmetric `affinity` [node, node] in place of the capacities."""
    strength = affinity.double().triu(1).numpy()
    pairs = np.argwhere(strength > 0).T
    edges, weights = normalised_adjacency(pairs, strength[*pairs], len(strength))
    return replace(panel, edges=edges, weights=weights)
