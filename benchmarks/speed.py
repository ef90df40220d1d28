"""The time of `explain` as a share of one snnTorch forward pass without gradients, with peak memory.

    SNN_TSA_DATA=folder python benchmarks/speed.py

Each row is measured in a process of its own, so that its peak memory is its own.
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
import torch

import snn_tsa
from snn_tsa.paper.windows import windows


def adl(count=177):
    folder = networks.data_folder()
    x = torch.tensor(windows("adl", folder).inputs[:, :count], dtype=torch.float32)
    return snn_tsa.paper.published_model(folder, "adl", 2), x


def wide(steps=30, batch=100, width=512):
    return networks.dense(2312, width, 10), torch.empty(steps, batch, 2312).bernoulli_(0.05)


def nmnist():
    frames, _ = snn_tsa.data.nmnist(networks.data_folder() / "nmnist/nmnist_small.zip")
    return networks.convolutional(), torch.tensor(frames > 0, dtype=torch.float32)


def measure(build, method, hooks=False, repeats=5):
    """Seconds for snnTorch and for `explain`, and the process's peak in MB."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, x = build()
    subject = model if hooks else snn_tsa.trace(model, x[:, :2])
    jobs = torch.no_grad()(lambda: model(x)), lambda: snn_tsa.explain(subject, x, method=method)
    return *networks.best_times(*jobs, repeats=repeats), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def against_captum():
    from captum.attr import IntegratedGradients

    warnings.simplefilter("ignore")
    model, x = adl(16)
    network = snn_tsa.trace(model, x)
    captum = IntegratedGradients(lambda inputs: model(inputs.transpose(0, 1))[1][-1])
    jobs = lambda: captum.attribute(x.transpose(0, 1), target=0), lambda: snn_tsa.explain(network, x, method="path-ns")
    return networks.best_times(*jobs, repeats=1)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


ROWS = [
    ("ADL 2L, 177 windows, tsa-ns through hooks", 1.3, adl, "tsa-ns", True),
    ("the same from its Network", 0.10, adl, "tsa-ns"),
    ("the same, path-ns", 0.17, adl, "path-ns"),
    ("one window, path-ns", 0.005, partial(adl, 1), "path-ns"),
    ("Leaky 2312-512-10, 100 samples, path-s", 0.8, wide, "path-s"),
    ("convolutional N-MNIST, path-s", 1.5, nmnist, "path-s"),
]

if __name__ == "__main__":
    print(f"{'':44} {'snnTorch':>9} {'explain':>9} {'share':>7} {'at most':>8} {'peak':>8}")
    for name, bound, *arguments in ROWS:
        forward, ours, peak = apart(measure, *arguments)
        print(f"{name:44} {forward:8.3f}s {ours:8.4f}s {ours / forward:7.3g} {bound:8} {peak:5.0f} MB", flush=True)

    captum, ours = apart(against_captum)
    print(f"\nOn 16 ADL windows, Captum's IntegratedGradients (50 passes) takes {captum / ours:.0f} times path-ns.\n")

    _, base, base_peak = apart(measure, wide, "path-s")
    for size, value in (("steps", 300), ("batch", 1000), ("width", 5120)):
        _, ours, peak = apart(measure, partial(wide, **{size: value}), "path-s", False, 2)
        print(f"Ten times the {size}: {ours / base:.1f} times the time, {peak / base_peak:.1f} times the memory")
    print(flush=True)
    subprocess.run([sys.executable, Path(__file__).with_name("stream.py")], check=True)
