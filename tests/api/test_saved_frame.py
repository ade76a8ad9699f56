import pandas as pd

import meshcast


def test_wide_table_that_pandas_saved_is_read_back(tmp_path):
    times = pd.date_range("2026-03-01", periods=4, freq="5min", tz="UTC")
    pd.DataFrame({"roof-1": 4e6, "mast": 9e6}, times).to_csv(path := tmp_path / "traffic.csv")
    found = meshcast.windows(path, unit="bit/s")
    assert set(zip(found.node_id, found.start, found.total_bps, strict=True)) == {
        (name, start, bps) for name, bps in (("roof-1", 4e6), ("mast", 9e6)) for start in times
    }
