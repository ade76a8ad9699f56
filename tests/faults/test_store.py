"""The order in which writes reach the changelog decides what a successor loads."""

import asyncio

from streams.runtime.store import Store
from tests.support.tables import MemoryTable


def save(store, **blocks):
    asyncio.run(store.save(blocks))


def test_save_that_is_cut_short_anywhere_gives_the_old_state_or_the_new():
    changelog = []
    store = Store(MemoryTable(changelog), 0)
    old, new = {"a": b"1", "b": b"2"}, {"a": b"3" * 2_000_000}
    save(store, **old)
    whole = len(changelog)
    save(store, b=None, **new)
    loaded = [Store(MemoryTable(changelog[:end]), 0).load() for end in range(whole, len(changelog) + 1)]
    assert loaded == [old] * (len(loaded) - 1) + [new]


def test_late_save_of_a_replaced_worker_is_outranked_and_cleared_away():
    changelog = []
    replaced = Store(MemoryTable(changelog), 0)
    save(replaced, a=b"1", b=b"1")
    successor = Store(MemoryTable(changelog), 0)
    for value in (b"2", b"3", b"4"):
        save(successor, a=value, b=value)
    save(replaced, a=b"late")

    third = Store(MemoryTable(changelog), 0)
    assert third.load() == {"a": b"4", "b": b"4"}
    save(third, c=b"5")
    assert len(MemoryTable(changelog).data) == 6, "a manifest, its index, the index before, and three blocks"


def test_no_value_outgrows_a_message_however_many_blocks_there_are():
    changelog = []
    blocks = {f"mesh-{mesh}/page/{page}": b"x" for mesh in range(150) for page in range(336)}
    save(Store(MemoryTable(changelog), 0), **blocks)
    assert max(len(value) for _, value in changelog) < 1_000_000
    assert Store(MemoryTable(changelog), 0).load() == blocks
