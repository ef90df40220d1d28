"""The engine: a Network and an input give a Recording, and a pass back through it gives gradients."""

from snn_tsa.engine.forward import resume, simulate
from snn_tsa.engine.replay import infer_membranes

__all__ = ["infer_membranes", "resume", "simulate"]
