"""Runs: batches of decisions, in the one form that methods, measures, streams and data sets work on.

A `Runner` cuts the user's model and input into batches, and gives a `Run` for each. That is a `NetworkRun` if a
Network describes the model, and else a `TapeRun`, which works from the model's own operations.
"""
