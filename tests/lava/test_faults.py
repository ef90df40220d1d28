"""However a run ends, it ends soon, says why, and leaves nothing behind."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import snn_tsa_lava
from snn_tsa_lava.planning import make_plan
from snn_tsa_lava.running import run_plan

from snn_tsa import SnnTsaError

ENDLESS = np.ones((1_000_000, 1, 1), bool)
SCRIPT = """
import multiprocessing, pickle, resource, sys
import snn_tsa_lava

multiprocessing.set_start_method("spawn")
resource.setrlimit(resource.RLIMIT_NOFILE, (256, 256))
print(snn_tsa_lava.run(*pickle.load(sys.stdin.buffer)))
assert multiprocessing.get_start_method() == "spawn"
"""


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """The folder for temporary files. It must end up empty, with no process that works in it."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setenv("TMPDIR", str(folder))
    files = psutil.Process().num_fds()
    yield folder
    wait_until(lambda: not working_in(folder) and not any(folder.iterdir()), seconds=5)
    assert psutil.Process().num_fds() <= files


def working_in(folder):
    found = [p for p in psutil.process_iter(["cwd"]) if (p.info["cwd"] or "").startswith(str(folder))]
    return sorted(found, key=lambda process: os.getpgid(process.pid) != process.pid)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def wait_for_steps(folder):
    wait_until(lambda: any(path.stat().st_size for path in folder.glob("*/layer0")))


def start_script(folder, network, x):
    script, job = folder.parent / "script.py", folder.parent / "job"
    script.write_text(SCRIPT)
    job.write_bytes(pickle.dumps((network, x)))
    with job.open("rb") as stdin:
        return subprocess.Popen(
            [sys.executable, script],
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # Background jobs ignore it.
        )


def test_an_exception_inside_a_lava_process_is_raised(one_layer):
    plan = make_plan(one_layer([[1.0], [1.0]]), "float")
    plan.layers["lif"].keep_u = np.eye(3)[0]  # One decay too many.
    with pytest.raises(SnnTsaError, match=r"Lava failed\. ValueError: operands could not be broadcast") as error:
        run_plan(plan, ENDLESS[:5], timeout=60)
    assert "subthr_dynamics" in str(error.value.__cause__)


@pytest.mark.parametrize(
    ("victim", "how", "words"),
    [
        (-1, signal.SIGKILL, "One of its processes ended with status -9"),
        (0, signal.SIGKILL, "ended by signal 9"),
    ],
)
def test_a_process_that_dies_is_noticed(one_layer, scratch, victim, how, words):
    with ThreadPoolExecutor() as pool:
        run = pool.submit(snn_tsa_lava.run, one_layer([[1.0]]), ENDLESS)
        wait_for_steps(scratch)
        working_in(scratch)[victim].send_signal(how)
        with pytest.raises(SnnTsaError, match=words):
            run.result(timeout=10)


def test_a_stall_times_out(one_layer, scratch):
    with ThreadPoolExecutor() as pool:
        run = pool.submit(snn_tsa_lava.run, one_layer([[1.0]]), ENDLESS, timeout=3)
        wait_until(lambda: run.done() or any(scratch.glob("*/layer0")))
        for process in working_in(scratch):
            process.suspend()
        with pytest.raises(SnnTsaError, match="no progress for 3 s"):
            run.result(timeout=10)


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_to_the_caller_ends_lava_too(one_layer, scratch, how):
    with start_script(scratch, one_layer([[1.0]]), ENDLESS) as script:
        wait_for_steps(scratch)
        script.send_signal(how)
        script.communicate(timeout=10)
    assert script.returncode == -how


def test_a_script_needs_no_main_guard_and_no_more_than_256_files(maze, scratch):
    with start_script(scratch, *maze) as script:
        output, errors = script.communicate(timeout=120)
    assert (script.returncode, errors) == (0, "")
    assert "Recording: 40 steps" in output


@pytest.mark.parametrize("room", [0, 100, 20_000])
def test_a_full_disk_is_named(one_layer, scratch, room):
    """With the most room, the job fits and the probes run out."""
    script = f"""
import pickle, resource, sys
import snn_tsa, snn_tsa_lava

resource.setrlimit(resource.RLIMIT_FSIZE, ({room}, {room}))
try:
    snn_tsa_lava.run(*pickle.load(sys.stdin.buffer))
except snn_tsa.SnnTsaError as error:
    print(error)
"""
    job = pickle.dumps((one_layer([[1.0]] * 50), ENDLESS[:200]))
    done = subprocess.run([sys.executable, "-B", "-c", script], input=job, capture_output=True)
    assert b"If their disk is full" in done.stdout, done
