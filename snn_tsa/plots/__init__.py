"""Figures, and the page to share. A figure is returned and never shown. Each value's `plot()` lists its options."""

from snn_tsa.plots.diagnosis import plot_silencing
from snn_tsa.plots.maps import plot_channels, plot_explanations
from snn_tsa.plots.page import explanation_page

__all__ = ["explanation_page", "plot_channels", "plot_explanations", "plot_silencing"]
