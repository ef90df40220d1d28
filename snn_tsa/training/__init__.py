"""Leaky classifiers, the paper's networks, and their trainer."""

from snn_tsa.training.api import train
from snn_tsa.training.models import LeakyClassifier

__all__ = ["LeakyClassifier", "train"]
