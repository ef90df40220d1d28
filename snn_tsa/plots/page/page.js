// Draws the data that page.py packs. Names reach the page only through textContent or literal().
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const [channels, height, width] = data.shape;
const isImage = data.shape.length > 1;
const pixels = isImage ? height * width : 1;
const cells = channels * pixels;
const [blueDoes, redDoes] = data.signs;

// What is on show. `steps` and `rows` are [first, stop). `frame` is a step, or null for the sum.
const view = { sample: null, map: null, values: null, inputs: null, steps: null, rows: [0, channels], frame: null };

const CONFIG = {
  responsive: true,
  displaylogo: false,
  showTips: false,
  typesetMath: false,
  doubleClick: false,
  modeBarButtons: [["zoom2d", "pan2d", "toImage"]],
};
const FONT = { family: "system-ui, sans-serif", size: 12, color: "#1c1c1c" };
const AXIS = { showgrid: false, zeroline: false, linecolor: "#d4d4d4", mirror: true, automargin: true };
const HEATMAP = { type: "heatmap", hoverinfo: "none", showscale: false };

// Text

const literal = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const short = (name) => (name.length > 40 ? `${name.slice(0, 20)}…${name.slice(-19)}` : name);
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const number = (value, digits = 4) => String(Number(value.toPrecision(digits)));
const channelName = (index) => data.channels?.[index] ?? `${data.unit} ${index}`;
const isoTime = (seconds) => new Date(Math.round(seconds * 1000)).toISOString();
const clockTime = (seconds) => isoTime(seconds).slice(11, 23).replace(/\.?0*$/, "");

function timeText(step) {
  const seconds = step * (data.step ?? 1);
  if (data.start !== null) return `${clockTime(data.start + seconds)} (step ${step})`;
  return data.step === null ? `step ${step}` : `${number(seconds, 10)} s (step ${step})`;
}

// Axes. Their coordinates are steps and channel numbers.

const range = (first, stop, gap = 1) =>
  Array.from({ length: Math.max(0, Math.ceil((stop - first) / gap)) }, (_, n) => first + n * gap);

function roundGap(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

const multiples = (low, high, gap) => range(Math.ceil(low / gap), Math.floor(high / gap) + 1).map((n) => n * gap);

function timeAxis() {
  const [first, stop] = view.steps;
  const origin = data.start ?? 0;
  const step = data.step ?? 1;
  const least = Math.max(step, ((stop - first) * step * 110) / Math.max(220, byId("time").clientWidth));
  let [gap, label] = [roundGap(least), (seconds) => number(seconds, 10)];
  let title = data.step === null ? "Step" : "Time in seconds";
  if (data.start !== null) {
    gap = least < 1 ? gap : (data.roundSeconds.find((s) => s >= least) ?? Math.ceil(least / 86400) * 86400);
    label = (seconds) => (gap < 3600 ? "" : `${isoTime(seconds).slice(5, 10)} `) + clockTime(seconds);
    title = `Time from ${isoTime(origin + first * step).slice(0, 10)} ${data.zone ?? ""}`;
  }
  const ticks = multiples(origin + first * step, origin + (stop - 1) * step, gap);
  return {
    ...AXIS,
    range: [first - 0.5, stop - 0.5],
    title: { text: literal(title), standoff: 8 },
    ticks: "outside",
    tickvals: ticks.map((seconds) => (seconds - origin) / step),
    ticktext: ticks.map(label),
  };
}

function rowAxis(room) {
  const [first, stop] = view.rows;
  const least = Math.max(1, ((stop - first) * 14) / room);
  const tickvals = multiples(first, stop - 1, data.channels ? Math.ceil(least) : roundGap(least));
  return {
    ...AXIS,
    range: [stop - 0.5, first - 0.5],
    fixedrange: channels <= 32,
    title: { text: data.channels ? "" : literal(data.unit) },
    tickvals,
    ticktext: tickvals.map((row) => literal(short(data.channels?.[row] ?? String(row)))),
  };
}

function timeLayout(plotHeight, yaxis) {
  const upright = (x, line) => ({ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line });
  const shapes = [];
  if (view.sample.at < data.steps - 1) shapes.push(upright(view.sample.at + 0.5, { width: 1, dash: "dash" }));
  if (view.frame !== null) shapes.push(upright(view.frame, { width: 2 }));
  const margin = { l: 60, r: 20, t: 26, b: 50 };
  const dragmode = byId("time").layout?.dragmode ?? "zoom";
  return { height: plotHeight + 76, margin, font: FONT, showlegend: false, dragmode, shapes, yaxis, xaxis: timeAxis() };
}

const largest = (values) => values.reduce((most, value) => Math.max(most, Math.abs(value)), 0);

function mapTrace(z, limit) {
  return {
    ...HEATMAP,
    z,
    zmin: -(limit || 1),
    zmax: limit || 1,
    colorscale: data.colours.map((colour, n) => [n / (data.colours.length - 1), colour]),
    showscale: limit > 0,
    colorbar: {
      thickness: 12,
      outlinecolor: "#d4d4d4",
      exponentformat: "e",
      title: { text: `← ${blueDoes}    ${redDoes} →`, side: "right" },
    },
  };
}

// Channels by time

// Cells too small to see are drawn in blocks. Each block shows its strongest cell, so that none vanishes.
function pooled(stepsInBlock, rowsInBlock) {
  const [[first, stop], [top, bottom]] = [view.steps, view.rows];
  const block = (row, step) => {
    let [peak, activity] = [step * channels + row, 0];
    const [lastStep, lastRow] = [Math.min(stop, step + stepsInBlock), Math.min(bottom, row + rowsInBlock)];
    for (let t = step; t < lastStep; t++) {
      for (let cell = t * channels + row; cell < t * channels + lastRow; cell++) {
        if (Math.abs(view.values[cell]) > Math.abs(view.values[peak])) peak = cell;
        activity += Math.abs(view.inputs[cell]);
      }
    }
    return { peak, value: view.values[peak], activity: activity / (lastStep - step) / (lastRow - row) };
  };
  return range(top, bottom, rowsInBlock).map((row) => range(first, stop, stepsInBlock).map((t) => block(row, t)));
}

// The input inside its rows: a trace if it is analog, else a tick whose length shows the count.
function inputMarks(blocks, place) {
  const [x, y] = [[], []];
  const most = largest(blocks.map((row) => largest(row.map((block) => block.activity))));
  const signed = view.inputs.some((value) => value < 0) && place.dx === 1;
  blocks.forEach((row, n) => {
    const centre = place.y0 + n;
    const levels = row.map((block) => view.inputs[block.peak]);
    const [low, high] = [Math.min(...levels), Math.max(...levels)];
    row.forEach(({ activity }, column) => {
      const time = place.x0 + column * place.dx;
      const half = 0.28 * (0.2 + (0.8 * activity) / most);
      if (view.sample.analog) {
        x.push(time);
        y.push(centre - (0.7 * (levels[column] - (low + high) / 2)) / (high - low || 1));
      } else if (activity) {
        x.push(time, time, null);
        y.push(...(signed ? [centre, centre - 1.5 * half * Math.sign(levels[column])] : [centre - half, centre + half]), null);
      }
    });
    x.push(null);
    y.push(null);
  });
  return { x, y, mode: "lines", hoverinfo: "skip", line: { color: "#1c1c1c", width: 1, simplify: false } };
}

// Where rows are too thin for marks, the input is light grey wherever the map is pale.
function inputShade(blocks, place, limit) {
  const most = largest(blocks.map((row) => largest(row.map((block) => block.activity))));
  const shade = ({ activity, value }) =>
    activity && (0.2 + (0.8 * activity) / most) * Math.max(0, 1 - (6 * Math.abs(value)) / (limit || 1));
  const colorscale = [[0, "rgba(0,0,0,0)"], [1, "rgba(0,0,0,0.12)"]];
  return { ...HEATMAP, ...place, z: blocks.map((row) => row.map(shade)), zmin: 0, zmax: 1, colorscale, hoverinfo: "skip" };
}

function drawTimeline() {
  const room = Math.min(460, Math.max(220, 28 * channels));
  const [steps, rows] = [view.steps[1] - view.steps[0], view.rows[1] - view.rows[0]];
  const dx = Math.ceil((2.5 * steps) / Math.max(200, byId("time").clientWidth - 220));
  const dy = Math.ceil((2 * rows) / room);
  const place = { x0: view.steps[0] + (dx - 1) / 2, dx, y0: view.rows[0] + (dy - 1) / 2, dy };
  const blocks = pooled(dx, dy);
  const z = blocks.map((row) => row.map((block) => block.value));
  const limit = largest(z.map(largest));
  const input = room / rows >= 6 ? inputMarks(blocks, place) : inputShade(blocks, place, limit);
  byId("time").describe = ({ pointIndex: [row, column] }) => {
    const { peak, value } = blocks[row][column];
    const lines = [channelName(peak % channels), timeText(Math.floor(peak / channels))];
    lines.push(`${data.source}: ${number(view.inputs[peak])}`, `Attribution: ${number(value)}`);
    return dx * dy > 1 ? [...lines, "The strongest cell here; zoom in for the rest"] : lines;
  };
  noteIfEmpty(limit);
  const layout = timeLayout(room, rowAxis(room));
  layout.xaxis.range[1] = view.steps[0] + z[0].length * dx - 0.5;
  layout.yaxis.range[0] = view.rows[0] + z.length * dy - 0.5;
  return Plotly.react("time", [{ ...mapTrace(z, limit), ...place }, input], layout, CONFIG);
}

function noteIfEmpty(limit) {
  const why = () => (largest(view.values) ? "No attribution in this view." : "The map is empty: every value is zero.");
  byId("note").textContent = limit ? "" : why();
}

// Image-like input

// The sum over steps [first, stop) and over the chosen channels, as one flat image.
function image(array, first, stop) {
  const chosen = byId("channel").selectedIndex;
  const sum = new Float64Array(pixels);
  for (const step of range(first, stop)) {
    for (const channel of chosen ? [chosen - 1] : range(0, channels)) {
      const offset = step * cells + channel * pixels;
      for (let pixel = 0; pixel < pixels; pixel++) sum[pixel] += array[offset + pixel];
    }
  }
  return sum;
}

// What each step adds up to, and the one scale that all frames share.
function survey() {
  view.totals = { for: [], against: [], values: 0, inputs: 0 };
  for (const step of range(...view.steps)) {
    const values = image(view.values, step, step + 1);
    view.totals.for.push(values.reduce((sum, value) => sum + Math.max(value, 0), 0));
    view.totals.against.push(values.reduce((sum, value) => sum + Math.min(value, 0), 0));
    view.totals.values = Math.max(view.totals.values, largest(values));
    view.totals.inputs = Math.max(view.totals.inputs, largest(image(view.inputs, step, step + 1)));
  }
}

function drawImages() {
  const summed = view.frame === null;
  const span = summed ? view.steps : [view.frame, view.frame + 1];
  const [values, inputs] = [image(view.values, ...span), image(view.inputs, ...span)];
  const grid = (flat) => range(0, height).map((y) => Array.from(flat.subarray(y * width, (y + 1) * width)));
  const when = summed ? `sum of steps ${span[0]} to ${span[1] - 1}` : timeText(view.frame);
  const bare = { ...AXIS, showticklabels: false, ticks: "", fixedrange: true, constrain: "domain" };
  const across = (domain, anchor, text) => ({ ...bare, domain, anchor, side: "top", title: { text, standoff: 6 } });
  const scaleratio = Math.min(2, Math.max(1 / 3, height / width)) / (height / width);
  const down = (anchor) => ({ ...bare, anchor, scaleanchor: anchor, scaleratio, range: [height - 0.5, -0.5] });
  const layout = {
    height: 360,
    margin: { l: 10, r: 10, t: 26, b: 6 },
    font: FONT,
    xaxis: { ...across([0, 0.49], "y", data.source), constraintoward: "right" },
    xaxis2: { ...across([0.51, 1], "y2", "Attribution"), constraintoward: "left" },
    yaxis: down("x"),
    yaxis2: down("x2"),
  };
  const zmax = (summed ? largest(inputs) : view.totals.inputs) || 1;
  const zmin = inputs.some((value) => value < 0) ? -zmax : 0;
  const traces = [
    { ...HEATMAP, z: grid(inputs), zmin, zmax, colorscale: [[0, "#ffffff"], [1, "#1c1c1c"]] },
    { ...mapTrace(grid(values), summed ? largest(values) : view.totals.values), xaxis: "x2", yaxis: "y2" },
  ];
  byId("images").describe = ({ x, y }) => [
    `${byId("channel").selectedOptions[0].textContent}, y ${y}, x ${x}`,
    when,
    `${data.source}: ${number(inputs[y * width + x])}`,
    `Attribution: ${number(values[y * width + x])}`,
  ];
  showTip(view.hover);
  byId("showing").textContent = when;
  Object.assign(byId("frame"), { min: view.steps[0], max: view.steps[1] - 1, value: view.frame ?? view.steps[0] });
  noteIfEmpty(view.totals.values);
  return Promise.all([Plotly.react("images", traces, layout, { ...CONFIG, modeBarButtons: [["toImage"]] }), drawTotals()]);
}

function drawTotals() {
  const x = range(...view.steps);
  const area = (y, color) => ({ x, y, mode: "lines", fill: "tozeroy", hoverinfo: "none", line: { color, width: 1, shape: "hvh" } });
  byId("time").describe = ({ pointIndex }) => [
    timeText(x[pointIndex]),
    `${capital(redDoes)}: ${number(view.totals.for[pointIndex])}`,
    `${capital(blueDoes)}: ${number(view.totals.against[pointIndex])}`,
  ];
  const yaxis = { ...AXIS, fixedrange: true, exponentformat: "e", title: { text: "Total" } };
  const traces = [area(view.totals.for, data.colours.at(-1)), area(view.totals.against, data.colours[0])];
  return Plotly.react("time", traces, { ...timeLayout(80, yaxis), hovermode: "x" }, CONFIG);
}

// Controls

async function unpack(text) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
  return new Float32Array(await new Response(stream).arrayBuffer());
}

function fill(id, names) {
  byId(id).replaceChildren();
  for (const name of names) byId(id).add(new Option(name));
  byId(id).disabled = names.length < 2;
}

function zoom(steps, rows = [0, channels]) {
  Object.assign(view, { steps, rows });
  if (view.hover?.plot === byId("time")) {
    Plotly.Fx.unhover("time"); // Other cells now lie under the pointer.
    showTip(null);
  }
  if (!isImage) return drawTimeline();
  if (view.frame < steps[0] || view.frame >= steps[1]) view.frame = null;
  survey();
  return drawImages();
}

async function showMap() {
  const chosen = () => data.samples[byId("sample").selectedIndex].maps[byId("class").selectedIndex];
  const [sample, map] = [data.samples[byId("sample").selectedIndex], chosen()];
  const [values, inputs] = await Promise.all([unpack(map.values), unpack(sample.inputs)]);
  if (map !== chosen()) return; // The reader has moved on meanwhile.
  // Another class of the same sample keeps the zoom, so that the two compare.
  const shown = sample === view.sample ? [view.steps, view.rows] : [isImage ? [0, data.steps] : map.busy];
  Object.assign(view, { sample, map, values, inputs });
  await zoom(...shown);
  document.title = byId("title").textContent = `${data.method}: ${map.question}`;
  byId("decision").textContent = `${sample.decision}, with the ${data.readout} readout${map.bias && `; ${map.bias}`}`;
}

function showSample() {
  const sample = data.samples[byId("sample").selectedIndex];
  fill("class", sample.maps.map((map) => map.target));
  byId("class").selectedIndex = sample.first;
  return showMap();
}

function onDrag(change) {
  const dragged = (axis, count, shown) => {
    const ends = [change[`${axis}.range[0]`], change[`${axis}.range[1]`]];
    if (ends.every((end) => end === undefined)) return shown;
    const [low, high] = [...byId("time").layout[axis].range].sort((a, b) => a - b);
    const size = Math.min(count, Math.max(2, Math.round(high - low)));
    const first = Math.max(0, Math.min(count - size, Math.round(low + 0.5)));
    return [first, first + size];
  };
  zoom(dragged("xaxis", data.steps, view.steps), dragged("yaxis", channels, view.rows));
}

// `hover` is { plot, point, event }, or null to hide the tip.
function showTip(hover) {
  view.hover = hover;
  const tip = Object.assign(byId("tip"), { hidden: !hover });
  if (!hover) return;
  tip.textContent = hover.plot.describe(hover.point).join("\n");
  tip.style.left = `${Math.max(0, Math.min(hover.event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(hover.event.clientY + 14, innerHeight - tip.offsetHeight - 4)}px`;
}

let player = null;

function showFrame(frame) {
  view.frame = frame;
  drawImages();
}

function setPlaying(playing) {
  const next = () => showFrame(view.frame === null || view.frame + 1 >= view.steps[1] ? view.steps[0] : view.frame + 1);
  clearInterval(player);
  player = playing ? setInterval(next, 120) : null;
  byId("play").textContent = playing ? "Pause" : "Play";
}

function stopAt(frame) {
  setPlaying(false);
  showFrame(frame);
}

for (const element of document.querySelectorAll(".for-images")) element.hidden = !isImage;
byId("colours").textContent = `Red ${redDoes} the target and blue ${blueDoes} it.`;
fill("sample", data.samples.map((sample, n) => `${n}: ${sample.predicted}`));
fill("channel", channels > 1 ? ["All channels", ...range(0, channels).map((n) => data.channels?.[n] ?? `Channel ${n}`)] : ["Channel 0"]);
await showSample();

byId("sample").onchange = showSample;
byId("class").onchange = showMap;
byId("channel").onchange = () => zoom(view.steps);
byId("busy").onclick = () => zoom(view.map.busy);
byId("all").onclick = () => zoom([0, data.steps]);
byId("play").onclick = () => setPlaying(player === null);
byId("sum").onclick = () => stopAt(null);
byId("frame").oninput = () => stopAt(Number(byId("frame").value));
byId("time").on("plotly_relayout", onDrag);
byId("time").on("plotly_doubleclick", byId("all").onclick);
for (const plot of (isImage ? ["time", "images"] : ["time"]).map(byId)) {
  plot.on("plotly_hover", ({ points: [point], event }) => event && showTip({ plot, point, event }));
  plot.on("plotly_unhover", () => showTip(null));
  plot.addEventListener("mouseleave", () => showTip(null));
}
