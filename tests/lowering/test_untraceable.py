"""What no Network describes is refused by `trace`, by name."""

import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn

import snn_tsa
from snn_tsa import UnsupportedModelError
from tests.foreign import shared, with_norms
from tests.zoo import BATCH, STEPS, Tutorial, Written, dense, headed, leaky, looped, on_frames, with_layers


class Doubling(snn.Leaky):
    def _base_state_function(self, input_):
        return super()._base_state_function(2 * input_)


def bntt(same_until=0):
    norms = snn.BatchNormTT1d(8, STEPS)
    for norm in norms[same_until:]:
        norm.weight.data.uniform_(1, 2)
    return with_layers(with_norms, norms=norms)


def over_time(m, x):
    return torch.stack([m.lif(current) for current in m.conv(x.permute(1, 2, 0)).permute(2, 0, 1)])


def damped(m, x):
    mem, out = torch.zeros(0), []
    for frame in x:
        spk, mem = m.lif(m.fc(frame), 0.5 * mem)
        out.append(spk)
    return torch.stack(out)


def started_by_the_input(m, x):
    mem = m.fc(x.mean(0))
    return torch.stack([(mem := m.lif(m.fc(frame), mem)[1]) for frame in x])


def through_numpy(m, s):
    return m.fc2(s) + torch.from_numpy(s.numpy()[:, :3] ** 2)


REFUSED = {
    r"'lif2'.*'layer_norm' in 'norm' \(LayerNorm\)": lambda: dense(
        between=lambda m, s: m.norm(m.fc2(s)), norm=nn.LayerNorm(3)
    ),
    "'lif2'.*'relu'": lambda: dense(between=lambda m, s: m.fc2(s).relu()),
    "'lif2'.*'mul'.*two signals": lambda: dense(between=lambda m, s: m.fc2(s) * s[:, :3]),
    "'lif2'.*'softmax'": lambda: dense(between=lambda m, s: m.fc2(s).softmax(1)),
    "'lif2'.*random": lambda: dense(between=lambda m, s: m.fc2(F.dropout(s, training=True))),
    "'lif2'.*mixes the samples": lambda: dense(between=lambda m, s: m.fc2(s - s.mean(0))),
    "'lif2'.*statistics": lambda: dense(
        between=lambda m, s: m.norm(m.fc2(s)), norm=nn.BatchNorm1d(3, track_running_stats=False)
    ),
    "'lif1'.*from step to step.*BNTT": bntt,
    "At step 0, layer 'lif1'.*BNTT": lambda: bntt(same_until=6),
    "'lif'.*convolution over time": lambda: Written(over_time, conv=nn.Conv1d(6, 3, 3, padding=1), lif=leaky()),
    "'lif1'.*convolution over time": lambda: on_frames(
        lambda x: (x[t] + x[min(t + 2, STEPS - 1)] for t in range(STEPS))
    ),
    "'lif'.*once at each.*two layers": lambda: Written(
        shared, fc1=nn.Linear(6, 3), fc2=nn.Linear(3, 3), lif=snn.Leaky(0.9)
    ),
    "'lif'.*may serve two layers": lambda: Written(
        shared, fc1=nn.Linear(6, 8), fc2=nn.Linear(8, 3), lif=snn.Leaky(0.9)
    ),
    r"'lif1' \(Doubling\) did not follow": lambda: dense(first=lambda: Doubling(0.8, init_hidden=True)),
    "'lif'.*changed between two steps": lambda: Written(damped, fc=nn.Linear(6, 3), lif=snn.Leaky(0.9)),
    "'lif' starts from a different state": lambda: Written(
        started_by_the_input, fc=nn.Linear(6, 3), lif=snn.Leaky(0.9)
    ),
    "'lif1'.*inhibition": lambda: Tutorial(inhibition=True),
    "'lif1'.*state_quant": lambda: Tutorial(state_quant=torch.round),
    "'lif1'.*Alpha": lambda: dense(first=lambda: snn.Alpha(0.9, 0.8, init_hidden=True)),
    "'lif'.*SLSTM": lambda: looped(lambda m, x: m.lif(x), lif=snn.SLSTM(6, 3, init_hidden=True)),
    "'lif'.*LeakyParallel": lambda: Written(lambda m, x: m.lif(x), lif=snn.LeakyParallel(6, 3)),
    "after layer 'lif2'.*'relu'": lambda: headed(lambda m, s: (s, m.head(s.sum(0)).relu())),
    "after layer 'lif2'.*only some of the steps.*readout=": lambda: headed(lambda m, s: s[4:].sum(0)),
}
if hasattr(snn, "DeltaLeaky"):
    REFUSED["'lif'.*DeltaLeaky"] = lambda: looped(
        lambda m, x: m.lif(x)[0], lif=snn.DeltaLeaky(beta=0.9, init_hidden=True)
    )


@pytest.fixture(autouse=True)
def forget_the_neurons(monkeypatch):
    """A DeltaLeaky on snnTorch's global list would break `utils.reset` in later tests."""
    monkeypatch.setattr(snn.SpikingNeuron, "instances", [])


@pytest.fixture
def x():
    torch.manual_seed(0)
    return 3 * torch.rand(STEPS, BATCH, 6)


@pytest.mark.filterwarnings("ignore:Inhibition")
@pytest.mark.parametrize("words", REFUSED)
def test_the_layer_and_the_operation_are_named(words, x):
    with pytest.raises(UnsupportedModelError, match=f"{words}.*no Network describes"):
        snn_tsa.trace(REFUSED[words](), x)


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda: dense(between=through_numpy), "leaves torch by numpy"),
        (lambda: Tutorial(spike_grad=torch.sigmoid), "no spiking layer"),
        (lambda: headed(lambda m, s: m.head(s.sum(0)).argmax(1)), "returns no scores"),
        (lambda: headed(lambda m, s: m.head(s.sum(0)).tolist()), "returns no scores"),
    ],
)
def test_what_cannot_be_explained_at_all_is_named(build, words, x):
    with pytest.raises(UnsupportedModelError, match=words):
        snn_tsa.explain(build(), x)


def test_a_given_readout_stands_in_for_an_ending_without_weights(x):
    model = headed(lambda m, s: s[4:].sum(0))
    e = snn_tsa.explain(model, x, readout=lambda spikes, _: spikes[4:].sum(0))
    assert (e.scores == model(x).detach().numpy()).all()


def showing_it_25_times(m, x):
    return torch.stack([m.lif(x.flatten(1)) for _ in range(25)])


def test_a_static_input_to_a_model_with_its_own_loop_gets_the_right_advice():
    model = Written(showing_it_25_times, lif=leaky())
    with pytest.raises(snn_tsa.InputError, match=r"loop over time by itself.*None for a static input"):
        snn_tsa.explain(model, torch.ones(6, 1, 1, 4), loop=True)
    with pytest.warns(snn_tsa.SnnTsaWarning, match=r"steps=10 has no effect.*runs 25"):
        snn_tsa.explain(model, torch.ones(6, 4), time_axis=None, steps=10)
