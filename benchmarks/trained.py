"""Trained networks with their inputs, for the benchmarks of faithfulness. Those trained here are kept in `out/`.

Each function gives a model and a batch. With `split="validation"`, the batch holds other samples than the test
samples, and none that the model was trained on here. The rules of our methods are chosen on those.
"""

from functools import cache
from pathlib import Path

import handwritten
import numpy as np
import snntorch as snn
import torch
import torch.nn.functional as F
from networks import Looped, data_folder, dense, leaky
from snntorch import surrogate
from sources import folder, located
from torch import nn

import snn_tsa
from snn_tsa.paper.chosen_windows import windows
from snn_tsa.training.series import tasks

KEPT = Path(__file__).parent.parent / "out/trained"
HEARTBEAT_STEPS = 200


def fitted(name, build, batches, loss, epochs, rate=2e-3):
    torch.manual_seed(0)
    model, path = build(), KEPT / f"{name}.pt"
    if not path.exists():
        optimizer = torch.optim.Adam(model.parameters(), rate)
        for x, labels in (batch for _ in range(epochs) for batch in batches()):
            optimizer.zero_grad()
            loss(model(x), labels).backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
        KEPT.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), path)
    torch.manual_seed(0)
    model = build()
    model.load_state_dict(torch.load(path))
    return model.eval()


@cache
def digits(split):
    """N-MNIST as 20 binary frames of 15 ms, pooled to 2 x 17 x 17. Every tenth training recording is held out."""
    source = located("nmnist/nmnist_small.zip")
    frames, labels = snn_tsa.data.nmnist(source, "test" if split == "test" else "train", step=0.015, steps=20)
    x = F.max_pool2d(torch.tensor(frames > 0).float().flatten(0, 1), 2).unflatten(0, frames.shape[:2])
    chosen = (np.arange(len(labels)) % 10 == 0) == (split == "validation") if split != "test" else slice(None)
    return x[:, chosen], torch.tensor(labels[chosen])


def by_rate(spikes, labels):
    return F.mse_loss(spikes.mean(0), 0.1 + 0.7 * F.one_hot(labels, 10))


def convolutional():
    return Looped(
        nn.Conv2d(2, 12, 3), nn.MaxPool2d(2), leaky(), nn.Conv2d(12, 32, 3), nn.MaxPool2d(2), leaky(),
        nn.Flatten(), nn.Linear(128, 10), leaky(),
    )  # fmt: skip


def recurrent():
    loop = snn.RSynaptic(alpha=0.5, beta=0.8, linear_features=96, init_hidden=True)
    return Looped(nn.Flatten(), nn.Linear(578, 96), loop, nn.Linear(96, 10), leaky())


def synaptic():
    first, second = (snn.Synaptic(alpha=0.9, beta=0.8, init_hidden=True) for _ in range(2))
    return Looped(nn.Flatten(), nn.Linear(578, 128), first, nn.Linear(128, 10), second)


DIGITS = {
    "dense": (lambda: dense(578, 128, 96, 64, 10), by_rate, 12),
    "synaptic": (synaptic, by_rate, 12),
    "convolutional": (convolutional, by_rate, 8),
    "recurrent": (recurrent, by_rate, 10),
    "residual": (handwritten.Residual, F.cross_entropy, 4),
    "attention": (handwritten.Attention, F.cross_entropy, 5),
}


def nmnist(kind, split="test"):
    def batches():
        x, labels = digits("train")
        return ((x[:, batch], labels[batch]) for batch in torch.randperm(len(labels)).split(25))

    build, loss, epochs = DIGITS[kind]
    return fitted(f"nmnist-{kind}", build, batches, loss, epochs), digits(split)[0]


def sinabs(split="test"):
    """The NIR paper's convolutional network, on the first 50 recordings of a split as 300 frames of 1 ms."""
    source = located("nmnist/nmnist_small.zip")
    frames, _ = snn_tsa.data.nmnist(source, "test" if split == "test" else "train", step=1e-3, steps=300)
    return snn_tsa.load(located("nir/cnn_sinabs.nir"), dt=1), frames[:, :50].copy()


def rleaky():
    loop = snn.RLeaky(beta=0.9, linear_features=48, init_hidden=True, spike_grad=surrogate.fast_sigmoid())
    readout = snn.Leaky(beta=0.8, reset_mechanism="none", init_hidden=True, output=True)
    return Looped(nn.Linear(4, 48), loop, nn.Linear(48, 6), readout, returned=lambda output: output[1])


def heartbeat(kind, split="test"):
    """The published "alif", "brf" or "rf", or a "rleaky" network of snnTorch's neurons that is trained here."""
    x, labels = handwritten.heartbeats("train")

    def batches():
        for batch in (100 + torch.randperm(x.shape[1] - 100)).split(64):
            steps = slice(start := int(torch.randint(1150, ())), start + 150)
            yield x[steps, batch], labels[steps, batch]

    def at_each_step(membranes, truth):
        return F.cross_entropy(membranes[10:].flatten(0, 1), truth[10:].flatten())

    if kind == "rleaky":
        model = fitted("ecg-rleaky", rleaky, batches, at_each_step, 50, 5e-3)
    else:
        model = handwritten.Heartbeat(kind)
    beats = handwritten.heartbeats("test")[0] if split == "test" else x[:, :100]
    return model, beats[:HEARTBEAT_STEPS]


def published(dataset, layers, split="test"):
    """One of the paper's six networks, on the last 200 steps of its full-length windows."""
    model = snn_tsa.paper.published_model(folder(), dataset, layers)
    if split == "test":
        return model, windows(dataset, folder()).inputs[-200:]
    random, chosen = np.random.default_rng(0), []
    for task in tasks(dataset, folder()).values():
        part = task.validation if dataset == "adl" else task.train
        spikes, labels = task.spikes[part][200:], task.labels[part][200:]
        for label in np.unique(labels):
            ends = random.choice(np.flatnonzero(labels == label), 8 if dataset == "adl" else 25)
            chosen += [spikes[end - 200 : end] for end in ends if end >= 200]
    return model, np.stack(chosen, 1)


def watch(split="test"):
    """NeuroBench's network for activity from a watch, whose thresholds are tiny. Its input here is Gaussian noise."""
    saved = torch.load(data_folder() / "neurobench/nehar.ckpt", map_location="cpu", weights_only=True)["state_dict"]

    def neurons(number):
        beta, threshold = (saved[f"model.leaky{number}.{name}"] for name in ("beta", "threshold"))
        return snn.Leaky(beta, threshold, init_hidden=True)

    weighted = {"conv1": nn.Conv1d(6, 200, 2, padding=4), "conv2": nn.Conv1d(200, 256, 1), "linear": nn.Linear(512, 7)}
    for name, layer in weighted.items():
        layer.load_state_dict({part: saved[f"model.{name}.{part}"] for part in ("weight", "bias")})
    model = Looped(
        nn.Unflatten(1, (6, 1)), weighted["conv1"], nn.MaxPool1d(2), neurons(1), weighted["conv2"], nn.MaxPool1d(2),
        neurons(2), nn.Flatten(), weighted["linear"], neurons(3),
    )  # fmt: skip
    return model, torch.randn(40, 50, 6, generator=torch.Generator().manual_seed(int(split == "test")))
