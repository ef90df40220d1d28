"""Untrained networks for the benchmarks of speed, which are large in one way each or can be made so."""

import networks
import torch
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn


class Rates(nn.Module):
    """Layers that take all steps at once. It starts from rest, and returns the mean over steps."""

    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.Sequential(*layers)
        functional.set_step_mode(self, "m")

    def forward(self, x):
        functional.reset_net(self.layers)
        return self.layers(x).mean(0)


def neurons():
    return neuron.LIFNode(surrogate_function=surrogate.ATan(), detach_reset=True)


def gesture(steps=16, batch=1, width=128, depth=5):
    """The usual network for DVS-Gesture, on frames of 2 x 128 x 128. Its norms are fitted to the input."""
    layers = []
    for inputs in [2] + [width] * (depth - 1):
        convolution = layer.Conv2d(inputs, width, 3, padding=1, bias=False)
        layers += [convolution, layer.BatchNorm2d(width, momentum=None), neurons(), layer.MaxPool2d(2)]
    cells = width * (128 >> depth) ** 2
    hidden = layer.Linear(cells, 512)
    model = Rates(*layers, layer.Flatten(), hidden, neurons(), layer.Linear(512, 11))
    x = torch.empty(steps, batch, 2, 128, 128).bernoulli_(0.05)
    with torch.no_grad():
        for module in model.modules():
            if isinstance(module, nn.BatchNorm2d):
                module.weight.fill_(2)
        hidden.weight *= 8
        model(x[:2, :1])
    functional.reset_net(model.layers)
    for module in model.modules():  # SpikingJelly's neurons have a slope only in training mode.
        module.training = not isinstance(module, nn.BatchNorm2d)
    return model, x


class Levels(nn.Module):
    """Neurons that send up to four spikes in their one step, and train by a straight-through slope."""

    def forward(self, u):
        u = u.clamp(0, 4)
        return u + (u.round() - u).detach()


def deep(batch=8, width=32, depth=100):
    """Small layers of integer spikes on a static input."""
    layers = [part for _ in range(depth) for part in (nn.Linear(width, width), Levels())]
    for linear in layers[::2]:
        nn.init.normal_(linear.weight, std=(2 / width) ** 0.5)
        nn.init.constant_(linear.bias, 0.3)
    return nn.Sequential(*layers, nn.Linear(width, 10)), 2 * torch.rand(batch, width)


class Gated(nn.Module):
    """Layers of hand-written neurons on [time, batch, 16]. Their currents have a gate, so they have no Network."""

    def __init__(self, width=32, depth=2):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(inputs, width) for inputs in [16] + [width] * (depth - 1))
        self.head = nn.Linear(width, 4)
        for linear in self.layers:
            nn.init.normal_(linear.weight, std=2.5 / linear.in_features**0.5)

    def forward(self, x):
        membranes, outputs = [0] * len(self.layers), []
        for spikes in x:
            for number, linear in enumerate(self.layers):
                current = linear(spikes)
                u = 0.8 * membranes[number] + current * current.sigmoid()
                spikes = surrogate.atan.apply(u - 1, 2.0)
                membranes[number] = u * (1 - spikes.detach())
            outputs.append(self.head(spikes))
        return torch.stack(outputs)


def gated(steps=20, batch=8, **sizes):
    return Gated(**sizes), torch.empty(steps, batch, 16).bernoulli_(0.3)


def leaky(steps=20, batch=8, width=32, depth=2):
    """snnTorch's neurons in the same sizes. They have a Network."""
    model = networks.dense(16, *[width] * depth, 4)
    for linear in model.net[1::2]:
        nn.init.normal_(linear.weight, std=1.5 / linear.in_features**0.5)
    return model, torch.empty(steps, batch, 16).bernoulli_(0.3)


def gated_stream():
    return Gated(), torch.empty(3000, 16).bernoulli_(0.3)
