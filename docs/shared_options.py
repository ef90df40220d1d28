"""Show in the reference the options that `with_run_options` gives a call. Griffe reads the source, and misses them."""

from inspect import signature
from pkgutil import resolve_name
from typing import Any

from griffe import Extension, Function, Parameter, ParameterKind, Parameters

HOME = "snn_tsa.capture.options"


class SharedOptions(Extension):
    def on_function(self, *, func: Function, **_: Any) -> None:
        if not any(decorator.callable_path == f"{HOME}.with_run_options" for decorator in func.decorators):
            return
        known = {parameter.name: parameter for parameter in func.parameters}
        for name, field in func.modules_collection[f"{HOME}.RunOptions"].attributes.items():
            kind = ParameterKind.keyword_only
            known[name] = Parameter(name, annotation=field.annotation, kind=kind, default=field.value)
        func.parameters = Parameters(*(known[name] for name in signature(resolve_name(func.path)).parameters))
