"""Every router's past windows, in pages of twelve windows."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from models.context import HISTORY_S
from schemas.columns import Ints, Mask, run_starts
from streams.series.windows import Status, Windows

PAGE_WINDOWS = 12
COVERAGE_STEPS = 240
# Ten bytes a window. Where only a total is known, rx holds it and tx is NaN. `state` has the status in
# its two low bits and the lookahead above them.
CELL = np.dtype([("rx", "<f4"), ("tx", "<f4"), ("state", "u1"), ("coverage", "u1")])
Cells = NDArray[np.void]
Rates = NDArray[np.float32]
NO_PAGE = np.zeros((PAGE_WINDOWS, 0), CELL)


def history_windows(window_s: int) -> int:
    """Short windows get no more of them than the usual ones, but always enough to correct late samples."""
    return max(HISTORY_S // max(window_s, 300), 3 * 3600 // window_s)


def to_cells(windows: Windows) -> Cells:
    cells = np.empty(len(windows), CELL)
    cells["rx"] = np.where(np.isnan(windows.tx_bps), windows.total_bps, windows.rx_bps)
    cells["tx"] = np.where(np.isnan(windows.tx_bps), np.nan, windows.tx_bps)
    cells["state"] = np.minimum(windows.lookahead, 63) << 2 | windows.status
    cells["coverage"] = np.ceil(windows.coverage * COVERAGE_STEPS - 1e-9)
    return cells


def features(rx: Rates, tx: Rates) -> tuple[Rates, Rates, Rates]:
    """The total, rx and tx that cells' two fields stand for."""
    total_only = np.isnan(tx)
    return np.where(total_only, rx, rx + tx), np.where(total_only, tx, rx), tx


def by_page(numbers: Ints) -> Iterator[tuple[int, Ints]]:
    """Each page's number, with the indices of the windows that are on it."""
    pages = numbers // PAGE_WINDOWS
    order = np.argsort(pages, kind="stable")
    starts = run_starts(pages[order])
    return zip(pages[order[starts]].tolist(), np.split(order, starts[1:]), strict=False)


class History:
    def __init__(self) -> None:
        self.pages: dict[int, Cells] = {}
        """[window, router]; a page is only as wide as the routers that it has seen."""
        self.unsaved: set[int] = set()

    def page(self, number: int, width: int) -> Cells:
        """The page, or a copy of it if it must be wider."""
        held = self.pages.get(number, NO_PAGE)
        if held.shape[1] >= width:
            return held
        wider = np.zeros((PAGE_WINDOWS, width), CELL)
        wider.view("V10")[:, : held.shape[1]] = held.view("V10")
        return wider

    def write(self, windows: Windows, width: int, replace: Mask | None = None) -> Mask:
        """Store windows, and return which of them are news. Outside `replace`, only fill empty cells."""
        cells, router, number = to_cells(windows), windows.owner, windows.number
        changed = np.zeros(len(windows), bool)
        for page_number, rows in by_page(number):
            page, at = self.page(page_number, width), (number[rows] % PAGE_WINDOWS, router[rows])
            held = page[at]
            # As bytes, NaN equals NaN.
            differs = held.view("V10") != cells[rows].view("V10")
            if replace is not None:
                differs &= replace[rows] | (held["state"] == Status.EMPTY)
            if differs.any():
                # A saved page shares its memory with the table, and is read-only.
                page = self.pages[page_number] = page if page.flags.writeable else page.copy()
                page[at[0][differs], at[1][differs]] = cells[rows[differs]]
                changed[rows] = differs
                self.unsaved.add(page_number)
        return changed

    def cells(self, numbers: Ints, routers: Ints) -> Cells:
        """Return [window, router]."""
        cells = np.zeros((len(numbers), len(routers)), CELL)
        width = int(routers.max(initial=-1)) + 1
        # Moving cells as plain bytes is several times quicker than moving them field by field.
        target = cells.view("V10")
        for page_number, rows in by_page(numbers):
            if page_number in self.pages:
                page = self.page(page_number, width).view("V10")
                target[rows] = page.take(routers, axis=1)[numbers[rows] % PAGE_WINDOWS]
        return cells

    def read(self, origin: int, lags: Ints, routers: Ints) -> tuple[NDArray[np.float32], Mask]:
        """What a forecast from window number `origin` may know; see `models.context.Context`."""
        cells = self.cells(origin - lags, routers)
        state = np.ascontiguousarray(cells["state"])
        status = state & 3
        usable = (status != Status.EMPTY) & (status != Status.PARTIAL)
        usable &= (state >> 2) < lags.clip(0, 255).astype(np.uint8)[:, None]
        rx, tx = (np.where(usable, cells[name], np.float32(np.nan)) for name in ("rx", "tx"))
        return np.stack(features(rx, tx), axis=-1), usable & (status == Status.OBSERVED)

    def drop_before(self, number: int) -> None:
        for page_number in [page for page in self.pages if (page + 1) * PAGE_WINDOWS <= number]:
            del self.pages[page_number]
            self.unsaved.add(page_number)
