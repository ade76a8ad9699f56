import json

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from schemas.inputs import RECORDS, TOPICS, Traffic
from schemas.limits import MAX_MESSAGE_BYTES, MAX_MESSAGE_RECORDS
from streams.ingest.decoder import CHUNK_ROWS, Intake
from streams.ingest.polling.encode import traffic_slices
from streams.ingest.traffic import Row, tabulate
from streams.rounds.mesh import Mesh
from streams.runtime.wire import InputPartition, pack, unpack
from tests.series.driver import NOW_MS, T0
from tests.support.graphs import links_of

GOOD = {"node_id": "a", "timestamp": T0, "rx_bytes": 1, "tx_bytes": 2}


def take(*values, kind="traffic"):
    intake = Intake(NOW_MS, kind)
    encoded = [value if isinstance(value, bytes) else json.dumps(value).encode() for value in values]
    intake.foreign = intake.add_messages(encoded, range(len(encoded)))
    intake.taken = intake.batches()
    intake.kept = sorted(at for batch in intake.taken for at in batch.readings.position.tolist())
    return intake


@pytest.mark.parametrize(
    "timestamp",
    [
        *(T0 * scale for scale in (1, 10**3, 10**6, 10**9)),
        str(T0),
        "2026-01-01T00:00:00Z",
        "2026-01-01 00:00",
        "2026-01-01T01:00:00+01:00",
    ],
)
def test_every_spelling_of_a_time_is_read(timestamp):
    (batch,) = take(GOOD, {**GOOD, "timestamp": timestamp}).taken
    assert batch.readings.time_ms.tolist() == [T0 * 1000] * 2


def test_every_field_of_the_record_becomes_a_column():
    names = [field.alias or name for name, field in Traffic.model_fields.items()]
    record = {
        name: name if name in ("mesh", "node_id", "interface", "peer") else at
        for at, name in enumerate(names)
    }
    assert tabulate([Row(**record)]).to_pylist() == [record]


def test_a_long_fetch_keeps_its_order_whatever_its_records_look_like():
    records = [{**GOOD, "timestamp": T0 + at, "rx_bytes": at} for at in range(4 * CHUNK_ROWS)]
    records[CHUNK_ROWS + 5]["uptime_s"] = 7
    records[2 * CHUNK_ROWS]["timestamp"] = str(T0 + 2 * CHUNK_ROWS)
    intake = take(*records, b"{")
    readings = intake.taken[0].readings
    assert readings.position.tolist() == readings.rx.tolist() == list(range(len(records)))
    assert [refusal.position for refusal in intake.refusals] == [len(records)]


def test_a_message_may_be_an_object_an_array_or_lines():
    line = json.dumps(GOOD).encode()
    intake = take(
        json.dumps(GOOD, indent=2).encode(), [GOOD, GOOD], line + b"\r\n\n" + line, b"\xef\xbb\xbf" + line
    )
    assert intake.kept == [0, 1, 1, 2, 2, 3]


@pytest.mark.parametrize(
    ("change", "code"),
    [
        ({"timestamp": 86_400}, "clock_unset"),
        ({"timestamp": NOW_MS + 601_000}, "clock_ahead"),
        ({"timestamp": "yesterday"}, "bad_timestamp"),
        ({"timestamp": None}, "missing_timestamp"),
        ({"node_id": ""}, "missing_node_id"),
        ({"node_id": "x" * 257}, "bad_node_id"),
        ({"node_id": "a\x1b[2J"}, "bad_node_id"),
        ({"mesh": "a/b"}, "bad_mesh"),
        ({"interface": ["eth0"]}, "bad_interface"),
        *(({"rx_bytes": value}, "bad_record") for value in (None, "", "NaN", -1, True, 1e30, float("inf"))),
    ],
)
def test_a_bad_record_is_refused_by_cause_and_costs_no_other(change, code):
    intake = take(GOOD, {**GOOD, **change}, [{**GOOD, **change}, GOOD])
    assert [(refusal.position, refusal.code) for refusal in intake.refusals] == [(1, code), (2, code)]
    assert intake.kept == [0, 2]


@pytest.mark.parametrize("change", [{"uptime_s": "n/a"}, {"uptime_s": -5}, {"counter_bits": 33}, {"bps": []}])
def test_an_unusable_optional_field_is_dropped_and_counted(change):
    intake = take({**GOOD, **change})
    assert (intake.kept, intake.repairs) == ([0], {f"unusable_{name}": 1 for name in change})


def test_a_line_cut_short_costs_only_itself():
    line = json.dumps(GOOD).encode()
    intake = take(b"\n".join([line, line[:20], line]))
    assert (intake.kept, [refusal.code for refusal in intake.refusals]) == ([0, 0], ["bad_json"])


@pytest.mark.parametrize(
    ("value", "code"),
    [
        (b"[" * 100_000, "bad_json"),
        (b" " * (MAX_MESSAGE_BYTES + 1), "too_large"),
        (b"{}\n" * (MAX_MESSAGE_RECORDS + 1), "bad_json"),
        (b"[" + b"1," * MAX_MESSAGE_RECORDS + b"1]", "too_large"),
    ],
    ids=["deep", "big", "many lines", "many records"],
)
def test_a_hostile_size_is_refused(value, code):
    intake = take(value, GOOD)
    assert ([refusal.code for refusal in intake.refusals], intake.kept) == ([code], [1])


def test_a_refusal_repeats_no_unknown_field():
    (refusal,) = take({**GOOD, "timestamp": 1, "contact": "owner@example.org"}).refusals
    assert "example.org" not in repr(refusal)


def test_a_bad_neighbour_costs_only_itself():
    route = {
        "node_id": "a",
        "timestamp": T0,
        "neighbors": ["b", {"node_id": "c", "quality": 7}, {}],
        "routes": 3,
    }
    (record,) = take(route, kind="route").taken[0].topology.records()
    assert record["neighbors"] == [{"node_id": "b", "quality": None}, {"node_id": "c", "quality": None}]


def test_meshes_are_kept_apart():
    intake = take(GOOD, {**GOOD, "mesh": "north"}, {**GOOD, "mesh": None})
    assert {batch.mesh: len(batch.readings) for batch in intake.taken} == {"default": 2, "north": 1}


def test_a_table_of_text_gives_what_its_records_give():
    records = [GOOD, {**GOOD, "rx_bytes": "x"}, {**GOOD, "node_id": "b", "rx_bytes": "1e3"}]
    intake = Intake(NOW_MS)
    intake.add_table(
        pa.table({name: [str(record[name]) for record in records] for name in GOOD}), np.arange(3)
    )
    assert intake.batches()[0].readings.rx.tolist() == [1, 1000]
    assert [refusal.position for refusal in intake.refusals] == [1]


@pytest.mark.parametrize("spell", [int, str])
def test_a_reading_keeps_its_peer_codes_and_exact_count_through_the_wire_and_publishing(spell):
    counts = [7, 2**53 + 1, 2**63 + 301, 2**64 - 1]
    labels = {"interface": "wlan0", "peer": "b", "if_type": 71, "if_index": 9}
    records = [{**GOOD, **labels, "timestamp": T0 + at, "rx_bytes": spell(n)} for at, n in enumerate(counts)]
    records[1]["uptime_s"] = "unusable"
    (value,) = pack(take(GOOD, *records).taken[0], InputPartition("mesh.traffic", 0), behind=False)
    ((message,),) = traffic_slices(unpack(value)[0])
    whole, *lines = map(json.loads, message.value.splitlines())
    assert whole == {**GOOD, "timestamp": T0 * 1000}
    assert [line["rx_bytes"] for line in lines] == counts
    assert all(labels.items() <= line.items() for line in lines)


def test_a_large_batch_travels_in_small_messages():
    (batch,) = take(*({**GOOD, "node_id": f"{number:0200}"} for number in range(20_000))).taken
    values = list(pack(batch, InputPartition("mesh.traffic", 0), behind=False))
    parts = [unpack(value)[0] for value in values]
    assert max(map(len, values)) < 1_000_000
    assert [part.node_ids[port] for part in parts for port in part.readings.port] == batch.node_ids


SCALARS = st.one_of(
    st.sampled_from(
        [T0, "a", "b", 0, 1, -95, 32, "radio", "", None, True, 1e308, 10**30, "9999-12-31", "\ud800"]
    ),
    st.floats(),
    st.text(max_size=5),
)
FIELDS = sorted(
    {"kind", "timestamp", "quality", *(name for model in RECORDS.values() for name in model.model_fields)}
)
VALUES = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from(FIELDS), inner),
    max_leaves=6,
)
VALID = {**GOOD, "source": "a", "target": "b", "neighbors": ["b"]}


@settings(max_examples=200, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from(sorted(TOPICS)),
    st.lists(st.dictionaries(st.sampled_from(FIELDS), VALUES, max_size=3), min_size=1, max_size=4),
    st.binary(max_size=20),
)
def test_fuzzed_records_are_each_used_or_refused(kind, changes, noise):
    spliced = json.dumps(VALID).encode().replace(b'"a"', noise, 1)
    intake = take(*({**VALID, **change} for change in changes), spliced, kind=kind)
    used = {at for batch in intake.taken for at in batch.topology.position} | set(intake.kept)
    rest = {refusal.position for refusal in intake.refusals} | {at for at, _ in intake.foreign}
    assert used | rest == set(range(len(changes) + 1))
    for batch in intake.taken:
        mesh = Mesh(batch.mesh, 300)
        for value in pack(batch, InputPartition("topic", 0), behind=False):
            mesh.add(unpack(value)[0], NOW_MS, 0)
        assert np.isfinite(mesh.traffic.whole().total_bps).all()
        assert all(0 < link.capacity_bps < np.inf for link in links_of(mesh.links).values())


@pytest.mark.parametrize("times", [(T0, T0 + 60, T0 + 120), (T0, T0, T0)])
def test_readings_of_one_port_all_arrive_though_one_needed_repair(times):
    records = [{**GOOD, "timestamp": time} for time in times]
    (batch,) = take(*records[:2], {**records[2], "uptime_s": "n/a"}).taken
    (value,) = pack(batch, InputPartition("mesh.traffic", 0), behind=False)
    readings = unpack(value)[0].readings
    assert (readings.port.tolist(), readings.time_ms.tolist()) == ([0] * 3, [1000 * time for time in times])
