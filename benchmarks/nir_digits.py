"""Classify N-MNIST's test recordings with the NIR paper's Sinabs network, and explain them with path-s.

Run: SNN_TSA_DATA=<folder with nir/ and nmnist/> python benchmarks/nir_digits.py [picture.png]
"""

import sys

import numpy as np
from networks import data_folder

import snn_tsa

if __name__ == "__main__":
    folder = data_folder()
    x, labels = snn_tsa.data.nmnist(folder / "nmnist/nmnist_small.zip", step=1e-3, steps=300)
    e = snn_tsa.explain(snn_tsa.load(folder / "nir/cnn_sinabs.nir", dt=1), x, method="path-s")
    counts, support = x.sum((0, 2)), e.values.sum((0, 2)).clip(0)
    busiest = counts > np.quantile(counts, 0.75, axis=(1, 2), keepdims=True)
    error = np.abs(e.values.sum((0, 2, 3, 4), np.float64) + e.bias_share - e.margin) / np.abs(e.margin).clip(1)
    print(f"{(e.prediction == labels).sum()} of {len(labels)} recordings are classified correctly")
    print(f"the busiest quarter of the pixels has {(support * busiest).sum() / support.sum():.0%} of the support")
    print(f"the maps add up to their margins within {error.max():.0e} of them")
    if len(sys.argv) > 1:
        e.plot(by="class").savefig(sys.argv[1])
