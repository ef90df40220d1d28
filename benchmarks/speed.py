"""The time of `explain` as a share of one snnTorch forward pass without gradients, with peak memory.

    SNN_TSA_DATA=folder python benchmarks/speed.py

A share is the median over turns in which both run. Each row is measured in a process of its own, so that its peak
memory is its own.
"""

import resource
import subprocess
import sys
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import networks
import numpy as np
import torch

import snn_tsa
from snn_tsa.paper.windows import windows

TURNS = 11


def adl(count=177):
    folder = networks.data_folder()
    x = torch.tensor(windows("adl", folder).inputs[:, :count], dtype=torch.float32)
    return snn_tsa.paper.published_model(folder, "adl", 2), x


def wide(steps=30, batch=100, width=512):
    return networks.dense(2312, width, 10), torch.empty(steps, batch, 2312).bernoulli_(0.05)


def nmnist():
    frames, _ = snn_tsa.data.nmnist(networks.data_folder() / "nmnist/nmnist_small.zip")
    return networks.convolutional(), torch.tensor(frames > 0, dtype=torch.float32)


def recurrent():
    return networks.recurrent(), torch.empty(100, 100, 700).bernoulli_(0.05)


def jobs(build, method, hooks=False):
    """snnTorch's forward pass, and `explain`."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, x = build()
    subject = model if hooks else snn_tsa.trace(model, x[:, :2])
    return torch.no_grad()(lambda: model(x)), lambda: snn_tsa.explain(subject, x, method=method)


def peak():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def measure(*arguments):
    return *networks.times_in_turns(*jobs(*arguments), turns=TURNS), peak()


def growth(**size):
    """The time at `size`, as a multiple of the time at the usual size."""
    small, large = networks.times_in_turns(*(jobs(partial(wide, **s), "path-s")[1] for s in ({}, size)), turns=TURNS)
    return np.median(large / small)


def memory(**size):
    """The MB that the model, the input and one call add to the process's peak."""
    jobs(partial(wide, 3, 2), "path-s")[1]()
    before = peak()
    jobs(partial(wide, **size), "path-s")[1]()
    return peak() - before


def against_captum():
    from captum.attr import IntegratedGradients

    warnings.simplefilter("ignore")
    model, x = adl(16)
    network = snn_tsa.trace(model, x)
    captum = IntegratedGradients(lambda inputs: model(inputs.transpose(0, 1))[1][-1])
    both = lambda: captum.attribute(x.transpose(0, 1), target=0), lambda: snn_tsa.explain(network, x, method="path-ns")
    return networks.times_in_turns(*both, turns=1)[:, 0]


def apart(function, *arguments, **options):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


ROWS = [
    ("ADL 2L, 177 windows, tsa-ns through hooks", adl, "tsa-ns", True),
    ("the same from its Network", adl, "tsa-ns"),
    ("the same, path-ns", adl, "path-ns"),
    ("one window, path-ns", partial(adl, 1), "path-ns"),
    ("Leaky 2312-512-10, 100 samples, path-s", wide, "path-s"),
    ("convolutional N-MNIST, path-s", nmnist, "path-s"),
    ("RLeaky 700-256-20, 100 samples, path-s", recurrent, "path-s"),
]

if __name__ == "__main__":
    print(f"{'':44} {'snnTorch':>9} {'explain':>9} {'share':>7} {'middle half':>17} {'peak':>8}")
    for name, *arguments in ROWS:
        forward, ours, most = apart(measure, *arguments)
        low, share, high = np.percentile(ours / forward, [25, 50, 75])
        times = f"{np.median(forward):8.3f}s {np.median(ours):8.4f}s"
        print(f"{name:44} {times} {share:7.3g} {low:7.3g} to {high:<7.3g}{most:5.0f} MB", flush=True)

    captum, ours = apart(against_captum)
    print(f"\nOn 16 ADL windows, Captum's IntegratedGradients (50 passes) takes {captum / ours:.0f} times path-ns.\n")

    usual = apart(memory)
    for size, value in (("steps", 300), ("batch", 1000), ("width", 5120)):
        time, added = (apart(function, **{size: value}) for function in (growth, memory))
        print(f"Ten times the {size}: {time:.1f} times the time, {added / usual:.1f} times the added memory")
    print(flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name("stream.py")], check=True)
