"""Run a Network on Lava."""
