"""The stretches of the test splits on which the paper measures its explanations."""

from dataclasses import dataclass
from os import PathLike

import numpy as np

from snn_tsa.data import Task, adl, synthetic
from snn_tsa.errors import InputError

LENGTH = 1000

STEPS = {
    "synthetic": (
        8170, 8974, 9038, 10852, 14611, 14756, 17262, 21861, 24356, 28958, 29483, 30458, 34126, 34239, 34506, 35615,
        36620, 39250, 39786, 41832, 42844, 45574, 46735, 49698, 50253, 57401, 62259, 63182, 64330, 64337, 65216,
        65880, 66777, 71188, 71672, 73706, 73723, 77561, 77802, 80080, 91809, 92160, 95309, 96974, 98267, 108379,
        112342, 116224, 118548, 120272, 120444, 128668, 130718, 131165, 134800, 136625, 141417, 147097, 147796,
        155668, 156240, 159852, 161940, 163799, 167690, 172266, 176493, 180012, 182481, 184361, 185050, 186065,
        186773, 190557, 195061, 201597, 201899, 203815, 204178, 212121, 214001, 214668, 217903, 221445, 226104,
        234206, 236501, 245991, 252277, 253173, 253649, 254369, 254799, 257463, 257844, 257859, 260994, 263596,
        266905, 268921,
    ),
    "A": (
        80763, 119459, 189037, 5124, 5017, 5201, 189090, 141434, 81037, 26442, 26441, 5574, 99216, 134479, 106996,
        19329, 135842, 135873, 188362, 48889, 24521, 176950, 92142, 92741, 119605, 188980, 4908, 80203, 21054,
        175623, 21120, 80533, 175674, 175755, 80627, 175797, 189195, 9, 189157, 43569, 140285, 194635, 24465, 20844,
        210597, 141637, 141636, 49168, 173860, 163388, 172058, 80063, 175548, 175511, 81393, 175923, 81376, 176007,
        176529, 176433, 81630, 81646, 176819, 177053, 81867, 177081, 82150, 177173, 82168, 82200, 177487, 82204,
        184988, 184984, 184965, 187444, 185492, 187061, 188049, 188032, 187547,
    ),
    "B": (
        165609, 165658, 17, 166154, 197, 165750, 166352, 82162, 82157, 233213, 233193, 265853, 63978, 2532, 58231,
        9855, 325767, 65353, 15856, 166609, 108653, 51840, 140299, 51751, 91819, 140515, 51973, 16108, 189971,
        145928, 145405, 147515, 52552, 189696, 145583, 189970, 108667, 281464, 190119, 134501, 114557, 121298,
        19676, 309016, 223848, 312967, 224405, 312991, 141999, 143288, 142690, 51329, 313433, 145307, 344557,
        140545, 230854, 102090, 156702, 156519, 265192, 280870, 148991, 149162, 146078, 103705, 170776, 86832,
        174838, 93747, 182542, 81930, 9950, 9911, 9926, 97406, 97651, 100889, 10122, 10139, 101149, 145620, 145665,
        227243, 145688, 145778, 145777, 145831, 227639, 227638, 238075, 238042, 238078, 157595, 157551, 157286,
        157761, 157839, 157843,
    ),
}  # fmt: skip
"""Where each window ends in its test split. Nguyen et al. drew these: github.com/ElisaNguyen/tsa-explanations."""


@dataclass(frozen=True, eq=False)
class Windows:
    """`inputs` is uint8 [1000, batch, channels]. Each window starts at step 0 and is explained at its step in `at`.

    `sources` is "synthetic" or the house, and `ends` the step in `STEPS`, which follows the window's last. `labels` is
    the true class at that step, as the authors take it.
    """

    inputs: np.ndarray
    at: np.ndarray
    labels: np.ndarray
    sources: np.ndarray
    ends: np.ndarray

    def __getitem__(self, samples: slice | np.ndarray) -> "Windows":
        rest = (self.at, self.labels, self.sources, self.ends)
        return Windows(self.inputs[:, samples], *(values[samples] for values in rest))


def tasks(dataset: str, folder: str | PathLike[str] | None = None) -> dict[str, Task]:
    """The synthetic task, or both ADL houses. Their files are in `folder` or its `uci-adl/`, or are downloaded."""
    if dataset == "synthetic":
        return {"synthetic": synthetic()}
    if dataset != "adl":
        raise InputError(f"dataset must be 'adl' or 'synthetic', not {dataset!r}.")
    return {house: adl(house, folder) for house in "AB"}


def windows(dataset: str, folder: str | PathLike[str] | None = None, *, short: bool = False) -> Windows:
    """The paper's 100 synthetic windows, or its 177 ADL windows of full length.

    With `short`, also the three ADL windows that the start of a test split cuts short, with silence after `at`.
    """
    found = windows_in(tasks(dataset, folder))
    return found if short else found[found.at == LENGTH - 1]


def windows_in(tasks: dict[str, Task]) -> Windows:
    inputs, rows = [], []
    for source, task in tasks.items():
        spikes, labels = task.spikes[task.test], task.labels[task.test]
        for end in STEPS[source]:
            window = spikes[max(0, end - LENGTH) : end]
            inputs.append(np.pad(window, ((0, LENGTH - len(window)), (0, 0))))
            rows.append((len(window) - 1, labels[end], source, end))
    return Windows(np.stack(inputs, 1), *map(np.array, zip(*rows, strict=True)))
