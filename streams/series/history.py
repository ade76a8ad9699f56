"""Every series' past: its windows for two weeks, and each hour's busiest window for six."""

from collections.abc import Iterator
from copy import copy
from enum import IntEnum
from itertools import groupby, pairwise
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from models.context import HISTORY_S, PEAK_HISTORY_S
from schemas.columns import Ints, Mask, Singles, ranges, run_starts
from streams.series.keys import groups, keys, series_of, sorting, time_of, union
from streams.series.windows import Windows, WindowStatus

PAGE_WINDOWS = 12
COVERAGE_STEPS = 240
PEAK_HOURS = PEAK_HISTORY_S // 3600
# An hour's peak is known once this share of its windows was observed.
KNOWN_SHARE = 0.75
# Once a mesh's pages take more than this, the oldest are packed into a third of their size.
EXACT_BYTES = 256 << 20
BLOCK_CELLS = 65_536

# Where only a total is known, rx holds it and tx is NaN.
CELL = np.dtype(
    [("rx", "<f4"), ("tx", "<f4"), ("status", "u1"), ("lookahead", "u1"), ("coverage", "u1"), ("basis", "u1")]
)
Cells = NDArray[np.void]
# A packed cell has the status in its two low bits, and then rx and tx as places in this table, each of which
# is 0.11% above the one before.
PACKED = np.dtype("<u4")
LEVELS = np.concatenate([[0], np.geomspace(0.1, 1e15, 2**15 - 2), [np.nan]]).astype(np.float32)


class Basis(IntEnum):
    """Where a cell came from. It may replace one that comes no later in this list."""

    UNKNOWN = 0
    """It is empty, or has been packed."""
    SUMMED = 1
    """From the router's ports."""
    SAMPLED = 2
    """From the series' own samples."""
    FINAL = 3
    """From samples that are gone, so that nothing may replace it."""


def history_windows(window_s: int) -> int:
    """Short windows get no more of them than the usual ones, but always enough to correct late samples."""
    return max(HISTORY_S // max(window_s, 300), 3 * 3600 // window_s)


def to_cells(windows: Windows) -> Cells:
    cells = np.empty(len(windows), CELL)
    cells["rx"] = np.where(np.isnan(windows.tx_bps), windows.total_bps, windows.rx_bps)
    cells["tx"] = np.where(np.isnan(windows.tx_bps), np.nan, windows.tx_bps)
    cells["status"], cells["lookahead"] = windows.status, np.minimum(windows.lookahead, 254)
    cells["coverage"], cells["basis"] = np.ceil(windows.coverage * COVERAGE_STEPS - 1e-9), Basis.SAMPLED
    return cells


def to_windows(key: Ints, cells: Cells) -> Windows:
    total, rx, tx = features(cells["rx"].astype(np.float64), cells["tx"].astype(np.float64))
    coverage, lookahead = cells["coverage"] / COVERAGE_STEPS, cells["lookahead"].astype(np.int64)
    return Windows(key, total, tx, rx, coverage, cells["status"].copy(), lookahead)


def features(rx: NDArray[Any], tx: NDArray[Any]) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    """The total, rx and tx that cells' two fields stand for."""
    return rx + np.fmax(tx, 0), rx + tx * 0, tx


def pack(cells: Cells) -> NDArray[np.uint32]:
    top = len(LEVELS) - 2
    rates = np.stack([cells["rx"], cells["tx"]]).clip(1e-9)
    rates = np.log(rates / LEVELS[1]) / np.log(LEVELS[top] / LEVELS[1])
    rx, tx = np.nan_to_num(np.rint(rates * (top - 1) + 1).clip(0, top), nan=top + 1).astype(PACKED)
    packed: NDArray[np.uint32] = rx << 17 | tx << 2 | cells["status"]
    return packed


def fields(cells: NDArray[Any]) -> tuple[Singles, Singles, NDArray[np.uint8], NDArray[np.uint8]]:
    """Copies of the rx, tx, status and lookahead in cells, whether those are packed or not."""
    if cells.dtype != PACKED:
        return cells["rx"].copy(), cells["tx"].copy(), cells["status"].copy(), cells["lookahead"].copy()
    rx, tx = LEVELS.take(cells >> 17, mode="wrap"), LEVELS.take(cells >> 2 & 0x7FFF, mode="wrap")
    return rx, tx, cells.astype(np.uint8) & np.uint8(3), np.zeros(1, np.uint8)


def unpack(stored: NDArray[Any]) -> NDArray[Any]:
    if stored.dtype != PACKED:
        return stored
    cells = np.zeros(stored.shape, CELL)
    cells["rx"], cells["tx"], cells["status"], _ = fields(stored)
    cells["coverage"][cells["status"] == WindowStatus.OBSERVED] = COVERAGE_STEPS
    return cells


def raw(cells: NDArray[Any]) -> Cells:
    """As plain bytes, cells move several times quicker than field by field, and NaN equals NaN."""
    return cells.view(f"V{cells.itemsize}")


def hourly_peaks(values: Singles, observed: Mask, counts: Ints) -> Singles:
    """From windows [window, series, feature] to the peaks of hours that have so many of them in turn."""
    peaks = np.full((len(counts), *values.shape[1:]), np.nan, np.float32, order="F")
    measured, starts = np.zeros(peaks.shape[:2], np.int16, order="F"), np.cumsum(counts) - counts
    # numpy is slow to reduce short runs, so this takes every hour's first window, then its second, and so on.
    is_even = (counts == counts[:1]).all()
    for offset in range(counts.max(initial=0)):
        at = slice(offset, None, counts[0]) if is_even else np.minimum(starts + offset, starts + counts - 1)
        np.fmax(peaks, values[at], out=peaks)
        measured += observed[at] if is_even else observed[at] & (offset < counts[:, None])
    peaks[measured < np.maximum(KNOWN_SHARE * counts, 1)[:, None]] = np.nan
    return peaks


class Page(NamedTuple):
    """Twelve steps of the series that have any of them, so that one long history costs one series' memory."""

    series: Ints | None
    """Sorted. None stands for every number in turn."""
    cells: NDArray[Any]
    """[series, step], and a last row that stays empty, for the series that the page lacks."""

    def rows(self, series: Ints) -> Ints:
        spare = len(self.cells) - 1
        if self.series is None:
            return np.minimum(series, spare)
        rows = np.searchsorted(self.series, series)
        return np.where(self.series.take(rows, mode="clip") == series, rows, spare)

    def members(self) -> Ints:
        return np.arange(len(self.cells) - 1) if self.series is None else self.series

    def widened(self, series: Ints, width: int) -> Page:
        """A page with room for more series, of `width` in all. One that holds many gets room to grow."""
        wanted = union(self.members(), series)
        is_dense = 3 * len(wanted) > wanted[-1]
        size = max(wanted[-1] + 1, min(width, 2 * len(wanted))) if is_dense else len(wanted)
        page = Page(None if is_dense else wanted, np.zeros((size + 1, PAGE_WINDOWS), self.cells.dtype))
        raw(page.cells)[page.rows(self.members())] = raw(self.cells)[:-1]
        return page


NO_PAGE = Page(None, np.zeros((1, PAGE_WINDOWS), PACKED))


def by_page(pages: Ints) -> tuple[Ints, list[tuple[int, slice]]]:
    """An order that groups these numbers of pages, and each page with its stretch of that order."""
    order = sorting(pages)
    starts = run_starts(pages := pages[order])
    stretches = map(slice, starts.tolist(), [*starts[1:].tolist(), len(pages)], strict=False)
    return order, list(zip(pages[starts].tolist(), stretches, strict=True))


def page_runs(steps: Ints) -> Iterator[slice]:
    """Cut steps into runs that go up or down by one within a page."""
    change = np.diff(steps)
    goes_on = (np.abs(change) == 1) & (np.diff(steps // PAGE_WINDOWS) == 0)
    goes_on[1:] &= change[1:] != -change[:-1]
    starts = np.flatnonzero(np.append(len(steps) > 0, ~goes_on)).tolist()
    return (slice(*ends) for ends in pairwise([*starts, len(steps)]))


class Pages(dict[int, Page]):
    """A cell for each series and step. A page that a save or a round shares is copied on writing."""

    def __init__(self, dtype: np.dtype[Any] = CELL) -> None:
        self.dtype = dtype
        self.written: set[int] = set()

    def cells(self, key: Ints) -> NDArray[Any]:
        order, stretches = by_page(time_of(key) // PAGE_WINDOWS)
        series, slot = series_of(key := key[order]), time_of(key) % PAGE_WINDOWS
        found, cells = raw(np.zeros(len(key), self.dtype)), np.empty(len(key), self.dtype)
        for number, at in stretches:
            if page := self.get(number):
                found[at] = raw(unpack(page.cells.take(page.rows(series[at]) * PAGE_WINDOWS + slot[at])))
        raw(cells)[order] = found
        return cells

    def rows(self, key: Ints) -> Cells:
        """For keys of whole pages, [key, step]."""
        order, stretches = by_page(time_of(key))
        cells = np.zeros((len(key), PAGE_WINDOWS), CELL)
        series, target = series_of(key[order]), cells.view(f"V{CELL.itemsize * PAGE_WINDOWS}")
        for number, at in stretches:
            if page := self.get(number):
                target[order[at]] = unpack(page.cells.take(page.rows(series[at]), axis=0)).view(target.dtype)
        return cells

    def write(self, key: Ints, cells: NDArray[Any], width: int = 0) -> None:
        """`width` is how many series there are, for which a page may make room at once."""
        order, stretches = by_page(time_of(key) // PAGE_WINDOWS)
        key, cells = key[order], raw(cells).take(order)
        series, slot = series_of(key), time_of(key) % PAGE_WINDOWS
        for number, at in stretches:
            page = self.get(number) or Page(None, np.zeros((1, PAGE_WINDOWS), self.dtype))
            page, rows = Page(page.series, unpack(page.cells)), page.rows(series[at])
            if rows.max() == len(page.cells) - 1:
                page = page.widened(series[at], width)
                rows = page.rows(series[at])
            elif not page.cells.flags.writeable:
                page = Page(page.series, raw(page.cells).copy().view(self.dtype))
            raw(page.cells).put(rows * PAGE_WINDOWS + slot[at], cells[at])
            self[number] = page
            self.written.add(number)

    def read(self, steps: Ints, lags: Ints, series: Ints) -> tuple[Singles, Mask]:
        """Values [step, series, feature] and which were observed, less what drew on `lags` later windows.

        In memory each series' steps lie together, which is how the flows and the model go through them.
        """
        values = np.empty((3, len(series), len(steps)), np.float32)
        observed, limit = np.empty(values.shape[1:], bool), lags.clip(0, 255).astype(np.uint8)
        for at, cells in self.blocks(steps, series):
            rx, tx, status, lookahead = fields(cells)
            status *= lookahead < limit[at]
            observed[:, at] = is_observed = status == WindowStatus.OBSERVED.value
            if not is_observed.all():
                is_gap = ~is_observed & (status != WindowStatus.INTERPOLATED.value)
                rx[is_gap] = tx[is_gap] = np.nan
            values[0, :, at], values[1, :, at], values[2, :, at] = features(rx, tx)
        return values.T, observed.T

    def blocks(self, steps: Ints, series: Ints) -> Iterator[tuple[slice, NDArray[Any]]]:
        """Stretches of the steps, with their cells [series, step] as stored, and few enough for the cache."""
        numbers, slots = np.divmod(steps, PAGE_WINDOWS)
        runs = [(self.get(int(numbers[at.start]), NO_PAGE), at) for at in page_runs(steps)]
        width = max(BLOCK_CELLS // max(len(series), 1), 4 * PAGE_WINDOWS)
        for (dtype, _), group in groupby(runs, lambda run: (run[0].cells.dtype, run[1].start // width)):
            alike, rows, size = list(group), series, -1
            first, end = alike[0][1].start, alike[-1][1].stop
            cells = raw(np.zeros((len(series), end - first), dtype))
            for page, at in (run for run in alike if run[0] is not NO_PAGE):
                if page.series is not None or len(page.cells) != size:
                    rows, size = page.rows(series), len(page.cells) if page.series is None else -1
                start, last = slots[at.start], slots[at.stop - 1]
                chosen = raw(page.cells).take(rows, axis=0)[:, start :: 1 if last >= start else -1]
                cells[:, at.start - first : at.stop - first] = chosen[:, : at.stop - at.start]
            yield slice(first, end), cells.view(dtype)

    def drop(self, numbers: list[int]) -> None:
        for number in numbers:
            del self[number]

    def pack(self, spared: int) -> None:
        """Pack the oldest pages of a large mesh, but never the newest `spared`."""
        exact = sorted((number for number, page in self.items() if page.cells.dtype == CELL), reverse=True)
        sizes = np.cumsum([self[number].cells.nbytes for number in exact])
        for number in exact[max(spared, int(np.searchsorted(sizes, EXACT_BYTES))) :]:
            self[number] = self[number]._replace(cells=pack(self[number].cells))


class History:
    def __init__(self, window_s: int) -> None:
        self.window_s, self.kept = window_s, history_windows(window_s)
        self.windows = Pages()
        self.hours = Pages()
        """The peaks of the hours whose windows have been dropped."""
        self.written_at_ms: dict[int, int] = {}
        self.dropped_before = 0
        """No window from this number on has ever been dropped."""
        self.spared = 4 * 3600 // window_s // PAGE_WINDOWS + 1
        """How many pages late samples may still change. They are never packed."""

    def frozen(self) -> Self:
        """A history that shares these pages, and sees no later change."""
        other = copy(self)
        other.windows, other.hours = Pages(), Pages()
        for mine, theirs in ((self.windows, other.windows), (self.hours, other.hours)):
            theirs.update(mine)
            for page in mine.values():
                page.cells.flags.writeable = False
        return other

    def cells(self, numbers: Ints, series: Ints) -> Cells:
        """Return [window, series]."""
        return self.windows.cells(keys(series, numbers[:, None]).ravel()).reshape(len(numbers), len(series))

    def read(self, origin: int, lags: Ints, series: Ints) -> tuple[Singles, Mask]:
        """What a forecast from window number `origin` may know; see `models.context.Context`.

        Windows further back than `kept` are never given, even if they are still held.
        """
        return self.windows.read(np.where(lags <= self.kept, origin - lags, 0), lags, series)

    def peaks(self, origin: int, lags: Ints, series: Ints) -> tuple[Singles, Mask]:
        """The same of each hour's busiest total, from hour number `origin`."""
        hours = np.where((lags > 0) & (lags <= PEAK_HOURS), origin - lags, 0)
        values = np.full((len(lags), len(series), 3), np.nan, np.float32, order="F")
        values[..., 0] = self.busiest(hours, series, origin * 3600 // self.window_s)
        return values, ~np.isnan(values[..., 0])

    def busiest(self, hours: Ints, series: Ints, origin: int) -> Singles:
        peaks = self.hours.read(hours, np.ones_like(hours), series)[0][..., 0]
        # A window belongs to the hour in which it starts.
        first, end = (-(-edge * 3600 // self.window_s) for edge in (hours, hours + 1))
        pages = zip((first // PAGE_WINDOWS).tolist(), ((end - 1) // PAGE_WINDOWS).tolist(), strict=True)
        held = np.array([not self.windows.keys().isdisjoint(ends) for ends in pages], bool)
        for some in groups((end - first)[held] * len(series) + 1, 1 << 19):
            at = np.flatnonzero(held)[some]
            numbers = ranges(first[at], (end - first)[at])
            values, observed = self.windows.read(numbers, origin - numbers, series)
            peaks[at] = np.fmax(peaks[at], hourly_peaks(values[..., :1], observed, (end - first)[at])[..., 0])
        return peaks

    def pack(self, now_ms: int) -> None:
        self.written_at_ms |= dict.fromkeys(self.windows.written, now_ms)
        if self.windows.written:
            self.windows.pack(self.spared)
        self.windows.written = set()

    def retire(self, origin: int, written_by_ms: int) -> None:
        """Keep only the peaks of the windows that `read` no longer gives, once imports have left them be."""
        oldest_hour = origin * self.window_s // 3600 - PEAK_HOURS
        for number in sorted(each for each in self.windows if each < (origin - self.kept) // PAGE_WINDOWS):
            if self.written_at_ms.get(number, 0) > written_by_ms:
                continue
            first, last = (np.array([0, PAGE_WINDOWS - 1]) + number * PAGE_WINDOWS) * self.window_s // 3600
            if last >= oldest_hour:
                hours = np.arange(max(int(first), oldest_hour), last + 1)
                self.keep_peaks(hours, self.windows[number], origin)
            self.windows.drop([number])
            self.written_at_ms.pop(number, 0)
            self.dropped_before = max(self.dropped_before, (number + 1) * PAGE_WINDOWS)
        self.hours.drop([number for number in self.hours if (number + 1) * PAGE_WINDOWS <= oldest_hour])

    def keep_peaks(self, hours: Ints, page: Page, origin: int) -> None:
        peaks = self.busiest(hours, series := page.members(), origin)
        cells = np.zeros(np.count_nonzero(known := ~np.isnan(peaks)), CELL)
        cells["rx"], cells["tx"], cells["status"] = peaks[known], np.nan, WindowStatus.OBSERVED
        self.hours.write(keys(series, hours[:, None])[known], cells)
        self.hours.pack(spared=1)

    def span(self) -> tuple[int, int] | None:
        """The number of the oldest window, and of the one after the newest."""
        numbers = [
            number * PAGE_WINDOWS + np.flatnonzero(fields(self.windows[number].cells)[2].any(axis=0))
            for number in sorted(self.windows)
        ]
        held = np.concatenate([*numbers, np.empty(0, np.int64)])
        return (int(held[0]), int(held[-1]) + 1) if len(held) else None
