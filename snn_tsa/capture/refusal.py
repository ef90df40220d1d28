"""The error for a model that no Network describes."""

from torch import nn

from snn_tsa.errors import InputError, UnsupportedModelError


class UntraceableError(UnsupportedModelError):
    """The model runs, but no Network describes it. It can still be explained from its own operations."""

    def __init__(self, reason: str) -> None:
        super().__init__(reason)
        self.reason = reason

    def __str__(self) -> str:
        return f"{self.reason} So no Network describes this model. explain(model, x) and record work without one."


class StepsDifferError(UntraceableError):
    """The first steps do not show what happens later. If a long delay is the cause, a look at more steps will."""


class MisfitError(UntraceableError, InputError):
    """A layer has no batch axis, or was cleared halfway. Under a Recorder, that is a fault of the user's loop."""


def label(name: str, module: nn.Module) -> str:
    kind = type(module).__name__
    return f"{name!r} ({kind})" if name else f"the model's forward ({kind})"
