"""The shortcuts for long, wide or deep runs give what the plain pass over the whole tape gives."""

import numpy as np
import pytest
import torch
from torch import nn

import snn_tsa
from tests.runs.test_module_runs import assert_close, by_operations
from tests.zoo import QUIET, Written

pytestmark = QUIET

RESETS = {
    "subtract": lambda u, z, threshold: u - z,
    "adaptive": lambda u, z, threshold: u - z * threshold,
    "by a mask": lambda u, z, threshold: u.masked_fill(z.bool(), -0.2),
    "to a level": lambda u, z, threshold: u * (1 - z) - 0.2 * z,
    "towards a level": lambda u, z, threshold: u - z * (u + 0.2),
    "lerp": lambda u, z, threshold: torch.lerp(u, torch.tensor(-0.2), z),
    "in place": lambda u, z, threshold: setattr(u, "data", u.data.sub_(z)) or u,
    "adaptive, a step late": lambda u, z, threshold: u,
}


def two_layers(reset, width=10, steps=64):
    def body(m, x):
        u = v = z = a = 0
        outputs = []
        for frame in x:
            a = 0.9 * a + z
            threshold = 1 + 0.3 * a if "adaptive" in reset else 1
            u = 0.9 * u + m.first(frame) - (z * threshold if "late" in reset else 0)
            z = (u - threshold > 0).float()
            u = RESETS[reset](u, z, threshold)
            v = 0.9 * v + m.second(z)
            outputs.append((v > 1).float())
            v = v - outputs[-1]
        return torch.stack(outputs)

    torch.manual_seed(0)
    model = Written(body, first=nn.Linear(6, width), second=nn.Linear(width, 3))
    model.first.weight.data *= 2
    model.second.weight.data = 2 * model.second.weight.data + 1 / width
    return model, (torch.rand(steps, 4, 6) < 0.4).float()


@pytest.mark.parametrize("reset", RESETS)
def test_one_pass_ranks_a_layer_as_a_pass_of_its_own_does(reset):
    model, x = two_layers(reset, steps=10)
    together, alone = (snn_tsa.rank_neurons(model, x, layer=layer) for layer in (None, "spikes1"))
    assert_close(*(table.sort_values("neuron").relevance.to_numpy() for table in (together, alone)), 1e-4)


@pytest.mark.parametrize("reset", RESETS)
@pytest.mark.parametrize("method", ["gradient", "path-s"])
def test_a_long_input_has_the_map_of_the_tape(reset, method):
    model, x = two_layers(reset)
    assert_close(snn_tsa.explain(model, x, method=method).values, by_operations(model, x, method).values, 1e-4)


@pytest.mark.parametrize(
    ("spelling", "usual", "width"),
    [("towards a level", "to a level", 10), ("lerp", "to a level", 10), ("in place", "subtract", 4096)],
)
def test_spellings_of_a_reset_have_one_path_map(spelling, usual, width):
    found, expected = (snn_tsa.explain(*two_layers(reset, width, 8), method="path-s") for reset in (spelling, usual))
    assert_close(found.values, expected.values, 1e-4)


class Neurons(nn.Module):
    def __init__(self, in_place):
        super().__init__()
        self.in_place, self.v = in_place, 0.0

    def forward(self, x):
        u = x.add_(self.v) if self.in_place else x + self.v
        spikes = (u >= 1).float()
        self.v = u - spikes
        return spikes


class Deep(nn.Module):
    """One step of five convolutions on a static image. Some `kind`s show only after the first steps."""

    def __init__(self, kind):
        super().__init__()
        torch.manual_seed(0)
        self.kind, self.past = kind, []
        self.convolutions = nn.ModuleList(nn.Conv2d(4, 4, 3, padding=1) for _ in range(5))
        self.neurons = nn.ModuleList(Neurons(kind == "in place") for _ in range(5))
        self.loop, self.head = nn.Conv2d(4, 4, 1, bias=False), nn.Linear(144, 3)
        for convolution in self.convolutions:
            convolution.weight.data = 1.5 * convolution.weight.data + 0.03

    def reset(self):
        self.past = []

    def forward(self, x):
        layers = 4 if self.kind == "late layer" and len(self.past) < 3 else 5
        for number in range(layers):
            current = self.convolutions[number](x)
            if self.kind == "late loop" and number == 1 and len(self.past) >= 2:
                current = current + self.loop(self.past[-2])
            x = self.neurons[number](current)
        self.past.append(x)
        return self.head(x.flatten(1))


IMAGES = torch.rand(3, 4, 6, 6, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("kind", ["late layer", "late loop"])
def test_steps_that_differ_from_the_first_are_not_counted_from_those(kind):
    found, expected = snn_tsa.explain(Deep(kind), IMAGES, steps=16), by_operations(Deep(kind), IMAGES, "auto", steps=16)
    assert found.method == expected.method
    assert_close(found.values, expected.values, 1e-4)


@pytest.mark.parametrize("steps", [6, 16])
def test_lrp_is_the_same_for_neurons_that_write_to_their_input(steps):
    found, expected = (snn_tsa.explain(Deep(kind), IMAGES, steps=steps) for kind in ("in place", "plain"))
    assert found.method == "lrp"
    assert_close(found.values / abs(expected.values).max(), expected.values / abs(expected.values).max(), 1e-3)


def test_the_sums_of_a_stream_are_those_of_its_maps_also_against_the_target_itself():
    def body(m, x):
        u = v = 0
        outputs = []
        for frame in x:
            u = 0.3 * u + 4 * m.first(frame) * m.gate(frame).sigmoid()
            z = (u > 0.4).float()
            u, v = u * (1 - z), 0.3 * v + 2 * m.second(z) + 0.1
            outputs.append((v > 0.6).float())
            v = v * (1 - outputs[-1])
        return torch.stack(outputs)

    torch.manual_seed(0)
    model = Written(body, first=nn.Linear(4, 8), gate=nn.Linear(4, 8), second=nn.Linear(8, 3))
    x = (torch.rand(12, 4) < 0.5).float()
    for rival in range(3):
        stream = snn_tsa.explain_stream(model, x, window=8, method="path-s", against=rival, progress=False)
        assert_close(stream.by_channel, np.stack([stream[t].values.sum((0, 1)) for t in range(12)]), 1e-4)
