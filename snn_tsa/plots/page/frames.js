// A map of image-like input: beside the input and on top of it, summed over steps or step by step.

const film = { frame: 0, player: null, totals: null };

// The sum over steps [first, stop) and over the chosen channels, as one flat image.
function image(array, first, stop, only = byId("channel").value) {
  const sum = new Float64Array(pixels);
  const chosen = only === "" ? range(0, channels) : [Number(only)];
  for (let step = first; step < stop; step++) {
    for (const channel of chosen) {
      const offset = step * cells + channel * pixels;
      for (let pixel = 0; pixel < pixels; pixel++) sum[pixel] += array[offset + pixel];
    }
  }
  return sum;
}

// Gives the colour of each pixel of an input whose three channels are red, green and blue.
function photograph(span) {
  const planes = range(0, 3).map((channel) => image(view.inputs, ...span, channel));
  const all = planes.flatMap((plane) => [...plane]);
  const [low, high] = [Math.min, Math.max].map((end) => all.reduce((a, b) => end(a, b), 0));
  return (pixel) => planes.map((plane) => (255 * (plane[pixel] - low)) / (high - low || 1));
}

// Each image has a scale of its own, since a single step holds little beside the busiest one.
function drawFrame() {
  const mode = byId("mode").value;
  const frame = (film.frame = clamp(film.frame, view.steps[0], view.steps[1] - 1));
  const span = { sum: view.steps, running: [view.steps[0], frame + 1], single: [frame, frame + 1] }[mode];
  const [values, inputs] = [image(view.values, ...span), image(view.inputs, ...span)];
  // A few pixels of a photograph's map are far stronger than the rest, and a scale that reached them would fade it.
  const isPhotograph = channels === 3 && !ofLayer && inputs.filter(Boolean).length > 0.9 * pixels;
  const most = isPhotograph && values.map(Math.abs).sort()[Math.floor(0.995 * pixels)];
  const limit = limitFor(most || largest(values));
  const [hue, paper, ink] = [palette(limit), rgb(colour("paper")), rgb(colour("ink"))];
  const least = inputs.reduce((low, value) => Math.min(low, value), 0);
  const levels = inputs.map((value) => value - least);
  const lit = levels.filter(Boolean).sort();
  const full = lit[Math.floor(0.98 * lit.length)] ?? 1; // So that one hot pixel does not dim the rest.
  const brightness = (pixel) => Math.min(1, levels[pixel] / full);
  const level = (pixel) => (isPhotograph && !dark.matches ? 1 - brightness(pixel) : brightness(pixel));
  const paleness = (pixel) => Math.max(0, 1 - (4 * Math.abs(values[pixel])) / (limit || 1));
  paint(byId("input-image"), isPhotograph ? photograph(span) : (pixel) => mix(paper, ink, level(pixel)));
  paint(byId("map-image"), (pixel) => mix(hue(values[pixel]), ink, 0.22 * level(pixel) * paleness(pixel)));

  const when = mode === "single" ? timeText(frame) : `sum of steps ${span[0]} to ${span[1] - 1}`;
  for (const canvas of ["input-image", "map-image"].map(byId)) {
    canvas.describe = (left, top) => {
      const x = clamp(Math.floor((left / canvas.offsetWidth) * width), 0, width - 1);
      const y = clamp(Math.floor((top / canvas.offsetHeight) * height), 0, height - 1);
      const where = `${byId("channel").selectedOptions[0].textContent}, y ${y}, x ${x}`;
      return [
        where,
        when,
        `${source}: ${number(inputs[y * width + x])}`,
        `Attribution: ${number(values[y * width + x])}`,
      ];
    };
  }
  byId("showing").textContent = capital(when);
  Object.assign(byId("frame"), { min: view.steps[0], max: view.steps[1] - 1, value: frame });
  showTip();
  noteAddress();
  return drawTotals(mode === "sum" ? null : frame);
}

function drawTotals(frame) {
  const [x, { up, down }] = [range(...view.steps), film.totals];
  const area = (y, color) => ({ x, y, mode: "lines", fill: "tozeroy", line: { color, width: 1, shape: "hvh" } });
  const yaxis = {
    range: padded(-largest(down), largest(up)),
    fixedrange: true,
    nticks: 4,
    title: { text: "Total", standoff: 2 },
  };
  return chart(
    "totals",
    [area(up, scale().at(-1)), area(down, scale()[0])],
    timeLayout("totals", 70, yaxis, frame),
    (step) => {
      const n = clamp(Math.round(step) - x[0], 0, x.length - 1);
      return [timeText(x[n]), `${capital(redDoes)}: ${number(up[n])}`, `${capital(blueDoes)}: ${number(down[n])}`];
    },
  );
}

function drawFilm() {
  film.totals = { up: [], down: [] };
  for (const step of range(...view.steps)) {
    const values = image(view.values, step, step + 1);
    film.totals.up.push(values.reduce((sum, value) => sum + Math.max(value, 0), 0));
    film.totals.down.push(values.reduce((sum, value) => sum + Math.min(value, 0), 0));
  }
  return drawFrame();
}

function showFrame(frame) {
  if (byId("mode").value === "sum") byId("mode").value = "running";
  film.frame = frame < view.steps[1] ? frame : view.steps[0];
  drawFrame();
}

function setPlaying(playing) {
  clearInterval(film.player);
  film.player = playing ? setInterval(() => showFrame(film.frame + 1), 120) : null;
  byId("play").textContent = playing ? "Pause" : "Play";
}

function setUpFilm() {
  const each = range(0, channels).map((n) => [n, data.channels?.[n] ?? `Channel ${n}`]);
  fill("channel", channels > 1 ? [["", "All channels"], ...each] : each);
  byId("channel").parentNode.hidden = channels < 2;
  byId("source").textContent = source + ofLayer;
  byId("channel").onchange = drawFilm;
  byId("play").onclick = () => {
    setPlaying(film.player === null);
    noteAddress();
  };
  byId("mode").onchange = () => {
    if (byId("mode").value === "sum") setPlaying(false);
    drawFrame();
  };
  byId("frame").oninput = () => {
    setPlaying(false);
    showFrame(Number(byId("frame").value));
  };
}
