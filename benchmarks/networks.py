"""The snnTorch networks and the timer that the benchmarks share."""

import ctypes
import gc
import platform
import re
import resource
import sys
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import snntorch as snn
import torch
from sources import folder
from torch import nn


def data_folder() -> Path:
    return folder() or sys.exit("This benchmark needs real data: set SNN_TSA_DATA to its folder.")


class Looped(nn.Module):
    """A step model with the loop over time around it. It stacks what `returned` picks of each step's output."""

    def __init__(self, *layers, returned=lambda output: output):
        super().__init__()
        self.net, self.returned = nn.Sequential(*layers), returned

    def forward(self, x):
        for layer in self.net:
            if isinstance(layer, snn.SpikingNeuron):
                layer.reset_mem()
        return torch.stack([self.returned(self.net(frame)) for frame in x])


def leaky():
    return snn.Leaky(beta=0.9, init_hidden=True)


def dense(*sizes):
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), leaky())]
    return Looped(nn.Flatten(), *layers)


def convolutional():
    """The N-MNIST network of snnTorch's tutorial on event data: 12C5-MP2-32C5-MP2-800FC10."""
    return Looped(
        nn.Conv2d(2, 12, 5), nn.MaxPool2d(2), leaky(), nn.Conv2d(12, 32, 5), nn.MaxPool2d(2), leaky(),
        nn.Flatten(), nn.Linear(800, 10), leaky(),
    )  # fmt: skip


def recurrent():
    """A network as is usual for the Spiking Heidelberg Digits: 700-R256-20."""
    loop = snn.RLeaky(beta=0.9, linear_features=256, init_hidden=True)
    return Looped(nn.Linear(700, 256), loop, nn.Linear(256, 20), leaky())


def machine():
    """The processor's name, and the threads that torch uses."""
    details = Path("/proc/cpuinfo")
    fields = (
        re.findall(r"(?:model name|cpu family|model)\s*: (.*)", details.read_text())[:3] if details.exists() else []
    )
    name = "{2} (family {0}, model {1})".format(*fields) if len(fields) == 3 else platform.processor()
    return f"{name}, torch {torch.__version__}, snnTorch {snn.__version__}"


def peak_memory():
    """The most MB that this process has held."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def added_memory(job, device="cpu"):
    """The MB that `job` adds, at its peak, to what the process holds. On the CPU this needs Linux."""
    if device != "cpu":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        job()
        return (torch.cuda.max_memory_allocated() - before) / 2**20

    def peak():
        return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 2**10

    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # The peak starts again from what is held now.
    before = peak()
    job()
    return peak() - before


def now():
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def times_in_turns(*jobs, turns):
    """Seconds as [job, turn]. The jobs take turns, so that they meet the same conditions, and each turn warms up."""
    times = np.empty((len(jobs), turns))
    for turn in range(turns):
        for number, job in enumerate(jobs):
            job()
            start = now()
            job()
            times[number, turn] = now() - start
    return times
