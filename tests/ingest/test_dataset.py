import numpy as np
import pyarrow as pa
import pytest

from streams.errors import MeshcastError
from streams.ingest.dataset import traffic_table, write_dataset
from streams.ingest.inputs import read_inputs
from tests.ingest.reading import T0, Result

TRAFFIC = traffic_table(T0, 600, ["007", "=mast"], traffic=np.array([[np.nan, 1], [2, np.nan], [3, 0]]))


def test_a_data_set_keeps_its_step_its_gaps_and_its_graph(tmp_path):
    nodes = [{"node_id": "=mast", "longitude": -3.5, "latitude": 40}]
    write_dataset(tmp_path, TRAFFIC, nodes, [{"source": "007", "target": "=mast", "capacity_bps": 5e6}])
    result = Result(read_inputs([tmp_path]))
    assert (result.inputs.window_s, result.inputs.refusals) == (600, [])
    assert sorted(record["bps"] for record in result.of("traffic")) == [0, 1, 2, 3]
    assert [record["timestamp"] for record in result.of("channel") + result.of("antenna")] == [T0 * 1000] * 3
    assert result.links["007", "=mast"].capacity_bps == 5e6
    assert "\n'=mast,-3.5" in (tmp_path / "nodes.csv").read_text()


def test_meshes_are_kept_apart(tmp_path):
    write_dataset(tmp_path, TRAFFIC.append_column("mesh", [["a", "b"] * 3]), [{"node_id": "007"}])
    assert [batch.mesh for batch in read_inputs([tmp_path]).batches] == ["a", "b", "default"]


def test_a_side_file_may_have_one_column(tmp_path):
    write_dataset(tmp_path, TRAFFIC, [{"node_id": "007"}, {"node_id": "x"}])
    assert [record["node_id"] for record in Result(read_inputs([tmp_path])).of("antenna")] == ["007", "x"]


def restamped(seconds):
    return TRAFFIC.set_column(0, "timestamp", pa.array([T0 + second for second in seconds]))


@pytest.mark.parametrize(
    ("traffic", "links", "message"),
    [
        (None, [], "traffic.parquet: there is no such file"),
        (TRAFFIC.drop_columns("traffic"), [], "needs the columns"),
        (TRAFFIC.slice(0, 0), [], "no row"),
        (restamped([0, 600, 1200, 1800, 2407, 3000]), [], "2024-06-01T00:40:07Z is off that grid"),
        (TRAFFIC.set_column(2, "traffic", pa.array([[1]] * 6)), [], "must be times and numbers"),
        (TRAFFIC, [{"source": "007", "to": "x"}], "links.csv: it has no target column"),
    ],
)
def test_a_malformed_data_set_gets_its_cause_named(tmp_path, traffic, links, message):
    if traffic is not None:
        write_dataset(tmp_path, traffic, links=links)
    with pytest.raises(MeshcastError, match=message):
        read_inputs([tmp_path])
