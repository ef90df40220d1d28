"""The examples of the README and the manual run as they are printed, and the reference lists what is public."""

import os
import re
from importlib import import_module
from inspect import isfunction
from pathlib import Path
from pkgutil import resolve_name

import matplotlib.pyplot as plt
import pytest
import torch

ROOT = Path(__file__).parents[1]
README, FIRST_PAGE = ROOT / "README.md", ROOT / "docs/index.md"
PUBLIC = ["snn_tsa", "snn_tsa_lava", *(f"snn_tsa.{name}" for name in ("data", "interop", "paper", "plots"))]


def examples(page):
    """The page's Python blocks, each after as many empty lines as put a traceback on the right line of the page."""
    text = page.read_text(encoding="utf-8")
    blocks = list(re.finditer(r"^```python\n(.*?)^```$", text, re.DOTALL | re.MULTILINE))
    assert len(blocks) == text.count("```py"), f"{page.name} has an example that would not be run"
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in blocks]


@pytest.fixture
def workplace(tmp_path, monkeypatch):
    """An empty folder, from which nothing is downloaded."""
    if folder := os.environ.get("SNN_TSA_DATA"):
        monkeypatch.setenv("SNN_TSA_DATA", str(Path(folder).resolve()))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("pooch.Pooch.fetch", lambda *_, **__: pytest.fail("An example must not download."))
    with torch.random.fork_rng([]):
        yield
    plt.close("all")


@pytest.mark.usefixtures("workplace")
@pytest.mark.parametrize(
    "page", [page for page in (README, *sorted(ROOT.glob("docs/*.md"))) if examples(page)], ids=lambda page: page.name
)
def test_the_examples_of_a_page_run_in_order(page):
    names = {"__name__": "__main__"}
    if page not in (README, FIRST_PAGE):
        exec(compile(examples(FIRST_PAGE)[0], FIRST_PAGE, "exec"), names)
    runnable = [code for code in examples(page) if os.environ.get("SNN_TSA_DATA") or "SNN_TSA_DATA" not in code]
    for code in runnable:
        exec(compile(code, page, "exec"), names)
    if runnable != examples(page):
        pytest.skip(f"{page.name} ran without the examples that need real data: set SNN_TSA_DATA to its folder")


def test_the_reference_lists_the_exported_names_and_their_results():
    text = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    results = re.search(r"^## Other results$.*?^## ", text, re.DOTALL | re.MULTILINE)[0]

    def listed(part):
        return {resolve_name(name) for name in re.findall(r"^::: (\S+)$", part, re.MULTILINE)}

    exported = {getattr(module, name) for module in map(import_module, PUBLIC) for name in module.__all__}
    assert listed(text) - listed(results) == exported

    returned = {call.__annotations__["return"] for call in exported if isfunction(call)}
    assert {kind for kind in returned if getattr(kind, "__module__", "").startswith("snn_tsa")} <= listed(text)
