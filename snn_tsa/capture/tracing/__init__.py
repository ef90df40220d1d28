"""From the tensor operations of a run to the connections of a Network.

`tape` logs what torch executes outside the neurons. `interpreter` follows the log and labels each tensor cell
with the signal, step and sample that it holds. `symbols` defines those labels, `frames` finds what an
operation does to one sample at one step, and `rules` says what each operation means.
"""
