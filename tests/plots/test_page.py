import os
import shutil
from datetime import datetime

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from snn_tsa.errors import InputError
from snn_tsa.plots import explanation_page

CHANNELS = ("<script>", "</script><!--", "<b>bold</b>", "$x$ &amp; ${data}", "%{z}<br>猫")
CLASSES = ("<i>tea</i>", "</title>", "=1+1")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]

expect.set_options(timeout=30_000)


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def tab(browser):
    """An offline tab, which must end with no error and no request for another file."""
    tab, problems = browser.new_page(offline=True, viewport={"width": 1000, "height": 850}), []
    tab.on("pageerror", lambda error: problems.append(error))
    tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
    tab.on("request", lambda request: request.url.endswith("/page.html") or problems.append(request.url))
    yield tab
    tab.close()
    assert not problems


def point(page, plot, x, y, subplot="xy"):
    """Where on the screen a point of a plot lies."""
    area = page.locator(f"#{plot} .nsewdrag[data-subplot={subplot}]").bounding_box()
    layout, suffix = page.locator(f"#{plot}").evaluate("plot => plot.layout"), subplot[1:-2]
    (left, right), (bottom, top) = (layout[f"{axis}axis{suffix}"]["range"] for axis in "xy")
    across, down = (x - left) / (right - left), (y - top) / (bottom - top)
    return area["x"] + across * area["width"], area["y"] + down * area["height"]


def expect_tip(tab, position, *lines):
    tab.mouse.move(*position)
    expect(tab.frames[-1].locator("#tip")).to_have_js_property("textContent", "\n".join(lines))


def drag(tab, start, end):
    tab.mouse.move(*start)
    tab.mouse.down()
    tab.mouse.move(*end, steps=3)
    tab.mouse.up()


def steps_shown(page):
    return page.locator("#time").evaluate("plot => plot.layout.xaxis.range")


def test_picking_zooming_and_hovering(tab, tmp_path, explanation_of):
    values = np.zeros((3, 100, 2, 5))
    values[1, 80, 0, 2], values[2, 80, 0, 2], values[1, 10, 1, 4] = 0.5, -0.25, 3
    e = explanation_of(values, values.any(0), channels=CHANNELS, classes=CLASSES)
    e.save(tmp_path / "page.html", start=datetime(2011, 12, 9, 10, 20), step=2)
    tab.goto((tmp_path / "page.html").as_uri())

    expect(tab.locator("h1")).to_have_text("tsa-s: why </title>")
    assert tuple(tab.locator(".ytick text").all_text_contents()) == CHANNELS
    assert tuple(tab.locator("#class option").all_text_contents()) == CLASSES
    assert "10:22:40" in tab.locator(".xtick text").all_text_contents()
    cell = ("<b>bold</b>", "10:22:40 (step 80)", "Input: 1")
    expect_tip(tab, point(tab, "time", 80, 2), *cell, "Attribution: 0.5")

    tab.click("#all")
    assert steps_shown(tab) == [-0.5, 99.5]
    drag(tab, point(tab, "time", 69.5, 2), point(tab, "time", 89.5, 2))
    tab.wait_for_function("() => String(document.getElementById('time').layout.xaxis.range) === '69.5,89.5'")
    tab.select_option("#class", "=1+1")
    expect(tab.locator("h1")).to_have_text("tsa-s: why =1+1")
    assert steps_shown(tab) == [69.5, 89.5]
    expect_tip(tab, point(tab, "time", 80, 2), *cell, "Attribution: -0.25")

    tab.select_option("#class", "<i>tea</i>")
    expect(tab.locator("#note")).to_contain_text("The map is empty")
    tab.select_option("#sample", index=1)
    expect(tab.locator("#decision")).to_contain_text("Sample 1")
    expect_tip(tab, point(tab, "time", 10, 4), CHANNELS[4], "10:20:20 (step 10)", "Input: 1", "Attribution: 3")


def test_frames_play_inside_a_notebook(tab, tmp_path, explanation_of):
    values = np.zeros((6, 1, 2, 4, 5))
    values[1, 0, 0, 1, 3], values[4, 0, 1, 1, 3] = 2, -0.5
    output = explanation_page(explanation_of(values, channels=("off", '"on"')))._repr_html_()
    (tmp_path / "page.html").write_text(output, "utf-8-sig")
    tab.goto((tmp_path / "page.html").as_uri())
    page = tab.frames[-1]
    expect(page.locator("h1")).to_have_text("tsa-s: why class 1")

    pixel = point(page, "images", 3, 1, "x2y2")
    expect_tip(tab, pixel, "All channels, y 1, x 3", "sum of steps 0 to 5", "Input: 2", "Attribution: 1.5")
    page.locator("#channel").select_option('"on"')
    page.locator("#frame").fill("4")
    pixel = point(page, "images", 3, 1, "x2y2")
    expect_tip(tab, pixel, '"on", y 1, x 3', "step 4", "Input: 1", "Attribution: -0.5")

    page.locator("#play").click()
    page.wait_for_function("() => document.getElementById('showing').textContent === 'step 1'")
    page.locator("#sum").click()
    expect(page.locator("#play")).to_have_text("Play")
    drag(tab, point(page, "time", 1.5, -0.2), point(page, "time", 4.5, -0.2))
    expect(page.locator("#showing")).to_have_text("sum of steps 2 to 4")


def test_a_lone_cell_in_a_large_map_can_be_found(tab, explanation_of):
    values = np.full((3000, 1, 400), 0.01, "float32")
    values[1501, 0, 333] = -1
    tab.set_content(explanation_page(explanation_of(values)).html)
    expect(tab.locator("h1")).to_have_text("tsa-s: why class 1")
    cell = ("Channel 333", "step 1501", "Input: 1", "Attribution: -1")
    expect_tip(tab, point(tab, "time", 1504, 332.5), *cell, "The strongest cell here; zoom in for the rest")
    drag(tab, point(tab, "time", 1400, 310), point(tab, "time", 1600, 350))
    tab.wait_for_function("() => document.getElementById('time').data[0].dx === 1")
    expect_tip(tab, point(tab, "time", 1501, 333), *cell)


def test_a_page_over_the_limit_is_refused_and_not_written(tmp_path, explanation_of):
    e = explanation_of(np.random.default_rng(0).normal(size=(500, 8, 200)))
    with pytest.raises(InputError, match=r"limit of 6 MB: \d of its 8 samples fit.*max_megabytes="):
        e.save(tmp_path / "page.html", max_megabytes=6)
    with pytest.raises(InputError, match="no option 'dt'"):
        e.save(tmp_path / "page.html", dt=1)
    huge = np.broadcast_to(0.0, (10**5, 1, 10**3))
    with pytest.raises(InputError, match="100,000,000 cells"):
        explanation_of(huge, huge).save(tmp_path / "page.html")
    assert not list(tmp_path.iterdir())


def test_a_regression_and_its_bias_share_are_put_in_words(tab, tmp_path, explanation_of):
    zero, half = np.zeros(1, int), np.full(1, 0.5)
    fields = {"prediction": zero, "target": zero, "scores": half[None], "margin": half, "bias_share": half / 2}
    explanation_of(np.ones((3, 1, 2)), **fields).save(tmp_path / "page.html")
    tab.goto((tmp_path / "page.html").as_uri())
    expect(tab.locator("h1")).to_have_text("tsa-s: what drives the output")
    expect(tab.locator("#decision")).to_contain_text("bias share 0.25 of the output 0.5")
    expect(tab.locator("#hint")).to_contain_text("Red raises the target and blue lowers it.")
