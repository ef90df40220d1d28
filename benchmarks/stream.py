"""Time `by_channel` against the model's own forward pass, which is timed on a part of the stream and scaled up.

Run: SNN_TSA_DATA=folder python benchmarks/stream.py
"""

import time
import warnings
from functools import partial

import handwritten
import networks
import numpy as np
import snntorch as snn
import torch
from torch import nn

import snn_tsa

BASELINE_STEPS = 3000


def seconds(work, repeats=3):
    """The shortest time."""
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def forward_per_step(model, spikes):
    x = torch.from_numpy(spikes[:BASELINE_STEPS, None]).float()
    with torch.no_grad():
        return seconds(partial(model, x)) / len(x)


def report(name, model, spikes, **options):
    def by_channel(spikes):
        return snn_tsa.explain_stream(model, spikes, progress=False, **options).by_channel

    by_channel(spikes[: len(spikes) // 100 + 3])
    ours, theirs = seconds(partial(by_channel, spikes), 1), forward_per_step(model, spikes) * len(spikes)
    print(f"{name:32}{len(spikes):10,}{ours:9.1f}{theirs:12.3g}{ours / theirs:9.3g}{networks.peak_memory():9.0f}")


def main(folder):
    warnings.simplefilter("ignore", snn_tsa.SnnTsaWarning)
    torch.manual_seed(0)
    spikes = snn_tsa.data.adl("B", folder / "uci-adl").spikes
    models = {layers: snn_tsa.paper.published_model(folder, "adl", layers) for layers in (1, 2, 3)}
    print(f"{'by_channel':32}{'steps':>10}  ours, s  forward, s    ratio  peak so far, MB")
    report("ADL 2L", models[2], spikes[: len(spikes) // 10])
    report("ADL 2L", models[2], spikes)
    report("ADL 1L", models[1], spikes)
    report("ADL 3L", models[3], spikes)
    report("ADL 2L, mean readout", models[2], spikes, readout="mean")
    report("ADL 2L, path-s", models[2], spikes, method="path-s")
    report("ADL 2L, tsa-ns", models[2], spikes, method="tsa-ns")

    stream = snn_tsa.explain_stream(models[2], spikes)
    stream[-1]
    steps = np.random.default_rng(0).integers(len(stream), size=20)
    each = np.median([seconds(partial(stream.__getitem__, step)) for step in steps])

    loop = snn.RLeaky(beta=0.9, linear_features=100, init_hidden=True)
    report(
        "RLeaky 14-100-11",
        networks.Looped(nn.Linear(14, 100), loop, nn.Linear(100, 11), networks.leaky()),
        spikes[:5000],
    )
    report("alif", handwritten.Heartbeat("alif"), handwritten.heartbeats("test")[0][:, 0].numpy())
    print(f"stream[t] on ADL 2L takes {each * 1000:.1f} ms.")


if __name__ == "__main__":
    main(networks.data_folder())
