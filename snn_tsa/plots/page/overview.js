// The overview of all samples, and the list that leads to each.

const ROWS_AT_ONCE = 50;
const SORTS = [
  ["number", 1, "By number"],
  ["lead", 1, "Closest decision first"],
  ["lead", -1, "Clearest decision first"],
  ["error", -1, "Largest error first"],
  ["error", 1, "Smallest error first"],
  ["output", -1, "Highest output first"],
  ["output", 1, "Lowest output first"],
].filter(([key]) => key in samples[0]);

// `part` is a cell of the table or a group, as { name, count, has(sample), id } with the id of its button, or null.
const list = { samples, rows: ROWS_AT_ONCE, part: null };
const overview = data.overview;

function drawList() {
  const [kind, [key, sign]] = [byId("filter").value, SORTS[byId("sort").value]];
  list.samples = samples.filter((sample) => (!kind || sample.kinds.includes(kind)) && (list.part?.has(sample) ?? true));
  list.samples.sort((a, b) => sign * (a[key] - b[key]));
  const total = kind && list.part ? null : (list.part?.count ?? overview.kinds[kind] ?? data.total);
  const found = list.samples.length;
  const held = samples.length < data.total && total !== found;
  byId("count").textContent = held
    ? `This page holds ${whole(found)}${total ? ` of these ${samplesText(total)}` : " of these"}`
    : samplesText(found);
  Object.assign(byId("clear"), { hidden: !list.part, textContent: `${list.part?.name} ✕` });

  const columns = [
    ["True", "truth", (sample) => sample.truth],
    [isRegression ? "Output" : "Predicted", "predicted", (sample) => sample.predicted],
    ["Lead", "lead", (sample) => number(sample.lead, 3)],
    ["Error", "error", (sample) => number(sample.error, 3)],
    ["", "lead", (sample) => sample.kinds.filter((each) => each !== "right").join(", ")],
  ].filter(([, field]) => (samples[0][field] ?? null) !== null);
  const row = (sample) => {
    const names = { id: `open-${sample.number}`, ariaLabel: `Open sample ${sample.number}` };
    const link = element("td", {}, element("button", names, String(sample.number)));
    const kindOf = (title, field) => (!title ? "notice" : typeof sample[field] === "string" ? "name" : "");
    const rest = columns.map(([title, field, text]) =>
      element("td", { className: kindOf(title, field) }, text(sample)),
    );
    return element("tr", { onclick: () => go(sample) }, link, ...rest);
  };
  const head = element(
    "tr",
    {},
    ...["Sample", ...columns.map(([title]) => title)].map((title) => element("th", {}, title)),
  );
  byId("list").replaceChildren(
    element("thead", {}, head),
    element("tbody", {}, ...list.samples.slice(0, list.rows).map(row)),
  );
  byId("more").hidden = found <= list.rows;
}

function refilter() {
  list.rows = ROWS_AT_ONCE;
  drawList();
}

function markPart() {
  for (const button of document.querySelectorAll("#tally button, #cards button")) {
    button.ariaPressed = button.id === list.part?.id;
  }
}

function choose(part, scrolls = true) {
  list.part = part;
  markPart();
  if (part) byId("filter").value = "";
  refilter();
  rescueFocus(byId("filter"), byId("sort"));
  const isHidden = byId("list").getBoundingClientRect().top > innerHeight - 120;
  if (part && scrolls && isHidden) byId("list-title").scrollIntoView();
}

// Mistakes are orange, on a scale of their own, since they are few.
function drawTally() {
  const { title, rows, columns, shortRows, shortColumns, counts, mistaken } = overview.tally;
  const { row_title: rowTitle, column_title: columnTitle } = overview.tally;
  const most = [false, true].map((wrong) => largest(counts.filter((_, cell) => mistaken[cell] === wrong)));
  const cellOf = (row, column) => {
    const cell = row * columns.length + column;
    const name = `${rowTitle} ${rows[row]}${columnTitle && `, ${columnTitle.toLowerCase()} ${columns[column]}`}`;
    const count = counts[cell];
    const button = element("button", { id: `cell-${cell}`, title: name, disabled: !count }, count ? whole(count) : "");
    const ink = colour(mistaken[cell] ? "mistake" : "grey");
    if (count) button.style.background = rgba(ink, 0.12 + (0.48 * count) / most[Number(mistaken[cell])]);
    button.onclick = () => choose({ name, count, id: button.id, has: (sample) => sample.cells.includes(cell) });
    return element("td", {}, button);
  };
  const heading = (text, properties = {}) => element("th", properties, element("span", {}, text));
  const above = element("tr", {}, heading(""), heading(columnTitle, { colSpan: columns.length }));
  const names = element(
    "tr",
    {},
    heading(rowTitle),
    ...shortColumns.map((text, n) => heading(text, { title: columns[n] })),
  );
  const body = rows.map((name, row) =>
    element("tr", {}, heading(shortRows[row], { title: name }), ...columns.map((_, n) => cellOf(row, n))),
  );
  byId("tally").replaceChildren(element("thead", {}, above, names), element("tbody", {}, ...body));
  byId("tally").classList.toggle("upright", textWidth(shortColumns) > Math.max(26, 220 / columns.length));
  byId("outcomes-title").textContent = title;
  byId("outcomes-hint").textContent = "Choose a cell to list its samples.";
  const box = byId("tally").parentNode;
  byId("wider").hidden = box.scrollWidth <= box.clientWidth + 1;
}

function drawDots() {
  const { labelled, numbers, series } = overview.dots;
  const dots = series.flatMap(({ name, x, y }) => x.map((_, n) => ({ name, x: x[n], y: y[n], sample: numbers[n] })));
  const reach = (keys) =>
    padded(...[Math.min, Math.max].map((end) => end(...dots.flatMap((dot) => keys.map((key) => dot[key])))));
  const [across, up] = labelled ? [reach(["x", "y"]), reach(["x", "y"])] : [reach(["x"]), reach(["y"])];
  const traces = series.map(({ x, y, colour }) => ({
    x,
    y,
    mode: "markers",
    marker: { color: colour, size: 5, opacity: 0.7 },
  }));
  if (labelled) traces.push({ x: across, y: across, mode: "lines", line: { color: colour("grey"), width: 1 } });
  const axis = (shown, text) => ({ range: shown, fixedrange: true, title: { text, standoff: 4 } });
  const layout = {
    height: 320,
    margin: { l: 52, r: 8, t: 24, b: 40 },
    xaxis: axis(across, labelled ? "True value" : "Sample"),
    yaxis: axis(up, "Output"),
  };
  let nearest = null;
  byId("dots").hidden = false;
  byId("dots").onclick = () => {
    if (!byId("tip").hidden)
      choose({ name: `Sample ${nearest.sample}`, count: 1, has: (sample) => sample.number === nearest.sample });
  };
  byId("outcomes-title").textContent = "Outputs";
  byId("outcomes-hint").textContent =
    `${numbers.length < data.total ? `${samplesText(numbers.length)} are drawn. ` : ""}Choose a dot to list its sample.`;
  const key = ({ name, colour }) => element("span", { style: `color: ${colour}` }, ` ● ${name}`);
  if (series.length > 1) byId("outcomes-hint").append(element("br"), ...series.map(key));
  if (series.length < data.outputs) byId("outcomes-title").append(`, the first ${series.length} of ${data.outputs}`);
  return chart("dots", traces, layout, (x, y) => {
    const distance = (dot) => Math.hypot((dot.x - x) / (across[1] - across[0]), (dot.y - y) / (up[1] - up[0]));
    nearest = dots.reduce((best, dot) => (distance(dot) < distance(best) ? dot : best));
    return [
      `Sample ${nearest.sample}`,
      `${nearest.name}: ${number(nearest.y)}`,
      ...(labelled ? [`True value: ${number(nearest.x)}`] : []),
    ];
  });
}

// The mean maps [groups, rows, columns] once they are unpacked, and the group whose map over time is drawn large.
const means = { ...overview?.means, cells: null, group: 0 };
const meanSize = () => means.shape[0] * means.shape[1];
const meanAt = (group, row, column) => means.cells[group * meanSize() + row * means.shape[1] + column];
const meanLimit = (group) => largest(means.cells.subarray(group * meanSize(), (group + 1) * meanSize()));
const groupText = ({ question, who }) => `${capital(question)}: ${who}`;

// A group's mean map in blocks of `dy` channels and `dx` columns. Each is its strongest cell, so that none is lost.
function meanBlocks(group, dy, dx) {
  const columns = means.shape[1];
  const strongest = (top, left) =>
    range(top, Math.min(top + dy, channels))
      .flatMap((channel) =>
        range(left, Math.min(left + dx, columns)).map((column) => ({ channel, value: meanAt(group, channel, column) })),
      )
      .reduce((a, b) => (Math.abs(b.value) > Math.abs(a.value) ? b : a));
  return range(0, channels, dy).map((top) => range(0, columns, dx).map((left) => strongest(top, left)));
}

function drawCards() {
  const picture = (n) => {
    const hue = palette(meanLimit(n));
    if (isImage) return paint(element("canvas"), (pixel) => hue(meanAt(n, 0, pixel)));
    const rows = meanBlocks(n, Math.ceil(channels / 25), Math.ceil(means.shape[1] / 35));
    const flat = rows.flat();
    return paint(element("canvas"), (pixel) => hue(flat[pixel].value), [rows.length, rows[0].length]);
  };
  const card = (group, n) => {
    const id = `group-${n}`;
    const onclick = () => {
      means.group = n;
      if (!isImage) drawMeanRows();
      choose({ name: groupText(group), count: group.count, id, has: (sample) => sample.groups.includes(n) }, isImage);
      if (!isImage) byId("means-group").scrollIntoView({ block: "nearest" });
    };
    const who = meanLimit(n) ? group.who : `${group.who}; the map is empty`;
    const texts = [capital(group.question), who].map((text) => element("span", {}, text));
    return element("button", { id, className: group.mistaken ? "mistaken" : "", onclick }, picture(n), ...texts);
  };
  byId("cards").replaceChildren(...means.groups.map(card));
}

// One group's mean map, large enough for the names of its channels. A static input has a single column.
function drawMeanRows() {
  const [{ group, block, steps }, limit] = [means, meanLimit(means.group)];
  const [room, dx] = [clamp(22 * channels, 140, 320), block ?? steps];
  const dy = Math.ceil((2 * channels) / room);
  const rows = meanBlocks(group, dy, 1);
  const margin = { l: rowMargin(), r: 8, t: touch.matches ? 6 : 24, b: block ? 40 : 8 };
  const gap = roundGap(Math.max(1, (60 * steps) / (byId("means").clientWidth - margin.l)));
  const xaxis = {
    range: [-0.5, steps - 0.5],
    fixedrange: true,
    tickvals: block ? multiples(0, steps - 1, gap) : [],
    title: { text: block ? "Step" : "", standoff: 4 },
  };
  const layout = { height: room + margin.t + margin.b, margin, xaxis, yaxis: rowAxis([0, channels], room) };
  const z = rows.map((row) => row.map((cell) => cell.value));
  Object.assign(byId("means-group"), { hidden: false, textContent: groupText(means.groups[group]) });
  drawScale("means-scale", limit);
  return chart("means", [{ ...heatMap(z, limit), x0: (dx - 1) / 2, dx, y0: (dy - 1) / 2, dy }], layout, (x, y) => {
    const column = Math.floor((x + 0.5) / dx);
    const { channel, value } = rows[clamp(Math.floor((y + 0.5) / dy), 0, rows.length - 1)][column];
    const [first, last] = [column * dx, Math.min(steps, (column + 1) * dx) - 1];
    const when = first === last ? `step ${first}` : `steps ${first} to ${last}`;
    return [channelName(channel), when, `Mean attribution${block > 1 ? " in a step" : ""}: ${number(value)}`];
  });
}

async function drawOverview() {
  means.cells ??= await unpack(means.maps, means.groups.length * meanSize());
  const choice = isImage ? "Choose one to list its samples." : "Choose one to enlarge it and list its samples.";
  byId("means-title").textContent = `The mean map of each group of samples, ${means.title}. ${choice}`;
  await (overview.tally ? drawTally() : drawDots());
  drawCards();
  markPart();
  await (isImage ? drawScale("means-scale", null) : drawMeanRows());
}

function setUpOverview() {
  const kinds = Object.entries(overview.kinds);
  const close = kinds
    .filter(([kind]) => kind === "unsure" || kind === "tied")
    .map(([kind, count]) => `${whole(count)} ${kind}`);
  byId("heading").textContent = `${samplesText(data.total)}, explained by ${data.method}`;
  byId("verdict").textContent = capital([overview.verdict, ...close].filter(Boolean).join(", "));
  byId("limit").hidden = samples.length === data.total;
  const first = isRegression ? "the largest errors, or without labels the most unusual outputs," : "mistakes and ties";
  byId("limit").textContent =
    `To stay within ${data.limit}, this page holds the ${whole(samples.length)} most telling of ${samplesText(data.total)}, ` +
    `${first} first. The counts and means below cover all of them.`;
  if (overview.unsure) {
    const { share, median } = overview.unsure;
    const lead =
      data.task === "classes"
        ? "the highest score minus the next"
        : "the distance from zero of the score that is nearest to it";
    byId("terms").textContent =
      `The lead is ${lead}. A sample is unsure if its lead is at most ${100 * share}% of the median lead, ${number(median, 3)}.`;
  }
  fill("filter", [
    ["", `All (${whole(data.total)})`],
    ...kinds.map(([kind, count]) => [kind, `${capital(kind)} (${whole(count)})`]),
  ]);
  byId("filter").parentNode.hidden = !kinds.length;
  fill(
    "sort",
    SORTS.map(([, , text], n) => [n, text]),
  );
  byId("filter").onchange = byId("sort").onchange = refilter;
  byId("to-list").onclick = () => {
    byId("list-title").scrollIntoView();
    byId("list-title").focus();
  };
  byId("clear").onclick = () => choose(null);
  byId("more").onclick = () => {
    const first = list.samples[list.rows];
    list.rows += 4 * ROWS_AT_ONCE;
    drawList();
    byId(`open-${first.number}`).focus({ preventScroll: true });
  };
  drawList();
}
