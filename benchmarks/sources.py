"""Where the benchmarks' files come from: the folder that `SNN_TSA_DATA` names, or else their authors' repositories."""

import hashlib
import os
import zipfile
from pathlib import Path
from urllib.parse import quote

import pooch

from snn_tsa.data.tasks import fetch

GITHUB = "https://raw.githubusercontent.com/"
HEARTBEATS = "AdaptiveAILab/brf-neurons/5d45b0e7d545f09b79d029bb40573200fde57fd7/experiments/ecg/"
FILES = {
    "ecg/QTDB_train.mat": (
        HEARTBEATS + "data/QTDB_train.mat",
        "72d1a10c96f1540880447e07256835d66da419c0b34f3dff495731a7928c5bc7",
    ),
    "ecg/QTDB_test.mat": (
        HEARTBEATS + "data/QTDB_test.mat",
        "916f11e21679a5b61988305bbb7cd1e6df8b34f1ed4a157a7a4e295d400ef232",
    ),
    "ecg/alif.pt": (
        HEARTBEATS + "models/10-06_14-07-40_Adam(0.05),NLL,LinearLR,no_gc,RSNN(4,36,6,sub_seq_10,bs_64,ep_400,"
        "h_o_bias(False)),ALIF(tau_m(20.0,0.5),tau_a(7.0,0.2),linearMask_0.0)LI(tau_m(20.0,0.5)).pt",
        "761784b3cd1d4984e349c589e168f6d7b39ed2d8701fa99f2c9c3411e2fa659a",
    ),
    "ecg/brf.pt": (
        HEARTBEATS + "models/09-25_23-50-01_Adam(0.1),NLL,LinearLR,no_gc,RFSNN(4,36,6,sub_seq_length=0,bs=16,ep=400),"
        "RF(thres(0),abs(omega_uni(3.0,5.0)),sust_osc,abs(b_offset(uni(0.1,1.0))-q,theta(1),LinearMask(0.0))"
        "LI(20.0,1.0).pt",
        "7447cfb5006759c095218e3ae757029d79213463899fdcf3961471d7dd8f4e16",
    ),
    "ecg/rf.pt": (
        HEARTBEATS + "models/05-21_13-51-07_217_Adam(0.1),NLL,LinearLR,no_gc,4,36,6,bs=16,ep=400,"
        "VRF(omega3.0,5.0,b0.1,1.0,NoR)LI(20.0,1.0).pt",
        "3055c531cf1c3314501d34ee405005454da546670a8ab8acdf763a5422ba505f",
    ),
    "nir/cnn_sinabs.nir": (
        "neuromorphs/NIR/7232ada6/paper/02_cnn/cnn_sinabs.nir",
        "e2fa55bda7aab5a772485e1b690358bcb825b303eca7dc426e3973937fcb5bcb",
    ),
}
DIGITS = "bamsumit/slayerPytorch/01beeeb6/example/02_NMNIST_MLP/NMNISTsmall.zip"
DIGITS_SHA256 = "975fb2ca31b0ce56a735044b2e27aa92e2c51b5a2bf5a819f6884dd4cc8a7cdd"
"""Of the recordings' names and contents, so that it does not depend on how they are packed."""


def folder() -> Path | None:
    return Path(os.environ["SNN_TSA_DATA"]) if os.environ.get("SNN_TSA_DATA") else None


def located(name: str) -> Path:
    """A file, by its name in the data folder."""
    if home := folder():
        return home / name
    if name == "nmnist/nmnist_small.zip":
        cache = pooch.os_cache("snn_tsa")
        return by_digit(Path(pooch.retrieve(GITHUB + DIGITS, None, path=cache)), cache / "nmnist_small.zip")
    address, sha256 = FILES[name]
    return fetch(GITHUB + quote(address), sha256)


def by_digit(source: Path, target: Path) -> Path:
    """SLAYER's selection of N-MNIST, which lists its labels in two text files, in the layout of the original."""
    recordings = {}
    with zipfile.ZipFile(source) as archive:
        for split, listing in (("Train", "train1K"), ("Test", "test100")):
            for line in archive.read(f"NMNISTsmall/{listing}.txt").decode().strip().splitlines()[1:]:
                number, digit = map(int, line.split())
                recordings[f"{split}/{digit}/{number:05}.bin"] = archive.read(f"NMNISTsmall/{number}.bs2")
    found = hashlib.sha256(b"".join(name.encode() + recordings[name] for name in sorted(recordings)))
    if found.hexdigest() != DIGITS_SHA256:
        raise ValueError(f"{source} does not hold the expected recordings: their SHA-256 differs.")
    with zipfile.ZipFile(target, "w") as archive:
        for name, events in recordings.items():
            archive.writestr(name, events)
    return target
