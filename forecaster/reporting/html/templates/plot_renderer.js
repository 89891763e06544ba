// Draws a chart's marks within an x range. Charts and marks have the fields of charts/specification.py.
// NaN in `y` breaks a line.

const TICK_WIDTH_PX = { time: 85, integer: 60, number: 60 };

function computeExtent(arrays) {
  let [low, high] = [Infinity, -Infinity];
  for (const values of arrays) {
    for (const value of values) if (Number.isFinite(value)) [low, high] = [Math.min(low, value), Math.max(high, value)];
  }
  return low <= high ? [low, high] : [0, 1];
}

function padRange([low, high], margin) {
  const padding = high - low > 1e-12 * Math.abs(high) ? (high - low) * margin : Math.max(1, Math.abs(high) * 1e-6);
  return [low - padding, high + padding];
}

/** Returns the indices of each contiguous segment in the range. A line gets a point beyond each edge. */
function findVisibleSegments(mark, [low, high]) {
  const { x, y, kind } = mark;
  const segments = [[]];
  const isConnected = kind !== "dots" && kind !== "bars";
  for (let index = 0; index < x.length; index++) {
    const [previousX, nextX] = isConnected
      ? [x[index - 1] ?? x[index], x[index + 1] ?? x[index]]
      : [x[index], x[index]];
    if (Number.isFinite(y[index]) && nextX >= low && previousX <= high) segments.at(-1).push(index);
    else if (segments.at(-1).length) segments.push([]);
  }
  return segments.filter((segment) => segment.length);
}

function createMarkPaths(mark, segments, scaleX, scaleY) {
  const createPointFormatter =
    (values, shift = 0) =>
    (index) =>
      `${(scaleX(mark.x[index]) + shift).toFixed(2)} ${scaleY(values[index]).toFixed(2)}`;
  const formatDots = (indices) => indices.map((index) => `M${createPointFormatter(mark.y)(index)}h0`).join("");
  const indices = segments.flat();
  const createPath = (kind, d) =>
    createElement("path", {
      class: kind + (indices.length >= 300 ? " dense" : ""),
      style: getColorStyle(mark.color),
      d,
    });
  if (mark.kind === "dots" && !mark.yUpper) return createPath("dots", formatDots(indices));
  if (mark.kind === "bars") {
    const halfWidth = 0.4 * (scaleX(mark.x[1]) - scaleX(mark.x[0]));
    return createPath(
      "bars",
      indices
        .map((index) => `M${createPointFormatter(mark.y, -halfWidth)(index)}h${2 * halfWidth}V100h${-2 * halfWidth}Z`)
        .join(""),
    );
  }
  if (mark.yUpper) {
    const formatOutline = (segment) =>
      segment.length > 1
        ? [...segment.map(createPointFormatter(mark.y)), ...segment.map(createPointFormatter(mark.yUpper)).reverse()]
        : [
            createPointFormatter(mark.y, -0.4),
            createPointFormatter(mark.y, 0.4),
            createPointFormatter(mark.yUpper, 0.4),
            createPointFormatter(mark.yUpper, -0.4),
          ].map((formatPoint) => formatPoint(segment[0]));
    const spans = mark.kind === "dots" ? indices.map((index) => [index]) : segments;
    return createPath("band", spans.map((segment) => `M${formatOutline(segment).join("L")}Z`).join(""));
  }
  const isolatedIndices = segments.filter((segment) => segment.length === 1).flat();
  const lines = segments.map((segment) => `M${segment.map(createPointFormatter(mark.y)).join("L")}`).join("");
  return [createPath(mark.kind, lines), isolatedIndices.length && createPath("dots", formatDots(isolatedIndices))];
}

function computeMinStep(marks) {
  const steps = marks.map(({ x }) => x.slice(1).map((coordinate, index) => coordinate - x[index]));
  return computeExtent(steps.map((markSteps) => markSteps.filter((step) => step > 0)))[0];
}

/** Returns the plot's child nodes, and the scale from a y value to a percentage from the top of the plot. */
function renderPlot(chart, range, width, height) {
  const transformY = chart.isLogScale ? Math.log10 : (value) => value;
  const segments = chart.marks.map((mark) => findVisibleSegments(mark, range));
  const yValues = chart.marks.flatMap((mark, index) => {
    const visibleIndices = segments[index]
      .flat()
      .filter((pointIndex) => mark.x[pointIndex] >= range[0] && mark.x[pointIndex] <= range[1]);
    return [mark.y, mark.yUpper]
      .filter(Boolean)
      .map((values) => visibleIndices.map((pointIndex) => transformY(values[pointIndex])));
  });
  const [low, high] =
    chart.marks[0]?.kind === "bars"
      ? [0, 1.05 * computeExtent(yValues)[1] || 1]
      : padRange(computeExtent(yValues), 0.05);
  const scaleX = (coordinate) => (100 * (coordinate - range[0])) / (range[1] - range[0]);
  const scaleY = (value) => (100 * (high - transformY(value))) / (high - low);
  const maxTickCount = Math.max(3, width / TICK_WIDTH_PX[chart.scale]);
  const xTicks =
    chart.scale === "time"
      ? computeTimeTicks(range, maxTickCount, computeMinStep(chart.marks), chart.timeAxis)
      : computeNumberTicks(...range, maxTickCount, chart.scale === "integer");
  const yTicks = computeNumberTicks(low, high, Math.max(4, height / 32), chart.isLogScale).map(([tick, text]) =>
    chart.isLogScale ? [10 ** tick, formatCompact(10 ** tick)] : [tick, text],
  );
  const grid = [
    ...yTicks.map(([tick]) => `M0 ${scaleY(tick)}H100`),
    ...xTicks.map(([tick]) => `M${scaleX(tick)} 0V100`),
  ];
  const children = [
    createElement(
      "svg",
      { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true },
      createElement("path", { class: "grid", d: grid.join("") }),
      chart.marks.map((mark, index) => createMarkPaths(mark, segments[index], scaleX, scaleY)),
    ),
    yTicks.map(([tick, text]) => createElement("span", { class: "y", style: `top: ${scaleY(tick)}%` }, text)),
    xTicks.map(([tick, text]) => {
      const style = `left: ${scaleX(tick)}%; --space-right: ${width * (1 - scaleX(tick) / 100)}px`;
      return createElement("span", { class: "x", style }, text);
    }),
  ];
  return [children, scaleY];
}

function createSwatch(mark) {
  return createElement("i", { class: mark.kind, style: getColorStyle(mark.color) });
}

function getColorStyle(colorName) {
  return `color: var(--${colorName})`;
}
