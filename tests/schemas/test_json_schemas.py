import json

import pytest
from jsonschema import Draft202012Validator

from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.records import inventory_records, route_records, traffic_records
from meshcast.simulator.traffic import simulate
from schemas.generate import FOLDER, OUTPUTS, documents
from schemas.inputs import TOPICS
from streams.runtime.kafka import topics
from tests.rounds.rig import channel, route
from tests.series.driver import T0, WINDOW_S, counter


def validator(topic):
    return Draft202012Validator(json.loads((FOLDER / f"{topic}.json").read_text()))


def test_files_are_what_the_records_generate():
    stored = {path.name: path.read_text() for path in FOLDER.iterdir()}
    assert stored == documents(), "Run `python -m schemas.generate`."


def test_every_public_topic_has_a_valid_schema():
    for topic in (topics.INPUTS | topics.OUTPUTS).keys() - {"dashboard", "archive"}:
        Draft202012Validator.check_schema(validator(topic).schema)


@pytest.mark.parametrize(
    "change", [{"rx_bytes": -1}, {"node_id": ""}, {"counter_bits": 48}, {"timestamp": None}, {"mesh": "a/b"}]
)
def test_traffic_schema_tells_a_bad_record_from_a_good_one(change):
    assert validator("traffic").is_valid(counter(0, 1))
    assert not validator("traffic").is_valid(counter(0, 1) | change)


def test_what_a_worker_reads_and_writes_follows_the_schemas(pipeline):
    mesh = build_mesh(6)
    story = simulate(mesh, T0, 40, WINDOW_S, 0)
    records = [*inventory_records(mesh, T0), *route_records(story, 0), channel("full", "other", 1e3)]
    records += [route("full", [{"node_id": "other"}], "other")]
    for node, windows in enumerate([3, 30, 39, 40, 40, 40]):
        records += traffic_records(story, range(windows), node)
    records += [{"node_id": "full", "timestamp": T0 + WINDOW_S * at, "bps": 1e6} for at in (35, 38, 39)]
    records = [{name: value for name, value in each.items() if value is not None} for each in records]
    for record in records:
        validator(TOPICS[record.get("kind", "traffic")]).validate(record)

    pipeline.create_topics()
    pipeline.send_records(records)
    pipeline.send("traffic", [b"not JSON", {"node_id": "a", "timestamp": 5, "bps": 1}])
    pipeline.start_worker(grace_s=1)
    for topic, model in OUTPUTS.items():
        check = validator(topic).validate
        for record in pipeline.wait_for(lambda topic=topic: pipeline.read(topic), topic):
            check(record)
            # A schema allows more fields, for later versions; a worker must send none that it lacks.
            model.model_validate(record, extra="forbid")
    assert {"ok", "offline"} <= {each["status"] for each in pipeline.read("predictions")}
