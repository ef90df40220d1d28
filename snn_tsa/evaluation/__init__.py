"""How good an explanation is, by the paper's four measures and three more."""

from snn_tsa.evaluation.api import evaluate
from snn_tsa.evaluation.report import Report
from snn_tsa.evaluation.scores import Score

__all__ = ["Report", "Score", "evaluate"]
