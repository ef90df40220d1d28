"""How faithful each method is on sixteen trained networks, by flip area. Lower is better.

python benchmarks/faithfulness.py

It prints the table of docs/choosing.md, and writes it to out/faithfulness-test.csv, with a picture beside it. The files
come from the folder in SNN_TSA_DATA, or are downloaded. `--networks` and `--methods` measure a part anew.
"""

import argparse
from functools import partial
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import trained
from captum.attr import IntegratedGradients, Saliency

import snn_tsa
from snn_tsa.interop import BatchFirst, from_captum

PAPERS = {
    f"{name} {layers}L": partial(trained.published, name.lower(), layers)
    for name in ("Synthetic", "ADL")
    for layers in (1, 2, 3)
}
DIGITS = ("dense", "convolutional", "recurrent", "residual", "attention")
NETWORKS = {
    **PAPERS,
    **{f"ECG {kind}": partial(trained.heartbeat, kind.lower()) for kind in ("ALIF", "BRF", "RF", "RLeaky")},
    **{f"N-MNIST {kind}": partial(trained.nmnist, kind) for kind in DIGITS},
    "N-MNIST Sinabs": trained.sinabs,
}
PASSES = {
    "random": 0,
    "latest first": 0,
    "Captum Saliency": 1,
    "Captum IG": 16,
    "sam": 1,
    "tsa-s": 1,
    "tsa-ns": 1,
    "integrated-gradients": 16,
    "path-s": 1,
    "path-ns": 1,
    "gradient": 1,
    "auto": 1,
    "lookahead": 8,
}
"""Each method, with the number of its passes forward and back."""
ONLY_DRAWN = ["latest first", "Captum Saliency", "integrated-gradients"]
"""The methods that the picture has, but not the table."""


def latest_first(x, target):
    """The baseline that knows nothing of the network: the later a cell, the more it counts."""
    return np.arange(len(x)).reshape(-1, *[1] * (x.ndim - 1)) * np.ones(x.shape, np.float32)


def method_for(name, model, x):
    if name == "Captum Saliency":
        return from_captum(Saliency(BatchFirst(model, x)))
    if name == "Captum IG":
        return from_captum(IntegratedGradients(BatchFirst(model, x)), n_steps=16, internal_batch_size=x.shape[1])
    return latest_first if name == "latest first" else name


def measured(model, x, methods):
    """A row for each of `methods` that does not refuse the model."""
    for name in methods:
        try:
            chosen = {name: method_for(name, model, x)}
            report = snn_tsa.evaluate(model, x, methods=chosen, measures="flip-area", progress=False)
        except snn_tsa.UnsupportedModelError as refusal:
            print(f"  {name} is refused: {refusal}")
            continue
        score = report[name]["flip-area"]
        print(f"  {name}: {score.value:.3f}", flush=True)
        yield {"method": name, "area": score.value, "low": score.interval[0], "high": score.interval[1]}


def areas_of(results):
    table = results.pivot(index="network", columns="method", values="area")
    return table.reindex([name for name in NETWORKS if name in table.index], columns=list(PASSES))


def as_markdown(results):
    areas = areas_of(results).drop(columns=ONLY_DRAWN)
    half = ((results.high - results.low) / 2).groupby(results.network).max()

    def row(name, values, interval=""):
        cells = ("–" if np.isnan(value) else f"{value:.2f}".lstrip("0") for value in values)  # noqa: RUF001
        marked = (
            f"**{c}**" if round(v, 2) == round(values.min(), 2) else c for c, v in zip(cells, values, strict=True)
        )
        return f"| {name} | {' | '.join(marked)} | {interval} |"

    lines = [f"| Network | {' | '.join(areas)} | ± |", "|---" * (areas.shape[1] + 2) + "|"]
    lines += [row(name, values, f"{half[name]:.2f}".lstrip("0")) for name, values in areas.iterrows()]
    means = {"Mean of the paper's six": areas.reindex(PAPERS), "Mean of all": areas}
    return "\n".join(lines + [row(f"*{name}*", part.mean(skipna=False)) for name, part in means.items()])


def picture(results):
    names = list(areas_of(results).index)
    figure, panels = plt.subplots(-(-len(names) // 4), 4, figsize=(11, 10), sharex=True, sharey=True, layout="tight")
    for name, ax in zip(names, np.ravel(panels), strict=False):
        rows = results[results.network == name].set_index("method").reindex(PASSES)
        colours = ["tab:red" if method in ("auto", "lookahead") else "0.6" for method in rows.index]
        ax.barh(rows.index, rows.area.fillna(0), color=colours, xerr=[rows.area - rows.low, rows.high - rows.area])
        for place in np.flatnonzero(rows.area.isna()):
            ax.text(0.02, place, "does not apply", va="center", fontsize=8, color="0.4")
        ax.set(title=name, xlim=(0, 1), ylim=(len(rows) - 0.4, -0.6))
        ax.tick_params(labelsize=8)
    figure.supxlabel("Flip area, with its 95% interval. Shorter is better.")
    return figure


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--networks", nargs="*", choices=NETWORKS, default=NETWORKS, metavar="NAME")
    parser.add_argument("--methods", nargs="*", choices=PASSES, default=PASSES, metavar="NAME")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    asked = parser.parse_args()
    path = Path(__file__).parents[1] / f"out/faithfulness-{asked.split}.csv"
    path.parent.mkdir(exist_ok=True)
    results = pd.read_csv(path) if path.exists() else None
    for network in asked.networks:
        print(network)
        rows = pd.DataFrame(measured(*NETWORKS[network](asked.split), asked.methods)).assign(network=network)
        results = pd.concat([results, rows]).drop_duplicates(["network", "method"], keep="last")
        results.to_csv(path, index=False)
    print(as_markdown(results))
    picture(results).savefig(path.with_suffix(".png"), dpi=100)
