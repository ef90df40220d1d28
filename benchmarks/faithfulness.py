"""How faithful each method is, by flip area (lower is better), and how often a counterfactual is found.

SNN_TSA_DATA=folder python benchmarks/faithfulness.py [published | nmnist]
"""

import sys
import warnings

import networks
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

import snn_tsa
from snn_tsa.paper.windows import windows

METHODS = ["sam", "tsa-s", "tsa-ns", "integrated-gradients", "path-s", "path-ns", "gradient", "lookahead"]


def flip_areas(network, x, methods, **options):
    report = snn_tsa.evaluate(network, x, methods=methods, measures=["flip-area"], **options)
    return {method: report[method]["flip-area"].value for method in ["random", *methods]}


def published(folder):
    """The six published networks, on the last 200 steps of the paper's full-length windows."""
    areas, searches = {}, {}
    for dataset in ("synthetic", "adl"):
        x = windows(dataset, folder).inputs[-200:]
        for layers in (1, 2, 3):
            name, network = (
                f"{dataset} {layers}L",
                snn_tsa.trace(snn_tsa.paper.published_model(folder, dataset, layers), x),
            )
            areas[name] = flip_areas(network, x, METHODS)
            c = snn_tsa.counterfactual(network, x)
            searches[name] = {"counterfactual found": c.found.mean(), "median flips": np.median(c.flips[c.found])}
    table = pd.DataFrame(areas)
    print(
        table.assign(mean=table.mean(axis=1)).round(3).to_string(),
        pd.DataFrame(searches).round(3).to_string(),
        sep="\n\n",
    )


def nmnist(folder):
    """Leaky networks with a count readout, trained on 30 binary frames of 10 ms, on the test recordings."""
    (train, labels), (test, truth) = (
        (torch.tensor(frames > 0), torch.tensor(digits))
        for frames, digits in (
            snn_tsa.data.nmnist(folder / "nmnist/nmnist_small.zip", split) for split in ("train", "test")
        )
    )
    columns = {}
    for name, build, epochs in (
        ("dense", lambda: networks.dense(2312, 128, 64, 10), 6),
        ("conv", networks.convolutional, 2),
    ):
        torch.manual_seed(0)
        model = build()
        optimizer = torch.optim.Adam(model.parameters(), 2e-3)
        for batch in (batch for _ in range(epochs) for batch in torch.randperm(len(labels)).split(25)):
            optimizer.zero_grad()
            F.mse_loss(model(train[:, batch].float()).mean(0), 0.1 + 0.7 * F.one_hot(labels[batch], 10)).backward()
            optimizer.step()
        network = snn_tsa.trace(model, test)
        columns[name] = flip_areas(network, test, ["tsa-s", "gradient", "integrated-gradients", "path-s", "lookahead"])
        columns[name]["(accuracy)"] = (snn_tsa.explain(network, test).prediction == truth.numpy()).mean()
    print(pd.DataFrame(columns).round(3).to_string())


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for part in sys.argv[1:] or ["published", "nmnist"]:
        {"published": published, "nmnist": nmnist}[part](networks.data_folder())
