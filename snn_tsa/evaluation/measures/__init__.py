"""The measures, by name. Each is a module with these parts:

- `objection(settings)` says why the measure does not suit the input, or gives None.
- `observe(batch, values, explainer)` gives one record for each sample of a batch, from the maps `values`.
- `score(records, settings)` makes a Score of all samples' records.
- `HIGHER_IS_BETTER` is True, or is left out.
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
