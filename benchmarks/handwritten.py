"""Spiking models that use no library's neurons: three recurrent ones for heartbeats, and two for N-MNIST."""

import numpy as np
import torch
from scipy.io import loadmat
from sources import located
from torch import nn


def heartbeats(split: str) -> tuple[torch.Tensor, torch.Tensor]:
    """The QT Database as spikes [1300, beats, 4], with a label [1300, beats] for each step."""
    data = loadmat(located(f"ecg/QTDB_{split}.mat"))
    x, labels = data["x"][:, :-1].astype(np.float32), data["y"][:, :-1].argmax(2)
    return torch.tensor(x).transpose(0, 1).contiguous(), torch.tensor(labels).T


class Heartbeat(nn.Module):
    """The trained 4-36-6 network "alif", "brf" or "rf" of Higuchi et al., "Balanced Resonate-and-Fire Neurons"."""

    def __init__(self, kind: str):
        super().__init__()
        self.kind = kind
        saved = torch.load(located(f"ecg/{kind}.pt"), map_location="cpu", weights_only=True)["model_state_dict"]
        for name, values in saved.items():
            self.register_buffer(name.replace(".", "_"), values if "linear" in name else values.abs())

    def forward(self, x):
        z = u = v = a = x.new_zeros(x.shape[1], 36)
        out, outputs, keep = x.new_zeros(x.shape[1], 6), [], torch.exp(-1 / self.out_tau_mem)
        if self.kind == "alif":
            alpha, rho = torch.exp(-1 / self.hidden_tau_mem), torch.exp(-1 / self.hidden_tau_adp)
        else:
            omega, damping = self.hidden_omega, -self.hidden_b_offset
            if self.kind == "brf":
                damping = damping + (torch.sqrt(1 - (0.01 * omega) ** 2) - 1) / 0.01
        for frame in x:
            current = torch.cat([frame, z], 1) @ self.hidden_linear_weight.T
            if self.kind == "alif":
                a = rho * a + (1 - rho) * z
                threshold = 0.01 + 1.8 * a
                u = alpha * u + (1 - alpha) * current
                z = (u > threshold).float()
                u = u - z * threshold
            else:
                b = damping - a if self.kind == "brf" else damping
                u, v = u + 0.01 * (b * u - omega * v + current), v + 0.01 * (omega * u + b * v)
                z = (u > 1 + a).float()
                a = 0.9 * a + z if self.kind == "brf" else a
            out = keep * out + (1 - keep) * (z @ self.out_linear_weight.T)
            outputs.append(out)
        return torch.stack(outputs)


class Neurons(nn.Module):
    """Leaky neurons with a zero reset that take all steps at once, and train by a straight-through sigmoid."""

    def __init__(self, threshold=1.0):
        super().__init__()
        self.threshold = threshold

    def forward(self, currents):
        u, spikes = torch.zeros_like(currents[0]), []
        for current in currents:
            u = 0.6 * u + current
            soft = torch.sigmoid(4 * (u - self.threshold))
            spikes.append((u > self.threshold).float() + (soft - soft.detach()))
            u = u * (1 - spikes[-1].detach())
        return torch.stack(spikes)


class Unit(nn.Module):
    """Weights and a norm, with time folded into the batch, and then neurons."""

    def __init__(self, weights, norm):
        super().__init__()
        self.weights, self.norm, self.neurons = weights, norm, Neurons()

    def forward(self, x):
        return self.neurons(self.norm(self.weights(x.flatten(0, 1))).unflatten(0, x.shape[:2]))


def convolution(inputs, outputs, stride=1):
    return Unit(nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs))


class Residual(nn.Module):
    """Two blocks that add their spikes to their input, for [time, batch, 2, 17, 17]."""

    def __init__(self, width=12):
        super().__init__()
        self.stem = convolution(2, width, 2)
        self.blocks = nn.ModuleList(nn.Sequential(convolution(width, width), convolution(width, width)) for _ in "ab")
        self.head = nn.Linear(width * 81, 10)

    def forward(self, x):
        x = self.stem(x)
        for block in self.blocks:
            x = x + block(x)
        return self.head(x.flatten(2).mean(0))


class Attention(nn.Module):
    """One block of spiking self-attention over 16 patches, for [time, batch, 2, 17, 17]."""

    def __init__(self, width=32):
        super().__init__()
        self.patches = Unit(nn.Conv2d(2, width, 5, 4, bias=False), nn.BatchNorm2d(width))
        self.q, self.k, self.v, self.mix = (Unit(nn.Linear(width, width), nn.LayerNorm(width)) for _ in "qkvm")
        self.attended, self.head = Neurons(0.5), nn.Linear(16 * width, 10)

    def forward(self, x):
        x = self.patches(x).flatten(3).transpose(2, 3)
        x = x + self.mix(self.attended(self.q(x) @ self.k(x).transpose(2, 3) @ self.v(x) / 8))
        return self.head(x.flatten(2).mean(0))
