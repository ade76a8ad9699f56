import math

import pytest

from tests.topology.reporting import antenna, build, channel, link, route

M = 1e6
HUNDRED_METRES = 100 / 111_195
# 20 dBm, less the free-space loss over 100 m at 2437 MHz, over noise of -95 dBm.
FRIIS_SNR_DB = 20 - 80.185 + 95


def placed(metres=100, **fields):
    north = 48 + HUNDRED_METRES * metres / 100
    return antenna("a", latitude=48, longitude=9, **fields), antenna(
        "b", latitude=north, longitude=9, **fields
    )


def shannon(snr_db, mhz=20):
    return pytest.approx(mhz * M * math.log2(1 + 10 ** (snr_db / 10)), rel=1e-3)


@pytest.mark.parametrize(
    ("fields", "source", "bps"),
    [
        ({"capacity_bps": 10 * M, "throughput_bps": 5 * M, "phy_rate_bps": 60 * M}, "configured", 10 * M),
        ({"throughput_bps": 5 * M, "phy_rate_bps": 60 * M, "signal_dbm": -60}, "phy_rate", 5 * M),
        ({"phy_rate_bps": 60 * M, "signal_dbm": -60}, "phy_rate", 36 * M),
        ({"phy_rate_bps": 60 * M, "medium": "cable"}, "phy_rate", 60 * M),
        ({"signal_dbm": -65, "distance_m": 50}, "signal", 59.8 * M),
        ({"signal_dbm": 0, "distance_m": 100}, "friis", 69.4 * M),
        ({"distance_m": 301_000}, "default", 20 * M),
        ({"distance_m": 50, "signal_dbm": -60, "medium": "VPN"}, "default", 20 * M),
        ({"medium": "cable"}, "default", 100 * M),
    ],
)
def test_capacity_comes_from_the_first_source_that_applies(fields, source, bps):
    found = link(channel(**fields))
    assert (found.capacity_source, found.capacity_bps) == (source, pytest.approx(bps, rel=1e-3))


def test_quality_scales_a_link_that_nothing_else_describes():
    good, dead = (link(route("a", "b", quality=quality)) for quality in (0.9, 0))
    assert (good.capacity_source, good.capacity_bps, good.shannon_bps) == ("quality", 18 * M, None)
    assert 0 < dead.capacity_bps < M


@pytest.mark.parametrize("fields", [{}, {"signal_dbm": -50}, {"phy_rate_bps": 150 * M}])
@pytest.mark.parametrize("gain_dbi", [None, 12])
def test_a_link_that_loses_nearly_every_packet_carries_little(fields, gain_dbi):
    found = link(*placed(gain_dbi=gain_dbi), channel(**fields), route("a", "b", quality=0.03))
    assert found.capacity_bps < 5 * M
    assert found.capacity_source != "friis"


@pytest.mark.parametrize(
    ("fields", "bps"), [({"phy_rate_bps": 100 * M}, 60 * M), ({"capacity_bps": 7 * M}, 7 * M)]
)
def test_usual_losses_leave_a_figure_alone(fields, bps):
    assert link(channel(**fields), route("a", "b", quality=0.85)).capacity_bps == bps


@pytest.mark.parametrize(
    ("records", "source"),
    [
        ([*placed(), channel(), route("a", "b", quality=1)], "quality"),
        ([*placed(gain_dbi=5), route("a", "b", quality=1)], "friis"),
        ([*placed(), route("a", "b")], "default"),
        ([*placed(50_000, gain_dbi=2), channel(), route("a", "b", quality=1)], "quality"),
        ([*placed(50_000), channel(), route("a", "b")], "default"),
    ],
    ids=["invented gains", "known gains", "no sign of a radio", "too far but perfect", "too far but listed"],
)
def test_friis_holds_only_where_no_measurement_says_better(records, source):
    assert link(*records).capacity_source == source


def test_friis_uses_positions_and_the_gain_toward_the_peer():
    gains = antenna("a", gain_dbi=3), antenna("a", gain_dbi=10, peer="b"), antenna("b", gain_dbi=30, peer="c")
    assert link(*placed(), channel()).shannon_bps == shannon(FRIIS_SNR_DB)
    assert link(*placed(), *gains, channel()).shannon_bps == shannon(FRIIS_SNR_DB + 10)


@pytest.mark.parametrize("ends", ["ab", "ba"])
def test_one_channel_record_is_enough_for_friis_to_take_the_weaker_transmitter(ends):
    powers = antenna("a", tx_power_dbm=26), antenna("b", tx_power_dbm=10)
    found = link(*placed(), *powers, channel(*ends, noise_dbm=-90))
    assert found.shannon_bps == shannon(FRIIS_SNR_DB - 10 - 5)
    assert found.forward_bps > found.reverse_bps == found.capacity_bps


def test_a_signal_measured_one_way_outranks_friis_the_other_way():
    found = link(*placed(3_000), channel(signal_dbm=-65), channel("b", "a"))
    assert (found.capacity_source, found.shannon_bps) == ("signal", shannon(30))
    assert found.forward_bps == found.reverse_bps


def test_noise_grows_with_the_width_unless_it_is_measured():
    assert link(channel(signal_dbm=-65, bandwidth_mhz=200)).shannon_bps == shannon(20, mhz=200)
    assert link(channel(signal_dbm=-65, bandwidth_mhz=40, noise_dbm=-90)).shannon_bps == shannon(25, mhz=40)


@pytest.mark.parametrize(
    ("fields", "decodes"),
    [
        ({"signal_dbm": -88}, True),
        ({"signal_dbm": -100}, False),
        ({"signal_dbm": -100, "noise_dbm": -118}, False),
        ({"signal_dbm": -88, "bandwidth_mhz": 160}, False),
        ({"signal_dbm": -80, "noise_dbm": -75}, False),
    ],
)
def test_nothing_decodes_below_the_receivers_sensitivity(fields, decodes):
    found = link(channel(**fields))
    assert found.capacity_source == "signal"
    assert found.capacity_bps > M if decodes else 0 < found.capacity_bps < 0.01 * M


@pytest.mark.parametrize(("noise", "snr_db"), [(166, 25), ("166", 25), (0, 30), (-256, 30), (None, 30)])
def test_unsigned_and_placeholder_noise_are_mended(noise, snr_db):
    assert link(channel(signal_dbm=-65, noise_dbm=noise)).shannon_bps == shannon(snr_db)


def test_a_pair_has_its_best_medium_in_its_weaker_direction():
    radio = channel(capacity_bps=90 * M), channel("b", "a", capacity_bps=10 * M)
    assert link(*radio).capacity_bps == 10 * M
    assert link(*radio, channel(medium="vpn", capacity_bps=30 * M)).capacity_bps == 30 * M
    assert link(*radio, channel(medium="cable")).capacity_bps == 10 * M


def test_each_direction_keeps_its_capacity_and_its_port():
    down = channel("b", "a", capacity_bps=75 * M, interface="eth1", duplex=True)
    links = build(down, channel("a", "b", capacity_bps=25 * M, interface="wlan0")).snapshot()
    assert links.directed_bps.tolist() == [[25 * M], [75 * M]]
    assert links.interface.tolist() == [["wlan0"], ["eth1"]]
    assert (links.duplex.tolist(), links.is_radio.tolist()) == ([True], [True])


@pytest.mark.parametrize(
    ("fields", "duplex"),
    [
        ({}, False),
        ({"medium": "radio"}, False),
        ({"medium": "cable"}, True),
        ({"medium": "vpn"}, True),
        ({"medium": "cable", "duplex": False}, False),
        ({"duplex": "yes"}, True),
    ],
)
def test_cables_and_tunnels_are_duplex_unless_a_record_says_otherwise(fields, duplex):
    assert link(channel(**fields)).duplex is duplex


def test_a_port_named_without_a_medium_holds_for_the_medium_that_is_used():
    found = link(
        channel(interface="eth3"), channel(medium="vpn"), channel("b", "a", medium="radio", interface="wlan0")
    )
    assert (found.medium, found.source_interface, found.target_interface) == ("vpn", "eth3", None)
