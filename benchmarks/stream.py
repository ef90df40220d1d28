"""Time `by_channel` over all of ADL house B against one snnTorch forward pass, which is timed on a part and scaled up.

Run: SNN_TSA_DATA=folder python benchmarks/stream.py
"""

import resource
import time
import warnings
from functools import partial

import numpy as np
import torch
from networks import data_folder

import snn_tsa
from snn_tsa.training.models import LeakyClassifier

BASELINE_STEPS, REPEATS = 3000, 3


def best(work, repeats=REPEATS):
    """The shortest wall time and the shortest processor time."""
    times = []
    for _ in range(repeats):
        wall, processor = time.perf_counter(), time.process_time()
        work()
        times.append((time.perf_counter() - wall, time.process_time() - processor))
    return np.min(times, 0)


def forward_per_step(model, spikes):
    x = torch.from_numpy(spikes[:BASELINE_STEPS, None]).float()
    with torch.no_grad():
        return best(partial(model, x)) / BASELINE_STEPS


def by_channel(model, spikes, options):
    return snn_tsa.explain_stream(model, spikes, progress=False, **options).by_channel


def report(name, model, spikes, repeats=REPEATS, **options):
    by_channel(model, spikes[:BASELINE_STEPS], options)
    ours = best(partial(by_channel, model, spikes, options), repeats)
    theirs = forward_per_step(model, spikes) * len(spikes)
    wall, processor = ours / theirs
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{name:38} {len(spikes):9,} {ours[0]:7.2f} {theirs[0]:9.0f} {wall:7.4f} {processor:10.4f} {peak:8.0f}")


def main(folder):
    warnings.simplefilter("ignore", snn_tsa.SnnTsaWarning)
    spikes = snn_tsa.data.adl("B", folder / "uci-adl").spikes
    models = {layers: snn_tsa.paper.published_model(folder, "adl", layers) for layers in (1, 2, 3)}
    tenth = spikes[: len(spikes) // 10]
    print(f"{'by_channel':38} {'steps':>9} ours, s theirs, s   share  processor peak, MB")
    report("ADL 2L, tsa-ns", models[2], tenth)
    report("ADL 2L, tsa-ns", models[2], spikes)
    report("ADL 1L, tsa-ns", models[1], spikes, 1)
    report("ADL 3L, tsa-ns", models[3], spikes, 1)
    report("ADL 2L, tsa-ns, mean readout", models[2], spikes, 1, readout="mean")
    torch.manual_seed(0)
    leaky = LeakyClassifier((14, 100, 11))
    leaky.lif1.beta.data.uniform_(0.5, 1)
    report("Leaky 14-100-11, 100 different decays", leaky, tenth, 1)

    for method in ("tsa-ns", "path-ns"):
        stream = snn_tsa.explain_stream(models[2], spikes, method=method)
        stream[-1]
        steps = np.random.default_rng(0).integers(len(stream), size=20)
        each = np.median([best(partial(stream.__getitem__, step))[0] for step in steps])
        share = each / (forward_per_step(models[2], spikes)[0] * stream.window)
        print(f"stream[t], {method}: {each * 1000:.1f} ms, {share:.3f} of a forward pass over one window")


if __name__ == "__main__":
    main(data_folder())
