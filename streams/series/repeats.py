"""Finds ports whose bytes repeat those of others, such as a built-in switch's uplink or a bundle.

A port is a repeat if it follows the sum of some others through their ups and downs, in both directions.
Steady rates that happen to add up are no evidence, and nor is a port that sends what another receives.
The other way round, a port that only sounds virtual counts if its bytes do not show on the physical ones.

Each page of the history is judged together with the page before it. A page that shows no repeat takes the
verdict of the one before or after, so a verdict reaches the first windows, and lapses when wiring changes.
"""

import numpy as np

from schemas.columns import Ints, Mask, Singles
from streams.series.history import PAGE_WINDOWS, Pages
from streams.series.index import SeriesIndex
from streams.series.interfaces import Hardware, Tier
from streams.series.keys import (
    NO_KEYS,
    TIME_MASK,
    coarser,
    groups,
    keys,
    series_of,
    union,
)
from streams.series.windows import WindowStatus

# Tags and headers make a carrier's bytes differ from its cargo's by up to this share.
OVERHEAD = 0.08
# The sum may miss this share of a port's ups and downs, which must be at least this share of its rate.
UNEXPLAINED, VARIATION = 0.25, 0.002
LEVEL = 0.05
FEWEST_WINDOWS = 3
MOST_PORTS = 64
STANDARD_ERRORS = 2.5
LEFT_OUT = len(Tier)


def tiers_of(index: SeriesIndex, repeats: Pages, port: Ints, router: Ints) -> Ints:
    """Each port's tier in a window, or LEFT_OUT. `port` and `router` are keys of the same windows."""
    tiers: Ints = index["tier"][series_of(port)]
    if repeats:
        overruled = np.flatnonzero(is_overruled(repeats, port, router))
        is_doubtful = index["is_doubtful"][series_of(port[overruled])] > 0
        tiers[overruled] = np.where(is_doubtful, Tier.PHYSICAL, LEFT_OUT)
    return tiers


def is_overruled(repeats: Pages, port: Ints, router: Ints) -> Mask:
    """A router's own cell marks a page in which the bytes overrule the tier of any of its ports."""
    found, undecided = np.zeros(len(port), bool), np.ones(len(port), bool)
    for shift in (0, -1, 1):
        decides = undecided & repeats.cells(coarser(router, PAGE_WINDOWS) + shift)
        found[decides] = repeats.cells(coarser(port[decides], PAGE_WINDOWS) + shift)
        undecided &= ~decides
    return found


def review(pages: Ints, index: SeriesIndex, windows: Pages, repeats: Pages) -> Ints:
    """Judge routers' pages, given by their keys, and return those whose verdict has changed."""
    ports, of = index.ports_of(series_of(pages))
    tier = index["tier"][ports]
    is_suspect = ((tier == Tier.PHYSICAL) | (tier == Tier.VIRTUAL)) & (index["is_share"][ports] == 0)
    ports, of = ports[is_suspect], of[is_suspect]
    sizes, changed = np.bincount(of, minlength=len(pages)), [NO_KEYS]
    for size in np.unique(sizes[sizes > 1]).tolist():
        alike, members = pages[sizes == size], ports[sizes[of] == size].reshape(-1, size)
        for some in groups(np.full(len(alike), size), 16_384):
            port, page = members[some], alike[some, None] & TIME_MASK
            found = judge(port, page, index, windows)
            key = np.column_stack([alike[some], keys(port, page)])
            verdict = np.column_stack([found.any(axis=1), found])
            differs = repeats.cells(key.ravel()).reshape(key.shape) != verdict
            repeats.write(key[differs], verdict[differs])
            changed.append(alike[some][differs.any(axis=1)])
    return union(*changed)


def judge(port: Ints, page: Ints, index: SeriesIndex, windows: Pages) -> Mask:
    """For [router, port], which ports to leave out, and which doubtful ones to count."""
    rows = keys(port, page)[..., None] + np.array([-1, 0])
    cells = windows.rows(rows.ravel()).reshape(*port.shape, 2 * PAGE_WINDOWS)
    status = np.ascontiguousarray(cells["status"])
    # A window is evidence only if each port that reports at all was measured in it.
    is_usable = ((status == WindowStatus.OBSERVED) | ~status.any(axis=2, keepdims=True)).all(axis=1)
    is_usable &= status.any(axis=1)
    rates = np.stack([cells["rx"], cells["tx"]], axis=2) * is_usable[:, None, None]
    sums = (rates.reshape(-1, rates.shape[3]) @ np.ones(rates.shape[3], np.float32)).reshape(*port.shape, 2)
    # Where only a total is known, what a router passes on looks just like a repeat.
    if (total_only := np.isnan(sums[..., 1])).any():
        rates[total_only] = sums[total_only] = 0
    found = np.zeros(port.shape, bool)
    chosen: tuple[Ints | slice, Ints | slice] = np.s_[:, :]
    if port.shape[1] > MOST_PORTS:
        busiest = np.argsort(-sums.sum(axis=2), axis=1, kind="stable")[:, :MOST_PORTS]
        chosen = np.arange(len(port))[:, None], np.sort(busiest, axis=1)
    port = port[chosen]
    rates, tier, is_real = rates[chosen], index["tier"][port], index["is_doubtful"][port] > 0
    if len(some := np.flatnonzero(is_real.any(axis=1))):
        is_real[some] &= is_uncarried(rates[some], is_usable[some], tier[some] == Tier.PHYSICAL)
    tier[is_real] = Tier.PHYSICAL
    is_repeat = left_out(rates, sums[chosen], is_usable, tier, port, index)
    # A port with a free name that the inventory passes over may be a VLAN on one that it names.
    is_kept, is_listed = (tier == Tier.PHYSICAL) & ~is_repeat, index["is_inventoried"][port] > 0
    is_free = is_kept & ~is_listed & (index["hardware"][port] == Hardware.UNKNOWN)
    router, part, whole = np.nonzero(is_free[..., None] & (is_kept & is_listed)[:, None])
    if len(router):
        is_part = is_carried(rates[router, part], rates[router, whole], is_usable[router])
        is_repeat[router[is_part], part[is_part]] = True
    found[chosen] = is_real ^ is_repeat
    return found


def is_carried(part: Singles, whole: Singles, usable: Mask) -> Mask:
    """For each pair of ports, whether the second gains all that the first does, in the same direction.

    Bytes that a port only passes on show in the opposite direction, so both directions are fitted.
    """
    causes = swings(np.stack([part, part[:, ::-1]], axis=1), usable).astype(float)
    effect = swings(whole[:, None], usable).astype(float)
    inverse = np.linalg.pinv(causes @ causes.swapaxes(1, 2) + np.eye(2))
    slopes = (effect @ causes.swapaxes(1, 2)) @ inverse
    count = usable.sum(axis=1)
    unexplained = ((effect - slopes @ causes) ** 2).sum(axis=(1, 2))
    error, slope = np.sqrt(unexplained * inverse[:, 0, 0] / count.clip(1)), slopes[:, 0, 0]
    follows = (abs(slope - 1) < 0.4) & (slope > STANDARD_ERRORS * error) & (slope > 2 * abs(slopes[:, 0, 1]))
    carried: Mask = follows & (count >= PAGE_WINDOWS) & (part <= (1 + OVERHEAD) * whole).all(axis=(1, 2))
    return carried


def is_uncarried(rates: Singles, usable: Mask, is_physical: Mask) -> Mask:
    """For [router, port], whether the physical ports are too quiet to carry it, or do not follow it."""
    carriers = (rates * is_physical[..., None, None]).sum(axis=1, keepdims=True)
    exceeds = (rates > (1 + 2 * OVERHEAD) * carriers).any(axis=2).sum(axis=2)
    count = usable.sum(axis=1, keepdims=True)
    # Whatever a port gains its carriers gain too, so the slope of their swings over its own is one or more.
    own, theirs = swings(rates, usable).astype(float), swings(carriers, usable).astype(float)
    size = (own**2).sum(axis=2) + 1
    slope = (own * theirs).sum(axis=2) / size
    unexplained = ((theirs - slope[..., None] * own) ** 2).sum(axis=2)
    error = np.sqrt(unexplained / size / count.clip(1))
    varies = size > VARIATION**2 * (rates**2).sum(axis=(2, 3)) + 1
    is_absent = varies & (count >= PAGE_WINDOWS) & (slope < 0.5) & (slope + STANDARD_ERRORS * error < 1)
    uncarried: Mask = is_absent | ((exceeds >= FEWEST_WINDOWS) & (exceeds > count / 2))
    return uncarried & is_physical.any(axis=1, keepdims=True)


def left_out(
    rates: Singles, sums: Singles, is_usable: Mask, tier: Ints, port: Ints, index: SeriesIndex
) -> Mask:
    """`rates` is [router, port, direction, window], and zero in the windows that are not usable."""
    found = np.zeros(port.shape, bool)
    # A part of a port's traffic fits under it, in each direction, and the parts together come to all of it.
    count, (rx, tx) = tier.shape[1], np.ascontiguousarray(np.moveaxis(sums, 2, 0))
    fits = (rx[:, None] <= (1 + OVERHEAD) * rx[..., None]) & (tx[:, None] <= (1 + OVERHEAD) * tx[..., None])
    fits &= (rx + tx > 0)[:, None] & ~np.eye(count, dtype=bool)
    is_covered = rx + tx > 0
    for each_way in (rx, tx):
        is_covered &= np.einsum("rwp,rp->rw", fits, each_way) >= (1 - OVERHEAD) * each_way
    router, whole = np.nonzero(is_covered & (tier == tier.min(axis=1, keepdims=True)))
    if not len(each := np.arange(len(router))):
        return found
    rates, usable, fits = rates[router], is_usable[router], fits[router, whole]
    kinds, is_listed = index["hardware"][port[router]], index["is_inventoried"][port[router]] > 0
    own, kind = rates[each, whole], kinds[each, whole][:, None]
    fits &= (rates > (1 + 2 * OVERHEAD) * own[:, None]).mean(axis=(2, 3)) <= 0.1

    # Of two copies only one may go, two plain devices are never copies, and no radio is part of a cable.
    rank = (kinds - len(Hardware) * is_listed) * count + np.arange(count)
    is_copy = (sums[router] >= (1 - OVERHEAD) * sums[router, whole][:, None]).all(axis=2)
    is_copy &= np.abs(rates - own[:, None]).sum(axis=(2, 3)) <= OVERHEAD * own.sum(axis=(1, 2))[:, None]
    is_switch = (kind == Hardware.ETHERNET) & (kinds == Hardware.SOCKET)
    are_devices = (kind < Hardware.UNKNOWN) & (kinds < Hardware.UNKNOWN) & ~is_switch
    is_level = tier[router] == tier[router, whole][:, None]
    fits &= ~(is_copy & is_level & (are_devices | (rank > rank[each, whole][:, None])))
    fits &= ~(are_devices & ((kind == Hardware.RADIO) != (kinds == Hardware.RADIO)))

    # The carrier of its equals is left out. A parent of virtual ports is kept, and all its parts go.
    parts = explain(own, rates, usable, fits & is_level)
    is_sum = parts.any(axis=1)
    # OpenWrt's names for a switch's uplink and sockets make up for traffic that is too steady to tell.
    sockets = (rates * is_switch[..., None, None]).sum(axis=1)
    is_sum |= adds_up(own, sockets)
    # The port that the inventory names is kept, so that its links can be measured by it.
    keeps_whole = is_sum & is_listed[each, whole] & parts.any(axis=1) & ~(parts & is_listed).any(axis=1)
    found[router, whole] = is_sum & ~keeps_whole
    parts *= keeps_whole[:, None]
    if len(mixed := np.flatnonzero(~is_sum & (fits & ~is_level).any(axis=1))):
        parts[mixed] = explain(own[mixed], rates[mixed], usable[mixed], fits[mixed])
    np.logical_or.at(found, router, parts & is_level)
    return found


def explain(own: Singles, rates: Singles, usable: Mask, fits: Mask) -> Mask:
    """For each port's `own` rates, which of the others that fit add up to it; none if there are no such."""
    each, moves, target = np.arange(len(own)), swings(rates, usable), swings(own[:, None], usable)[:, 0]
    # The level counts a little too, or a steady part would never be taken in.
    flat = np.concatenate([moves, LEVEL * rates.reshape(*fits.shape, -1)], axis=2)
    wanted = np.concatenate([target, LEVEL * own.reshape(len(own), -1)], axis=1)
    flat = flat.astype(np.float64) * fits[..., None]
    products, overlap = flat @ flat.swapaxes(1, 2), np.einsum("cpw,cw->cp", flat, wanted)
    sizes = np.einsum("cpp->cp", products)
    # Begin with the ports that least squares gives most of a weight of one. The ridge keeps it solvable.
    ridge = (1e-3 * sizes + 1)[:, None] * np.eye(fits.shape[1])
    parts = np.linalg.solve(products + ridge, overlap[..., None])[..., 0] > 0.5
    overlap -= np.einsum("cpq,cq->cp", products, parts)
    # Then take in, or put back, whichever port leaves the least unexplained, until none helps.
    for _ in range(2 * fits.shape[1]):
        sign = np.where(parts, -1, 1)
        gain = np.where(fits, 2 * sign * overlap - sizes, 0)
        best = gain.argmax(axis=1)
        if not len(case := np.flatnonzero(gain[each, best] > 0)):
            break
        overlap[case] -= sign[case, best[case], None] * products[case, best[case]]
        parts[case, best[case]] ^= True

    summed = np.einsum("cp,cpdw->cdw", parts, rates)
    left, mirrored = (
        (swings((own - x)[:, None], usable) ** 2).sum(axis=(1, 2)) for x in (summed, summed[:, ::-1])
    )
    swing = (target**2).sum(axis=1)
    follows = (left <= UNEXPLAINED**2 * swing) & (swing >= VARIATION**2 * (own**2).sum(axis=(1, 2)))
    is_mirror = (mirrored <= 2 * left) & adds_up(own, summed[:, ::-1])
    # Enough ports could be made to match a few windows of anything.
    is_proven = usable.sum(axis=1) >= np.minimum(parts.sum(axis=1) + FEWEST_WINDOWS - 1, PAGE_WINDOWS)
    explained: Mask = parts & (follows & adds_up(own, summed) & ~is_mirror & is_proven)[:, None]
    return explained


def swings(rates: Singles, usable: Mask) -> Singles:
    """[case, port, direction and window]: changes between windows, less the trend, which ports share."""
    is_step = (usable[:, 1:] & usable[:, :-1])[:, None, None]
    steps = np.diff(rates) * is_step
    trend = steps.sum(axis=3, keepdims=True) / np.maximum(
        is_step.sum(axis=3, keepdims=True, dtype=np.float32), 1
    )
    moves: Singles = (steps - trend) * is_step
    return moves.reshape(*rates.shape[:2], -1)


def adds_up(own: Singles, summed: Singles) -> Mask:
    close: Mask = np.abs(own - summed).sum(axis=(1, 2)) < OVERHEAD * own.sum(axis=(1, 2))
    return close
