"""Hooks and tracing: from a snnTorch model to a Recording that is checked against what the hooks saw."""
