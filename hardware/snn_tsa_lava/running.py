"""`run`: a Network and an input go to Lava, and a Recording comes back.

Lava hangs after any fault, so it runs in a worker with a process group of its own. The caller ends that group if it
stalls, and the worker ends it if the caller is gone. The worker leans on private parts of Lava, which is safe since its
version is pinned.
"""

import mmap
import multiprocessing
import os
import pickle
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal, NoReturn

import numpy as np

from snn_tsa.errors import SnnTsaError, check_cells
from snn_tsa.files import reason_of
from snn_tsa.values.arguments import TimeAxis, network_input, positive
from snn_tsa.values.network import INPUT, Network
from snn_tsa.values.network.graph import cells_per_step
from snn_tsa.values.recording import Recording, join
from snn_tsa_lava.emulator import checked_emulation
from snn_tsa_lava.installing import require_lava
from snn_tsa_lava.planning import Plan, make_plan, warn_of
from snn_tsa_lava.processes import ByLayer, Circuit, recording_of

TIMEOUT = 60.0
SYNAPSES_AT_ONCE = 12_000_000
CELLS_AT_ONCE = 40_000_000


def run(
    network: Network,
    x: Any,
    *,
    precision: Literal["float", "fixed"] = "float",
    compact: bool = False,
    approximate: bool = False,
    headroom: float = 1,
    timeout: float = TIMEOUT,
    time_axis: TimeAxis = "auto",
    steps: int | None = None,
) -> Recording:
    """Run `network` on Lava's simulator, and return its spikes and membranes in the model's timing and units.

    Args:
        network: From `snn_tsa.trace` or `snn_tsa.load`.
        x: The input, laid out as `time_axis` and `steps` say. They are those of `snn_tsa.explain`.
        precision: "float" follows the model exactly. "fixed" is Loihi's integer arithmetic, and the Recording then
            holds the rounded Network.
        compact: In fixed point, hold each weight in one synapse of 8 bits. By default it gets two where it needs them.
        approximate: Give a layer whose rule no stock process follows the nearest rule that one does follow. By
            default it gets an exact process of ours, which cannot run on a chip.
        headroom: In fixed point, how many times the usual room each state gets. More room makes the weights coarser.
        timeout: Seconds without progress, start-up included, after which the run is given up.

    Raises:
        UnsupportedModelError: The network cannot be mapped, or on this input its state overflows in fixed point.
        SnnTsaError: Lava is not installed, has failed or has stalled.
    """
    plan = make_plan(network, precision, compact, approximate, headroom)
    inputs, time_axis = network_input(network, x, time_axis, steps)
    check_run(plan, inputs, timeout)
    notes = checked_emulation(plan, inputs).notes if plan.fixed else []
    recording = run_plan(plan, inputs, timeout)
    warn_of(plan.notes + notes)
    return replace(recording, time_axis=time_axis)


def check_run(plan: Plan, inputs: np.ndarray, timeout: float) -> None:
    """Refuse what can be refused before any work is done."""
    positive(timeout, "timeout", finite=False)
    cells = len(inputs) * inputs.shape[1] * cells_per_step(plan.network)
    check_cells(cells, "The recording", "Pass fewer samples at once.")
    require_lava()


def run_plan(plan: Plan, inputs: np.ndarray, timeout: float) -> Recording:
    """The Recording of a Plan's run on Lava, in as many batches as memory calls for."""
    # Each sample holds a copy of the weights. A delayed connection makes several more at each step.
    synapses = sum(s.weights.nnz * (5 if s.delay else 1) for p in plan.populations for s in p.synapses)
    most = min(SYNAPSES_AT_ONCE // (synapses + 1), CELLS_AT_ONCE // (len(inputs) * cells_per_step(plan.network)))
    batches = np.array_split(inputs, np.ceil(inputs.shape[1] / max(most, 1)), axis=1)
    return join([recording_of(plan, batch, *run_batch(plan, batch, timeout)) for batch in batches])


def run_batch(plan: Plan, inputs: np.ndarray, timeout: float) -> tuple[ByLayer, ByLayer]:
    """Have a worker run one batch, and return what `Circuit.read` gives."""
    try:
        with tempfile.TemporaryDirectory(prefix="snn_tsa_lava-") as folder:
            circuit = Circuit(plan, inputs, Path(folder))
            _run_in_worker(circuit, timeout)
            return circuit.read(len(inputs))
    except OSError as error:
        raise SnnTsaError(
            f"Lava cannot run with its temporary files: {reason_of(error)}. If their disk is full, make room, or "
            "set the environment variable TMPDIR to a folder on another."
        ) from error


def _run_in_worker(circuit: Circuit, timeout: float) -> None:
    """Start a process that calls `work`, and wait until it has finished. Raise if it fails or stalls."""
    folder = circuit.folder
    path = os.pathsep.join(map(os.path.abspath, sys.path))
    (folder / "job").write_bytes(pickle.dumps((os.getpid(), circuit)))
    with (folder / "log").open("wb") as log:
        worker = subprocess.Popen(
            [sys.executable, "-c", "from snn_tsa_lava.running import work; work()"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd=folder,
            env=dict(os.environ, PYTHONPATH=path, OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1"),
            start_new_session=True,
        )
    try:
        first_seen: dict[int, float] = {}  # For each number of steps done.
        while worker.poll() is None:
            now = time.monotonic()
            if now - first_seen.setdefault(circuit.steps_done(), now) > timeout:
                raise SnnTsaError(f"Lava made no progress for {timeout:g} s. If it is only slow, raise timeout=.")
            time.sleep(0.02)
    finally:
        if worker.returncode not in (0, 1):  # It has not ended Lava's processes itself.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.pid, signal.SIGKILL)
        status = worker.wait()
    if status < 0:
        raise SnnTsaError(f"Lava was ended by signal {-status}, perhaps for lack of memory.")
    if status:
        (folder / "room").write_bytes(bytes(2**16))  # This raises on a full disk, where the log tells nothing.
        report = (folder / "log").read_text(errors="replace").strip()
        raise SnnTsaError("Lava failed. " + report.split("\n")[-1]) from RuntimeError(report)


def work() -> NoReturn:
    """The worker's program: run the job in the current folder. However it ends, it takes Lava's processes along."""
    status = 1
    try:
        _run_circuit(*pickle.loads(Path("job").read_bytes()))
        status = 0
    except Exception:
        traceback.print_exc()
    finally:  # Lava's own `stop()` hangs after a fault, and so does a normal exit.
        for process in multiprocessing.active_children():
            process.kill()
            multiprocessing.Process.join(process)  # Lava's own `join` also reads from the dead process.
        os._exit(status)


def _run_circuit(caller: int, circuit: Circuit) -> None:
    from lava.magma.core.run_conditions import RunSteps
    from lava.magma.core.run_configs import Loihi2SimCfg
    from lava.magma.runtime.message_infrastructure import multiprocessing as messaging

    messaging.SharedMemoryManager = _UnnamedMemory
    inlet = circuit.processes[INPUT]
    steps = len(circuit.inputs) + circuit.plan.lag
    circuit.add_probes()
    inlet.run(
        RunSteps(steps, blocking=False), Loihi2SimCfg(select_tag=circuit.plan.select_tag), {"pypy_channel_size": 4}
    )
    while os.getppid() == caller:
        if circuit.steps_done() >= steps:
            return
        for actor in inlet.runtime._messaging_infrastructure.actors:  # Lava waits for ever on one that has failed.
            if actor.exception:
                raise RuntimeError(actor.exception[1])
            if actor.exitcode:
                raise RuntimeError(f"One of its processes ended with status {actor.exitcode}.")
        time.sleep(0.02)
    shutil.rmtree(circuit.folder)  # The caller was killed, and cannot do it.


class _UnnamedMemory:
    """Stands in for Lava's manager of shared memory, with memory that forked processes simply inherit.

    It has no name and no file descriptor, so nothing is left behind even after SIGKILL, and a small
    /dev/shm, as in Docker, is no limit.
    """

    def start(self) -> None:
        pass

    def create_shared_memory(self, size: int) -> SimpleNamespace:
        return SimpleNamespace(buf=memoryview(mmap.mmap(-1, size)))
