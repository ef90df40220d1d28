"""The program that runs one batch on Lava, in a process group of its own.

Its argument is the folder that holds its job, and in which the probes write. Whichever way it ends, it takes
Lava's processes along.
"""

import contextlib
import mmap
import os
import pickle
import shutil
import signal
import sys
import time
import traceback
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from snn_tsa_lava.blueprint import select_tag
from snn_tsa_lava.plan import Plan
from snn_tsa_lava.processes import allow_many_files
from snn_tsa_lava.readings import steps_done


class _UnnamedMemory:
    """Stands in for Lava's manager of shared memory, with memory that forked processes simply inherit.

    It has no name and no file descriptor, so nothing is left behind even after SIGKILL, and a small
    /dev/shm, as in Docker, is no limit.
    """

    def start(self) -> None:
        pass

    def create_shared_memory(self, size: int) -> SimpleNamespace:
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))


def main(folder: Path) -> NoReturn:
    signal.signal(signal.SIGTERM, lambda *_: _leave(1))
    os.register_at_fork(after_in_child=lambda: signal.signal(signal.SIGTERM, signal.SIG_DFL))
    try:
        allow_many_files()
        _run(folder, *pickle.loads((folder / "job").read_bytes()))
    except Exception:
        with contextlib.suppress(OSError):  # The log's disk may be full.
            traceback.print_exc()
        _leave(1)
    _leave(0)


def _run(folder: Path, caller: int, plan: Plan, inputs: np.ndarray) -> None:
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.magma.runtime.message_infrastructure import multiprocessing as messaging

    from snn_tsa_lava import wiring

    messaging.SharedMemoryManager = _UnnamedMemory
    steps, batch = len(inputs) + plan.lag, inputs.shape[1]
    circuit = wiring.build(plan, batch)
    wiring.play(circuit, inputs)
    wiring.add_probes(plan, circuit, folder, batch)
    config = Loihi2SimCfg(select_tag=select_tag(plan))
    circuit.inlet.run(RunSteps(steps, blocking=False), config, {"pypy_channel_size": 4})
    while steps_done(plan, folder, batch) < steps:
        if os.getppid() != caller:
            shutil.rmtree(folder, ignore_errors=True)
            _leave(1)
        _check(circuit.inlet.runtime._messaging_infrastructure.actors)
        time.sleep(0.02)


def _check(actors: list[Any]) -> None:
    """Lava itself waits for ever on a process that has raised or died."""
    ended = [actor.exitcode for actor in actors if actor.exitcode is not None]
    reports = [actor.exception[1] for actor in actors if actor.exception]
    if reports or ended:
        print(reports[0] if reports else f"One of its processes ended with status {min(ended)}.", file=sys.stderr)
        _leave(1)


def _leave(status: int) -> NoReturn:
    """End the group and wait for it. Lava's own `stop()` hangs after a fault, and so does a normal exit."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        sys.stderr.flush()
    with contextlib.suppress(ChildProcessError):
        while True:
            os.killpg(os.getpid(), signal.SIGTERM)
            os.killpg(os.getpid(), signal.SIGCONT)
            while os.waitpid(-1, os.WNOHANG)[0]:
                pass
            time.sleep(0.005)
    os._exit(status)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
