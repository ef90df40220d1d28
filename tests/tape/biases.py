"""The biases of a pass back over a tape, summed one by one.

The product takes `bias_share` for what the input and the residual leave of the margin. That is right only if each
operation's linear map is, so the tests hold every pass on paths to this sum, which owes nothing to the margin.
"""

import torch

from snn_tsa.tape import attribution
from snn_tsa.tape.entries import Operand, is_signal
from snn_tsa.tape.passes import SpikingBackward
from snn_tsa.tape.rules import PATH, Gains, replay


def real(value):
    return torch.as_tensor(value.values if isinstance(value, Operand) else value).double()


def claim(values, slopes):
    return (values * (slopes.reshape(values.shape) if slopes.numel() == values.numel() else slopes)).sum()


class SummingBiases(SpikingBackward):
    """A pass back that compares, at each operation, what its slopes claim with what the operation gave."""

    def _book(self, call, form, slopes):
        super()._book(call, form, slopes)
        if self._context.rule != PATH or call.site or not slopes.isfinite().all():
            return
        if isinstance(form, Gains):
            parts = [real(x) * gain for x, gain in form.terms]
            parts += [real(form.constant), real(0 if form.remainder is None else form.remainder)]
            shares = [(part * slopes).sum() for part in parts]
        elif call.name in ("argmax", "_softmax", "_log_softmax") or call.position in self.flow.lookups:
            return  # Their slopes are no exact split of their result.
        else:
            pairs = [(x, g) for x, g in zip(form.operands, form.transposed(slopes), strict=True) if is_signal(x)]
            pairs = [(x, g) for x, g in pairs if g is not None]
            shares = [claim(real(x), g) for x, g in pairs]
            silent = list(dict.fromkeys(x for x, _ in pairs))
            bias = replay(call, silent, *(torch.zeros_like(x.values) for x in silent))
            shares.append((real(bias) * slopes).sum())
        if call.position in self.flow.cancelled:
            return  # `(spikes - u).detach() + u` is exact only as a pair.
        products = real(call.results[0]) * slopes
        size = products.abs().sum() + sum(share.abs() for share in shares) + slopes.abs().sum()
        assert abs(products.sum() - sum(shares)) <= 1e-4 * size, f"{call.name} is not split exactly"


def check_every_pass(monkeypatch):
    monkeypatch.setattr(attribution, "SpikingBackward", SummingBiases)
