// The time axis of the sample on show. Its coordinates are steps.

// `steps` and `rows` are [first, stop). `zoom` holds the steps that the reader chose, or null, and outlasts the sample.
const view = {
  sample: null,
  map: null,
  values: null,
  inputs: null,
  steps: null,
  rows: [0, channels],
  zoom: null,
};

const rowsZoom = !isImage && channels > 32; // Fewer rows all have room for their names.

const DAY = 86400;
const ROUND_SECONDS = [1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200];
const isoTime = (seconds) => new Date(Math.round(seconds * 1000)).toISOString();
const dateText = (seconds) => isoTime(seconds).slice(0, 10);
const clockText = (seconds) =>
  isoTime(seconds)
    .slice(11, 23)
    .replace(/\.?0*$/, "");

function timeText(step) {
  const clock = view.sample.clock;
  const seconds = step * (clock.step ?? 1);
  if (clock.start === null) return clock.step === null ? `step ${step}` : `${number(seconds, 10)} s (step ${step})`;
  const [, offset, zone] = clock.zones.findLast(([first]) => first <= step);
  const wall = clock.start + offset + seconds;
  return `${dateText(wall)} ${clockText(wall)}${zone && ` ${zone}`} (step ${step})`;
}

// Ticks on round times of the wall clock, as pairs of a step and its label. A new day shows its date.
function clockTicks(least) {
  const [{ start, step, zones }, [first, stop]] = [view.sample.clock, view.steps];
  const gap = least < 1 ? roundGap(least) : (ROUND_SECONDS.find((s) => s >= least) ?? Math.ceil(least / DAY) * DAY);
  let day = null;
  return zones.flatMap(([from, offset, zone], n) => {
    const [origin, until] = [start + offset, Math.min(stop - 1, (zones[n + 1]?.[0] ?? Infinity) - 1e-3)];
    return multiples(origin + Math.max(first, from) * (step ?? 1), origin + until * (step ?? 1), gap).map((wall) => {
      const [before, time] = [day, gap < 60 ? clockText(wall) : isoTime(wall).slice(11, 16)];
      day = `${dateText(wall)} ${literal(zone)}`.trim();
      return [(wall - origin) / (step ?? 1), day === before ? time : `${time}<br>${day}`];
    });
  });
}

function timeAxis(room) {
  const [{ clock, steps }, [first, stop]] = [view.sample, view.steps];
  const step = clock.step ?? 1;
  const least = Math.max(step, ((stop - first) * step * (clock.start === null ? 60 : 95)) / room);
  const plain = () => multiples(first * step, (stop - 1) * step, roundGap(least)).map((s) => [s / step, number(s, 10)]);
  const ticks = clock.start === null ? plain() : clockTicks(least);
  const unit = clock.start !== null ? "Time" : clock.step === null ? "Step" : "Time in seconds";
  const part = stop - first < steps ? `, zoomed to steps ${first} to ${stop - 1} of ${steps}` : "";
  return {
    range: [first - 0.5, stop - 0.5],
    title: { text: unit + part, standoff: 6 },
    ticks: "outside",
    tickangle: 0,
    tickvals: ticks.map(([at]) => at),
    ticktext: ticks.map(([, label]) => label),
  };
}

const timeMargin = () => ({
  l: isImage ? 46 : rowMargin(),
  r: 8,
  t: touch.matches ? 6 : 24,
  b: view.sample.clock.start === null ? 44 : 62,
});
const timeRoom = (id) => Math.max(100, byId(id).clientWidth - timeMargin().l - timeMargin().r);

// The layout of a chart over time. A dashed line follows the step that is explained, and a full one marks the frame.
function timeLayout(id, room, yaxis, frame = null) {
  const upright = (x, line) => ({
    type: "line",
    x0: x,
    x1: x,
    yref: "paper",
    y0: 0,
    y1: 1,
    line: { color: colour("ink"), ...line },
  });
  const [shapes, margin] = [[], timeMargin()];
  if (view.sample.at < view.sample.steps - 1) shapes.push(upright(view.sample.at + 0.5, { width: 1, dash: "dash" }));
  if (frame !== null) shapes.push(upright(frame, { width: 2 }));
  return { height: room + margin.t + margin.b, margin, shapes, yaxis, xaxis: timeAxis(timeRoom(id)) };
}

// The colours' limit for a part of the map that reaches `shown`. A faint part stays faint, and says so.
function limitFor(shown) {
  const least = data.faintest * view.peak;
  const faint = shown < least ? `Everything here is under ${100 * data.faintest}% of the map's largest value.` : "";
  byId("note").textContent = !view.peak
    ? "The map is empty: every value is zero."
    : shown
      ? faint
      : "No attribution in this view.";
  const limit = Math.max(shown, least);
  drawScale("scale", limit);
  return limit;
}
