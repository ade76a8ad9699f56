import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from meshcast.learning import tables
from meshcast.learning.experiments import VARIANTS, Budget, Study
from models.naive import LastValue
from streams.errors import MeshcastError

NOWHERE = np.full((4, 2), np.nan)


def test_split_is_7_1_2_with_no_shared_target(panel):
    study = Study.split(panel.until(500), NOWHERE)
    parts = study.training, study.validation, study.test.origins
    assert [(part[0], part[-1] + 12) for part in parts] == [(1, 350), (350, 400), (400, 500)]


def test_errors_are_reported_per_step_ahead(make_panel):
    ramp = np.tile(np.arange(500, dtype=np.float32)[:, None], 4)
    assert Study.split(make_panel(ramp), NOWHERE).score(LastValue()).errors["MAE"] == list(range(1, 13))


def test_later_data_does_not_shape_scaling_or_graphs(panel, monkeypatch):
    trained, score = [], Study.score
    monkeypatch.setattr(Study, "score", lambda self, *both: trained.append(both) or score(self, *both))
    for _ in range(2):
        study = Study.split(panel, NOWHERE, test_origins=1)
        variant = replace(VARIANTS["TSGAN"], graph="similarity")
        study.run(variant, Budget.in_steps(2, batch=2, seed=1), torch.device("cpu"))
        panel.values[study.test.origins[0] :, 0] *= 100
    (first, first_panel), (second, second_panel) = trained
    torch.testing.assert_close(first.state_dict(), second.state_dict(), rtol=0, atol=0)
    np.testing.assert_array_equal(first_panel.weights, second_panel.weights)


def test_horizons_are_those_that_the_step_allows():
    assert tables.horizons(300) == {"10 min": 1, "15 min": 2, "30 min": 5, "45 min": 8, "60 min": 11}
    assert tables.horizons(600) == {"10 min": 0, "30 min": 2, "60 min": 5}
    assert tables.horizons(10).keys() == {"0.166667 min", "2 min"}


def test_too_little_data_names_the_empty_part(panel):
    with pytest.raises(MeshcastError, match="for validation"):
        Study.split(panel.until(100), NOWHERE)


def test_command_writes_every_table_and_plot(meshcast, make_dataset, traffic, tmp_path):
    dataset, out = make_dataset(traffic[:130, :3]), tmp_path / "evaluation"
    status, output, error = meshcast("evaluate", dataset, "--steps", 1, "--batch", 2, "--out", out)
    assert status == 0, error
    assert all(f"| {name} " in output for names in tables.GROUPS.values() for name in names)
    assert "n/a" not in output
    assert (out / "tables.md").read_text() == output
    results = json.loads((out / "results.json").read_text())["results"]
    assert {results[name]["steps"] for name in VARIANTS} == {1}
    assert all(
        (out / f"{name}.png").read_bytes().startswith(b"\x89PNG") for name in ("comparison", "ablations")
    )


def test_distance_graph_needs_positions(panel):
    study = Study.split(panel, NOWHERE)
    assert [name for name, variant in VARIANTS.items() if not study.can_run(variant)] == ["Distance graph"]
