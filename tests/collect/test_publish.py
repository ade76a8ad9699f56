import json
from collections import defaultdict

import numpy as np

from streams.ingest.dataset import traffic_table, write_dataset
from streams.ingest.inputs import read_inputs
from streams.ingest.polling import encode
from streams.runtime.kafka.outbox import MAX_VALUE_BYTES
from tests.ingest import examples as ex
from tests.ingest.reading import T0, Reader, Result


def test_records_survive_being_written_out_and_read_again(tmp_path):
    own = [
        {"mesh": "north", "node_id": 'a "b" \\ é', "timestamp": T0, "bps": 0.125},
        {"node_id": "c", "timestamp": T0 + 0.5, "rx_bps": 1e13, "tx_bps": 0},
        {
            "node_id": "d",
            "timestamp": T0,
            "rx_bytes": 2.0**63,
            "tx_bytes": 1,
            "counter_bits": 64,
            "uptime_s": 9,
        },
    ]
    read = Reader(tmp_path)
    first = read(own, ex.yanic(0))
    assert read(ex.jsonl(first.records)).records == first.records
    assert all(record | {"timestamp": record["timestamp"] * 1000} in first.records for record in own)


def test_messages_are_small_about_one_router_and_in_time_order(tmp_path, monkeypatch):
    monkeypatch.setattr(encode, "SLICE_READINGS", 50_000)
    table = traffic_table(T0, 300, ["a", "b"], traffic=np.ones((40_000, 2)))
    write_dataset(tmp_path, table.take(np.random.default_rng(0).permutation(len(table))))
    times = defaultdict(list)
    for messages in encode.traffic_slices(read_inputs([tmp_path]).batches[0]):
        for message in messages:
            records = list(map(json.loads, message.value.splitlines()))
            assert len(message.value) < MAX_VALUE_BYTES
            assert {record["node_id"].encode() for record in records} == {message.key}
            times[message.key] += [record["timestamp"] for record in records]
    assert times[b"a"] == times[b"b"] == list(range(T0 * 1000, (T0 + 300 * 40_000) * 1000, 300_000))


def test_publish_sends_each_kind_to_its_topic_and_warns_of_another_step(pipeline, tmp_path):
    folder = tmp_path / "set"
    traffic = traffic_table(T0, 600, ["a", "b"], traffic=np.ones((50, 2)))
    write_dataset(folder, traffic, [{"node_id": "a", "gain_dbi": 5}], [{"source": "a", "target": "b"}])
    done = pipeline.run("publish", folder)
    assert done.returncode == 0, done.stderr
    assert "MESHCAST_WINDOW_S=600" in done.stderr
    assert "Published 103 records" in done.stdout
    expected = Result(read_inputs([folder]))
    for topic, kind in (("traffic", "traffic"), ("antennas", "antenna"), ("channels", "channel")):
        assert sorted(pipeline.read(topic), key=json.dumps) == sorted(expected.of(kind), key=json.dumps)
    assert sorted(message.key() for message in pipeline.messages("traffic")) == [b"a", b"b"]
