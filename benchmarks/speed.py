"""The time and memory of a call, as multiples of a baseline in the same run. It prints the table of docs/speed.md.

    SNN_TSA_DATA=folder python benchmarks/speed.py [--device cuda] [--threads 1 2] [words of a row's name]

Each row is measured in a process of its own.
"""

import argparse
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import count
from multiprocessing import get_context

import images
import large
import networks
import numpy as np
import torch
import trained
from spikingjelly.activation_based import functional

import snn_tsa
from snn_tsa.paper.chosen_windows import windows

MOST_TURNS = 9
SECONDS = 10
"""How long the turns of one row may go on."""


def adl(samples):
    x = torch.tensor(windows("adl", networks.data_folder()).inputs, dtype=torch.uint8)
    model = snn_tsa.paper.published_model(networks.data_folder(), "adl", 2)
    return model, x[:, np.arange(samples) % x.shape[1]].float()


def wide():
    return networks.dense(2312, 512, 10), torch.empty(30, 100, 2312).bernoulli_(0.05)


def resnet():
    model, x = images.converted(["cat"])
    return model.train().apply(lambda module: module.eval() if "BatchNorm" in type(module).__name__ else None), x


def heartbeats(samples=None):
    model, x = trained.heartbeat("alif")
    return model, x[:, :samples]


def scores(model, x):
    """The model's decision, as its user would take it."""
    if isinstance(model, images.ResNet18):
        functional.reset_net(model)
        return sum(model(x) for _ in range(images.STEPS))
    output = model(x)
    return output[1][-1] if isinstance(output, tuple) else output.sum(0) if output.ndim > 2 else output


def forward(model, x):
    return torch.no_grad()(partial(model, x))


def autograd(model, x):
    x = x.clone().requires_grad_()
    return lambda: torch.autograd.grad(scores(model, x)[:, 0].sum(), x)


def explain(model, x):
    return partial(snn_tsa.explain, model, x, steps=images.STEPS if isinstance(model, images.ResNet18) else None)


def network(model, x):
    return partial(snn_tsa.explain, snn_tsa.trace(model, x[:, :3]), x.cpu())


def counterfactual(model, x):
    return partial(snn_tsa.counterfactual, model, x)


def dataset(model, x):
    traced, samples = snn_tsa.trace(model, x[:, :3]), list(x.cpu().transpose(0, 1).contiguous())
    folder, numbers = tempfile.TemporaryDirectory(), count()
    return lambda: snn_tsa.explain_dataset(traced, samples, f"{folder.name}/{next(numbers)}.h5", progress=False)


def stream(model, x, steps=1500):
    return lambda: snn_tsa.explain_stream(model, x[:steps], window=50, progress=False).by_channel


def longer_stream(model, x):
    return stream(model, x, 3000)


ROWS = {
    "177 ADL windows": (partial(adl, 177), explain, autograd),
    "ALIF heartbeats": (heartbeats, explain, autograd),
    **{f"N-MNIST, {kind}": (partial(trained.nmnist, kind), explain, autograd) for kind in ("dense", "convolutional")},
    **{f"N-MNIST, {kind}": (partial(trained.nmnist, kind), explain, autograd) for kind in ("residual", "attention")},
    "DVS-Gesture": (large.gesture, explain, autograd),
    "converted ResNet-18": (resnet, explain, autograd),
    "100 layers of integer spikes": (large.deep, explain, autograd),
    "counterfactual, ALIF": (partial(heartbeats, 8), counterfactual, forward),
    "by_channel, twice the length": (large.gated_stream, longer_stream, stream),
    "data set to a file": (partial(adl, 600), dataset, network),
    "Network: 1 ADL window": (partial(adl, 1), network, autograd),
    "Network: 177 ADL windows": (partial(adl, 177), network, autograd),
    "Network: Leaky 2312-512-10": (wide, network, autograd),
}


def prepared(name, device):
    """A row's call and its baseline."""
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    build, *jobs = ROWS[name]
    model, x = build()
    return [job(model.requires_grad_(False).to(device), x.contiguous().to(device)) for job in jobs]


def seconds(name, device, threads):
    """The median time of the baseline, and the median ratio of the call's time to it."""
    torch.set_num_threads(threads)
    jobs = prepared(name, device)
    first = networks.times_in_turns(*jobs, turns=1)
    turns = int(min(MOST_TURNS - 1, SECONDS / (2 * first.sum())))
    ours, theirs = np.concatenate([first, networks.times_in_turns(*jobs, turns=turns)], 1)
    return np.median(theirs), np.median(ours / theirs)


def memory(name, device, number):
    """The MB that one of a row's two jobs adds to the peak. A small call has loaded the libraries before."""
    snn_tsa.explain(networks.dense(4, 3).to(device), torch.ones(5, 3, 4), method="path-s")
    return networks.added_memory(prepared(name, device)[number], device)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("words", nargs="*")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    print(networks.machine(), torch.cuda.get_device_name() if options.device != "cpu" else "")
    for name in (name for name in ROWS if " ".join(options.words) in name):
        line = f"{name:30} over {ROWS[name][2].__name__:9}"
        for threads in options.threads:
            baseline, ratio = apart(seconds, name, options.device, threads)
            line += f" | {threads} threads: {ratio:5.3g} times {baseline * 1000:6.1f} ms"
        if ROWS[name][0] in (large.gesture, resnet):
            ours, theirs = (apart(memory, name, options.device, number) for number in range(2))
            line += f" | memory: {ours / theirs:.2f} times {theirs:.0f} MB"
        print(line, flush=True)


if __name__ == "__main__":
    main()
