"""Leaky classifiers, the paper's networks, and their trainer."""
