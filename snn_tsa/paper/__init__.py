"""The networks and results of the paper that introduced TSA."""

from snn_tsa.paper.models import published_model

__all__ = ["published_model"]
