"""How often the input is read, for streams that are polled a hundred times a second."""

import pytest

from streams.runtime.delivery import Fetch, Pace


def reads(arriving, seconds=60, lag=0):
    """The ticks at which four partitions are read, given how many messages reach each of them in a tick."""
    pace, waiting, found = Pace(rest_s=1), 0, []
    for tick in range(100, 100 * seconds):
        waiting += arriving(tick)
        if waiting and tick / 100 >= pace.rests_until_s:
            pace.count([Fetch("traffic", at, [b""] * waiting, lag=lag) for at in range(4)], tick / 100)
            waiting = 0
            found.append(tick)
    return found


@pytest.mark.parametrize(("a_second", "every_s"), [(80, 1), (240, 2.4), (1200, 5)])
def test_steady_stream_rests_the_longer_the_thicker_it_is(a_second, every_s):
    ticks = reads(lambda tick: a_second // 80 * (tick % 5 == 0))
    assert len([tick for tick in ticks if tick >= 2000]) == pytest.approx(40 / every_s, abs=1)


def test_end_of_a_burst_waits_no_longer_than_the_burst_took():
    assert reads(lambda tick: 100 * (1000 <= tick < 1200))[-1] <= 1400


def test_backlog_never_waits():
    assert reads(lambda tick: 3, lag=1) == list(range(100, 6000))


def test_polls_of_a_small_mesh_never_wait_once_a_steady_stream_has_ended():
    def arriving(tick):
        return 3 * (tick < 1000 or tick % 500 < 10)

    assert [tick for tick in reads(arriving) if tick >= 2000] == list(filter(arriving, range(2000, 6000)))
