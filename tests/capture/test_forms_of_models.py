"""Forms in which people write their models. Each is held against its own forward."""

import copy
import ctypes
from functools import partial

import numpy as np
import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn

import snn_tsa
from snn_tsa import InputError, UnsupportedModelError
from tests.capture.plain import (
    BATCH,
    CHANNELS,
    CLASSES,
    HIDDEN,
    STEPS,
    assert_close,
    assert_explains,
    lif,
    linear,
    spikes,
    written,
)
from tests.capture.test_promises import fingerprint
from tests.zoo import Passage, Written, leaky

METHODS = pytest.mark.parametrize("method", ["auto", "path-s"])


def usual(m, x):
    return m.head(lif(m.fc(x)).mean(0))


def spikingjelly(part="neuron"):
    return pytest.importorskip(f"spikingjelly.activation_based.{part}")


def through_layers(m, x):
    """A loop over steps and one over layers, in which one line fires all of them."""
    u, total = [0, 0, 0], 0
    for _ in range(5):
        signal = x
        for number, conv in enumerate(m.convs):
            u[number] = 0.9 * u[number] + 3 * conv(signal)
            signal, drop = (u[number] > 0.5).float(), torch.zeros_like(u[number])
            drop[u[number] > 0.5] = 0.5
            u[number] = u[number] - drop
        total = total + m.head(signal.flatten(1))
    return total


def convolutional(body):
    torch.manual_seed(0)
    convs = nn.ModuleList(nn.Conv2d(3, 3, 3, padding=1) for _ in range(3))
    return Written(body, convs=convs, head=nn.Linear(3 * 16 * 16, CLASSES))


@pytest.mark.parametrize("batch", [1, 3, 16])
def test_an_axis_of_an_image_is_not_time(batch):
    model, x = convolutional(through_layers), torch.rand(batch, 3, 16, 16)
    e = snn_tsa.explain(model, x)
    assert e.time_axis is None and e.like_input().shape == x.shape
    assert_explains(e, model(x))
    assert {name: len(s) for name, s in snn_tsa.record(model, x).spikes.items()} == {f"spikes{n}": 5 for n in (1, 2, 3)}


def test_drawn_spikes_keep_the_signs_of_the_input():
    def after_drawing(m, frames):
        return m.head(lif(m.fc(frame) for frame in frames).sum(0))

    model = written(
        lambda m, x: after_drawing(m, ((torch.rand_like(x) <= x.abs()).float() * x.sign() for _ in range(9)))
    )
    x = torch.rand(BATCH, CHANNELS) * 2 - 1
    e = snn_tsa.explain(model, x)
    assert set(np.unique(e.inputs)) == {-1, 0, 1} and (e.inputs * x.numpy() >= 0).all()
    assert_explains(e, after_drawing(model, torch.tensor(e.inputs)))
    c = snn_tsa.counterfactual(model, x)
    np.testing.assert_array_equal(after_drawing(model, torch.tensor(c.inputs)).argmax(1), c.new_prediction)


@pytest.mark.parametrize("batch", [1, 2, 4])
def test_steps_are_not_samples(batch):
    layer = spikingjelly("layer")
    torch.manual_seed(0)
    parts = layer.Conv2d(1, 2, 3, step_mode="m"), spikingjelly().PSN(4), nn.Flatten(2), nn.Linear(72, CLASSES)
    model, x = nn.Sequential(*parts).eval(), 9 * torch.rand(4, batch, 1, 8, 8)
    e = snn_tsa.explain(model, x)
    assert e.time_axis == 0
    assert_explains(e, model(x).mean(0))


@pytest.mark.parametrize("recordings", [1, 2, 3])
@pytest.mark.parametrize("first", [lambda: nn.Conv2d(2, 2, 3, padding=1), nn.Identity])
def test_polarities_are_not_samples_and_the_advice_leads_to_the_right_result(first, recordings):
    neurons = partial(pytest.importorskip("sinabs.layers").IAFSqueeze, batch_size=recordings)
    torch.manual_seed(0)
    model = nn.Sequential(first(), neurons(), nn.Flatten(), linear(32, CLASSES), neurons())
    model[3].weight.data.abs_()
    x = 4 * torch.rand(recordings, STEPS, 2, 4, 4)
    with pytest.raises(InputError, match=r"lambda x: model\(x.flatten\(0, 1\)\)"):
        snn_tsa.explain(model, x.flatten(0, 1))
    e = snn_tsa.explain(lambda x: model(x.flatten(0, 1)).unflatten(0, x.shape[:2]), x)
    assert_explains(e, model(x.flatten(0, 1)).unflatten(0, x.shape[:2]).sum(1))


def test_neurons_that_take_the_samples_for_steps_run_on_the_whole_batch():
    model = written(lambda m, x: lif(m.head(lif(m.fc(x))).flatten(0, 1)).view(len(x), -1, CLASSES).mean(0))
    assert_explains(snn_tsa.explain(model, spikes(), batch_size=2), model(spikes()))


@pytest.mark.parametrize("call", [snn_tsa.explain, snn_tsa.timeline, snn_tsa.counterfactual])
@pytest.mark.parametrize("ending", [lambda images: images, lambda images: images.mean(0)])
def test_an_output_that_is_an_image_asks_for_scores(ending, call):
    model = convolutional(lambda m, x: ending(torch.stack([m.convs[1](s) for s in lif([4 * m.convs[0](x)] * 16)])))
    x = torch.rand(2, 3, 16, 16)
    with pytest.raises(InputError, match=r"\(3, 16, 16\).*image.*scores="):
        call(model, x)


def test_a_detector_of_one_step_gets_its_own_output_in_scores():
    model = convolutional(lambda m, x: m.convs[1]((4 * m.convs[0](x)).clamp(0, 4).round()))
    x, rule = torch.rand(2, 3, 16, 16), lambda output: output[:, :, 3, 4]
    assert_explains(snn_tsa.explain(model, x, scores=rule, time_axis=None), rule(model(x)))


FIRING = {
    "plus u less u": lambda u: (u > 1).float() + (u - u.detach()),
    "less u, then plus u": lambda u: ((u > 1).float() - u).detach() + u,
    "plus u, then less u": lambda u: (u > 1).float() + u - u.detach(),
    "a window on u less u": lambda u: (u > 1).float() + ((u - 1).abs() < 0.5).float() * (u - u.detach()),
    "relu of sign": lambda u: torch.sign(u - 1).relu(),
    "asked twice": lambda u: ((u > 1).float() > 0.5).float(),
    "deep copy": lambda u: copy.deepcopy((u > 1).float()),
    "written into booleans": lambda u: (
        torch.zeros_like(u, dtype=torch.bool).index_put_((u > 1,), torch.tensor(True)).float()
    ),
}


@pytest.mark.parametrize("fire", FIRING)
@pytest.mark.parametrize("method", ["gradient", "path-s", "path-ns"])
def test_ways_to_write_a_spike(fire, method):
    model, x = written(lambda m, x: m.head(lif(m.fc(x), FIRING[fire]).mean(0))), spikes()
    assert_close(
        snn_tsa.explain(model, x, method=method).values, snn_tsa.explain(written(usual), x, method=method).values
    )
    assert list(snn_tsa.record(model, x).spikes) == ["spikes1"]


def masked_in_place(u):
    fired = u > 1
    fired[:, 0] = False
    fired[:, 1] = fired[:, 2]
    return fired.float()


@METHODS
@pytest.mark.parametrize(
    "fire",
    [
        lambda u: ((u >= 1) * torch.floor(u)).clamp(max=3),
        lambda u: torch.minimum((u >= 1).float() * u.floor(), torch.tensor(3.0)),
        lambda u: (u >= 1).float() * u.clamp(max=3).floor(),
        masked_in_place,
    ],
)
def test_several_spikes_with_a_cap_and_writes_into_spikes(fire, method):
    model, x = written(lambda m, x: m.head(lif(2 * m.fc(x), fire).mean(0))), spikes()
    assert_explains(snn_tsa.explain(model, x, method=method), model(x))
    (found,) = snn_tsa.record(model, x).spikes.values()
    assert fire is masked_in_place or (found == lif(2 * model.fc(x), fire).detach().numpy()).all()


@METHODS
@pytest.mark.parametrize("mode", ["s", "m"])
def test_spikingjellys_integer_neurons(mode, method):
    neuron, x = spikingjelly().ILIFNode(step_mode=mode), spikes()
    model = written(lambda m, x: m.head(m.lif(m.fc(x))), lif=neuron).eval()
    e = snn_tsa.explain(model, x, method=method)
    assert_explains(e, (model(x) if mode == "m" else torch.stack([model(frame) for frame in x])).mean(0))


@pytest.mark.parametrize("method", ["gradient", "path-s"])
def test_ways_to_write_a_reset_to_zero(method):
    resets = [
        lambda u, s: u * (1 - s),
        lambda u, s: torch.where(s > 0.5, 0, u),
        lambda u, s: u.masked_fill(s.bool(), 0),
        lambda u, s: u - u * s,
        lambda u, s: u * (s == 0),
        lambda u, s: u * (u <= 1),
    ]
    models = [written(lambda m, x, reset=reset: m.head(lif(m.fc(x), reset=reset).mean(0))) for reset in resets]
    first, *others = (snn_tsa.explain(model, spikes(), method=method) for model in models)
    for other in others:
        assert_close(other.values, first.values)


class Bare(nn.Module):
    """Weights that need gradients, but are no parameters."""

    def __init__(self):
        super().__init__()
        self.first = torch.randn(CHANNELS, HIDDEN, requires_grad=True)
        self.rest = [2 * torch.randn(HIDDEN, CLASSES, requires_grad=True)]

    def forward(self, x):
        return lif(x @ self.first).sum(0) @ self.rest[0]


class Renamed(Written):
    """It has other meanings for torch's methods, as Rockpool's modules do."""

    def parameters(self, family=None):
        return {"fc": {"weight": self.fc.weight}}

    def modules(self):
        return {"fc": self.fc}


def quantized(m, x):
    return m.head(lif(m.levels(m.fc(x))).mean(0))


def fake_quantize():
    levels = torch.ao.quantization.FakeQuantize(quant_min=0, quant_max=255)
    levels(torch.linspace(-5, 5, 9))
    levels.disable_observer()
    return levels


class Called(Written):
    forward = nn.Module.forward

    def __call__(self, x):
        return usual(self, x)


ODD = {
    "weights that are no parameters": Bare,
    "parameters() gives a dict": lambda: Renamed(usual, fc=linear(CHANNELS, HIDDEN), head=linear(HIDDEN, CLASSES)),
    "FakeQuantize": lambda: written(quantized, levels=fake_quantize()),
    "__call__ in place of forward": lambda: Called(None, fc=linear(CHANNELS, HIDDEN), head=linear(HIDDEN, CLASSES)),
    "scripted weights": lambda: written(usual, fc=torch.jit.script(linear(CHANNELS, HIDDEN))),
    "complex numbers": lambda: written(lambda m, x: m.head(lif((m.fc(x) * (1 + 1j)).conj().real).mean(0))),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@METHODS
@pytest.mark.parametrize("name", ODD)
def test_modules_with_unusual_insides(name, method):
    torch.manual_seed(0)
    model = ODD[name]()
    assert_explains(snn_tsa.explain(model, spikes(), method=method), model(spikes()))


WEIGHTS = torch.randn(CHANNELS, HIDDEN, generator=torch.Generator().manual_seed(0), requires_grad=True)


def of_global_weights(x):
    return lif(x @ WEIGHTS).sum(0)


@METHODS
def test_a_plain_function_is_a_model(method, tmp_path):
    x = spikes()
    e = snn_tsa.explain(of_global_weights, x, method=method)
    assert_explains(e, of_global_weights(x))
    explained = snn_tsa.explain_dataset(of_global_weights, list(x.unbind(1)), tmp_path / "all.h5", method=method)
    assert_close(explained[:].values, e.values)
    assert_close(snn_tsa.explain_stream(of_global_weights, x[:, 0], method=method)[-1].values, e.values[:, :1])


class Owner:
    def __init__(self, net):
        self.net = net

    def predict(self, x):
        return looping(self.net, x)


def looping(net, x):
    return torch.stack([net(frame) for frame in x]).sum(0)


@pytest.mark.parametrize(
    "wrap", [lambda net: lambda x: looping(net, x), lambda net: partial(looping, net), lambda net: Owner(net).predict]
)
def test_the_modules_that_a_function_calls_run_from_rest_and_are_left_as_they_were(wrap):
    torch.manual_seed(0)
    net, x = nn.Sequential(linear(CHANNELS, HIDDEN), leaky(), nn.Dropout(), linear(HIDDEN, CLASSES), leaky()), spikes()
    expected = snn_tsa.explain(net, x, silence={"1": [2]})
    looping(net, x)
    before = fingerprint(net)
    assert_close(snn_tsa.explain(wrap(net), x, silence={"1": [2]}).values, expected.values)
    assert fingerprint(net) == before and snn_tsa.trace(wrap(net), x).output == "4"


def test_a_module_without_a_forward_is_named():
    with pytest.raises(InputError, match=r"ModuleList has no forward.*function") as raised:
        snn_tsa.explain(nn.ModuleList([leaky()]), spikes())
    assert "shape" not in str(raised.value)


def test_the_shape_of_x_is_blamed_only_for_an_error_of_shape():
    with pytest.raises(InputError, match="KeyError") as raised:
        snn_tsa.explain(written(lambda m, x: {}["gain"] * usual(m, x)), spikes())
    assert "time_axis" not in str(raised.value)
    with pytest.raises(InputError, match="Check the shape of x"):
        snn_tsa.explain(written(usual), spikes(STEPS, BATCH, CHANNELS + 1))


LOOKUPS = {
    "Embedding": lambda m, x: m.table(x),
    "an index": lambda m, x: m.table.weight[x],
    "one-hot": lambda m, x: F.one_hot(x, 11).float() @ m.table.weight,
    "cast by the model": lambda m, x: m.table(x.long().clamp(0, 10)),
}


@pytest.mark.parametrize("lookup", LOOKUPS)
@pytest.mark.parametrize("method", ["path-s", "gradient"])
def test_a_token_gets_the_credit_of_its_embedding(lookup, method):
    torch.manual_seed(0)
    table, x = nn.Embedding(11, CHANNELS), torch.randint(11, (BATCH, STEPS))
    x[0, 3] = 0
    model = written(lambda m, x: usual(m, LOOKUPS[lookup](m, x).transpose(0, 1)), table=table)
    e, plain = snn_tsa.explain(model, x, method=method), snn_tsa.explain(written(usual), table(x.T), method=method)
    assert_explains(e, model(x))
    assert_close(e.like_input(), plain.values.sum(2).T)
    np.testing.assert_array_equal(e.inputs[0], x)
    with pytest.raises(UnsupportedModelError, match="tokens"):
        snn_tsa.explain(model, x, method="integrated-gradients")


@pytest.mark.parametrize(
    "power", [lambda z: z.abs(), lambda z: z.abs() ** 2, lambda z: torch.view_as_real(z).square().sum(-1)]
)
@pytest.mark.parametrize("method", ["path-s", "gradient"])
def test_a_spectrogram_inside_the_model(power, method):
    def body(m, x):
        spectrum = torch.stft(x, 10, 5, window=torch.hann_window(10), return_complex=True)
        return usual(m, power(spectrum).permute(2, 0, 1))

    model, x = written(body), torch.randn(BATCH, 60)
    e = snn_tsa.explain(model, x, method=method)
    assert_explains(e, model(x))
    assert e.like_input().shape == x.shape


def repeating(ending, steps=STEPS):
    return written(lambda m, x: ending(m, lif([m.fc(x) / 2] * steps)))


def running_total(m, s, start=0, leak=1):
    total = 0
    for step in s[start:]:
        total = (total if leak == 1 else leak * total) + m.head(step)
    return total


ENDINGS = {
    "a head after the mean": lambda m, s: m.head(s.mean(0)),
    "the mean of a head": lambda m, s: m.head(s).mean(0),
    "a sum and a division": lambda m, s: m.head(s.sum(0) / len(s)),
    "a head with a ReLU": lambda m, s: m.head((s.mean(0) - 0.2).relu()),
    "the largest output": lambda m, s: m.head(s).amax(0),
    "a running total": running_total,
    "a running mean before a head": lambda m, s: m.head(sum(s.unbind()) / len(s)),
    "a leaky total": partial(running_total, leak=0.8),
    "a softmax at each step": lambda m, s: m.head(s).softmax(-1).sum(0),
}


@pytest.mark.parametrize("name", ENDINGS)
def test_a_model_that_repeats_a_static_image_has_earlier_decisions(name):
    model, x = repeating(ENDINGS[name]), torch.rand(BATCH, CHANNELS)
    shorter = [repeating(ENDINGS[name], steps) for steps in range(1, STEPS + 1)]
    assert_close(snn_tsa.timeline(model, x).scores, torch.stack([each(x) for each in shorter]))
    for method in ("path-s", "gradient"):
        e = snn_tsa.explain(model, x, at=4, method=method)
        assert_explains(e, shorter[4](x))
        assert_close(e.like_input(), snn_tsa.explain(shorter[4], x, method=method).like_input())
    assert snn_tsa.explain(model, x, method="tsa-s").values.any()


@pytest.mark.parametrize("static", [False, True])
def test_a_sum_that_starts_late_has_no_decision_before(static):
    model = written(lambda m, x: running_total(m, lif([m.fc(x)] * 16 if static else m.fc(x)), start=11))
    x = spikes(16, BATCH, CHANNELS)
    line = snn_tsa.timeline(model, x[0] if static else x)
    whole = x[:1].expand_as(x) if static else x
    assert (line.prediction[:11] == -1).all()
    assert_close(
        line.scores[11:], torch.stack([running_total(model, lif(model.fc(whole[:t])), 11) for t in range(12, 17)])
    )


def test_a_timeline_of_input_that_reaches_the_threshold_late():
    model = written(lambda m, x: m.head(lif([torch.zeros(x.shape[1], HIDDEN), *m.fc(x[:-1])]).mean(0)))
    assert_close(
        snn_tsa.timeline(model, spikes()).scores, torch.stack([model(spikes()[: t + 1]) for t in range(STEPS)])
    )


def with_delays(m, x):
    """The convolution's output is three steps longer than its input."""
    return m.head(lif(m.delays(F.pad(x.permute(1, 2, 0), (3, 3))).permute(2, 0, 1) * 4))


@pytest.mark.parametrize("method", ["path-s", "path-ns", "tsa-s", "tsa-ns", "sam"])
def test_a_softmax_at_each_step_and_a_longer_output(method):
    model, x = written(lambda m, x: m.head(lif(m.fc(x))).softmax(-1).sum(0)), spikes()
    e = snn_tsa.explain(model, x, method=method)
    assert_explains(e, model(x))
    assert_close(e.probabilities, model(x) / STEPS)
    model = written(with_delays, delays=nn.Conv1d(CHANNELS, HIDDEN, 4))
    assert_explains(snn_tsa.explain(model, x, method=method), model(x).mean(0))


class Neurons(nn.Module):
    def forward(self, currents):
        return lif(currents)


def channels_first(m, x, kept=1):
    """The neurons see [time, channels, batch, bands]."""
    fired = m.lif(m.fc(x).unflatten(2, (3, 3)).transpose(1, 2)).transpose(1, 2).flatten(2)
    return m.head((fired * kept).mean(0))


@pytest.mark.parametrize("batch", [1, 3, 5])
@pytest.mark.parametrize(
    ("body", "name"), [(channels_first, "lif"), (lambda m, x, kept=1: m.head((lif(m.fc(x)) * kept).mean(0)), "spikes1")]
)
def test_any_neurons_can_be_silenced(body, name, batch):
    model, x = written(body, lif=Neurons()), spikes(STEPS, batch, CHANNELS)
    kept = (torch.arange(HIDDEN) % 4 > 0).float()
    masked = written(partial(body, kept=kept), lif=Neurons())
    for method in ("path-s", "gradient"):
        e = snn_tsa.explain(model, x, silence={name: [0, 4, 8]}, method=method)
        assert_explains(e, masked(x))
        assert_close(e.values, snn_tsa.explain(masked, x, method=method).values)
    found = snn_tsa.record(model, x, silence={name: [0, 4, 8]}).spikes[name]
    assert_close(found.reshape(STEPS, batch, -1), lif(model.fc(x)) * kept)


@pytest.mark.parametrize("options", [{}, {"readout": "membrane"}, {"layer": "spikes1"}])
def test_tsa_on_lines_in_a_loop_is_that_on_modules(options):
    def by_hand(m, x):
        current = u = z = torch.zeros(())
        outputs = []
        for frame in x:
            current = 0.6 * current + m.fc(frame)
            u = 0.9 * u + current - z
            z = (u > 1).float()
            outputs.append(m.out(m.head(z)))
        return torch.stack(outputs)

    def by_modules(m, x):
        return torch.stack([m.out(m.head(m.spikes1(m.fc(frame)))) for frame in x])

    models = [
        written(body, out=leaky(), spikes1=snn.Synaptic(0.6, 0.9, init_hidden=True)) for body in (by_hand, by_modules)
    ]
    assert_close(*(snn_tsa.explain(model, spikes(), method="tsa-ns", **options).values for model in models))


def test_an_empty_map_comes_with_its_cause():
    torch.manual_seed(0)
    lstm = spikingjelly("rnn").SpikingLSTM(CHANNELS, HIDDEN, 1, bias=False)
    model = written(lambda m, x: m.head(m.lstm(x)[0].mean(0)), lstm=lstm).eval()
    empty = snn_tsa.explain(model, spikes(), method="path-s")
    assert not empty.values.any()
    assert any("threshold of zero" in note and "'gradient'" in note for note in empty.notes)
    assert_explains(snn_tsa.explain(model, spikes(), method="gradient"), model(spikes()))

    voting = written(lambda m, x: F.avg_pool1d(lif(m.head(lif(m.fc(x))) - 99).mean(0), 2))
    with pytest.warns(snn_tsa.SnnTsaWarning, match="'spikes2' never fires"):
        assert "The map is empty" in repr(snn_tsa.explain(voting, spikes(), method="path-s"))
    assert "no spikes to credit" in repr(
        snn_tsa.explain(written(lambda m, x: usual(m, x + 0)), 0 * spikes(), method="path-s")
    )


def by_pointer(s, make):
    out = make(s)
    ctypes.memmove(out.data_ptr(), s.data_ptr(), s.nbytes)
    return out


@torch.library.custom_op("snn_tsa_tests::foreign", mutates_args=())
def foreign(s: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(s.numpy().copy())


@torch.library.custom_op("snn_tsa_tests::in_torch", mutates_args=())
def in_torch(s: torch.Tensor) -> torch.Tensor:
    return s * 1.0


@pytest.mark.parametrize("neurons", ["snnTorch", "by hand"])
@pytest.mark.parametrize(
    "function",
    [
        lambda s: torch.from_numpy(s.numpy().copy()),
        lambda s: torch.tensor(np.asarray(s) + 0),
        lambda s: (s + torch.tensor(s.tolist())) / 2,
        lambda s: (s + torch.FloatTensor(s.tolist())) / 2,
        lambda s: (s + torch.tensor([cell.item() for cell in s.flatten()]).view_as(s)) / 2,
        lambda s: (s + by_pointer(s, torch.zeros_like)) / 2,
        lambda s: (s + foreign(s)) / 2,
    ],
)
def test_a_signal_that_leaves_torch_is_refused_at_that_place(function, neurons):
    def body(m, x):
        fired = lif(m.fc(x)) if neurons == "by hand" else torch.stack([m.lif(m.fc(frame)) for frame in x])
        return m.head(m.passage(fired).sum(0))

    with pytest.raises(UnsupportedModelError, match=r"In 'passage' \(Passage\) a signal leaves torch"):
        snn_tsa.explain(written(body, lif=leaky(), passage=Passage(function)), spikes())


def test_a_custom_operation_that_is_written_in_torch_is_followed():
    model = written(lambda m, x: m.head(in_torch(lif(m.fc(x))).mean(0)))
    assert_close(snn_tsa.explain(model, spikes()).values, snn_tsa.explain(written(usual), spikes()).values)


def test_logs_in_numpy_are_not_the_decision():
    def body(m, x):
        fired = lif(m.fc(x))
        return (scores := m.head(fired.mean(0))), [s.numpy() for s in fired], m.head(fired).numpy(), scores.tolist()

    assert_explains(snn_tsa.explain(written(body), spikes()), written(usual)(spikes()))


@pytest.mark.parametrize(("rise", "slope"), [(None, 1), (1.0, 1 - 1 / (1 + np.pi**2))])
def test_only_a_reset_whose_size_adapts_has_a_slope(rise, slope):
    """The membrane is 1 and the threshold 0.5, so the spike's slope is 2 / (1 + pi^2)."""

    def model(x):
        u, threshold = 0, 0.5
        for frame in x:
            u = 0.9 * u + frame @ torch.ones(1, 1)
            fired = (u > threshold).float()
            u = u - fired * threshold
            threshold = threshold if rise is None else threshold + rise * fired
        return u + 0 * (fired @ torch.ones(1, 1))

    x = torch.tensor([0.0, 0, 1]).reshape(3, 1, 1).repeat(1, 2, 1)
    assert_close(snn_tsa.explain(model, x, method="gradient").values[-1], np.full((2, 1), slope))
