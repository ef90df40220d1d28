// Which view is on show. The address names it, as #sample-17, so that links and the browser's Back work.

const route = { sample: undefined, scroll: 0, width: innerWidth, stale: true };
const hashOf = (sample) => (sample && overview ? `#sample-${sample.number}` : "");

// The arrows and the menu follow the list, as it is filtered and sorted.
function drawNavigation(sample) {
  const order = list.samples.includes(sample) ? list.samples : samples;
  const place = order.indexOf(sample);
  const text = (each) =>
    `${each.number}: ${each.predicted}${each.kinds.includes("wrong") ? `, not ${each.truth}` : ""}`;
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
  const switched = Boolean(sample) !== Boolean(route.sample);
  if (switched && sample) route.scroll = scrollY;
  route.sample = sample;
  [byId("overview").hidden, byId("detail").hidden] = [Boolean(sample), !sample];
  if (switched) dropTip();
  if (sample) {
    drawNavigation(sample);
    if (switched) scrollTo(0, 0);
    return showSample(sample);
  }
  wanted = null;
  setPlaying(false);
  document.title = byId("heading").textContent;
  if (route.stale) await drawOverview();
  route.stale = false;
  if (switched) scrollTo(0, route.scroll);
}

function go(sample) {
  show(sample);
  location.hash = hashOf(sample) || "#overview";
}

function followAddress() {
  const sample = samples.find((each) => !overview || hashOf(each) === location.hash) ?? null;
  if (route.sample === undefined || hashOf(sample) !== hashOf(route.sample)) show(sample);
}

function redraw() {
  Object.assign(route, { stale: true, width: innerWidth });
  show(route.sample);
}

setUpSample();
if (overview) setUpOverview();
byId("navigation").hidden = !overview;
byId("back").onclick = () => go(null);
history.scrollRestoration = "manual";
addEventListener("hashchange", followAddress);
addEventListener("resize", () => innerWidth !== route.width && redraw());
dark.addEventListener("change", redraw);
followAddress();
