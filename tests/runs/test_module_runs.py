"""A model that no Network describes is explained from its own operations."""

import gc
import weakref

import numpy as np
import pytest
import snntorch as snn
import torch
from torch import nn

import snn_tsa
from snn_tsa import UnsupportedModelError
from snn_tsa.analysis.explain import explain_all, explain_batch
from snn_tsa.analysis.request import Request
from snn_tsa.capture.options import RunOptions
from snn_tsa.runs.runner import open_runner
from snn_tsa.tape.flow import Flow
from snn_tsa.tape.log import without_collection
from tests.foreign import FIRING, FOREIGN, Integrator, Step, on_currents, own_scores
from tests.zoo import BATCH, CASES, QUIET, STEPS, Written, dense, leaky, made, random_model

pytestmark = pytest.mark.filterwarnings("ignore:Inhibition")


@pytest.fixture(autouse=True)
def forget_the_neurons(monkeypatch):
    """A DeltaLeaky on snnTorch's global list would break `utils.reset` in later tests."""
    monkeypatch.setattr(snn.SpikingNeuron, "instances", [])


def by_operations(model, x, method, layer=None, at=-1, **options):
    runner = open_runner(model, x, RunOptions(**options), network=False)
    return explain_all(runner, Request(method, layer=layer), at)


def assert_close(found, expected, tolerance=1e-5):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * max(1, np.abs(expected).max()))


def assert_adds_up(e):
    total = e.values.reshape(*e.values.shape[:2], -1).sum((0, 2), dtype=float) + e.bias_share + e.residual
    assert_close(total, e.margin, 1e-4)


@QUIET
@pytest.mark.parametrize("name", CASES)
def test_both_kinds_of_run_give_the_same_path_map(name):
    model, x, options = made(name)
    ours, theirs = by_operations(model, x, "path-s", **options), snn_tsa.explain(model, x, method="path-s", **options)
    assert_close(ours.scores, theirs.scores)
    assert_close(ours.like_input(), theirs.like_input())
    assert_close(ours.bias_share, theirs.bias_share, 1e-4)
    assert_close(ours.residual, theirs.residual, 1e-4)


@QUIET
@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize(("method", "layer"), [("path-ns", None), ("path-s", "1"), ("gradient", None)])
def test_they_agree_on_random_networks_with_loops_and_earlier_steps(seed, method, layer):
    model, x = random_model(seed, steps=15)
    options = {"readout": ("count", "membrane", "max")[seed % 3], "layer": layer, "at": [14, 3, 9, 0]}
    ours, theirs = by_operations(model, x, method, **options), snn_tsa.explain(model, x, method=method, **options)
    assert_close(ours.values, theirs.values, 1e-4)


@QUIET
@pytest.mark.parametrize("name", FOREIGN)
def test_the_bare_call_gives_the_models_decision_and_paths_add_up(name):
    model, x = FOREIGN[name].make()
    e = snn_tsa.explain(model, x)
    assert_close(e.scores, own_scores(name).numpy())
    assert e.readout == FOREIGN[name].readout and e.values.shape == x.shape and e.values.any()
    paths = snn_tsa.explain(model, x, method="path-s", batch_size=3)
    assert_adds_up(paths)
    assert paths.values.any()
    if name in (*FIRING, "lines in a loop"):
        assert_close(snn_tsa.explain(snn_tsa.trace(model, x), x, method="path-s").values, paths.values)
        return
    with pytest.raises(UnsupportedModelError, match="no Network describes"):
        snn_tsa.trace(model, x)


@pytest.mark.parametrize("fire", FIRING)
@pytest.mark.parametrize("method", ["gradient", "path-s", "path-ns", "tsa-ns", "sam"])
def test_hand_written_neurons_are_explained_as_snntorchs_are(fire, method):
    (ours, x), (theirs, _) = FOREIGN[fire].make(), CASES["event counts"].make()
    for options in [{"readout": "membrane"}, {"layer": "lif1"}]:
        found, expected = (snn_tsa.explain(model, x, method=method, **options) for model in (ours, theirs))
        assert_close(found.values, expected.values)
    assert_adds_up(snn_tsa.explain(ours, x, method="path-s", layer="lif1"))


def test_the_bias_share_is_computed_and_not_the_remainder():
    model = nn.Sequential(nn.Linear(1, 1), nn.ReLU(), Integrator(beta=0.5))
    model[0].weight.data[:], model[0].bias.data[:] = 0.3, 0.1
    e = snn_tsa.explain(model, np.ones((2, 1, 1)), method="path-s")  # The membrane is 0.4, and then 0.6.
    assert_close([*e.values.ravel(), *e.bias_share, *e.residual, *e.margin], [0.25, 0.5, 0.25, 0, 1])


def test_a_decay_is_measured_also_where_the_membrane_is_made_anew():
    run = open_runner(*FOREIGN["Alpha"].make(), RunOptions()).run(slice(0, BATCH))
    assert_close(run.decay("lif2"), np.full(3, 0.8))
    assert (run.decay("lif1") > 0.8).all() and (run.decay("lif1") <= 1).all()


def test_an_operation_without_a_rule_is_named_and_the_default_still_answers():
    model = dense(between=lambda m, s: 4 * m.fc2(s).logcumsumexp(1))
    x = made("analog")[1].view(STEPS, BATCH, 2, 3)
    model.fc1 = nn.Sequential(nn.Flatten(), model.fc1)
    with pytest.raises(UnsupportedModelError, match=r"'logcumsumexp' in the model's forward \(Written\) has no rule"):
        snn_tsa.explain(model, x, method="path-s")
    e = snn_tsa.explain(model, x)
    assert e.method == "gradient" and e.values.any()


@pytest.mark.parametrize("model", [nn.Linear(6, 3), Written(lambda m, x: x * (m.fc(x) > 0), fc=nn.Linear(6, 6))])
def test_a_model_without_spikes_is_refused(model):
    with pytest.raises(UnsupportedModelError, match="no spiking layer"):
        snn_tsa.explain(model, made("analog")[1])


def test_a_route_through_numpy_is_refused_and_not_left_out():
    model = dense(between=lambda m, s: m.fc2(s) + torch.from_numpy(s.numpy()[:, :3] ** 2))
    with pytest.raises(UnsupportedModelError, match="leaves torch by numpy"):
        snn_tsa.explain(model, 3 * made("analog")[1])


@pytest.mark.parametrize("name", ["lines in a loop", "a head with a ReLU", "LeakyParallel"])
def test_an_earlier_decision_is_that_on_shortened_input(name):
    model, x = FOREIGN[name].make()
    at = np.array([3, 11, 7, 3, 5])
    e = snn_tsa.explain(model, x, method="path-s", at=at, target=1)
    for sample, step in enumerate(at):
        alone = snn_tsa.explain(model, x[: step + 1, [sample]], method="path-s", target=1)
        assert_close(e.values[: step + 1, sample], alone.values[:, 0])
        assert_close(e.scores[sample], alone.scores[0])
        assert not e.values[step + 1 :, sample].any()


def test_a_recording_holds_the_spikes_by_layer_and_plots(tmp_path):
    model, x = FOREIGN["one module, two layers"].make()
    recording = snn_tsa.record(model, x, batch_size=3)
    assert {name: s.shape[2:] for name, s in recording.spikes.items()} == {"lif": (8,), "lif#2": (3,)}
    np.testing.assert_array_equal(recording.spikes["lif#2"], model(x).detach())
    recording.save(tmp_path / "r.h5")
    assert "lif#2: 3" in repr(snn_tsa.load(tmp_path / "r.h5")) and len(recording.plot().axes) == 6
    with pytest.raises(UnsupportedModelError, match="no Network describes"):
        snn_tsa.explain(recording)


def test_the_other_calls_take_such_a_model(tmp_path):
    model, x = FOREIGN["lines in a loop"].make(3)
    c = snn_tsa.counterfactual(model, x, max_flips=12)
    assert c.found.any()
    np.testing.assert_array_equal(model(torch.tensor(c.inputs))[0][-1].argmax(1), c.new_prediction)
    assert snn_tsa.explain(model, x, method="lookahead", passes=3).values.any()
    report = snn_tsa.evaluate(model, x, measures=["flip-area", "randomization"])
    assert list(report) == ["tsa-s", "tsa-ns", "sam", "path-s", "path-ns", "gradient", "random"]
    assert report["gradient"]["flip-area"].value < report["random"]["flip-area"].value
    explained = snn_tsa.explain_dataset(model, list(x.unbind(1)), tmp_path / "all.h5", batch_size=2)
    assert_close(explained[:].values, snn_tsa.explain(model, x).values)


def test_a_tape_that_outgrows_its_memory_is_cut_into_smaller_batches(monkeypatch):
    model, x = FOREIGN["lines in a loop"].make()
    x = x.repeat(1, 4, 1)
    expected, cells = snn_tsa.explain(model, x, method="lookahead", passes=2), open_runner(model, x, RunOptions()).cells
    for module in ("runs.batching", "runs.tape_run"):
        monkeypatch.setattr(f"snn_tsa.{module}.TAPE_CELLS", 6 * cells)
    assert [len(range(20)[batch]) for batch in open_runner(model, x, RunOptions()).batches] == [5] * 4
    assert_close(snn_tsa.explain(model, x, method="lookahead", passes=2).values, expected.values)


def test_wide_operations_start_with_a_smaller_batch(monkeypatch):
    model, x = FOREIGN["lines in a loop"].make()
    x = x.repeat(1, 4, 1)
    expected, cells = snn_tsa.explain(model, x), open_runner(model, x, RunOptions()).cells
    monkeypatch.setattr("snn_tsa.tape.log.WIDE", 100)
    monkeypatch.setattr("snn_tsa.runs.batching.TAPE_CELLS", 40 * cells)
    assert open_runner(model, x, RunOptions()).batches == [slice(0, 5), slice(5, 20)]
    assert_close(snn_tsa.explain(model, x).values, expected.values)


@pytest.mark.parametrize("call", [snn_tsa.explain, snn_tsa.trace, snn_tsa.record])
def test_a_call_on_snntorch_neurons_leaves_no_tape_behind(call):
    model, x = made("analog")[:2]
    with without_collection():
        gc.collect()
        before = sum(type(each) is Flow for each in gc.get_objects())
        call(model, x)
        assert sum(type(each) is Flow for each in gc.get_objects()) == before


def with_adaptive_reset(x):
    u = spikes = trace = torch.zeros_like(x[0])
    steps = []
    for frame in x:
        trace = 0.9 * trace + 0.1 * spikes
        u = 0.8 * u + 0.6 * frame - (1 + trace) * spikes
        spikes = (u > 1 + trace).float()
        steps.append(spikes)
    return torch.stack(steps)


@pytest.mark.parametrize("adaptive", [False, True])
def test_a_tape_is_freed_without_a_search_for_garbage(adaptive):
    model, x = FOREIGN["lines in a loop"].make()
    if adaptive:
        model, x = with_adaptive_reset, torch.ones(12, 3, 4).triu()
    with without_collection():
        runner = open_runner(model, x, RunOptions())
        run = runner.run(runner.batches[0])
        flow = weakref.ref(run.capture.flow)
        assert bool(run.capture.feedback.adaptive) == adaptive
        assert explain_batch(runner, Request("path-s"), runner.batches[0], run).values.any()
        del runner, run
        assert flow() is None
    assert gc.isenabled()


def delayed(m, x):
    line, out = [torch.zeros(x.shape[1], 8)] * 3, []
    for frame in x:
        line.append(m.lif1(m.fc1(frame)))
        out.append(m.lif2(m.fc2(line.pop(0))))
    return torch.stack(out)


@QUIET
def test_a_delay_of_several_steps_belongs_in_the_network():
    (model, x), spikes = CASES["event counts"].make(), (torch.rand(60, 6) < 0.4).float()
    model.body = delayed
    network = snn_tsa.trace(model, x)
    assert "delay of 3 steps" in repr(network)
    for method in ("path-s", "gradient"):
        assert_close(snn_tsa.explain(network, x, method=method).values, snn_tsa.explain(model, x, method=method).values)
    stream = snn_tsa.explain_stream(network, spikes, method="tsa-ns", window=20, readout="membrane")
    whole = snn_tsa.explain(network, spikes[:, None], method="tsa-ns", readout="membrane", at=47)
    assert_close(stream[47].values, whole.values[28:48])
    assert_close(stream.by_channel[47], whole.values[28:48, 0].sum(0))
    first, second = (snn_tsa.evaluate(m, x, methods=["path-s"], measures="flip-area") for m in (network, model))
    assert first["path-s"]["flip-area"].value == second["path-s"]["flip-area"].value


def test_layers_that_the_input_reaches_late_have_all_their_steps():
    """In SpyTorch's loop a layer fires first and then takes its current, so its first two steps are constants."""
    torch.manual_seed(0)
    fc, head, x = nn.Linear(6, 8), nn.Linear(8, 3), 3 * torch.rand(9, 4, 6)

    def activity(m, x):
        syn = mem = torch.zeros(x.shape[1], 8)
        spikes, membranes = [], []
        for current in m.fc(x):
            spikes.append(Step.apply(2 * (mem - 1.0)))
            membranes.append(mem)
            syn, mem = 0.5 * syn + current, (0.9 * mem + syn) * (1 - spikes[-1])
        return torch.stack(spikes), torch.stack(membranes)

    model = Written(lambda m, x: m.head(activity(m, x)[0]), fc=fc, head=head)
    recording, (spikes, membranes) = snn_tsa.record(model, x), activity(model, x)
    assert spikes.any()
    np.testing.assert_array_equal(recording.spikes["spikes1"], spikes.detach())
    assert_close(recording.membranes["spikes1"], membranes.detach().numpy())
    e = snn_tsa.explain(model, x, layer="spikes1")
    np.testing.assert_array_equal(e.inputs, spikes.detach())
    assert_adds_up(e)


def test_unused_parts_do_not_matter():
    model = on_currents(lambda m, x: m.fc1(x).relu(), spare=leaky())
    assert list(snn_tsa.record(model, made("analog")[1]).spikes) == ["lif1", "lif2"]


def test_an_adaptive_threshold_does_not_make_the_gradient_explode():
    """In a long silence each neuron is close to its tiny threshold, which a spike would raise many times over."""

    def body(m, x):
        z = u = a = torch.zeros(x.shape[1], 8)
        spikes = []
        for frame in x:
            a, u = 0.9 * a + z, 0.9 * u + m.fc(frame)
            spikes.append(z := (u > 0.01 + a).float())
        return m.head(torch.stack(spikes).sum(0))

    torch.manual_seed(0)
    x = torch.cat([torch.zeros(100, 3, 6), torch.rand(10, 3, 6).round()])
    values = np.abs(snn_tsa.explain(Written(body, fc=nn.Linear(6, 8, bias=False), head=nn.Linear(8, 3)), x).values)
    assert 0 < values[:50].max() < 100 * values[95:].max()
