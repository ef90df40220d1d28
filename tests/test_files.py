"""Outputs are written whole or not at all, and nothing needs a place to write that the user did not name."""

import os
import shutil
import signal
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import snn_tsa
from snn_tsa import InputError
from snn_tsa.files import output
from tests.cli.test_commands import NETWORK, X

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions and limits")

FULL_DISK = """
import resource, sys
import matplotlib.pyplot
from snn_tsa.cli import main

for limit, line in enumerate(sys.argv[1:]):
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**30 if limit == 0 else 200, 2**30))
    try:
        main(line.split())
    except SystemExit as stop:
        print("status", stop.code, file=sys.stderr)
"""


def test_a_full_disk_leaves_the_old_file_and_gives_one_line_and_status_2(tmp_path):
    NETWORK.save(tmp_path / "net.h5")
    np.save(tmp_path / "x.npy", np.tile(X[:, 0], (20, 1)))
    outputs = {f"o.{ending}": "explain" for ending in ("h5", "png", "pdf", "csv", "html")} | {"run.svg": "inspect"}
    for name in outputs:
        (tmp_path / name).write_text("old")
    before = sorted(tmp_path.iterdir())
    lines = ["explain net.h5 x.npy", *(f"{command} net.h5 x.npy --out {name}" for name, command in outputs.items())]
    command = [sys.executable, "-B", "-c", FULL_DISK, *lines]  # Without -B, the limit cuts off Python's own caches.
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    expected = [line for name in outputs for line in (f"error: Cannot write {name}: file too large.", "status 2")]
    assert (done.returncode, done.stderr.splitlines()) == (0, ["status 0", *expected])
    assert sorted(tmp_path.iterdir()) == before
    assert {(tmp_path / name).read_text() for name in outputs} == {"old"}


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_permissions(tmp_path, mode):
    (path := tmp_path / "net.h5").touch()
    path.chmod(mode)
    NETWORK.save(path)
    assert (stat.S_IMODE(path.stat().st_mode), snn_tsa.load(path).classes) == (mode, NETWORK.classes)


def test_a_new_file_has_the_usual_permissions(tmp_path):
    (tmp_path / "plain").touch()
    NETWORK.save(tmp_path / "net.h5")
    assert (tmp_path / "net.h5").stat().st_mode == (tmp_path / "plain").stat().st_mode


def test_a_write_protected_file_is_not_replaced(tmp_path):
    (path := tmp_path / "net.h5").write_text("old")
    path.chmod(0o444)
    with pytest.raises(InputError, match="write-protected"):
        NETWORK.save(path)
    assert path.read_text() == "old"


def test_ctrl_c_waits_for_a_write_and_keeps_the_old_file(tmp_path):
    (path := tmp_path / "net.h5").write_text("old")
    before, written = signal.signal(signal.SIGINT, signal.default_int_handler), 0
    try:
        with pytest.raises(KeyboardInterrupt), output(path) as file:
            signal.raise_signal(signal.SIGINT)
            written = file.write(b"new")
    finally:
        signal.signal(signal.SIGINT, before)
    assert (written, path.read_text(), list(tmp_path.iterdir())) == (3, "old", [path])


ONE_KERNEL = """
from snn_tsa.engine.compiling import compiled
from snn_tsa.values.network import spikes

def gain(x):
    return x * spikes.ONE

kernel = compiled(gain)
print(round(kernel(1.0), 2), sum(kernel.stats.cache_hits.values()))
"""


@pytest.fixture
def install(tmp_path):
    """A copy of the package, and a function that runs a script beside it with `home` as the home folder."""
    package = tmp_path / "snn_tsa"
    shutil.copytree(Path(snn_tsa.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))

    def run(script, home):
        (tmp_path / "script.py").write_text(script)
        kept = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA", "XDG", "MPL"))}
        done = subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, env=kept | {"HOME": str(home)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stdout.split()

    return package, run


def test_a_read_only_install_with_a_read_only_home_explains(install, tmp_path):
    package, run = install
    # Permissions do not hold an administrator back, but nobody can make a folder where a file is.
    for folder in [path for path in package.rglob("*") if path.is_dir()]:
        (folder / "__pycache__").touch()
    (tmp_path / "home").touch()
    NETWORK.save(tmp_path / "net.h5")
    np.save(tmp_path / "x.npy", X)
    script = """
import numpy as np, snn_tsa
e = snn_tsa.explain(snn_tsa.load("net.h5"), np.load("x.npy"), method="tsa-s")
print(snn_tsa.__file__, *e.scores[0])
"""
    assert run(script, tmp_path / "home") == [str(package / "__init__.py"), "2.0", "5.0"]
    assert not list(tmp_path.rglob("*.nbi"))


def test_the_cache_of_kernels_follows_a_change_in_the_rule_for_spikes(install, tmp_path):
    package, run = install
    (package / "engine/__init__.py").write_text("")  # This spares each run the import of torch.
    (package / "one_kernel.py").write_text(ONE_KERNEL)  # Older releases of Numba cache only what is in a file.
    assert [run("import snn_tsa.one_kernel", tmp_path) for _ in range(2)] == [["1.0", "0"], ["1.0", "1"]]
    rule = package / "values/network/spikes.py"
    rule.write_text(rule.read_text() + "\nONE = np.float32(3)\n")
    assert run("import snn_tsa.one_kernel", tmp_path) == ["3.0", "0"]
