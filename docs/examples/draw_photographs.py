"""Draw the photographs of plots.md: PYTHONPATH=benchmarks python docs/examples/draw_photographs.py

They are scikit-image's cat, by Stefan van der Walt, and coffee, by Rachel Michetti. Both are under CC0.
"""

from pathlib import Path

from images import STEPS, converted

import snn_tsa

NAMES = {285: "Egyptian cat", 967: "espresso"}

model, x = converted(("cat", "coffee"))
options = {"method": "lrp", "time_axis": None, "steps": STEPS, "classes": [NAMES.get(n, str(n)) for n in range(1000)]}
maps = [snn_tsa.explain(model, x, layer=layer, **options) for layer in (None, "layer4.1.act2.neurons")]
figure = snn_tsa.plots.plot_explanations(maps, ["Pixels", "Last layer"], sample=[0, 1], over=x)
figure.savefig(Path(__file__).resolve().parents[1] / "pictures/photographs.png", dpi=90, bbox_inches="tight")
