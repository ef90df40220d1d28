import copy

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import utils
from snntorch.functional import probe
from torch import nn

import snn_tsa
from tests.zoo import BATCH, dense, made, spied


class Step(nn.Module):
    """Takes and returns its state."""

    def __init__(self):
        super().__init__()
        self.fc1, self.lif1 = nn.Linear(6, 8), snn.Synaptic(0.7, 0.8, threshold=0.3)
        self.fc2, self.lif2 = nn.Linear(8, 3), snn.Synaptic(0.7, 0.8, threshold=0.3)

    def step(self, x, state):
        spk1, *first = self.lif1(self.fc1(x), *state[0])
        spk2, *second = self.lif2(self.fc2(spk1), *state[1])
        return spk2, (first, second)

    forward = step


@pytest.mark.parametrize("entry", ["__call__", "step"])
def test_a_step_function_is_recorded_from_the_state_it_is_given(entry):
    x = made("analog")[1]
    model, state = Step(), [[torch.rand(BATCH, size) for _ in range(2)] for size in (8, 3)]
    start, outputs = state[0][1], []
    with snn_tsa.Recorder(model) as recorder:
        for frame in x:
            spk, state = getattr(model, entry)(frame, state)
            outputs.append(spk.detach())
    recording = recorder.recording
    assert recording.network.readout == "count"
    np.testing.assert_array_equal(recording.inputs, x)
    np.testing.assert_array_equal(recording.spikes["lif2"], torch.stack(outputs))
    np.testing.assert_array_equal(recording.initial_state["lif1"].membrane, start)


@pytest.mark.parametrize("length", [2, 7])
def test_a_sequence_may_come_in_pieces(length):
    model, x, _ = made("analog")
    whole = snn_tsa.record(model, x)
    with snn_tsa.Recorder(model) as recorder:
        [model(piece) for piece in x.split(length)]
    np.testing.assert_array_equal(recorder.recording.spikes["lif2"], whole.spikes["lif2"])


def test_a_head_is_found_when_forward_is_called_directly():
    model, x, _ = made("head after a sum")
    with snn_tsa.Recorder(model) as recorder:
        scores = model.forward(x)
    np.testing.assert_allclose(snn_tsa.explain(recorder.recording).scores, scores.detach(), rtol=1e-5)


def test_a_training_step_is_explained_with_the_weights_that_it_ran_with():
    model, x, _ = made("learned per-neuron parameters")
    expected = snn_tsa.explain(model, x)
    with snn_tsa.Recorder(model) as recorder:
        model(x).sum().backward()
        torch.optim.SGD(model.parameters(), 0.1).step()
    np.testing.assert_allclose(snn_tsa.explain(recorder.recording).values, expected.values, atol=1e-6)


def test_a_reset_halfway_is_an_error_and_the_users_run_goes_on():
    model, x, _ = made("loop outside")
    with snn_tsa.Recorder(model) as recorder:
        for t, frame in enumerate(x):
            if t == 7:
                utils.reset(model)
            model(frame)
    with pytest.raises(snn_tsa.InputError, match="reset halfway, at step 7"):
        _ = recorder.recording


def test_a_change_of_batch_is_an_error():
    model, x, _ = made("loop outside")
    with snn_tsa.Recorder(model) as recorder:
        model(x[0]), model(x[1, :2])
    with pytest.raises(snn_tsa.InputError, match="changed from 5 to 2"):
        _ = recorder.recording


def test_dropout_in_train_mode_is_named():
    model, x, _ = made("loop outside")
    with snn_tsa.Recorder(model.train()) as recorder:
        [model(frame) for frame in x]
    with pytest.raises(snn_tsa.UnsupportedModelError, match=r"Dropout.*train mode"):
        _ = recorder.recording


def test_nothing_recorded_says_so():
    model = made("loop outside")[0]
    with snn_tsa.Recorder(model) as recorder:
        pass
    with pytest.raises(snn_tsa.InputError, match="Nothing was recorded"):
        _ = recorder.recording


def test_the_run_its_gradients_and_snntorchs_monitors_are_undisturbed():
    def gradients(watch):
        model, x, _ = made("loop inside")
        monitor = probe.OutputMonitor(model, instance=snn.Leaky)
        with watch(model) as recorder:
            spikes, *_, (_, membranes) = spied(model, lambda: model(x))
            membranes.sum().backward()
        return recorder, spikes, len(monitor.records), model.fc1.weight.grad

    recorder, spikes, records, watched = gradients(snn_tsa.Recorder)
    *_, plain_records, plain = gradients(lambda model: torch.enable_grad())
    assert torch.equal(watched, plain) and records == plain_records
    np.testing.assert_array_equal(recorder.recording.spikes["lif1"], spikes["lif1"].detach())


def test_a_copy_inside_the_block_is_refused_by_name():
    model = dense()
    with snn_tsa.Recorder(model), pytest.raises(snn_tsa.InputError, match="outside its block"):
        copy.deepcopy(model)
