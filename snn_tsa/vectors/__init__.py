"""Explanation vectors (Baehrens et al., 2010): where a point must move to change a model's decision."""

from snn_tsa.vectors.api import explanation_vectors
from snn_tsa.vectors.result import ExplanationVectors

__all__ = ["ExplanationVectors", "explanation_vectors"]
