"""Rigged workers forked from a process that has done the imports, which take longer than a kill's test."""

import multiprocessing
import os
import sys
import threading

from tests.faults.rig import rigged_environment

FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(["faust.cli.faust", "models.forecaster", "streams.application"])


class ForkedWorker:
    def __init__(self, pipeline, name):
        folder, environment = (
            pipeline.folder / name,
            pipeline.environment(grace_s=2) | rigged_environment(pipeline),
        )
        folder.mkdir()
        self.log = folder / "worker.log"
        self.log.touch()
        self.process = FORKS.Process(target=work, args=(self.log, environment), daemon=True)
        self.process.start()

    def output(self):
        return self.log.read_text(errors="replace")

    def kill(self):
        self.process.kill()
        self.process.join()


def work(log, environment):
    import torch
    from faust.cli.faust import cli

    threading.Thread(target=end_with_parent, daemon=True).start()
    os.chdir(log.parent)
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(int(environment["OMP_NUM_THREADS"]))
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND), stream)
    sys.argv = ["faust", "-A", "tests.faults.rigged_app", "-l", "info", "worker", "--without-web"]
    cli()


def end_with_parent():
    multiprocessing.parent_process().join()
    os._exit(1)
