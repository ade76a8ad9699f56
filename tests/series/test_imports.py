"""A worker ends with the offline windows, in whatever order and however long apart history is imported."""

from itertools import permutations

import numpy as np
import pytest

from streams.series import builder
from tests.series.driver import T0, Live, counter, offline, rx_of
from tests.series.telemetry import dirty_mesh

DAY_S = 86_400


def polls(day, interface, every_s=300):
    """The rate is `at` bytes a second at time `at`, and three times that on wlan0."""
    times = range(day * DAY_S + 100, (day + 1) * DAY_S, every_s)
    return [counter(at, at**2 // 2 * (1 + 2 * (interface == "wlan0")), interface=interface) for at in times]


def imported(files, apart_s):
    """The worker restarts between files, and may by then have thinned the samples of the last."""
    live = Live()
    for records in files:
        live.feed(records)
        live.save()
        live.wait(apart_s)
        live.feed([{"node_id": "other", "timestamp": T0 + 3 * DAY_S, "bps": 1}])
        live.save()
        live.crash()
    return {key: row for key, row in live.final_windows().items() if key[0] != "other"}


@pytest.mark.parametrize("apart_s", [1, 4 * 3600])
@pytest.mark.parametrize("order", list(permutations(range(4)))[1::5])
def test_files_of_days_and_interfaces_may_come_in_any_order(order, apart_s):
    files = [polls(day, interface) for day in (0, 1) for interface in ("eth0", "wlan0")]
    windows = imported([files[at] for at in order], apart_s)
    assert windows == offline([record for file in files for record in file])
    # Within a window the rate rises evenly, so its mean is the rate at the middle.
    assert rx_of(windows)[20:-1] == pytest.approx(
        [4 * 8 * (300 * at + 150) for at in range(20, 575)], rel=0.01
    )


def test_a_file_that_comes_again_after_its_samples_have_gone_changes_nothing():
    file = polls(0, "eth0", every_s=60)
    assert imported([file, file, file[::2]], 4 * 3600) == offline(file)


@pytest.mark.parametrize("seed", range(3))
def test_a_wholly_shuffled_backlog_gives_the_offline_windows(seed, monkeypatch):
    monkeypatch.setattr(builder, "SPARE_SAMPLES", 100)
    rng = np.random.default_rng(seed)
    _, records = dirty_mesh(rng, hours=12, routers=2)
    live = Live()
    for piece in np.array_split(rng.permutation(records), 4):
        live.feed(list(piece))
    usable = {key: row for key, row in live.final_windows().items() if row["status"] != "partial"}
    assert usable == {key: row for key, row in offline(records).items() if row["status"] != "partial"}


def test_a_shuffled_backlog_too_large_to_hold_leaves_no_window_observed_and_wrong(monkeypatch):
    monkeypatch.setattr(builder, "SPARE_SAMPLES", 100)
    monkeypatch.setattr(builder, "SHUFFLED_SAMPLES", 200)
    monkeypatch.setattr(builder, "GAP_SAMPLES", 0)
    rng, live = np.random.default_rng(0), Live()
    totals = np.cumsum(rng.integers(1e6, 1e8, 1440))
    records = [counter(at * 60 + 7, int(total), interface="eth0") for at, total in enumerate(totals)]
    shuffled = list(rng.permutation(records))
    for piece in (shuffled[:1300], shuffled[1300:]):
        live.feed(piece)
    windows, truth = live.final_windows(), offline(records)
    observed = {key: row for key, row in windows.items() if row["status"] == "observed"}
    assert observed.items() <= truth.items()
    assert 20 < len(observed) < len(truth)


@pytest.mark.parametrize("seed", range(2))
def test_thinning_and_restarts_change_nothing_in_a_mesh_that_runs_for_hours(seed, monkeypatch):
    monkeypatch.setattr("streams.series.blocks.FEW_SERIES", 0)
    rng = np.random.default_rng(seed)
    _, records = dirty_mesh(rng, hours=7, routers=2)
    arrivals = np.array(
        [record["timestamp"] + rng.choice([0, 0, 0, 2400]) * (seed > 0) for record in records]
    )
    live = Live(now_ms=T0 * 1000)
    for end_s in range(T0, arrivals.max() + 420, 420):
        live.now_ms = (end_s + 600) * 1000
        live.send([records[at] for at in np.flatnonzero((arrivals <= end_s) & (arrivals > end_s - 420))])
        live.save()
        if rng.random() < 0.2:
            live.crash()
    assert len(live.mesh.traffic.builder.log) < len(records) / 2
    assert live.final_windows() == offline(records)


def bursty(hours, every_s=60):
    """Counter samples with uneven polls, and bytes that differ widely from one to the next."""
    rng, count = np.random.default_rng(0), hours * 3600 // every_s
    times = np.arange(count) * every_s + rng.integers(0, every_s // 6, count)
    totals = np.cumsum(rng.integers(1e6, 1e8, count))
    return [counter(at, total, interface="eth0") for at, total in np.stack([times, totals], 1).tolist()]


@pytest.mark.parametrize(("every_s", "missed"), [(60, 1), (60, 8), (300, 1), (10, 3)])
def test_polls_that_were_missed_may_come_hours_later(every_s, missed):
    records = bursty(12, every_s)
    late = records[100 : 100 + missed]
    assert imported([[each for each in records if each not in late], late], 4 * 3600) == offline(records)


@pytest.mark.parametrize("held", [200, 16_000_000])
def test_an_import_from_another_partition_that_overlaps_live_traffic_spoils_no_window(held, monkeypatch):
    monkeypatch.setattr(builder, "SPARE_SAMPLES", 100)
    monkeypatch.setattr(builder, "SHUFFLED_SAMPLES", held)
    records, live = bursty(24), Live()
    for at in range(720, 1440, 30):
        live.now_ms = records[at + 29]["timestamp"] * 1000
        live.feed(records[at : at + 30])
    for at in range(0, 1440, 120):
        live.send(records[at : at + 120], source=1)
        live.wait(2)
    assert live.final_windows() == offline(records)


def test_a_backlog_too_large_to_hold_and_read_unevenly_leaves_no_window_observed_and_wrong(monkeypatch):
    monkeypatch.setattr(builder, "SPARE_SAMPLES", 100)
    records, live = bursty(24), Live()
    for source in range(2):
        live.send(records[source::2], source)
        live.wait(2)
    windows = live.final_windows()
    assert {key: row for key, row in windows.items() if row["status"] == "observed"}.items() <= offline(
        records
    ).items()
    assert any(row["status"] == "partial" for row in windows.values())
