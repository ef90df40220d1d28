"""A Network that goes on without its model holds at other lengths than the traced one."""

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

from snn_tsa import UnsupportedModelError, explain, explain_dataset, explain_stream, trace


class Model(nn.Module):
    """One layer, which gets its input `delay` steps late and divided by `divisor(steps)`. `read` gives the scores."""

    def __init__(self, by_hand, delay=0, divisor=lambda steps: 1, read=lambda spikes: spikes.sum(0)):
        super().__init__()
        torch.manual_seed(0)
        self.now, self.late = nn.Linear(6, 3), nn.Linear(6, 3, bias=False)
        for weight in (self.now.weight, self.late.weight):
            nn.init.normal_(weight, 0.1, 0.4)
        self.lif = None if by_hand else snn.Leaky(0.8)
        self.delay, self.divisor, self.read = delay, divisor, read

    def forward(self, x):
        membrane, spikes = torch.zeros(x.shape[1], 3), []
        for step in range(len(x)):
            current = self.now(x[step]) / self.divisor(len(x))
            if self.delay and step >= self.delay:
                current = current + self.late(x[step - self.delay])
            if self.lif:
                fired, membrane = self.lif(current, membrane)
            else:
                membrane = 0.8 * membrane + current
                fired = (membrane > 1).float()
                membrane = membrane - fired
            spikes.append(fired)
        return self.read(torch.stack(spikes))


X = (torch.rand(60, 4, 6, generator=torch.Generator().manual_seed(1)) < 0.4).float()
pytestmark = pytest.mark.parametrize("by_hand", [False, True], ids=["snnTorch", "by hand"])


@pytest.mark.parametrize(
    "options", [{"delay": 16}, {"read": lambda spikes: spikes.sum(0) / 12}], ids=["delay", "divisor equal to the steps"]
)
def test_what_a_short_input_does_not_show_is_in_the_network(by_hand, options):
    model = Model(by_hand, **options)
    network = trace(model, X[:12])
    for x in (X, X[:12]):
        np.testing.assert_allclose(explain(network, x).scores, model(x).detach(), rtol=1e-6)


@pytest.mark.parametrize(
    "options",
    [{"read": lambda spikes: spikes[-20:].sum(0)}, {"divisor": lambda steps: steps / 12}],
    ids=["last steps", "scaled by the length"],
)
def test_a_network_that_holds_at_one_length_only_is_refused(by_hand, options):
    with pytest.raises(UnsupportedModelError, match="something else on 112 steps than on the 12"):
        trace(Model(by_hand, **options), X[:12])


def test_a_stream_refuses_a_model_that_uses_its_length_inside(by_hand):
    with pytest.raises(UnsupportedModelError, match="uses that length"):
        explain_stream(Model(by_hand, divisor=lambda steps: steps / 30), X[:, 0], window=60)


def test_a_stream_has_a_delay_that_a_short_run_does_not_show(by_hand):
    model = Model(by_hand, delay=16)
    np.testing.assert_array_equal(explain_stream(model, X[:, 0], window=60)[-1].scores, model(X[:, :1]).detach())


def test_a_longer_sample_of_a_data_set_gets_its_delayed_input(by_hand, tmp_path):
    model = Model(by_hand, delay=16)
    explained = explain_dataset(model, [X[:12, 0]] * 8 + [X[:, 1]], tmp_path / "maps.h5")
    np.testing.assert_array_equal(explained.scores[8], model(X)[1].detach())
