"""One long input, explained at any of its steps."""
