"""Seeded: true traffic is measured badly and delivered badly, and must come back all the same."""

import numpy as np
import pytest

from streams.series import windows as core_windows
from tests.series.driver import Live, decoded, offline
from tests.series.telemetry import FAULTS, dirty_mesh


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("fault", FAULTS)
def test_the_truth_comes_back_from_faulty_counters(fault, seed):
    rng = np.random.default_rng([seed, FAULTS.index(fault)])
    counted, records = dirty_mesh(rng, hours=3, faults=[fault])
    windows = offline(records)
    for node_id, interfaces in counted.items():
        truth = [sum(interface.true_rx_bps(at) for interface in interfaces) for at in range(35)]
        assert [windows[node_id, at]["rx_bps"] for at in range(35)] == pytest.approx(truth, rel=0.15)


@pytest.mark.parametrize("chunk_samples", [1, 700])
def test_windows_do_not_depend_on_how_many_ports_are_worked_on_at_once(monkeypatch, chunk_samples):
    _, records = dirty_mesh(np.random.default_rng(0), hours=3)
    together = offline(records)
    monkeypatch.setattr(core_windows, "CHUNK_SAMPLES", chunk_samples)
    assert offline(records) == together


def pieces(rng, records):
    cuts = np.sort(rng.integers(len(records), size=rng.choice([1, 20, 150])))
    return [records[start:stop] for start, stop in zip([0, *cuts], [*cuts, None], strict=True)]


@pytest.mark.parametrize("seed", range(12))
def test_windows_do_not_depend_on_batching_order_duplicates_or_crashes(seed):
    rng = np.random.default_rng(seed)
    _, records = dirty_mesh(rng, hours=6)
    again = [records[at] for at in rng.integers(len(records), size=len(records) // 10)]
    delay_s = rng.choice([0, 400, 3500])
    arriving = sorted(records + again, key=lambda record: record["timestamp"] + rng.uniform(0, delay_s))

    live, unsaved = Live(), []
    for piece in pieces(rng, arriving):
        live.send(piece, backlog=rng.random() < 0.2)
        live.wait(rng.choice([0.01, 2]))
        unsaved += piece
        if rng.random() < 0.2:
            live.save()
            # A crash between saving and committing delivers the last records again.
            unsaved = piece if rng.random() < 0.3 else []
        if rng.random() < 0.1:
            live.crash()
            live.send(unsaved)
    assert live.final_windows() == offline(records)


@pytest.mark.parametrize("seed", range(5))
def test_a_backlog_without_keys_read_unevenly_gives_the_same_windows(seed):
    rng = np.random.default_rng(seed)
    _, records = dirty_mesh(rng, hours=12, routers=2)
    partitions = [records[start::3] for start in range(3)]
    live = Live()
    while any(partitions):
        for source, speed in enumerate([900, 100, 300]):
            piece, partitions[source] = partitions[source][:speed], partitions[source][speed:]
            live.send(piece, source, backlog=True)
        live.published += decoded(live.mesh, live.mesh.settle(0, live.now_ms).windows)
    assert live.final_windows() == offline(records)
