"""The calls that analyse one batch of input: `explain`, `record`, `trace` and `counterfactual`."""
