"""Wrote the files beside it, by running commit 42535cf. They are never to be written by a later commit.

cd CHECKOUT_OF_42535cf && PYTHONPATH=.:THIS_CHECKOUT python -m tests.released.write HOST:PORT
"""

import json
import sys
import tempfile
import time
from collections import Counter
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from schemas.times import iso
from tests.released import truth
from tests.support.pipeline import Pipeline

HERE = Path(__file__).parent
COMPACTED = ("state-changelog", "graph-changelog", "predictions.latest", "topology")


def rows(pipeline, topic):
    messages = pipeline.messages(topic)
    if topic in COMPACTED:
        messages = [each for each in {each.key(): each for each in messages}.values() if each.value()]
    return [
        {"topic": topic, "partition": m.partition(), "key": m.key(), "value": m.value()} for m in messages
    ]


def write(pipeline):
    pipeline.create_topics(partitions=2)
    worker = pipeline.start_worker()
    pipeline.send_records(truth.topology())
    pipeline.wait_for(lambda: len(rows(pipeline, "topology")) == len(truth.ROUTERS))
    pipeline.send_records(truth.traffic(range(truth.FIRST_ROUND)))
    for window in range(truth.FIRST_ROUND, truth.SAVED + 1):
        pipeline.send_records(truth.traffic([window]))
        for mesh in ("default", "valley"):
            pipeline.wait_for_round(iso(truth.time_s(window)), mesh)
    pipeline.wait_until_committed()
    status = json.loads(worker.get("/api/status"))
    assert worker.stop() == 0
    saved_at_s = round(time.time())
    stored = [row for topic in (*COMPACTED, "rounds", "alerts", "windows") for row in rows(pipeline, topic)]
    commits = Counter(row["partition"] for row in rows(pipeline, "batches"))
    assert pipeline.run("export", "--out", HERE / "dataset", "--replace").returncode == 0

    # Another worker ingests the rest. What it saves in turn is left out, as if it had crashed before that.
    pipeline.send_records(truth.queued())
    pipeline.start_worker()
    pipeline.wait_until_committed()
    table = pa.Table.from_pylist(stored + rows(pipeline, "batches"))
    pq.write_table(table, HERE / "topics.parquet", compression="zstd", compression_level=19)
    notes = {"saved_at_s": saved_at_s, "commits": [commits[0], commits[1]], "meshes": status["meshes"]}
    (HERE / "worker.json").write_text(json.dumps(notes, indent=1) + "\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, closing(Pipeline(sys.argv[1], Path(folder))) as running:
        write(running)
