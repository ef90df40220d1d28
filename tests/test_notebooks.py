"""Each notebook runs from top to bottom, and its results still bear out its text."""

import os
import re
from pathlib import Path

import nbformat
import pytest
from jupyter_client import AsyncKernelManager
from jupyter_client.kernelspec import KernelSpecManager
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[1] / "notebooks"


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a notebook in this interpreter, and then `claims` as one more cell."""
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def execute(name, claims):
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", 4)
        notebook.cells.append(nbformat.v4.new_code_cell(claims))
        # With no folder of kernels to search, the only one is ipykernel's own, on sys.executable.
        kernel = AsyncKernelManager(kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
        NotebookClient(notebook, km=kernel, timeout=300).execute(cwd=str(tmp_path), cleanup_kc=True)

    return execute


def test_the_maps_of_a_trained_model_find_the_tone(run):
    run(
        "1-explain-your-model",
        """
        assert accuracy > 0.9
        assert (path.prediction == e.prediction).all()
        assert abs(path.values.sum((0, 2)) + path.bias_share - path.margin).max() < 1e-3
        tsa, exact, baseline = (report[name]["localization"].value for name in ("tsa-s", "path-s", "every_spike"))
        assert exact > tsa > baseline + 0.15
        assert 0.4 < baseline < 0.6
        """,
    )


def test_the_cooktop_made_the_house_say_lunch(run, data_dir, monkeypatch):
    monkeypatch.setenv("SNN_TSA_DATA", str(data_dir))
    run(
        "2-why-lunch",
        """
        assert task.validation.start + 240 < step < task.validation.stop
        assert (activity[step], task.classes[e.prediction[0]]) == ("Breakfast", "Lunch")
        assert abs(e.values[-60:]).sum() > 0.9 * abs(e.values).sum()
        assert e.top(1).channel.item() == "Cooktop"

        assert (shares.idxmax(), shares.idxmin()) == ("Cooktop", "Toaster") and shares["Microwave"] < 0
        assert abs(shares.sum() - path.margin[0]) < 1e-3
        assert abs(path.values[-30:]).sum() > 0.5 * abs(path.values).sum()

        assert task.classes[change.new_prediction[0]] == "Breakfast"
        assert [task.channels[c] for c in (change.inputs != x).nonzero()[2]] == ["Cooktop"] * 4
        assert seconds.Cooktop["Lunch"] > 0.95 * seconds.Cooktop.sum() and seconds.Toaster["Lunch"] == 0

        vector = vectors.to_frame().iloc[0]
        assert vectors.prediction[0] == "Lunch" and vectors.agreement > 0.9
        assert vector["Toaster"] > 0 > max(vector["Cooktop"], vector["Microwave"])
        assert leads["Cooktop"] < 0 < leads["Microwave"] < path.margin[0] < leads["Toaster"]

        area = {name: report[name]["flip-area"].value for name in [*methods, "random"]}
        assert abs(area["tsa-ns"] - area["random"]) < 0.05
        assert area["auto"] + 0.1 < area["path-s"] < area["tsa-ns"]
        """,
    )


def test_the_planted_shortcut_is_found_and_accuracy_recovers(run):
    run(
        "3-find-a-shortcut",
        """
        assert before[0] > 0.95 and before[1] < 0.8
        assert suspect == (0, 7) and share > 0.5
        assert only_blanked < 0.8 and min(after) > 0.9
        means = e_repaired.summary("class").to_numpy()
        assert (means[shapes.flatten(1) & ~shapes.flip(0).flatten(1)] > 0).all()
        """,
    )


def test_lava_keeps_the_decisions_and_their_reasons(run):
    pytest.importorskip("norse.torch")
    run(
        "4-from-snntorch-to-lava",
        """
        assert accuracy > 0.9
        assert all((floating.spikes[name] == spikes).all() for name, spikes in original.spikes.items())
        assert 0.9 < min(comparison.spike_f1.values()) < 1
        assert comparison.decision_agreement == 1 and comparison.explanation_similarity > 0.99
        assert not comparison.approximations
        assert norse_accuracy > 0.9 and differing == 0 and norse_comparison.decision_agreement == 1
        f1 = compact.causes["spike_f1"]
        assert compact.decision_agreement == 1 and f1.drop("all").idxmin() == "weights"
        assert f1["all"] < comparison.causes.loc["all", "spike_f1"]
        for e in explanations:
            assert e.classes[e.prediction[0]] == "rising"
            assert e.values[:, 0, :6].sum() > 0 > e.values[:, 0, 10:].sum()
            first, last = (abs(e.values[part]).sum() / e.inputs[part].sum() for part in (slice(3), slice(-3, None)))
            assert first > 1.5 * last and e.values[:, 0].sum() > 0
        """,
    )


def test_a_few_neurons_make_fives_of_sixes(run, data_dir, monkeypatch):
    monkeypatch.setenv("SNN_TSA_DATA", str(data_dir))
    run(
        "5-diagnose-mistakes",
        """
        mistakes = pd.Series(list(zip(labels, explained.prediction)))[labels != explained.prediction]
        assert set(mistakes.value_counts().index[:3]) == {(8, 3), (6, 5), (9, 7)}
        assert np.median(timeline.settled) < 25 and not timeline.scores[:10].any()
        assert driver.values.sum((0, 1, 2, 4)).argmax() > 22
        relevant, active, chance = (line.get_ydata()[2] for line in figure.axes[0].lines)
        assert relevant < 0.3 < active < 0.8 < chance
        assert table.to_numpy().tolist()[:2] == [[23, 47, 74], [5, 62, 73]]
        assert table["6 read as 6"]["5 most active"] < 47
        """,
    )


def test_a_silent_network_learns_with_the_advice(run):
    run(
        "6-why-it-does-not-learn",
        """
        (kind, layer, _, advice), = before.findings.to_numpy()
        assert (kind, layer, before.accuracy) == ("silent", "lif1", 0.25)
        assert advice.count("Multiply") == 2 and "'fc1.weight' by 8" in advice and "'fc3.weight' by 16" in advice
        assert after.findings.empty and after.accuracy > 0.85
        assert scaled.findings["kind"][0] == "input-scale"
        """,
    )


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_small_with_its_pictures_and_no_local_path(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    outputs = [output for cell in cells for output in cell.outputs]
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert path.stat().st_size < 400_000
    for output in outputs:
        assert output.output_type != "error"
        text = output.get("text") or output.data["text/plain"]
        assert not re.search(r"(^|\s)(/[\w.-]+){2,}|\w:\\", text)


def test_the_cat_is_found_by_its_eyes(run, monkeypatch):
    hub = pytest.importorskip("huggingface_hub")
    if not isinstance(hub.try_to_load_from_cache("timm/resnet18.a1_in1k", "model.safetensors"), str):
        pytest.skip("The weights of ResNet-18 have not been downloaded.")
    for name in ("safetensors", "skimage", "spikingjelly"):
        pytest.importorskip(name)
    monkeypatch.setenv("PYTHONPATH", str(NOTEBOOKS.parent / "benchmarks"), prepend=os.pathsep)
    run(
        "7-why-a-cat",
        """
        assert e.method == "lrp" and e.classes[e.prediction[0]] == "Egyptian cat"
        pixels = e.values.sum((0, 1, 2))
        assert pixels[45:80, 30:70].mean() > 3 * pixels.mean() > 0  # This is the left eye.
        halves = each.values.clip(0).reshape(48, 2, -1, 2, 160).sum((0, 2, 4))
        assert halves[0, 0] > 2 * halves[0, 1] and halves[1, 1] > 2 * halves[1, 0]
        assert margins["most relevant"] < margins["none"] - 2 < margins["least important"]
        """,
    )
