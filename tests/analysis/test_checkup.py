"""`check` on faults that are planted in models of snnTorch, SpikingJelly and Sinabs, and in one of plain torch."""

import copy
import json
import re
import tracemalloc
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from snntorch import surrogate
from torch import nn

import snn_tsa
from snn_tsa.analysis.checkup import _end_of_cue
from snn_tsa.capture.settings import random_state
from snn_tsa.cli import main
from tests.capture.test_promises import fingerprint
from tests.zoo import Passage

STEPS, BATCH, CHANNELS, CLASSES = 16, 48, 12, 3


class Net(nn.Module):
    """Three layers of the neurons that `neuron(decay, threshold)` makes. It returns the last one's spikes."""

    def __init__(self, neuron, decays=(0.8, 0.8, 0.8), thresholds=(1.0, 1.0, 1.0)):
        super().__init__()
        torch.manual_seed(0)
        self.fc1, self.fc2, self.fc3 = nn.Linear(CHANNELS, 24), nn.Linear(24, 16), nn.Linear(16, CLASSES)
        self.lif1, self.lif2, self.lif3 = map(neuron, decays, thresholds)
        self.between = nn.Identity()
        for fc in (self.fc1, self.fc2, self.fc3):
            fc.weight.data = 2 * fc.weight.data + 0.06

    def step(self, frame):
        return self.lif3(self.fc3(self.lif2(self.fc2(self.between(self.lif1(self.fc1(frame)))))))

    def forward(self, x):
        return torch.stack([self.step(frame) for frame in x])

    def rest(self):
        for lif in (self.lif1, self.lif2, self.lif3):
            lif.reset_mem() if isinstance(lif, snn.Leaky) else lif.reset()
        return self


def leaky(decay, threshold):
    return snn.Leaky(decay, threshold, init_hidden=True)


def jelly(decay, threshold):
    neuron = pytest.importorskip("spikingjelly.activation_based.neuron")
    return neuron.LIFNode(1 / (1 - decay), decay_input=False, v_threshold=float(threshold))


@pytest.fixture(params=[leaky, jelly], ids=["snnTorch", "SpikingJelly"])
def neuron(request):
    return request.param


@pytest.fixture(autouse=True)
def own_generator():
    with torch.random.fork_rng([]):
        yield
    plt.close("all")


def task(seed=0):
    """Each class raises the rate of four channels."""
    labels = torch.arange(BATCH) % CLASSES
    rates = 0.1 + 0.5 * (torch.arange(CHANNELS) // 4 == labels[:, None])
    return torch.bernoulli(rates.expand(STEPS, -1, -1), generator=torch.Generator().manual_seed(seed)), labels


def found(model, *given, **options):
    return snn_tsa.check(model, *given, **options).findings[["kind", "layer"]].to_numpy().tolist()


def follow(advice, model):
    """Do to the model's weights what the advice says in words."""
    steps = re.findall(r"(Multiply|Divide) ((?:'[\w.]+'(?: and )?)+) by (\d+)", advice)
    for name in re.findall(r"Set the bias that goes with '(\w+).weight' to zero", advice):
        model.get_submodule(name).bias.data.zero_()
    for verb, names, gain in steps:
        for name in re.findall("'(.+?)'", names):
            model.get_parameter(name).data *= int(gain) ** (1 if verb == "Multiply" else -1)
    return model


def rate_in(model, layer, x):
    spikes = []
    with getattr(model, layer).register_forward_hook(lambda _, __, output: spikes.append(output)), torch.no_grad():
        model.rest()(x)
    model.rest()
    return torch.stack(spikes).mean().item()


def trained_accuracy(model, rounds=25):
    optimizer = torch.optim.Adam(model.parameters(), 5e-3)
    for x, labels in map(task, range(1, rounds + 1)):
        optimizer.zero_grad()
        F.cross_entropy(model.rest()(x).sum(0), labels).backward()
        optimizer.step()
    x, labels = task()
    return (model.rest()(x).sum(0).argmax(1) == labels).float().mean().item()


def test_a_sound_network_has_no_findings_and_its_figures_are_torchs(neuron):
    model, (x, labels) = Net(neuron), task()
    checkup = snn_tsa.check(model, x, labels, batch_size=20)
    assert checkup.findings.empty and list(checkup.findings) == ["kind", "layer", "evidence", "advice"]
    assert list(checkup.layers["layer"]) == ["lif1", "lif2", "lif3"] and (checkup.layers["gradient"] > 0).all()
    np.testing.assert_allclose(checkup.layers["rate"], [rate_in(model, f"lif{n}", x) for n in "123"], rtol=1e-5)
    assert checkup.accuracy == pytest.approx((model(x).sum(0).argmax(1) == labels).float().mean().item())
    assert f"no findings, accuracy {checkup.accuracy:.0%}" in repr(checkup)


def test_a_sound_network_is_run_only_once_on_all_samples_and_once_on_a_few(neuron):
    model, (x, labels), rows = Net(neuron), task(), []
    model(x)
    model.fc1.register_forward_hook(lambda _, __, output: rows.append(len(output)))
    assert found(lambda x: model.rest()(x), x, labels) == []
    assert STEPS * BATCH < sum(rows) < 2 * STEPS * BATCH


@pytest.mark.parametrize("layer", [0, 1, 2])
def test_a_silent_layer_is_the_only_finding_and_its_advice_was_tested(neuron, layer):
    model, (x, labels) = Net(neuron, thresholds=[40.0 if n == layer else 1.0 for n in range(3)]), task()
    checkup, name = snn_tsa.check(model, x, labels), f"lif{layer + 1}"
    ((kind, where, evidence, advice),) = checkup.findings.to_numpy()
    assert (kind, where) == ("silent", name) and f"0 of {BATCH} samples" in evidence
    assert checkup.layers["highest"][layer] < 1
    assert f"{name!r} then fired at a rate of {rate_in(follow(advice, model), name, x):.2g}" in advice
    assert not {"silent", "saturated"} & set(snn_tsa.check(model, x).findings["kind"])


def test_following_the_advice_lets_a_silent_network_train(neuron):
    model = Net(neuron)
    model.fc2.weight.data *= 0.01
    model.fc2.bias.data -= 3
    model.fc3.bias.data -= 0.5
    advice = snn_tsa.check(model, *task()).findings["advice"][0]
    assert trained_accuracy(copy.deepcopy(model)) < 0.5
    assert trained_accuracy(follow(advice, model)) > 0.9


def test_the_layers_that_a_cure_leaves_silent_are_in_the_same_advice(neuron):
    model, (x, _) = Net(neuron, thresholds=(30.0, 1.0, 30.0)), task()
    ((_, layer, _, advice),) = snn_tsa.check(model, x).findings.to_numpy()
    assert layer == "lif1" and "That leaves 'lif3' silent" in advice
    assert rate_in(follow(advice, model), "lif3", x) >= 0.05


def test_advice_that_fails_its_test_is_not_given(neuron):
    model = Net(neuron)
    model.fc2.weight.data, model.fc2.bias.data = -model.fc2.weight.data.abs(), 0 * model.fc2.bias.data
    first = snn_tsa.check(model, task()[0]).findings.iloc[0]
    assert (first.kind, first.layer) == ("silent", "lif2")
    assert "did not help" in first.advice and "Multiply" not in first.advice


def test_a_saturated_layer(neuron):
    model, (x, labels) = Net(neuron), task()
    model.fc2.bias.data += 3
    ((kind, layer, evidence, advice),) = snn_tsa.check(model, x, labels).findings.to_numpy()
    assert (kind, layer) == ("saturated", "lif2") and f"rate of {rate_in(model, layer, x):.2g}." in evidence
    assert 0 < rate_in(follow(advice, model), layer, x) <= 0.3


@pytest.mark.parametrize(("factor", "words"), [(255, "Divide x by 255"), (1 / 255, "Divide x by 0.00392")])
def test_input_on_the_wrong_scale(neuron, factor, words):
    model, (x, labels) = Net(neuron), task()
    model.fc1.bias.data *= 0
    ((kind, layer, _, advice),) = snn_tsa.check(model, factor * x, labels).findings.to_numpy()
    assert (kind, layer) == ("input-scale", "lif1") and words in advice
    model.fc1.weight.data /= factor
    assert found(model, factor * x, labels) == []


def test_an_input_too_small_to_be_heard_beside_the_biases(neuron):
    model, (x, _) = Net(neuron), task()
    model.fc1.bias.data += 0.15
    assert rate_in(model, "lif1", x / 1000) > 0
    assert found(model, x / 1000) == [["input-scale", "lif1"]]


def test_an_output_out_of_reach_is_silent_unless_its_membranes_are_read(neuron):
    model, (x, _) = Net(neuron, thresholds=(1.0, 1.0, 1000.0)), task()
    assert found(model, x) == [["silent", "lif3"]]
    assert ["silent", "lif3"] not in found(model, x, readout="membrane")


def test_an_input_of_zeros():
    assert found(Net(leaky), 0 * task()[0])[0] == ["input-scale", "lif1"]


def test_leftover_state_counts_only_if_it_changes_decisions(neuron):
    model, (x, labels) = Net(neuron, decays=(0.95,) * 3), task()
    with torch.no_grad():
        at_rest = model(x).sum(0).argmax(1)
        changed = (copy.deepcopy(model)(x).sum(0).argmax(1) != at_rest).sum()
    ((kind, layer, evidence, _),) = snn_tsa.check(model, x, labels).findings.to_numpy()
    assert (kind, layer) == ("leftover-state", "lif1") and f"changes {changed} of {BATCH} decisions" in evidence
    assert found(lambda x: model.rest()(x), x, labels) == []

    def resets_the_first(x):
        model.lif1.reset_mem() if neuron is leaky else model.lif1.reset()
        return model(x)

    model.rest().lif3(torch.tensor([[0.0, -99.0, 0.0]] * BATCH))
    assert found(resets_the_first, x) == [["leftover-state", "lif3"]]


def cued(noise):
    """The class shows in the first four steps of forty."""
    x, labels = task()
    late = torch.bernoulli(torch.full((36, BATCH, CHANNELS), noise), generator=torch.Generator().manual_seed(1))
    return torch.cat([x[:4], late]), labels


@pytest.mark.parametrize(("noise", "labelled"), [(0.25, True), (0.0, False)])
def test_a_memory_too_short_for_an_early_cue(neuron, noise, labelled):
    (x, labels), options = cued(noise), {"scores": lambda spikes: spikes[-4:].sum(0)}
    model = Net(neuron, decays=(0.5, 0.2, 0.5), thresholds=(0.6, 0.6, 0.6))
    first = snn_tsa.check(model, x, labels if labelled else None, **options).findings.iloc[0]
    assert (first.kind, first.layer) == ("forgets", "lif2") and "first 4 of 40 steps" in first.evidence
    assert ["forgets", "lif2"] not in found(model, x, labels)  # A count over all steps needs no memory.
    assert ["forgets", "lif2"] not in found(model, x.flip(0), labels, **options)


def test_the_end_of_a_cue_in_booleans_is_found_with_one_copy_of_them():
    x = np.zeros((40, 50, 500), bool)
    x[:4, ::2] = True
    tracemalloc.start()
    end = _end_of_cue(x, np.arange(50) % 2)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert end == 4 and peak < 5 * x.size


def test_a_trace_of_the_cue_that_is_too_faint_to_train_on():
    model, (x, labels) = Net(leaky, decays=(0.5, 0.5, 0.4), thresholds=(0.6, 0.6, 0.6)), cued(0.0)
    model.fc1.bias = model.fc2.bias = model.fc3.bias = None
    assert found(model, x, labels, readout="membrane") == [["forgets", "lif3"]]
    model.lif3.beta.fill_(0.98)
    assert found(model, x, labels, readout="membrane") == []


BLOCKS = {
    "detached": (lambda model: setattr(model, "between", Passage(torch.detach)), "lif1", "no route"),
    "frozen": (lambda model: model.fc2.requires_grad_(False), "lif2", "requires_grad is False"),
    "rounded": (lambda model: setattr(model, "between", Passage(torch.round)), "lif1", "the size 0,"),
    "not a number": (lambda model: setattr(model, "between", Passage(torch.sqrt)), "lif1", "is nan"),
}


@pytest.mark.parametrize("block", BLOCKS)
def test_a_layer_that_the_gradient_does_not_reach(neuron, block):
    model, (plant, layer, words), (x, labels) = Net(neuron), BLOCKS[block], task()
    plant(model)
    ((kind, where, evidence, _),) = snn_tsa.check(model.eval(), x, labels).findings.to_numpy()
    assert (kind, where) == ("blocked-gradient", layer) and words in evidence
    F.cross_entropy(model.train()(x).sum(0), labels).backward()
    gradient = getattr(model, layer.replace("lif", "fc")).weight.grad
    assert gradient is None or not gradient.any() or gradient.isnan().any()


def test_a_surrogate_that_is_too_narrow():
    model = Net(leaky)
    model.lif2.spike_grad = surrogate.fast_sigmoid(1e6)
    assert found(model, *task()) == [["blocked-gradient", "lif2"]]


def test_a_model_that_is_frozen_whole_is_sound(neuron):
    with torch.inference_mode():
        checkup = snn_tsa.check(Net(neuron).requires_grad_(False), task()[0])
    assert checkup.findings.empty and (checkup.layers["gradient"] > 0).all()


class Lines(nn.Module):
    """Neurons as lines in a loop, with weights of the model's own. The second layer has no surrogate gradient."""

    def __init__(self):
        super().__init__()
        sizes = (CHANNELS, 10), (10, 10), (10, 8), (8, CLASSES)
        self.first, self.loop, self.second, self.head = (nn.Parameter(torch.rand(size) - 0.4) for size in sizes)

    def forward(self, x):
        u, v, s, total = 0, 0, x.new_zeros(x.shape[1], 10), 0
        for frame in x:
            u = 0.8 * u * (1 - s) + frame @ self.first + 0.1 * s @ self.loop
            s = (u > 1).float() + (torch.sigmoid(u) - torch.sigmoid(u).detach())
            v = 0.5 * v + s @ self.second
            total = total + (v > 0.5).float() @ self.head
        return total


def test_layers_that_are_lines_of_code():
    torch.manual_seed(0)
    model, (x, _) = Lines(), task()
    assert found(model, x) == [["blocked-gradient", "spikes2"]]
    model.first.data *= 0.01
    first = snn_tsa.check(model, x).findings.iloc[0]
    assert (first.kind, first.layer) == ("silent", "spikes1") and "Multiply 'first' by" in first.advice


def test_outputs_that_tie(neuron):
    model = Net(neuron)
    model.fc3.weight.data[:], model.fc3.bias.data[:] = 0.1, 0
    assert found(model, *task()) == [["ties", "lif3"]]


def test_a_batch_first_model_of_sinabs():
    layers = pytest.importorskip("sinabs.layers")
    net, (x, labels) = Net(leaky), task()
    model = nn.Sequential(net.fc1, layers.IAF(spike_threshold=torch.tensor(500.0)), net.fc2, layers.IAF())
    ((kind, layer, _, advice),) = snn_tsa.check(model, x.transpose(0, 1), labels).findings.to_numpy()
    assert (kind, layer) == ("silent", "1") and follow(advice, model)[:2](x.transpose(0, 1)).any()


def test_a_new_batch_norm_is_judged_as_it_will_train(neuron):
    model, (x, _) = Net(neuron), task()
    model.fc1 = nn.Sequential(model.fc1, nn.BatchNorm1d(24))
    model.fc1[0].weight.data *= 0.05
    model.fc1[0].bias.data *= 0
    assert rate_in(model.eval(), "lif1", x) == 0
    checkup = snn_tsa.check(model, x)
    assert checkup.findings.empty and "batch norms" in repr(checkup)
    assert checkup.layers["rate"][0] == pytest.approx(rate_in(model.train(), "lif1", x), rel=0.2)


def test_the_model_and_the_generators_stay_as_they_were(neuron):
    model, (x, labels) = Net(neuron, thresholds=(1.0, 40.0, 1.0)), task()
    model.between = nn.Sequential(nn.BatchNorm1d(24), nn.Dropout(0.2))
    model.lif1(model.fc1(x[0]))
    before, state = fingerprint(model), random_state()
    first = snn_tsa.check(model, x, labels)
    assert fingerprint(model) == before and random_state() == state
    assert all(parameter.grad is None for parameter in model.parameters())
    assert repr(snn_tsa.check(model, x, labels)) == repr(first)


def test_a_network_gets_the_models_advice():
    model, (x, labels) = Net(leaky, thresholds=(1.0, 40.0, 1.0)), task()
    own = snn_tsa.check(model, x, labels).findings["advice"][0]
    checkup = snn_tsa.check(snn_tsa.trace(model, x), x, labels)
    assert checkup.findings["advice"][0] == own.replace("'fc2.weight'", "the weights from 'lif1' to 'lif2'")
    assert checkup.layers["gradient"].isna().all() and "were not checked" in repr(checkup)
    with pytest.raises(snn_tsa.InputError, match=r"recording\.network"):
        snn_tsa.check(snn_tsa.record(model, x), None, labels)


def test_the_plot_marks_the_layer_and_shows_the_figures():
    checkup = snn_tsa.check(Net(leaky, thresholds=(1.0, 40.0, 1.0)), task()[0])
    rates, _, gradients = checkup.plot().axes
    assert [text.get_text() for text in rates.get_yticklabels()] == ["lif1", "lif2 (silent)", "lif3"]
    assert [bar.get_width() for bar in rates.patches] == list(checkup.layers["rate"])
    assert [bar.get_width() for bar in gradients.patches] == list(checkup.layers["gradient"])
    assert gradients.texts[2].get_text() == " 0"
    with pytest.raises(snn_tsa.InputError, match="3 panels"):
        checkup.plot(axes=plt.subplots(1, 2)[1])


def test_labels_of_another_length_are_refused():
    with pytest.raises(snn_tsa.InputError, match=f"each of {BATCH} samples"):
        snn_tsa.check(Net(leaky), task()[0], [0, 1])


@pytest.mark.parametrize(("name", "flags"), [("net.h5", []), ("net.nir", ["--dt", "0.001"])])
def test_the_command(tmp_path, monkeypatch, capsys, name, flags):
    monkeypatch.chdir(tmp_path)
    (x, labels), options = task(), {"dt": 0.001} if flags else {}
    neuron = partial(snn.Leaky, reset_mechanism="zero", reset_delay=False, init_hidden=True)
    snn_tsa.trace(Net(neuron, thresholds=(1.0, 40.0, 1.0)), x).save(name, **options)
    np.save("x.npy", x)
    np.save("labels.npy", labels)
    for out in ("findings.csv", "checkup.png"):
        with pytest.raises(SystemExit, match="0"):
            main(["check", name, "x.npy", "--labels", "labels.npy", "--json", "--out", out, *flags])
        report = json.loads(capsys.readouterr().out)
        assert [(row["kind"], row["layer"]) for row in report["findings"]] == [("silent", "lif2")]
        assert report["accuracy"] == pytest.approx(1 / CLASSES) and (tmp_path / out).stat().st_size
