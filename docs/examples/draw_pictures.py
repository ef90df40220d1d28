"""Draw the manual's pictures: python docs/examples/draw_pictures.py DATA_FOLDER"""

import os
import re
import shutil
import sys
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt

import snn_tsa
from snn_tsa.demo import breakfast

METHODS = ["tsa-s", "tsa-ns", "sam", "integrated-gradients", "path-s", "path-ns", "gradient", "lookahead"]
FROM_EXAMPLES = {"first": ("index", 1), "raster": ("models", 0), "report": ("evaluation", 0), "vectors": ("vectors", 0)}
"""The pictures that an example of the manual draws itself, with its page and its number there."""

data, docs = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parents[1]
pictures = docs / "pictures"


def example(page, number):
    return re.findall(r"^```python\n(.*?)^```$", (docs / f"{page}.md").read_text(), re.DOTALL | re.MULTILINE)[number]


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    for name, place in FROM_EXAMPLES.items():
        exec(example("index", 0) + example(*place), {})
        plt.gcf().savefig(pictures / f"{name}.png", dpi=90)
    breakfast(Path(folder), data)
    shutil.copy("explanation.png", pictures / "breakfast.png")
    x = snn_tsa.load("explanation.h5").inputs
    os.chdir(docs)

recording = snn_tsa.record(snn_tsa.paper.published_model(data, "adl", 2), x)
explanations = [snn_tsa.explain(recording, method=method) for method in METHODS]
snn_tsa.plots.plot_explanations(explanations, steps=(-40, None)).savefig(pictures / "methods.png", dpi=100)
snn_tsa.counterfactual(recording).plot(steps=(-40, None)).savefig(pictures / "counterfactual.png", dpi=100)
