"""How closely Lava follows snnTorch: spikes and maps in float, and N-MNIST decisions in fixed point.

Usage: SNN_TSA_DATA=folder python benchmarks/lava_fidelity.py. The folder holds uci-adl/, tsa-paper/ and nmnist/.
"""

import warnings

import numpy as np
import snn_tsa_lava
import snntorch as snn
import torch
from networks import data_folder

import snn_tsa
from snn_tsa.paper.windows import windows


class Classifier(torch.nn.Module):
    """snnTorch's default Leaky neurons, read by their spike count."""

    def __init__(self):
        super().__init__()
        self.fc1, self.lif1 = torch.nn.Linear(2312, 128), snn.Leaky(beta=0.9)
        self.fc2, self.lif2 = torch.nn.Linear(128, 10), snn.Leaky(beta=0.9)

    def forward(self, x):
        mem1, mem2, counts = self.lif1.reset_mem(), self.lif2.reset_mem(), 0
        for current in self.fc1(x.flatten(2)):
            hidden, mem1 = self.lif1(current, mem1)
            output, mem2 = self.lif2(self.fc2(hidden), mem2)
            counts = counts + output
        return counts


def trained(x, labels, seed):
    torch.manual_seed(seed)
    model = Classifier()
    optimizer = torch.optim.Adam(model.parameters(), 1e-3)
    for _ in range(10):
        for batch in torch.randperm(len(labels)).split(50):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[:, batch]), labels[batch]).backward()
            optimizer.step()
    return model


def in_float(name, model, x):
    expected = snn_tsa.record(model, x)
    found = snn_tsa_lava.run(expected.network, x)
    spikes = sum(np.count_nonzero(values) for values in expected.spikes.values())
    differing = sum(np.count_nonzero(values != found.spikes[key]) for key, values in expected.spikes.items())
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", snn_tsa.SnnTsaWarning)  # That TSA is weak on hidden layers.
        a, b = (snn_tsa.explain(recording).values for recording in (expected, found))
    same = np.abs(a - b).reshape(len(a), a.shape[1], -1).max((0, 2)) <= 1e-4 * np.abs(a).max()
    print(f"{name}: {differing} of {spikes:,} spikes differ; the same TSA map for {same.sum()} of {len(same)}")


def in_fixed(name, model, x, labels):
    comparison = snn_tsa_lava.compare(snn_tsa.trace(model, x[:, :2]), x)
    before, after = comparison.explanations
    ranked = np.sort(before.scores)
    kept = (before.prediction == after.prediction)[ranked[:, -1] - ranked[:, -2] >= 2]
    accuracies = " and ".join(f"{np.mean(e.prediction == labels):.1%}" for e in (before, after))
    print(f"{name}: accuracy {accuracies}; kept {kept.sum()} of {len(kept)} that lead by two spikes or more")
    print(comparison)


data = data_folder()
for dataset in ("adl", "synthetic"):
    x = windows(dataset, data).inputs
    for layers in (1, 2, 3):
        model = snn_tsa.paper.published_model(data / "tsa-paper", dataset, layers)
        in_float(f"{dataset} {layers}L", model, x)
        print(snn_tsa_lava.compare(snn_tsa.trace(model, x[:, :2]), x))

splits = {split: snn_tsa.data.nmnist(data / "nmnist" / "nmnist_small.zip", split) for split in ("train", "test")}
frames = {split: torch.tensor(x > 0).float() for split, (x, _) in splits.items()}
for seed in range(3):
    model = trained(frames["train"], torch.tensor(splits["train"][1]), seed)
    in_float(f"N-MNIST, seed {seed}", model, frames["test"])
    for split in ("test", "train") if seed == 0 else ("test",):
        in_fixed(f"N-MNIST {split}, seed {seed}", model, frames[split], splits[split][1])
