"""One mesh's traffic: samples go in, and the windows that closed or changed come out."""

from collections import Counter

import numpy as np

from schemas.columns import Ints, Mask, run_starts
from schemas.limits import MAX_INTERFACES, MAX_ROUTER_INTERFACES, MAX_ROUTERS, MAX_WINDOW_SAMPLES
from schemas.times import iso
from streams.batch import Batch, Mode, Readings, Refusal
from streams.series.counters import Repairs
from streams.series.history import PAGE_WINDOWS, History, history_windows
from streams.series.lane import Lane
from streams.series.lateness import LATE_LIMIT_MS, Lateness
from streams.series.roster import NEVER, Roster
from streams.series.samples import TIME_BITS, TIME_MASK, Samples, keys
from streams.series.windows import Windows

# How many samples a backlog or an import may hold on to, beyond those that late samples need.
SPARE_SAMPLES = 2_000_000
IMPORT_PAUSE_MS = 600_000
REASONS = {
    "too_many_routers": f"A mesh may have {MAX_ROUTERS:,} routers and {MAX_INTERFACES:,} interfaces, "
    f"{MAX_ROUTER_INTERFACES:,} of them on one router.",
    "too_old": "timestamp is further behind this router's newest sample than the history reaches.",
    "too_frequent": f"An interface may send {MAX_WINDOW_SAMPLES:,} samples in one window.",
}


class Traffic:
    def __init__(self, window_s: int, chosen_interfaces: str | None = None) -> None:
        self.window_ms = window_s * 1000
        self.history_ms = history_windows(window_s) * self.window_ms
        self.roster = Roster(chosen_interfaces)
        self.recent = Lane(self.roster, self.window_ms)
        self.imported = Lane(self.roster, self.window_ms)
        self.filled = np.empty(0, np.int64)
        """The keys of the windows that the import under way has filled, and so may still complete."""
        self.imported_at_ms = 0
        self.lateness = Lateness(self.roster)
        self.history = History()
        self.repairs: Counter[str] = Counter()
        self.counted = np.empty(0, np.int64)
        self.crowded = np.empty(0, np.int64)
        """The keys of the ports' windows that have reached the rate limit."""

    def add(self, batch: Batch, now_ms: int, source: int | None) -> tuple[list[Refusal], bool]:
        """Take a batch from an input partition, or from a file (None), where order means nothing.

        Return the refusals, and whether the batch is mostly history rather than the latest polls.
        """
        refusals: list[Refusal] = []
        readings, routers, ports = batch.readings, self.roster.routers, self.roster.ports
        port = self.roster.number_ports(batch.node_ids, batch.interfaces)[readings.port]

        def refuse(code: str, refused: Mask) -> None:
            nonlocal readings, port
            if refused.any():
                refusals.extend(explain(batch, readings[refused], code))
                readings, port = readings[~refused], port[~refused]

        refuse("too_many_routers", port < 0)
        if source is not None:
            oldest_ms = routers["floor_ms"] + LATE_LIMIT_MS - self.history_ms
            refuse("too_old", readings.time_ms < oldest_ms[ports["router"]][port])
        if len(self.crowded) or np.bincount(port).max(initial=0) > MAX_WINDOW_SAMPLES:
            refuse("too_frequent", self.too_frequent(keys(port, readings.time_ms // self.window_ms)))
        if not len(readings):
            return refusals, False

        router = ports["router"][port]
        # On 16-bit numbers the stable sort is a radix sort, several times quicker.
        order = np.argsort(router.astype(np.min_scalar_type(len(routers.names))), kind="stable")
        key = keys(2 * port + (readings.mode == Mode.RATE), readings.time_ms)
        unsaved = np.ones(len(key), bool)
        samples = Samples(key, readings.rx, readings.tx, readings.uptime_s, readings.mode, unsaved)[order]
        router = router[order]
        if source is not None and (old := self.lateness.judge(source, router, samples.time_ms)).any():
            self.repairs["old_sample"] += int(old.sum())
            self.imported.pending.append(samples[old])
            self.imported_at_ms = now_ms
            np.minimum.at(routers["imported_since_ms"], router[old], samples.time_ms[old])
            routers["urgent"][router[old]] = True
            samples, router = samples[~old], router[~old]
        return refusals, bool(len(samples)) and self.add_recent(samples, router, now_ms)

    def too_frequent(self, window: Ints) -> Mask:
        """Which samples fall in a port's window that is full already, or that this batch fills."""
        refused, limit = np.isin(window, self.crowded), MAX_WINDOW_SAMPLES
        order = np.argsort(window, kind="stable")
        ordered = window[order]
        refused[order[limit:][ordered[limit:] == ordered[:-limit]]] = True
        return refused

    def add_recent(self, samples: Samples, router: Ints, now_ms: int) -> bool:
        routers, ports = self.roster.routers, self.roster.ports
        time_ms, port, starts = samples.time_ms, samples.port, run_starts(router)
        heard, first_ms, last_ms = (
            router[starts],
            *(f.reduceat(time_ms, starts) for f in (np.minimum, np.maximum)),
        )
        routers["heard_ms"][heard[last_ms > routers["newest_ms"][heard]]] = now_ms
        routers["newest_ms"][heard] = np.maximum(routers["newest_ms"][heard], last_ms)
        routers["since_ms"][heard] = np.minimum(routers["since_ms"][heard], first_ms)

        open_ms = routers["newest_ms"][heard] // self.window_ms * self.window_ms
        behind_ms = np.minimum(first_ms, np.minimum.reduceat(ports["newest_ms"][port], starts))
        routers["urgent"][heard[behind_ms < open_ms]] = True
        np.maximum.at(ports["newest_ms"], port, time_ms)
        self.recent.pending.append(samples)
        history = np.diff(starts, append=len(router))[last_ms - first_ms >= 6 * self.window_ms]
        return bool(2 * history.sum() > len(router))

    def merge(self) -> None:
        for lane in (self.recent, self.imported):
            duplicates, excess = lane.merge()
            self.repairs += Counter(duplicate=duplicates, too_frequent=len(excess))
            if len(excess):
                self.crowded = np.union1d(self.crowded, keys(excess.port, excess.time_ms // self.window_ms))

    def whole(self) -> Windows:
        """Every window of the samples in hand, open ones too, bypassing the history."""
        self.merge()
        windows, repairs = self.recent.recompute(np.zeros(len(self.roster.routers.names), np.int64))
        self.count(repairs)
        return windows

    def settle(self, origin: int, everything: bool, patient: bool) -> Windows:
        """Bring the history up to date, and return the windows to publish.

        A window closes once its router has a later sample, or a round's `origin` has passed it. Unless
        `everything` is asked for, routers wait until one of their windows closes or changes.
        """
        self.merge()
        routers = self.roster.routers
        closed = np.maximum(routers["newest_ms"] // self.window_ms, origin)
        passed = routers["withheld"] < closed
        since_ms = np.minimum(
            routers["since_ms"], np.where(passed, routers["withheld"] * self.window_ms, NEVER)
        )
        due = (since_ms < NEVER) & (
            everything | passed | (routers["urgent"] > 0) | (since_ms < closed * self.window_ms)
        )
        windows, repairs = self.recent.recompute(np.where(due, since_ms, NEVER))
        self.count(repairs)
        routers["since_ms"][due] = routers["withheld"][due] = NEVER
        routers["urgent"][:] = False
        is_open = windows.number >= closed[windows.owner]
        routers["withheld"][windows.owner[is_open]] = windows.number[is_open]
        news = self.store(windows[~is_open])
        if (routers["imported_since_ms"] < NEVER).any():
            news = Windows.join([news, self.settle_import()])
        self.lateness.raise_floors(patient and len(self.recent) < SPARE_SAMPLES)
        self.recent.trim(np.minimum(routers["floor_ms"], routers["since_ms"]))
        return news

    def settle_import(self) -> Windows:
        routers, lane = self.roster.routers, self.imported
        since_ms = routers["imported_since_ms"].copy()
        routers["imported_since_ms"][:] = NEVER
        # The first recent samples close the import's last span.
        limit_ms = np.maximum(routers["floor_ms"], routers["newest_ms"] - LATE_LIMIT_MS)
        seam_ms = np.where(since_ms < NEVER, limit_ms + LATE_LIMIT_MS // 2, 0)[self.roster.ports["router"]]
        seam = self.recent.samples[self.recent.samples.time_ms < seam_ms[self.recent.samples.port]]
        context = Lane(self.roster, self.window_ms)
        context.samples = Samples.join([lane.samples, seam]).ordered()[0]
        windows, repairs = context.recompute(since_ms)
        self.count(repairs)
        windows = windows[windows.number <= (limit_ms // self.window_ms)[windows.owner]]
        news = self.store(windows, replace=np.isin(windows.key, self.filled))
        self.filled = np.union1d(self.filled, news.key)
        if len(lane) > SPARE_SAMPLES:
            floor_ms = np.zeros(len(since_ms), np.int64)
            np.maximum.at(floor_ms, self.roster.ports["router"][lane.samples.port], lane.samples.time_ms)
            lane.trim(floor_ms)
            start_ms = (self.filled & TIME_MASK) * self.window_ms
            self.filled = self.filled[start_ms >= floor_ms[self.filled >> TIME_BITS] - LATE_LIMIT_MS]
        return news

    def store(self, windows: Windows, replace: Mask | None = None) -> Windows:
        routers = self.roster.routers
        news = windows[self.history.write(windows, len(routers.names), replace)]
        np.minimum.at(routers["first"], news.owner, news.number)
        return news

    def count(self, repairs: Repairs) -> None:
        """Windows are worked out many times over, but a repair counts once."""
        for reason, at in repairs.items():
            if len(new := np.setdiff1d(at, self.counted) if len(at) else at):
                self.repairs[reason] += len(new)
                self.counted = np.union1d(self.counted, new)

    def polling_ms(self) -> int | None:
        """The median time between the last two samples of each series."""
        key = self.recent.samples.key
        last = np.searchsorted(key, np.arange(1, 2 * len(self.roster.ports.names) + 1) << TIME_BITS) - 1
        last = np.unique(last[last > 0])
        apart_ms = key[last] - key[last - 1]
        apart_ms = apart_ms[apart_ms <= LATE_LIMIT_MS]
        return int(np.median(apart_ms)) if len(apart_ms) else None

    def forget(self, origin: int, now_ms: int) -> list[str]:
        """Drop what the history no longer reaches, and return the routers that were silent for all of it."""
        routers, ports = self.roster.routers, self.roster.ports
        oldest = (origin - self.history_ms // self.window_ms) // PAGE_WINDOWS * PAGE_WINDOWS
        self.history.drop_before(oldest)
        if now_ms - self.imported_at_ms > IMPORT_PAUSE_MS:
            self.imported.samples, self.filled = Samples.empty(), self.filled[:0]
        silent = routers["newest_ms"] < oldest * self.window_ms
        in_use = np.zeros(len(ports.names), bool)
        for lane in (self.recent, self.imported):
            samples = lane.samples
            lane.samples = samples[
                ~silent[ports["router"]][samples.port] & (samples.time_ms >= oldest * self.window_ms)
            ]
            in_use[lane.samples.port] = True
        self.roster.release_ports(np.flatnonzero(~in_use))
        self.filled = self.filled[~silent[self.filled >> TIME_BITS]]
        self.counted = self.counted[(self.counted & TIME_MASK) > origin * self.window_ms - 5 * LATE_LIMIT_MS]
        self.crowded = self.crowded[(self.crowded & TIME_MASK) >= origin]
        self.lateness.fronts = {}
        return routers.release(np.flatnonzero(silent))


def explain(batch: Batch, refused: Readings, code: str) -> list[Refusal]:
    return [
        Refusal(position, code, REASONS[code], batch.mesh, batch.node_ids[port], iso(time_ms / 1000))
        for position, port, time_ms in zip(
            refused.position.tolist(), refused.port.tolist(), refused.time_ms.tolist(), strict=True
        )
    ]
