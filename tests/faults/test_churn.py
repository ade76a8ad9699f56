"""Ten weeks of routers coming and going, through a real worker. `pytest -s` shows the figures."""

from itertools import pairwise

import numpy as np
import psutil
import pytest

from schemas.times import iso
from tests.faults.rig import order, start_rigged
from tests.faults.story import ORIGIN_S

DAYS, DAY_S = 70, 86_400
ROUTERS, REPLACED_A_DAY = 213, 10


def send_day(pipeline, day, start_s):
    node_ids = [f"router-{day * REPLACED_A_DAY + at:04}" for at in range(ROUTERS)]
    links = pairwise(node_ids)
    pipeline.send("channels", [[{"source": a, "target": b, "timestamp": start_s} for a, b in links]])
    times = range(start_s + 300, start_s + DAY_S + 1, 300)
    for node_id in node_ids:
        counters = [{"node_id": node_id, "timestamp": t, "rx_bytes": 999 * t, "tx_bytes": t} for t in times]
        pipeline.send("traffic", [counters], key=node_id)


def kept_by_compaction(pipeline, *names):
    latest = {(name, each.key()): each.value() for name in names for each in pipeline.messages(name)}
    return list(filter(None, latest.values()))


@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_memory_and_tables_level_off_over_seventy_days_of_churn(pipeline):
    pipeline.create_topics()
    worker, sizes = start_rigged(pipeline), {}
    for day in range(1, DAYS + 1):
        start_s = ORIGIN_S - (DAYS - day + 1) * DAY_S
        # A worker holds what it was sent for two hours, so these days must not all come within minutes.
        order(worker, "clock", day * 3 * 3600)
        send_day(pipeline, day, start_s)
        pipeline.wait_for_round(iso(start_s + DAY_S))
        pipeline.wait_until_committed()
        sizes[day] = {
            "resident MB": psutil.Process(worker.process.pid).memory_info().rss / 1e6,
            "tables MB": sum(map(len, kept_by_compaction(pipeline, "state-changelog", "graph-changelog")))
            / 1e6,
            "latest predictions": len(kept_by_compaction(pipeline, "predictions.latest")),
            "routers in the topology": len(kept_by_compaction(pipeline, "topology")),
        }
        print(f"day {day}:", ", ".join(f"{size:.5g} {name}" for name, size in sizes[day].items()))
    # Hourly peaks are kept for six weeks, so all grows until then.
    for name in sizes[DAYS]:
        earlier, later = (np.median([sizes[day + at][name] for at in range(10)]) for day in (46, 61))
        assert later <= 1.05 * earlier, name
