"""Small spiking models that no Network describes, with the decision that each one's author would read."""

import snntorch as snn
import torch
import torch.nn.functional as F
from torch import nn

from tests.zoo import BATCH, STEPS, Case, Written, dense, headed, leaky, looped, with_layers


class Step(torch.autograd.Function):
    """The spike function as SpyTorch's tutorials write it. It has no gradient here, and needs none."""

    @staticmethod
    def forward(ctx, u):
        out = torch.zeros_like(u)
        out[u > 0] = 1.0
        return out


class Integrator(nn.Module):
    """Hand-written neurons that keep their state, with a subtract reset one step later, as in snnTorch's Leaky."""

    def __init__(self, fire=lambda u: (u - 0.5 > 0).float(), beta=0.8):
        super().__init__()
        self.fire, self.beta, self.u, self.z = fire, beta, None, 0.0

    def forward(self, current):
        self.u = current if self.u is None else self.beta * self.u + current - 0.5 * self.z
        self.z = self.fire(self.u)
        return self.z


def straight_through(u):
    soft = torch.sigmoid(u - 0.5)
    return ((u > 0.5).float() - soft).detach() + soft


FIRING = {
    "comparison": lambda u: (u > 0.5).float(),
    "custom function": lambda u: Step.apply(u - 0.5),
    "straight through": straight_through,
    "where": lambda u: torch.where(u >= 0.5, 1.0, 0.0),
    "heaviside": lambda u: torch.heaviside((u - 0.5) / 0.5, torch.zeros(())),
    "sign": lambda u: (torch.sign(u - 0.5) + 1) / 2,
    "threshold first": lambda u: (torch.tensor(0.5) < u).to(u.dtype),
}


def adaptive(m, x):
    """Lines in a loop: a recurrent layer with a rising threshold, and a leaky readout."""
    z = u = a = x.new_zeros(x.shape[1], 8)
    out, outputs = 0, []
    for frame in x:
        a = 0.9 * a + z
        u = 0.8 * u * (1 - z) + m.fc(torch.cat([frame, z], 1))
        z = (u - 0.5 - 0.2 * a > 0).float()
        out = 0.7 * out + m.head(z)
        outputs.append(out)
    return torch.stack(outputs), (z, u)


class Signed(snn.Leaky):
    def fire(self, mem):
        return self.spike_grad(mem - self.threshold) - self.spike_grad(-mem - self.threshold)


def shared(m, x):
    first = second = torch.zeros(0)
    out = []
    for frame in x:
        spk, first = m.lif(m.fc1(frame), first)
        spk, second = m.lif(m.fc2(spk), second)
        out.append(spk)
    return torch.stack(out)


def with_norms(m, x):
    return torch.stack([m.lif2(m.fc2(m.lif1(norm(m.fc1(frame))))) for frame, norm in zip(x, m.norms, strict=True)])


def switching(m, x):
    return torch.stack([m.lif2(m.fc2(m.lif1((m.fc1 if t < 6 else m.late)(frame)))) for t, frame in enumerate(x)])


def on_currents(currents, **parts):
    """Two layers, of which the first gets `currents(self, x)` for all steps at once."""
    return with_layers(lambda m, x: torch.stack([m.lif2(m.fc2(m.lif1(c))) for c in currents(m, x)]), **parts)


def attend(m, s):
    q, k, v = (lif(part).view(-1, 4, 2) for lif, part in zip(m.lifs, m.qkv(s).chunk(3, 1), strict=True))
    return m.fc2((q @ k.mT @ v).flatten(1) / 4)


def between(function, **parts):
    return Case(lambda: dense(between=function, **{name: build() for name, build in parts.items()}))


def first_layer(build):
    return Case(lambda: dense(first=build))


def whole(build):
    return Case(
        lambda: with_layers(lambda m, x: torch.stack([m.lif2(m.fc2(s)) for s in m.lif1(m.fc1(x))[0]]), lif1=build())
    )


FOREIGN = {
    **{name: first_layer(lambda fire=fire: Integrator(fire)) for name, fire in FIRING.items()},
    "lines in a loop": Case(lambda: Written(adaptive, fc=nn.Linear(14, 8), head=nn.Linear(8, 3)), readout="membrane"),
    "Alpha": first_layer(lambda: snn.Alpha(0.9, 0.7, threshold=0.5, init_hidden=True)),
    "inhibition": first_layer(lambda: leaky(inhibition=True)),
    "signed spikes": first_layer(lambda: Signed(0.8, threshold=0.5, init_hidden=True)),
    "SLSTM": first_layer(lambda: snn.SLSTM(8, 8, threshold=0.05, init_hidden=True)),
    "SConv2dLSTM": Case(
        lambda: looped(
            lambda m, x: m.out(m.fc(m.lif(x).flatten(1))),
            lif=snn.SConv2dLSTM(2, 2, 3, threshold=0.05, init_hidden=True), fc=nn.Linear(32, 3), out=leaky(),
        ),
        (STEPS, BATCH, 2, 4, 4),
    ),
    "LeakyParallel": Case(
        lambda: with_layers(
            lambda m, x: torch.stack([m.lif2(m.fc2(s)) for s in m.lif1(x)]), lif1=snn.LeakyParallel(6, 8, beta=0.4)
        )
    ),
    "one module, two layers": Case(
        lambda: Written(shared, fc1=nn.Linear(6, 8), fc2=nn.Linear(8, 3), lif=snn.Leaky(0.9, threshold=0.5))
    ),
    "BNTT": Case(lambda: with_layers(with_norms, norms=snn.BatchNormTT1d(8, STEPS))),
    "weights that switch": Case(lambda: with_layers(switching, late=nn.Linear(6, 8))),
    "ReLU front end": Case(lambda: on_currents(lambda m, x: m.fc1(m.front(x).relu()), front=nn.Linear(6, 6))),
    "activations": between(lambda m, s: (y := m.fc2(s)).tanh() + F.gelu(y) + y.sigmoid() + y.clamp(-1, 1) + F.silu(y)),
    "LayerNorm": between(lambda m, s: m.norm(m.fc2(s)), norm=lambda: nn.LayerNorm(3)),
    "GroupNorm": between(lambda m, s: m.fc2(m.norm(s + 0.1 * m.lif1.mem)), norm=lambda: nn.GroupNorm(2, 8)),
    "RMSNorm": between(lambda m, s: m.norm(m.fc2(s)), norm=lambda: nn.RMSNorm(3)),
    "a product": between(lambda m, s: m.fc2(s) * m.other(s), other=lambda: nn.Linear(8, 3)),
    "a gate": between(lambda m, s: 2 * m.fc2(s) * m.other(s).sigmoid(), other=lambda: nn.Linear(8, 3)),
    "spiking attention": between(
        attend, qkv=lambda: nn.Linear(8, 24), lifs=lambda: nn.ModuleList(leaky() for _ in "qkv")
    ),
    "softmax attention": between(
        lambda m, s: m.fc2(m.att(*[s.view(-1, 2, 4)] * 3)[0].flatten(1)),
        att=lambda: nn.MultiheadAttention(4, 2, batch_first=True),
    ),
    "convolution over time": Case(
        lambda: on_currents(lambda m, x: m.conv(x.permute(1, 2, 0)).permute(2, 0, 1), conv=nn.Conv1d(6, 8, 3, 1, 1))
    ),
    "MaxPool3d": Case(
        lambda: on_currents(lambda m, x: m.fc1(F.max_pool3d(x.flatten(0, 1), 2).view(len(x), -1, 6))),
        (STEPS, BATCH, 3, 2, 2, 4), values="analog",
    ),
    "large transposed convolution": Case(
        lambda: looped(
            lambda m, x: m.out(m.fc(m.lif(m.up(x)).flatten(1))),
            up=nn.ConvTranspose2d(32, 1, 3, stride=2), lif=leaky(), fc=nn.Linear(33 * 33, 3), out=leaky(),
        ),
        (STEPS, 3, 32, 16, 16),
    ),
    "a head with a ReLU": Case(lambda: headed(lambda m, s: m.head((s.mean(0) - 0.2).relu())), readout="returned"),
    "the last steps": Case(lambda: headed(lambda m, s: s[4:].sum(0)), readout="returned"),
}  # fmt: skip
if hasattr(snn, "StateLeaky"):
    FOREIGN["StateLeaky"] = whole(lambda: snn.StateLeaky(0.8, 8, threshold=0.5))
    FOREIGN["LinearLeaky"] = whole(lambda: snn.LinearLeaky(0.8, 8, 8, threshold=0.5))
    FOREIGN["AssociativeLeaky"] = Case(
        lambda: with_layers(
            lambda m, x: torch.stack([m.lif2(m.fc2(s)) for s in m.lif1(x)]),
            lif1=snn.AssociativeLeaky.from_num_spiking_neurons(6, 16), fc2=nn.Linear(16, 3),
        )
    )  # fmt: skip
    FOREIGN["DeltaLeaky"] = Case(
        lambda: with_layers(
            lambda m, x: torch.stack([m.lif2(m.fc2(m.lif1(m.fc1(frame))[0])) for frame in x]),
            lif1=snn.DeltaLeaky(beta=0.9, delta_threshold=0.3, init_hidden=True),
        )
    )


def own_scores(name):
    """The scores that a fresh copy of a model gives for its input."""
    model, x = FOREIGN[name].make()
    with torch.no_grad():
        out = model(x)
    out = out[0] if isinstance(out, tuple) else out
    return {"count": lambda: out.sum(0), "membrane": lambda: out[-1], "returned": lambda: out}[FOREIGN[name].readout]()
