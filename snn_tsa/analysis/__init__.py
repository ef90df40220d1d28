"""The calls that analyse an input held in memory, such as `explain`, `record`, `timeline` and `rank_neurons`."""
