"""A call leaves the user's model as it found it, and its result depends on nothing but the sample."""

import random

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn
from torch.utils._python_dispatch import _get_current_dispatch_mode

import snn_tsa
from tests.zoo import CASES, STEPS, Written, leaky, made, on_frames


def fingerprint(model):
    """Everything that the model holds, by identity and by value."""

    def mark(value):
        if isinstance(value, torch.Tensor):
            gradient = value.grad.tolist() if value.is_leaf and value.grad is not None else None
            return id(value), value.tolist(), value.requires_grad, gradient
        if isinstance(value, dict | list):
            return id(value), [mark(item) for item in (value.values() if isinstance(value, dict) else value)]
        return id(value)

    states = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    held = [{name: mark(value) for name, value in vars(module).items()} for module in model.modules()]
    return held, states, id(snn.SpikingNeuron.instances), _get_current_dispatch_mode(), torch.is_grad_enabled()


def used(name):
    """A model in the middle of training: with state, gradients, and in train mode."""
    model, x, options = made(name)
    output = CASES[name].run(model.train(), x)
    (output[0] if isinstance(output, tuple) else output).sum().backward()
    return model, x, options


USED = ["loop outside", "state in attributes", "nested blocks with batch norm", "rate code in forward", "RSynaptic"]


@pytest.mark.parametrize("name", [*USED, "neuron subclass", "pruned and parametrized"])
def test_the_model_and_its_input_are_left_as_they_were(name):
    model, x, options = used(name)
    before = fingerprint(model), x.tolist()
    snn_tsa.explain(model, x, **options)
    assert (fingerprint(model), x.tolist()) == before


@pytest.mark.parametrize("failure", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("calls", [2, 9])
def test_also_after_an_exception_or_ctrl_c(failure, calls):
    model, x, _ = used("loop outside")
    count = iter(range(1000))

    def fail(*_):
        if next(count) >= calls - 1:
            raise failure

    model[3].register_forward_hook(fail)
    before = fingerprint(model)
    with pytest.raises(KeyboardInterrupt if failure is KeyboardInterrupt else snn_tsa.InputError):
        snn_tsa.explain(model, x)
    assert fingerprint(model) == before


def test_a_recorder_takes_its_hooks_away_after_an_exception():
    model, x, _ = made("loop outside")
    with pytest.raises(KeyboardInterrupt), snn_tsa.Recorder(model):
        model(x[0])
        raise KeyboardInterrupt
    assert not any(module._forward_hooks or module._forward_pre_hooks for module in model.modules())
    assert _get_current_dispatch_mode() is None


def test_another_model_is_untouched_even_if_forward_calls_utils_reset():
    other, _, _ = used("loop outside")
    model, x, _ = made("utils.reset in forward")
    before = fingerprint(other)
    snn_tsa.explain(model, x)
    assert fingerprint(other) == before


@pytest.mark.parametrize("name", ["loop outside", "state in attributes", "RSynaptic"])
def test_earlier_calls_and_the_order_of_samples_do_not_matter(name):
    fresh = snn_tsa.explain(*made(name)[:2])
    model, x, _ = used(name)
    order = [3, 0, 4, 1, 2]
    np.testing.assert_allclose(snn_tsa.explain(model, x[:, order]).values, fresh[order].values, atol=1e-6)


def test_the_seed_alone_decides_the_drawn_spikes():
    model, x, options = made("rate code in forward")
    first, again, other = (snn_tsa.explain(model, x, seed=seed, **options).inputs for seed in (1, 1, 2))
    assert first.shape == (STEPS, *x.shape) and set(np.unique(first)) == {0, 1}
    assert (first == again).all() and (first != other).any()


def test_a_model_that_writes_to_its_input_changes_neither_x_nor_the_recording():
    x = made("analog")[1]
    original = x.clone()
    recording = snn_tsa.record(on_frames(lambda frames: frames.mul_(3)), x)
    x.zero_()
    assert torch.equal(torch.from_numpy(recording.inputs), original)


def test_a_model_with_a_fixed_batch_size_is_run_whole():
    model = Written(
        lambda m, x, gain: torch.stack([m.lif(gain * m.fc(frame.view(5, 6))) for frame in x]),
        fc=nn.Linear(6, 3),
        lif=leaky(),
    )
    x = made("analog")[1]
    e = snn_tsa.explain(model, x, forward_kwargs={"gain": 2}, batch_size=2)
    assert (e.scores == model(x, gain=2).sum(0).detach().numpy()).all()


class Memory:
    last = None


def test_state_in_a_plain_object_and_from_a_batch_of_another_size_is_set_aside():
    def body(m, frame):
        memory = m.memory
        memory.last = m.lif(m.fc(frame) + (0 if memory.last is None else memory.last / 2))
        return memory.last

    model, x = Written(body, fc=nn.Linear(6, 3), lif=leaky(), memory=Memory()), made("analog")[1]
    fresh = snn_tsa.explain(model, x)
    assert model.memory.last is None
    for frame in torch.ones(3, 16, 6) * model.fc.weight[0].sign():
        left = model(frame)
    assert left.any()
    np.testing.assert_allclose(snn_tsa.explain(model, x).values, fresh.values, atol=1e-6)
    assert model.memory.last is left
