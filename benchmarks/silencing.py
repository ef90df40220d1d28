"""Test `rank_neurons` on the NIR paper's N-MNIST network, by silencing neurons of its last hidden layer.

It prints the share of the test recordings' decisions that are overturned, for each order of the 256 neurons.

Run: SNN_TSA_DATA=<folder with nir/ and nmnist/> python benchmarks/silencing.py
"""

import numpy as np
from networks import data_folder

import snn_tsa
from snn_tsa.analysis.neurons import decisions_kept
from snn_tsa.capture.options import RunOptions

LAYER, COUNTS, RANKED_ON = "10", [5, 10, 20, 40], 10


def overturned(network, pairs):
    """`pairs` holds the recordings to rank on and those to silence in. Each pair draws its chance anew."""
    kept, total = 0, 0
    for seed, (ranked, tested) in enumerate(pairs):
        ranking = snn_tsa.rank_neurons(network, ranked, layer=LAYER)
        kept += tested.shape[1] * decisions_kept(network, tested, ranking, COUNTS, RunOptions(seed=3 * seed), -1, None)
        total += tested.shape[1]
    return (1 - kept / total).clip(0).to_string(float_format="{:.0%}".format)


if __name__ == "__main__":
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
