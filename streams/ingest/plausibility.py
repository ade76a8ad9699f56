"""Input that is valid but probably not what was meant. Only the user can tell, so it gets a warning."""

import unicodedata

import numpy as np

from streams.batch import Batch, Mode

SAMPLED_READINGS = 20_000
FEWEST_FALLS = 5
FALLING_SHARE = 0.25


def implausibilities(batch: Batch) -> list[str]:
    return list(filter(None, (lookalikes(batch), falling_counters(batch))))


def lookalikes(batch: Batch) -> str | None:
    """A slip of the keyboard, or of the encoding, splits a router in two."""
    ends = [*batch.topology.router.unique().to_pylist(), *batch.topology.peer.unique().to_pylist()]
    seen: dict[str, str] = {}
    for node_id in dict.fromkeys([*batch.node_ids, *filter(None, ends)]):
        if "\ufffd" in node_id:
            return f"The name {node_id!r} was not UTF-8, so it may not match others: save the file as UTF-8."
        first = seen.setdefault(unicodedata.normalize("NFKC", node_id).casefold().strip(" ."), node_id)
        if first != node_id:
            return f"{first!r} and {node_id!r} count as two routers: if they are one, spell them alike."
    return None


def falling_counters(batch: Batch) -> str | None:
    """Bytes per interval pass for a counter that dips and resets, as do interfaces with no names."""
    some = batch.readings[:SAMPLED_READINGS]
    some = some[np.lexsort((some.time_ms, some.if_index, some.port))]
    is_next = (np.diff(some.port) == 0) & (np.diff(some.if_index) == 0) & (np.diff(some.time_ms) > 0)
    # Two readings at one time are two series, which the core reports as such.
    is_next[1:] &= np.diff(some.time_ms)[:-1] != 0
    steps = is_next & (some.mode[1:] != Mode.RATE.value) & (some.mode[1:] != Mode.COUNTER_32.value)
    # A 32-bit counter on a fast link falls this often too, but from the top half of its range.
    falls = steps & (np.diff(some.rx) < 0) & (some.rx[:-1] < 2**31)
    if falls.sum() < max(FEWEST_FALLS, FALLING_SHARE * steps.sum()):
        return None
    return (
        f"Byte counters, such as those of {batch.node_ids[some.port[falls.argmax()]]!r}, fall in"
        f" {falls.sum() / steps.sum():.0%} of readings, so their rates will be wrong: if they are rates or"
        " bytes per interval, convert them to bit/s and call them rx_bps and tx_bps; if they are of"
        " several interfaces, name each."
    )
