"""One real worker on a real broker. Each test has a mesh of its own."""

import json

import numpy as np
import pytest

from meshcast.cli.main import main
from schemas.outputs import DeadLetter, Marker, NetworkGraph, Prediction, Window
from schemas.times import iso
from tests.series.driver import T0, by_key, offline, rate, steady
from tests.series.telemetry import dirty_mesh
from tests.support.pipeline import Pipeline
from tests.support.shared import SHARED, needs_shared

CASES = SHARED / "cases"


@pytest.fixture(scope="module")
def running(broker, tmp_path_factory):
    pipeline = Pipeline(broker, tmp_path_factory.mktemp("worker"))
    pipeline.create_topics()
    pipeline.start_worker(grace_s=1)
    yield pipeline
    pipeline.close()


class Mesh:
    def __init__(self, pipeline, name):
        self.pipeline, self.name = pipeline, name

    def send(self, records):
        self.pipeline.send_records([{**record, "mesh": self.name} for record in records])

    def read(self, topic):
        return [record for record in self.pipeline.read(topic) if record.get("mesh") == self.name]

    def windows(self):
        return by_key({**row, "mesh": "default"} for row in self.read("windows"))

    def links(self):
        latest = {graph["router_id"]: graph["links"] for graph in self.read("topology")}
        return sorted(
            (link for links in latest.values() for link in links),
            key=lambda link: (link["source"], link["target"]),
        )

    def round(self, at_s, routers):
        """Wait for a round that has all the routers, and return its predictions."""

        def markers():
            return [
                m for m in self.read("rounds") if (m["origin"], m["routers"]) == (iso(T0 + at_s), routers)
            ]

        revision = self.pipeline.wait_for(markers)[-1]["revision"]
        return {one["node_id"]: one for one in self.read("predictions") if one["revision"] == revision}


@pytest.fixture
def mesh(running, request):
    return Mesh(running, request.node.name.replace("/", "-"))


def three_routers(stop_s):
    return [
        record
        for node_id, bps in (("a", 1e6), ("b", 4e6), ("c", 9e6))
        for record in (
            {
                "node_id": node_id,
                "timestamp": T0 + at,
                "rx_bytes": int(at * bps / 8 * (1 + at / 3e4)),
                "tx_bytes": at,
            }
            for at in range(0, stop_s + 1, 300)
        )
    ]


def link(source, target, capacity_bps):
    return {
        "kind": "channel",
        "source": source,
        "target": target,
        "timestamp": T0,
        "capacity_bps": capacity_bps,
    }


def test_dirty_counters_give_the_offline_windows(mesh):
    _, records = dirty_mesh(np.random.default_rng(1), hours=3)
    records = json.loads(json.dumps(records, default=float))
    mesh.send(records)
    expected = {key: row for key, row in offline(records).items() if key[1] < 36}
    mesh.pipeline.wait_for(lambda: mesh.windows() == expected, "the offline windows")


def test_a_round_has_the_medians_of_the_forecast_command_and_follows_the_schemas(mesh):
    records = [link("a", "b", 5e7), *three_routers(30_000)]
    mesh.send(records[:1])
    mesh.pipeline.wait_for(mesh.links)
    mesh.send(records[1:])
    live = mesh.round(30_000, routers=3)
    printed = mesh.pipeline.run("forecast", "-", stdin="\n".join(map(json.dumps, records))).stdout
    assert {p["node_id"]: p["total"]["p50"] for p in map(json.loads, printed.splitlines())} == {
        node_id: prediction["total"]["p50"] for node_id, prediction in live.items()
    }
    models = {"windows": Window, "predictions.latest": Prediction, "rounds": Marker, "topology": NetworkGraph}
    for topic, model in models.items():
        assert [model.model_validate(record) for record in mesh.read(topic)]


def test_the_graph_changes_the_next_forecast(mesh):
    twin = Mesh(mesh.pipeline, f"{mesh.name}-twin")
    for each in (mesh, twin):
        each.send(three_routers(30_000))
        each.round(30_000, routers=3)
    mesh.send([link("a", "b", 5e7), link("a", "c", 5e7)])
    mesh.pipeline.wait_for(lambda: len(mesh.links()) == 2)
    for each in (mesh, twin):
        each.send([record for record in three_routers(30_300) if record["timestamp"] > T0 + 30_000])
    assert mesh.round(30_300, 3)["a"]["total"] != twin.round(30_300, 3)["a"]["total"]


def test_a_late_sample_raises_its_windows_revision(mesh):
    mesh.send([rate(at, 1e6) for at in range(0, 3001, 300)])
    mesh.round(3000, routers=1)
    mesh.send([rate(1510, 3e6)])
    mesh.pipeline.wait_for(lambda: mesh.windows()["a", 5]["rx_bps"] == 2e6)
    first, second = (row["revision"] for row in mesh.read("windows") if row["start"] == iso(T0 + 1500))
    assert first < second


def test_two_routers_under_one_name_are_refused_by_it_and_harm_no_other(mesh):
    twins = [*steady(0, 3000, base=9e11, node_id="OpenWrt"), *steady(7, 3007, bps=5e6, node_id="OpenWrt")]
    # The first windows go out before the conflict can show.
    mesh.send([each for each in twins + steady(0, 3000) if each["timestamp"] < T0 + 400])
    mesh.pipeline.wait_for(lambda: ("a", 0) in mesh.windows())
    mesh.send(sorted(twins + steady(0, 3000), key=lambda record: record["timestamp"]))

    def usable():
        return {key: row["rx_bps"] for key, row in mesh.windows().items() if row["status"] != "partial"}

    mesh.pipeline.wait_for(lambda: usable() == {("a", at): 1e6 for at in range(10)})
    letters = mesh.pipeline.wait_for(lambda: mesh.read("dead-letters"))
    assert {(each["code"], each["node_id"]) for each in letters} == {("conflict", "OpenWrt")}
    originals = {(m.partition(), m.offset()): m.value() for m in mesh.pipeline.messages("traffic")}
    assert all(b"OpenWrt" in originals[each["partition"], each["offset"]] for each in letters)


def test_a_malformed_record_becomes_a_dead_letter_and_stops_nothing(mesh):
    pipeline, good = mesh.pipeline, [{**record, "mesh": mesh.name} for record in steady(0, 900)]
    bad = [b"\xff\x00", b'{"node_id": ', None, b"[1]", {**good[0], "timestamp": 5}]
    pipeline.send("traffic", [good[0], *bad, *good[1:]], partition=0)
    mesh.round(900, routers=1)
    originals = {m.offset(): m.value() for m in pipeline.messages("traffic") if m.partition() == 0}
    letters = [
        DeadLetter.model_validate(one) for one in pipeline.read("dead-letters") if one["partition"] == 0
    ]
    letters = letters[-len(bad) :]
    assert [originals[letter.offset] for letter in letters] == [*bad[:-1], json.dumps(bad[-1]).encode()]
    assert (letters[-1].code, letters[-1].node_id, len(mesh.windows())) == ("clock_unset", "a", 3)


@needs_shared
def test_the_shared_cases_give_the_commands_results_through_the_worker(running, capfd):
    checks = {}
    for name, case in json.loads((CASES / "expected.json").read_text()).items():
        assert main([case["command"], str(CASES / name)]) == 0
        printed = [json.loads(line) for line in capfd.readouterr().out.splitlines()]
        mesh = Mesh(running, name)
        # As text, since some lines are no JSON. A record's `kind` outranks its topic.
        lines = (CASES / name).read_bytes().splitlines()
        running.send("traffic", [b'{"mesh":"%s",%s' % (name.encode(), line[1:]) for line in lines], key=name)
        if case["command"] == "graph":
            checks[name] = mesh.links, printed[0]["links"]
        else:
            # A last rate leaves its window open, until a later sample or the wall clock closes it.
            mesh.send([rate(6 * 3600, 0, node_id) for node_id in {row["node_id"] for row in printed}])
            checks[name] = mesh.windows, by_key(printed)
    for name, (published, expected) in checks.items():
        running.wait_for(lambda published=published, expected=expected: published() == expected, name)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"model": "missing.safetensors"}, "missing.safetensors"), ({"window_s": "soon"}, "MESHCAST_WINDOW_S")],
)
def test_a_worker_that_cannot_start_says_why_in_one_sentence(pipeline, settings, cause):
    worker = pipeline.start_worker(**settings)
    assert worker.process.wait(120) == 1
    assert cause in worker.output().splitlines()[-1]
    assert "Traceback" not in worker.output()
