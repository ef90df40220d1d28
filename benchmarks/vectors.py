"""Time the Parzen mimic for a given sigma against one SciPy `cdist` of the same sizes, and find its peak memory.

Run: python benchmarks/vectors.py
"""

import resource
import sys
import time

import numpy as np
from scipy.spatial.distance import cdist

from snn_tsa import explanation_vectors

COUNT, FEATURES, REPEATS = 10_000, 50, 3


def seconds(work):
    """The least processor time, summed over threads."""
    times = []
    for _ in range(REPEATS):
        began = time.process_time()
        work()
        times.append(time.process_time() - began)
    return min(times)


if __name__ == "__main__":
    points, reference = np.random.default_rng(0).normal(size=(2, COUNT, FEATURES))

    def explained(classes, sigma):
        return seconds(
            lambda: explanation_vectors(lambda x: x[:, :classes].argmax(1), points, reference=reference, sigma=sigma)
        )

    ours = {
        "2 classes, sigma 2": explained(2, 2.0),
        "10 classes, sigma 2": explained(10, 2.0),
        "2 classes, sigma 0.05": explained(2, 0.05),
        "2 classes, sigma chosen": explained(2, None),
    }
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
    theirs = seconds(lambda: cdist(points, reference))
    print(f"{'cdist':26}{theirs:6.2f} s")
    for name, taken in ours.items():
        print(f"{name:26}{taken:6.2f} s{taken / theirs:6.2f} times cdist")
    print(f"Peak memory before cdist: {peak:.0f} MB")
