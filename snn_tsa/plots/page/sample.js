// The view of one sample: its map, its scores and its timeline.

const [outputWord, outputsWord] = data.outputWords;
const isRegression = data.task === "regression";

function drawFacts() {
  const { sample } = view;
  const facts = {
    Sample: String(sample.number),
    [isRegression ? "Output" : "Predicted"]: sample.predicted,
    [`True ${isRegression ? "value" : outputWord}`]: sample.truth,
    Outcome: data.overview ? sample.kinds.join(", ") : sample.kinds.filter((kind) => kind !== "unsure").join(", "),
  };
  const known = Object.entries(facts).filter(([, text]) => text);
  byId("facts").replaceChildren(...known.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));

  const some =
    sample.outputs.length < data.outputs ? `, for ${sample.outputs.length} of ${data.outputs} ${outputsWord}` : "";
  byId("scores-title").textContent = (isRegression ? "Outputs" : "Scores") + some;
  const line = (tag, ...contents) =>
    element("tr", {}, ...contents.filter(Boolean).map((content) => element(tag, {}, content)));
  const rows = sample.outputs.map(({ name, score, probability, truth }, n) => {
    const row = line(
      "td",
      element("span", {}, name, element("small", {}, truth && ` ${truth}`)),
      number(score),
      probability,
    );
    row.firstChild.style.borderColor = LINES[n];
    return { row, score };
  });
  if (!isRegression) rows.sort((a, b) => b.score - a.score);
  const head = line("th", capital(outputWord), isRegression ? "Value" : "Score", sample.outputs[0].probability && "p");
  byId("scores").replaceChildren(head, ...rows.map(({ row }) => row));
}

function drawHistory() {
  const { history, outputs } = view.sample;
  const what = isRegression ? "outputs" : "scores";
  byId("history").hidden = !history;
  byId("history-hint").textContent = history
    ? `The ${what} as if the input had ended there, kept at ${history.steps.length} of the steps up to the one explained.`
    : `With the ${data.readout} readout, this explanation holds no ${what} for earlier steps. snn_tsa.timeline computes them.`;
  if (!history) return null;
  const at = (point, output) => view.history[point * outputs.length + output];
  const lines = outputs.map((_, n) => ({
    x: history.steps,
    y: history.steps.map((_, point) => at(point, n)),
    mode: "lines+markers",
    marker: { size: 3 },
    line: { color: LINES[n], width: 1.5 },
  }));
  const finite = view.history.filter(Number.isFinite);
  const yaxis = {
    range: padded(Math.min(...finite), Math.max(...finite)),
    fixedrange: true,
    nticks: 5,
    zeroline: data.task === "multilabel",
  };
  return chart("history", lines, timeLayout("history", 140, { ...yaxis, zerolinecolor: colour("grey") }), (x) => {
    const gaps = history.steps.map((step) => Math.abs(step - x));
    const point = gaps.indexOf(Math.min(...gaps));
    const order = range(0, outputs.length).sort((a, b) => (isRegression ? 0 : at(point, b) - at(point, a)));
    return [timeText(history.steps[point]), ...order.map((n) => `${outputs[n].name}: ${number(at(point, n))}`)];
  });
}

async function drawSample() {
  const count = view.sample.steps;
  view.steps = view.zoom && view.zoom[0] < count ? [view.zoom[0], Math.min(view.zoom[1], count)] : [0, count];
  Object.assign(byId("from"), { min: 0, max: count - 1, value: view.steps[0] });
  Object.assign(byId("to"), { min: 0, max: count - 1, value: view.steps[1] - 1 });
  await Promise.all([isImage ? drawFilm() : drawRows(), drawHistory()]);
  showTip();
  for (const plot of ["map", "totals", "history"].map(byId).filter((each) => each.on && !each.zooms)) {
    plot.zooms = true;
    plot.on("plotly_relayout", (change) => onDrag(plot, change));
    plot.on("plotly_doubleclick", byId("all").onclick);
  }
}

function zoom(steps, rows = view.rows) {
  Object.assign(view, { zoom: steps, rows });
  return drawSample();
}

function onDrag(plot, change) {
  const dragged = (axis, count, shown) => {
    if (!(`${axis}.range[0]` in change || `${axis}.range[1]` in change)) return shown;
    const [low, high] = [...plot.layout[axis].range].sort((a, b) => a - b);
    const size = Math.min(count, Math.max(2, Math.round(high - low)));
    const first = clamp(Math.round(low + 0.5), 0, count - size);
    return [first, first + size];
  };
  zoom(dragged("xaxis", view.sample.steps, view.zoom), dragged("yaxis", channels, view.rows));
}

function onTyped() {
  const [first, last] = ["from", "to"].map((id) =>
    clamp(Math.round(byId(id).valueAsNumber || 0), 0, view.sample.steps - 1),
  );
  zoom([Math.min(first, last), Math.max(first, last) + 1]);
}

// The part of a map that the reader asks for. The choice is offered only if spikes and silences both have credit.
function credited(values, inputs) {
  const both = [true, false].every((spike) =>
    values.some((value, cell) => value !== 0 && (inputs[cell] !== 0) === spike),
  );
  const kind = both ? byId("credit").value : "all";
  byId("credits").hidden = !both;
  return kind === "all"
    ? values
    : values.map((value, cell) => ((inputs[cell] !== 0) === (kind === "spikes") ? value : 0));
}

let wanted = null;

async function showSample(sample) {
  const request = (wanted = { sample });
  const map = sample.maps[view.target ?? sample.first];
  const [all, inputs, history] = await Promise.all([
    unpack(map.values, sample.steps * cells),
    unpack(sample.inputs, sample.steps * cells),
    sample.history && unpack(sample.history.scores, sample.history.steps.length * sample.outputs.length),
  ]);
  if (request !== wanted) return; // The reader has moved on meanwhile.
  const values = credited(all, inputs);
  Object.assign(view, { sample, map, values, inputs, history, peak: largest(values) });
  drawFacts();
  await drawSample();
  document.title = byId("title").textContent = `${data.method}: ${map.question}`;
  const decision = `Sample ${sample.number} at ${timeText(sample.at)}: ${sample.decision}`;
  byId("decision").textContent = [decision, `${data.readout} readout`, map.bias].filter(Boolean).join("; ");
}

function setUpSample() {
  for (const each of document.querySelectorAll(".for-images")) each.hidden = !isImage;
  byId("map").hidden = isImage;
  if (isImage) setUpFilm();
  const following = data.decides ? [["", data.task === "classes" ? "The predicted class" : "The highest score"]] : [];
  fill("class", [...following, ...(data.targets ?? []).entries()]);
  byId("target-word").textContent = capital(outputWord);
  byId("targets").hidden = !data.targets;
  if (!data.targets && data.outputs > 1) {
    byId("one-map").textContent =
      `This page holds one map for each sample. For every ${outputWord}, explain with target="all".`;
  }
  fill("credit", [
    ["all", "all cells"],
    ["spikes", "spikes"],
    ["silences", "silences"],
  ]);
  byId("credit").value = isImage ? "spikes" : "all";
  const input = isImage
    ? "Grey under the map is the input, and each image has its own scale."
    : "Marks in a row are its input.";
  const handling = touch.matches
    ? "Tap a cell to read it."
    : "Drag across a time plot to zoom, and point at a cell to read it.";
  byId("hint").textContent = `Red ${redDoes} the target and blue ${blueDoes} it. ${input} ${handling}`;
  byId("notes").textContent = data.notes.join(" ");

  byId("class").onchange = byId("credit").onchange = () => {
    view.target = data.targets && byId("class").value ? Number(byId("class").value) : null;
    showSample(wanted.sample);
  };
  byId("from").onchange = byId("to").onchange = onTyped;
  byId("busy").onclick = () => zoom(view.map.busy, [0, channels]);
  byId("all").onclick = () => zoom(null, [0, channels]);
}
