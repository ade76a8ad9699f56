import numpy as np
import pytest

from models.panel import Panel
from streams.ingest.dataset import traffic_table, write_dataset
from topology.adjacency import normalised_adjacency

START_S, WINDOW_S, DAY_STEPS = 1_704_067_200, 600, 144
NODES = ["a", "b", "c", "d"]
# A chain, a - b - c, and d on its own.
PAIRS = np.array([[0, 1], [1, 2]])


@pytest.fixture
def traffic():
    """Four days [time, node] of a daily wave with noise, at very different sizes."""
    phase = 2 * np.pi * np.arange(4 * DAY_STEPS)[:, None] / DAY_STEPS + [0, 0.2, 2, 4]
    noise = np.random.default_rng(0).normal(0, 0.03, phase.shape)
    return ((2 + np.sin(phase) + noise) * [1e3, 1e5, 1e6, 1e8]).astype(np.float32)


@pytest.fixture
def make_panel():
    def make(total, pairs=PAIRS, capacities=(1e6, 5e7)):
        values = np.full((*total.shape, 3), np.nan, np.float32)
        values[..., 0] = total
        nodes = total.shape[1]
        graph = normalised_adjacency(pairs, np.resize(capacities, pairs.shape[1]), nodes)
        ids = NODES[:nodes] if nodes <= len(NODES) else [f"r{n:04}" for n in range(nodes)]
        return Panel(ids, START_S, WINDOW_S, values, np.isfinite(total), *graph)

    return make


@pytest.fixture
def panel(make_panel, traffic):
    return make_panel(traffic)


@pytest.fixture
def make_dataset(tmp_path):
    def make(total, name="data", positions=True):
        ids = NODES[: total.shape[1]]
        nodes = [
            {"node_id": node, "latitude": 52 + n**2 / 100, "longitude": 13} for n, node in enumerate(ids)
        ]
        links = [{"source": NODES[a], "target": NODES[b]} for a, b in PAIRS.T if b < len(ids)]
        table = traffic_table(START_S, WINDOW_S, ids, traffic=total)
        write_dataset(tmp_path / name, table, nodes if positions else [], links)
        return tmp_path / name

    return make


@pytest.fixture
def time_of():
    """The Unix time at which a row starts."""
    return lambda row: START_S + row * WINDOW_S


@pytest.fixture
def meshcast(capsys, monkeypatch):
    """Run a command in this process, and return its status, standard output and standard error."""
    from meshcast.cli.main import main

    monkeypatch.setenv("MESHCAST_DEVICE", "cpu")

    def run(*arguments):
        return main(list(map(str, arguments))), *capsys.readouterr()

    return run
