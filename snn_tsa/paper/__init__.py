"""The six networks of Nguyen et al., "Feature Attribution Explanations for Spiking Neural Networks"."""

from pathlib import Path

import torch
from torch import nn

from snn_tsa.data.tasks import ADL_CHANNELS, ADL_CLASSES, SYNTHETIC_CHANNELS, SYNTHETIC_CLASSES, fetch
from snn_tsa.errors import InputError
from snn_tsa.files import FileName
from snn_tsa.training.models import PAPER_ARCHITECTURES, PaperNetwork

__all__ = ["published_model"]

WEIGHTS_URL = (
    "https://raw.githubusercontent.com/ElisaNguyen/tsa-explanations/2c0ff430336387154dfbdc771d69523e12f65df6/models/"
)
NAMES = {"adl": (ADL_CHANNELS, ADL_CLASSES), "synthetic": (SYNTHETIC_CHANNELS, SYNTHETIC_CLASSES)}
PUBLISHED = {  # The file and its SHA-256, by task and number of layers.
    ("adl", 1): ("adl/weights_1L_epoch4.pt", "a6e47569024e0221e1a69552eaa4f9612c567311cf1d7655c58240b6d92bf041"),
    ("adl", 2): ("adl/weights_2L_epoch63.pt", "b90821c6fef995499d609413b8d75aa7bfed55a3a28cf35d911f84a4775c7696"),
    ("adl", 3): ("adl/weights_3L_epoch48.pt", "99e3d48e063436f2ffbf59c9c14164c15ace2512b98d8bcaca273f95f5abf62d"),
    ("synthetic", 1): ("synthetic/weights_1L.pt", "70cc9505fa16300fde6581ab1eb91df3399a04ee9235125f1dfa23da351dd1d2"),
    ("synthetic", 2): ("synthetic/weights_2L.pt", "8adae045cbdd5728120e256e89aeb69106a808db405b37a70ec23c2c315046ac"),
    ("synthetic", 3): ("synthetic/weights_3L.pt", "8cca43d7b7ad5cbe00a857a1ec478632f5f83c588711e1bf98c8615532283d09"),
}


def published_model(folder: FileName | None, dataset: str, layers: int) -> nn.Module:
    """One of the paper's trained networks, as a snnTorch model that takes [time, batch, inputs].

    Args:
        folder: The folder that holds `adl/` and `synthetic/`, as `models/` does in the authors' repository. With
            None, the weights are downloaded into a cache.
        dataset: "adl" or "synthetic".
        layers: 1, 2 or 3. One layer means no hidden layer.
    """
    if (dataset, layers) not in list(PUBLISHED):
        raise InputError(f"dataset must be 'adl' or 'synthetic' and layers 1, 2 or 3, not {dataset!r} and {layers!r}.")
    sizes, beta = PAPER_ARCHITECTURES[dataset, layers]
    file, sha256 = PUBLISHED[dataset, layers]
    if folder is None:
        path = fetch(WEIGHTS_URL + file, sha256)
    else:
        places = [Path(folder, inner, file).expanduser() for inner in ("", "models", "tsa-paper")]
        path = next(filter(Path.is_file, places), places[0])
    with torch.random.fork_rng([]):
        model = PaperNetwork(sizes, beta)
    try:
        weights = torch.load(path, map_location="cpu", weights_only=True)
        model.load_state_dict({f"fc{n + 1}.weight": weights[n].T for n in range(layers)}, strict=False)
    except Exception as error:
        raise InputError(
            f"{path} is missing, or does not hold the weights of a network of the sizes {sizes}. Pass the folder with "
            "the adl/ and synthetic/ weights."
        ) from error
    vars(model).update(zip(("channels", "classes"), NAMES[dataset], strict=True))
    return model.eval()
