from copy import deepcopy

import numpy as np
import pytest
import torch

from meshcast.learning.pretrain import SimulatedPool, optimisers
from models.errors import ModelError
from models.meshhstgt.network import MeshHSTGT
from models.training import Plan, fit


def small(width=16):
    torch.manual_seed(0)
    return MeshHSTGT(width=width, hidden=8, blocks=(1, 0))


@pytest.fixture(scope="module")
def draw():
    pool = SimulatedPool(small(), 128, (900,), congested_share=0.5)
    return lambda rng, routers=32: pool.draw(rng, routers)


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


def test_pretraining_lowers_the_loss_and_reaches_every_layer(draw):
    network, batch = small(), draw(np.random.default_rng(0), 128)
    before = network.loss(batch).item()
    fit(network, lambda rng: batch, Plan(steps=6), optimisers=optimisers(network, 0.0))
    assert network.loss(batch).item() < before
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []


def test_resumed_run_equals_an_undisturbed_one(draw, tmp_path):
    def interrupt(progress):
        if progress.step == 3:
            raise KeyboardInterrupt

    plan, whole, resumed, steps = Plan(steps=4, checks=2), small(), small(), []
    fit(whole, draw, plan)
    with pytest.raises(KeyboardInterrupt):
        fit(small(), draw, plan, checkpoint=tmp_path / "run", report=interrupt)
    fit(resumed, draw, plan, checkpoint=tmp_path / "run", report=lambda progress: steps.append(progress.step))
    assert steps == [3, 4]
    assert same_weights(whole, resumed)
    with pytest.raises(ModelError, match="another network"):
        fit(small(width=24), draw, plan, checkpoint=tmp_path / "run")


@pytest.mark.parametrize(("scores", "best"), [([3, 1, 2], 1), ([1, 2, 3], 0), ([2, np.nan, 1], 2)])
def test_best_validated_weights_are_kept(draw, scores, best):
    network, seen = small(), []

    def validate(network):
        seen.append(deepcopy(network))
        return scores[len(seen) - 1]

    assert fit(network, draw, Plan(steps=2, checks=2), validate=validate).best_step == best
    assert [same_weights(network, each) for each in seen] == [step == best for step in range(3)]


def test_time_budget_ends_training_before_the_steps_do(draw):
    assert fit(small(), draw, Plan(steps=1000, seconds=1e-9)).step <= 1


def test_overflowing_batch_leaves_the_weights_finite(draw, monkeypatch):
    network = small()
    monkeypatch.setattr(network, "loss", lambda batch: network.embed.weight.sum() * torch.inf)
    fit(network, draw, Plan(steps=1))
    assert network.embed.weight.isfinite().all()
