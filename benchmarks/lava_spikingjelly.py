"""Train a SpikingJelly network on 8,000 of MNIST's test images, and take it to Lava on the other 2,000.

Usage: SNN_TSA_DATA=folder python benchmarks/lava_spikingjelly.py [PYTHON]. The folder holds mnist/. PYTHON runs the
exported script, and needs only Lava.
"""

import gzip
import subprocess
import sys
from tempfile import TemporaryDirectory

import numpy as np
import snn_tsa_lava
import torch
from sources import located
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn

import snn_tsa

STEPS, TRAINED, EPOCHS = 8, 8000, 2


def read(name: str, header: int) -> torch.Tensor:
    return torch.tensor(np.frombuffer(gzip.decompress(located(f"mnist/{name}").read_bytes()), np.uint8, offset=header))


class Digits(nn.Module):
    """As in SpikingJelly's tutorial: the image is shown at each step, and the scores are firing rates."""

    def __init__(self):
        super().__init__()
        blocks = []
        for inputs, outputs in ((1, 8), (8, 16)):
            blocks += [layer.Conv2d(inputs, outputs, 3, padding=1, bias=False), layer.BatchNorm2d(outputs)]
            blocks += [neuron.IFNode(surrogate_function=surrogate.ATan()), layer.MaxPool2d(2)]
        last = neuron.LIFNode(surrogate_function=surrogate.ATan())
        self.layers = nn.Sequential(*blocks, layer.Flatten(), layer.Linear(16 * 7 * 7, 10), last)
        functional.set_step_mode(self, "m")

    def forward(self, x):
        functional.reset_net(self)
        return self.layers(x.repeat(STEPS, 1, 1, 1, 1)).mean(0)


def trained(images: torch.Tensor, labels: torch.Tensor) -> nn.Module:
    torch.manual_seed(0)
    model = Digits()
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    for _ in range(EPOCHS):
        for batch in torch.randperm(len(images)).split(50):
            optimizer.zero_grad()
            nn.functional.mse_loss(model(images[batch]), torch.eye(10)[labels[batch]]).backward()
            optimizer.step()
    return model.eval()


if __name__ == "__main__":
    images = read("t10k-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28) / 255
    labels = read("t10k-labels-idx1-ubyte.gz", 8).long()
    model, x = trained(images[:TRAINED], labels[:TRAINED]), images[TRAINED:]
    with torch.no_grad():
        decided = torch.cat([model(part) for part in x.split(100)]).argmax(1).numpy()
    print(f"Accuracy: {(decided == labels[TRAINED:].numpy()).mean():.2%}", flush=True)
    network = snn_tsa.trace(model, images[:8])
    for precision in ("fixed", "float"):
        runs = (
            snn_tsa_lava.run(network, part.expand(STEPS, *part.shape), precision=precision) for part in x.split(250)
        )
        found = np.concatenate([run.spikes[network.output].sum(0).argmax(1) for run in runs])
        print(f"Decisions kept in {precision}: {(found == decided).sum()} of {len(x)}", flush=True)
    with TemporaryDirectory() as folder:
        snn_tsa_lava.export(network, folder, x=x[:20], steps=STEPS)
        lava = sys.argv[1] if len(sys.argv) > 1 else sys.executable
        subprocess.run([lava, "run.py", "input.npy"], check=True, cwd=folder)
        found = np.load(f"{folder}/spikes.npz")[network.output].sum(0).argmax(1)
        print(f"Decisions kept by the exported script: {(found == decided[:20]).sum()} of 20")
