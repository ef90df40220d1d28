"""How closely Lava follows the model: spikes in float, and decisions in fixed point, by default and in compact form.

Usage: SNN_TSA_DATA=folder python benchmarks/lava_fidelity.py [GROUP ...].
The groups are adl, synthetic, validation, braille, gsc, nmnist and tutorial.
The folder holds uci-adl/, tsa-paper/, nir/, neurobench/ and nmnist/. Needs the `nir` extra.
"""

import sys
import warnings
from itertools import pairwise

import numpy as np
import snn_tsa_lava
import snntorch as snn
import torch
import trained
from networks import convolutional, data_folder
from torch import nn

import snn_tsa
from snn_tsa.paper.chosen_windows import windows


def published(dataset):
    x = windows(dataset, data).inputs
    for layers in (1, 2, 3):
        yield f"{dataset} {layers}L", snn_tsa.paper.published_model(data / "tsa-paper", dataset, layers), x


def validation():
    for layers in (2, 3):
        yield f"adl {layers}L, validation", *trained.published("adl", layers, "validation")


def braille():
    network = snn_tsa.load(data / "nir" / "braille_noDelay_bias_zero.nir", dt=1e-4)
    for rate in (0.1, 0.05):
        yield f"Braille, input rate {rate}", network, np.random.default_rng(1).random((256, 1000, 12)) < rate


def gsc():
    layers = [(nn.Linear(*pair), snn.Leaky(0.9, init_hidden=True)) for pair in pairwise((20, 256, 256, 256, 35))]
    model = nn.Sequential(nn.Flatten(), *(layer for pair in layers for layer in pair))
    model.load_state_dict(torch.load(data / "neurobench" / "gsc.pt", map_location="cpu", weights_only=True))
    yield "gsc", model, np.random.default_rng(1).choice([-1, 0, 1], (200, 300, 20), p=[0.1, 0.8, 0.1])


def nmnist():
    x = torch.cat([trained.digits(split)[0] for split in ("validation", "test")], 1)
    for kind in ("dense", "synaptic", "recurrent", "convolutional"):
        yield f"N-MNIST, {kind}", trained.nmnist(kind)[0], x


def tutorial():
    def digits(split):
        x, labels = snn_tsa.data.nmnist(data / "nmnist/nmnist_small.zip", split, step=0.015, steps=20)
        return torch.tensor(x > 0).float(), torch.tensor(labels)

    def batches():
        return ((x[:, batch], labels[batch]) for batch in torch.randperm(len(labels)).split(25))

    x, labels = digits("train")
    model = trained.fitted("nmnist-tutorial", convolutional, batches, trained.by_rate, epochs=3)
    yield "N-MNIST, snnTorch's tutorial", model, digits("test")[0]


def report(name, model, x):
    expected = snn_tsa.record(model, x, time_axis=0)
    found = snn_tsa_lava.run(expected.network, x)
    spikes = sum(np.count_nonzero(values) for values in expected.spikes.values())
    differing = sum(np.count_nonzero(values != found.spikes[key]) for key, values in expected.spikes.items())
    print(f"\n{name}: in float, {differing} of {spikes:,} spikes differ", flush=True)
    for compact in (False, True):
        comparison = snn_tsa_lava.compare(expected.network, x, compact=compact)
        before, after = comparison.explanations
        ranked = np.sort(before.scores)
        kept = before.prediction == after.prediction
        clear = kept[ranked[:, -1] - ranked[:, -2] >= 2]
        print(f"compact: {kept.sum()} of {len(kept)}" if compact else comparison)
        synapses = comparison.layers["synapses"].sum()
        print(f"  {synapses:,} synapses; {clear.sum()} of {len(clear)} that lead by 2 or more", flush=True)


data = data_folder()
warnings.filterwarnings("ignore", "Lava runs an approximation")  # The reports say the same.
GROUPS = {"adl": published("adl"), "synthetic": published("synthetic")}
GROUPS |= {group.__name__: group() for group in (validation, braille, gsc, nmnist, tutorial)}
for group in sys.argv[1:] or GROUPS:
    for case in GROUPS[group]:
        report(*case)
