"""Estimates what each direction of a link can carry, from the best evidence there is.

Evidence is measured, calculated or guessed, and a lower grade never overrules a higher: not within a
direction, not between the two directions, and not between media.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from schemas.columns import Floats, Ints, Mask
from topology import radio
from topology.links import SOURCES

MEASURED, CALCULATED, GUESSED = range(3)
GRADES = np.array(
    [{"friis": CALCULATED, "quality": GUESSED, "default": GUESSED}.get(s, MEASURED) for s in SOURCES]
)
# The source of each candidate in `estimate`. A driver's own throughput is reported as a PHY rate.
RANKED = np.array([SOURCES.index(source) for source in (SOURCES[0], "phy_rate", *SOURCES[1:])])
GOOD_QUALITY = 0.8
"""Radio figures allow for this much loss already. Below it, they fall with the quality."""
POOR_QUALITY = 0.5
"""A link that is worse has no free line of sight, whatever Friis's equation promises."""
LOWEST_QUALITY = 0.01
LOWEST_ESTIMATE_BPS = 1e3


class CapacityEvidence(NamedTuple):
    """What is known of some links, each on one medium. NaN stands for the unknown."""

    said: Mapping[str, Floats]
    """[2, link] for each number of channel and antenna records: what either end said of its direction."""
    has_channel: Mask
    """[2, link]: whether that end sent a channel record."""
    is_listed: Mask
    """Whether either end lists the other as its neighbour, which proves that packets get through."""
    quality: Floats
    is_radio: Mask
    nominal_bps: Floats
    """What the medium is taken to carry when nobody has measured it."""


class Estimate(NamedTuple):
    directed_bps: Floats
    """[2, link]"""
    source: Ints
    """Of the weaker direction, as an index into SOURCES."""
    shannon_bps: Floats
    distance_m: Floats


def first_known(*choices: Floats | float) -> Floats:
    known = np.asarray(choices[0])
    for choice in choices[1:]:
        known = np.where(np.isnan(known), choice, known)
    return known


def estimate(evidence: CapacityEvidence) -> Estimate:
    said, quality = evidence.said, evidence.quality
    by_signal, by_friis, shannon_bps, distance_m = radio_figures(evidence)
    delivered = np.fmin(np.maximum(quality, LOWEST_QUALITY) / GOOD_QUALITY, 1.0)
    phy_bps = said["phy_rate_bps"] * np.where(evidence.is_radio, radio.MAC_EFFICIENCY, 1.0)
    candidates = np.stack(
        np.broadcast_arrays(
            said["capacity_bps"],
            said["throughput_bps"],
            *(np.maximum(bps * delivered, LOWEST_ESTIMATE_BPS) for bps in (phy_bps, by_signal, by_friis)),
            evidence.nominal_bps * np.maximum(quality, LOWEST_QUALITY),
            evidence.nominal_bps,
        )
    )
    rank = np.isnan(candidates).argmin(axis=0)
    bps, source = np.take_along_axis(candidates, rank[None], 0)[0], RANKED[rank]
    is_outranked = GRADES[source] > GRADES[source[::-1]]
    bps, source = np.where(is_outranked, bps[::-1], bps), np.where(is_outranked, source[::-1], source)
    weaker = np.where(bps == bps.min(axis=0), source, len(SOURCES)).min(axis=0)
    return Estimate(bps, weaker, shannon_bps, distance_m)


def radio_figures(evidence: CapacityEvidence) -> tuple[Floats, Floats, Floats, Floats]:
    """Each direction's throughput by its signal and by Friis, and the link's Shannon bound and length."""
    said = evidence.said

    def shared(name: str, default: float) -> Floats:
        """Both ends are on one channel."""
        return first_known(said[name], said[name][::-1], default)

    def own(name: str, default: Floats | float) -> Floats:
        """An end that sent no channel record is taken to be like the end that did."""
        return first_known(said[name], np.where(evidence.has_channel, np.nan, said[name][::-1]), default)

    stated_m = np.fmax(*np.where(said["distance_m"] <= radio.MAX_SPAN_M, said["distance_m"], np.nan))
    (north_a, north_b), (east_a, east_b) = said["latitude"], said["longitude"]
    distance_m = first_known(stated_m, radio.distance_m(north_a, east_a, north_b, east_b))
    friis_dbm = radio.friis_signal_dbm(
        own("tx_power_dbm", radio.DEFAULT_TX_POWER_DBM),
        first_known(said["gain_dbi"], radio.DEFAULT_GAIN_DBI).sum(axis=0),
        np.where(distance_m <= radio.MAX_SPAN_M, distance_m, np.nan),
        shared("frequency_mhz", radio.DEFAULT_FREQUENCY_MHZ),
    )
    is_measured = ~np.isnan(said["signal_dbm"])
    signal_dbm = np.where(is_measured.any(axis=0), said["signal_dbm"], friis_dbm)
    signal_dbm[:, ~evidence.is_radio] = np.nan

    width_mhz = shared("bandwidth_mhz", radio.DEFAULT_BANDWIDTH_MHZ)
    floor_dbm = radio.noise_floor_dbm(width_mhz)
    noise_dbm = own("noise_dbm", floor_dbm)
    shannon_bps = radio.shannon_bps(width_mhz, signal_dbm, noise_dbm)
    # Drivers report noise that no receiver reaches, so the sensitivity never goes below a usual one.
    is_deaf = signal_dbm < np.maximum(noise_dbm, floor_dbm) + radio.LEAST_SNR_DB
    usable_bps = np.where(is_deaf, 0.0, radio.usable_bps(shannon_bps, width_mhz))

    # Friis's equation gives way to a measured quality unless both gains are known and the quality bears it
    # out. It is also wrong where it finds a working link dead, and idle where nothing says there is a radio.
    has_gain = ~np.isnan(said["gain_dbi"])
    holds = np.isnan(evidence.quality) | (has_gain.all(axis=0) & (evidence.quality >= POOR_QUALITY))
    holds &= ~(is_deaf.any(axis=0) & evidence.is_listed) & (evidence.has_channel | has_gain).any(axis=0)
    by_signal, by_friis = (np.where(used, usable_bps, np.nan) for used in (is_measured, holds & ~is_measured))
    return by_signal, by_friis, np.fmin(*shannon_bps), distance_m
