"""The options that the public calls share are shown and checked as if each call spelled them out."""

from dataclasses import fields
from inspect import signature

import pytest

import snn_tsa
from snn_tsa.capture.options import RunOptions
from snn_tsa.interop import BatchFirst
from snn_tsa.plots import plot_silencing
from tests.zoo import made

LEFT_OUT = {
    snn_tsa.explain_stream: {"steps", "batch_size"},
    BatchFirst: {"seed", "silence", "channels", "classes", "batch_size"},
    snn_tsa.check: {"silence", "channels"},
    plot_silencing: {"channels", "classes"},
} | {call: {"channels"} for call in (snn_tsa.timeline, snn_tsa.timing, snn_tsa.rank_neurons, snn_tsa.evaluate)}
CALLS = [snn_tsa.explain, snn_tsa.record, snn_tsa.trace, snn_tsa.counterfactual, snn_tsa.explain_dataset, *LEFT_OUT]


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
