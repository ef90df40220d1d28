"""In fixed point, the parameters fit Loihi's registers and stay precise, and the Recording tells what was rounded."""

from dataclasses import replace

import numpy as np
import pytest
import snn_tsa_lava
from snn_tsa_lava.emulator import Emulation, input_notes
from snn_tsa_lava.loihi import split
from snn_tsa_lava.mappings import with_stock_rules
from snn_tsa_lava.planning import make_plan
from snn_tsa_lava.processes import blueprint, recording_of

import snn_tsa
from snn_tsa import InputError, SnnTsaWarning, UnsupportedModelError
from snn_tsa.values.network.graph import incoming
from snn_tsa.values.network.operations import Bias, Conv
from snn_tsa.values.network.portable import Matrix
from tests.zoo import infer_membranes, simulate

RULES = {
    "subtract": {},
    "zero": {"reset": "zero-old"},
    "synaptic": {"alpha": 0.5},
    "synaptic zero": {"alpha": 0.5, "reset": "zero-new"},
    "synaptic zero now": {"alpha": 0.5, "reset": "zero-new", "instant_reset": "zero"},
}


def with_bias(network, bias):
    (connection,) = network.connections
    operations = *connection.operations, Bias(np.array(bias, np.float32))
    return replace(network, connections=(replace(connection, operations=operations),))


@pytest.mark.parametrize(
    ("weights", "compact", "parts"),
    [
        ([101, -50, 0], False, [([202, -100, 0], -1)]),
        ([1024, -512], False, [([128, -64], 3)]),
        ([819.2, -204.8, 2.048], False, [([204, -52, 0], 2), ([3, 3, 2], 0)]),
        ([819.2, -204.8, 2.048], True, [([204, -52, 0], 2)]),
        ([-2048, -256], False, [([-128, -16], 4)]),
    ],
)
def test_weights_are_split_as_worked_out_by_hand(weights, compact, parts):
    found = split(Matrix(np.array([weights], float)), compact=compact)
    assert [(mantissas.toarray()[0].tolist(), exponent) for mantissas, exponent in found] == parts


def test_a_layer_is_rounded_as_worked_out_by_hand(one_layer):
    plan = make_plan(one_layer([[0.4, -0.1, 0.001, 0.0001]], beta=0.9))
    parameters = blueprint(plan, "custom")["neurons"]["lif"]["arguments"]
    assert [parameters[name] for name in ("du", "dv", "vth")] == [409, 4095, 2048]
    assert plan.zeroed == {"lif": pytest.approx(1 / 4)}
    np.testing.assert_array_equal(plan.network.connections[0].operations[0].weight * 2048, [[819, -205, 2, 0]])
    assert plan.network.layers["lif"].neuron.beta == 1 - 410 / 4096


def test_every_parameter_lies_within_loihis_range(maze, mixed, one_layer):
    tiny, huge = one_layer([[1e-4, -3e-5]]), one_layer([[900.0, 5.0], [0.1, 0.1]])
    ranges = {"du": (0, 4095), "dv": (0, 4095), "vth": (0, 2**17 - 1), "theta_0": (0, 4095), "bias_exp": (0, 7)}
    ranges["bias_mant"] = -4096, 4095
    for network in (maze[0], mixed[0], tiny, huge, replace(one_layer([[0.4]], threshold=1e9), readout="membrane")):
        described = blueprint(make_plan(network), "custom")
        for neurons in described["neurons"].values():
            for name, values in neurons["arguments"].items():
                if name in ranges:
                    assert np.asarray(values).dtype.kind == "i"
                    assert ranges[name][0] <= np.min(values) <= np.max(values) <= ranges[name][1]
            assert not any(np.ndim(neurons["arguments"].get(name)) for name in ("vth", "theta_0"))
        for weights in (synapses["weights"] for synapses in described["synapses"]):
            if weights.min() < 0 < weights.max():
                assert -256 <= weights.min() <= weights.max() <= 254 and not (weights % 2).any()
            else:
                assert abs(weights).max() <= 255


def test_a_small_bias_beside_a_large_weight_fires_in_silence(one_layer):
    network, x = with_bias(one_layer([[0.5, -12], [0.5, 0.5]], beta=0.98), [0.04, 0.04]), np.zeros((200, 1, 2))
    expected = snn_tsa.record(network, x).spikes["lif"]
    assert expected.sum() == 10
    np.testing.assert_array_equal(snn_tsa_lava.run(network, x, precision="fixed").spikes["lif"], expected)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("small", [0.031, 0.11])
@pytest.mark.parametrize("through", ["weights", "bias"])
def test_a_neuron_keeps_its_spikes_beside_one_with_300_times_its_input(one_layer, rule, small, through):
    sizes, x = np.array([small, 300 * small]), np.ones((400, 1, 1), np.float32)
    network = one_layer(sizes[:, None] * (through == "weights"), beta=0.98, **RULES[rule])
    network = with_bias(network, sizes * (through == "bias"))
    emulation, expected = Emulation(make_plan(network), x), simulate(network, x).spikes["lif"].sum((0, 1))
    assert expected[0] >= 7 and emulation.overflow is None
    np.testing.assert_allclose(emulation.spikes["lif"].sum((0, 1)), expected, rtol=0.02)


@pytest.mark.parametrize("rule", RULES)
def test_a_membrane_that_just_reaches_the_threshold_does_not_fire(one_layer, rule):
    plan = make_plan(one_layer([[1.0], [1.01], [20.0]], **RULES[rule]))
    assert Emulation(plan, np.ones((1, 1, 1))).spikes["lif"].ravel().tolist() == [False, True, True]


def test_the_recording_holds_the_network_that_really_ran(maze):
    plan = make_plan(maze[0], compact=True)
    emulation = Emulation(plan, maze[1])
    recording = recording_of(plan, maze[1], emulation.spikes, emulation.crossings)
    assert recording.rounded
    x = np.rint(maze[1] * 256) / 256
    rounded, unrounded = (infer_membranes(n, x, recording.spikes) for n in (recording.network, maze[0]))
    for name in ("pooled", "rows", "back"):  # Their input is whole, so only the decay is truncated.
        errors = [abs(r.membranes[name] - recording.membranes[name]).max() for r in (rounded, unrounded)]
        assert errors[0] < 1e-3 and errors[1] > 5 * errors[0]
    assert abs(rounded.membranes["conv"] - recording.membranes["conv"]).mean() < 0.005
    # The sum of an analog input is rounded down, by less than a unit a step, and the bias's fraction of a unit starts
    # before the lag. This layer has no leak, so both add up.
    lost = (rounded.membranes["there"] - recording.membranes["there"]) * plan.layers["there"].scale
    assert (abs(lost) < plan.layers["there"].lag / 2 + 1 + np.arange(len(x))[:, None, None]).all()
    assert any(isinstance(step, Conv) for step in incoming(recording.network, "pooled")[0].operations)


def test_by_default_every_membrane_is_what_the_models_own_rule_makes_of_the_spikes(mixed):
    network, x = mixed
    plan = make_plan(network)
    emulation = Emulation(plan, x)
    found = recording_of(plan, x, emulation.spikes, emulation.crossings)
    implied = infer_membranes(network, x, found.spikes)
    for name in network.layers:
        np.testing.assert_allclose(found.membranes[name], implied.membranes[name], rtol=2e-3, atol=5e-3)


@pytest.mark.parametrize(
    ("rule", "words", "process"),
    [
        ({"instant_reset": "subtract"}, "reset_delay=False becomes a self-loop", "LIF"),
        ({"instant_reset": "subtract", "alpha": 0.5}, "reset_delay=False becomes reset_delay=True", "ATRLIF"),
        ({"beta": 1.0, "alpha": 0.5}, "the reset by subtraction becomes a reset to zero", "LIF"),
        ({"levels": [-1, 0, 1, 2]}, "state_quant is left out", "LIF"),
    ],
)
def test_a_rule_without_a_stock_process_is_changed_only_on_request(one_layer, rule, words, process):
    network = one_layer([[0.4]], **rule)
    assert type(snn_tsa_lava.to_processes(network, precision="fixed").layers["lif"]).__name__ == "RuleLIF"
    with pytest.warns(SnnTsaWarning, match=f"lif: {words}"):
        layers = snn_tsa_lava.to_processes(network, precision="fixed", approximate=True).layers
    assert type(layers["lif"]).__name__ == process


def test_the_self_loop_for_an_instant_reset_keeps_the_spikes_of_a_moderate_input(one_layer):
    network, x = one_layer([[0.5]], beta=0.75, instant_reset="subtract"), np.ones((50, 1, 1), np.float32)
    expected = simulate(network, x).spikes["lif"]
    assert expected.any()
    np.testing.assert_array_equal(simulate(with_stock_rules(network)[0], x).spikes["lif"], expected)


@pytest.mark.parametrize("rule", [{"reset": "none"}, {"threshold": 1e9}])
def test_an_output_that_is_only_read_keeps_its_membrane_until_it_saturates(one_layer, rule):
    network = replace(one_layer([[0.4, -0.2], [-0.4, -0.4]], alpha=0.9, beta=0.98, **rule), readout="membrane")
    x = np.ones((200, 2, 2), np.float32) * np.float32([[1], [2]])
    with pytest.warns(SnnTsaWarning, match="lif: its membrane saturated at 512 either way"):
        found = snn_tsa_lava.run(network, x, precision="fixed").membranes["lif"]
    np.testing.assert_allclose(found, simulate(network, x).membranes["lif"].clip(-512), rtol=0.01, atol=0.01)


@pytest.mark.parametrize(
    ("weight", "rule", "words", "headroom"),
    [
        # A threshold has 1,024 units, so the state ends at 128, which 13 steps of 10 pass. 60 steps need 8 times that.
        (-1.0, {"beta": 1.0}, "wraps around: at step 12", 8),
        (1.0, {"beta": 1.0, "threshold": 1e9, "reset": "zero-old"}, "fires: at step 12", 8),
    ],
)
def test_a_state_that_overflows_is_refused_with_the_headroom_that_it_needs(one_layer, weight, rule, words, headroom):
    network, x = one_layer([[0.01], [weight]], **rule), np.full((60, 1, 1), 10)
    with pytest.raises(UnsupportedModelError, match=f"'lif' overflows .* {words}, neuron 1 .* headroom={headroom} "):
        snn_tsa_lava.run(network, x, precision="fixed")
    found = snn_tsa_lava.run(network, x, precision="fixed", headroom=headroom).membranes["lif"]
    assert found[-1, 0, 1] == pytest.approx(600 * weight, rel=0.01)


def test_an_inhibition_that_defeats_the_gate_is_refused(one_layer):
    network, x = one_layer([[0.5]], alpha=0.5, reset="zero-new"), np.array([3, -9, 0]).reshape(3, 1, 1)
    with pytest.raises(UnsupportedModelError, match="misses a reset: at step 1, neuron 0"):
        snn_tsa_lava.run(network, x, precision="fixed")


def test_many_small_weights_on_large_inputs_do_not_overflow_their_sum(one_layer):
    network, x = one_layer(np.full((1, 500), 3e-6)), np.full((12, 1, 500), 255)
    found = snn_tsa_lava.run(network, x, precision="fixed").membranes["lif"]
    np.testing.assert_allclose(found, snn_tsa.record(network, x).membranes["lif"], atol=0.03)


def test_an_input_too_large_for_a_graded_spike_is_refused(one_layer):
    with pytest.raises(InputError, match="within 32768 of zero, but it reaches 40000"):
        snn_tsa_lava.run(one_layer([[0.1]]), np.full((2, 1, 1), -40_000), precision="fixed")


def test_only_a_small_input_is_warned_of_for_its_rounding(maze):
    network, x = maze
    plan = make_plan(network)
    assert not input_notes(plan, x)
    assert "rounded to multiples of 1/256" in input_notes(plan, x / 100)[0]
