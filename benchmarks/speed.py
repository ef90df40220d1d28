"""The time of each call as a multiple of a baseline, beside Captum on the same work, with peak memory.

    SNN_TSA_DATA=folder python benchmarks/speed.py [words of a row's name]

It prints the tables of docs/speed.md and then runs stream.py. Each row is measured in a process of its own.
"""

import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context
from pathlib import Path

import handwritten
import networks
import numpy as np
import torch
import trained
from captum.attr import IntegratedGradients, Saliency

import snn_tsa
from snn_tsa.paper.windows import windows

TURNS = 9
POINTS = 50
"""The points on the path of Captum's IntegratedGradients, which is its default."""


def adl(samples):
    x = torch.tensor(windows("adl", networks.data_folder()).inputs, dtype=torch.uint8)
    model = snn_tsa.paper.published_model(networks.data_folder(), "adl", 2)
    return model, x[:, np.arange(samples) % x.shape[1]].float().contiguous()


def wide(steps=30, batch=100, width=512):
    return networks.dense(2312, width, 10), torch.empty(steps, batch, 2312).bernoulli_(0.05)


def recurrent():
    return networks.recurrent(), torch.empty(100, 100, 700).bernoulli_(0.05)


def heartbeat(steps=130, batch=14):
    return handwritten.Heartbeat("alif"), handwritten.heartbeats("test")[0][:steps, :batch]


def scores(model, x):
    output = model(x)
    return output[1][-1] if isinstance(output, tuple) else output.sum(0) if output.ndim > 2 else output


def forward(model, x):
    return torch.no_grad()(partial(model, x))


def autograd(model, x):
    x = x.clone().requires_grad_()
    return lambda: torch.autograd.grad(scores(model, x)[:, 0].sum(), x)


def module(model, x):
    return partial(snn_tsa.explain, model, x)


def network(model, x, method="auto"):
    return partial(snn_tsa.explain, snn_tsa.trace(model, x[:, :2]), x, method=method)


def dataset(model, x):
    traced, samples = snn_tsa.trace(model, x[:, :2]), list(x.transpose(0, 1).contiguous())
    folder, numbers = tempfile.TemporaryDirectory(), count()
    return lambda: snn_tsa.explain_dataset(traced, samples, f"{folder.name}/{next(numbers)}.h5", progress=False)


def captum(model, x):
    """The seconds of Saliency and of IntegratedGradients.

    The second is timed on one batch as large as `x`, which holds all points of a few samples, and is scaled up.
    """
    samples, few = x.transpose(0, 1).clone().requires_grad_(), max(1, x.shape[1] // POINTS)
    jobs = (Saliency, samples, {}), (IntegratedGradients, samples[:few], {"n_steps": POINTS})
    for kind, given, options in jobs:
        method, times = kind(lambda inputs: scores(model, inputs.transpose(0, 1))), []
        while len(times) < 4 and sum(times) < 3:
            start = time.perf_counter()
            method.attribute(given, target=0, **options)
            times.append(time.perf_counter() - start)
        yield min(times) * len(samples) / len(given)


def built(build, **size):
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    model, x = build(**size)
    return model.requires_grad_(False), x.contiguous()


def measure(build, ours, baseline):
    model, x = built(build)
    job = ours(model, x)
    job()
    peak = networks.peak_memory()
    theirs, times = networks.times_in_turns(baseline(model, x), job, turns=TURNS)
    low, ratio, high = np.percentile(times / theirs, [25, 50, 75])
    saliency, integrated = np.array(list(captum(model, x))) / np.median(theirs)
    return (
        f"{baseline.__name__:9}{np.median(theirs) * 1000:7.0f}{np.median(times) * 1000:8.1f}{ratio:8.3g}"
        f"{low:8.3g} to {high:<8.3g}{peak:6.0f}{saliency:10.1f}{integrated:8.0f}{networks.peak_memory():8.0f}"
    )


def growth(build, ours, **size):
    """The time at `size`, as a multiple of the time at the usual size."""
    small, large = networks.times_in_turns(*(ours(*built(build, **s)) for s in ({}, size)), turns=5)
    return np.median(large / small)


def memory(build, ours, **size):
    """The MB that the model, the input and one call add to the process's peak."""
    ours(*built(build, steps=3, batch=3))()
    before = networks.peak_memory()
    ours(*built(build, **size))()
    return networks.peak_memory() - before


def apart(function, *arguments, **options):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments, **options).result()


PATHS = partial(network, method="path-s")
ROWS = {
    "module: dense": (partial(trained.nmnist, "dense"), module, autograd),
    "module: convolutional": (partial(trained.nmnist, "convolutional"), module, autograd),
    "Network: dense": (partial(trained.nmnist, "dense"), PATHS, forward),
    "Network: convolutional": (partial(trained.nmnist, "convolutional"), PATHS, forward),
    "Network: 2312-512-10": (wide, PATHS, forward),
    "Network: RLeaky": (recurrent, network, forward),
    "Network: 1 ADL window": (partial(adl, 1), network, forward),
    "Network: 177 ADL windows": (partial(adl, 177), network, forward),
    "data set: 600 ADL windows": (partial(adl, 600), dataset, network),
    **{f"operations: {kind}": (partial(trained.nmnist, kind), module, autograd) for kind in ("residual", "attention")},
    **{f"operations: {kind}": (partial(trained.heartbeat, kind), module, autograd) for kind in ("alif", "brf", "rf")},
}
TENFOLD = {
    "tenfold: 2312-512-10": (wide, PATHS, {"steps": 300, "batch": 1000, "width": 5120}),
    "tenfold: alif": (heartbeat, module, {"steps": 1300, "batch": 140}),
}


def main(wanted):
    print(networks.machine())
    print("Times are in ms and peaks in MB. Saliency and IntegratedGradients (IG) are ratios too.\n")
    print(f"{'':27}baseline    time    ours   ratio     middle half      peak  Saliency      IG  with IG")
    for name in (name for name in ROWS if wanted in name):
        print(f"{name:27}{apart(measure, *ROWS[name])}", flush=True)
    for name in (name for name in TENFOLD if wanted in name):
        *job, sizes = TENFOLD[name]
        print(f"\n{name}, whose usual size adds {apart(memory, *job):.0f} MB")
        for size, value in sizes.items():
            times, added = (apart(function, *job, **{size: value}) for function in (growth, memory))
            print(f"  ten times the {size}: {times:.1f} times the time, {added:.0f} MB added", flush=True)
    if wanted in "streams":
        print(flush=True)
        subprocess.run([sys.executable, Path(__file__).with_name("stream.py")], check=True)


if __name__ == "__main__":
    main(" ".join(sys.argv[1:]))
