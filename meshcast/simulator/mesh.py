"""Where a simulated mesh's routers stand, what their radios reach and which way they route."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from topology import radio

DISTRICT_ROUTERS = 32
DISTRICT_SPAN_M = 1200.0
CENTRE_LATITUDE, CENTRE_LONGITUDE = 48.0, 11.0
LINK_CHANCES = (1.0, 0.8, 0.35)
"""How likely a router links to the nearest, second and third nearest router on its gateway's side."""
NO_HOP = -1

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]


@dataclass(frozen=True)
class RadioLinks:
    """One entry per two-way radio link. `pairs` is [2, link]: the outer router, then the inner one."""

    pairs: Indices
    distance_m: Floats
    frequency_mhz: Floats
    bandwidth_mhz: Floats
    signal_dbm: Floats
    noise_dbm: Floats
    capacity_bps: Floats


@dataclass(frozen=True)
class SimulatedMesh:
    """One entry per router. Each run of `DISTRICT_ROUTERS` is a district, whose first is its gateway.

    `uplinks` is [2, node]: the usual link towards the gateway, then the spare one, or `NO_HOP`. Both lead
    to a router of lower index, so no mix of them can loop.
    """

    node_ids: list[str]
    latitude: Floats
    longitude: Floats
    gain_dbi: Floats
    tx_power_dbm: Floats
    links: RadioLinks
    uplinks: Indices

    def far_end(self, link: Indices) -> Indices:
        """The inner router of each link, passing `NO_HOP` through."""
        ends: Indices = np.append(self.links.pairs[1], NO_HOP)[link]
        return ends

    @property
    def next_hop(self) -> Indices:
        return self.far_end(self.uplinks[0])

    @property
    def gateway(self) -> Indices:
        return np.arange(len(self.node_ids)) // DISTRICT_ROUTERS * DISTRICT_ROUTERS

    @property
    def roles(self) -> NDArray[np.str_]:
        relays = np.isin(np.arange(len(self.node_ids)), self.next_hop)
        return np.where(self.next_hop == NO_HOP, "gateway", np.where(relays, "relay", "access-point"))


def build_mesh(routers: int, seed: int = 0) -> SimulatedMesh:
    """A connected mesh, in time and memory linear in `routers`."""
    rng = np.random.default_rng([seed, 0])
    districts = -(-routers // DISTRICT_ROUTERS)
    columns = int(np.ceil(np.sqrt(districts)))
    place_m = _places(rng, districts, columns)
    pairs = np.concatenate([_local_pairs(rng, place_m), _backbone_pairs(districts, columns)], axis=1)
    pairs, place_m = pairs[:, pairs[0] < routers], place_m.ravel()[:routers]
    latitude = CENTRE_LATITUDE + np.degrees(place_m.imag / radio.EARTH_RADIUS_M)
    longitude = CENTRE_LONGITUDE + np.degrees(place_m.real / radio.EARTH_RADIUS_M) / np.cos(
        np.radians(latitude)
    )
    is_gateway = np.arange(routers) % DISTRICT_ROUTERS == 0
    gain_dbi = np.where(is_gateway, 16.0, rng.choice([5.0, 8.0, 11.0, 14.0], routers))
    power_dbm = rng.choice([17.0, 20.0, 23.0], routers)
    links = _radios(rng, pairs, np.abs(place_m[pairs[0]] - place_m[pairs[1]]), gain_dbi, power_dbm)
    node_ids = [f"router-{index:0{max(3, len(str(routers - 1)))}}" for index in range(routers)]
    return SimulatedMesh(
        node_ids, latitude, longitude, gain_dbi, power_dbm, links, _uplinks(links, is_gateway)
    )


def _places(rng: np.random.Generator, districts: int, columns: int) -> NDArray[np.complex128]:
    """East + i north, as [district, router], each district sorted outwards from its gateway."""
    shape = districts, DISTRICT_ROUTERS
    radius = np.sqrt((np.arange(DISTRICT_ROUTERS) + rng.random(shape)) / DISTRICT_ROUTERS) / 2
    radius[:, 0] = 0
    # Steps of the golden angle keep routers apart, as roofs do.
    angle = 2.4 * np.arange(DISTRICT_ROUTERS) + rng.normal(0, 0.35, shape) + rng.uniform(0, 7, (districts, 1))
    row, column = np.divmod(np.arange(districts)[:, None], columns)
    places: NDArray[np.complex128] = (np.exp(1j * angle) * radius + column + 1j * row) * DISTRICT_SPAN_M
    return places


def _local_pairs(rng: np.random.Generator, place_m: NDArray[np.complex128]) -> Indices:
    first = np.arange(len(place_m))[:, None] * DISTRICT_ROUTERS
    pairs = []
    for outer in range(1, DISTRICT_ROUTERS):
        nearest = np.abs(place_m[:, :outer] - place_m[:, outer, None]).argsort()[:, : len(LINK_CHANCES)]
        built = rng.random(nearest.shape) < LINK_CHANCES[:outer]
        pairs.append(np.stack(np.broadcast_arrays(first + outer, first + nearest))[:, built])
    return np.concatenate(pairs, axis=1)


def _backbone_pairs(districts: int, columns: int) -> Indices:
    """Each gateway links to the one west of it, or to the one south at the start of a row."""
    outer = np.arange(1, districts)
    return np.stack(
        [outer * DISTRICT_ROUTERS, (outer - np.where(outer % columns, 1, columns)) * DISTRICT_ROUTERS]
    )


def _radios(
    rng: np.random.Generator, pairs: Indices, distance_m: Floats, gain_dbi: Floats, power_dbm: Floats
) -> RadioLinks:
    count = len(distance_m)
    frequency_mhz = rng.choice([2437.0, 5180.0, 5500.0], count)
    bandwidth_mhz = np.where(frequency_mhz > 5000, rng.choice([20.0, 40.0], count), 20.0)
    noise_dbm = rng.normal(-92, 2, count).round()
    clear_dbm = radio.friis_signal_dbm(
        power_dbm[pairs].min(0), gain_dbi[pairs].sum(0), distance_m, frequency_mhz
    )
    # Walls and trees take their share, but nobody keeps a link that barely clears the noise.
    signal_dbm = np.maximum(clear_dbm - rng.gamma(4, 3, count), noise_dbm + 8).round()
    capacity_bps = radio.usable_bps(radio.shannon_bps(bandwidth_mhz, signal_dbm, noise_dbm), bandwidth_mhz)
    return RadioLinks(pairs, distance_m, frequency_mhz, bandwidth_mhz, signal_dbm, noise_dbm, capacity_bps)


def _uplinks(links: RadioLinks, is_gateway: NDArray[np.bool_]) -> Indices:
    """Each router's two inward links with the least airtime to the gateway."""
    outer, inner = links.pairs
    airtime = np.where(is_gateway, 0.0, np.inf)
    uplinks = np.full((2, len(is_gateway)), NO_HOP)
    for place in range(1, DISTRICT_ROUTERS):
        choices = np.flatnonzero(outer % DISTRICT_ROUTERS == place)
        cost = airtime[inner[choices]] + 1 / links.capacity_bps[choices]
        np.minimum.at(airtime, outer[choices], cost)
        choices = choices[np.lexsort((cost, outer[choices]))]
        rank = np.arange(len(choices)) - np.searchsorted(outer[choices], outer[choices])
        uplinks[rank[rank < 2], outer[choices[rank < 2]]] = choices[rank < 2]
    return uplinks
