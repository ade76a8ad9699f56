"""Input that is valid but probably not what was meant. Only the user can tell, so it gets a warning."""

import unicodedata

import numpy as np

from streams.batch import Batch, Mode

SAMPLED_READINGS, SAMPLED_PORTS = 100_000, 100
FEWEST_FALLS = 5
FALLING_SHARE = 0.25
FEWEST_TURNS, TURNING_SHARE = 20, 0.95


def implausibilities(batch: Batch) -> list[str]:
    return list(filter(None, (lookalikes(batch), falling_counters(batch), alternating_rates(batch))))


def lookalikes(batch: Batch) -> str | None:
    """A slip of the keyboard, or of the encoding, splits a router in two."""
    ends = [*batch.topology.router.unique().to_pylist(), *batch.topology.peer.unique().to_pylist()]
    node_ids = list(dict.fromkeys([*batch.node_ids, *filter(None, ends)]))
    together = "\n".join(node_ids)
    if "\ufffd" in together:
        node_id = next(one for one in node_ids if "\ufffd" in one)
        return f"The name {node_id!r} was not UTF-8, so it may not match others: save the file as UTF-8."
    folded = [one.strip(" .") for one in unicodedata.normalize("NFKC", together).casefold().split("\n")]
    seen: dict[str, str] = {}
    for name, node_id in zip(folded, node_ids, strict=True) if len(set(folded)) < len(node_ids) else ():
        if (first := seen.setdefault(name, node_id)) != node_id:
            return f"{first!r} and {node_id!r} count as two routers: if they are one, spell them alike."
    return None


def falling_counters(batch: Batch) -> str | None:
    """Bytes per interval pass for a counter that dips and resets, as do interfaces with no names."""
    some = batch.readings[:SAMPLED_READINGS]
    some = some[some.port < SAMPLED_PORTS]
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


def alternating_rates(batch: Batch) -> str | None:
    """Two routers of one name that report at evenly spaced times look like one with a regular job."""
    some = batch.readings[:SAMPLED_READINGS]
    some = some[some.mode == Mode.RATE.value]
    some = some[np.lexsort((some.time_ms, some.port))]
    change = np.diff(some.rx)
    way = np.sign(change) * (abs(change) > 0.2 * some.rx[1:])
    is_next = (np.diff(some.port) == 0) & (np.diff(some.time_ms) > 0)
    is_step = is_next[1:] & is_next[:-1]
    port = some.port[2:][is_step]
    turns = np.bincount(port, (way[1:] * way[:-1] < 0)[is_step])
    # Noise turns at two readings in three, so it takes a long run to tell.
    is_suspect = (turns >= FEWEST_TURNS) & (turns >= TURNING_SHARE * np.bincount(port))
    if not is_suspect.any():
        return None
    return (
        f"The rates of {batch.node_ids[is_suspect.argmax()]!r} are high and low in turn: if two routers"
        " share that name, give each its own."
    )
