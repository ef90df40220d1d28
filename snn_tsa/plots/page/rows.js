// A map as channels by time, with the input drawn over it.

// Cells too small to see are drawn in blocks. Each keeps its strongest cell, the strongest of those
// that have input, and the extremes of its input.
function pooled(stepsInBlock, rowsInBlock) {
  const [[first, stop], [top, bottom], { values, inputs }] = [view.steps, view.rows, view];
  const block = (row, step) => {
    let [peak, spike, activity, low, high] = [step * channels + row, null, 0, Infinity, -Infinity];
    const [lastStep, lastRow] = [Math.min(stop, step + stepsInBlock), Math.min(bottom, row + rowsInBlock)];
    for (let t = step; t < lastStep; t++) {
      for (let cell = t * channels + row; cell < t * channels + lastRow; cell++) {
        if (Math.abs(values[cell]) > Math.abs(values[peak])) peak = cell;
        if (inputs[cell] && (spike === null || Math.abs(values[cell]) > Math.abs(values[spike]))) spike = cell;
        activity += Math.abs(inputs[cell]);
        low = Math.min(low, inputs[cell]);
        high = Math.max(high, inputs[cell]);
      }
    }
    return { peak, spike, value: values[peak], low, high, activity: activity / (lastStep - step) / (lastRow - row) };
  };
  return range(top, bottom, rowsInBlock).map((row) => range(first, stop, stepsInBlock).map((t) => block(row, t)));
}

const largestOf = (blocks, measure) => largest(blocks.map((row) => largest(row.map(measure))));

// An analog channel is a trace through each block's extremes. Any other is a tick, whose length shows the values,
// or for zeros and ones how many spikes there are.
function inputMarks(blocks, place) {
  const [x, y] = [[], []];
  const analog = new Set(view.sample.analog);
  const ticked = view.inputs.filter((value, cell) => value && !analog.has(cell % channels));
  const signed = ticked.some((value) => value < 0);
  const size = ticked.every((value) => value === 1) ? (b) => b.activity : (b) => Math.max(b.high, -b.low);
  const most = largestOf(
    blocks.filter((_, n) => !analog.has(place.y0 + n)),
    size,
  );
  const length = (value) => Math.sign(value) * 0.28 * (0.2 + (0.8 * Math.abs(value)) / most);
  blocks.forEach((row, n) => {
    const centre = place.y0 + n;
    const [low, high] = [Math.min(...row.map((block) => block.low)), Math.max(...row.map((block) => block.high))];
    const level = (value) => centre - (0.7 * (value - (low + high) / 2)) / (high - low || 1);
    row.forEach((block, column) => {
      const time = place.x0 + column * place.dx;
      if (analog.has(centre)) {
        const ends = [level(block.low), level(block.high)];
        x.push(time, time);
        y.push(...(Math.abs(ends[0] - y.at(-1)) < Math.abs(ends[1] - y.at(-1)) ? ends : ends.reverse()));
      } else if (block.activity) {
        const reach = signed ? [Math.min(block.low, 0), Math.max(block.high, 0)] : [-size(block), size(block)];
        x.push(time, time, null);
        y.push(...reach.map((value) => centre - (signed ? 1.5 : 1) * length(value)), null);
      }
    });
    x.push(null);
    y.push(null);
  });
  return {
    x,
    y,
    mode: "lines",
    line: { color: rgba(colour("ink"), place.dx > 1 ? 0.6 : 1), width: 1, simplify: false },
  };
}

// Where rows are too thin for marks, the input is grey wherever the map is pale.
function inputShade(blocks, place, limit) {
  const most = largestOf(blocks, (block) => block.activity);
  const shade = ({ activity, value }) =>
    activity && (0.2 + (0.8 * activity) / most) * Math.max(0, 1 - (6 * Math.abs(value)) / (limit || 1));
  const colorscale = [
    [0, rgba(colour("ink"), 0)],
    [1, rgba(colour("ink"), 0.14)],
  ];
  return {
    ...heatMap(
      blocks.map((row) => row.map(shade)),
      1,
    ),
    ...place,
    zmin: 0,
    colorscale,
  };
}

// Hatches each stretch of blocks that show the credit to a silence, and offers the key if there is one.
function silenceHatch(blocks, { x0, dx, y0, dy }) {
  const isSilence = (block) => Boolean(block?.value) && view.values[block.spike] !== block.value;
  const [x, y] = [[], []];
  blocks.forEach((row, n) => {
    const [top, bottom] = [y0 + (n - 0.5) * dy, y0 + (n + 0.5) * dy];
    for (let column = 0; column < row.length; column++) {
      if (!isSilence(row[column])) continue;
      const left = x0 + (column - 0.5) * dx;
      while (isSilence(row[column + 1])) column++;
      const right = x0 + (column + 0.5) * dx;
      x.push(left, right, right, left, null);
      y.push(top, top, bottom, bottom, null);
    }
  });
  byId("credit-key").hidden = !x.length;
  const fillpattern = { shape: "/", size: 6, solidity: 0.35, fgcolor: colour("paper"), bgcolor: "rgba(0,0,0,0)" };
  return { x, y, mode: "none", fill: "toself", fillpattern };
}

// A mark is drawn for any input in a block, so the tip is about a cell with input if there is one.
function blockText({ peak, spike, low, high }, isPooled) {
  const [cell, stepOf] = [spike ?? peak, (each) => timeText(Math.floor(each / channels))];
  const around = low < high ? ` (around it, ${number(low)} to ${number(high)})` : "";
  const lines = [
    channelName(cell % channels),
    stepOf(cell),
    `${source}: ${number(view.inputs[cell])}${around}`,
    `Attribution: ${number(view.values[cell])}`,
  ];
  if (!isPooled) return lines;
  if (view.values[cell] === view.values[peak]) {
    return [...lines, "The strongest cell here; zoom in for the rest"];
  }
  const row = peak % channels === cell % channels ? "" : ` in ${channelName(peak % channels)}`;
  return [...lines, `The colour is that of a silence${row} at ${stepOf(peak)}: ${number(view.values[peak])}`];
}

function drawRows() {
  const room = clamp(28 * channels, 200, 460);
  const [steps, rows] = [view.steps[1] - view.steps[0], view.rows[1] - view.rows[0]];
  const [dx, dy] = [Math.ceil((2.5 * steps) / timeRoom("map")), Math.ceil((2 * rows) / room)];
  const place = { x0: view.steps[0] + (dx - 1) / 2, dx, y0: view.rows[0] + (dy - 1) / 2, dy };
  const blocks = pooled(dx, dy);
  const limit = limitFor(largestOf(blocks, (block) => block.value));
  const map = {
    ...heatMap(
      blocks.map((row) => row.map((block) => block.value)),
      limit,
    ),
    ...place,
  };
  const input = room / rows >= 6 ? inputMarks(blocks, place) : inputShade(blocks, place, limit);
  const layout = timeLayout("map", room, { ...rowAxis(view.rows, room), fixedrange: !rowsZoom });
  layout.xaxis.range[1] = view.steps[0] + blocks[0].length * dx - 0.5;
  layout.yaxis.range[0] = view.rows[0] + blocks.length * dy - 0.5;
  return chart("map", [map, input, silenceHatch(blocks, place)], layout, (x, y) => {
    const block = blocks[Math.round((y - place.y0) / dy)]?.[Math.round((x - place.x0) / dx)];
    return block && blockText(block, dx * dy > 1);
  });
}
