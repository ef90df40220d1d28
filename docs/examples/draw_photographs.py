"""Draw the photographs of plots.md and the README: PYTHONPATH=benchmarks python docs/examples/draw_photographs.py

They are scikit-image's cat, by Stefan van der Walt, and coffee, by Rachel Michetti. Both are under CC0.
"""

from pathlib import Path

import torch
from images import STEPS, converted

import snn_tsa

PICTURES = Path(__file__).resolve().parents[1] / "pictures"
NAMES = {285: "Egyptian cat", 967: "espresso"}

model, x = converted(("cat", "coffee"))
options = {"method": "lrp", "time_axis": None, "steps": STEPS, "classes": [NAMES.get(n, str(n)) for n in range(1000)]}
maps = [snn_tsa.explain(model, x, layer=layer, **options) for layer in (None, "layer4.1.act2.neurons")]
figure = snn_tsa.plots.plot_explanations(maps, ["Pixels", "Last layer"], sample=[0, 1], over=x)
figure.savefig(PICTURES / "photographs.png", dpi=90, bbox_inches="tight")

both = torch.cat(list(x), 2).expand(2, -1, -1, -1)
each = snn_tsa.explain(model, both, target=list(NAMES.values()), **options)
figure = snn_tsa.plots.plot_explanations([each[0], each[1]], over=both[:1])
titles = "A spiking ResNet sees this", 'Why it says "cat"', 'Why it says "espresso"'
for axes, title in zip(figure.axes, titles, strict=False):
    axes.set_title(title, fontsize=14)
figure.suptitle("")
figure.set_figwidth(13)
figure.savefig(PICTURES / "why.png", dpi=100, bbox_inches="tight")
