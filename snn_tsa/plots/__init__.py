"""Figures of explanations and recordings. Each function returns its figure and never calls `show()`."""

from snn_tsa.plots.changes import plot_counterfactual
from snn_tsa.plots.maps import plot_explanation, plot_explanations
from snn_tsa.plots.page import explanation_page
from snn_tsa.plots.rasters import plot_recording
from snn_tsa.plots.reports import plot_report
from snn_tsa.plots.summaries import plot_summary
from snn_tsa.plots.vectors import plot_vectors

__all__ = [
    "explanation_page",
    "plot_counterfactual",
    "plot_explanation",
    "plot_explanations",
    "plot_recording",
    "plot_report",
    "plot_summary",
    "plot_vectors",
]
