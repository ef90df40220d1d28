"""How a model that cannot be described is refused."""

from torch import nn

from snn_tsa.errors import UnsupportedModelError


class UntraceableError(UnsupportedModelError):
    """The model runs, but no Network describes it. Autograd can still explain it."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return (
            f"{self.reason} explain(model, x) still works with method='gradient' or 'integrated-gradients', "
            "through autograd, if the model has a gradient by its input."
        )


def label(name: str, module: nn.Module) -> str:
    kind = type(module).__name__
    return f"{name!r} ({kind})" if name else f"the model's forward ({kind})"
