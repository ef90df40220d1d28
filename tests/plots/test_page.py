import json
import os
import re
import shutil
import socket
from dataclasses import replace
from datetime import datetime, timedelta
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from playwright.sync_api import expect, sync_playwright

import snn_tsa
from snn_tsa.errors import InputError, SnnTsaWarning
from snn_tsa.plots import explanation_page
from snn_tsa.values.network import INPUT, Connection, Layer, Network
from tests.zoo import made

CHANNELS = ("<script>", "</script><!--", "<b>bold</b>", "$x$ &amp; ${data}", "%{z}<br>猫")
CLASSES = ("<i>tea</i>", "</title>", "=1+1")
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
PHONE = {"viewport": {"width": 400, "height": 800}, "is_mobile": True, "has_touch": True}

expect.set_options(timeout=30_000)


ECHO = Network((3,), {"out": Layer((3,))}, (Connection(INPUT, "out"),), "mean", classes=CLASSES)
"""Its scores are the means of its three inputs."""


def needed(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")
    return found


@pytest.fixture(scope="module")
def browser():
    chromium = needed(shutil.which("chromium") or shutil.which("chromium-browser"), "chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET)


@pytest.fixture
def visit(browser, tmp_path):
    """Opens a page in an offline tab, which must end with no error and no request for another file."""
    tabs, problems = [], []

    def open_page(html, address="", **device):
        (tmp_path / "page.html").write_text(html, "utf-8-sig")
        tab = browser.new_page(offline=True, **{"viewport": {"width": 1300, "height": 1000}} | device)
        tab.on("pageerror", lambda error: problems.append(error))
        tab.on("console", lambda message: message.type == "error" and problems.append(message.text))
        tab.on("request", lambda request: request.url.endswith("/page.html") or problems.append(request.url))
        tab.goto((tmp_path / "page.html").as_uri() + address)
        tabs.append(tab)
        return tab

    yield open_page
    for tab in tabs:
        tab.close()
    assert not problems


@pytest.fixture(scope="module")
def thousand():
    """Sample `n` is of class `n % 3`. Sample 17 ties, 500 and 803 are wrong, and 600 and 900 are barely right."""
    labels = np.arange(1000) % 3
    x = np.tile(np.eye(3)[labels], (4, 1, 1))
    x[:, [17, 500, 600, 803, 900]] = [[0, 0, 0], [1, 0, 0], [1, 0.8, 0], [0, 2, 0], [1, 0.9, 0]]
    labels[17] = 0
    return snn_tsa.explain(ECHO, x, labels=labels)


@pytest.fixture(scope="module")
def whole_page(thousand):
    return explanation_page(thousand, start=[datetime(2024, 1, 1) + timedelta(days=day) for day in range(1000)]).html


def point(page, plot, x, y):
    """Where on the screen a point of a plot lies, by the frame of one pixel that Plotly has drawn around it."""
    area = page.locator(f"#{plot} .xlines-above").bounding_box()
    layout = page.locator(f"#{plot}").evaluate("plot => plot.layout")
    (left, right), (bottom, top) = (layout[f"{axis}axis"]["range"] for axis in "xy")
    across, down = (x - left) / (right - left), (y - top) / (bottom - top)
    return area["x"] + 1 + across * (area["width"] - 2), area["y"] + 1 + down * (area["height"] - 2)


def expect_tip(tab, position, *lines):
    tab.mouse.move(*position)
    expect(tab.frames[-1].locator("#tip")).to_have_js_property("textContent", "\n".join(lines))


def drag(tab, start, end):
    tab.mouse.move(*start)
    tab.mouse.down()
    tab.mouse.move(*end, steps=3)
    tab.mouse.up()


def drawn(page, plot, what):
    return page.locator(f"#{plot}").evaluate(f"plot => plot.{what}")


def expect_listed(tab, *numbers):
    expect(tab.locator("#list tbody button")).to_have_text([str(number) for number in numbers])


def samples_in(html):
    return json.loads(re.search(r'id="samples".*?>(.*?)</script>', html)[1])


def test_from_the_overview_of_a_thousand_samples_to_one_mistake(visit, thousand, whole_page):
    tab = visit(whole_page)
    expect(tab.locator("#verdict")).to_contain_text("Accuracy 99.8% (998 of 1,000 right), 3 unsure, 1 tied")
    expect(tab.locator("#tally button")).to_have_text(["335", "", "", "", "333", "", "1", "1", "330"])
    expect(tab.locator("#limit")).to_be_hidden()

    tab.locator("#tally button").nth(7).click()
    expect_listed(tab, 803)
    tab.click("#clear")
    tab.select_option("#filter", "tied")
    expect_listed(tab, 17)
    tab.select_option("#filter", "unsure")
    tab.select_option("#sort", label="Closest decision first")
    expect_listed(tab, 17, 900, 600)
    tab.select_option("#filter", "wrong")
    tab.get_by_label("Open sample 500").click()

    expect(tab.locator("#facts dd")).to_have_text(["500", "<i>tea</i>", "=1+1", "wrong"])
    expect(tab.locator("#scores td")).to_have_text(
        ["<i>tea</i>", "1", "0.58", "</title>", "0", "0.21", "=1+1 true", "0", "0.21"]
    )
    expect(tab.locator("#class")).to_be_hidden()
    tab.click("#next")
    expect(tab.locator("#decision")).to_contain_text("Sample 803")
    expect(tab.locator("#next")).to_be_disabled()
    expect_tip(
        tab, point(tab, "history", 2, 1), "2026-03-14 00:00:02 (step 2)", "</title>: 2", "<i>tea</i>: 0", "=1+1: 0"
    )
    tab.go_back()
    expect(tab.locator("#decision")).to_contain_text("Sample 500")
    tab.click("#back")
    expect_listed(tab, 500, 803)


def test_beyond_the_limit_the_overview_and_the_most_telling_samples_stay(visit, thousand, whole_page):
    limit = (len(whole_page.encode()) - 0.98 * len(json.dumps(samples_in(whole_page), separators=",:"))) / 1e6
    with pytest.warns(SnnTsaWarning, match="most telling of 1,000 samples"):
        html = explanation_page(thousand, max_megabytes=limit).html
    kept = {sample["number"] for sample in samples_in(html)}
    assert len(html.encode()) <= limit * 1e6 and {500, 803, 17, 0, 1, 2, 600, 900} < kept and len(kept) < 200
    tab = visit(html)
    expect(tab.locator("#limit")).to_contain_text(f"the {len(kept)} most telling of 1,000 samples")
    expect(tab.locator("#count")).to_have_text(f"This page holds {len(kept)} of these 1,000 samples")
    expect(tab.locator("#tally button").first).to_have_text("335")


def test_a_page_that_cannot_hold_a_sample_is_refused_and_not_written(tmp_path, explanation_of):
    e = explanation_of(np.ones((5, 2, 3)))
    for options, message in (
        ({"max_megabytes": 1}, "Not one sample fits"),
        ({"dt": 1}, "Unknown option dt="),
        ({"start": [datetime(2024, 1, 1)] * 3}, "each of the 2 samples"),
    ):
        with pytest.raises(InputError, match=message):
            e.save(tmp_path / "page.html", **options)
    huge = np.broadcast_to(0.0, (10**5, 1, 10**3))
    with pytest.raises(InputError, match="100,000,000 cells"):
        explanation_of(huge, huge).save(tmp_path / "page.html")
    assert not list(tmp_path.iterdir())


def test_one_start_is_not_lent_to_other_samples(explanation_of):
    with pytest.warns(SnnTsaWarning, match="only the first of 2"):
        page = explanation_page(explanation_of(np.ones((5, 2, 3))), start=datetime(1970, 1, 2))
    assert [sample["clock"]["start"] for sample in samples_in(page.html)] == [86_400, None]


def test_class_and_zoom_outlast_the_sample_and_each_has_its_number_and_clock(visit, explanation_of):
    values = np.zeros((3, 100, 4, 5))
    values[1, 80, 1, 2], values[2, 80, 1, 2], values[2, 75, 3, 4], values[2, 5, 3, 0] = 0.5, -0.25, 3, 1e-12
    e = explanation_of(values, values.any(0), channels=CHANNELS, classes=CLASSES)[[1, 3]]
    summer = pd.Timestamp("2024-10-26 23:50", tz="Europe/Berlin")
    tab = visit(explanation_page(e, start=[datetime(2011, 12, 9, 10, 20), summer], step=120).html)
    expect_listed(tab, 1, 3)
    tab.get_by_label("Open sample 1").click()

    expect(tab.locator("#title")).to_have_text("tsa-s: why </title>")
    assert tuple(tab.locator("#map .ytick text").all_text_contents()) == CHANNELS
    assert tuple(tab.locator("#class option").all_text_contents()[1:]) == CLASSES
    assert drawn(tab, "map", "layout.xaxis.range") == [-0.5, 99.5]
    cell = ("<b>bold</b>", "2011-12-09 13:00:00 (step 80)", "Input: 1")
    expect_tip(tab, point(tab, "map", 80, 2), *cell, "Attribution: 0.5")
    drag(tab, point(tab, "map", 69.5, 2), point(tab, "map", 99.4, 2))
    expect(tab.locator("#map .xtitle")).to_have_text("Time, zoomed to steps 70 to 99 of 100")
    tab.select_option("#class", label="<i>tea</i>")
    expect(tab.locator("#note")).to_contain_text("The map is empty")
    tab.select_option("#class", label="=1+1")
    expect_tip(tab, point(tab, "map", 80, 2), *cell, "Attribution: -0.25")

    tab.select_option("#sample", index=1)
    expect(tab.locator("#decision")).to_contain_text("Sample 3 at 2024-10-27 02:08:00 CET (step 99)")
    expect(tab.locator("#title")).to_have_text("tsa-s: why =1+1")
    assert drawn(tab, "map", "layout.xaxis.range") == [69.5, 99.5]
    cell = (CHANNELS[4], "2024-10-27 02:20:00 CEST (step 75)", "Input: 1", "Attribution: 3")
    expect_tip(tab, point(tab, "map", 75, 4), *cell)
    tab.click("#all")
    axis = drawn(tab, "map", "layout.xaxis")
    ticks = dict(zip(axis["tickvals"], axis["ticktext"], strict=True))
    assert [ticks[step] for step in (5, 65, 95)] == ["00:00<br>2024-10-27 CEST", "02:00", "02:00<br>2024-10-27 CET"]

    tab.fill("#to", "20")
    tab.keyboard.press("Enter")
    expect(tab.locator("#note")).to_contain_text("under 1% of the map's largest")
    assert drawn(tab, "map", "data[0].zmax") == pytest.approx(0.03)


def test_frames_play_inside_a_notebook(visit, explanation_of):
    inputs = np.zeros((6, 2, 2, 4, 5))
    inputs[1, :, 0, 1, 3], inputs[4, :, 1, 1, 3], inputs[4, :, 1, 3, 0] = 1, 1, 1
    values = np.where(inputs, 0, 9.0)
    values[1, :, 0, 1, 3], values[4, :, 1, 1, 3] = 2, -0.1
    tab = visit(explanation_page(explanation_of(values, inputs, channels=("off", '"on"')))._repr_html_())
    page = tab.frames[-1]
    expect(page.locator("#cards button")).to_have_text("Why class 12 samples")
    page.get_by_label("Open sample 1").click()
    expect(page.locator("#title")).to_have_text("tsa-s: why class 1")

    def expect_pixel(*lines):
        page.locator("#map-image").scroll_into_view_if_needed()
        box = page.locator("#map-image").bounding_box()
        expect_tip(tab, (box["x"] + 0.7 * box["width"], box["y"] + 0.4 * box["height"]), *lines)

    def colour(x, y):
        return drawn(page, "map-image", f"getContext('2d').getImageData({x}, {y}, 1, 1).data.slice(0, 3).join()")

    expect_pixel("All channels, y 1, x 3", "sum of steps 0 to 5", "Input: 2", "Attribution: 1.9")
    page.locator("#frame").fill("3")
    expect_pixel("All channels, y 1, x 3", "sum of steps 0 to 3", "Input: 1", "Attribution: 2")
    page.locator("#mode").select_option("single")
    page.locator("#channel").select_option(label='"on"')
    page.locator("#frame").fill("4")
    expect_pixel('"on", y 1, x 3', "step 4", "Input: 1", "Attribution: -0.1")
    assert (colour(3, 1), colour(0, 3), colour(0, 0)) == ("35,104,180", "205,205,205", "255,255,255")

    page.locator("#play").click()
    page.wait_for_function("() => document.getElementById('showing').textContent === 'Step 1'")
    page.locator("#mode").select_option("sum")
    expect(page.locator("#play")).to_have_text("Play")
    page.locator("#totals").scroll_into_view_if_needed()
    drag(tab, point(page, "totals", 1.5, -0.05), point(page, "totals", 4.5, -0.05))
    expect(page.locator("#showing")).to_have_text("Sum of steps 2 to 4")
    page.locator("#credit").select_option("silences")
    expect_pixel('"on", y 1, x 3', "sum of steps 2 to 4", "Input: 1", "Attribution: 18")


def test_a_lone_cell_in_a_large_map_can_be_found(visit, explanation_of):
    values = np.full((3000, 1, 400), 0.01, "float32")
    values[1501, 0, 333] = -1
    tab = visit(explanation_page(explanation_of(values)).html)
    expect(tab.locator("#title")).to_have_text("tsa-s: why class 1")
    cell = ("Channel 333", "step 1501", "Input: 1", "Attribution: -1")
    block = drawn(tab, "map", "data[0].dx")
    middle = 1501 // block * block + (block - 1) / 2
    expect_tip(tab, point(tab, "map", middle, 332.5), *cell, "The strongest cell here; zoom in for the rest")
    drag(tab, point(tab, "map", 1400, 310), point(tab, "map", 1600, 350))
    tab.wait_for_function("() => document.getElementById('map').data[0].dx === 1")
    expect_tip(tab, point(tab, "map", 1501, 333), *cell)


def test_a_long_signal_on_a_dark_phone(visit, explanation_of):
    names = [f"acceleration of the left wrist along {axis}, filtered and resampled to 50 Hz" for axis in "xy"]
    inputs = np.stack([np.sin(np.arange(5000.0)), np.full(5000, 0.5)], 1)[:, None]
    inputs[[1003, 4001], 0, 1] = 4, -3
    phone = PHONE | {"color_scheme": "dark"}
    tab = visit(explanation_page(explanation_of(np.ones_like(inputs), inputs, channels=tuple(names))).html, **phone)
    expect(tab.locator("#title")).to_have_text("tsa-s: why class 1")

    fast, pulses = np.array(drawn(tab, "map", "data[1].y"), float).reshape(2, -1)[:, :-1].reshape(2, -1, 2)
    assert np.ptp(fast[:-1], axis=1).min() > 0.65  # Each full block spans the sine's swing, which is 0.7 of a row.
    assert (pulses.min(), pulses.max(), np.count_nonzero(np.ptp(pulses, axis=1))) == pytest.approx((0.65, 1.35, 2))

    assert len(set(tab.locator("#map .ytick text").all_text_contents())) == 2
    assert tab.locator("#map .xlines-above").bounding_box()["width"] > 260
    assert tab.evaluate("document.documentElement.scrollWidth") == 400
    tab.touchscreen.tap(*point(tab, "map", 1003, 1))
    expect(tab.locator("#tip")).to_be_in_viewport(ratio=1)
    expect(tab.locator("#tip")).to_contain_text(names[1])
    expect(tab.locator("#tip")).to_contain_text("0.5 to 4")

    expect(tab.locator("body")).to_have_css("background-color", "rgb(23, 24, 27)")
    assert drawn(tab, "map", "data[0].colorscale[3][1]") == drawn(tab, "map", "layout.plot_bgcolor") == "#17181b"
    tab.emulate_media(color_scheme="light")
    tab.wait_for_function("() => document.getElementById('map').layout.plot_bgcolor === '#ffffff'")


def test_a_data_set_of_a_regression_is_sorted_by_error(visit, tmp_path):
    network = replace(ECHO, input_shape=(1,), layers={"out": Layer((1,))}, classes=None)
    dataset = [(np.full((steps, 1), value), 1.5) for steps, value in ((3, 1.0), (6, 4.0), (2, 1.5))]
    snn_tsa.explain_dataset(network, dataset, tmp_path / "all.h5", batch_size=2).save(tmp_path / "all.html")
    tab = visit((tmp_path / "all.html").read_text("utf-8"))
    expect(tab.locator("#verdict")).to_contain_text("Mean absolute error 1")
    tab.select_option("#sort", label="Largest error first")
    expect_listed(tab, 1, 0, 2)
    expect(tab.locator("#means-scale")).to_contain_text("raises")
    tab.mouse.click(*point(tab, "dots", 1.5, 1))
    expect_listed(tab, 0)
    tab.get_by_label("Open sample 0").click()
    expect(tab.locator("#title")).to_have_text("gradient: what drives the output")
    expect(tab.locator("#facts dd")).to_have_text(["0", "1", "1.5"])
    expect(tab.locator("#to")).to_have_value("2")


def test_several_labels_and_spike_counts_are_put_in_their_own_words(explanation_of):
    e = snn_tsa.explain(ECHO, np.array([[[1, -1, 2.0]]]), task="multilabel", labels=[[1, 1, 0]])
    (sample,) = samples_in(explanation_page(e).html)
    assert (sample["predicted"], sample["truth"], sample["kinds"]) == (
        "<i>tea</i>, =1+1",
        "<i>tea</i>, </title>",
        ["wrong"],
    )
    counted = explanation_of(
        np.ones((3, 1, 2)), margin=np.full(1, 0.5), bias_share=np.full(1, 0.25), residual=np.zeros(1)
    )
    (sample,) = samples_in(explanation_page(counted).html)
    assert [output["probability"] for output in sample["outputs"]] == [None] * 3
    assert "bias share 0.25 of the margin 0.5" in sample["maps"][0]["bias"]


@pytest.mark.parametrize("against", [None, "label"])
def test_a_wrong_sample_shows_why_it_beat_the_true_class_and_a_right_one_its_usual_map(visit, against):
    """Class 0 wins, class 1 is the runner-up, and the first sample is of class 2."""
    x = np.tile([8.0, 6, 3], (2, 2, 1))
    e = snn_tsa.explain(replace(ECHO, classes=None), x, labels=[2, 0], against=against)
    tab = visit(explanation_page(replace(e, of_spikes=True)).html, "#sample-0")
    expect(tab.locator("#title")).to_have_text("gradient: why class 0, not class 2")
    expect(tab.locator("#decision")).to_have_text(
        "Sample 0 at step 1: predicted class 0 (score 8 against 6 for class 1), but it is class 2 (score 3)"
    )
    expect(tab.locator("#hint")).to_have_text("Red cells speak for class 0, and blue ones for class 2.")
    assert drawn(tab, "map", "data[0].z") == [[4, 4], [0, 0], [-1.5, -1.5]]
    tab.click("#next")
    expect(tab.locator("#title")).to_have_text("gradient: why class 0, not the others (led by class 1)")
    np.testing.assert_allclose(drawn(tab, "map", "data[0].z"), snn_tsa.explain(ECHO, x).values[:, 1].T, rtol=1e-6)


def test_typed_steps_are_the_steps_shown(visit, explanation_of):
    tab = visit(explanation_page(explanation_of(np.ones((1000, 1, 2)))).html)
    expect(tab.locator("#to")).to_have_value("999")

    def expect_steps(first, last):
        expect(tab.locator("#map .xtitle")).to_have_text(f"Step, zoomed to steps {first} to {last} of 1000")

    for first, last in ((100, 200), (500, 600), (10, 20)):
        tab.locator("#from").select_text()
        tab.keyboard.type(f"{first}")
        tab.keyboard.press("Tab")
        tab.keyboard.type(f"{last}\n")
        expect_steps(first, last)
    for typed, steps in (
        ({"from": "700", "to": "800"}, (700, 800)),
        ({"to": "300", "from": "250"}, (250, 300)),
        ({"to": ""}, (250, 999)),
        ({"from": "", "to": "40"}, (0, 40)),
        ({"from": "990", "to": "5000"}, (990, 999)),
    ):
        for box, text in typed.items():
            tab.fill(f"#{box}", text)
        tab.keyboard.press("Enter")
        expect_steps(*steps)


def test_a_link_keeps_what_the_reader_chose(visit, explanation_of):
    values = np.random.default_rng(0).normal(size=(3, 100, 2, 40))
    html = explanation_page(explanation_of(values, values[0] > 0)).html
    tab = visit(html, "#sample-1")
    tab.select_option("#class", label="class 2")
    tab.select_option("#credit", "spikes")
    for box, text in {"from": "20", "to": "29", "top": "5", "bottom": "7"}.items():
        tab.fill(f"#{box}", text)
    tab.keyboard.press("Enter")
    expect(tab).to_have_url(re.compile("#sample-1&class=2&credit=spikes&steps=20-29&rows=5-7$"))

    other = visit(html, "#" + tab.url.partition("#")[2])
    expect(other.locator("#title")).to_have_text("tsa-s: why class 2")
    expected = np.where(values[0] > 0, values[2], 0)[20:30, 1, 5:8].T
    np.testing.assert_allclose(drawn(other, "map", "data[0].z"), expected, rtol=1e-6)
    other.goto(other.url.partition("#")[0] + "#sample-0&class=7&steps=9-x")
    expect(other.locator("#title")).to_have_text("tsa-s: why class 1")
    expect(other.locator("#to")).to_have_value("99")
    other.go_back()
    expect(other.locator("#to")).to_have_value("29")


def test_a_link_to_one_frame_of_a_single_sample(visit, explanation_of):
    tab = visit(explanation_page(explanation_of(np.ones((6, 1, 2, 3, 3)))).html)
    tab.select_option("#channel", "1")
    tab.select_option("#mode", "single")
    tab.fill("#frame", "4")
    tab.reload()
    expect(tab.locator("#showing")).to_have_text("Step 4")
    expect(tab.locator("#channel")).to_have_value("1")


@pytest.mark.parametrize(("held", "shown"), [([0, 2], "the overview"), ([2], "sample 2")])
def test_a_link_to_a_sample_that_is_not_there_says_so(visit, explanation_of, held, shown):
    tab = visit(explanation_page(explanation_of(np.ones((5, 3, 2)))[held]).html, "#sample-1")
    expect(tab.locator("#missing")).to_have_text(f"This page does not hold sample 1, so it shows {shown}.")
    expect(tab.locator("#missing")).to_be_in_viewport()
    tab.goto(tab.url.partition("#")[0] + "#sample-2&steps=1-2")
    expect(tab.locator("#missing")).to_be_hidden()


def test_the_reader_is_told_what_concerns_a_reader(visit):
    model, x, _ = made("loop inside")
    e = snn_tsa.explain(model, x, method="tsa-s", layer="lif1", silence={"lif1": [0]})
    e = replace(e, readout="returned", history=None, notes=(*e.notes, "TSA is weak. The default method is not."))
    tab = visit(explanation_page(e).html)
    expect(tab.locator("#means-group")).to_be_visible()
    text = tab.inner_text("body")
    tab.get_by_label("Open sample 0").click()
    expect(tab.locator("#decision")).to_contain_text("Sample 0")
    text += tab.inner_text("body")
    assert not re.search(r"target=|readout|returned|snn_tsa|Timeline|batch|default|\binput", text, re.IGNORECASE)
    for told in ("the spikes of layer lif1", "The network ran with neurons of 'lif1' silenced.", "TSA is weak."):
        assert told in text


def test_mean_maps_keep_time_and_keep_the_outcomes_apart(visit, tmp_path):
    """Each sample is one pulse. Of class 0, two are right, one is taken for class 1 and one for class 2."""

    def pulse(step, channel, size, steps=6):
        x = np.zeros((steps, 3))
        x[step, channel] = size * steps
        return x, 0

    dataset = [pulse(1, 0, 1), pulse(4, 1, 5), pulse(1, 0, 3, steps=3), pulse(5, 2, 7)]
    explained = snn_tsa.explain_dataset(replace(ECHO, classes=None), dataset, tmp_path / "all.h5", batch_size=2)
    tab = visit(explanation_page(explained).html)
    groups = [
        ("Why class 0", "2 samples of class 0"),
        *((f"Why class {n}, not class 0", f"1 sample of class 0, taken for class {n}") for n in "12"),
    ]
    expect(tab.locator("#cards span")).to_have_text([text for group in groups for text in group])
    for number, cell, mean, listed in ((0, (0, 1), 2, [0, 2]), (1, (1, 4), 5, [1]), (2, (2, 5), 7, [3])):
        tab.locator("#cards button").nth(number).click()
        expect(tab.locator("#means-group")).to_have_text(": ".join(groups[number]))
        expect_listed(tab, *listed)
        expected = np.zeros((3, 6))
        expected[cell] = mean
        np.testing.assert_allclose(drawn(tab, "means", "data[0].z"), expected, rtol=1e-6)
    expect_tip(tab, point(tab, "means", 5, 2), "Channel 2", "step 5", "Mean attribution: 7")


def test_a_cue_of_one_step_shows_in_the_mean_of_a_long_input(visit, explanation_of):
    values = np.zeros((995, 2, 2))
    values[503, :, 1], values[990:, :, 0] = 20, 1
    tab = visit(explanation_page(explanation_of(values)).html)
    expect(tab.locator("#means .xtitle")).to_have_text("Step")
    expect_tip(tab, point(tab, "means", 503, 1), "Channel 1", "steps 500 to 509", "Mean attribution in a step: 2")
    expect_tip(tab, point(tab, "means", 992, 0), "Channel 0", "steps 990 to 994", "Mean attribution in a step: 1")


def test_each_channel_is_drawn_as_what_it_is_and_a_spike_reads_as_one(visit, explanation_of):
    inputs = np.zeros((2000, 1, 6))
    inputs[:, 0, 0], inputs[100:300, 0, 1] = 50 * np.sin(np.arange(2000) / 40), np.sin(np.arange(200) / 9)
    inputs[1001, 0, 2], inputs[::50, 0, 3] = 1, np.linspace(0.1, 1, 40)
    tab = visit(explanation_page(explanation_of(np.where(inputs, 0.5, -2), inputs)).html)
    expect(tab.locator("#title")).to_have_text("tsa-s: why class 1")
    y = np.array(drawn(tab, "map", "data[1].y"), float)
    strokes = [stroke[1:] for stroke in np.split(np.r_[np.nan, y], np.flatnonzero(np.isnan(np.r_[np.nan, y])))]
    traces, ticks = [s for s in strokes if len(s) > 2], [s for s in strokes if len(s) == 2]
    assert [round(trace.mean()) for trace in traces] == [0, 1]
    assert [round(tick.mean()) for tick in ticks] == [2] + [3] * 40
    assert np.ptp(ticks[0]) == pytest.approx(0.56)  # The signals do not dwarf the spike.

    block = drawn(tab, "map", "data[0].dx")
    tab.mouse.move(*point(tab, "map", 1001 // block * block + (block - 1) / 2, 2))
    expect(tab.locator("#tip")).to_contain_text("Channel 2 step 1001 Input: 1 (around it, 0 to 1) Attribution: 0.5")
    expect(tab.locator("#tip")).to_contain_text(re.compile(r"The colour is that of a silence at step \d+: -2"))


def test_the_credit_to_silences_is_hatched_and_has_a_key(visit, explanation_of):
    inputs, values = np.zeros((2, 6, 1, 2))
    inputs[2, 0, 0], values[:4, 0, 0] = 1, 3
    tab = visit(explanation_page(explanation_of(values, inputs)).html)
    expect(tab.locator("#credit-key")).to_be_visible()
    hatch = np.array(drawn(tab, "map", "data[2].x"), float).reshape(-1, 5)
    assert hatch[:, :2].tolist() == [[-0.5, 1.5], [2.5, 3.5]]
    tab.select_option("#credit", "spikes")
    expect(tab.locator("#credit-key")).to_be_hidden()


def test_a_photograph_keeps_its_colours(visit, explanation_of):
    inputs = np.broadcast_to(np.array([4.0, 1, -1])[:, None, None], (2, 1, 3, 4, 4))
    tab = visit(explanation_page(explanation_of(inputs, inputs)).html)
    expect(tab.locator("#title")).to_have_text("tsa-s: why class 1")
    assert drawn(tab, "input-image", "getContext('2d').getImageData(0, 0, 1, 1).data.join()") == "255,102,0,255"


@pytest.fixture(scope="module")
def many_classes(explanation_of):
    """A page of 24 classes and 50 named channels. Sample `n` is of class `n`, and ranks the next ones below it."""
    scores = -((np.arange(24.0) - np.arange(24)[:, None]) % 24)
    numbers, names = np.arange(24), tuple(f"sensor {n}" for n in range(50))
    decisions = {"scores": scores, "prediction": numbers, "target": numbers, "labels": numbers}
    history = np.repeat(scores[:, None], 40, 1)
    return explanation_page(explanation_of(np.ones((5, 24, 50)), channels=names, history=history, **decisions)).html


def test_on_a_phone_a_wide_matrix_says_so_and_channels_can_be_zoomed(visit, many_classes, whole_page):
    tab = visit(many_classes, **PHONE)
    expect(tab.locator("#wider")).to_be_in_viewport()
    last = tab.locator("#tally button").last
    last.scroll_into_view_if_needed()
    expect(tab.locator("#tally tbody th").last).to_be_in_viewport(ratio=0.9)
    last.tap()
    tab.get_by_label("Open sample 23").tap()
    tab.get_by_label("First channel").select_option(label="sensor 40")
    tab.get_by_label("Last channel").select_option(label="sensor 42")
    expect(tab.locator("#map .ytick text")).to_have_text(["sensor 40", "sensor 41", "sensor 42"])
    assert tab.evaluate("document.documentElement.scrollWidth") == 400

    tab = visit(whole_page, **PHONE)
    expect(tab.locator("#tally button").last).to_be_in_viewport(ratio=1)
    expect(tab.locator("#wider")).to_be_hidden()


def test_a_class_keeps_its_colour(visit, many_classes):
    tab, colours = visit(many_classes), {}
    for sample in (0, 5, 14):
        tab.goto(f"{tab.url.partition('#')[0]}#sample-{sample}")
        expect(tab.locator("#decision")).to_contain_text(f"Sample {sample} ")
        keys = tab.locator("#scores td:first-child").evaluate_all("all => all.map(each => each.style.borderColor)")
        lines = drawn(tab, "history", "data.map(line => line.line.color)")
        for index, key, line in zip(range(sample, sample + 10), keys, lines, strict=True):
            assert colours.setdefault(index, line) == line and key == f"rgb{tuple(bytes.fromhex(line[1:]))}"
    assert len(set(colours.values())) == 24


def test_the_keyboard_never_loses_its_place(visit, whole_page):
    tab = visit(whole_page)
    tab.locator("#more").press("Enter")
    expect(tab.get_by_label("Open sample 50", exact=True)).to_be_focused()
    tab.locator("#tally button").nth(7).press("Enter")
    tab.locator("#clear").press("Enter")
    expect(tab.locator("#filter")).to_be_focused()
    tab.select_option("#filter", "wrong")
    tab.get_by_label("Open sample 500").press("Enter")
    expect(tab.locator("#title")).to_be_focused()
    tab.locator("#next").press("Enter")
    expect(tab.locator("#sample")).to_be_focused()  # The arrow is disabled at the end of the list.
    tab.locator("#back").press("Enter")
    expect(tab.get_by_label("Open sample 803")).to_be_focused()


def test_the_page_works_in_firefox(whole_page, tmp_path):
    firefox = needed(shutil.which("firefox-esr") or shutil.which("firefox"), "firefox on PATH")
    needed(find_spec("marionette_driver"), "the package marionette-driver")
    from marionette_driver import Wait
    from marionette_driver.marionette import Marionette

    (tmp_path / "page.html").write_text(whole_page, "utf-8")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    driver = Marionette(bin=firefox, port=port, headless=True, workspace=str(tmp_path), gecko_log=str(tmp_path))
    try:
        driver.start_session()
        driver.set_window_rect(width=1300, height=1000)
        driver.navigate((tmp_path / "page.html").as_uri())

        def shown(selector, text=""):
            def matching(_):
                return [each for each in driver.find_elements("css selector", selector) if text in each.text]

            return Wait(driver, timeout=30).until(matching, message=f"No {selector} shows {text!r}")[0]

        shown("#cards button", "Why </title>")
        shown("#tally tbody tr:last-child button").click()
        shown("#list tbody button", "500").click()
        shown("#decision", "Sample 500 at 2025-05-15 00:00:03 (step 3): predicted <i>tea</i>")
        driver.actions.sequence("pointer", "mouse").pointer_move(60, -80, origin=shown("#map")).perform()
        assert shown("#tip", "Channel 0").text.splitlines()[2:] == ["Input: 1", "Attribution: 0.25"]
        driver.find_element("css selector", "#busy").click()
        Wait(driver, timeout=30).until(lambda _: driver.get_url().endswith("#sample-500&steps=0-3"))
        driver.go_back()
        shown("#count", "1 sample")
    finally:
        driver.cleanup()
