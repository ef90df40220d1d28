"""What a user installs: the sdist, the wheel made from it, and that wheel at work outside the checkout."""

import ast
import os
import site
import subprocess
import sys
import tarfile
import venv
import zipfile
from importlib.metadata import distributions
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from snn_tsa.plots.page import SCRIPTS
from tests.test_manual import README, ROOT, examples

PACKAGES = [ROOT / "snn_tsa", ROOT / "hardware/snn_tsa_lava"]
DATA = {"snn_tsa/py.typed", *(f"snn_tsa/plots/page/{name}" for name in ("page.html", *SCRIPTS))}
PRINTED = {f"snn_tsa/paper/{name}" for name in ("table3.csv", "table4.csv", "window_ends.json")}
DATA |= PRINTED
SOURCES = {
    file.relative_to(package.parent).as_posix(): file
    for package in PACKAGES
    for pattern in ("*.py", "py.typed")
    for file in package.rglob(pattern)
}
AFTER_THE_README = """
import sys
from pathlib import Path

import numpy as np
import snn_tsa_lava

for package in (snn_tsa, snn_tsa_lava):
    assert Path(package.__file__).is_relative_to(sys.prefix), package.__file__

e.save("page.html")

expected = snn_tsa.record(model, x)
found = snn_tsa_lava.run(expected.network, x)
assert expected.spikes[expected.output].any()
np.testing.assert_array_equal(found.spikes[found.output], expected.spikes[expected.output])
"""


def run(*command, cwd):
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    """By default, `build` makes the wheel from the sdist."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT, cwd=folder)
    return folder


@pytest.fixture(scope="module")
def scripts(dist, tmp_path_factory):
    """The programs of a new environment that holds the wheel, and borrows the libraries of this one."""
    home = tmp_path_factory.mktemp("environment")
    venv.create(home, symlinks=True)
    pip = (sys.executable, "-m", "pip", "--python", home / "bin/python")
    run(*pip, "install", "--no-deps", "--no-index", "--no-compile", *dist.glob("*.whl"), cwd=home)
    # The .pth files in a borrowed folder are not read, so an editable install of the checkout stays out of sight.
    (next(home.glob("lib/*/site-packages")) / "borrowed.pth").write_text("\n".join(site.getsitepackages()))
    return home / "bin"


def test_the_wheel_holds_both_packages_and_nothing_else(dist):
    with zipfile.ZipFile(next(dist.glob("*.whl"))) as wheel:
        names = set(wheel.namelist())
    metadata = {name for name in names if ".dist-info/" in name}
    assert names - metadata == {*SOURCES, *DATA}
    assert "LICENSE" in {Path(name).name for name in metadata}


def test_the_sdist_holds_the_project_and_no_stray_files(dist):
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        files = {Path(*Path(name).parts[1:]) for name in sdist.getnames()}
    assert files >= {*map(Path, DATA), *(file.relative_to(ROOT) for file in SOURCES.values())}
    assert {file.name for file in files if len(file.parts) == 1} == {
        *(".gitignore", "CHANGELOG.md", "CITATION.cff", "LICENSE", "Makefile", "PKG-INFO", "README.md"),
        *("constraints.txt", "mkdocs.yml", "pyproject.toml"),
    }
    kinds = {
        "benchmarks": {".py"},
        "docs": {".css", ".md", ".png", ".py"},
        "hardware": {".py", ".typed"},
        "notebooks": {".ipynb"},
        "snn_tsa": {".html", ".js", ".py", ".typed"},
        "tests": {".h5", ".nir", ".py", ".txt"},
    }
    files -= set(map(Path, PRINTED))
    assert not [file for file in files if len(file.parts) > 1 and file.suffix not in kinds.get(file.parts[0], ())]


def test_the_wheel_requires_every_library_that_it_imports(dist):
    """A borrowed library would hide one that is missing. Lava and NIR are extras."""
    nodes = [node for file in SOURCES.values() for node in ast.walk(ast.parse(file.read_bytes()))]
    modules = [node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level]
    modules += [alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names]
    libraries = {module.split(".")[0] for module in modules} - sys.stdlib_module_names
    (wheel,) = distributions(path=[str(next(dist.glob("*.whl")))])
    required = {each.name.replace("-", "_") for each in map(Requirement, wheel.requires) if not each.marker}
    assert libraries - required == {"snn_tsa", "snn_tsa_lava", "lava", "nir"}


def test_the_installed_demo_explains_a_decision(scripts, tmp_path):
    assert "predicted x2 only" in run(scripts / "snn-tsa", "demo", cwd=tmp_path)
    assert (tmp_path / "out/explanation.png").read_bytes().startswith(b"\x89PNG")


def test_the_installed_packages_run_the_readme_a_page_and_lava(scripts, tmp_path):
    script = tmp_path / "script.py"
    script.write_text("\n".join(["import torch; torch.manual_seed(0)", *examples(README), AFTER_THE_README]), "utf-8")
    run(scripts / "python", script, cwd=tmp_path)
    assert "Plotly" in (tmp_path / "page.html").read_text(encoding="utf-8")
