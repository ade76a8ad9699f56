import json

import numpy as np
import pandas as pd
import pytest

from meshcast.cli.main import main
from tests.api.meshes import START


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setenv("MESHCAST_DEVICE", "cpu")


@pytest.fixture
def wide():
    """Two days of a daily wave with noise, at three sizes."""
    times = pd.date_range(START, periods=576, freq="5min")
    wave = 2 + np.sin(2 * np.pi * np.arange(len(times))[:, None] / 288 + [0, 1, 2])
    noise = np.random.default_rng(0).normal(0, 0.05, wave.shape)
    return pd.DataFrame(((wave + noise) * [1e7, 1e6, 1e5]).round(), times, ["gw", "roof-1", "roof-2"])


@pytest.fixture
def long(wide):
    return wide.rename_axis("timestamp").reset_index().melt("timestamp", var_name="node_id", value_name="bps")


@pytest.fixture
def command(capsys):
    """Run a command in this process, and return its status, standard output and standard error."""
    return lambda *arguments: (main(list(map(str, arguments))), *capsys.readouterr())


@pytest.fixture
def printed(command):
    """The records that a command prints."""

    def run(*arguments):
        status, output, error = command(*arguments)
        assert status == 0, error
        return [json.loads(line) for line in output.splitlines()]

    return run
