"""`compare` says what changed, why, and whether a chip could run it."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pytest
import snn_tsa_lava
from matplotlib.text import Text
from snn_tsa_lava.emulator import Emulation
from snn_tsa_lava.loihi import obstacles
from snn_tsa_lava.planning import make_plan

from snn_tsa import SnnTsaWarning


def words_in(figure):
    return " ".join(text.get_text() for text in figure.findobj(Text))


def test_in_float_nothing_changes(maze):
    comparison = snn_tsa_lava.compare(*maze, precision="float")
    assert comparison.decision_agreement == 1 and comparison.first_difference is None
    assert set(comparison.spike_f1.values()) == {1} and set(comparison.zeroed_weights.values()) == {0}
    assert comparison.explanation_similarity == pytest.approx(1)
    assert comparison.approximations == [] and comparison.causes["decisions_kept"].to_dict() == {"all": 3}
    assert "The runs part" not in words_in(comparison.plot())


@pytest.fixture(scope="module")
def huge_weight(one_layer):
    """One huge weight decides the first sample, and small ones decide the second."""
    weight = np.full((2, 10), 0.1)
    weight[0, 5:], weight[:, 0] = 0, [100, -100]
    x = np.zeros((4, 2, 10))
    x[0, 0, 0] = x[:, 1, 1:] = 1
    return one_layer(weight), x


def test_the_compact_form_is_reported_with_what_it_costs_and_why(huge_weight):
    with pytest.warns(SnnTsaWarning, match="lif: most of its weights"):
        comparison = snn_tsa_lava.compare(*huge_weight, compact=True)
    assert comparison.zeroed_weights == {"lif": pytest.approx(13 / 15)}
    assert comparison.decision_agreement == 0.5
    assert comparison.spike_f1 == {"lif": pytest.approx(2 * 4 / (4 + 4 + 1 + 3))}
    assert comparison.explanation_similarity == pytest.approx(0.5)
    assert comparison.first_difference == (1, "lif", 1, 1)
    assert [recording.spikes["lif"][:, 1].sum() for recording in comparison.recordings] == [4, 0]
    kept = {"weights": 1, "biases": 2, "decays": 2, "input": 2, "state": 2, "range": 2, "all": 1}
    assert comparison.causes["decisions_kept"].to_dict() == kept

    # Two weights and two self-loops. Over both samples, one input reaches two neurons, and three resets come in time.
    layer = comparison.layers.loc["lif"]
    assert layer[["process", "neurons", "cores", "synapses", "synaptic_operations"]].tolist() == ["LIF", 2, 1, 4, 2.5]
    assert layer[["threshold", "current", "u"]].tolist() == [128, 12800 / 2**15, 12800 / 2**17]
    for words in ("(86.7%) became zero", "decisions kept: 1 of 2", "at a time: {'weights': 1, 'biases': 2"):
        assert words in repr(comparison)
    for words in (
        "Sample 1\nthe model: predicted class 1",
        "Lava: predicted class 0",
        "part at step 1, neuron 1",
        "4 of 4",
    ):
        assert words in words_in(comparison.plot())
    assert "Lava, fixed" in words_in(comparison.plot(sample=0, ax=plt.subplots(1, 2)[1]))


def test_the_default_form_holds_small_weights_beside_a_huge_one(huge_weight):
    comparison = snn_tsa_lava.compare(*huge_weight)
    assert comparison.first_difference is None and comparison.approximations == [] and comparison.fits_chip
    assert comparison.layers.loc["lif", "synapses"] > 15


def test_a_changed_rule_is_a_cause_of_its_own(one_layer):
    # With its levels, the first neuron never gets past 0. Without them it overtakes the second.
    network = one_layer([[0.45, 0], [0, 2.0]], levels=[0, 1, 2])
    x = np.zeros((12, 1, 2))
    x[:, 0, 0] = x[0, 0, 1] = 1
    with pytest.warns(SnnTsaWarning, match="state_quant is left out"):
        kept = snn_tsa_lava.compare(network, x, approximate=True).causes["decisions_kept"]
    assert kept[kept == 0].index.tolist() == ["rule", "all"]


def test_several_labels_are_kept_only_if_all_are(one_layer):
    network = replace(one_layer([[0.01, 0], [0.01, 50]], threshold=1e9), readout="membrane", task="multilabel")
    with pytest.warns(SnnTsaWarning, match="became zero"):
        comparison = snn_tsa_lava.compare(network, np.tile([[1, 1], [0, 1]], (3, 1, 1)), compact=True)
    assert comparison.decision_agreement == comparison.causes.loc["weights", "decision_agreement"] == 0.5
    assert "the model: predicted label 0, label 1\nLava: predicted label 1" in words_in(comparison.plot())


def test_a_single_output_is_compared_by_its_value(one_layer):
    comparison = snn_tsa_lava.compare(one_layer([[2.0]]), np.ones((4, 1, 1)), precision="float")
    assert comparison.decision_agreement is None
    assert "over the last 4 steps, the output moves by 0 on average" in repr(comparison)
    assert comparison.causes.loc["all"].to_dict() == {"spike_f1": 1, "score_change": 0}
    assert "the model: the output is 4\nLava: the output is 4" in words_in(comparison.plot())


def test_a_regression_is_compared_at_every_step_and_not_only_at_the_last(one_layer):
    # The small weight is rounded to zero. Its spike at step 0 has all but leaked away by the end.
    network = replace(one_layer([[0.1, 100]], beta=0.5, threshold=1e9), readout="membrane")
    x = np.zeros((12, 1, 2))
    x[0, 0, 0] = 1
    comparison = snn_tsa_lava.compare(network, x, labels=[0.5], compact=True)
    np.testing.assert_allclose(comparison.output_change.ravel(), -0.1 * 0.5 ** np.arange(12), rtol=1e-5)
    assert "0.1 at most" in repr(comparison) and "Lava: mean absolute error 0.5" in repr(comparison)
    assert comparison.causes.loc["weights", "score_change"] == pytest.approx(0.2 / 12, rel=1e-3)


def test_labels_give_the_accuracy_of_both_runs(huge_weight):
    with pytest.warns(SnnTsaWarning, match="lif: most of its weights"):
        comparison = snn_tsa_lava.compare(*huge_weight, labels=[0, 1], compact=True)
    assert comparison.accuracy == (1, 0.5) and "Lava: accuracy 50.0% (1 of 2 right)" in repr(comparison)
    assert comparison.culprit is None


@pytest.mark.parametrize(
    ("weight", "rule", "precision", "size", "words"),
    [
        ([[1.0]], {"instant_reset": "subtract"}, "fixed", 1, "lif is no stock process"),
        ([[1.0]], {"alpha": 0.5, "reset": "zero-new"}, "float", 1, "LIFRefractory, which has only a float model"),
        ([[1.0], [1.0]], {"beta": [0.8, 0.9]}, "fixed", 1, "lif has a decay for each neuron"),
        ([[1e-6]], {}, "fixed", 1, "lif needs a weight exponent of -15"),
        ([[1.0]], {"beta": 0.5}, "fixed", 20, "the input current of layer lif needs more than 16 bits"),
        (np.ones((128 * 8192 + 1, 1)), {"reset": "zero-old"}, "float", 1, "about 129 cores, and a chip has 128"),
    ],
)
def test_what_keeps_a_network_off_a_chip_is_named(one_layer, weight, rule, precision, size, words):
    plan = make_plan(one_layer(weight, **rule), precision)
    (obstacle,) = obstacles(plan, Emulation(plan, np.full((1, 1, 1), size)))
    assert words in obstacle


def test_gates_atrlif_and_the_pooling_of_spikes_suit_a_chip(mixed):
    network, _ = mixed
    assert {obstacle.split()[1] for obstacle in obstacles(make_plan(network))} == {"gated", "custom"}
    slow = replace(network.connections[0], delay=100)
    found = obstacles(make_plan(replace(network, connections=(slow, *network.connections[1:]))))
    assert any("a delay of over 63 steps" in obstacle for obstacle in found)
