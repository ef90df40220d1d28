// Which view is on show. The address names it, as #sample-17&class=2&steps=100-200, so that links and Back work.

const route = { sample: undefined, hash: null, scroll: 0, width: innerWidth, stale: true };

// The menus that shape a sample's view, each with the value that it starts with.
const menus = new Map();

// The address of a sample with all that the reader has chosen.
function hashOf(sample) {
  if (!sample) return "#start"; // No element has this id, so the browser leaves the focus and the scrolling to us.
  const span = ([first, stop]) => `${first}-${stop - 1}`;
  const parts = [
    `#sample-${sample.number}`,
    ...[...menus].map(([id, usual]) => byId(id).value !== usual && `${id}=${byId(id).value}`),
    view.zoom && `steps=${span(view.zoom)}`,
    view.rows[1] - view.rows[0] < channels && `rows=${span(view.rows)}`,
    byId("mode").value !== "sum" && `frame=${film.frame}`,
  ];
  return parts.filter(Boolean).join("&");
}

// Takes over the choices in an address. Those that it does not name go back to their start.
function readChoices(choices) {
  for (const [id, usual] of menus) {
    const isOffered = [...byId(id).options].some((option) => option.value === choices.get(id));
    byId(id).value = isOffered ? choices.get(id) : usual;
  }
  const span = (name, count) => {
    const [first, last] = (/^(\d+)-(\d+)$/.exec(choices.get(name)) ?? []).slice(1).map(Number);
    return first <= last && first < count ? [first, Math.min(last + 1, count)] : null;
  };
  view.zoom = span("steps", Infinity);
  view.rows = (rowsZoom && span("rows", channels)) || [0, channels];
  film.frame = Math.round(choices.get("frame")) || 0;
}

// A choice changes the address in place, so that Back leads to the sample before. A film would change it too often.
function noteAddress() {
  const hash = hashOf(route.sample);
  const current = location.hash || `#sample-${samples[0].number}`;
  const isEmbedded = location.protocol === "about:"; // In a notebook the page has no address to share.
  if (!route.sample || hash === current || isEmbedded || film.player !== null) return;
  history.replaceState(null, "", (route.hash = hash));
}

// The arrows and the menu follow the list, as it is filtered and sorted.
function drawNavigation(sample) {
  const order = list.samples.includes(sample) ? list.samples : samples;
  const place = order.indexOf(sample);
  const text = (each) =>
    `${each.number}: ${each.predicted}${each.kinds.includes("wrong") ? ` (true: ${each.truth})` : ""}`;
  fill(
    "sample",
    order.map((each, n) => [n, text(each)]),
  );
  byId("sample").value = place;
  byId("sample").onchange = () => go(order[byId("sample").value]);
  for (const [id, other] of [
    ["previous", order[place - 1]],
    ["next", order[place + 1]],
  ]) {
    Object.assign(byId(id), { disabled: !other, onclick: () => go(other) });
  }
}

async function show(sample) {
  const before = route.sample;
  const switched = Boolean(sample) !== Boolean(before);
  const hadFocus = document.activeElement !== document.body; // A page inside a notebook must not take the focus.
  if (switched && sample) route.scroll = scrollY;
  route.sample = sample;
  [byId("overview").hidden, byId("detail").hidden] = [Boolean(sample), !sample];
  if (switched) dropTip();
  if (sample) {
    drawNavigation(sample);
    if (switched) scrollTo(0, 0);
    if (hadFocus) rescueFocus(switched ? byId("title") : byId("sample"));
    return showSample(sample);
  }
  wanted = null;
  setPlaying(false);
  document.title = byId("heading").textContent;
  if (hadFocus && before) rescueFocus(byId(`open-${before.number}`), byId("heading"));
  if (route.stale) await drawOverview();
  route.stale = false;
  if (switched) scrollTo(0, route.scroll);
}

function go(sample) {
  byId("missing").hidden = true;
  location.hash = route.hash = hashOf(sample);
  show(sample);
}

function followAddress() {
  if (location.hash === route.hash) return;
  route.hash = location.hash;
  const asked = /^#sample-([^&]*)/.exec(location.hash)?.[1];
  const sample = samples.find((each) => String(each.number) === asked);
  const isMissing = asked !== undefined && !sample;
  const room = ` It has room for ${whole(samples.length)} of ${samplesText(data.total)}.`;
  const why = samples.length < data.total ? room : "";
  const instead = overview ? "the overview" : `sample ${samples[0].number}`;
  byId("missing").hidden = !isMissing;
  byId("missing").textContent = `This page does not hold sample ${asked}, so it shows ${instead}.${why}`;
  if (sample) readChoices(new URLSearchParams(location.hash));
  show(sample ?? (overview ? null : samples[0]));
}

function redraw() {
  Object.assign(route, { stale: true, width: innerWidth });
  show(route.sample);
}

setUpSample();
for (const id of ["class", "credit", "channel", "mode"]) menus.set(id, byId(id).value);
if (overview) setUpOverview();
byId("navigation").hidden = !overview;
byId("back").onclick = () => go(null);
history.scrollRestoration = "manual";
addEventListener("hashchange", followAddress);
addEventListener("resize", () => innerWidth !== route.width && redraw());
dark.addEventListener("change", redraw);
followAddress();
