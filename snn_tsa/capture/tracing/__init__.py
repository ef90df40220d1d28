"""From the tensor operations of a run to the connections of a Network.

`interpreter` follows a tape of what torch executed outside the neurons, and labels each tensor cell
with the signal, step and sample that it holds. `symbols` defines those labels, `frames` finds what an
operation does to one sample at one step, and `rules` says what each operation means.
"""
