from math import exp

import pytest
import torch
from snntorch import surrogate

from snn_tsa.training.models import LeakyClassifier, PaperNetwork, rest, run


def leaky(sizes):
    model = LeakyClassifier(sizes)
    for _, lif in model.layers():
        torch.nn.init.uniform_(lif.beta, 0.3, 0.99)
    return model


def paper(sizes):
    model = PaperNetwork(sizes, exp(-1))
    for _, lif in model.layers():
        lif.spike_grad = surrogate.fast_sigmoid(slope=100)
    return model


@pytest.fixture(params=[(make, hidden) for make in (leaky, paper) for hidden in ([], [9], [9, 7])])
def case(request):
    make, hidden = request.param
    torch.manual_seed(0)
    model = make([5, *hidden, 3])
    for fc, _ in model.layers():
        torch.nn.init.normal_(fc.weight, 0.15, 0.3)
    x = (torch.rand(60, 4, 5) < 0.3).float()
    assert 0.02 < model(x)[0].mean() < 0.98
    return model, x, dict(model.named_parameters())


def assert_same_gradients(ours, theirs, values):
    direction = torch.randn_like(ours)
    found, expected = (torch.autograd.grad(y, list(values.values()), direction) for y in (ours, theirs))
    for one, other in zip(found, expected, strict=True):
        assert other.any()
        torch.testing.assert_close(one, other, rtol=0, atol=1e-4 * other.abs().max().item())


def test_membranes_and_gradients_are_those_of_snntorch(case):
    model, x, values = case
    ours, theirs = run(model, values, x, rest(model, 4)), model(x)[1]
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-5)
    assert_same_gradients(ours, theirs, values)


def test_a_run_in_pieces_carries_its_state_and_spikes_under_way(case):
    model, x, values = case
    states = rest(model, 4)
    pieces = [run(model, values, piece, states) for piece in x.split([1, 7, 2, 20, 30])]
    torch.testing.assert_close(torch.cat(pieces), model(x)[1], rtol=1e-5, atol=1e-5)


def test_gradients_from_a_carried_state_are_those_of_snntorch():
    torch.manual_seed(0)
    model, x, state = leaky([5, 3]), torch.rand(6, 4, 5), 3 * torch.randn(2, 4, 3)
    membranes = [state[0].clone()]
    for frame in x:
        membranes.append(model.lif1(model.fc1(frame), membranes[-1])[1])
    values = dict(model.named_parameters())
    assert_same_gradients(run(model, values, x, [state]), torch.stack(membranes[1:]), values)
