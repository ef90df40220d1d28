// What both views share. Names reach the page only as text nodes or through literal().
const byId = (id) => document.getElementById(id);
const [data, samples] = ["header", "samples"].map((id) => JSON.parse(byId(id).textContent));
const [channels, height, width] = data.shape;
const isImage = data.shape.length > 1;
const pixels = isImage ? height * width : 1;
const cells = channels * pixels;
const ofLayer = data.layer === null ? "" : ` of ${data.layer ? `layer ${data.layer}` : "the layer"}`;
const source = ofLayer ? "Spikes" : "Input";
const [blueDoes, redDoes] = data.signs;
const [dark, touch] = ["(prefers-color-scheme: dark)", "(pointer: coarse)"].map((query) => matchMedia(query));

const range = (first, stop, gap = 1) =>
  Array.from({ length: Math.max(0, Math.ceil((stop - first) / gap)) }, (_, n) => first + n * gap);
const multiples = (low, high, gap) => range(Math.ceil(low / gap), Math.floor(high / gap) + 1).map((n) => n * gap);
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

function largest(values) {
  let most = 0;
  for (let n = 0; n < values.length; n++) most = Math.max(most, Math.abs(values[n]));
  return most;
}

function roundGap(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return power * [1, 2, 5, 10].find((factor) => factor * power >= least);
}

// The `size` values that _packed wrote.
async function unpack(text, size) {
  const bytes = Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const buffer = await new Response(
    new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate")),
  ).arrayBuffer();
  const split = buffer.byteLength - Math.ceil(size / 8);
  const [nonzero, bits, values] = [
    new Float32Array(buffer, 0, split / 4),
    new Uint8Array(buffer, split),
    new Float32Array(size),
  ];
  for (let cell = 0, next = 0; next < nonzero.length; cell++) {
    if (bits[cell >> 3] & (128 >> (cell & 7))) values[cell] = nonzero[next++];
  }
  return values;
}

// Text

const literal = (name) => name.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
const capital = (text) => text.slice(0, 1).toUpperCase() + text.slice(1);
const number = (value, digits = 4) => String(Number(value.toPrecision(digits)));
const whole = (count) => count.toLocaleString("en");
const samplesText = (count) => `${whole(count)} sample${count === 1 ? "" : "s"}`;
const channelName = (index) => data.channels?.[index] ?? (ofLayer ? `Neuron ${index}${ofLayer}` : `Channel ${index}`);

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// `options` holds pairs of a value and its text.
function fill(id, options) {
  byId(id).replaceChildren();
  for (const [value, text] of options) byId(id).add(new Option(text, value));
}

// A control that is hidden or disabled drops the keyboard's focus. This hands it on to the first of `heirs` on show.
function rescueFocus(...heirs) {
  const usable = (each) => each && each !== document.body && !each.disabled && each.getClientRects().length;
  if (!usable(document.activeElement)) heirs.find(usable)?.focus({ preventScroll: true });
}

// Colours

const colour = (name) => getComputedStyle(document.documentElement).getPropertyValue(`--${name}`).trim();
const scale = () => data.scales[dark.matches ? "dark" : "light"];
const rgb = (hex) => [1, 3, 5].map((start) => parseInt(hex.slice(start, start + 2), 16));
const rgba = (hex, alpha) => `rgba(${rgb(hex)},${alpha})`;
const mix = (from, to, share) => from.map((part, n) => part + share * (to[n] - part));

// Gives the colour of each value from -limit to limit.
function palette(limit) {
  const stops = scale().map(rgb);
  return (value) => {
    const place = ((clamp(value / (limit || 1), -1, 1) + 1) / 2) * (stops.length - 1);
    const below = Math.min(Math.floor(place), stops.length - 2);
    return mix(stops[below], stops[below + 1], place - below);
  };
}

// A `limit` of null gives a scale without numbers, for maps that each have their own.
function drawScale(id, limit) {
  const ends = limit ? [`−${number(limit, 3)} ${blueDoes}`, "0", `${redDoes} +${number(limit, 3)}`] : data.signs;
  byId(id).replaceChildren(element("div"), element("div", {}, ...ends.map((text) => element("span", {}, text))));
  byId(id).firstChild.style.background = `linear-gradient(to right, ${scale()})`;
  byId(id).style.visibility = limit === 0 ? "hidden" : "";
}

// Cells are square, unless that would make a sliver of the image.
function paint(canvas, colourOf, [rows, columns] = [height, width]) {
  const image = new ImageData(columns, rows);
  for (let pixel = 0; pixel < rows * columns; pixel++) image.data.set([...colourOf(pixel), 255], 4 * pixel);
  Object.assign(canvas, { width: columns, height: rows }).getContext("2d").putImageData(image, 0, 0);
  canvas.style.aspectRatio = isImage ? clamp(columns / rows, 1 / 2, 3) : 3 / 2;
  return canvas;
}

// Charts. Each has fixed margins and ranges, so that a point on the screen tells its cell.

const isNarrow = () => innerWidth < 600;
const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: "12px system-ui, sans-serif" });
const textWidth = (texts) => Math.ceil(largest(texts.map((text) => ruler.measureText(text).width)));
const rowNames = () => data.shortChannels?.[isNarrow() ? "narrow" : "wide"];
const rowMargin = () => Math.max(46, rowNames() ? Math.min(textWidth(rowNames()) + 8, innerWidth / 4) : 0);

function rowAxis([first, stop], room) {
  const least = Math.max(1, ((stop - first) * 14) / room);
  const tickvals = multiples(first, stop - 1, data.channels ? Math.ceil(least) : roundGap(least));
  const ticktext = tickvals.map((row) => literal(rowNames()?.[row] ?? String(row)));
  const title = { text: data.channels ? "" : ofLayer ? literal(`Neuron${ofLayer}`) : "Channel", standoff: 4 };
  return { range: [stop - 0.5, first - 0.5], fixedrange: true, title, tickvals, ticktext };
}

function heatMap(z, limit) {
  const colorscale = scale().map((stop, n) => [n / (scale().length - 1), stop]);
  return { type: "heatmap", showscale: false, z, zmin: -(limit || 1), zmax: limit || 1, colorscale };
}

function padded(low, high) {
  const margin = 0.06 * (high - low) || Math.abs(high) || 1;
  return [low - margin, high + margin];
}

// `describe(x, y)` gives the lines of the tip for a point. A finger scrolls the page, and does not zoom.
function chart(id, traces, layout, describe) {
  const plot = byId(id);
  const axis = (own) => ({
    showgrid: false,
    zeroline: false,
    showline: true,
    linecolor: colour("line"),
    mirror: true,
    exponentformat: "e",
    ...own,
  });
  const { l, r, t, b } = layout.margin;
  const along = ([from, to], share) => from + share * (to - from);
  plot.describe = (left, top) => {
    const [across, down] = [(left - l) / (plot.clientWidth - l - r), (top - t) / (layout.height - t - b)];
    const inside = [across, down].every((share) => share >= 0 && share < 1);
    return inside && describe(along(layout.xaxis.range, across), along(layout.yaxis.range, 1 - down));
  };
  const look = {
    width: plot.clientWidth,
    font: { family: "system-ui, sans-serif", size: 12, color: colour("ink") },
    paper_bgcolor: colour("paper"),
    plot_bgcolor: colour("paper"),
    showlegend: false,
    hovermode: false,
    dragmode: plot.layout?.dragmode ?? "zoom",
    xaxis: axis(layout.xaxis),
    yaxis: axis(layout.yaxis),
    margin: { ...layout.margin, autoexpand: false },
  };
  const tools = layout.xaxis.fixedrange ? ["toImage"] : ["zoom2d", "pan2d", "toImage"];
  const config = {
    staticPlot: touch.matches,
    displayModeBar: touch.matches ? false : "hover",
    displaylogo: false,
    showTips: false,
    typesetMath: false,
    doubleClick: false,
  };
  return Plotly.react(plot, traces, { ...layout, ...look }, { ...config, modeBarButtons: [tools] });
}

// The tip. An element that can be read has `describe(left, top)`, in pixels from its corner.

let pointer = null;

function showTip() {
  const box = pointer?.target.getBoundingClientRect();
  const lines = box?.width && pointer.target.describe(pointer.x - box.left, pointer.y - box.top);
  const tip = Object.assign(byId("tip"), { hidden: !lines });
  if (!lines) return;
  tip.textContent = lines.join("\n");
  const above = pointer.y - tip.offsetHeight - 20;
  const below = pointer.byMouse && pointer.y + 14 + tip.offsetHeight < innerHeight;
  tip.style.left = `${clamp(pointer.x + 14, 8, document.documentElement.clientWidth - tip.offsetWidth - 8)}px`;
  tip.style.top = `${below || above < 0 ? pointer.y + 14 : above}px`;
}

function point(event) {
  const target = event.composedPath().find((each) => each.describe);
  pointer = target ? { target, x: event.clientX, y: event.clientY, byMouse: event.pointerType === "mouse" } : null;
  showTip();
}

function dropTip() {
  pointer = null;
  showTip();
}

addEventListener("pointerdown", point, true);
addEventListener("pointermove", point, true);
addEventListener("pointercancel", dropTip, true);
addEventListener("pointerout", (event) => event.pointerType === "mouse" && !event.relatedTarget && dropTip());
addEventListener("scroll", showTip);
