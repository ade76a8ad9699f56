"""What the worker takes from the insides of Faust and aiokafka is in one file, and checked at the start."""

import ast
import re
import weakref
from pathlib import Path

import pytest
from aiokafka.consumer.fetcher import PartitionRecords
from aiokafka.producer.message_accumulator import BatchBuilder
from aiokafka.record.memory_records import MemoryRecords
from faust.transport.drivers import aiokafka as driver

from streams.application import create_app
from streams.runtime import internals
from streams.runtime.delivery import Fetch
from tests.support.pipeline import ROOT

PRIVATE = re.compile(r"_[a-z]\w*")


def private_names(path):
    """Those that a file defines, reads from an object, or has in the path of an import."""
    nodes = list(ast.walk(ast.parse(Path(path).read_text())))
    words = (str(getattr(node, field, "")) for node in nodes for field in ("attr", "name", "module"))
    return {part for word in words for part in word.split(".") if PRIVATE.fullmatch(part)}


def test_every_private_name_in_use_is_checked():
    listed = {name for names in internals.NAMES.values() for name in names.split()}
    # A module that is gone fails its import by itself.
    assert private_names(internals.__file__) - listed == {"_crecords", "_env"}


def test_no_other_file_reaches_into_faust_or_aiokafka():
    files = [path for package in ("meshcast", "streams") for path in (ROOT / package).rglob("*.py")]
    users = [path for path in files if re.search(r"(from|import) (faust|aiokafka)", path.read_text())]
    found = {path.name for path in users if private_names(path) - {"_asdict", "_exit", "_replace"}}
    assert found == {"internals.py"}


def test_worker_refuses_to_start_if_the_hook_that_carries_its_login_is_renamed(monkeypatch, capfd):
    monkeypatch.delattr(driver.AIOKafkaConsumerThread, "_create_worker_consumer")
    with pytest.raises(SystemExit):
        create_app()
    assert "has no AIOKafkaConsumerThread._create_worker_consumer" in capfd.readouterr().err


def test_fetch_is_freed_once_read_without_the_cycle_collector():
    batch = BatchBuilder(1_000, 0, is_transactional=False)
    batch.append(key=None, value=b"{}", timestamp=None)
    source = PartitionRecords(None, MemoryRecords(bytes(batch._build())), None, 0, None, None, True, 0)
    fetch, held = Fetch("traffic", 0), weakref.ref(source)
    internals.unpack(source, fetch, 1_000)
    del source
    assert (fetch.values, held()) == ([b"{}"], None)
