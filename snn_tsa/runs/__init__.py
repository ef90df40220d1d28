"""From a user's model and input to batches of decisions: scores, gradients, and reruns on changed input."""
