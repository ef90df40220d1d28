"""Draw the pictures of diagnosis.md and checkup.md, and the page: python docs/examples/draw_diagnosis.py DATA_FOLDER"""

import re
import shutil
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import sync_playwright

import snn_tsa

data, docs = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parents[1]
pictures, names = docs / "pictures", {}
exec(re.search(r"```python\n(.*?)```", (docs / "index.md").read_text("utf-8"), re.DOTALL)[1], names)
model, x = names["model"], names["x"]
timeline = snn_tsa.timeline(model, x, labels=x[:, :, :3].sum(0).argmax(1))
timeline.plot(sample=timeline.settled.argmax()).savefig(pictures / "timeline.png")
snn_tsa.plots.plot_silencing(model, x, snn_tsa.rank_neurons(model, x)).savefig(pictures / "silencing.png")
exec(re.search(r"```python\n(.*?)```", (docs / "checkup.md").read_text("utf-8"), re.DOTALL)[1], names)
names["checkup"].plot().savefig(pictures / "checkup.png")

network = snn_tsa.load(data / "nir/cnn_sinabs.nir", dt=1)
spikes, digits = snn_tsa.data.nmnist(data / "nmnist/nmnist_small.zip", "train", step=1e-3, steps=40)
dataset = list(zip(spikes.swapaxes(0, 1), digits, strict=True))[:200]
with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
    explained = snn_tsa.explain_dataset(network, dataset, Path(folder, "digits.h5"))
    explained.plot().savefig(pictures / "overview.png", dpi=90)
    explained.save(Path(folder, "digits.html"))
    browser = playwright.chromium.launch(
        executable_path=shutil.which("chromium"), args=["--disable-background-networking"]
    )
    tab = browser.new_page(offline=True, viewport={"width": 1200, "height": 860})
    tab.goto(Path(folder, "digits.html").as_uri())
    tab.wait_for_selector("#cards button")
    tab.screenshot(path=pictures / "page.png")
