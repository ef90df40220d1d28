"""How every public call grows with ten times the steps, batch, width or depth, beside plain autograd.

    OMP_NUM_THREADS=1 python benchmarks/calls.py [names of calls]

The first figure of a row is the call's time on a small model, as a multiple of autograd's. Each of the others is the
factor by which its time grows, divided by autograd's factor, and then the MB that the call adds to the peak.
"""

import subprocess
import sys
import tempfile
import warnings
from functools import partial
from itertools import count

import large
import networks
import numpy as np
import torch

import snn_tsa

FOLDER, NUMBERS = tempfile.TemporaryDirectory(), count()
TENFOLD = {"steps": 200, "batch": 80, "width": 320, "depth": 20}


def path(suffix):
    return f"{FOLDER.name}/{next(NUMBERS)}{suffix}"


def autograd(model, x):
    x = x.clone().requires_grad_()
    torch.autograd.grad(model(x).sum(0)[:, 0].sum(), x)


CALLS = {
    "autograd": autograd,
    "explain": snn_tsa.explain,
    **{name: partial(snn_tsa.explain, method=name) for name in ("path-ns", "tsa-ns", "lookahead")},
    "record": snn_tsa.record,
    "cost": lambda model, x: snn_tsa.cost(snn_tsa.record(model, x)),
    "timeline": snn_tsa.timeline,
    "rank_neurons": snn_tsa.rank_neurons,
    "counterfactual": partial(snn_tsa.counterfactual, max_flips=4),
    "evaluate": partial(snn_tsa.evaluate, methods=["gradient"], measures=["flip-area"]),
    "check": snn_tsa.check,
    "timing": snn_tsa.timing,
    "compare": lambda model, x: snn_tsa.compare(model, model, x),
    "explain_dataset": lambda model, x: snn_tsa.explain_dataset(model, list(x.unbind(1)), path(".h5"), progress=False),
    "explain_stream": lambda model, x: snn_tsa.explain_stream(model, x[:, 0], window=10, progress=False).by_channel,
}


def measured(call, build, **sizes):
    """Seconds and MB."""
    torch.manual_seed(0)
    model, x = build(**sizes)
    job = partial(CALLS[call], model.requires_grad_(False), x)
    return networks.times_in_turns(job, turns=1).min(), networks.added_memory(job)


def commands(**sizes):
    """The seconds of each command on a saved Network, of which starting Python takes those of `--help`."""
    model, x = large.leaky(**sizes)
    network, inputs = path(".h5"), path(".npy")
    snn_tsa.trace(model, x).save(network)
    np.save(inputs, x.numpy())
    lines = [["--help"], ["explain", network, inputs, "--out", path(".h5")], ["compare", network, network, inputs]]
    for line in lines + [[name, network, inputs] for name in ("check", "timing", "evaluate")]:
        start = networks.now()
        subprocess.run([sys.executable, "-m", "snn_tsa.cli", *line], check=True, capture_output=True)
        yield f"{line[0]} {networks.now() - start:.1f}"


def main(wanted):
    warnings.simplefilter("ignore")
    print(networks.machine())
    for build, title in ((large.leaky, "with a Network"), (large.gated, "without one")):
        print(f"\n{title:16}{'small':>8}", *(f"{size:>16}" for size in TENFOLD))
        sizes, baseline = [{}, *({size: value} for size, value in TENFOLD.items())], None
        for call in (call for call in CALLS if not wanted or call in ("autograd", *wanted)):
            times, memory = np.transpose([measured(call, build, **size) for size in sizes])
            baseline = times if baseline is None else baseline
            ratios = times / baseline
            cells = (f"{ratio / ratios[0]:8.2f}{added:5.0f} MB" for ratio, added in zip(ratios, memory, strict=True))
            print(f"{call:16}{ratios[0]:8.1f}", *list(cells)[1:], flush=True)
    if not wanted or "commands" in wanted:
        print("\nsmall, in seconds:", ", ".join(commands()))
        print("ten times the steps and the width:", ", ".join(commands(steps=200, width=320)))


if __name__ == "__main__":
    main(sys.argv[1:])
