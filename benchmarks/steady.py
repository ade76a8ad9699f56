"""What a running mesh costs: every router reports its traffic, its channels and its routes each minute.

    minute   0 ............ 48   49        50        51 ... 55   56 ... 60   61 ... 64
             a backlog, to warm  in real   in real   a window    an hour's   backlogs of one
             up; then a lead-in  time      time: the of traffic  last window kind of record
                                           round

A window's CPU time is four times minute 49's, plus minute 50's, plus a twelfth of what the last window of
an hour costs more than the one before, which is the day ahead.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import chain

from benchmarks.backlog import Backlog
from benchmarks.environments import CURRENT, released
from benchmarks.polls import Message
from benchmarks.report import GIB, Row, at_most, note
from benchmarks.rig import START_S, WINDOW_S, Rig, Trial, cpu_s, peak_bytes
from benchmarks.rounds import check_round, start_aged, wait_for_round
from benchmarks.town import Town, traffic, untimed

ROUTERS = 10_000
LEAD_IN_S = 15
FORECAST_TOPICS = ("predictions", "predictions.latest", "links", "day-ahead", "rounds")


def minute(number: int) -> int:
    return START_S + 60 * number


class SteadyMesh:
    """The same messages go to the current worker and the released one, which run side by side."""

    def __init__(self, rig: Rig, trials: list[Trial]) -> None:
        self.rig, self.trials, self.town = rig, trials, Town(rig.sized(ROUTERS))
        self.polls = self.town.polls(60, 61)

    def spent(self, work: Callable[[], object]) -> list[tuple[float, int]]:
        """What `work` costs each worker: CPU time, and the bytes of forecasts that the broker stores."""
        before = [(cpu_s(trial.process), self.stored_bytes(trial)) for trial in self.trials]
        work()
        return [
            (cpu_s(trial.process) - used_s, self.stored_bytes(trial) - stored)
            for trial, (used_s, stored) in zip(self.trials, before, strict=True)
        ]

    def stored_bytes(self, trial: Trial) -> int:
        patterns = (f"{trial.topic(name)}-*/*.log" for name in FORECAST_TOPICS if self.rig.kafka_folder)
        return sum(
            file.stat().st_size for pattern in patterns for file in self.rig.kafka_folder.glob(pattern)
        )

    def send_at_once(self, first: int, last: int) -> None:
        """These minutes' traffic, and wait for its round."""
        backlog = Backlog(traffic(self.polls, slice(first, last + 1)))
        for trial in self.trials:
            backlog.send(trial)
            wait_for_round(trial, minute(last) // WINDOW_S * WINDOW_S, with_day=first == 0 or last == 60)

    def warm_up(self) -> None:
        for trial in self.trials:
            start_aged(trial, len(self.town.node_ids), summed=False)
            self.town.send_topology(trial, START_S - 60)
        self.send_at_once(0, 47)

    def poller(self, number: int, paced_s: float = 60) -> Callable[[], None]:
        """A function that sends this minute's messages: those of its last `paced_s` in real time."""
        times_s = self.polls[0].times_s[number].repeat(len(self.polls)).tolist()
        samples = zip(times_s, traffic(self.polls, slice(number, number + 1)), strict=True)
        messages = [(time_s, key, "traffic", value) for time_s, (key, value) in samples]
        messages += (
            (time_s, key, "routes", value) for time_s, key, value in self.town.routes(minute(number))
        )
        messages += (
            (at_s, key, "channels", value) for at_s, key, value in self.town.channels(minute(number))
        )
        messages.sort()

        early = round(len(messages) * (1 - paced_s / 60))
        apart_s = 60 * min(1, 5 * self.rig.scale) / len(messages)

        def send_some(some: list[tuple[int, bytes, str, bytes]], apart_s: float) -> None:
            began_s = time.monotonic()
            for sent, (_, key, topic, value) in enumerate(some):
                if (early_s := began_s + sent * apart_s - time.monotonic()) > 0.01:
                    time.sleep(early_s)
                for trial in self.trials:
                    trial.send_singly(topic, key, value)

        def send() -> None:
            send_some(messages[:early], 0)
            for trial in self.trials if early else ():
                trial.wait_until_sent()
                trial.wait_until_saved()
            send_some(messages[early:], apart_s)

        return send

    def finish_round(self) -> None:
        for trial in self.trials:
            trial.wait_until_sent()
            wait_for_round(trial, minute(50))

    def window_costs(self) -> list[tuple[float, float]]:
        """Each worker's CPU time and stored bytes for a window."""
        lead_in, plain, closing = self.poller(48, LEAD_IN_S), self.poller(49), self.poller(50)
        lead_in()
        parts = [self.spent(plain), self.spent(lambda: (closing(), self.finish_round()))]
        parts += self.spent(lambda: self.send_at_once(51, 55)), self.spent(lambda: self.send_at_once(56, 60))
        note(f"  CPU-s and bytes of a plain minute, the round's, a window and an hour's last window: {parts}")
        return [
            tuple(
                4 * quiet + busy + max(last - usual, 0) / 12
                for quiet, busy, usual, last in zip(*own, strict=True)
            )
            for own in zip(*parts, strict=True)
        ]

    def record_costs(self, trial: Trial, share: int) -> dict[str, float]:
        """CPU time for a record of each kind, from backlogs within one window; of topology, 1 in `share`."""
        first_s, town = minute(61), self.town
        polls = town.polls(10, 18, first_s)
        for later, earlier in zip(polls, self.polls, strict=True):
            later.counters += earlier.counters[-1] - 2**32
        backlogs: dict[str, Iterator[Message]] = {
            "traffic": traffic(polls, slice(None)),
            "routes": untimed(chain(*(town.routes(first_s + at) for at in range(0, 180, 9 * share)))),
            "channels": untimed(chain(*(town.channels(first_s + at) for at in range(0, 180, 30 * share)))),
        }
        costs = {}
        for topic, messages in backlogs.items():
            listed, process = list(messages), trial.process
            backlog, before_s = Backlog(listed), cpu_s(process)
            backlog.send(trial, topic)
            trial.wait_until_saved()
            costs[topic] = (cpu_s(process) - before_s) / len(listed)
        return costs


def measure(rig: Rig) -> Iterator[Row]:
    with ExitStack() as stack:
        trials = [stack.enter_context(rig.trial(version)) for version in (CURRENT, released())]
        mesh = SteadyMesh(rig, trials)
        mesh.warm_up()
        (now_s, now_bytes), (then_s, then_bytes) = mesh.window_costs()
        peaks = [peak_bytes(trial.process) / GIB for trial in trials]
        now, then = mesh.record_costs(trials[0], share=1), mesh.record_costs(trials[1], share=6)
        for trial in trials:
            trial.workers[-1].kill()
            check_round(trial, mesh.town, minute(60))
    routers = len(mesh.town.node_ids)
    yield Row(
        f"CPU time for a 5-minute window of {routers:,} routers that each report 3 interfaces, about 4"
        " neighbours and a route every minute",
        f"**{now_s:.1f} s**, in {peaks[0]:.1f} GiB: 1/{then_s / now_s:.1f}",
        f"{then_s:.1f} s, in {peaks[1]:.1f} GiB",
        *("1/10", "1/4", at_most(now_s / then_s, 1 / 10, 1 / 4)),
        leads=True,
    )
    if then_bytes:
        daily_gb = 1e6 / routers * 86_400 / WINDOW_S / 1e9
        yield Row(
            "Forecasts written to Kafka in a day, scaled to a million routers",
            f"**{now_bytes * daily_gb:,.0f} GB** with links: {now_bytes / then_bytes:.2f} times",
            f"{then_bytes * daily_gb:,.0f} GB without",
            *("1/4", "no more", at_most(now_bytes / then_bytes, 1 / 4, 1)),
            leads=True,
        )
    for topic in ("routes", "channels"):
        shown = (
            f"{each[topic] / each['traffic']:.1f}; {1 / each[topic]:,.0f} a CPU-second"
            for each in (now, then)
        )
        meets = at_most(now[topic] / now["traffic"], 2, 4)
        yield Row(f"A {topic[:-1]} record in that mesh, in traffic records", *shown, "2", "4", meets)
