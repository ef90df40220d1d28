"""Starts the worker, watches its progress, and ends its process group on every way out."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from snn_tsa.errors import SnnTsaError
from snn_tsa.files import reason_of
from snn_tsa_lava.plan import Plan
from snn_tsa_lava.readings import steps_done


@contextmanager
def finished_run(plan: Plan, inputs: np.ndarray, timeout: float) -> Iterator[Path]:
    """Run one batch on Lava, and lend the folder in which the probes wrote."""
    with _sigterm_as_exit(), _scratch_folder() as folder:
        (folder / "job").write_bytes(pickle.dumps((os.getpid(), plan, inputs)))
        worker = _start(folder)
        try:
            _watch(worker, plan, folder, inputs, timeout)
        except KeyboardInterrupt:
            raise KeyboardInterrupt("The run on Lava was interrupted, and its processes have ended.") from None
        finally:
            _end(worker)
        yield folder


@contextmanager
def _scratch_folder() -> Iterator[Path]:
    """A temporary folder. A failure to write there becomes an error that says how to choose another."""
    try:
        with tempfile.TemporaryDirectory(prefix="snn_tsa_lava-") as name:
            yield Path(name)
    except OSError as error:
        raise SnnTsaError(
            f"Lava cannot run with its temporary files: {reason_of(error)}. If their disk is full, make room, or "
            "set the environment variable TMPDIR to a folder on another."
        ) from error


def _start(folder: Path) -> subprocess.Popen[bytes]:
    path = os.pathsep.join(os.path.abspath(entry) for entry in sys.path)
    with (folder / "log").open("wb") as log:
        return subprocess.Popen(
            [sys.executable, "-m", "snn_tsa_lava.worker", folder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log,
            cwd=folder,
            env=os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
            start_new_session=True,
        )


def _watch(worker: subprocess.Popen[bytes], plan: Plan, folder: Path, inputs: np.ndarray, timeout: float) -> None:
    done, since = 0, time.monotonic()
    while worker.poll() is None:
        if (now_done := steps_done(plan, folder, inputs.shape[1])) > done:
            done, since = now_done, time.monotonic()
        if time.monotonic() - since > timeout:
            raise SnnTsaError(
                f"Lava timed out: it made no progress for {timeout:g} s, after {done} of "
                f"{len(inputs) + plan.lag} steps. If it is only slow, raise timeout=."
            )
        time.sleep(0.02)
    if worker.returncode < 0:
        raise SnnTsaError(f"Lava was ended by signal {-worker.returncode}, perhaps for lack of memory.")
    if worker.returncode:
        (folder / "room").write_bytes(bytes(2**16))  # This raises on a full disk, where the log tells nothing.
        log = (folder / "log").read_text(errors="replace").strip()
        raise SnnTsaError(f"Lava failed. {log.splitlines()[-1] if log else ''}") from RuntimeError(log)


def _end(worker: subprocess.Popen[bytes]) -> None:
    """Ask the worker to end its group, which leaves no zombies, and then make sure."""
    try:
        worker.terminate()
        worker.send_signal(signal.SIGCONT)
        with suppress(subprocess.TimeoutExpired):
            worker.wait(2)
    finally:
        if worker.returncode not in (0, 1):
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(worker.pid, signal.SIGKILL)
        worker.wait()


@contextmanager
def _sigterm_as_exit() -> Iterator[None]:
    """Let SIGTERM unwind the stack before it ends the program, unless the user handles it."""

    def leave(*_: Any) -> None:
        print("The run on Lava was stopped by SIGTERM.", file=sys.stderr)
        raise SystemExit(128 + signal.SIGTERM)

    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return
    signal.signal(signal.SIGTERM, leave)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
