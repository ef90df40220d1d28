"""Three deep spiking networks on photographs. Those that are trained here are kept in the user's cache folder.

python benchmarks/images.py

trains them, which takes about ten minutes on one core, and prints their accuracy. The converted ResNet-18 needs
`pip install huggingface_hub safetensors scikit-image`.
"""

import gzip
import io
import zipfile
from functools import cache

import numpy as np
import pooch
import torch
import torch.nn.functional as F
from networks import data_folder
from PIL import Image, ImageOps
from spikingjelly.activation_based import functional, layer, neuron, surrogate
from torch import nn
from trained import fitted

KEPT = pooch.os_cache("snn_tsa") / "trained"
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
SPLITS = {"train": slice(0, 900), "validation": slice(900, 950), "test": slice(950, 1000)}
"""Which of each class's thousand images of CIFAR-10's test set a split has."""
PHOTOGRAPHS = ("cat", "coffee", "astronaut", "rocket", "motorcycle")
STEPS = 48


def normalized(pixels):
    """Images [batch, height, width, 3] of bytes as a network's input."""
    return (torch.tensor(np.array(pixels)).permute(0, 3, 1, 2).contiguous() / 255 - MEAN) / DEVIATION


@cache
def cifar(split):
    """Images [batch, 3, 32, 32] and their labels. The ten classes take turns."""
    with zipfile.ZipFile(data_folder() / "cifar10/cifar10_test.zip") as archive:
        names = np.reshape(sorted(name for name in archive.namelist() if name.endswith(".jpg")), (10, -1))
        chosen = names[:, SPLITS[split]].T.ravel()
        pixels = [np.asarray(Image.open(io.BytesIO(archive.read(name))).convert("RGB")) for name in chosen]
    return normalized(pixels), torch.arange(len(pixels)) % 10


def lif(threshold=1.0):
    return neuron.LIFNode(
        decay_input=False, v_threshold=threshold, surrogate_function=surrogate.ATan(), detach_reset=True
    )


def convolution(inputs, outputs, size=3, stride=1):
    return [layer.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), layer.BatchNorm2d(outputs)]


class SpikeElementWise(nn.Module):
    """A residual block that adds spikes to spikes (Fang and others, 2021)."""

    def __init__(self, channels):
        super().__init__()
        self.body = nn.Sequential(*convolution(channels, channels), lif(), *convolution(channels, channels), lif())

    def forward(self, x):
        return x + self.body(x)


class Transformer(nn.Module):
    """Spiking self-attention without a softmax, and then two dense layers, as in Spikformer (Zhou and others, 2023)."""

    def __init__(self, width, heads=4):
        super().__init__()
        self.heads = heads
        self.query, self.key, self.value = (nn.Sequential(*convolution(width, width, 1), lif()) for _ in range(3))
        self.project = nn.Sequential(lif(0.5), *convolution(width, width, 1), lif())
        self.dense = nn.Sequential(*convolution(width, 2 * width, 1), lif(), *convolution(2 * width, width, 1), lif())

    def forward(self, x):
        query, key, value = (f(x).flatten(3).unflatten(2, (self.heads, -1)) for f in (self.query, self.key, self.value))
        attended = value @ (key.mT @ query) / query.shape[-1]
        x = x + self.project(attended.reshape(x.shape))
        return x + self.dense(x)


class Classifier(nn.Module):
    """Shows an image to `body` for four steps, and reads the mean of its spikes over steps and positions.

    `rates` is there for Grad-CAM, which needs a module that gives [batch, channels, height, width].
    """

    def __init__(self, body, width):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 32, 3, padding=1, bias=False), nn.BatchNorm2d(32), nn.MaxPool2d(2))
        self.body, self.rates, self.head = nn.Sequential(lif(), *body), nn.Identity(), nn.Linear(width, 10)
        functional.set_step_mode(self.body, "m")

    def forward(self, x):
        functional.reset_net(self)
        spikes = self.body(self.stem(x).repeat(4, 1, 1, 1, 1))
        return self.head(self.rates(spikes.mean(0)).mean((2, 3)))


def residual():
    """Nine convolutions."""
    first = [*convolution(32, 48, stride=2), lif(), SpikeElementWise(48)]
    return Classifier([*first, *convolution(48, 96, stride=2), lif(), SpikeElementWise(96), SpikeElementWise(96)], 96)


def transformer():
    patches = [*convolution(32, 48, stride=2), lif(), *convolution(48, 96, stride=2), lif()]
    return Classifier([*patches, Transformer(96), Transformer(96)], 96)


def shifted_and_mirrored(images):
    top, left = torch.randint(7, (2,))
    images = F.pad(images, [3] * 4, mode="reflect")[..., top : top + 32, left : left + 32]
    return torch.where(torch.rand(len(images), 1, 1, 1) < 0.5, images, images.flip(3))


def trained(build, epochs=14, batch_size=50):
    """`residual` or `transformer`, trained on 9,000 images."""
    torch.manual_seed(0)
    model, path = build(), KEPT / f"cifar-{build.__name__}.pt"
    if not path.exists():
        images, labels = cifar("train")
        optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 5e-3, total_steps=epochs * len(labels) // batch_size)
        for _ in range(epochs):
            for batch in torch.randperm(len(labels)).split(batch_size):
                optimizer.zero_grad()
                F.cross_entropy(model(shifted_and_mirrored(images[batch])), labels[batch]).backward()
                optimizer.step()
                schedule.step()
        KEPT.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), path)
    model.load_state_dict(torch.load(path))
    functional.reset_net(model)
    return model.eval()


@cache
def mnist(split):
    """Digits [batch, 1, 28, 28] of MNIST's test set and their labels."""
    pixels, labels = (
        np.frombuffer(gzip.decompress((data_folder() / f"mnist/t10k-{name}-ubyte.gz").read_bytes()), np.uint8)
        for name in ("images-idx3", "labels-idx1")
    )
    chosen = slice(10 * SPLITS[split].start, 10 * SPLITS[split].stop)
    return torch.tensor(pixels[16:]).view(-1, 1, 28, 28)[chosen] / 255, torch.tensor(labels[8:])[chosen].long()


class Digits(nn.Module):
    """A network as in SpikingJelly's tutorials: four steps, two convolutions, and the firing rates of ten outputs."""

    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(
            *convolution(1, 8), neuron.IFNode(), layer.MaxPool2d(2), *convolution(8, 16), neuron.IFNode(),
            layer.MaxPool2d(2), layer.Flatten(), layer.Linear(784, 64), neuron.LIFNode(), layer.Linear(64, 10),
            neuron.LIFNode(),
        )  # fmt: skip
        functional.set_step_mode(self.body, "m")

    def forward(self, x):
        functional.reset_net(self)
        return self.body(x.repeat(4, 1, 1, 1, 1)).mean(0)


def digit_reader():
    """`Digits`, trained on 9,000 digits for the squared error of its rates."""

    def batches():
        images, labels = mnist("train")
        return ((images[batch], labels[batch]) for batch in torch.randperm(len(labels)).split(50))

    return fitted("mnist", Digits, batches, lambda rates, labels: F.mse_loss(rates, F.one_hot(labels, 10).float()), 3)


class Rate(nn.Module):
    """Neurons in place of a ReLU. Each channel fires at every step when its input reaches that channel's `scale`."""

    def __init__(self):
        super().__init__()
        self.neurons = neuron.IFNode(v_reset=None)
        self.register_buffer("scale", None)

    def forward(self, x):
        if self.scale is None:  # The first call calibrates.
            self.scale = x.transpose(0, 1).flatten(1).quantile(0.999, 1).clamp_min(1e-3)[:, None, None]
            return x.relu()
        return self.neurons(x / self.scale) * self.scale


class BasicBlock(nn.Module):
    """The block of ResNet-18, with timm's names for its weights."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        shortcut = [nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs)] if stride > 1 else []
        self.downsample, self.act1, self.act2 = nn.Sequential(*shortcut), Rate(), Rate()

    def forward(self, x):
        return self.act2(self.bn2(self.conv2(self.act1(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    """One step of the converted network. Max pooling comes before the first neurons, so that it sees no spikes."""

    def __init__(self):
        super().__init__()
        self.conv1, self.bn1, self.act1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64), Rate()
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(BasicBlock(inputs, outputs), BasicBlock(outputs, outputs))
            for inputs, outputs in ((64, 64), (64, 128), (128, 256), (256, 512))
        )
        self.fc = nn.Linear(512, 1000)

    def features(self, x):
        x = self.act1(F.max_pool2d(self.bn1(self.conv1(x)), 3, 2, 1))
        return self.layer4(self.layer3(self.layer2(self.layer1(x))))

    def forward(self, x):
        return self.fc(self.features(x).mean((2, 3)))


def photographs(names=PHOTOGRAPHS, size=160):
    """The middle squares of some of scikit-image's photographs, as [batch, 3, size, size]."""
    from skimage import data

    whole = (data.stereo_motorcycle()[0] if name == "motorcycle" else getattr(data, name)() for name in names)
    return normalized([ImageOps.fit(Image.fromarray(pixels), (size, size)) for pixels in whole])


def converted(names=("cat", "coffee")):
    """timm's ResNet-18 with spiking neurons, and photographs for it. It takes one step a call, and needs `STEPS`."""
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    model = ResNet18().eval()
    model.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    with torch.no_grad():
        model(photographs())
    return model, photographs(names)


if __name__ == "__main__":
    for build in (residual, transformer):
        model, (images, labels) = trained(build), cifar("test")
        with torch.no_grad():
            print(f"{build.__name__}: {(model(images).argmax(1) == labels).float().mean():.0%}", flush=True)
