"""Time one batch, forward and backward, on the compiled loops against snnTorch's own loop and autograd.

Run: OMP_NUM_THREADS=1 python benchmarks/training_speed.py
"""

import time

import torch

from snn_tsa.training.models import PAPER_ARCHITECTURES, LeakyClassifier, PaperNetwork, rest, run


def compiled(model, x):
    return run(model, dict(model.named_parameters()), x, rest(model, x.shape[1]))


def snntorch(model, x):
    return model(x)[1]


def seconds(forward, model, x):
    began = time.process_time()
    forward(model, x).square().mean().backward()
    return time.process_time() - began


torch.manual_seed(0)
CASES = {
    "Leaky 14-64-11": (LeakyClassifier([14, 64, 11]), (800, 32, 14)),
    "paper 3-10-4": (PaperNetwork(*PAPER_ARCHITECTURES["synthetic", 2]), (900, 128, 3)),
}
print(f"{'model':16}{'snnTorch':>11}{'compiled':>11}{'ratio':>7}")
for name, (model, shape) in CASES.items():
    x = (torch.rand(shape) < 0.2).float()
    theirs, ours = (min(seconds(forward, model, x) for _ in range(5)) for forward in (snntorch, compiled))
    print(f"{name:16}{theirs:9.3f} s{ours:9.3f} s{theirs / ours:7.1f}")
