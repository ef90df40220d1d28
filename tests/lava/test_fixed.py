"""In fixed point, Lava does Loihi's integer arithmetic, and the Recording tells what was rounded."""

from dataclasses import replace

import numpy as np
import pytest
import snn_tsa_lava
from snn_tsa_lava.fixed import fixed_plan
from snn_tsa_lava.plan import CLOCK
from snn_tsa_lava.rules import with_stock_rules

import snn_tsa
from snn_tsa import InputError, SnnTsaWarning, UnsupportedModelError
from snn_tsa.engine import infer_membranes, simulate
from snn_tsa.values.network import INPUT
from snn_tsa.values.network.graph import incoming
from snn_tsa.values.network.operations import Conv


def emulate(plan, x):
    """Loihi's equations for one sample, step by step in Lava's own timing, with integers only."""

    def decay(state, loss):
        return np.sign(state) * (np.abs(state) * (4096 - loss) // 4096)

    cells = plan.populations
    u, v = ({name: np.zeros(len(p.scale), int) for name, p in cells.items()} for _ in "uv")
    sent = {name: {} for name in cells} | {INPUT: dict(enumerate(np.rint(256 * x).astype(int)))}
    crossed = {name: [] for name in cells}
    for t in range(len(x) + plan.lag):
        for name, p in cells.items():
            a = 0
            for s in p.synapses:
                clock = np.array([t >= p.lag], int)
                spikes = clock if s.source == CLOCK else sent[s.source].get(t - 1 - s.delay)
                if spikes is not None:
                    total = s.weights.toarray().astype(int) @ spikes.ravel()
                    a += (total << (s.exponent + 32 - 8 * (s.source == INPUT))) >> 32
            u[name] = decay(u[name], p.du + 1) + 64 * a
            crossed[name].append(decay(v[name], p.dv) + u[name])
            sent[name][t] = crossed[name][t] > 64 * p.vth
            v[name] = np.where(sent[name][t], 0, crossed[name][t])
    return {name: np.array(crossed[name][p.lag :][: len(x)]) for name, p in cells.items()}


def test_lava_agrees_bit_for_bit_with_an_integer_emulator(maze, maze_on_lava):
    network, x = maze
    plan, recording = fixed_plan(network), maze_on_lava["fixed"]
    for sample in range(x.shape[1]):
        for name, crossed in emulate(plan, x[:, sample]).items():
            population = plan.populations[name]
            membranes, spikes = (
                values[name][:, sample].reshape(crossed.shape) for values in (recording.membranes, recording.spikes)
            )
            np.testing.assert_array_equal(np.rint(membranes * population.scale * 64), crossed)
            np.testing.assert_array_equal(spikes != 0, crossed > 64 * population.vth)


def test_every_parameter_lies_within_loihis_range(maze, one_layer):
    tiny, huge = one_layer([[1e-4, -3e-5]]), one_layer([[900.0, 5.0]])
    for network in (maze[0], tiny, huge, replace(one_layer([[0.4]], threshold=1e9), readout="membrane")):
        for p in fixed_plan(network).populations.values():
            assert 0 < p.vth < 2**17
            assert min(p.du.min(), p.dv.min()) >= 0 and max(p.du.max(), p.dv.max()) <= 4095
            for weights in (synapses.weights.data for synapses in p.synapses):
                assert abs(weights).max() <= 255 and (weights.max() < 0 or not (weights % 2).any())


def test_a_layer_is_rounded_as_worked_out_by_hand(one_layer):
    # 254 / 0.4 = 635 units for a threshold, which the self-loop holds as 158 * 2**2 = 632.
    plan = fixed_plan(one_layer([[0.4, -0.1, 0.001]], beta=0.9))
    (population,) = plan.populations.values()
    weights, loop = population.synapses
    assert weights.weights.toarray().tolist() == [[252, -64, 0]]
    assert (loop.weights[0, 0], loop.exponent, population.vth) == (-158, 2, 632)
    assert (population.du[0], population.dv[0]) == (409, 4095)
    assert plan.zeroed == {"lif": pytest.approx(1 / 3)}
    np.testing.assert_allclose(plan.network.connections[0].operations[0].weight, [[252 / 632, -64 / 632, 0]])
    assert plan.network.layers["lif"].neuron.beta == 1 - 410 / 4096


def test_the_recording_holds_the_network_that_really_ran(maze, maze_on_lava):
    recording = maze_on_lava["fixed"]
    assert recording.rounded
    x = np.rint(maze[1] * 256) / 256
    rounded, unrounded = (infer_membranes(n, x, recording.spikes) for n in (recording.network, maze[0]))
    for name in ("pooled", "rows", "back"):  # Their input is whole, so only the decay is truncated.
        errors = [abs(r.membranes[name] - recording.membranes[name]).max() for r in (rounded, unrounded)]
        assert errors[0] < 1e-3 and errors[1] > 5 * errors[0]
    for name in ("conv", "there"):
        assert abs(rounded.membranes[name] - recording.membranes[name]).mean() < 0.05
    assert any(isinstance(step, Conv) for step in incoming(recording.network, "pooled")[0].operations)


@pytest.mark.parametrize(
    ("rule", "words", "becomes"),
    [
        ({"reset": "zero-new", "alpha": 0.5}, "the step after a zero reset takes input", "zero-old"),
        ({"reset": "subtract", "alpha": 0.5}, "the reset 'subtract' becomes a reset to zero", "zero-old"),
        ({"reset": "none", "alpha": 0.5}, "the reset 'none' becomes a reset to zero", "zero-old"),
        ({"instant_reset": "subtract"}, "reset_delay=False becomes a self-loop", "none"),
        ({"levels": [-1, 0, 1, 2]}, "state_quant is left out", "subtract"),
    ],
)
def test_a_rule_without_a_stock_process_is_approximated_aloud(one_layer, rule, words, becomes):
    network = one_layer([[0.4]], **rule)
    with pytest.warns(SnnTsaWarning, match=f"lif: {words}"):
        layers = snn_tsa_lava.to_processes(network, precision="fixed").layers
    assert type(layers["lif"]).__name__ == "LIF"
    neuron = fixed_plan(network).network.layers["lif"].neuron
    assert (neuron.reset, neuron.instant_reset, neuron.levels) == (becomes, "none", None)


def test_the_self_loop_for_an_instant_reset_keeps_the_spikes_of_a_moderate_input(one_layer):
    network, x = one_layer([[0.5]], beta=0.75, instant_reset="subtract"), np.ones((50, 1, 1), np.float32)
    expected = simulate(network, x).spikes["lif"]
    assert expected.any()
    np.testing.assert_array_equal(simulate(with_stock_rules(network)[0], x).spikes["lif"], expected)


def test_an_output_that_is_only_read_keeps_its_membrane_until_it_saturates(one_layer):
    network = replace(one_layer([[0.4, -0.2], [-0.4, -0.4]], alpha=0.9, beta=0.98, reset="none"), readout="membrane")
    x = np.ones((200, 1, 2), np.float32)
    with pytest.warns(SnnTsaWarning, match="lif: never fires.*lif: its membrane saturated"):
        found = snn_tsa_lava.run(network, x, precision="fixed").membranes["lif"][:, 0]
    np.testing.assert_allclose(found[:, 0], simulate(network, x).membranes["lif"][:, 0, 0], rtol=0.02)
    assert found[-1, 1] == pytest.approx(-(2**17) * 0.4 / 254, rel=0.01)


@pytest.mark.parametrize(
    ("weight", "rule", "words"),
    [(-1.0, {}, "wraps"), (1.0, {"threshold": 1e9, "reset": "zero-old"}, "fires")],
)
def test_a_state_that_overflows_is_reported(one_layer, weight, rule, words):
    # A weight of 1 is 254 units, so the state ends at 2**17 / 254 = 516, which 52 steps of 10 pass.
    network = one_layer([[0.1], [weight]], beta=1.0, **rule)
    with pytest.raises(UnsupportedModelError, match=f"'lif' overflows .* {words}: at step 51, neuron 1 .* 516"):
        snn_tsa_lava.run(network, np.full((60, 1, 1), 10), precision="fixed")


def test_many_small_weights_on_large_inputs_do_not_overflow_their_sum(one_layer):
    network, x = one_layer(np.full((1, 500), 3e-6)), np.full((12, 1, 500), 255)
    found = snn_tsa_lava.run(network, x, precision="fixed").membranes["lif"]
    np.testing.assert_allclose(found, snn_tsa.record(network, x).membranes["lif"], atol=0.03)


def test_an_input_too_large_for_a_graded_spike_is_refused(one_layer):
    with pytest.raises(InputError, match="within 32768 of zero, but it reaches 40000"):
        snn_tsa_lava.run(one_layer([[0.1]]), np.full((2, 1, 1), -40_000), precision="fixed")
