"""File descriptors, child processes and shared memory over 200 runs on Lava.

Usage: python benchmarks/lava_leaks.py. Needs psutil, and Linux for /dev/shm.
"""

import os

import psutil
import snn_tsa_lava
import snntorch as snn
import torch

import snn_tsa

model = torch.nn.Sequential(torch.nn.Linear(4, 3), snn.Leaky(beta=0.9, init_hidden=True, output=True))
x = torch.ones(10, 2, 4)
network, process = snn_tsa.trace(model, x), psutil.Process()
for done in range(201):
    if done % 50 == 0:
        print(
            f"after {done} runs: {process.num_fds()} file descriptors, "
            f"{len(process.children(True))} children, "
            f"{len(os.listdir('/dev/shm'))} files in /dev/shm, {process.memory_info().rss / 1e6:.0f} MB"
        )
    if done < 200:
        snn_tsa_lava.run(network, x, precision="fixed" if done % 2 else "float")
