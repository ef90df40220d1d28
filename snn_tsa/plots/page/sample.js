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
  const rows = sample.outputs.map(({ name, colour, score, probability, truth }) => {
    const row = line(
      "td",
      element("span", {}, name, element("small", {}, truth && ` ${truth}`)),
      number(score),
      probability,
    );
    row.firstChild.style.borderColor = colour;
    return { row, score };
  });
  if (!isRegression) rows.sort((a, b) => b.score - a.score);
  const chance = sample.outputs[0].probability && "Probability";
  const head = line("th", capital(outputWord), isRegression ? "Value" : "Score", chance);
  byId("scores").replaceChildren(head, ...rows.map(({ row }) => row));
}

function drawHistory() {
  const { history, outputs } = view.sample;
  const what = isRegression ? "outputs" : "scores";
  byId("timeline").hidden = !history;
  if (!history) return null;
  byId("history-hint").textContent =
    `The ${what} as if the input had ended at each dot. The lines have the colours in the table of ${what}.`;
  const at = (point, output) => view.history[point * outputs.length + output];
  const lines = outputs.map((output, n) => ({
    x: history.steps,
    y: history.steps.map((_, point) => at(point, n)),
    mode: "lines+markers",
    marker: { size: 3 },
    line: { color: output.colour, width: 1.5 },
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

// Each range that the reader can zoom, with its two boxes. An empty box stands for the edge on its side.
const RANGES = { steps: ["from", "to"], ...(rowsZoom && { rows: ["top", "bottom"] }) };
const sizeOf = (axis) => (axis === "steps" ? view.sample.steps : channels);

function fillBoxes(keepEmpty) {
  for (const [axis, ids] of Object.entries(RANGES)) {
    const [first, stop] = view[axis];
    ids.map(byId).forEach((box, side) => {
      Object.assign(box, { min: 0, max: sizeOf(axis) - 1, placeholder: side * (sizeOf(axis) - 1) });
      const value = String(side ? stop - 1 : first);
      if (box.value !== value && !(keepEmpty && box.value === "")) box.value = value;
    });
  }
}

// The end that was just entered holds. If the other lies on its wrong side, that one opens to the edge.
function onTyped(axis, side) {
  const [boxes, last] = [RANGES[axis].map(byId), sizeOf(axis) - 1];
  const ends = boxes.map((box, n) => (box.value === "" ? n * last : clamp(Math.round(box.value), 0, last)));
  if (ends[0] > ends[1]) {
    ends[1 - side] = side ? 0 : last;
    boxes[1 - side].value = boxes[1 - side].options ? ends[1 - side] : "";
  }
  view[axis === "steps" ? "zoom" : "rows"] = [ends[0], ends[1] + 1];
  drawSample(true);
}

async function drawSample(isTyped = false) {
  const count = view.sample.steps;
  view.steps = view.zoom && view.zoom[0] < count ? [view.zoom[0], Math.min(view.zoom[1], count)] : [0, count];
  fillBoxes(isTyped);
  noteAddress();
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

// The part of a map that the reader asks for. The choice is offered only if spikes and silences both have credit.
function credited(values, inputs) {
  const both = [true, false].every((spike) =>
    values.some((value, cell) => value !== 0 && (inputs[cell] !== 0) === spike),
  );
  const kind = both ? byId("credit").value : "all";
  byId("credits").hidden = byId("credit-hint").hidden = !both;
  return kind === "all"
    ? values
    : values.map((value, cell) => ((inputs[cell] !== 0) === (kind === "spikes") ? value : 0));
}

// What the colours mean in the map on show.
function colourText({ target, rival, bias }) {
  const against = rival === null ? `against it` : `for ${rival}`;
  const meaning = data.decides
    ? `Red cells speak for ${target}, and blue ones ${against}.`
    : `Red cells raise ${target}${rival === null ? "" : ` above ${rival}`}, and blue ones lower it.`;
  const terms = [
    bias.includes("margin") && "The margin is the number that the map shares out.",
    bias.includes("bias share") && "The bias share comes from the network itself, and from no cell.",
    bias.includes("residual") && "The residual could not be traced to any cell.",
  ];
  return [meaning, ...terms.filter(Boolean)].join(" ");
}

let wanted = null;

async function showSample(sample) {
  const request = (wanted = { sample });
  const map = sample.maps[byId("class").value || sample.first];
  const [all, inputs, history] = await Promise.all([
    unpack(map.values, sample.steps * cells),
    unpack(sample.inputs, sample.steps * cells),
    sample.history && unpack(sample.history.scores, sample.history.steps.length * sample.outputs.length),
  ]);
  if (request !== wanted) return; // The reader has moved on meanwhile.
  const values = credited(all, inputs);
  Object.assign(view, { sample, map, values, inputs, history, peak: largest(values) });
  drawFacts();
  byId("hint").textContent = colourText(map);
  const decision = `Sample ${sample.number} at ${timeText(sample.at)}: ${sample.decision}`;
  await drawSample();
  if (request !== wanted) return;
  document.title = byId("title").textContent = `${data.method}: ${map.question}`;
  byId("decision").textContent = [decision, map.bias].filter(Boolean).join("; ");
}

// Boxes for the first and the last row, which a finger cannot drag to. Named channels are chosen by name.
function setUpRows() {
  const what = ofLayer ? "neuron" : "channel";
  const box = (id, end) => {
    const made = data.channels ? element("select") : element("input", { type: "number" });
    data.channels?.forEach((name, row) => made.add(new Option(name, row)));
    return Object.assign(made, { id, ariaLabel: `${end} ${what}` });
  };
  byId("rows").append(`${capital(what)}s `, box("top", "First"), " to ", box("bottom", "Last"));
  byId("rows").hidden = false;
}

function setUpSample() {
  for (const each of document.querySelectorAll(".for-images")) each.hidden = !isImage;
  byId("map").hidden = isImage;
  if (isImage) setUpFilm();
  if (rowsZoom) setUpRows();
  const following = data.decides ? [["", data.task === "classes" ? "The predicted class" : "The highest score"]] : [];
  fill("class", data.targets ? [...following, ...data.targets.entries()] : []);
  byId("target-word").textContent = capital(outputWord);
  byId("targets").hidden = !data.targets;
  fill("credit", [
    ["all", "all cells"],
    ["spikes", "spikes"],
    ["silences", "silences"],
  ]);
  byId("credit").value = isImage ? "spikes" : "all";
  const what = ofLayer ? `the spikes${ofLayer}` : "the input";
  const marks = isImage
    ? `Grey under the map shows ${what}, and each image has its own scale.`
    : `Marks in the rows show ${what}.`;
  const handling = touch.matches
    ? "Tap a cell to read it, and zoom with the boxes above the map."
    : "Drag across a time plot to zoom, and point at a cell to read it.";
  byId("input-hint").textContent = `${marks} ${handling}`;
  byId("notes").textContent = [`The map was made by the method ${data.method}.`, ...data.notes].join(" ");

  byId("class").onchange = byId("credit").onchange = () => showSample(wanted.sample);
  for (const [axis, ids] of Object.entries(RANGES)) {
    ids.forEach((id, side) => (byId(id).onchange = () => onTyped(axis, side)));
  }
  byId("busy").onclick = () => zoom(view.map.busy, [0, channels]);
  byId("all").onclick = () => zoom(null, [0, channels]);
}
