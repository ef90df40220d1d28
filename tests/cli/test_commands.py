import io
import json
import re
import subprocess
import sys
from dataclasses import replace
from math import prod

import h5py
import numpy as np
import pandas as pd
import pytest

import snn_tsa
from snn_tsa.cli import main
from snn_tsa.values.network import INPUT, Connection, Layer, Network, Neuron
from snn_tsa.values.network.operations import Linear, Reshape
from tests.zoo import made

NETWORK = Network(
    (3,),
    {"out": Layer((2,), Neuron("Leaky", np.array(0.8), np.array(1.0), reset="zero-old"))},
    (Connection(INPUT, "out", (Linear(np.array([[1.5, 0, 0.1], [0, 1.2, 0.1]])),)),),
    channels=("[red]", "=1+1", "Bias"),
    classes=("<script>", "$x"),
)
LOG = """start,end,sensor
2024-03-01 08:00:00,2024-03-01 08:00:01,[RED]
2024-03-01 08:00:03,2024-03-01 08:00:07,=1+1
"""
X = np.array([[1, 0, 1]] * 2 + [[0, 0, 1]] + [[0, 1, 1]] * 5)[:, None]
"""What LOG means to NETWORK."""

pytestmark = pytest.mark.filterwarnings("always:.*has no channel 'Bias':snn_tsa.errors.SnnTsaWarning")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    NETWORK.save("net.h5")
    (tmp_path / "log.csv").write_text(LOG)
    np.save("batch.npy", np.random.default_rng(0).random((8, 6, 3)) < 0.4)

    def command(line, status=0):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        output = capsys.readouterr()
        assert stop.value.code == status, output.err
        return json.loads(output.out) if "--json" in line else output

    return command


def test_a_log_is_matched_by_name_and_explained_as_in_python(run):
    output = run("explain net.h5 log.csv --method path-s --target <script> --against 1 --at -2 --out e.h5")
    expected = snn_tsa.explain(NETWORK, X, method="path-s", target=0, against=1, at=-2)
    np.testing.assert_array_equal(snn_tsa.load("e.h5").values, expected.values)
    assert "most for: [red]" in output.out and "'Bias', so that input spikes at every step" in output.err


def test_samples_of_different_lengths_are_each_explained_at_their_own_end(run):
    np.save("short.npy", X[:3, 0])
    samples = run("explain net.h5 log.csv short.npy --json --top 1 --method tsa-ns --option gamma=0.5")["samples"]
    assert [(s["at"], s["prediction"], s["scores"]) for s in samples] == [(7, "$x", [2, 5]), (2, "<script>", [2, 0])]
    assert samples[1]["top"][0]["value"] == pytest.approx(
        snn_tsa.explain(NETWORK, X[:3], method="tsa-ns", gamma=0.5).values.max()
    )


def test_json_lists_the_labels_that_are_on_and_a_regressions_change(run):
    first = run("explain net.h5 log.csv --task multilabel --json")["samples"][0]
    assert first["prediction"] == [
        name for name, p in zip(NETWORK.classes, first["probabilities"], strict=True) if p > 0.5
    ]
    assert run("explain net.h5 log.csv --task regression --json")["samples"][0]["prediction"] is None
    assert run("compare net.h5 net.h5 log.csv --task regression --json")["output_change"] == [[[0, 0]]] * 8


def test_a_recording_without_a_network_is_inspected_and_serves_as_input(run):
    replace(snn_tsa.record(NETWORK, X), network=None).save("bare.h5")
    assert run("inspect bare.h5 --json")["layers"] == {"out": {"shape": [2], "spikes": 7, "firing_rate": 7 / 16}}
    assert run("explain net.h5 bare.h5 --json")["samples"][0]["scores"] == [2, 5]
    assert "that a Network describes" in run("explain bare.h5", 2).err


def test_names_stay_text_in_what_is_written(run, tmp_path):
    for name in ("e.csv", "e.html", "e.svg"):
        run(f"explain net.h5 log.csv --method path-ns --out {name}")
    assert set(pd.read_csv("e.csv")["channel"]) == {"[red]", "'=1+1", "Bias"}
    assert (tmp_path / "e.html").read_text("utf-8").startswith("<!doctype html>")
    assert all(text in (tmp_path / "e.svg").read_text("utf-8") for text in ("$x", "08:00"))


def test_a_page_gives_each_window_its_own_clock_and_label(run, tmp_path):
    def samples_of(name):
        return json.loads(re.search(r'id="samples".*?>(.*?)</script>', (tmp_path / name).read_text("utf-8"))[1])

    np.save("labels.npy", [1, 0])
    for labels in ("$x,0", "labels.npy"):
        run(f"explain net.h5 log.csv --window 4 --labels {labels} --out e.html")
        assert [(str(pd.Timestamp(s["clock"]["start"], unit="s")), s["truth"]) for s in samples_of("e.html")] == [
            ("2024-03-01 08:00:00", "$x"),
            ("2024-03-01 08:00:04", "<script>"),
        ]
    snn_tsa.explain_dataset(NETWORK, [X[:, 0], X[:3, 0]], "all.h5")
    run("inspect all.h5 --out all.html")
    assert [sample["steps"] for sample in samples_of("all.html")] == [8, 3]
    assert "nap" in run("explain net.h5 log.csv --labels nap", 2).err
    assert "--labels" in run("explain net.h5 log.csv --labels absent.npy", 2).err


def test_windows_are_samples_and_a_recording_brings_its_own_input(run):
    facts = run("inspect net.h5 log.csv --window 4 --out run.h5 --json")
    np.testing.assert_array_equal(snn_tsa.load("run.h5").inputs, np.hstack([X[:4], X[4:]]))
    assert (facts["kind"], facts["samples"], facts["layers"]["out"]["spikes"]) == ("Recording", 2, 7)
    assert run("explain run.h5 --json") == run("explain net.h5 run.h5 --json")


def test_the_windows_of_a_batch_follow_each_other_sample_by_sample(run):
    run("inspect net.h5 batch.npy --window 4 --out run.h5")
    x, windows = np.load("batch.npy"), snn_tsa.load("run.h5").inputs
    np.testing.assert_array_equal(windows[:, 0::2], x[:4])
    np.testing.assert_array_equal(windows[:, 1::2], x[4:])


def test_lrp_takes_its_gamma(run):
    first = Connection(INPUT, "hidden", (Linear(np.array([[1.5, -0.4, 0.3], [-0.3, 1.2, 0.4]])),))
    second = Connection("hidden", "out", (Linear(np.array([[1.2, -0.3], [-0.2, 1.2]])),))
    network = Network((3,), dict.fromkeys(("hidden", "out"), NETWORK.layers["out"]), (first, second))
    network.save("signed.h5")
    x, maps = np.load("batch.npy"), []
    for gamma in (0, 2):
        run(f"explain signed.h5 batch.npy --method lrp --option gamma={gamma} --out e.h5")
        maps.append(snn_tsa.load("e.h5").values)
        np.testing.assert_array_equal(maps[-1], snn_tsa.explain(network, x, method="lrp", gamma=gamma).values)
    assert not np.allclose(*maps)


def test_a_network_without_names_takes_a_table_in_its_order_and_asks_for_that_of_a_log(run, tmp_path):
    replace(NETWORK, channels=None).save("bare.h5")
    table = pd.DataFrame(X[:, 0], columns=list("cab"))
    table.to_csv("table.csv", index=False)
    table[list("abc")].to_csv("sorted.csv", index=False)
    for line in ("table.csv", "table.csv sorted.csv", "sorted.csv --channels c,a,b"):
        assert run(f"explain bare.h5 {line} --json")["samples"][-1]["scores"] == [2, 5]
    assert "--channels '=1+1,[RED]'" in run("explain bare.h5 log.csv", status=2).err


def test_arrays_and_recordings_are_matched_to_the_networks_names(run):
    np.save("turned.npy", X[:, 0, ::-1])
    snn_tsa.record(replace(NETWORK, channels=NETWORK.channels[::-1]), X[..., ::-1]).save("turned.h5")
    for line in ("turned.npy --channels Bias,=1+1,[red]", "turned.h5"):
        report = run(f"explain net.h5 {line} --json")
        assert (report["channels"], report["samples"][0]["scores"]) == (list(NETWORK.channels), [2, 5])


def test_a_recording_of_other_channels_is_refused(run):
    snn_tsa.record(replace(NETWORK, channels=("other", *NETWORK.channels[1:])), X).save("other.h5")
    assert "recorded with other channels" in run("explain net.h5 other.h5", 2).err


def test_an_array_wider_than_its_listed_channels_is_refused(run):
    np.save("wide.npy", np.ones((4, 5)))
    assert "Expected 3 channels" in run("explain net.h5 wide.npy --channels Bias,=1+1,[red]", 2).err


def test_an_option_may_be_typed_as_the_message_spells_it(run, tmp_path):
    (tmp_path / "rooms.csv").write_text("time,sensor,Raum\n0,a,hall\n1,a,bath\n")
    advice = """columns={"channel": ['sensor', 'Raum']}"""
    assert advice in run("inspect rooms.csv --read kind=spikes", 2).err
    assert run(f"inspect rooms.csv --read {advice.replace(' ', '')} --json")["channels"] == ["a bath", "a hall"]


def test_events_are_binned_in_the_networks_steps(run, tmp_path):
    (tmp_path / "spikes.csv").write_text("time (ms),neuron\n0,1\n4,1\n")
    assert "step=" in run("inspect net.h5 spikes.csv", status=2).err
    replace(NETWORK, step=0.002).save("timed.h5")
    assert run("inspect timed.h5 spikes.csv --json")["steps"] == 3
    assert run("inspect timed.h5 spikes.csv --step 0.001 --json")["steps"] == 5


def test_a_graphs_step_and_reset_are_asked_for_and_kept(run):
    nir = pytest.importorskip("nir")
    nir.write("g.nir", nir.NIRGraph.from_list(nir.LIF(*np.array([[0.01], [30], [0], [1.0]]).repeat(3, 1))))
    assert re.search("dt=.*name=value is --name value", run("inspect g.nir", status=2).err)
    assert "see --reset" in run("explain g.nir batch.npy --dt 0.001").err
    run("inspect g.nir --dt 0.001 --reset subtract --reset-delay --out g.h5")
    assert "steps of 0.001 s, reset 'subtract', delayed by a step" in run("inspect g.h5").out


def test_a_run_is_not_described_with_steps_that_only_fill_it_up(run):
    np.save("short.npy", X[:4, 0])
    assert "differ in length" in run("inspect net.h5 batch.npy short.npy", status=2).err
    assert run("inspect net.h5 batch.npy short.npy --end 4 --json")["steps"] == 4


@pytest.mark.parametrize(("name", "library"), [("sonata.h5", "libsonata"), ("units.nwb", "pynwb")])
def test_another_programs_hdf5_is_named(run, name, library):
    with h5py.File(name, "w") as file:
        file.attrs.update({"nwb_version": "2.8"} if name == "units.nwb" else {})
        file.create_group("units" if name == "units.nwb" else "spikes/cortex")
    assert library in run(f"explain net.h5 {name}", status=2).err


def test_numbered_channels_keep_their_places(run, tmp_path):
    replace(NETWORK, channels=None).save("bare.h5")
    (tmp_path / "spikes.csv").write_text("time,neuron\n0,1\n2,1\n")
    assert run("explain bare.h5 spikes.csv --json")["samples"][0]["scores"] == [0, 2]


def test_a_nir_graph_serves_as_the_network(run):
    pytest.importorskip("nir")
    NETWORK.save("net.nir")
    assert run("explain net.nir log.csv --json")["samples"][0]["scores"] == [2, 5]
    assert "beta=0.6" in run("inspect net.nir --dt 2e-4").out


def test_inspect_describes_each_kind_of_file(run):
    assert "channels: ('[red]', '=1+1', 'Bias')" in run("inspect net.h5").out
    facts = run("inspect log.csv --step 2 --start 2024-03-01T08:00:02 --json")
    assert (facts["shape"], facts["start"], facts["totals"]["=1+1"]) == ([3, 2], "2024-03-01T08:00:02", 3)
    run("explain net.h5 log.csv --out e.h5")
    assert run("inspect e.h5 --json")["samples"][0]["prediction"] == "$x"


def test_evaluate_reports_as_in_python(run):
    found = run("evaluate net.h5 batch.npy --methods path-s,sam --measures flip-area --seed 3 --json --out r.csv")
    expected = snn_tsa.evaluate(NETWORK, np.load("batch.npy"), methods=["path-s", "sam"], measures="flip-area", seed=3)
    assert found == json.loads(expected.to_json())
    assert set(pd.read_csv("r.csv")["method"]) == {"random", "path-s", "sam"}


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("explain net.h5", "an input file must follow"),
        ("explain none.h5 log.csv", "none.h5"),
        ("explain net.h5 none.csv", "none.csv"),
        ("explain log.csv net.h5", "not a netx file or one that snn_tsa saved"),
        ("explain net.h5 net.h5", "must hold a Recording"),
        ("explain net.h5 log.csv --method best", "method must be one of"),
        ("explain net.h5 log.csv --target cat", "'$x'"),
        ("explain net.h5 log.csv --at 8", "between -8 and 7"),
        ("explain net.h5 log.csv --out e.doc", "ending of --out must be"),
        ("explain net.h5 log.csv --out none/e.png", "does not exist"),
        ("explain net.h5 log.csv --option seed=1", "own options"),
        ("explain net.h5 log.csv --read colour=red", "A name in --read must be one of"),
        ("explain net.h5 log.csv --read dayfirst", "NAME=VALUE"),
        ("explain net.h5 wide.npy", "takes (3,) at each step"),
        ("explain net.h5 log.csv --static 4", "in a .npy or .npz file"),
        ("explain net.h5 batch.npy --static 4", "with --static the batch"),
        ("explain net.h5 batch.npy --static 4 --window 2", "has no time"),
        ("explain net.h5 batch.npy --static 4 --end 2", "has no time"),
        ("inspect batch.npy --static 4", "Not all of these options"),
        ("evaluate net.h5 log.csv --window 9", "fewer than"),
        ("evaluate net.h5 log.csv --measures beauty", "measures must be"),
        ("inspect dates.csv", "dayfirst=False. Here name=value is --name value, or --read name=value"),
        ("inspect net.h5 --step 2", "Not all of these options"),
        ("inspect log.csv --out a.png", "give a network"),
    ],
)
def test_a_mistake_gives_one_line_and_status_2(run, tmp_path, line, words):
    np.save("wide.npy", np.ones((4, 5)))
    (tmp_path / "dates.csv").write_text(LOG.replace("2024-03-01", "01/03/2024"))
    output = run(line, status=2)
    (error,) = [line for line in output.err.splitlines() if "has no channel 'Bias'" not in line]
    assert not output.out and words in error


def test_help_shows_examples_and_needs_no_torch(run):
    for command in ("inspect", "explain", "evaluate"):
        assert f"Examples: snn-tsa {command}" in " ".join(run(f"{command} --help").out.split())
    code = "import sys, snn_tsa.cli; sys.exit('torch' in sys.modules or 'pandas' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_sensors_events_are_never_silently_fitted_to_another_shape(run, tmp_path):
    for name, shape in {"large": (2, 40, 40), "plain": (34, 34)}.items():
        steps = Reshape((prod(shape),)), Linear(np.ones((2, prod(shape))))
        Network(shape, NETWORK.layers, (Connection(INPUT, "out", steps),), step=1e-3).save(f"{name}.h5")
    (tmp_path / "7.bin").write_bytes(bytes([3, 7, 0x80, 1, 2]))
    np.save("events.npy", np.array([(0, 3, 7, 1)], [(name, int) for name in "txyp"]))

    assert "gives (2, 34, 34)" in run("inspect large.h5 7.bin", status=2).err
    assert "both polarities" in run("inspect plain.h5 7.bin", status=2).err
    assert run("inspect plain.h5 7.bin --read shape=[34,34]").err == ""
    assert run("inspect large.h5 events.npy --out run.h5").err == ""
    assert np.argwhere(snn_tsa.load("run.h5").inputs).tolist() == [[0, 0, 1, 7, 3]]


def test_a_name_cannot_send_codes_to_the_terminal(run, tmp_path):
    (tmp_path / "doors.csv").write_text("time,sensor\n0,\x1b[2JDoor\n")
    assert "\x1b" not in run("inspect doors.csv").out


def test_a_name_that_the_terminal_cannot_show_is_escaped(run, tmp_path, monkeypatch):
    (tmp_path / "doors.csv").write_text("time,sensor\n0,Tür\n", "utf-8")
    monkeypatch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    run("inspect doors.csv")
    assert rb"'T\xfcr': 1" in terminal.buffer.getvalue()


@pytest.mark.parametrize(
    "line",
    [
        "explain net.h5 log.csv --out net.h5",
        "explain net.h5 batch.npy log.csv --out ./log.csv",
        "evaluate net.h5 log.csv --out soft.csv",
        "evaluate net.h5 soft.csv --out log.csv",
        "inspect net.h5 --out net.h5",
        "lava run net.h5 log.csv --out net.h5",
        "lava compare net.h5 log.csv --out hard.png",
    ],
)
def test_an_input_is_never_overwritten(run, tmp_path, line):
    (tmp_path / "soft.csv").symlink_to("log.csv")
    (tmp_path / "hard.png").hardlink_to("net.h5")
    before = {file: file.read_bytes() for file in tmp_path.iterdir()}
    assert "would overwrite the input" in run(line, status=2).err
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


def test_a_static_batch_is_shown_for_the_given_steps(run):
    x = np.random.default_rng(0).normal(1, size=(6, 3)).astype("float32")
    np.save("a.npy", x[:5])
    np.save("b.npy", x[5:])
    run("explain net.h5 a.npy b.npy --static 7 --method path-s --at -2 --out e.h5")
    e, expected = snn_tsa.load("e.h5"), snn_tsa.explain(NETWORK, x, time_axis=None, steps=7, method="path-s", at=-2)
    assert e.time_axis is None and e.values.any()
    np.testing.assert_array_equal(e.values, expected.values)

    facts = run("inspect net.h5 a.npy --static 7 --json")
    assert (facts["steps"], facts["samples"]) == (7, 5)
    report = snn_tsa.evaluate(NETWORK, x[:5], time_axis=None, steps=7, methods="sam", measures="flip-area")
    found = run("evaluate net.h5 a.npy --static 7 --methods sam --measures flip-area --json")
    assert found == json.loads(report.to_json())


def test_the_version_needs_no_torch():
    command = [sys.executable, "-X", "importtime", "-m", "snn_tsa.cli", "--version"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert done.stdout == f"snn-tsa {snn_tsa.__version__}\n"
    assert "torch" not in done.stderr.split() and "typer" in done.stderr.split()


def test_an_array_is_read_in_the_layout_of_the_networks_model(tmp_path):
    for name in ("batch first", "static, own loop"):
        model, x, _ = made(name)
        snn_tsa.trace(model, x).save(tmp_path / "net.h5")
        np.save(tmp_path / "x.npy", x.numpy())
        command = ["explain", str(tmp_path / "net.h5"), str(tmp_path / "x.npy"), "--out", str(tmp_path / "e.h5")]
        static = name.startswith("static")
        for more, status in (([], 2 * static), (["--static", "12"] * static, 0)):
            with pytest.raises(SystemExit) as ended:
                main(command + more)
            assert ended.value.code == status
        np.testing.assert_array_equal(snn_tsa.load(tmp_path / "e.h5").scores, snn_tsa.explain(model, x).scores)
