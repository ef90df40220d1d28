"""`setup` fetches only the pinned wheels, and without them the error says what to do."""

import os
import sys
import venv
import zipfile
from pathlib import Path

import pytest
import snn_tsa_lava
from snn_tsa_lava import installing

from snn_tsa import SnnTsaError


@pytest.fixture
def no_lava(tmp_path, monkeypatch):
    monkeypatch.setenv("SNN_TSA_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", [entry for entry in sys.path if not Path(entry, "lava", "magma").is_dir()])
    monkeypatch.delitem(sys.modules, "lava", raising=False)


def test_lava_imports_after_this_package():
    from lava.magma.compiler.compiler import Compiler

    assert Path(sys.modules[Compiler.__module__].__file__).is_relative_to(installing.setup())


def test_without_lava_the_error_names_the_command(no_lava, one_layer):
    with pytest.raises(SnnTsaError, match="snn-tsa lava setup"):
        snn_tsa_lava.run(one_layer([[1.0]]), [[[1]]])


def test_without_pip_the_error_says_how_to_get_it(no_lava, tmp_path, monkeypatch):
    venv.create(tmp_path / "bare", symlinks=True)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "bare/bin/python"))
    with pytest.raises(SnnTsaError, match=r"python -m ensurepip.*No module named pip"):
        installing.setup()


def test_a_wheel_with_another_checksum_is_not_installed(no_lava, tmp_path, monkeypatch):
    for name, version in (pin.replace("-", "_").split("==") for pin in installing.WHEELS):
        zipfile.ZipFile(tmp_path / f"{name}-{version}-py3-none-any.whl", "w").close()
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path))
    with pytest.raises(SnnTsaError, match=r"(?s)pip could not fetch Lava.*HASHES"):
        installing.setup()
    assert not any((tmp_path / "cache").iterdir())
