"""The options that the public calls share are shown and checked as if each call spelled them out."""

from dataclasses import fields
from inspect import signature

import pytest

import snn_tsa
from snn_tsa.capture.options import MethodArguments, RunArguments, RunOptions
from snn_tsa.interop import BatchFirst
from snn_tsa.methods import METHODS
from snn_tsa.plots import plot_silencing
from tests.zoo import made

LEFT_OUT = {snn_tsa.explain_stream: {"steps"}, BatchFirst: {"seed", "silence"}, snn_tsa.check: {"silence"}}
NAMES = "explain record trace counterfactual timeline timing rank_neurons evaluate explain_dataset".split()
CALLS = [*(getattr(snn_tsa, name) for name in NAMES), plot_silencing, *LEFT_OUT]


@pytest.mark.parametrize("call", CALLS)
def test_a_signature_shows_each_option_with_its_default(call):
    shown = {name: parameter.default for name, parameter in signature(call).parameters.items()}
    taken = {field.name: field.default for field in fields(RunOptions) if field.name not in LEFT_OUT.get(call, ())}
    assert taken.items() <= shown.items()
    assert shown.keys().isdisjoint(LEFT_OUT.get(call, ()))


@pytest.mark.parametrize("call", CALLS)
def test_an_option_that_a_call_lacks_is_refused_by_name(call, tmp_path):
    model, x = made("loop inside")[:2]
    given = {snn_tsa.explain_dataset: [list(x.transpose(0, 1)), tmp_path / "out.h5"], plot_silencing: [x, None]}
    for name in ("time_axes", *LEFT_OUT.get(call, ())):
        with pytest.raises(snn_tsa.InputError, match=f"option '?{name}"):
            call(model, *given.get(call, [x]), **{name: 1})


def test_editors_see_the_same_options():
    assert RunArguments.__annotations__ == RunOptions.__annotations__
    own = {option for method in METHODS.values() for option in method.options} - {"against", "layer"}
    assert MethodArguments.__annotations__.keys() - RunArguments.__annotations__.keys() == own
