"""A long file is read piece by piece, which must give what reading it whole does."""

import tracemalloc
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest

from streams.ingest import content
from streams.ingest.inputs import read_inputs
from streams.ingest.options import Options
from streams.ingest.tables import sheet
from tests.ingest import examples as ex
from tests.ingest.reading import T0

AUTUMN = int(datetime(2024, 10, 26, 23, tzinfo=UTC).timestamp())
"""One o'clock in Berlin, an hour before the one that comes twice."""
STEPS = range(48)


def local_rows(order):
    times = (datetime.fromtimestamp(AUTUMN + 300 * step, ZoneInfo("Europe/Berlin")) for step, _ in order)
    rows = (
        f"{time:%d.%m.%Y %H:%M},{router},{step}\n" for time, (step, router) in zip(times, order, strict=True)
    )
    return "Time,Router,bps\n" + "".join(rows)


ORDERS = {
    "by time": [(step, router) for step in STEPS for router in "ab"],
    "by router": [(step, router) for router in "ab" for step in STEPS],
    "newest first": [(step, router) for step in reversed(STEPS) for router in "ab"],
    "ending in the first pass": [(step, "a") for step in range(18)],
    "beginning in the second": [(step, "a") for step in range(30, 48)],
}
LONG = {
    "a late day shows the order": "time;node;bps\n"
    + "".join(f"{day:02}/06/2024;a;1\n" for day in range(1, 30)),
    "a late number shows the mark": "time;node;bps\n"
    + "".join(f"{T0 + at};a;1,{at:03}\n" for at in range(30))
    + f"{T0 + 99};a;0,5\n",
    "a bad row": "time,node,bps\n"
    + "".join(f"{T0 + at},a,{'x' if at == 20 else at}\r\n" for at in range(30)),
    "a bad line": ex.jsonl(
        {"timestamp": T0 + at, "node_id": "a", "bps": -1 if at == 20 else at} for at in range(30)
    ),
    "directions far apart": "time,host,metric,value\n"
    + "".join(f"{T0 + at},a,{metric},{at}\n" for metric in ("rx_bps", "tx_bps") for at in range(30)),
    "scrapes": "".join('node_uname_info{nodename="a"} 1\n' + ex.scrape(poll) for poll in range(5)),
    "points": "".join(ex.net_line(poll) for poll in range(30)),
}


@pytest.mark.parametrize("piece_bytes", [90, 1 << 20])
@pytest.mark.parametrize("name", ORDERS)
def test_the_order_of_the_rows_settles_the_hour_that_comes_twice(read, monkeypatch, name, piece_bytes):
    monkeypatch.setattr(content, "PIECE_BYTES", piece_bytes)
    result = read(local_rows(ORDERS[name]), timezone="Europe/Berlin")
    assert len(result.records) == len(ORDERS[name])
    assert all(record["timestamp"] == (AUTUMN + 300 * record["bps"]) * 1000 for record in result.records)


def test_rows_that_were_sorted_by_their_local_time_settle_nothing(read):
    heading, *rows = local_rows(ORDERS["by router"]).splitlines(keepends=True)
    result = read(heading + "".join(sorted(rows)), timezone="Europe/Berlin")
    assert (len(result.records), len(result.inputs.refusals)) == (48, 48)


@pytest.mark.parametrize("name", LONG)
def test_pieces_change_no_record_and_no_refusal(read, monkeypatch, name):
    whole = read(LONG[name])
    monkeypatch.setattr(content, "PIECE_BYTES", 90)
    pieces = read(LONG[name])
    assert len(whole.records) >= 5
    assert (pieces.records, pieces.inputs.refusals) == (whole.records, whole.inputs.refusals)


@pytest.mark.parametrize("write", [pq.write_table, pyarrow.csv.write_csv])
def test_a_long_table_takes_the_memory_of_its_readings_and_for_the_graph_hardly_any(
    tmp_path, monkeypatch, write
):
    monkeypatch.setattr(content, "PIECE_BYTES", 200_000)
    monkeypatch.setattr(sheet, "PIECE_ROWS", 5_000)
    row = np.arange(400_000)
    columns = {
        "timestamp": T0 + row // 10 * 60,
        "node_id": (row % 10).astype(str),
        "rx_bytes": row,
        "tx_bytes": row,
    }
    write(pa.table(columns), tmp_path / "long")
    read_inputs([tmp_path / "long"])  # The first time also imports modules.
    for traffic, readings, most_bytes in ((True, len(row), 60), (False, 20, 15)):
        tracemalloc.start()
        (batch,) = read_inputs([tmp_path / "long"], Options(traffic=traffic)).batches
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert (len(batch.readings), batch.readings.rx[-1]) == (readings, row[-1])
        assert peak < most_bytes * len(row)
