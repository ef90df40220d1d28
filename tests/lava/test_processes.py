"""`to_processes` in Lava scripts of the user's own. They run apart, so that a hang spares pytest."""

import os
import pickle
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
import snn_tsa_lava

from snn_tsa import InputError
from tests.zoo import simulate

EXAMPLE = Path(__file__).parents[2] / "docs" / "examples" / "lava_script.py"
ATTACHED = """
import multiprocessing, resource
multiprocessing.get_start_method()
resource.setrlimit(resource.RLIMIT_NOFILE, (256, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))

import pytest, snn_tsa_lava
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg

network, x = given
processes = snn_tsa_lava.to_processes(network)
processes.attach(x)
first = processes.layers["conv"]
first.run(RunSteps(len(x)), Loihi2SimCfg(select_tag="floating_pt"))
with pytest.raises(ValueError, match="has run 40 steps, and the recording needs 44"):
    processes.recording()
first.run(RunSteps(10))
result = processes.recording()
first.stop()
"""
WRONG_TAG = """
import pytest, snn_tsa_lava
from lava.magma.core.run_conditions import RunSteps
from lava.magma.core.run_configs import Loihi2SimCfg

processes = snn_tsa_lava.to_processes(given, precision="fixed")
processes.attach([[[1]]])
processes.layers["lif"].run(RunSteps(2), Loihi2SimCfg())
processes.layers["lif"].stop()
with pytest.raises(ValueError) as error:
    processes.recording()
result = str(error.value)
"""


def result_of(code, folder, given=None):
    file = folder / "values"
    file.write_bytes(pickle.dumps(given))
    load = f"import pathlib, pickle\nfile = pathlib.Path({str(file)!r})\ngiven = pickle.loads(file.read_bytes())"
    script = f"{load}\n{code}\nfile.write_bytes(pickle.dumps(result))"
    with subprocess.Popen([sys.executable, "-c", script], cwd=folder, start_new_session=True) as process:
        try:
            assert process.wait(180) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGTERM)
    return pickle.loads(file.read_bytes())


def test_the_example_records_the_users_own_source_and_explains_it(tmp_path):
    spikes, recording, e = result_of(f"{EXAMPLE.read_text()}\nresult = spikes, recording, explanation", tmp_path)
    np.testing.assert_array_equal(recording.inputs[:, 0], spikes)
    for name, expected in simulate(recording.network, recording.inputs).spikes.items():
        assert expected.any() and np.mean(recording.spikes[name] == expected) > 0.98
    assert e.values.any()
    np.testing.assert_allclose(e.values.sum() + e.bias_share + e.residual, e.margin, atol=1e-4)


def test_an_attached_batch_gives_what_run_gives(maze, maze_on_lava, tmp_path):
    recording = result_of(ATTACHED, tmp_path, maze)
    for name, expected in maze_on_lava["float"].membranes.items():
        np.testing.assert_allclose(recording.membranes[name], expected, atol=1e-6)


def test_a_run_in_the_wrong_precision_gives_no_recording(one_layer, tmp_path):
    assert "use select_tag='fixed_pt'" in result_of(WRONG_TAG, tmp_path, one_layer([[0.5]]))


def test_each_connection_without_a_delay_adds_a_step_of_lag(maze):
    processes = snn_tsa_lava.to_processes(maze[0])
    assert processes.lags == {"conv": 1, "pooled": 2, "rows": 3, "there": 4, "back": 4}
    assert processes.input.shape == (2, 6, 6)
    assert processes.layers["rows"].s_out.shape == (15,)


def test_a_gated_layer_sends_its_spikes_from_the_gate_a_step_later(one_layer):
    processes = snn_tsa_lava.to_processes(one_layer([[0.5]], alpha=0.5, reset="zero-new"), precision="fixed")
    assert processes.lags == {"lif": 2}
    assert (processes.layers["lif"].name, processes.neurons["lif"].name) == ("lif <gate>", "lif")


def test_calls_in_the_wrong_order_are_refused(one_layer):
    processes = snn_tsa_lava.to_processes(one_layer([[0.5]]))
    from lava.proc.io.source import RingBuffer

    with pytest.raises(InputError, match="nothing to read yet"):
        processes.recording()
    port = processes.input
    with pytest.raises(InputError, match="before using input or layers"):
        processes.attach(np.ones((3, 2, 1)))
    RingBuffer(data=np.ones((1, 3))).s_out.connect(port)
    with pytest.raises(InputError, match="already has a source"):
        processes.attach(np.ones((3, 1, 1)))
    processes.attach()
    with pytest.raises(InputError, match="once"):
        processes.attach()
    with pytest.raises(InputError, match="nothing to read yet"):
        processes.recording()
