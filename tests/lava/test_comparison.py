import numpy as np
import pytest
import snn_tsa_lava
from matplotlib.text import Text
from snn_tsa_lava import chip
from snn_tsa_lava.fixed import fixed_plan
from snn_tsa_lava.plan import float_plan

from snn_tsa import SnnTsaWarning
from snn_tsa.engine import simulate


def test_in_float_nothing_changes(maze):
    comparison = snn_tsa_lava.compare(*maze, precision="float")
    assert comparison.decision_agreement == 1
    assert set(comparison.spike_f1.values()) == {1} and set(comparison.zeroed_weights.values()) == {0}
    assert comparison.explanation_similarity == pytest.approx(1)
    assert comparison.approximations == [] and comparison.fits_chip


def test_one_huge_weight_is_reported_with_what_it_costs(one_layer):
    weight = np.full((2, 10), 0.1)
    weight[0, 0] = 100
    x = np.zeros((4, 2, 10))
    x[0, 0, 0] = 1  # The huge weight decides the first sample, and small ones decide the second.
    x[:, 1, 1:] = 1
    weight[0, 5:] = 0
    with pytest.warns(SnnTsaWarning, match="lif: nearly all"):
        comparison = snn_tsa_lava.compare(one_layer(weight), x)
    assert comparison.zeroed_weights == {"lif": pytest.approx(14 / 15)}
    assert comparison.decision_agreement == 0.5
    assert comparison.spike_f1 == {"lif": pytest.approx(2 * 4 / (4 + 4 + 1 + 3))}
    assert comparison.explanation_similarity == pytest.approx(0.5)
    assert "lif: nearly all of its weights (93.3%) became zero" in repr(comparison)
    assert "decisions kept: 1 of 2" in repr(comparison)
    titles = " ".join(text.get_text() for text in comparison.plot(sample=1).findobj(Text))
    assert "Model" in titles and "Lava, fixed point" in titles


def test_a_single_output_is_compared_by_its_value(one_layer):
    comparison = snn_tsa_lava.compare(one_layer([[2.0]]), np.ones((4, 1, 1)), precision="float")
    assert comparison.decision_agreement is None
    assert "of mean size 4, moves by 0 on average" in repr(comparison)


def test_what_keeps_a_network_off_a_chip_is_named(one_layer):
    wide = one_layer(np.ones((128 * 8192 + 1, 1)))
    custom, strong = one_layer([[1.0]], alpha=0.5), one_layer([[1.0]])
    for plan, size, words in [
        (float_plan(wide), 1, "a chip has 128 cores"),
        (float_plan(custom), 1, "lif is no stock process"),
        (fixed_plan(strong), 200, "the input current of lif needs more than 16 bits"),
    ]:
        assert chip.obstacles(plan, simulate(plan.network, np.full((1, 1, 1), size, np.float32))) == [words]
