import numpy as np
import pytest
import torch

from meshcast.learning import train
from meshcast.learning.spans import Holdout, sample_routers
from meshcast.learning.verdict import judge
from models import store
from models.metrics import LEVELS

NORMAL_QUANTILES = torch.distributions.Normal(0, 1).icdf(torch.tensor(LEVELS)).numpy()


@pytest.fixture(autouse=True)
def few_steps(monkeypatch):
    """Runs end by their steps, not by the clock, so they repeat exactly."""
    monkeypatch.setattr(train, "SCRATCH_EPOCHS", 2)
    monkeypatch.setattr(train, "TUNING_EPOCHS", 1)
    monkeypatch.setattr(train, "MAX_SIMULATED_ROUTERS", 1)


def weights(path):
    return store.checksum(store.weights(*store.load_horizons(path)))


@pytest.fixture
def verdict(panel):
    """Judge two forecasts of normal noise, each given by its bias and its spread."""
    actual = np.random.default_rng(0).normal(100, 1, (160, 12, 4))
    holdout = Holdout(panel, np.arange(160), actual, np.full((160, 4), 103.0))

    def forecast(bias, spread):
        return (
            np.zeros((*actual.shape, 1)) + 100 + np.reshape(bias, (-1, 1, 1, 1)) + spread * NORMAL_QUANTILES
        )

    return lambda start, tuned: judge(holdout, forecast(*start), forecast(*tuned))


def test_clear_gain_is_accepted_and_a_loss_is_not(verdict):
    assert verdict((0.5, 1), (0, 1)).accepted
    assert "higher" in verdict((0, 1), (0.5, 1)).reason
    assert not verdict((0, 1), (0.5, 1)).accepted


def test_gain_from_one_stretch_is_taken_for_chance(verdict):
    result = verdict((np.arange(160) < 20, 1), (0, 1))
    assert result.after.pinball < 0.98 * result.before.pinball
    assert (result.accepted, "chance" in result.reason) == (False, True)


def test_span_of_a_few_hours_proves_nothing(panel):
    holdout = Holdout.at(panel, np.arange(400, 440))
    perfect = np.repeat(holdout.actual[..., None], 4, -1)
    result = judge(holdout, 2 * perfect, perfect)
    assert (result.accepted, "too short" in result.reason) == (False, True)


def test_gain_that_narrows_honest_intervals_is_refused(verdict):
    result = verdict((0.5, 1.2), (0, 0.8))
    assert (result.accepted, "less honest" in result.reason) == (False, True)


def test_training_and_validation_share_no_target(make_panel, traffic):
    panel = make_panel(np.tile(traffic, (8, 1)))
    for each, steps in (panel, 12), (panel.peaks(), 24):
        training, validation = train.split(each)
        assert training[-1] + steps == validation[0]
        assert validation[-1] + steps == len(each.values)


def test_model_from_scratch_backtests_on_its_own_mesh_only(meshcast, make_dataset, traffic, tmp_path):
    dataset, model = make_dataset(traffic), tmp_path / "new" / "model"
    assert meshcast("train", dataset, "--arch", "fnn", "--out", model)[0] == 0
    assert [path.name for path in model.parent.iterdir()] == ["model"]
    assert "| fnn-" in meshcast("backtest", dataset, "--model", model)[1]
    status, _, error = meshcast("backtest", make_dataset(traffic[:, :2], "other"), "--model", model)
    assert (status, "routers that it was trained on" in error) == (1, True)


def test_data_from_until_on_cannot_change_the_model(meshcast, make_dataset, traffic, time_of, tmp_path):
    traffic[398:401, 0] = np.nan
    for name in ("first", "second"):
        meshcast(
            "train", make_dataset(traffic), "--arch", "fnn", "--until", time_of(400), "--out", tmp_path / name
        )
        traffic[400:] *= 50
    assert weights(tmp_path / "first") == weights(tmp_path / "second")


def test_interrupted_run_resumes_to_the_same_model(meshcast, make_dataset, traffic, tmp_path, monkeypatch):
    command = "train", make_dataset(traffic), "--arch", "fnn", "--out"
    meshcast(*command, tmp_path / "whole")
    draws, draw = iter(range(15)), train.draw

    def interrupt(*arguments):
        if next(draws, None) is None:
            raise KeyboardInterrupt
        return draw(*arguments)

    with monkeypatch.context() as patch:
        patch.setattr(train, "draw", interrupt)
        assert meshcast(*command, tmp_path / "resumed")[0] == 130
    assert "Resuming" not in meshcast(*command, tmp_path / "resumed", "--seed", 2)[2]
    assert "Resuming" in meshcast(*command, tmp_path / "resumed")[2]
    assert weights(tmp_path / "resumed") == weights(tmp_path / "whole")


def test_fine_tuning_that_does_harm_keeps_the_starting_model(
    meshcast, make_dataset, traffic, tmp_path, monkeypatch
):
    monkeypatch.setattr(train, "TUNING_RATE", 0.3)
    status, output, _ = meshcast("train", make_dataset(traffic), "--out", tmp_path / "model")
    assert (status, "Kept the starting model" in output, "no better" in output) == (0, True, True)
    assert weights(tmp_path / "model") == weights(None)


def test_fine_tuning_that_helps_replaces_the_starting_model(meshcast, make_dataset, traffic, tmp_path):
    biased = store.load()
    with torch.no_grad():
        biased.head.out.bias[12:24] += 5
    store.save(biased, start := tmp_path / "start")
    _, output, _ = meshcast("train", make_dataset(traffic), "--model", start, "--out", tmp_path / "model")
    assert "Kept the fine-tuned model" in output
    assert not store.load(tmp_path / "model").head.out.bias.equal(biased.head.out.bias)
    assert "Unchanged: tuning it takes 28 days" in output


@pytest.mark.parametrize(("rate", "kept"), [(1e-3, "fine-tuned"), (0.3, "starting")])
def test_day_ahead_is_tuned_too_unless_that_does_harm(
    meshcast, make_dataset, traffic, tmp_path, monkeypatch, rate, kept
):
    monkeypatch.setattr(train, "TUNING_RATE", rate)
    monkeypatch.setattr(train, "TUNING_EPOCHS", 0.5)
    hour, day = store.load_horizons()
    with torch.no_grad():
        # The last outputs move each quantile by a share of the interval's width.
        day.mixer.head.bias[-4:] += 3 * (kept == "fine-tuned")
    store.save(hour, start := tmp_path / "start", day=day)
    weeks = np.tile(traffic[:, :2], (8, 1)) * np.random.default_rng(0).lognormal(
        0, 0.05, (8 * len(traffic), 2)
    )
    _, output, _ = meshcast("train", make_dataset(weeks), "--model", start, "--out", tmp_path / "model")
    assert f"Kept the {kept} model" in output.split("A day ahead")[1]
    assert store.load_horizons(tmp_path / "model")[1].embed.weight.equal(day.embed.weight) == (
        kept == "starting"
    )
    assert list(tmp_path.glob("*checkpoint")) == []


@pytest.mark.parametrize(
    ("change", "options", "cause"),
    [
        (lambda traffic: traffic[:100], [], "Too little data to train on: 100 measured windows"),
        (lambda traffic: 0 * traffic, [], "nothing to learn"),
        (lambda traffic: traffic, ["--until", "2020-01-01"], "starts at 2024-01-01"),
        (lambda traffic: np.nan * traffic, [], "no usable"),
    ],
)
def test_unusable_data_gets_its_cause(change, options, cause, meshcast, make_dataset, traffic, tmp_path):
    status, _, error = meshcast("train", make_dataset(change(traffic)), "--out", tmp_path / "model", *options)
    assert status == 1
    assert cause in error
    assert not (tmp_path / "model").exists()


def test_large_mesh_is_sampled_in_patches_that_keep_their_links(make_panel):
    chain = np.stack([np.arange(299), np.arange(1, 300)])
    sample = sample_routers(make_panel(np.arange(300.0)[None], chain), limit=64)
    routers = sample.values[0, :, 0]
    assert [f"r{n:04.0f}" for n in routers] == sample.node_ids
    distances = np.abs(np.diff(routers[sample.edges], axis=0))
    assert (len(routers), distances.max()) == (64, 1)
    assert distances.sum() >= 2 * 60
