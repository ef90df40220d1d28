"""Leaky classifiers, the paper's networks, and their trainer."""

from snn_tsa.training.api import train as train
