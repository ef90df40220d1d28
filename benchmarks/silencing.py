"""Test `rank_neurons` by silencing: the most relevant neurons first, and the least important, as in pruning.

SNN_TSA_DATA=<folder with nir/, nmnist/, mnist/ and cifar10/> python benchmarks/silencing.py

It prints the two tables of docs/diagnosis.md. The first is for the 256 neurons in the last hidden layer of the NIR
paper's N-MNIST network.
"""

import images
import numpy as np
import pandas as pd
import trained
from networks import data_folder

import snn_tsa
from snn_tsa.analysis.ranking import decisions_kept
from snn_tsa.capture.options import RunOptions

LAYER, COUNTS, RANKED_ON = "10", [5, 10, 20, 40], 10


def overturned(network, pairs):
    """`pairs` holds the recordings to rank on and those to silence in. Each pair draws its chance anew."""
    kept, total = 0, 0
    for seed, (ranked, tested) in enumerate(pairs):
        ranking = snn_tsa.rank_neurons(network, ranked, layer=LAYER)
        kept += tested.shape[1] * decisions_kept(network, tested, ranking, COUNTS, RunOptions(seed=3 * seed), -1)
        total += tested.shape[1]
    return (1 - kept / total).clip(0).to_string(float_format="{:.0%}".format)


def pruned(model, ranked, tested, labels, layer, by):
    """The accuracy on `tested` without a quarter of a layer, which is chosen on the samples `ranked`."""
    ranking = snn_tsa.rank_neurons(model, ranked, layer=layer, by=by)
    quarter = len(ranking) // 4
    kept = decisions_kept(model, tested, ranking, [0, quarter], RunOptions(), -1, prune=True, labels=labels)
    return {"whole": kept.loc[0, "chance"], **kept.loc[quarter]}


def pruning():
    """Each network is ranked on its validation samples, and tested on its test samples."""
    digits, photographs = images.mnist("validation")[0][:200], images.cifar("validation")[0][:200]
    rows = {
        "N-MNIST dense": (*trained.nmnist("dense", "validation"), *trained.digits("test"), "net.2", "neuron"),
        "MNIST, neurons": (images.digit_reader(), digits, *images.mnist("test"), "body.10", "neuron"),
        "MNIST, channels": (images.digit_reader(), digits, *images.mnist("test"), "body.6", "channel"),
        "ResNet": (images.trained(images.residual), photographs, *images.cifar("test"), "body.7", "channel"),
        "Transformer": (images.trained(images.transformer), photographs, *images.cifar("test"), "body.6", "channel"),
    }
    return pd.DataFrame({name: pruned(*row) for name, row in rows.items()}).T.to_string(float_format="{:.0%}".format)


if __name__ == "__main__":
    print(f"Accuracy without the lowest quarter of a layer\n{pruning()}\n", flush=True)
    folder = data_folder()
    network = snn_tsa.load(folder / "nir/cnn_sinabs.nir", dt=1)
    (x, labels), (train, train_labels) = (
        snn_tsa.data.nmnist(folder / "nmnist/nmnist_small.zip", split, step=1e-3, steps=300)
        for split in ("test", "train")
    )
    print(f"Ranked for each of the {len(labels)} test recordings itself")
    print(overturned(network, ((x[:, [n]],) * 2 for n in range(len(labels)))))
    print(f"\nRanked on {RANKED_ON} training recordings of the same digit")
    by_digit = ((train[:, np.flatnonzero(train_labels == d)[:RANKED_ON]], x[:, labels == d]) for d in range(10))
    print(overturned(network, by_digit))
