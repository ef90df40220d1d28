"""The emulator gives what Lava gives, bit for bit. Without rounding it gives what the model gives."""

from dataclasses import replace

import numpy as np
import pytest
from snn_tsa_lava.emulator import Emulation
from snn_tsa_lava.planning import make_plan
from snn_tsa_lava.processes import recording_of
from snn_tsa_lava.running import run_batch

from tests.zoo import simulate


def check_against_lava(plan, x):
    emulation = Emulation(plan, x)
    spikes, crossings = run_batch(plan, x, timeout=60)
    for name in plan.layers:
        assert spikes[name].any()
        np.testing.assert_array_equal(emulation.spikes[name], spikes[name])
        np.testing.assert_array_equal(emulation.crossings[name], crossings[name])
    return emulation


def test_every_kind_of_process_gives_lavas_spikes_and_membranes(mixed):
    assert check_against_lava(make_plan(mixed[0]), mixed[1]).overflow is None


def test_every_kind_of_wiring_gives_lavas_recording(maze, maze_on_lava):
    plan = make_plan(maze[0])
    emulation = Emulation(plan, maze[1])
    for name, membranes in recording_of(plan, maze[1], emulation.spikes, emulation.crossings).membranes.items():
        np.testing.assert_array_equal(membranes, maze_on_lava["fixed"].membranes[name])


def test_a_state_wraps_and_saturates_as_in_lava(one_layer):
    plan = make_plan(one_layer([[0.1], [-0.1]], alpha=0.9, beta=0.9, reset="zero-old"))
    emulation = check_against_lava(plan, np.full((30, 1, 1), 20.0))
    assert "wraps around" in emulation.overflow
    assert emulation.crossings["lif"].min() == 1 / 64 - 2**17


@pytest.mark.parametrize("fixture", ["maze", "mixed"])
def test_the_processes_of_fixed_point_follow_the_models_rule_exactly(fixture, request):
    network, x = request.getfixturevalue(fixture)
    plan = replace(make_plan(network), rounded=())
    emulation, expected = Emulation(plan, x, effects=()), simulate(network, x)
    for name, spikes in emulation.spikes.items():
        np.testing.assert_array_equal(spikes, expected.spikes[name].reshape(spikes.shape) != 0)
