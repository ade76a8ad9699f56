"""Input past the limits that only a worker has."""

from collections import Counter

from streams.runtime.dead_letters import LETTERS_PER_CAUSE
from tests.faults.rig import MAX_MESHES, start_rigged
from tests.faults.story import ORIGIN_S


def test_excess_is_counted_in_dead_letters_and_every_admitted_mesh_gets_its_round(pipeline):
    pipeline.create_topics(partitions=1)
    times = range(ORIGIN_S - 7200, ORIGIN_S + 1, 300)
    meshes = [f"mesh-{number:02}" for number in range(MAX_MESHES + 2)]
    good = [{"mesh": mesh, "node_id": "a", "timestamp": at, "bps": 1e6} for mesh in meshes for at in times]
    pipeline.send("traffic", [[{"node_id": "a", "bps": 1}] * 5 * LETTERS_PER_CAUSE, good])
    start_rigged(pipeline)
    admitted = set(meshes[:MAX_MESHES])
    pipeline.wait_for(lambda: {marker["mesh"] for marker in pipeline.read("rounds")} == admitted)

    letters, refused = pipeline.read("dead-letters"), Counter()
    for letter in letters:
        refused[letter["code"]] += letter["records"]
    assert refused == {"missing_timestamp": 5 * LETTERS_PER_CAUSE, "too_many_meshes": 2 * len(times)}
    assert len(letters) == LETTERS_PER_CAUSE + 1 + 2 * len(times)
