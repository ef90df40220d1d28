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

// `part` is a cell of the table or a group, as { name, count, has(sample), button }, or null.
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
    const link = element(
      "td",
      {},
      element("button", { ariaLabel: `Open sample ${sample.number}` }, String(sample.number)),
    );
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

function choose(part) {
  list.part?.button?.setAttribute("aria-pressed", false);
  list.part = part;
  part?.button?.setAttribute("aria-pressed", true);
  if (part) byId("filter").value = "";
  refilter();
  if (part && byId("list").getBoundingClientRect().top > innerHeight - 120) byId("list-title").scrollIntoView();
}

// Mistakes are orange, on a scale of their own, since they are few.
function drawTally() {
  const { title, rowTitle, columnTitle, rows, columns, shortRows, shortColumns, counts, mistaken } = overview.tally;
  const most = [false, true].map((wrong) => largest(counts.filter((_, cell) => mistaken[cell] === wrong)));
  const cellOf = (row, column) => {
    const cell = row * columns.length + column;
    const name = `${rowTitle} ${rows[row]}${columnTitle && `, ${columnTitle.toLowerCase()} ${columns[column]}`}`;
    const count = counts[cell];
    const button = element("button", { title: name, disabled: !count }, count ? whole(count) : "");
    const ink = colour(mistaken[cell] ? "mistake" : "grey");
    if (count) button.style.background = rgba(ink, 0.12 + (0.48 * count) / most[Number(mistaken[cell])]);
    button.onclick = () => choose({ name, count, button, has: (sample) => sample.cells.includes(cell) });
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
}

function drawDots() {
  const { labelled, numbers, series } = overview.dots;
  const dots = series.flatMap(({ name, x, y }) => x.map((_, n) => ({ name, x: x[n], y: y[n], sample: numbers[n] })));
  const reach = (keys) =>
    padded(...[Math.min, Math.max].map((end) => end(...dots.flatMap((dot) => keys.map((key) => dot[key])))));
  const [across, up] = labelled ? [reach(["x", "y"]), reach(["x", "y"])] : [reach(["x"]), reach(["y"])];
  const traces = series.map(({ x, y }, n) => ({
    x,
    y,
    mode: "markers",
    marker: { color: LINES[n], size: 5, opacity: 0.7 },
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
  const key = ({ name }, n) => element("span", { style: `color: ${LINES[n]}` }, ` ● ${name}`);
  if (series.length > 1) byId("outcomes-hint").append(element("br"), ...series.map(key));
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

function drawCards(values, limit) {
  const [{ groups, filters }, hue] = [overview.means, palette(limit)];
  const card = ({ id, name, short, count }, n) => {
    const canvas = paint(element("canvas"), (pixel) => hue(values[n * pixels + pixel]));
    const button = element(
      "button",
      { title: name, disabled: !filters },
      canvas,
      element("span", {}, short),
      element("span", {}, samplesText(count)),
    );
    button.onclick = () => choose({ name, count, button, has: (sample) => sample.group === id });
    return button;
  };
  byId("cards").replaceChildren(...groups.map(card));
}

// Channels by groups. Where rows are too thin to see, each block of them shows its strongest.
function drawMeanRows(values, limit) {
  const { groups } = overview.means;
  const room = clamp(22 * channels, 140, 420);
  const dy = Math.ceil((2 * channels) / room);
  const strongest = (first, n) =>
    range(first, Math.min(first + dy, channels)).reduce((a, b) =>
      Math.abs(values[n * channels + b]) > Math.abs(values[n * channels + a]) ? b : a,
    );
  const rows = range(0, channels, dy).map((first) => groups.map((_, n) => strongest(first, n)));
  const z = rows.map((row) => row.map((channel, n) => values[n * channels + channel]));
  const names = groups.map(({ short, count }) => `${short} (${whole(count)})`);
  const upright = textWidth(names) + 8 > (byId("means").clientWidth - rowMargin()) / groups.length;
  const margin = { l: rowMargin(), r: 8, t: 24, b: upright ? textWidth(names) + 12 : 26 };
  const ticks = { tickvals: range(0, groups.length), ticktext: names.map(literal), tickangle: upright ? -90 : 0 };
  const xaxis = { range: [-0.5, groups.length - 0.5], fixedrange: true, ...ticks };
  const layout = { height: room + margin.t + margin.b, margin, xaxis, yaxis: rowAxis([0, channels], room) };
  return chart("means", [{ ...heatMap(z, limit), y0: (dy - 1) / 2, dy }], layout, (x, y) => {
    const [n, row] = [
      clamp(Math.round(x), 0, groups.length - 1),
      clamp(Math.floor((y + 0.5) / dy), 0, rows.length - 1),
    ];
    return [
      channelName(rows[row][n]),
      `${groups[n].name}, ${samplesText(groups[n].count)}`,
      `Mean attribution: ${number(z[row][n])}`,
    ];
  });
}

async function drawOverview() {
  const { groups, of, title } = overview.means;
  const values = await unpack(overview.means.values, groups.length * (isImage ? pixels : channels));
  const remarks = [
    groups.length < of && `the ${groups.length} largest of ${of} groups`,
    !isImage && "in brackets, the number of samples",
  ];
  byId("means-title").textContent = `${[...title.split("\n"), ...remarks.filter(Boolean)].join("; ")}.`;
  await (overview.tally ? drawTally() : drawDots());
  await (isImage ? drawCards : drawMeanRows)(values, largest(values));
  drawScale("means-scale", largest(values));
}

function setUpOverview() {
  const kinds = Object.entries(overview.kinds);
  const close = kinds
    .filter(([kind]) => kind === "unsure" || kind === "tied")
    .map(([kind, count]) => `${whole(count)} ${kind}`);
  byId("heading").textContent = `${samplesText(data.total)}, explained by ${data.method}`;
  byId("verdict").textContent = capital(
    [overview.verdict, ...close, `with the ${data.readout} readout`].filter(Boolean).join(", "),
  );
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
  byId("clear").onclick = () => choose(null);
  byId("more").onclick = () => {
    list.rows += 4 * ROWS_AT_ONCE;
    drawList();
  };
  drawList();
}
