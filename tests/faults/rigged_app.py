"""The real application, with faults that a test sets off through files in the worker's folder.

die-after    names a write, such as "windows" or "state-changelog manifest": exit once one is stored
raise-before names a write, in place of which the agent raises
hold-write   names a write, which waits for as long as the file is there
hold-seek    the last step of a recovery waits for as long as the file is there
recovery     holds "hang" or "raise": the next recovery's first request to the broker does so
model-fault  holds "raise" or "memory": the model fails so for as long as the file is there
mesh-faults  for as long as the file is there, meshes with names like "fails-to-save" do so
clock        holds seconds by which the meshes' wall clock runs ahead
"""

import asyncio
import os
import sys
from pathlib import Path

import torch
from aiokafka.errors import KafkaConnectionError

from models import forecaster
from streams.app import app
from streams.rounds.mesh import Mesh
from streams.runtime import owner
from streams.runtime.internals import FetchConsumer
from streams.runtime.kafka.outbox import Outbox
from streams.runtime.partition import Partition
from streams.runtime.rounds import Rounds
from tests.faults.rig import MAX_MESHES

real_send, real_now_ms, real_load = Outbox.send, owner.now_ms, forecaster.load_forecaster
real_seek, real_highwaters = FetchConsumer.perform_seek, FetchConsumer.highwaters
sent = set()


def order(name):
    return Path(name).read_text() if Path(name).exists() else ""


async def hold(name):
    if order(name):
        print(f"Held by {name}", file=sys.__stderr__, flush=True)
    while order(name):
        await asyncio.sleep(0.05)


async def seek(consumer):
    await real_seek(consumer)
    await hold("hold-seek")


async def highwaters(consumer, *partitions):
    if fault := order("recovery"):
        Path("recovery").unlink()
        if fault == "hang":
            await asyncio.Future()
        raise KafkaConnectionError("rigged")
    return await real_highwaters(consumer, *partitions)


async def send(outbox, name, partition, messages):
    topic = name
    if all(message.key.endswith(b"/probe") for message in messages):
        name += " probe"
    elif any(b"manifest" in message.key for message in messages):
        name += " manifest"
    if name == order("raise-before"):
        raise RuntimeError("rigged")
    if name == order("hold-write"):
        await hold("hold-write")
    refused = await real_send(outbox, topic, partition, messages)
    sent.add(name)
    # Before any window, a write to the state changelog only reserves revisions.
    if name == order("die-after") and ("windows" in sent or not name.startswith("state")):
        os._exit(137)
    return refused


def make_faulty(name, owner, method, mesh_of):
    real = getattr(owner, method)

    def faulty(*arguments):
        if order("mesh-faults") and mesh_of(*arguments).name == name:
            raise RuntimeError("rigged")
        return real(*arguments)

    setattr(owner, method, faulty)


make_faulty("fails-to-add", Mesh, "add", lambda mesh, *_: mesh)
make_faulty("fails-to-step", Mesh, "step", lambda mesh, *_: mesh)
make_faulty("fails-to-publish", Rounds, "publish", lambda _, owned, *__: owned.mesh)
make_faulty("fails-to-save", Partition, "changes_of", lambda _, __, owned: owned.mesh)


class FailingModel:
    def __init__(self, *arguments, **options):
        self.model = real_load(*arguments, **options)
        self.name = self.model.name

    def forecast(self, context):
        if fault := order("model-fault"):
            raise {"raise": RuntimeError, "memory": torch.OutOfMemoryError}[fault]("rigged")
        return self.model.forecast(context)


Outbox.send, FetchConsumer.perform_seek, FetchConsumer.highwaters = send, seek, highwaters
# More saves to crash between, and less waiting for commits.
owner.SAVE_EVERY_S = owner.PROBE_EVERY_S = 1
owner.MAX_MESHES = MAX_MESHES
owner.now_ms = lambda: real_now_ms() + 1000 * int(order("clock") or 0)
forecaster.load_forecaster = FailingModel
app.conf.broker_session_timeout = float(os.environ["RIGGED_SESSION_S"])
