"""Lava on Python 3.10 to 3.13: its pinned wheel in a cache folder, and two lines mended as it is imported.

lava-nc 0.10.0 declares Python 3.10 only, so on later versions nothing can depend on it in the ordinary way.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from pathlib import Path
from types import CodeType
from typing import Any

from snn_tsa.errors import SnnTsaError

WHEELS = {
    "lava-nc==0.10.0": "d646723e888a72868dac77d31beee3eef1f540366a8c1a8578a2dc3302470926",
    "asteval==0.9.33": "aae3a0308575a545c8cecc43a6632219e6a90963a56380c74632cf54311e43bf",
}
"""Lava, and the one library that it needs and snn_tsa does not bring, with their SHA-256."""

MENDS = {
    # From 3.11 on, a dataclass may not have an unhashable default.
    "lava.magma.compiler.var_model": (
        "@dataclass\nclass ByteEncoder",
        "@dataclass(unsafe_hash=True)\nclass ByteEncoder",
    ),
    # This raises if anything has used multiprocessing before.
    "lava.magma.runtime.message_infrastructure.multiprocessing": (
        "set_start_method('fork')",
        "set_start_method('fork', force=True)",
    ),
}


def cache_folder() -> Path:
    from platformdirs import user_cache_dir

    return Path(os.environ.get("SNN_TSA_CACHE") or user_cache_dir("snn_tsa")).resolve() / "lava-nc-0.10.0"


def make_importable() -> None:
    """Let `import lava` work. The cache comes last on the path, so an installed Lava is used as it is."""
    if _Mender not in sys.meta_path:
        sys.meta_path.insert(0, _Mender)
    folder = cache_folder()
    if folder.is_dir() and str(folder) not in sys.path:
        sys.path.append(str(folder))


def location() -> Path | None:
    """The folder from which Lava would be imported, if there is one."""
    make_importable()
    lava = find_spec("lava")
    folders = map(Path, (lava and find_spec("asteval") and lava.submodule_search_locations) or ())
    return next((folder for folder in folders if (folder / "magma").is_dir()), None)


def require_lava() -> None:
    if sys.platform == "win32":
        raise SnnTsaError("Running on Lava needs processes that fork: use Linux, macOS or WSL.")
    if location() is None:
        raise SnnTsaError("Lava is not installed. Run this once: snn-tsa lava setup")


def setup() -> Path:
    """Fetch Lava with pip, from the index that pip is set to use, unless it is there. Return its folder."""
    if found := location():
        return found
    folder = cache_folder()
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
            fetched = _fetch(Path(scratch))
            shutil.rmtree(folder, ignore_errors=True)
            fetched.rename(folder)
    except OSError as error:
        raise SnnTsaError(f"Could not put Lava in {folder}: {error}. SNN_TSA_CACHE names another place.") from None
    return folder / "lava"


def _fetch(scratch: Path) -> Path:
    pins = scratch / "pins.txt"
    target = scratch / "packages"
    pins.write_text("".join(f"{name} --hash=sha256:{digest}\n" for name, digest in WHEELS.items()))
    options = "--no-deps --no-user --ignore-requires-python --require-hashes --only-binary :all: --no-input"
    command = [sys.executable, "-m", "pip", "install", *options.split(), f"--target={target}", f"-r{pins}"]
    pip = subprocess.run(command, capture_output=True, text=True)
    if pip.returncode:
        raise SnnTsaError(f"pip could not fetch Lava. If this Python has no pip, run python -m ensurepip. {pip.stderr}")
    shutil.rmtree(target / "tests")  # Lava ships its tests as a top-level package.
    return target


class _Mender(SourceFileLoader):
    """Finds the modules in `MENDS`, and loads each with its line replaced. The files stay as they are."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name in MENDS else None
        if spec and spec.origin:
            spec.loader = cls(name, spec.origin)
        return spec

    def get_code(self, fullname: str) -> CodeType:
        return compile(str(self.get_source(fullname)).replace(*MENDS[fullname]), self.path, "exec")
