"""With labels every result tells the accuracy, and a summary can go by class and step together."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import snn_tsa
from tests.analysis.test_timing import integrator

NETWORK = integrator(np.eye(2), classes=("early", "late"))
CUES = np.arange(8) // 4
X = np.zeros((10, 8, 2))
X[1, :4, 0] = X[7, 4:, 1] = 1
LABELS = np.array([1, 0, 0, 0, 1, 1, 1, 1])


def test_each_result_gives_the_accuracy_only_with_labels(tmp_path):
    def results(labels):
        yield snn_tsa.explain(NETWORK, X, labels=labels)
        yield snn_tsa.timeline(NETWORK, X, labels=labels)
        yield snn_tsa.timing(NETWORK, X, labels)
        yield snn_tsa.compare(NETWORK, NETWORK, X, labels)
        yield snn_tsa.evaluate(NETWORK, X, labels=labels, methods="gradient", measures="compactness", batch_size=3)
        yield snn_tsa.explain_dataset(NETWORK, list(X.swapaxes(0, 1)), tmp_path / f"{labels is None}.h5", labels=labels)
        snn_tsa.counterfactual(NETWORK, X, labels=labels, batch_size=3).save(tmp_path / "changed.h5")
        yield snn_tsa.load(tmp_path / "changed.h5")

    for labelled, plain in zip(results(LABELS), results(None), strict=True):
        assert "accuracy 87.5% (7 of 8 right)" in repr(labelled) and "accuracy" not in repr(plain)


def test_several_labels_count_as_right_only_together():
    e = snn_tsa.explain(NETWORK, X[:, [0, 4]], labels=[[1, 0], [1, 1]])
    assert "accuracy 50.0% (1 of 2 right in every label)" in repr(e)


def test_a_cue_of_one_step_shows_in_the_summary_by_class_and_step():
    e = snn_tsa.explain(NETWORK, X, method="path-s", target=CUES, labels=LABELS)
    expected = np.zeros((2, 10))
    expected[0, 1] = expected[1, 7] = 1
    table = e.summary(["class", "step"])
    np.testing.assert_allclose(table, expected)
    assert list(table.index) == ["early", "late"] and (table.index.name, table.columns.name) == ("class", "step")
    assert e.summary(("step", "label")).loc["late", [1, 7]].tolist() == pytest.approx([0.2, 0.8])
    pd.testing.assert_frame_equal(e.summary(["class", "channel"]), e.summary("class"))
    np.testing.assert_allclose(e.plot(by=["class", "step"]).axes[0].images[0].get_array(), expected)
    plt.close("all")
    for by in (["class", "label"], ["step", "channel"], ["class", "time"], []):
        with pytest.raises(snn_tsa.InputError, match="by must be"):
            e.summary(by)


def test_a_data_set_of_several_lengths_has_the_same_summary_from_its_parts(tmp_path):
    samples = [X[: 10 if cue else 4, sample] for sample, cue in enumerate(CUES)]
    explained = snn_tsa.explain_dataset(NETWORK, samples, tmp_path / "set.h5", method="path-s", batch_size=4)
    np.testing.assert_allclose(explained.summary(["class", "step"]), explained[:].summary(["class", "step"]))
