"""The figures that Nguyen et al. print in their Tables III and IV."""

ACCURACY = {
    ("synthetic", "1L"): {"test": 98.3, "train": 98.3},
    ("synthetic", "2L"): {"test": 95.6, "train": 95.5},
    ("synthetic", "3L"): {"test": 93.3, "train": 93.2},
    ("synthetic", "majority"): {"test": 25.0, "train": 25.0},
    ("adl", "1L"): {"test": 51.6, "train": 50.6, "validation": 53.6},
    ("adl", "2L"): {"test": 51.7, "train": 51.5, "validation": 54.9},
    ("adl", "3L"): {"test": 50.0, "train": 49.0, "validation": 52.0},
    ("adl", "majority"): {"test": 9.1, "train": 9.1, "validation": 9.1},
}
"""Table III: balanced accuracy in percent."""

METHODS = ("tsa-s", "tsa-ns", "sam")

QUALITY = {
    ("synthetic", "correctness"): ((0.404, 0.115, 0.628), (0.809, 0.426, 0.762), (0.813, 0.520, 0.822)),
    ("synthetic", "completeness"): ((0.726, 1.000, 0.737), (0.692, 1.000, 0.724), (0.600, 0.989, 0.680)),
    ("synthetic", "continuity"): ((0.282, 0.334, 0.679), (0.021, 0.023, 0.863), (0.001, 0.002, 0.676)),
    ("synthetic", "compactness"): ((0.344, 0.411, 1.143), (0.007, 0.011, 0.760), (0.000, 0.001, 0.321)),
    ("adl", "correctness"): ((0.086, 0.006, 0.329), (0.633, 0.170, 0.655), (0.505, 0.154, 0.377)),
    ("adl", "completeness"): ((0.996, 1.000, 0.624), (0.658, 0.957, 0.649), (0.631, 0.991, 0.553)),
    ("adl", "continuity"): ((0.652, 0.474, 2.715), (0.011, 0.009, 4.338), (0.002, 0.002, 53.287)),
    ("adl", "compactness"): ((0.730, 1.651, 9.634), (0.002, 0.003, 2.183), (0.001, 0.001, 49.197)),
}
"""Table IV: for 1L, 2L and 3L, a value for each of `METHODS`."""


def printed_quality(dataset: str, layers: int, method: str, measure: str) -> float | None:
    if method not in METHODS or (dataset, measure) not in QUALITY:
        return None
    return QUALITY[dataset, measure][layers - 1][METHODS.index(method)]
