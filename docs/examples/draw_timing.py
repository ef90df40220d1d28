"""Draw the pictures of timing.md and comparing.md: python docs/examples/draw_timing.py DATA_FOLDER"""

import re
import sys
from pathlib import Path

import matplotlib.pyplot as plt

import snn_tsa

data, docs = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parents[1]
pictures, names = docs / "pictures", {}
first, comparison, conversion = (
    re.findall(r"```python\n(.*?)```", (docs / page).read_text("utf-8"), re.DOTALL)[number]
    for page, number in (("index.md", 0), ("comparing.md", 0), ("comparing.md", 1))
)
exec(first, names)
for name, example in (("comparison", comparison), ("conversion", conversion)):
    exec(example, names)
    plt.gcf().savefig(pictures / f"{name}.png", dpi=90)

network = snn_tsa.load(data / "nir/cnn_sinabs.nir", dt=1)
spikes, digits = snn_tsa.data.nmnist(data / "nmnist/nmnist_small.zip", "test", step=1e-3, steps=100)
timing = snn_tsa.timing(network, spikes, digits)
print(timing)
timing.plot().savefig(pictures / "timing.png", dpi=90)
