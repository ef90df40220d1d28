"""Inputs too large for one call of `explain`: long streams, and whole datasets."""

from snn_tsa.scale.datasets import explain_dataset
from snn_tsa.scale.streams import Stream, explain_stream

__all__ = ["Stream", "explain_dataset", "explain_stream"]
