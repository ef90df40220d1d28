"""What `check` finds in the sixteen trained networks of docs/choosing.md, and its time in passes of plain autograd.

OMP_NUM_THREADS=1 python benchmarks/checkup.py [words of a network's name]

The files come from the folder in SNN_TSA_DATA, or are downloaded.
"""

import sys
from functools import partial

import handwritten
import networks
import numpy as np
import torch
import trained
from faithfulness import NETWORKS
from speed import autograd

import snn_tsa
from snn_tsa.paper.chosen_windows import windows


def labels_of(name):
    family, kind = name.split()
    if family == "ECG":
        return handwritten.heartbeats("test")[1][trained.HEARTBEAT_STEPS - 1]
    if family == "N-MNIST":
        return trained.digits("test")[1][: 50 if kind == "Sinabs" else None]
    return windows(family.lower(), networks.data_folder()).labels


def main(words):
    print(networks.machine())
    print(f"{'Network':24}{'Accuracy':>9}{'Autograd':>12}{'Passes':>8}  Findings with labels, and without")
    for name, load in NETWORKS.items():
        if not all(word in name for word in words):
            continue
        model, x = load()
        x = torch.as_tensor(x).float()
        check = partial(snn_tsa.check, model, x, labels_of(name))
        checkups, cost = (check(), snn_tsa.check(model, x)), " " * 20
        if isinstance(model, torch.nn.Module):
            theirs, ours = networks.times_in_turns(autograd(model, x), check, turns=5)
            cost = f"{1000 * np.median(theirs):9.0f} ms{np.median(ours / theirs):8.1f}"
        found = (", ".join(c.findings["kind"] + " in " + c.findings["layer"]) or "none" for c in checkups)
        print(f"{name:24}{checkups[0].accuracy:9.0%}{cost}  {'; '.join(found)}", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
