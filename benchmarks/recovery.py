"""From `kill -9` to the next round, for a worker that restarts at once on an empty disk."""

import time
from collections.abc import Iterator

from benchmarks.backlog import Backlog, send_updates
from benchmarks.polls import Polls
from benchmarks.report import Row, note
from benchmarks.rig import SEED, WINDOW_S, Rig
from benchmarks.rounds import HISTORY, check_predictions
from meshcast.simulator.mesh import build_mesh
from meshcast.simulator.records import inventory_records

ROUTERS = 213
KILLS = 3
LIMIT_S = 30


def measure(rig: Rig) -> Iterator[Row]:
    polls = Polls.simulated(ROUTERS, WINDOW_S, ROUTERS * (HISTORY + KILLS))
    history, pauses_s = polls[: HISTORY + 1], []
    with rig.trial() as trial:
        send_updates(trial, inventory_records(build_mesh(ROUTERS, SEED), history.origin_s))
        Backlog(history.as_json()).send(trial)
        worker = trial.start_worker()
        trial.marker_ms(history.origin_s)
        for step in range(HISTORY + 1, HISTORY + KILLS + 1):
            trial.wait_until_saved()
            killed_s = time.time()
            worker.kill()
            worker = trial.start_worker()
            poll = polls[step : step + 1]
            Backlog(poll.as_json()).send(trial)
            pauses_s.append(trial.marker_ms(poll.origin_s) / 1000 - killed_s)
            check_predictions(trial, ROUTERS)
            note(f"  {pauses_s[-1]:.1f} s")
    yield Row(
        f"`kill -9` to the next round, {ROUTERS} routers with full history, restarting on an empty disk",
        f"worst **{max(pauses_s):.1f} s**, best {min(pauses_s):.1f} s, of {KILLS} kills",
        least=f"{LIMIT_S} s",
        meets_least=max(pauses_s) <= LIMIT_S,
    )
