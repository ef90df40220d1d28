"""Small snnTorch models, one for each way that people write them."""

import random
from dataclasses import dataclass, field
from typing import Any

import pytest
import snntorch as snn
import torch
import torch.nn.functional as F
from snntorch import spikegen, surrogate, utils
from snntorch.functional.quant import state_quant
from torch import nn
from torch.nn.utils import parametrizations, prune

from snn_tsa.engine.forward import fill, resume, signals_of
from snn_tsa.values.recording import Recording

STEPS, BATCH = 12, 5


class Passage(nn.Module):
    """A function as a module."""

    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


class Written(nn.Module):
    """A model whose forward is `body(self, x)`, with the given submodules and parameters."""

    def __init__(self, body, **parts):
        super().__init__()
        self.body = body
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x, **kwargs):
        return self.body(self, x, **kwargs)


def leaky(beta=0.8, **options):
    return snn.Leaky(beta=beta, init_hidden=True, **{"threshold": 0.5} | options)


def looped(step, ending=torch.stack, **parts):
    """A model that calls `step(self, frame)` for each frame, and returns `ending` of the results."""
    return Written(lambda m, x: ending([step(m, frame) for frame in x]), **parts)


def dense(first=leaky, last=leaky, between=lambda m, s: m.fc2(s), ending=torch.stack, **parts):
    parts = {"fc1": nn.Linear(6, 8), "lif1": first(), "fc2": nn.Linear(8, 3), "lif2": last()} | parts
    return looped(lambda m, frame: m.lif2(between(m, m.lif1(m.fc1(frame)))), ending, **parts)


def headed(after, signal="spk"):
    """Two layers, whose stacked spikes or membranes go to `after(self, stacked)`."""

    def body(m, x):
        kept = []
        for frame in x:
            spk = m.lif2(m.fc2(m.lif1(m.fc1(frame))))
            kept.append(spk if signal == "spk" else m.lif2.mem)
        return after(m, torch.stack(kept))

    return Written(body, fc1=nn.Linear(6, 8), lif1=leaky(), fc2=nn.Linear(8, 6), lif2=leaky(), head=nn.Linear(6, 3))


class Tutorial(nn.Module):
    """The loop inside forward, with explicit state."""

    def __init__(self, static=False, **options):
        super().__init__()
        self.static = static
        self.fc1, self.lif1 = nn.Linear(6, 8), snn.Leaky(beta=0.9, threshold=0.5, **options)
        self.fc2, self.lif2 = nn.Linear(8, 3), snn.Leaky(beta=0.9, threshold=0.5, **options)

    def forward(self, x):
        mem1, mem2 = self.lif1.init_leaky(), self.lif2.init_leaky()
        spikes, membranes = [], []
        for step in range(STEPS):
            spk1, mem1 = self.lif1(self.fc1(x.flatten(1) if self.static else x[step]), mem1)
            spk2, mem2 = self.lif2(self.fc2(spk1), mem=mem2)
            spikes.append(spk2)
            membranes.append(mem2)
        return torch.stack(spikes), torch.stack(membranes)


class Block(nn.Module):
    def __init__(self, inputs, outputs):
        super().__init__()
        self.conv, self.norm, self.lif = (
            nn.Conv2d(inputs, outputs, 3, padding=1),
            nn.BatchNorm2d(outputs),
            leaky(),
        )

    def forward(self, x):
        return self.lif(self.norm(self.conv(x)))


class OwnState(nn.Module):
    """One step a call, with membranes and the last spikes kept in attributes."""

    def __init__(self):
        super().__init__()
        self.fc1, self.back, self.fc2 = nn.Linear(6, 8), nn.Linear(8, 8, bias=False), nn.Linear(8, 3)
        self.lif1, self.lif2 = snn.Leaky(beta=0.8, threshold=0.5), snn.Leaky(beta=0.8, threshold=0.5)
        self.mem1, self.mem2, self.last = self.lif1.init_leaky(), self.lif2.init_leaky(), None

    def forward(self, x):
        current = self.fc1(x) if self.last is None else self.fc1(x) + self.back(self.last)
        self.last, self.mem1 = self.lif1(current, self.mem1)
        spk, self.mem2 = self.lif2(self.fc2(self.last), self.mem2)
        return spk, self.mem2


class Counting(snn.Leaky):
    """A subclass that keeps the rule."""

    calls = 0

    def forward(self, x):
        self.calls += 1
        return super().forward(x)


def sequential():
    layers = nn.Linear(6, 8), leaky(), nn.Dropout(0.5), nn.Linear(8, 3), leaky(output=True)
    return nn.Sequential(*layers)


def convolutional():
    return nn.Sequential(
        nn.Conv2d(2, 4, 3), nn.MaxPool2d(2), leaky(), nn.Conv2d(4, 3, 2, padding=1), leaky(), nn.AvgPool2d(2),
        nn.Flatten(), nn.Linear(12, 3), leaky(output=True),
    )  # fmt: skip


def image_model(features, width, **parts):
    def step(m, frame):
        return m.out(m.fc(features(m, frame).reshape(len(frame), -1)))

    return looped(step, fc=nn.Linear(width, 3), out=leaky(), lif=leaky(), **parts)


def layer_by_layer(m, x):
    hidden = torch.stack([m.lif1(current) for current in m.fc1(x)])
    return torch.stack([m.lif2(current) for current in m.fc2(hidden)])


def folded_time(m, x):
    """Batch first, with time folded into the batch for the convolution, and buffers filled in place."""
    batch, steps = x.shape[:2]
    currents = m.conv(x.reshape(batch * steps, *x.shape[2:])).view(batch, steps, -1)
    out = torch.zeros(batch, steps, 3)
    for t in range(steps):
        out[:, t] = m.lif2(m.fc(m.lif1(currents[:, t])))
    return out


def rearranged(m, s):
    left = F.pad(s[:, :3], (1, 1), value=0.5)
    right = s[:, 2:].view(-1, 2, 3).permute(0, 2, 1).flatten(1).flip(1)
    total = m.fc2(torch.cat([left, right[:, [0, 5]], torch.ones(len(s), 1)], 1))
    total += s[:, ::3] / 4
    total[:, 0] -= s[:, 7]
    return 0.2 - (-total)


def summed_in_place(m, frame):
    first = m.lif1(m.fc1(frame))
    second = m.lif2(m.mid(first))
    second += first
    return m.lif3(m.fc2(second))


def feedback(m, x):
    """A loop through two layers. The fed-back current is computed a step ahead, with its bias."""
    fed, out = 0, []
    for frame in x:
        spk = m.lif2(m.fc2(m.lif1(m.fc1(frame) + fed)))
        fed = m.back(spk)
        out.append(spk)
    return torch.stack(out)


def joined_recurrence(m, x):
    last, out = torch.zeros(x.shape[1], 8), []
    for frame in x:
        last = m.lif1(m.fc1(torch.cat([frame, last], 1)))
        out.append(m.lif2(m.fc2(last)))
    return torch.stack(out)


def running_total(m, x):
    total = torch.zeros(x.shape[1], 3)
    for frame in x:
        total += m.head(m.lif(m.fc(frame)))
    return total


def learned_start(m, x):
    mem, out = m.start.expand(x.shape[1], -1), []
    for frame in x:
        spk, mem = m.lif(m.fc(frame), mem)
        out.append(spk)
    return torch.stack(out)


def resetting(m, x):
    utils.reset(m.net)
    return torch.stack([m.net(frame)[0] for frame in x])


def pruned():
    model = dense()
    prune.l1_unstructured(model.fc1, "weight", 0.3)
    parametrizations.weight_norm(model.fc2)
    return model


def inner_neuron():
    loop = snn.RLeaky(0.8, threshold=0.5, linear_features=8, init_hidden=True)
    loop.recurrent = nn.Sequential(nn.Linear(8, 8), leaky(), nn.Linear(8, 8))
    return dense(first=lambda: loop)


def stale_reset():
    model = dense()
    model.lif1.reset_mechanism = "zero"
    return model


def weight(*shape):
    return nn.Parameter(torch.randn(shape) / 4)


def with_layers(body, **parts):
    return Written(body, **{"fc1": nn.Linear(6, 8), "lif1": leaky(), "fc2": nn.Linear(8, 3), "lif2": leaky()} | parts)


def on_frames(frames):
    """The dense model on the frames that `frames(x)` gives."""
    return with_layers(lambda m, x: torch.stack([m.lif2(m.fc2(m.lif1(m.fc1(frame)))) for frame in frames(x)]))


@dataclass
class Case:
    build: Any
    shape: tuple = (STEPS, BATCH, 6)
    options: dict = field(default_factory=dict)
    stepwise: bool = False
    readout: str = "count"
    values: str = "spikes"
    returns_scores: bool = False

    def make(self, seed=0):
        """A model in eval mode whose layers all fire, and an input for it."""
        torch.manual_seed(seed)
        model = self.build()
        with torch.no_grad():
            for name, parameter in model.named_parameters():
                if name.rpartition(".")[2] not in ("beta", "alpha", "threshold", "V"):
                    parameter.mul_(2).add_(0.05)
            for module in model.modules():
                if isinstance(module, nn.modules.batchnorm._BatchNorm) and module.track_running_stats:
                    module.running_mean.normal_(std=0.3), module.running_var.uniform_(2, 4)
        x = torch.rand(self.shape)
        x = {"spikes": (x < 0.4).float(), "counts": (3 * x).floor(), "analog": 2 * x - 0.7, "rates": x}[self.values]
        return model.eval(), x

    def run(self, model, x):
        """The user's own run."""
        if not self.stepwise:
            return model(x)
        static = self.options.get("time_axis", 0) is None
        return [model(frame) for frame in ([x] * STEPS if static else x)][-1]


IMAGES = (STEPS, BATCH, 2, 8, 8)
STATIC = {"time_axis": None}


def scoring(after, readout, signal="spk"):
    return Case(lambda: headed(after, signal), readout=readout, returns_scores=True)


def neurons(kind, **options):
    return Case(lambda: dense(first=lambda: kind(init_hidden=True, **{"threshold": 0.5} | options)))


CASES = {
    "loop inside": Case(Tutorial),
    "loop outside": Case(sequential, stepwise=True),
    "state in attributes": Case(OwnState, stepwise=True),
    "utils.reset in forward": Case(lambda: Written(resetting, net=sequential())),
    "static, own loop": Case(lambda: Tutorial(static=True), (BATCH, 2, 3), STATIC, values="analog"),
    "static, our loop": Case(sequential, (BATCH, 6), STATIC | {"steps": STEPS}, stepwise=True, values="analog"),
    "static, repeated": Case(
        lambda: with_layers(lambda m, x: layer_by_layer(m, 0.5 * x.repeat(STEPS, 1, 1))), (BATCH, 6), STATIC
    ),
    "batch first": Case(lambda: on_frames(lambda x: x.unbind(1)), (BATCH, STEPS, 6), {"time_axis": 1}),
    "time last": Case(lambda: on_frames(lambda x: x.permute(2, 0, 1)), (BATCH, 6, STEPS), {"time_axis": -1}),
    "event counts": Case(dense, values="counts"),
    "analog": Case(dense, values="analog"),
    "float64": Case(lambda: dense(between=lambda m, s: m.fc2(s.to(m.fc2.weight))).double()),
    "convolution modules": Case(convolutional, IMAGES, stepwise=True),
    "max pooling of spikes": Case(
        lambda: image_model(
            lambda m, x: F.max_pool2d(m.lif(F.conv2d(x, m.w, dilation=2, padding=2)), 3, 2, 1, ceil_mode=True),
            75, w=weight(3, 2, 3, 3),
        ),
        IMAGES,
    ),
    "uneven average pooling": Case(
        lambda: image_model(
            lambda m, x: F.adaptive_avg_pool2d(m.lif(F.avg_pool2d(m.conv(x), 2, 1, 1, count_include_pad=False)), 3),
            36, conv=nn.Conv2d(2, 4, 3, groups=2),
        ),
        IMAGES,
    ),
    "global pooling": Case(
        lambda: image_model(
            lambda m, x: torch.cat([(s := m.lif(m.conv(x))).mean((2, 3)), s.amax((2, 3))], 1),
            8, conv=nn.Conv2d(2, 4, 3)
        ),
        IMAGES,
    ),
    "upsampling": Case(
        lambda: image_model(
            lambda m, x: m.lif(m.up(F.interpolate(x, 5, mode="bilinear")) + F.interpolate(x[:, :1], 10)),
            100, up=nn.ConvTranspose2d(2, 1, 2, 2),
        ),
        IMAGES,
    ),
    "conv1d": Case(
        lambda: image_model(
            lambda m, x: F.avg_pool1d(m.lif(F.max_pool1d(m.conv(x), 2)), 2),
            9, conv=nn.Conv1d(2, 3, 3, padding="same", padding_mode="reflect"),
        ),
        (STEPS, BATCH, 2, 12),
    ),
    "nested blocks with batch norm": Case(
        lambda: image_model(lambda m, x: m.lif(m.blocks(x) * 0.7), 128, blocks=nn.Sequential(Block(2, 3), Block(3, 2))),
        IMAGES,
    ),
    "max pooling of a skip": Case(
        lambda: image_model(lambda m, x: F.max_pool2d(m.lif(m.conv(x)) + x, 2), 32, conv=nn.Conv2d(2, 2, 3, padding=1)),
        IMAGES,
    ),
    "time folded into the batch": Case(
        lambda: Written(folded_time, conv=nn.Conv2d(2, 2, 3, 2), lif1=leaky(), fc=nn.Linear(18, 3), lif2=leaky()),
        (BATCH, STEPS, 2, 8, 8), {"time_axis": 1},
    ),
    "norm, dropout and gain": Case(
        lambda: dense(between=lambda m, s: 1.5 * m.norm(m.fc2(F.dropout(s, 0.3, m.training))), norm=nn.BatchNorm1d(3))
    ),
    "skip connection": Case(
        lambda: looped(
            lambda m, x: m.lif2(m.fc2(m.lif1(m.fc1(x))) + m.skip(x)),
            fc1=nn.Linear(6, 8), lif1=leaky(), fc2=nn.Linear(8, 3), skip=nn.Linear(6, 3), lif2=leaky(),
        )
    ),
    "spikes summed in place": Case(
        lambda: looped(
            summed_in_place, fc1=nn.Linear(6, 8), lif1=leaky(), mid=nn.Linear(8, 8), lif2=leaky(),
            fc2=nn.Linear(8, 3), lif3=leaky(),
        )
    ),
    "matmul": Case(lambda: dense(between=lambda m, s: s @ m.a + (m.b @ s.T).T, a=weight(8, 3), b=weight(3, 8))),
    "einsum": Case(
        lambda: dense(
            between=lambda m, s: torch.einsum("bhi,hio->bho", s.view(-1, 2, 4), m.a).sum(1)
            + torch.einsum("bi,oi->bo", s, m.b) + (s[:, None] * m.b).sum(-1),
            a=weight(2, 4, 3), b=weight(3, 8),
        )
    ),
    "slicing, padding, joining": Case(lambda: dense(between=rearranged)),
    "pruned and parametrized": Case(pruned),
    "quantized weights": Case(lambda: dense(between=lambda m, s: F.linear(s, (m.fc2.weight * 8).round() / 8))),
    "neuron subclass": neurons(Counting, beta=0.7),
    "stale reset_mechanism": Case(stale_reset),
    "layer by layer": Case(lambda: with_layers(layer_by_layer)),
    "list of steps": Case(lambda: dense(ending=list)),
    "dict": Case(lambda: dense(ending=lambda out: {"spikes": torch.stack(out), "rate": torch.stack(out).mean()})),
    "output never fires": Case(lambda: dense(last=lambda: leaky(threshold=1e6)), readout="membrane"),
    "regression": Case(
        lambda: dense(last=lambda: leaky(reset_mechanism="none"), fc2=nn.Linear(8, 1)), readout="membrane"
    ),
    "head at each step": Case(
        lambda: nn.Sequential(nn.Linear(6, 8), leaky(), nn.Linear(8, 3)), stepwise=True, readout="mean"
    ),
    "head on the sequence": Case(lambda: headed(lambda m, s: m.head(s)), readout="mean"),
    "head after a sum": scoring(lambda m, s: m.head(s.sum(0)), "count"),
    "head after a mean": scoring(lambda m, s: m.head(s.sum(0) / len(s)), "mean"),
    "head on the last membrane": scoring(lambda m, u: m.head(u[-1]), "membrane", "mem"),
    "maximum of a head": scoring(lambda m, s: m.head(s).max(0).values, "max"),
    "running total of a head": Case(
        lambda: Written(running_total, fc=nn.Linear(6, 8), lif=leaky(), head=nn.Linear(8, 3)), returns_scores=True
    ),
    "population code": scoring(lambda m, s: s.sum(0).view(-1, 3, 2).sum(-1), "count"),
    "spike counts": scoring(lambda m, s: s.sum(0), "count"),
    "largest membrane": scoring(lambda m, u: u.amax(0), "max", "mem"),
    "first spikes": scoring(lambda m, s: s.cummax(0).values.sum(0), "first-spike"),
    "softmax of rates": scoring(lambda m, s: s.mean(0).softmax(1), "count"),
    "log-softmax of a head": scoring(lambda m, s: F.log_softmax(m.head(s).mean(0), -1), "mean"),
    "summed membranes": scoring(lambda m, u: u.sum(0), "mean", "mem"),
    "sigmoid of one score": scoring(lambda m, s: m.head(s.mean(0))[:, 0].sigmoid(), "mean"),
    "scores as a NumPy array": Case(lambda: headed(lambda m, s: m.head(s.mean(0)).detach().numpy()), readout="mean"),
    "list of tuples": Case(lambda: dense(ending=lambda out: [(spk, spk.sum(1)) for spk in out])),
    "neuron as encoder": Case(
        lambda: nn.Sequential(leaky(), nn.Linear(6, 3), leaky()), stepwise=True, values="analog"
    ),
    "rate code in forward": Case(
        lambda: on_frames(lambda x: spikegen.rate(x, STEPS)), (BATCH, 6), STATIC, values="rates"
    ),
    "a draw at each step": Case(
        lambda: on_frames(lambda x: ((torch.rand_like(x) < x).float() for _ in range(STEPS))),
        (BATCH, 6), STATIC, values="rates",
    ),
    "learned initial state": Case(
        lambda: Written(learned_start, start=weight(3), fc=nn.Linear(6, 3), lif=snn.Leaky(beta=0.9, threshold=0.5))
    ),
    "feedback through two layers": Case(lambda: with_layers(feedback, back=nn.Linear(3, 8))),
    "recurrence by cat": Case(lambda: with_layers(joined_recurrence, fc1=nn.Linear(14, 8))),
    "instant reset": Case(lambda: Tutorial(reset_delay=False)),
    "instant zero reset": Case(lambda: Tutorial(reset_delay=False, reset_mechanism="zero")),
    "zero reset": Case(lambda: Tutorial(reset_mechanism="zero", spike_grad=surrogate.fast_sigmoid())),
    "graded spikes": neurons(snn.Leaky, beta=0.8, graded_spikes_factor=0.6),
    "quantized state": neurons(snn.Synaptic, alpha=0.6, beta=0.8, state_quant=state_quant(5, threshold=2)),
    "learned per-neuron parameters": neurons(
        snn.Leaky, beta=torch.linspace(-0.2, 1.2, 8), threshold=torch.linspace(-0.1, 1, 8), learn_beta=True
    ),
    "Synaptic": neurons(snn.Synaptic, alpha=0.6, beta=0.8),
    "Lapicque": neurons(snn.Lapicque, R=2.0, C=1.5),
    "RLeaky": neurons(snn.RLeaky, beta=0.8, linear_features=8, reset_mechanism="zero"),
    "RLeaky one to one": neurons(snn.RLeaky, beta=0.8, all_to_all=False, V=0.3),
    "RSynaptic": neurons(snn.RSynaptic, alpha=0.5, beta=0.7, linear_features=8),
    "a neuron inside a recurrence": Case(inner_neuron),
    "RLeaky convolution": Case(
        lambda: image_model(
            lambda m, x: m.lif(m.rec(m.conv(x))), 18, conv=nn.Conv2d(2, 2, 3, 2),
            rec=snn.RLeaky(beta=0.8, conv2d_channels=2, kernel_size=3, init_hidden=True),
        ),
        IMAGES,
    ),
}  # fmt: skip


def made(name, seed=0):
    """A case's model, input and the options that `explain` needs for them."""
    case = CASES[name]
    model, x = case.make(seed)
    return model, x.double() if name == "float64" else x, case.options


def spied(model, run):
    """Each neuron's spikes and membranes during `run()`, by torch's hooks alone, and what `run` returned."""
    spikes, membranes, handles = {}, {}, []
    for name, module in model.named_modules():
        if isinstance(module, snn.SpikingNeuron):

            def keep(module, args, output, name=name):
                spikes.setdefault(name, []).append((output[0] if isinstance(output, tuple) else output).clone())
                membranes.setdefault(name, []).append(module.mem.clone())

            handles.append(module.register_forward_hook(keep))
    result = run()
    for handle in handles:
        handle.remove()
    return *({name: torch.stack(rows) for name, rows in part.items()} for part in (spikes, membranes)), result


def random_model(seed, steps=25):
    """Two layers with a random type, reset, decay and threshold each, and an input. It takes one step a call."""
    rng = random.Random(seed)
    torch.manual_seed(seed)

    def value(low, high, size):
        return rng.choice([rng.uniform(low, high), low + (high - low) * torch.rand(size)])

    def neuron(size):
        kind = rng.choice([snn.Leaky, snn.Synaptic, snn.Lapicque, snn.RLeaky, snn.RSynaptic])
        options = {"threshold": value(-0.2, 1.5, size), "reset_mechanism": rng.choice(["subtract", "zero", "none"])}
        if kind is snn.Lapicque:
            return kind(R=rng.uniform(1, 3), C=rng.uniform(0.8, 3), init_hidden=True, **options)
        if kind in (snn.Synaptic, snn.RSynaptic):
            options["alpha"] = value(-0.1, 0.9, size)
        if kind in (snn.RLeaky, snn.RSynaptic):
            options |= rng.choice([{"linear_features": size}, {"all_to_all": False, "V": value(-0.5, 0.5, size)}])
        if kind is not snn.RSynaptic:
            options["reset_delay"] = rng.random() < 0.6
        return kind(beta=value(-0.1, 1.1, size), init_hidden=True, **options)

    model = nn.Sequential(nn.Linear(5, 9), neuron(9), nn.Linear(9, 4), neuron(4))
    with torch.no_grad():
        for layer in model[::2]:
            layer.weight.mul_(2).add_(0.1)
    return model, torch.poisson(torch.full((steps, 4, 5), 0.5))


QUIET = pytest.mark.filterwarnings("ignore:.*(never fires|No output neuron fires)")
"""For tests on many untrained models, of which some stay silent."""


def simulate(network, inputs):
    """The engine's Recording of `inputs` [time, batch, ...]."""
    return resume(network, inputs, network.initial_state)[0]


def infer_membranes(network, inputs, spikes):
    """The engine's Recording for given `spikes`, however poorly they fit."""
    return fill(signals_of(Recording(network, inputs, spikes, {}, network.initial_state))).recording()
