import json
import subprocess
import sys
from dataclasses import fields, is_dataclass, replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from snn_tsa.errors import InputError
from snn_tsa.formats.hdf5 import TYPES
from snn_tsa.formats.loading import load
from snn_tsa.saving import save
from snn_tsa.values.explanation import Explanation
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron, Scaling, State
from snn_tsa.values.network import operations as ops
from snn_tsa.values.recording import Recording
from snn_tsa.values.results import Counterfactual

FIXTURES = Path(__file__).parents[1] / "fixtures"


def ramp(*shape, dtype="float32"):
    return np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype)


def network():
    """What the files in tests/fixtures hold, with the two values below. Those files never change."""
    neuron = Neuron("Synaptic", ramp(4) / 8, np.array(1.5), np.array(0.25), reset="subtract", levels=ramp(3))
    chain = (
        ops.Conv(ramp(2, 1, 3, 3), (1, 1), (1, 1), (1, 1)),
        ops.AvgPool((2, 2), (2, 2), (0, 0)),
        ops.MaxPool((2, 2), (2, 2), (0, 0), (1, 1), True),
        ops.Scale(np.array(2.0)),
        ops.Reshape((2,)),
        ops.Gather(np.array([1, -1, 0, 1])),
    )
    return Network(
        (1, 4, 4),
        {"net.lif": Layer((4,), neuron), "": Layer((2,))},
        (
            Connection(INPUT, "net.lif", chain),
            Connection("net.lif", "net.lif", (ops.Linear(ramp(4, 4), False),), 1, "membranes"),
            Connection("net.lif", "", (ops.Linear(ramp(2, 4)), ops.Bias(ramp(2)))),
        ),
        readout="mean",
        channels=("Küche",),
        classes=("$x", "猫"),
        initial_state={"net.lif": State(*ramp(3, 1, 4))},
        score_offset=ramp(2),
    )


def recording():
    spikes = {"net.lif": ramp(3, 2, 4) % 2}
    membranes = {"net.lif": ramp(3, 2, 4) / 4, "": -ramp(3, 2, 2)}
    state = {"net.lif": State(*ramp(3, 2, 4))}
    return Recording(network(), ramp(3, 2, 1, 4, 4) % 3 == 0, spikes, membranes, state, None, True)


def explanation():
    return Explanation(
        values=ramp(3, 2, 2) - 4,
        inputs=ramp(3, 2, 2, dtype="uint8") % 2,
        prediction=np.array([1, 0]),
        target=np.array([1, 1]),
        at=np.array([2, 1]),
        scores=ramp(2, 2),
        probabilities=ramp(2, 2) / 4,
        method="path-s",
        readout="count",
        channels=("<script>", "=1+1"),
        classes=("$x", "猫"),
        margin=ramp(2),
        bias_share=ramp(2) / 2,
        residual=ramp(2) / 4,
        against=np.array([0, 0]),
        layer="net.lif",
        time_axis=1,
        options={"seeds": [0, 7], "cumulative": False, "gamma": 0.1, "window": (1, 2)},
    )


def later_network():
    """With the two values below, what the files of format version 2 hold."""
    first, state = network(), State(*ramp(3, 1, 4), later=ramp(1, 2, 4))
    connections = (first.connections[0], replace(first.connections[1], delay=3), first.connections[2])
    more = {"scaling": Scaling(100.0, -1, "sigmoid"), "task": "multilabel", "traced_on": (None, 25, 4), "step": 1e-3}
    return replace(first, connections=connections, initial_state={"net.lif": state}, reset="subtract", **more)


def later_recording():
    return replace(recording(), network=None, initial_state={})


def later_explanation():
    more = {"labels": ramp(2, 2) / 2, "samples": np.array([7, 3]), "history": ramp(2, 40, 2), "notes": ("Read so.",)}
    regression = {"task": "regression", "prediction": None, "probabilities": None}
    return replace(explanation(), target_layer="net.lif", of_spikes=False, **regression, **more)


def later_counterfactual():
    x, numbers = ramp(3, 2, 2) % 2, np.array([1, 0])
    return Counterfactual(1 - x, x, numbers > 0, numbers, numbers, 0 * numbers, ramp(2), -ramp(2), numbers, ("a", "b"))


def latest_network():
    """What the file of format version 3 holds."""
    first = later_network()
    rule = {"drop": ramp(4), "lowest": -ramp(4), "inclusive": True, "most_spikes": float("inf"), "rounds": True}
    layer = replace(first.layers["net.lif"], neuron=replace(first.layers["net.lif"].neuron, **rule))
    further = replace(layer, neuron=replace(layer.neuron, dynamics=ramp(2, 3, 5, 4)))
    state = State(ramp(1, 4), ramp(1, 2, 4), ramp(1, 4))
    layers = {"further": further} | first.layers | {"net.lif": layer}
    return replace(first, layers=layers, initial_state={"further": state})


def assert_same(found, expected):
    assert type(found) is type(expected)
    if is_dataclass(expected):
        for field in fields(expected):
            assert_same(getattr(found, field.name), getattr(expected, field.name))
    elif isinstance(expected, np.ndarray):
        np.testing.assert_array_equal(found, expected, strict=True)
    elif isinstance(expected, dict):
        assert_same(list(found.items()), list(expected.items()))
    elif isinstance(expected, list | tuple):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    else:
        assert found == expected


@pytest.fixture
def path(tmp_path):
    save(explanation(), tmp_path / "e.h5")
    return tmp_path / "e.h5"


@pytest.mark.parametrize("make", [network, recording, explanation])
def test_values_come_back_as_they_were(make, tmp_path):
    make().save(str(tmp_path / "value.h5"))
    assert_same(load(tmp_path / "value.h5"), make())


@pytest.mark.parametrize("make", [network, recording, explanation])
def test_files_of_format_version_1_still_open(make):
    assert_same(load(FIXTURES / f"{make.__name__}-v1.h5"), make())


@pytest.mark.parametrize("make", [later_network, later_recording, later_explanation, later_counterfactual])
def test_files_of_format_version_2_still_open(make):
    assert_same(load(FIXTURES / f"{make.__name__.removeprefix('later_')}-v2.h5"), make())


def test_a_file_of_format_version_3_opens():
    assert_same(load(FIXTURES / "network-v3.h5"), latest_network())


def test_every_operation_can_be_saved():
    assert {ops.Linear, ops.Conv, ops.AvgPool, ops.MaxPool, ops.Scale, ops.Bias, ops.Reshape, ops.Gather} <= set(
        TYPES.values()
    )


def test_any_name_and_the_order_of_layers_survive(tmp_path):
    names = ("z", "a/b", "a", "", ".", "..", "/", "#1", "structure", "type", "a\0b", "\udc80", "🙂", "a\n")
    layers = {name: Layer((n + 1,)) for n, name in enumerate(names)}
    membranes = {name: ramp(2, 1, layer.size) for name, layer in layers.items()}
    value = Recording(Network((1,), layers, (), classes=names), ramp(2, 1, 1), {}, membranes)
    save(value, tmp_path / "名前.h5")
    assert_same(load(tmp_path / "名前.h5"), value)


def test_empty_selections_views_and_numpy_numbers_are_saved(path):
    save(explanation()[[]], path)
    assert_same(load(path), explanation()[[]])
    shown = np.broadcast_to(ramp(2, 2), (3, 2, 2))
    save(replace(explanation(), inputs=shown, options={"n": np.int64(3), "top": np.inf}), path)
    assert_same(load(path), replace(explanation(), inputs=shown, options={"n": 3, "top": np.inf}))


def test_other_programs_find_the_header_and_the_arrays(path):
    with h5py.File(path) as file:
        assert (file.attrs["kind"], file.attrs["format_version"]) == (b"Explanation", 3)
        assert json.loads(file.attrs["versions"])["numpy"] == np.__version__
        assert json.loads(file.attrs["options"]).items() >= {"method": "path-s", "gamma": 0.1}.items()
        assert_same(file["values"][()], explanation().values)


def test_spikes_are_compressed(path):
    spikes = (np.random.default_rng(0).random((500, 10, 200)) < 0.02).astype("float32")
    save(replace(recording(), spikes={"net.lif": spikes}), path)
    assert path.stat().st_size < spikes.nbytes / 15


@pytest.mark.parametrize("dtype", ["float32", "float64", ">f4", "bool"])
def test_a_large_array_is_plain_hdf5_and_damage_to_it_is_noticed(path, dtype):
    values = np.random.default_rng(0).normal(size=(70, 3, 1100)).astype(dtype).swapaxes(0, 2)
    values[:400] = 0
    save(replace(recording(), spikes={"net.lif": values}), path)
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["spikes/net.lif"][()], values, strict=True)
        chunk = file["spikes/net.lif"].id.get_chunk_info(2)
    assert path.stat().st_size < 0.8 * values.nbytes
    garbled = bytearray(path.read_bytes())
    garbled[chunk.byte_offset + chunk.size // 8] ^= 0x55
    path.write_bytes(garbled)
    with pytest.raises(InputError, match="cut off or damaged"):
        load(path)


def test_a_failed_save_keeps_the_old_file_and_leaves_nothing(path):
    with pytest.raises(InputError, match="options/surrogate"):
        save(replace(explanation(), options={"surrogate": print}), path)
    assert list(path.parent.iterdir()) == [path]
    assert_same(load(path), explanation())


@pytest.mark.parametrize(
    ("name", "message"),
    [("", "folder"), ("no/e.h5", "does not exist"), ("e.png", "savefig"), ("e.csv", "to_frame"),
     ("e.nir", "nir for a Network"), ("e.html", "page of explained samples"), ("e" * 300, "too long")],
)  # fmt: skip
def test_a_name_that_cannot_be_written_is_refused(name, message, tmp_path):
    with pytest.raises(InputError, match=message):
        save(recording(), tmp_path / name)
    assert not list(tmp_path.iterdir())


def test_wrong_arguments_are_refused(path):
    with pytest.raises(InputError, match="no options"):
        save(network(), path, dt=1)
    with pytest.raises(InputError, match="dt= is for another kind of file"):
        load(path, dt=1)
    with pytest.raises(InputError, match="file name"):
        load(None)


def test_a_file_from_a_newer_release_says_so(path):
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = 4
    with pytest.raises(InputError, match="newer snn_tsa"):
        load(path)


def test_missing_and_foreign_files_say_so(path):
    with pytest.raises(InputError, match="no such file"):
        load(path.with_name("other.h5"))
    with pytest.raises(InputError, match="Cannot read"):
        load(path.parent)
    h5py.File(path, "w").close()
    with pytest.raises(InputError, match="is not a netx file or one that snn_tsa saved"):
        load(path)
    path.write_text("time,sensor\n")
    with pytest.raises(InputError, match="is not a netx file or one that snn_tsa saved"):
        load(path)


def with_layer(**changes):
    layers = network().layers
    return replace(network(), layers=layers | {"net.lif": replace(layers["net.lif"], **changes)})


def with_operation(place, operation):
    first, *others = network().connections
    chain = (*first.operations[:place], operation, *first.operations[place + 1 :])
    return replace(network(), connections=(replace(first, operations=chain), *others))


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (replace(network(), dtype="float16"), "its dtype"),
        (replace(network(), input_shape=(2, 4, 4)), "connection to 'net.lif'"),
        (replace(network(), layers={"": Layer((2,))}), "connection to 'net.lif'"),
        (replace(network(), score_offset=ramp(3)), "its output"),
        (replace(network(), initial_state={"net.lif": State(*ramp(3, 1, 5))}), "initial state"),
        (replace(network(), connections=(Connection("", "", delay=-1),)), "connection to ''"),
        (with_layer(shape=(3,)), "layer 'net.lif'"),
        (with_layer(shape=(1,), neuron=None), "connection to 'net.lif'"),
        (with_layer(neuron=Neuron("Leaky", ramp(4), ramp(4), reset="zero")), "layer 'net.lif'"),
        (with_operation(0, ops.Conv(ramp(2, 1, 3, 3), (1, 1), (-1, 1), (1, 1))), "connection to 'net.lif'"),
        (with_operation(2, ops.MaxPool((2, 2), (0, 2), (0, 0), (1, 1))), "connection to 'net.lif'"),
        (with_operation(3, ops.Scale(ramp(3))), "connection to 'net.lif'"),
        (with_operation(4, ops.Reshape((3,))), "connection to 'net.lif'"),
        (with_operation(5, ops.Gather(np.arange(4))), "connection to 'net.lif'"),
        (with_operation(5, ops.Linear(ramp(4, 1))), "connection to 'net.lif'"),
        (replace(recording(), spikes={}), "spikes do not fit"),
        (replace(recording(), spikes={"net.lif": ramp(2, 2, 4)}), "spikes do not fit"),
        (replace(recording(), inputs=ramp(3, 2, 16)), "inputs do not fit"),
        (replace(recording(), network=with_layer(shape=(3,))), "layer 'net.lif'"),
    ],
)
def test_parts_that_do_not_fit_together_are_refused(value, message, tmp_path):
    save(value, tmp_path / "value.h5")
    with pytest.raises(InputError, match=message):
        load(tmp_path / "value.h5")


def test_a_cut_off_file_says_so(path):
    whole = path.read_bytes()
    for size in (0, 3, 8, 40, len(whole) // 2, len(whole) - 1):
        path.write_bytes(whole[:size])
        with pytest.raises(InputError, match="cut off"):
            load(path)


def test_a_garbled_file_is_refused_or_unharmed(path):
    whole, refused = path.read_bytes(), 0
    for place in np.random.default_rng(0).integers(8, len(whole), 150):
        garbled = bytearray(whole)
        garbled[place] ^= 0x55
        path.write_bytes(garbled)
        try:
            assert_same(load(path), explanation())
        except InputError as error:
            refused += "damaged" in str(error)
    assert refused > 75


def test_the_cell_limit_is_checked_before_reading(path):
    with h5py.File(path, "r+") as file:
        del file["values"]
        file.create_dataset("values", (10**6, 10**6), "f4", chunks=(100, 100))
    with pytest.raises(InputError, match="SNN_TSA_MAX_CELLS"):
        load(path)


def test_loading_needs_no_torch(path):
    code = "import sys; from snn_tsa import load; load(sys.argv[1]); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code, path]).returncode == 0


@pytest.mark.parametrize("own", [{"items": [1, 2]}, {"dataset": "values", "shape": [-1]}, {"fields": {"factor": 2}}])
def test_a_users_dict_that_looks_like_a_node_stays_a_dict(own, tmp_path):
    options = {"type": "Scaling", **own}
    save(replace(explanation(), options=options), tmp_path / "e.h5")
    assert load(tmp_path / "e.h5").options == options
