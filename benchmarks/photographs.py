"""How well each method explains three deep networks on photographs, and how far the maps of rival classes differ.

python benchmarks/photographs.py

It prints the second table of docs/choosing.md, in about ten minutes. It needs what `images.py` needs, and Captum.
"""

import argparse
from functools import partial

import images
import numpy as np
import torch
import torch.nn.functional as F
from captum.attr import IntegratedGradients, LayerGradCam
from spikingjelly.activation_based import functional
from torch import nn

import snn_tsa

SHARES = (0.02, 0.05, 0.1, 0.2, 0.4)
"""The shares of an image's 8 x 8 patches that are removed."""
METHODS = ("random", "Grad-CAM", "Captum IG", "gradient", "path-s", "lrp")


class Looped(nn.Module):
    """The converted network with its loop over time, as Captum needs it."""

    def __init__(self, step):
        super().__init__()
        self.step, self.rates = step, nn.Identity()

    def forward(self, x):
        functional.reset_net(self.step)
        rates = self.rates(sum(self.step.features(x) for _ in range(images.STEPS)) / images.STEPS)
        return self.step.fc(rates.mean((2, 3)))


def maps(method, model, x, target, **options):
    """A map [batch, height, width] for each image. Captum gets few at once, which bounds its memory."""
    parts = list(zip(*(part.split(1 if isinstance(model, Looped) else 50) for part in (x, target)), strict=True))
    if method == "random":
        return torch.randn(x[:, 0].shape, generator=torch.Generator().manual_seed(0))
    if method in ("Grad-CAM", "Captum IG"):
        for module in model.modules():  # SpikingJelly's neurons have slopes only in train mode.
            module.training = isinstance(module, images.neuron.BaseNode | images.surrogate.SurrogateFunctionBase)
        if method == "Grad-CAM":
            coarse = torch.cat([LayerGradCam(model, model.rates).attribute(*part) for part in parts])
            values = F.interpolate(coarse, x.shape[2:], mode="bilinear")
        else:
            attribute = partial(IntegratedGradients(model).attribute, n_steps=8 if isinstance(model, Looped) else 16)
            values = torch.cat([attribute(some, target=t, internal_batch_size=len(t)) for some, t in parts])
        model.eval()
        return values.detach().sum(1)
    if isinstance(model, Looped):
        model, options = model.step, options | {"steps": images.STEPS}
    e = snn_tsa.explain(model, x, method=method, target=target, time_axis=None, **options)
    return torch.from_numpy(e.values.sum((0, 2)))


@torch.no_grad()
def decisions(model, x):
    return model(x).argmax(1)


def patch_area(model, x, decided, values):
    """For each image, the share of its decisions that survive when the patches with the most credit are set to zero."""
    ranks = F.adaptive_avg_pool2d(values, 8).flatten(1).argsort(descending=True).argsort().view(-1, 1, 8, 8)
    kept = (F.interpolate((ranks >= round(64 * share)).float(), x.shape[2:]) for share in SHARES)
    return torch.stack([decisions(model, x * mask) == decided for mask in kept]).float().mean(0)


def mosaics(x, labels):
    """Each four images as one, with the class of one quarter, and which quarter that is. The quarters take turns."""
    tiles = x.unflatten(0, (-1, 2, 2)).permute(0, 3, 1, 4, 2, 5).flatten(4).flatten(2, 3)
    quarters = torch.arange(len(tiles)) % 4
    return tiles, labels.view(-1, 4)[range(len(tiles)), quarters], quarters


def focus(values, quarters):
    """The share of each map's positive credit that falls on its target's quarter. Chance is a quarter."""
    credit = F.adaptive_avg_pool2d(values.clamp_min(0), 2).flatten(1)
    return (credit[range(len(credit)), quarters] / credit.sum(1)).nan_to_num(0.25)


def on_cifar(build, split):
    """A network, 200 images, and 120 mosaics of four classes."""
    x, labels = images.cifar(split)
    order = torch.cat([10 * n + torch.randperm(10, generator=torch.Generator().manual_seed(n))[:8] for n in range(50)])
    order = torch.cat([order, order.view(-1, 4).roll(1, 1).flatten()[:80]])
    return images.trained(build), x[:200], mosaics(x[order], labels[order])


def on_photographs(split):
    """The converted network, its five photographs, and one mosaic of four of them with each as the target."""
    step, x = images.converted(images.PHOTOGRAPHS)
    model, chosen = Looped(step.requires_grad_(False)), [0, 1, 3, 4]
    tiles = images.photographs([images.PHOTOGRAPHS[n] for n in chosen], 112)
    return model, x, mosaics(tiles.repeat(4, 1, 1, 1), decisions(model, x[chosen]).repeat(4))


NETWORKS = {
    "CIFAR-10 ResNet": partial(on_cifar, images.residual),
    "CIFAR-10 transformer": partial(on_cifar, images.transformer),
    "Converted ResNet-18": on_photographs,
}


def rival_correlation(method, split):
    """The mean correlation of the nine maps of "why this digit and not that one", over 30 digits."""
    model, x = images.digit_reader(), images.mnist(split)[0][:30]
    decided = decisions(model, x)
    rivals = [
        snn_tsa.explain(model, x, method=method, target=decided, against=(decided + n) % 10) for n in range(1, 10)
    ]
    by_sample = np.stack([e.values.sum(0).reshape(len(x), -1) for e in rivals], 1)
    return np.mean([np.corrcoef(nine)[np.triu_indices(9, 1)].mean() for nine in by_sample])


def with_interval(scores):
    return f"{scores.mean():.2f} ± {1.96 * scores.std() / len(scores) ** 0.5:.2f}"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="*", choices=NETWORKS, default=NETWORKS, metavar="NAME")
    parser.add_argument("--methods", nargs="*", choices=METHODS, default=METHODS, metavar="NAME")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--gammas", nargs="*", type=float, default=[], help="Further values of gamma for lrp.")
    asked = parser.parse_args()
    for network in asked.networks:
        model, x, (tiles, targets, quarters) = NETWORKS[network](asked.split)
        decided = decisions(model, x)
        for method, options in [(m, {}) for m in asked.methods] + [("lrp", {"gamma": g}) for g in asked.gammas]:
            area = patch_area(model, x, decided, maps(method, model, x, decided, **options))
            share = focus(maps(method, model, tiles, targets, **options), quarters)
            print(
                f"{network}, {method} {options or ''}: patches {with_interval(area)}, focus {with_interval(share)}",
                flush=True,
            )
    print(f"The maps of nine rival digits correlate {rival_correlation('auto', asked.split):.2f}")
