"""The measures, by name. Each is a module with these parts:

- `objection(study)` says why the measure does not suit the input, or gives None.
- `observe(trial, values, explainer)` gives one record for each sample of a batch, from the maps `values`.
- `score(records, study)` makes a Score of all samples' records.
"""

from types import ModuleType

from snn_tsa.evaluation.measures import (
    compactness,
    completeness,
    continuity,
    correctness,
    flip_area,
    localization,
    randomization,
)

MEASURES: dict[str, ModuleType] = {
    "flip-area": flip_area,
    "correctness": correctness,
    "completeness": completeness,
    "continuity": continuity,
    "compactness": compactness,
    "localization": localization,
    "randomization": randomization,
}
