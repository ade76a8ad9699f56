"""The same lines mean the same in a file and on a topic, and whatever lines they come with."""

import json
import time

import pytest

from schemas.limits import MAX_NEIGHBORS, MAX_ROUTES
from streams.ingest.decoder import Intake
from streams.ingest.inputs import read_inputs
from streams.ingest.messages import read_messages
from tests.ingest.reading import T0, records_of

RATE = {"timestamp": T0, "bps": 5}
ROUTE = {"kind": "route", "node_id": "a", "timestamp": T0}
CHANNEL = {"kind": "channel", "source": "a", "target": "b", "timestamp": T0}
# Each line, and some of the fields that it must give.
LINES = [
    ({"node_id": " roof\t", **RATE}, {"node_id": "roof"}),
    ({"node_id": "Mu\u0308ller\xa0Hof", **RATE}, {"node_id": "M\xfcller Hof"}),
    ({"node_id": "roof", "mesh": " north ", **RATE}, {"mesh": "north"}),
    ({"node_id": "roof", "interface": " ", **RATE}, {"interface": None}),
    ({"node_id": 7, **RATE}, {"node_id": "7"}),
    ({"node_id": 7.5, **RATE}, {"node_id": "7.5"}),
    ({"node_id": 7.0, **RATE}, {"node_id": "7"}),
    ({"node_id": 2**64 + 1, **RATE}, {"node_id": str(2**64 + 1)}),
    ({"node_id": "007", **RATE}, {"node_id": "007"}),
    ({"node_id": "null", **RATE}, {"node_id": "null"}),
    ({"node_id": "10.0.0.1:9100", **RATE}, {"node_id": "10.0.0.1:9100"}),
    ({"Node ID": "roof", "TIMESTAMP": T0, "Bps": 5}, {"node_id": "roof", "bps": 5}),
    ({"node_id": "roof", "Interface": "eth0", "firmware": [1], **RATE}, {"interface": "eth0"}),
    ({"node_id": "roof", "firmware": "x", "uptime_s": float("nan"), **RATE}, {"uptime_s": None}),
    ({"node_id": "a", "timestamp": T0, "rx_bytes": 2**63 + 1, "tx_bytes": 0}, {"rx_bytes": 2**63 + 1}),
    ({"node_id": "a", "timestamp": "2024-06-01T02:00:00+02:00", "bps": "5"}, {"timestamp": T0 * 1000}),
    (
        CHANNEL | {"source": " a", "target": 2, "Medium": "VPN"},
        {"source": "a", "target": "2", "medium": "vpn"},
    ),
    (CHANNEL | {"duplex": True, "signal_dbm": 0, "rssi_chains": 2}, {"duplex": True, "signal_dbm": None}),
    (CHANNEL | {"kind": " Channel", "interface": ["x"]}, {"kind": "channel", "interface": None}),
    (
        ROUTE | {"Neighbours": [{"nodeId": "Mu\u0308ller ", "Quality": 1}]},
        {"neighbors": [{"node_id": "M\xfcller", "quality": 1}]},
    ),
    (
        ROUTE | {"routes": [{"destination": "default", "Next Hop": "b"}]},
        {"neighbors": None, "routes": [{"destination": "default", "next_hop": "b"}]},
    ),
]


def encoded(records):
    return [json.dumps(record).encode() for record in records]


def from_topic(values):
    intake = Intake(int(time.time() * 1000), "traffic")
    read_messages(intake, values, range(len(values)))
    return records_of(intake.batches()), intake.refusals


def from_file(folder, values):
    (folder / "lines").write_bytes(b"\n".join(values))
    inputs = read_inputs([folder / "lines"])
    return records_of(inputs.batches), inputs.refusals


@pytest.mark.parametrize(("line", "fields"), LINES, ids=range(len(LINES)))
def test_a_line_gives_the_same_record_from_a_file_and_from_a_topic(tmp_path, line, fields):
    for (record,), refusals in (from_topic(encoded([line])), from_file(tmp_path, encoded([line]))):
        assert ({name: record.get(name) for name in fields}, refusals) == (fields, [])


def test_a_line_means_the_same_whatever_lines_it_comes_with(tmp_path):
    values = encoded(line for line, _ in LINES) * 2
    alone = sorted(encoded(from_topic([value])[0][0] for value in values))
    for records, refusals in (
        from_topic(values),
        from_topic([b"\n".join(values)]),
        from_topic([b"[" + b",".join(values) + b"]"]),
        from_file(tmp_path, values),
    ):
        assert (sorted(encoded(records)), refusals) == (alone, [])


@pytest.mark.parametrize(
    ("record", "code"),
    [
        (
            ROUTE | {"neighbors": [], "routes": [{"destination": "x", "next_hop": "b"}] * (MAX_ROUTES + 1)},
            "bad_routes",
        ),
        (ROUTE | {"routes": [], "neighbors": [{"node_id": "b"}] * (MAX_NEIGHBORS + 1)}, "bad_neighbors"),
        (ROUTE, "bad_record"),
        (ROUTE | {"neighbors": [], "timestamp": 5}, "clock_unset"),
        (CHANNEL | {"target": "a "}, "bad_record"),
        (CHANNEL | {"target": "b\x1b[2J"}, "bad_target"),
        (CHANNEL | {"timestamp": "soon"}, "bad_timestamp"),
        (CHANNEL | {"mesh": "x/y"}, "bad_mesh"),
        (CHANNEL | {"target": "b" * 257}, "bad_target"),
        (CHANNEL | {"target": ""}, "missing_target"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_topology_record_is_refused_by_name_and_costs_no_other(tmp_path, record, code):
    values = encoded([CHANNEL, record, CHANNEL | {"mesh": "other"}])
    for records, (refusal,) in (from_topic(values), from_file(tmp_path, values)):
        assert [each["mesh"] for each in records] == ["default", "other"]
        assert (refusal.code, refusal.mesh, refusal.node_id) == (code, record.get("mesh", "default"), "a")
