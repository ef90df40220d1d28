"""Where a Network runs in a model's place, the scores and the map are still the model's own."""

import inspect

import numpy as np
import pytest
import snntorch as snn
import torch
from snntorch import surrogate

import snn_tsa
from snn_tsa import UnsupportedModelError
from snn_tsa.lowering.snntorch_neurons import drop_surrogates
from tests.capture.plain import CHANNELS, HIDDEN, assert_close, assert_explains, lif, linear, spikes, written


def integrated(m, x):
    v, out = 0, []
    for current in m.head(lif(m.fc(x))):
        out.append(v := 0.8 * v + current)
    return torch.stack(out)


def test_a_sum_over_an_integrator(tmp_path):
    model, x = written(lambda m, x: integrated(m, x).sum(0)), spikes()
    scores, network = model(x), snn_tsa.trace(model, x)
    assert_explains(e := snn_tsa.explain(network, x), scores)
    assert_close(e.values, snn_tsa.explain(model, x).values)
    assert_close(snn_tsa.explain_dataset(model, list(x.unbind(1)), tmp_path / "all.h5").scores, scores)
    assert_close(snn_tsa.explain_stream(model, x[:, 0], window=len(x))[-1].scores, scores[:1])
    assert_close(snn_tsa.explain(snn_tsa.trace(written(integrated), x), x, readout="count").scores, scores)


@pytest.mark.parametrize("method", ["auto", "path-s"])
def test_one_matrix_for_a_layers_input_and_its_own_spikes(method):
    def body(m, x):
        v = fired = count = torch.zeros(x.shape[1], HIDDEN)
        for earlier in lif(m.fc(x)):
            v = 0.9 * v + m.both(torch.cat([earlier, fired], 1))
            fired = (v > 1).float()
            v, count = v - fired, count + fired
        return m.head(count)

    torch.manual_seed(0)
    model, x = written(body, both=linear(2 * HIDDEN, HIDDEN)), spikes()
    assert_explains(e := snn_tsa.explain(model, x, method=method), model(x))
    assert_close(e.values, snn_tsa.explain(snn_tsa.trace(model, x), x, method=method).values)


def test_sinabs_that_resets_itself_after_an_earlier_run():
    sinabs, layers = pytest.importorskip("sinabs"), pytest.importorskip("sinabs.layers")

    def body(m, x):
        sinabs.reset_states(m.neurons)
        return m.head(m.neurons(m.fc(x)).sum(1))

    model, x = written(body, neurons=torch.nn.Sequential(layers.IAF(min_v_mem=-1.0))), spikes().transpose(0, 1)
    with torch.no_grad():
        scores = model(x)
    assert_explains(snn_tsa.explain(model, x), scores)


def test_a_sample_of_one_step_in_a_data_set(tmp_path):
    def body(m, x):
        return m.head(lif(m.fc(x) + torch.zeros(x.shape[1], HIDDEN))).mean(0)

    model, data = written(body), [spikes()[:, 0], torch.ones(1, CHANNELS)]
    scores = np.concatenate([model(sample[:, None]).detach() for sample in data])
    assert_close(snn_tsa.explain_dataset(model, data, tmp_path / "all.h5").scores, scores)


def test_a_stream_refuses_scores_that_are_scaled_by_the_length():
    model = written(lambda m, x: m.head(lif(m.fc(x))).sum(0) / len(x) ** 0.5)
    with pytest.raises(UnsupportedModelError, match="scales its scores by the length"):
        snn_tsa.explain_stream(model, spikes(40, CHANNELS), window=5)


@pytest.mark.parametrize("name", ["membrane", "max"])
def test_the_readout_that_a_model_names_holds_wherever_its_network_runs(name, tmp_path):
    def body(m, x):
        m.lif.reset_mem()
        return tuple(map(torch.stack, zip(*(m.lif(m.fc(frame)) for frame in x), strict=True)))

    model, x = written(body, lif=snn.Leaky(0.9), readout=name), spikes()
    membranes = model(x)[1]
    scores = membranes[-1] if name == "membrane" else membranes.amax(0)
    assert_close(snn_tsa.explain_dataset(model, list(x.unbind(1)), tmp_path / "all.h5").scores, scores)
    assert_close(snn_tsa.explain_stream(model, x[:, 0], window=len(x))[-1].scores, scores[:1])
    for found in (snn_tsa.explain(snn_tsa.trace(model, x), x), snn_tsa.explain(snn_tsa.record(model, x))):
        assert_close(found.scores, scores)
    assert_close(snn_tsa.timeline(model, x).scores[-1], scores)


SURROGATES = [name for name, value in vars(surrogate).items() if inspect.isclass(value) and hasattr(value, "apply")]


@pytest.mark.parametrize("name", SURROGATES)
def test_every_surrogate_of_snntorch_gives_the_spikes_that_stand_in_for_it(name):
    kind = getattr(surrogate, name)
    further = [1.0] * (len(inspect.signature(kind.forward).parameters) - 2)
    excess = torch.tensor([-torch.inf, -1, -1e-30, 0, 1e-30, 2, torch.inf])
    neuron = snn.Leaky(0.5)
    drop_surrogates({"": neuron})
    assert neuron.spike_grad.__module__ != surrogate.__name__
    assert torch.equal(neuron.spike_grad(excess), kind.apply(excess, *further))


def test_a_spike_function_of_the_users_own_stays():
    def own(excess):
        return (excess >= 0).float()

    neuron = snn.Leaky(0.5, spike_grad=own)
    drop_surrogates({"": neuron})
    assert neuron.spike_grad is own
