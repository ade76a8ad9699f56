import subprocess
import sys
from copy import deepcopy

import numpy as np
import pytest
import torch

from meshcast.learning.pool import SimulatedPool
from meshcast.learning.pretrain import optimisers
from meshcast.simulator.corpus import KINDS
from meshcast.simulator.sampler import Sampler
from models import store
from models.errors import ModelError
from models.meshhstgt.day import DayNetwork
from models.meshhstgt.network import MeshHSTGT
from models.training import TrainingPlan, fit


def small(width=16):
    torch.manual_seed(0)
    return MeshHSTGT(width=width, hidden=8, blocks=(1, 0))


@pytest.fixture(scope="module")
def draw():
    pool = SimulatedPool(small(), 128, (900,))
    return lambda rng, routers=96: pool.draw(rng, routers)


def same_weights(one, other):
    return all(torch.equal(a, b) for a, b in zip(one.parameters(), other.parameters(), strict=True))


@pytest.mark.parametrize("build", [small, lambda: DayNetwork(width=16, hidden=8)], ids=["hour", "day"])
def test_pretraining_lowers_the_loss_and_reaches_every_layer(build):
    network = build()
    batch = SimulatedPool(network, 128, (1800,)).draw(np.random.default_rng(0), 128)
    before = network.loss(batch).item()
    fit(network, lambda rng: batch, TrainingPlan(steps=6), optimisers=optimisers(network, 0.0))
    assert network.loss(batch).item() < before
    assert [name for name, weight in network.named_parameters() if not weight.grad.any()] == []


def test_resumed_run_equals_an_undisturbed_one(draw, tmp_path):
    def interrupt(progress):
        if progress.step == 3:
            raise KeyboardInterrupt

    plan, whole, resumed, steps = TrainingPlan(steps=4, checks=2), small(), small(), []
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

    assert fit(network, draw, TrainingPlan(steps=2, checks=2), validate=validate).best_step == best
    assert [same_weights(network, each) for each in seen] == [step == best for step in range(3)]


def test_time_budget_ends_training_before_the_steps_do(draw):
    assert fit(small(), draw, TrainingPlan(steps=1000, seconds=1e-9)).step <= 1


def test_overflowing_batch_leaves_the_weights_finite(draw, monkeypatch):
    network = small()
    monkeypatch.setattr(network, "loss", lambda batch: network.embed.weight.sum() * torch.inf)
    fit(network, draw, TrainingPlan(steps=1))
    assert network.embed.weight.isfinite().all()


BARE_PRETRAINING = """
import sys
from importlib.metadata import packages_distributions
import numpy, safetensors.torch, torch
torch.optim.AdamW([torch.zeros(1)])
before = set(sys.modules)
from meshcast.learning import pretrain
pretrain.main()
owners = packages_distributions()
print(*{owner for name in set(sys.modules) - before for owner in owners.get(name, [])})
"""


def test_pretraining_command_keeps_the_other_network_and_needs_no_more_libraries(tmp_path):
    store.save(start := small(), tmp_path / "start")
    options = ["--horizon", "day", "--routers", "1", "--steps", "2", "--batch", "32"]
    files = "--start", tmp_path / "start", "--out", tmp_path / "out"
    done = subprocess.run(
        [sys.executable, "-c", BARE_PRETRAINING, *options, *files], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert set(done.stdout.split()) <= {"meshcast"}
    hour, day = store.load_horizons(tmp_path / "out")
    assert hour.embed.weight.equal(start.embed.weight.half().float())
    assert day.head.out.weight.any()


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.__name__)
def test_every_kind_of_traffic_is_finite_and_seeded(kind):
    def made():
        places = np.random.default_rng(0).uniform(0, 500, (32, 2))
        return kind(Sampler(np.random.default_rng(1), places, 0, 600, 900, varied=True))

    rates = made()
    assert rates.shape == (2, 32, 600)
    assert np.isfinite(rates).all()
    assert rates.min() >= 0 < rates.std(2).min()
    np.testing.assert_array_equal(rates, made())
