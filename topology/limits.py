"""What a link's load is measured against: its own capacity, and the time of any radio that it shares."""

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from schemas.columns import Ints, Mask, Names, Singles
from topology.links import SOURCES, Links

NO_RADIO = -1
EVERY_LINK = slice(None)
# Where the directions cannot be told apart, the fuller one is taken to have this share.
USUAL_FULLER_SHARE = 0.75


class Limits:
    """radio:   [2, link], the radio that it shares with other links at each end, or NO_RADIO
    airtime: [radio, link], the share of a radio's time that one bit/s on a link takes
    """

    def __init__(self, links: Links, interface: Names) -> None:
        """`interface` [2, link] names the port at each end."""
        self.links = links
        # An operator who configures a capacity has allowed for the sharing already.
        may_share = links.is_radio & ~links.duplex & (links.capacity_source != SOURCES.index("configured"))
        end, link = np.nonzero(may_share & (interface != ""))
        names = pa.array(interface[end, link], pa.string()).dictionary_encode()
        port = links.ends[end, link] * len(names.dictionary) + names.indices.to_numpy()
        _, which, users = np.unique(port, return_inverse=True, return_counts=True)
        end, link, port = (each[users[which] > 1] for each in (end, link, port))
        radios, radio = np.unique(port, return_inverse=True)
        self.radio: Ints = np.full(links.ends.shape, NO_RADIO)
        self.radio[end, link] = radio
        share = (1 / links.capacity_bps[link]).astype(np.float32)
        self.airtime = csr_array((share, (radio, link)), (len(radios), len(links)))

    def own(
        self,
        loads: Singles,
        fuller_share: Singles | float = USUAL_FULLER_SHARE,
        rows: Ints | slice = EVERY_LINK,
    ) -> Singles:
        """Each link's own utilisation [link, ...], from loads [link, (total, forward, reverse), ...]."""
        links, total = self.links, loads[:, 0]
        spread = (rows, *[None] * (total.ndim - 1))
        directed_bps = links.directed_bps.astype(np.float32)
        fuller = np.maximum(loads[:, 1] / directed_bps[0][spread], loads[:, 2] / directed_bps[1][spread])
        fuller = np.where(np.isnan(fuller), total * fuller_share / directed_bps.max(axis=0)[spread], fuller)
        return np.where(links.duplex[spread], fuller, total / links.capacity_bps.astype(np.float32)[spread])

    def tightest(self, own: Singles, radios: Singles, rows: Ints | slice = EVERY_LINK) -> Singles:
        """The greatest of each link's `own` utilisation [link, ...] and its `radios`' [radio, ...]."""
        padded = np.concatenate([radios, np.zeros((1, *own.shape[1:]), np.float32)])
        fuller_radio = np.fmax.reduce(padded[self.radio[:, rows]], initial=0)
        tightest: Singles = np.maximum(own, fuller_radio)
        return tightest

    def utilisation(self, loads: Singles, rows: Ints | slice = EVERY_LINK) -> Singles:
        """[link, time], from loads [link, (total, forward, reverse), time] that are known, not forecast.

        With `rows`, only those links are given, and the others count as idle.
        """
        radios = self.airtime[:, rows] @ np.nan_to_num(loads[:, 0])
        return self.tightest(self.own(loads, rows=rows), radios, rows)

    def with_sharers(self, rows: Ints) -> Ints:
        """These links, and those that share a radio with one of them."""
        is_shared = np.isin(self.radio, self.radio[:, rows]) & (self.radio != NO_RADIO)
        return np.union1d(rows, np.flatnonzero(is_shared.any(axis=0)))

    def rests_on_a_guess(self, is_busy: Mask) -> Mask:
        """[link]: its own capacity is a guess, or so is that of a busy link on one of its radios."""
        guessed = self.airtime @ (self.links.is_guess & is_busy).astype(np.float32) > 0
        found: Mask = self.links.is_guess | np.append(guessed, False)[self.radio].any(axis=0)
        return found
