"""From a poll to its round's marker, through a real worker, on the broker's clock."""

import time
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.backlog import Backlog
from benchmarks.environments import CURRENT, released
from benchmarks.polls import Polls
from benchmarks.report import GIB, Row, at_most, note, require
from benchmarks.rig import SEED, START_S, TIMEOUT_S, WINDOW_S, Rig, Trial, cpu_s, peak_bytes
from benchmarks.town import Town, traffic, untimed
from schemas.times import iso

HISTORY_PAGES = 348
"""Of an hour each: the 14.5 days that a worker keeps."""
SMALL, SMALL_ROUNDS = 213, 20
LARGE, LARGE_THREADS = 100_000, 2


def start_aged(trial: Trial, routers: int, summed: bool, **settings: object) -> None:
    """Start a worker whose mesh begins with its whole history. Each version has such an app of its own."""
    aged = {"bench_routers": routers, "bench_pages": HISTORY_PAGES, "bench_summed": int(summed)}
    worker = trial.start_worker("benchmarks.aged_app", **aged, **settings)
    trial.wait_for(lambda: "Worker]: Ready" in worker.output(), "the worker to start")


def wait_for_round(trial: Trial, origin_s: int, with_day: bool = False) -> int:
    """Return the broker's time of its marker, once all that follows from it is published and saved."""
    marker_ms = trial.marker_ms(origin_s)
    trial.wait_until_saved()
    if with_day and trial.version == CURRENT:
        marker = trial.read("rounds")[-1]
        trial.days += 1
        wanted = trial.days * (marker["routers"] + marker["links"])
        trial.wait_for(lambda: trial.count("day-ahead") >= wanted, "the day ahead", TIMEOUT_S)
    return marker_ms


def check_round(trial: Trial, town: Town, origin_s: int, dead: int = 0) -> None:
    """`ok` shows that the history was read, and no baseline may have stood in for the model."""
    routers = trial.newest("predictions.latest")
    good = sum(
        each["origin"] == iso(origin_s) and each["status"] == "ok" and each["model"].startswith("meshhstgt")
        for each in routers
    )
    require(good == len(town.node_ids) - dead, f"{good:,} of {len(town.node_ids):,} routers have a forecast.")
    if trial.version == CURRENT:
        links = sum(each["origin"] == iso(origin_s) and "total" in each for each in trial.newest("links"))
        require(links >= town.links - 10 * dead, f"{links:,} of {town.links:,} links have a forecast.")


def without_last_router(polls: Polls) -> Polls:
    return replace(
        polls, node_ids=polls.node_ids[:-1], times_s=polls.times_s[:, :-1], counters=polls.counters[:, :-1]
    )


def latency(rig: Rig) -> Iterator[Row]:
    """Two rounds with every router, then the others with one dead, and at last one after a kill."""
    town, rng, rounds = Town(SMALL), np.random.default_rng(SEED), max(rig.sized(SMALL_ROUNDS), 3)
    whole = town.polls(60, 5 * (6 + rounds))
    bereft = list(map(without_last_router, whole))

    def begin(trial: Trial) -> None:
        start_aged(trial, SMALL, summed=False)
        town.send_topology(trial, START_S - 60)
        Backlog(traffic(whole, slice(11))).send(trial)
        wait_for_round(trial, START_S + 2 * WINDOW_S, with_day=True)

    def poll(trial: Trial, at: int) -> int:
        Backlog(untimed(town.routes(START_S + at * WINDOW_S - 60))).send(trial, "routes")
        Backlog(traffic(whole if at <= 4 else bereft, slice(5 * at - 4, 5 * at))).send(trial)
        # A random pause, so that polls fall at every phase of the worker's own cycles.
        time.sleep(rng.uniform(0.2, 0.5))
        return max(Backlog(traffic(whole if at < 4 else bereft, slice(5 * at, 5 * at + 1))).send(trial))

    def delay_ms(trial: Trial, at: int) -> int:
        last_sample_ms = poll(trial, at)
        return wait_for_round(trial, START_S + at * WINDOW_S, with_day=at % 12 == 0) - last_sample_ms

    with rig.trial(released()) as before, rig.trial() as trial:
        # The released worker waits out its grace, idle, while the current one is measured.
        begin(before)
        delay_ms(before, 3)
        waiting_ms = poll(before, 4)
        begin(trial)
        before_s = cpu_s(trial.process)
        delays_ms = [delay_ms(trial, at) for at in range(3, 5 + rounds)]
        note(f"  {delays_ms} ms; {(cpu_s(trial.process) - before_s) / len(delays_ms):.2f} CPU-s a window")
        killed_s = time.time()
        trial.workers[-1].kill()
        trial.start_worker()
        poll(trial, 5 + rounds)
        pause_s = trial.marker_ms(end_s := START_S + (5 + rounds) * WINDOW_S) / 1000 - killed_s
        check_round(trial, town, end_s, dead=1)
        then_ms = before.marker_ms(START_S + 4 * WINDOW_S) - waiting_ms
    _, first_ms, *later_ms = delays_ms
    yield Row(
        f"Last sample to round marker, {SMALL} routers and {town.links} links, with one router dead",
        f"**{np.median(later_ms):.0f} ms**; worst {max(later_ms):,} ms, and {first_ms:,} ms as it dies",
        f"{then_ms / 1000:.0f} s as it dies",
        *("100 ms", "2 s", at_most(np.median(later_ms), 100, 2000)),
        leads=True,
    )
    yield Row(f"`kill -9` to the next round, {SMALL} routers, on an empty disk", f"{pause_s:.1f} s")


def large(rig: Rig) -> Iterator[Row]:
    town = Town(rig.sized(LARGE))
    routers, polls = len(town.node_ids), town.polls(WINDOW_S, 4, summed=True)
    backlogs = [Backlog(traffic(polls, slice(at, at + 1))) for at in range(4)]

    def begin(trial: Trial) -> None:
        trial.threads = LARGE_THREADS
        start_aged(trial, routers, summed=True, grace_s=3600)
        town.send_topology(trial, START_S - 60)
        backlogs[0].send(trial)
        trial.wait_until_saved()

    def timed_round(trial: Trial, at: int) -> tuple[float, str]:
        """From the poll's first sample, so that reading the poll counts too."""
        before_s, first_sample_ms = cpu_s(trial.process), min(backlogs[at].send(trial))
        wall_s = (trial.marker_ms(START_S + at * WINDOW_S) - first_sample_ms) / 1000
        return wall_s, f"{wall_s:.1f} s ({cpu_s(trial.process) - before_s:.1f} CPU-s)"

    with rig.trial() as trial:
        began_s = time.time()
        begin(trial)
        note(f"  The history and the graph were saved after {time.time() - began_s:.0f} s.")
        killed_s = time.time()
        trial.workers[-1].kill()
        trial.start_worker(grace_s=3600)
        backlogs[1].send(trial)
        marker_s = trial.marker_ms(START_S + WINDOW_S) / 1000
        hour_bytes, before_s = peak_bytes(trial.process), cpu_s(trial.process)
        wait_for_round(trial, START_S + WINDOW_S, with_day=True)
        day_s = cpu_s(trial.process) - before_s
        note(f"  The peak before the day ahead was {hour_bytes / GIB:.1f} GiB.")
        wall_s, now = timed_round(trial, 2)
        trial.wait_until_saved()
        most_gib = peak_bytes(trial.process) / GIB
        trial.workers[-1].kill()
        check_round(trial, town, START_S + 2 * WINDOW_S)
    with rig.trial(released()) as trial:
        begin(trial)
        then = f"{timed_round(trial, 1)[1]} and {peak_bytes(trial.process) / GIB:.2f} GiB"
        trial.workers[-1].kill()
        check_round(trial, town, START_S + WINDOW_S)
    yield Row(
        f"A round for {routers:,} routers and {town.links:,} links on {LARGE_THREADS} cores,"
        " from history that was saved and restored",
        f"**{now} and {most_gib:.2f} GiB**",
        f"{then}, without links or a restore",
        *("20 s, 4 GiB", "60 s, 12 GiB", (wall_s <= 20 and most_gib <= 4, wall_s <= 60 and most_gib <= 12)),
        leads=True,
    )
    pause_s = marker_s - killed_s
    yield Row(
        "`kill -9` to the next round at that size, on an empty disk",
        f"**{pause_s:.0f} s**",
        "",
        "60 s",
        "",
        (pause_s <= 60, None),
        leads=True,
    )
    yield Row(
        f"The day ahead for {routers:,} routers and their links, with the save after it", f"{day_s:.0f} CPU-s"
    )
