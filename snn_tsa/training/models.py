"""The snnTorch models that `train` fits. Each takes [time, batch, inputs]."""

from collections.abc import Sequence
from itertools import pairwise
from math import exp

import snntorch
import torch
from torch import Tensor, nn

PAPER_ALPHA = exp(-0.1)
PAPER_ARCHITECTURES = {  # Layer sizes and the membrane's decay, by task and number of layers.
    ("adl", 1): ((14, 11), exp(-0.1)),
    ("adl", 2): ((14, 100, 11), exp(-1)),
    ("adl", 3): ((14, 50, 25, 11), exp(-0.1)),
    ("synthetic", 1): ((3, 4), exp(-1)),
    ("synthetic", 2): ((3, 10, 4), exp(-1)),
    ("synthetic", 3): ((3, 10, 10, 4), exp(-1)),
}


class Layered(nn.Module):
    """Layers `fc1`, `lif1`, `fc2`, `lif2` and so on. The largest output membrane names the class.

    Attributes:
        states: How many values a layer of neurons returns: its spikes first, and its membranes last.
        delays: Whether spikes reach the next layer a step later.
    """

    readout = "membrane"
    states = 2
    delays = False

    def __init__(self, layers: Sequence[tuple[nn.Linear, nn.Module]]) -> None:
        super().__init__()
        self.depth = len(layers)
        for number, (fc, lif) in enumerate(layers, 1):
            self.add_module(f"fc{number}", fc)
            self.add_module(f"lif{number}", lif)

    def layers(self) -> list[tuple[nn.Linear, snntorch.LIF]]:
        return [(getattr(self, f"fc{n}"), getattr(self, f"lif{n}")) for n in range(1, self.depth + 1)]

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        layers = self.layers()
        states = [[x.new_zeros(x.shape[1], fc.out_features) for _ in range(self.states)] for fc, _ in layers]
        spikes, membranes = [], []
        for signal in x:
            for index, (fc, lif) in enumerate(layers):
                earlier_spikes, *state = states[index]
                states[index] = lif(fc(signal.to(x.dtype)), *state)
                signal = earlier_spikes if self.delays else states[index][0]
            spikes.append(states[-1][0])
            membranes.append(states[-1][-1])
        return torch.stack(spikes), torch.stack(membranes)


class LeakyClassifier(Layered):
    """Dense layers of Leaky neurons that each learn their decay. Hidden ones reset by subtraction, output ones never.

    It takes [time, batch, inputs], and returns the output layer's spikes and membranes as [time, batch, classes].

    Args:
        sizes: The number of inputs, of neurons in each hidden layer, and of classes.
    """

    def __init__(self, sizes: Sequence[int]) -> None:
        resets = ["subtract"] * (len(sizes) - 2) + ["none"]
        layers = []
        for (inputs, outputs), reset in zip(pairwise(sizes), resets, strict=True):
            lif = snntorch.Leaky(torch.full((outputs,), 0.9), learn_beta=True, reset_mechanism=reset)
            layers.append((nn.Linear(inputs, outputs), lif))
        super().__init__(layers)


class PaperNetwork(Layered):
    """Dense layers of Synaptic neurons with a zero reset and no biases. Spikes reach the next layer a step later.

    It takes [time, batch, inputs], and returns the output layer's spikes and membranes as [time, batch, classes].
    """

    states = 3
    delays = True

    def __init__(self, sizes: Sequence[int], beta: float) -> None:
        layers = [
            (nn.Linear(inputs, outputs, bias=False), snntorch.Synaptic(PAPER_ALPHA, beta, reset_mechanism="zero"))
            for inputs, outputs in pairwise(sizes)
        ]
        super().__init__(layers)
