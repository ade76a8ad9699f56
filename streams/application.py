"""Configures Faust, and starts and stops the two stages with it."""

import asyncio
import ctypes
import gc
import os
import platform
import socket
import sys
import threading
from contextlib import AsyncExitStack, suppress
from functools import partial
from typing import Any, NoReturn

import faust
import pyarrow as pa
from faust.app.base import BootStrategy
from faust.types import Message, TopicT
from yarl import URL

from models.errors import ModelError
from streams.errors import MeshcastError
from streams.runtime.delivery import Fetch
from streams.runtime.ingest import Ingest
from streams.runtime.internals import AcknowledgedTable, FetchApp
from streams.runtime.kafka.connection import check_broker, client_options
from streams.runtime.kafka.outbox import Outbox
from streams.runtime.kafka.topics import INPUTS, INTERNAL, OUTPUTS, ensure_topics, wait_for_group
from streams.runtime.models import Models
from streams.runtime.owner import Owner
from streams.runtime.rounds import Rounds
from streams.runtime.status import WorkerStatus
from streams.settings import Settings
from streams.web.listener import listen, url_of
from streams.web.server import serve

# A stop does not wait for ever on a broker that is down: what was not committed is read again.
STOP_TIMEOUT_S = 20
EXIT_TIMEOUT_S = 30
# glibc's names for them, from malloc.h.
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, M_ARENA_MAX = -1, -3, -8


class Unchanged(faust.Schema[Any, Any]):
    def loads_value(self, app: Any, message: Message, **options: Any) -> Any:
        return message.value


class Boot(BootStrategy):
    enable_kafka_producer = False
    enable_web = False  # Faust's own server shows tables and topics to anyone who asks.


class Worker(faust.Worker):
    """Reports what the user can put right in one sentence, where Faust would log a traceback."""

    app: Application

    def __init__(self, app: Application, **options: Any) -> None:
        super().__init__(app, **options)
        try:
            # Now, so that the banner can give the address.
            app.listener = listen(app.conf) if app.conf.web_enabled else None
        except MeshcastError as error:
            fail(error)

    def execute_from_commandline(self) -> NoReturn:
        try:
            self.loop.run_until_complete(self.app.prepare())
        except (MeshcastError, ModelError) as error:
            self.loop.run_until_complete(self.app.resources.aclose())
            fail(error)
        try:
            super().execute_from_commandline()
        finally:
            if self.app.refusal:
                fail(self.app.refusal)


def fail(error: Exception) -> NoReturn:
    print(f"meshcast: {error}", file=sys.__stderr__)
    raise SystemExit(1)


class Application(FetchApp):
    BootStrategy = Boot

    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        super().__init__(
            settings.topic("workers"),
            client_options(settings),
            datadir=settings.data_dir / settings.topic("worker"),
            Worker=Worker,
            web_bind="127.0.0.1",
            topic_allow_declare=False,
            topic_disable_leader=True,
            table_standby_replicas=0,
            stream_wait_empty=False,
            # A changelog that was deleted and written again ends before the offset that Faust remembers.
            recovery_consistency_check=False,
            # A killed worker's partitions wait this long for another, its own restart included.
            broker_session_timeout=10,
            broker_heartbeat_interval=1,
            broker_request_timeout=30,
            broker_rebalance_timeout=120,
        )
        self.status = WorkerStatus()
        self.listener: socket.socket | None = None
        self.resources = AsyncExitStack()
        self.state_table, self.graph_table = self.stored("state"), self.stored("graph")

    def stored(self, name: str) -> AcknowledgedTable:
        raw = faust.Schema[bytes, bytes](key_serializer="raw", value_serializer="raw", allow_empty=True)
        changelog = self.topic(
            self.settings.topic(f"{name}-changelog"), schema=raw, acks=False, maxsize=131_072
        )
        table = self.Table(name, schema=raw, changelog_topic=changelog, recovery_buffer_size=16)
        assert isinstance(table, AcknowledgedTable)
        return table

    def deliveries(self, *names: str) -> TopicT:
        """Topics whose events are whole deliveries; see `streams.runtime.internals`."""
        return self.topic(
            *map(self.settings.topic, names), schema=Unchanged(key_serializer="raw"), acks=False
        )

    @property
    def web_server_url(self) -> URL:
        return URL(url_of(self.listener) if self.listener else "")

    async def prepare(self) -> None:
        reuse_freed_memory()
        await check_broker(self.settings)
        from models.forecaster import load_forecaster

        load = partial(load_forecaster, self.settings.model, self.settings.device)
        models = Models(load, self.settings.model, self.status)
        self.settings = self.settings.model_copy(update={"partitions": await ensure_topics(self.settings)})
        await check_broker(self.settings, *INPUTS, *OUTPUTS, *INTERNAL)
        await wait_for_group(self.settings)
        public, internal = [
            await self.resources.enter_async_context(Outbox(self.settings, codec, None, self.status.problems))
            # Every outside program can read gzip. The workers' own topics take the quicker snappy.
            for codec in ("gzip", "snappy")
        ]
        self.state_table.outbox = self.graph_table.outbox = internal
        self.ingest = Ingest(public, internal, self.status)
        tables = self.state_table, self.graph_table
        rounds = Rounds(models, public, self.status)
        self.owner = Owner(self.settings, tables, public, rounds, self.status)
        self.resources.callback(asyncio.create_task(models.watch()).cancel)
        web = serve(self.owner, self.listener, self.conf.web_host, self.has_duty)
        await self.resources.enter_async_context(web)
        collect_less_often()

    def note_lag(self, fetches: list[Fetch], is_last: bool) -> None:
        self.status.lag = {(each.topic, each.partition): each.lag or 0 for each in fetches if not is_last}

    def has_duty(self) -> bool:
        assigned = self.assignor.assigned_actives()
        return self.rebalancing or any(tp.topic == self.settings.topic("batches") for tp in assigned)

    async def on_stop(self) -> None:
        # Faust's own stop has no time limit, and ending at any moment is as safe as a crash.
        deadline = threading.Timer(EXIT_TIMEOUT_S, os._exit, [int(bool(self.refusal or self.crashed))])
        deadline.daemon = True
        deadline.start()
        with suppress(TimeoutError, MeshcastError):
            await asyncio.wait_for(self.finish(), STOP_TIMEOUT_S)
        await super().on_stop()

    async def on_shutdown(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self.resources.aclose(), 2)


def reuse_freed_memory() -> None:
    """Threads share one heap, which serves blocks of up to 32 MiB and keeps up to 1 GiB free at its top."""
    if platform.libc_ver()[0] == "glibc":
        for option, value in (M_ARENA_MAX, 1), (M_MMAP_THRESHOLD, 32 << 20), (M_TRIM_THRESHOLD, 1 << 30):
            ctypes.CDLL(None).mallopt(option, value)
        pa.set_memory_pool(pa.system_memory_pool())


def collect_less_often() -> None:
    """A full collection walks all of torch's objects and every graph, and finds next to nothing."""
    gc.freeze()
    gc.set_threshold(*gc.get_threshold()[:2], 300)


def create_app() -> Application:
    try:
        return Application(Settings.from_environment())
    except MeshcastError as error:
        fail(error)
