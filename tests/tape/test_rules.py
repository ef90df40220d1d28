"""Two spellings of one operation pass back the same slopes."""

import pytest
import torch
import torch.nn.functional as F

import snn_tsa
from tests.capture.plain import BATCH, STEPS, assert_close, assert_explains, lif, spikes, written

GENERATOR = torch.Generator().manual_seed(0)
SQUARE, OUT_OF_CUBE = (torch.randn(shape, generator=GENERATOR) for shape in [(9, 9), (8, 9)])


def centred_and_scaled(x, axes):
    return (x - x.mean(axes, keepdim=True)) * (x.var(axes, correction=0, keepdim=True) + 1e-5).rsqrt()


def cube(s):
    """[rows, 1, 3, 3, 3], with many ties."""
    return s.repeat(1, 3).roll(1, 1).view(-1, 1, 3, 3, 3)


def corners(cells):
    """The maxima of windows of 2 with a stride of 2, of which the last along each axis is cut short."""
    halves = slice(2), slice(2, 3)
    return torch.stack([cells[..., a, b, c].amax((1, 2, 3, 4)) for a in halves for b in halves for c in halves], 1)


def square(s):
    return s.view(-1, 3, 3)


PAIRS = {
    "addmm that adds its own factor": (lambda s: torch.addmm(s, s, SQUARE), lambda s: s + s @ SQUARE),
    "the order of amax's axes": (
        lambda s: s + square(s).amax((2, 1))[:, None],
        lambda s: s + F.max_pool2d(square(s)[:, None], 3)[:, 0, 0],
    ),
    "max_pool3d that rounds up": (
        lambda s: F.max_pool3d(cube(s), 2, ceil_mode=True).flatten(1) @ OUT_OF_CUBE,
        lambda s: corners(cube(s)) @ OUT_OF_CUBE,
    ),
    "layer norm": (lambda s: F.layer_norm(s @ SQUARE, [9]), lambda s: centred_and_scaled(s @ SQUARE, 1)),
    "group norm": (
        lambda s: F.group_norm(s @ SQUARE, 3),
        lambda s: centred_and_scaled(square(s @ SQUARE), 2).flatten(1),
    ),
    "instance norm": (
        lambda s: F.instance_norm(square(s @ SQUARE)).flatten(1),
        lambda s: centred_and_scaled(square(s @ SQUARE), 2).flatten(1),
    ),
}


def with_between(between):
    return written(lambda m, x: m.head(between(lif(m.fc(x)).flatten(0, 1))).view(STEPS, BATCH, -1).sum(0))


@pytest.mark.parametrize("method", ["gradient", "path-s"])
@pytest.mark.parametrize("name", PAIRS)
def test_two_spellings_give_one_map(name, method):
    found, expected = (snn_tsa.explain(with_between(each), spikes(), method=method) for each in PAIRS[name])
    assert_explains(found, expected.scores)
    assert_close(found.values, expected.values, 1e-3)


class Packing(torch.nn.Module):
    """One step of neurons. If they `pack`, their spikes are a part of a larger tensor."""

    def __init__(self, pack):
        super().__init__()
        self.pack = pack

    def forward(self, current, u):
        u = 0.9 * u + current
        fired = (u > 1).float()
        return torch.stack([fired, 0 * fired])[0] if self.pack else fired, u - fired


def test_tsa_follows_spikes_that_are_a_part_of_a_larger_tensor():
    def body(m, x):
        u = scores = 0
        for frame in x:
            fired, u = m.neurons(m.fc(frame), u)
            scores = scores + m.head(fired)
        return scores

    found, expected = (snn_tsa.explain(written(body, neurons=Packing(p)), spikes(), method="tsa-s") for p in (1, 0))
    assert expected.values.any()
    assert_close(found.values, expected.values)


def test_the_gate_on_a_count_of_spikes_may_come_long_before_it():
    def explained(distance):
        def fire(u):
            gate = u >= 1
            for _ in range(distance):
                u.square()
            return gate * u.floor()

        return snn_tsa.explain(written(lambda m, x: m.head(lif(m.fc(x), fire).sum(0))), spikes())

    assert_close(explained(5).values, explained(0).values)
