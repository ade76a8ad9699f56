"""Reads what a worker of commit 42535cf left in Kafka; `truth` says what it should hold."""

import json
from collections import defaultdict
from pathlib import Path

import pyarrow.parquet as pq

from streams.runtime.store import Store
from tests.support.tables import MemoryTable

HERE = Path(__file__).parent
DATASET = HERE / "dataset"
WORKER = json.loads((HERE / "worker.json").read_text())
"""When it saved, its commit on each partition of `batches`, and the meshes in its /api/status."""
PARTITIONS = len(WORKER["commits"])
TOPICS = defaultdict(list)
"""By topic, each message's partition, key and value. Compacted topics hold each key's last value."""
for row in pq.read_table(HERE / "topics.parquet").to_pylist():
    TOPICS[row["topic"]].append((row["partition"], row["key"], row["value"]))


def tables():
    """The state's table and the graph's."""
    return [MemoryTable([each[1:] for each in TOPICS[f"{name}-changelog"]]) for name in ("state", "graph")]


def blocks(mesh="default"):
    """One mesh's blocks by name, as `Snapshot.restore` and `Ledger.restore` are given them."""
    stores = [Store(table, number) for table in tables() for number in range(PARTITIONS)]
    found = {name: block for store in stores for name, block in store.load().items()}
    return {name.partition("/")[2]: block for name, block in found.items() if name.startswith(f"{mesh}/")}


def batches():
    """Every value on `batches`, those that the state had yet to take in included."""
    return [value for _, _, value in TOPICS["batches"]]
