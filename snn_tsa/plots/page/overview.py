"""What the page needs for its overview, and to filter and sort the samples."""

from typing import Any

import numpy as np

from snn_tsa.plots import outcomes, style
from snn_tsa.plots.page.samples import packed
from snn_tsa.plots.sets import SampleSet, group_means
from snn_tsa.values.explanation import class_name, objective_of

MOST_DOTS, MOST_GROUPS = 5000, 60


class Overview:
    """The counts and means are those of all samples, also where the page holds only some."""

    def __init__(self, samples: SampleSet) -> None:
        e = self._e = samples.outline
        self._steps, self._means = int(samples.lengths.max()), group_means(samples, MOST_GROUPS)
        self._tally, self._kinds = outcomes.tally(e), outcomes.kinds(e)
        output = None if objective_of(e).decides else e.scores[:, 0]
        measures = {"lead": outcomes.leads(e), "error": outcomes.errors(e), "output": output}
        self._measures = {name: np.nan_to_num(values) for name, values in measures.items() if values is not None}

    def row(self, place: int) -> dict[str, Any]:
        """What one sample is filtered and sorted by."""
        return {
            "kinds": [kind for kind, mask in self._kinds.items() if mask[place]],
            "cells": [] if self._tally is None else self._tally.cells[place].tolist(),
            "groups": [number for number, group in enumerate(self._means.groups) if group.members[place]],
            **{name: float(values[place]) for name, values in self._measures.items()},
        }

    def data(self) -> dict[str, Any] | None:
        """A single sample has no overview."""
        if len(self._e) == 1:
            return None
        lead = self._measures.get("lead")
        return {
            "verdict": outcomes.result_text(self._e),
            "kinds": {kind: int(mask.sum()) for kind, mask in self._kinds.items()},
            "unsure": None if lead is None else {"share": outcomes.UNSURE, "median": float(np.median(lead))},
            "tally": self._table(),
            "dots": None if self._tally else self._dots(),
            "means": self._mean_maps(),
        }

    def _table(self) -> dict[str, Any] | None:
        if (tally := self._tally) is None:
            return None
        return {
            "title": tally.title,
            "rowTitle": tally.row_title,
            "columnTitle": tally.column_title,
            "rows": tally.rows,
            "columns": tally.columns,
            "shortRows": style.short_names(tally.rows, 18),
            "shortColumns": style.short_names(tally.columns, 18),
            "counts": tally.counts.ravel().tolist(),
            "mistaken": tally.mistaken.ravel().tolist(),
        }

    def _dots(self) -> dict[str, Any]:
        """A regression's outputs, against their true values if these are known."""
        e, outputs = self._e, range(min(self._e.scores.shape[1], 10))
        some = slice(None, None, -(-len(e) * len(outputs) // MOST_DOTS))
        across = np.broadcast_to(e.samples[:, None], e.scores.shape) if e.labels is None else e.labels
        x, y = (np.nan_to_num(array.reshape(e.scores.shape)[some].T) for array in (across, e.scores))
        return {
            "labelled": e.labels is not None,
            "numbers": e.samples[some].tolist(),
            "series": [
                {"name": class_name(e, n), "colour": style.line_colour(n), "x": x[n].tolist(), "y": y[n].tolist()}
                for n in outputs
            ],
        }

    def _mean_maps(self) -> dict[str, Any]:
        means = self._means
        return {
            "title": means.title,
            "steps": self._steps,
            "block": means.block,
            "shape": means.maps.shape[1:],
            "groups": [
                {
                    "question": each.question,
                    "who": each.who,
                    "mistaken": each.mistaken,
                    "count": int(each.members.sum()),
                }
                for each in means.groups
            ],
            "values": packed(means.maps),
        }
