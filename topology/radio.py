"""What a radio link can carry. Every function takes numbers or numpy arrays alike."""

import numpy as np
from numpy.typing import NDArray

type Number = float | NDArray[np.float64]

DEFAULT_NOISE_DBM = -95.0
"""At the default width."""
DEFAULT_BANDWIDTH_MHZ = 20.0
DEFAULT_FREQUENCY_MHZ = 2437.0
DEFAULT_TX_POWER_DBM = 20.0
DEFAULT_GAIN_DBI = 0.0
MAX_SPAN_M = 300_000.0

LIGHT_M_PER_S = 299_792_458.0
EARTH_RADIUS_M = 6_371_008.8
# Wi-Fi's framing, acknowledgements and contention leave about this share of the radio's bit rate.
MAC_EFFICIENCY = 0.6
# Real modulations reach about half of Shannon's bound, and none goes past 1024-QAM at rate 5/6.
CODING_EFFICIENCY = 0.5
MAX_BITS_PER_HZ = 8.33
# The sturdiest modulation needs about this much signal above the noise.
LEAST_SNR_DB = 3.0


def distance_m(
    latitude_a: Number, longitude_a: Number, latitude_b: Number, longitude_b: Number
) -> NDArray[np.float64]:
    """The great-circle distance between positions given in degrees."""
    north = np.sin(np.radians(latitude_b - latitude_a) / 2) ** 2
    east = np.sin(np.radians(longitude_b - longitude_a) / 2) ** 2
    chord = north + np.cos(np.radians(latitude_a)) * np.cos(np.radians(latitude_b)) * east
    half_angle = np.arcsin(np.minimum(chord, 1.0) ** 0.5)
    return np.asarray(2 * EARTH_RADIUS_M * half_angle)


def friis_signal_dbm(
    power_dbm: Number, gains_dbi: Number, span_m: Number, frequency_mhz: Number
) -> NDArray[np.float64]:
    """The free-space signal at the receiver; `gains_dbi` is the sum of both antennas' gains."""
    wavelength_m = LIGHT_M_PER_S / (frequency_mhz * 1e6)
    # Friis holds in the far field only: closer than a metre it would promise more than was sent.
    wavelengths = np.maximum(span_m, 1.0) / wavelength_m
    loss_db = 20 * np.log10(4 * np.pi * wavelengths)
    return np.asarray(power_dbm + gains_dbi - loss_db)


def noise_floor_dbm(bandwidth_mhz: Number) -> NDArray[np.float64]:
    """A usual receiver's own noise, whose power is in proportion to the channel's width."""
    wider_db = 10 * np.log10(bandwidth_mhz / DEFAULT_BANDWIDTH_MHZ)
    return np.asarray(DEFAULT_NOISE_DBM + wider_db)


def shannon_bps(bandwidth_mhz: Number, signal_dbm: Number, noise_dbm: Number) -> NDArray[np.float64]:
    """B log2(1 + S/N)."""
    snr = 10 ** ((signal_dbm - noise_dbm) / 10)
    return np.asarray(bandwidth_mhz * 1e6 * np.log1p(snr) / np.log(2))


def usable_bps(bound_bps: Number, bandwidth_mhz: Number) -> NDArray[np.float64]:
    """The throughput to expect from a radio whose Shannon bound is `bound_bps`."""
    rate = np.minimum(bound_bps * CODING_EFFICIENCY, bandwidth_mhz * 1e6 * MAX_BITS_PER_HZ)
    return np.asarray(rate * MAC_EFFICIENCY)
