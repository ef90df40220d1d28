"""Draw the manual's pictures: python docs/examples/draw_pictures.py DATA_FOLDER"""

import shutil
import sys
import tempfile
import warnings
from pathlib import Path

import snn_tsa
from snn_tsa.demo import breakfast

METHODS = ["tsa-s", "tsa-ns", "sam", "integrated-gradients", "path-s", "path-ns", "gradient", "lookahead"]

warnings.simplefilter("ignore", snn_tsa.SnnTsaWarning)
data, pictures = Path(sys.argv[1]), Path(__file__).parents[1] / "pictures"
with tempfile.TemporaryDirectory() as folder:
    breakfast(Path(folder), data)
    shutil.copy(Path(folder) / "explanation.png", pictures / "breakfast.png")
    x = snn_tsa.load(Path(folder) / "explanation.h5").inputs

recording = snn_tsa.record(snn_tsa.paper.published_model(data, "adl", 2), x)
explanations = [snn_tsa.explain(recording, method=method) for method in METHODS]
snn_tsa.plots.plot_explanations(explanations, steps=(-40, None)).savefig(pictures / "methods.png", dpi=100)
snn_tsa.counterfactual(recording).plot(steps=(-40, None)).savefig(pictures / "counterfactual.png", dpi=100)
